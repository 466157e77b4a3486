"""A sparse tensor stands for its dense one. Values are small whole numbers, so any order of sums is exact."""

import numpy as np
import torch

from torchstone.judge import Capability, Draw, check_equal, check_tensor, check_true, dtypes, each, exact
from torchstone.support.kinds.sparse import BLOCK, LAYOUTS, SparseCase, stored_mask

SHAPE = (38, 70)
#: What the sparse libraries of both the CPU and CUDA compute in.
ARITHMETIC_DTYPES = (torch.float32, torch.float64, torch.complex64)
STORAGE_DTYPES = (*ARITHMETIC_DTYPES, *dtypes.HALVES, torch.int64)


def each_layout(names=LAYOUTS, types=ARITHMETIC_DTYPES, needs=()):
    return each(lambda: names, types, needs=[Capability.SPARSE, *needs])


def dense(key, dtype, shape=SHAPE):
    return Draw(f"sparse/{key}").integers(shape, dtype).data


def matrix(key, dtype, shape=SHAPE):
    """Mostly zeros; none stored in the first or last rows, and one row that is longer than two warps."""
    values = dense(key, dtype, shape) * Draw(f"sparse/{key}").mask(shape, 0.15).data
    values[5] = 2
    values[:2] = values[-2:] = values[10:14] = 0
    return values


def lacks_mkl(case):
    """Whether to leave out what PyTorch's CPU has only from MKL."""
    if lacking := case.device.is_cpu and not torch.backends.mkl.is_available():
        case.expect.unverified("without MKL, PyTorch's CPU lacks some sparse sums and products")
    return lacking


def to_sparse(x, layout):
    return x.to_sparse(layout=LAYOUTS[layout], blocksize=BLOCK if layout == "bsr" else None)


def coalesced_if_coo(x):
    return x.coalesce() if x.layout == torch.sparse_coo else x


def from_dense(case, values):
    x = to_sparse(case.tensor(values), case.subject)
    yield from case.check_sparse("the result", x, values)
    count = stored_mask(values, case.subject).sum() // (np.prod(BLOCK) if case.subject == "bsr" else 1)
    yield check_true("no zero is stored needlessly", x._nnz() == count)


def by_method(case, values):
    """Each compressed layout also has a method, with a kernel of its own. Such a result passes validation."""
    for name in ("bsr", "bsc") if case.subject == "bsr" else (case.subject,):
        x = getattr(case.tensor(values), f"to_sparse_{name}")(*[BLOCK] * (case.subject == "bsr"))
        yield check_true(f"the result is {name}", x.layout == getattr(torch, f"sparse_{name}"))
        yield from case.check_dense(f"to_sparse_{name}", x.to_dense(), values)
        by_rows = name.endswith("r")
        indices = (x.crow_indices(), x.col_indices()) if by_rows else (x.ccol_indices(), x.row_indices())
        torch._validate_compressed_sparse_indices(by_rows, *indices, *_extents(x, by_rows), x._nnz())


def _extents(x, by_rows):
    """The compressed dimension and the other, in blocks."""
    block = x.values().shape[1:] or (1, 1)
    return [size // part for size, part in zip(x.shape, block, strict=True)][:: 1 if by_rows else -1]


def to_dense(case, values, index=torch.int64):
    yield from case.check_dense("the result", case.build(values, index).to_dense(), values)


def to_layout(case, values, layout):
    x = to_sparse(case.build(values), layout)
    yield from SparseCase(case.expect, layout, case.dtype).check_sparse("the result", x, values)


def copies(case, values):
    x = case.build(values)
    yield from case.check_sparse("a clone", x.clone(), values)
    yield from case.check_sparse("a copy on the host", x.cpu(), values, host=True)
    yield from case.check_sparse("a copy from the host", x.cpu().to(case.device.torch), values)


def transposed(case, values):
    yield from case.check_dense("the transpose", case.build(values).t().to_dense(), values.T)


@each_layout(types=STORAGE_DTYPES)
def test_sparse_conversions(subject, dtype, expect):
    """A matrix keeps its values from and to dense, between layouts, in copies and in a transpose."""
    case, usual = SparseCase(expect, subject, dtype), matrix("a", dtype)
    matrices = {"usual": usual, "zeros": 0 * usual, "large": matrix("a", dtype, (260, 514))}
    others = ["coo"] if subject == "bsr" else [layout for layout in LAYOUTS if layout != subject]
    for label, values in matrices.items():
        case.subcase(f"from-dense/{label}", from_dense, values)
        case.subcase(f"to-dense/{label}", to_dense, values)
        for layout in others:
            case.subcase(f"to-{layout}/{label}", to_layout, values, layout)
    if subject != "coo":
        case.subcase("to-dense/int32-indices", to_dense, usual, torch.int32)
        case.subcase("by-method", by_method, usual)
    case.subcase("copies", copies, usual)
    case.subcase("transposed", transposed, usual)


def with_duplicates(case, shape, sparse_dims, count):
    """A COO tensor with `count` entries at random indices, and its dense values."""
    draw = Draw(f"sparse/duplicates/{shape}")
    indices = np.array([draw.indices(count, size).data for size in shape[:sparse_dims]])
    values = draw.integers((count, *shape[sparse_dims:]), case.dtype).data
    total = np.zeros(shape, values.dtype)
    np.add.at(total, tuple(indices), values)
    return case.coo(indices, values, shape), total


def coalesce(case, shape, sparse_dims, count):
    x, total = with_duplicates(case, shape, sparse_dims, count)
    result = x.coalesce()
    yield check_true("it says that it is coalesced", result.is_coalesced())
    yield from case.check_sparse("the result", result, total)
    yield from case.check_sparse("the operand afterwards", x, total)
    yield from case.check_dense("the dense tensor", x.to_dense(), total)


def coalesce_past_32_bits(case):
    """Some of these positions are equal in their low 32 bits."""
    indices = np.array([[2**20 - 1, 4096, 0, 4096, 2048], [5, 1, 1, 1, 1]])
    x = case.coo(indices, np.arange(1, 6), (2**20, 2**20)).coalesce()
    expected = exact(indices[:, [2, 4, 1, 0]], torch.int64)
    yield from check_tensor(case.device, "the indices", x.indices(), expected)
    yield check_equal("only equal indices are merged", x.values(), [3, 5, 6, 1])


def absolute(case):
    x, total = with_duplicates(case, (3, 5, 7), 3, 1031)
    yield from case.check_sparse("the result", x.abs(), np.abs(total))


@each_layout(["coo"], STORAGE_DTYPES)
def test_sparse_duplicates(subject, dtype, expect):
    """Entries at one index add up, before anything that is not linear."""
    case = SparseCase(expect, subject, dtype)
    case.subcase("vector", coalesce, (7,), 1, 300)
    case.subcase("rank-3", coalesce, (3, 5, 7), 3, 1031)
    case.subcase("rows", coalesce, (11, 67), 1, 131)
    case.subcase("many", coalesce, (257, 129), 2, 70001)
    case.subcase("past-32-bits", coalesce_past_32_bits)
    if not dtype.is_complex:
        case.subcase("absolute", absolute)


def terms(dtype):
    """The values of two sparse operands and a dense one."""
    return matrix("a", dtype), matrix("b", dtype), dense("c", dtype)


def arithmetic(case, function, values, check_result):
    a, b, c = terms(case.dtype)
    x, y, z = case.build(a), case.build(b), case.tensor(c)
    yield from check_result("the result", function(x, y, z), values)
    yield from case.check_sparse("the first operand afterwards", x, a)


def gives_sparse(case, function, values):
    yield from arithmetic(case, function, values, case.check_sparse)


def gives_dense(case, function, values):
    yield from arithmetic(case, function, values, case.check_dense)


@each_layout()
def test_sparse_arithmetic(subject, dtype, expect):
    """Sums and elementwise operators give the dense results, and leave the first operand's values alone."""
    case, (a, b, c) = SparseCase(expect, subject, dtype), terms(dtype)
    case.subcase("neg", gives_sparse, lambda x, y, z: -x, -a)
    case.subcase("mul-scalar", gives_sparse, lambda x, y, z: x * 2.5, a * 2.5)
    case.subcase("sum", gives_dense, lambda x, y, z: x.sum(), a.sum())
    masked = c * stored_mask(a, subject)
    case.subcase("mask", gives_sparse, lambda x, y, z: z.sparse_mask(coalesced_if_coo(x)), masked)
    if subject != "bsr":
        case.subcase("add-to-dense", gives_dense, lambda x, y, z: torch.add(z, x, alpha=-2), c - 2 * a)
    if subject in ("coo", "csr"):
        case.subcase("mul", gives_sparse, lambda x, y, z: x * y, a * b)
        case.subcase("mul-dense", gives_sparse, lambda x, y, z: x * z, a * c)
        if subject == "coo" or not lacks_mkl(case):
            case.subcase("add", gives_sparse, lambda x, y, z: torch.add(x, y, alpha=3), a + 3 * b)
    if subject == "coo":
        case.subcase("sum-dim=0", gives_sparse, lambda x, y, z: torch.sparse.sum(x, 0), a.sum(0))
        case.subcase("sum-dim=1", gives_sparse, lambda x, y, z: torch.sparse.sum(x, 1), a.sum(1))
    if subject == "csr":
        case.subcase("sum-dim=0", gives_sparse, lambda x, y, z: x.sum(0, keepdim=True), a.sum(0)[None])
        case.subcase("sum-dim=1", gives_sparse, lambda x, y, z: x.sum(1, keepdim=True), a.sum(1)[:, None])


def factors(dtype):
    """The values of a sparse factor, of a dense one, and of a matrix in the shape of their product."""
    return matrix("a", dtype), dense("b", dtype, (70, 19)), dense("c", dtype, (38, 19))


def product(case, a, function, values, index=torch.int64):
    """`function` of the sparse form of `a` is dense, and has these values."""
    yield from case.check_dense("the product", function(case.build(a, index)), values)


def addmm(case, a, b, c):
    x = case.build(a)
    result = torch.addmm(case.tensor(c), x, case.tensor(b), beta=3, alpha=-2)
    yield from case.check_dense("the product", result, 3 * c - 2 * a @ b)


def addmm_ignores_nan(case, a, b, c):
    x = case.build(a)
    result = torch.addmm(case.tensor(c * np.nan), x, case.tensor(b), beta=0)
    yield from case.check_dense("the product", result, a @ b)


def both_sparse(case, a):
    b = matrix("b", case.dtype, (70, 22))
    yield from case.check_sparse("the product", case.build(a) @ case.build(b), a @ b, ordered=False)


def sampled_addmm(case, a, b, c):
    result = torch.sparse.sampled_addmm(case.build(a), case.tensor(c), case.tensor(b.T), beta=2, alpha=3)
    yield from case.check_sparse("the product", result, (2 * a + 3 * c @ b.T) * (a != 0))


@each_layout()
def test_sparse_products(subject, dtype, expect):
    """A matrix product with a sparse factor equals that of the dense matrices."""
    case, (a, b, c) = SparseCase(expect, subject, dtype), factors(dtype)
    has_mm, views = subject != "bsr" or not lacks_mkl(case), [Capability.VIEWS]
    if has_mm:
        case.subcase("mm-transposed", product, a, lambda x: x @ case.tensor(b.T).t(), a @ b, needs=views)
    if subject != "csc":
        case.subcase("mv", product, a, lambda x: torch.mv(x, case.tensor(b[:, 0])), a @ b[:, 0])
    if has_mm:
        case.subcase("mm", product, a, lambda x: x @ case.tensor(b), a @ b)
        case.subcase("mm-zeros", product, 0 * a, lambda x: x @ case.tensor(b), 0 * c)
        case.subcase("addmm", addmm, a, b, c)
        case.subcase("addmm-beta=0", addmm_ignores_nan, a, b, c)
        if subject != "coo":
            case.subcase("mm-int32-indices", product, a, lambda x: x @ case.tensor(b), a @ b, torch.int32)
    if subject != "bsr":
        case.subcase("dense-first", product, a, lambda x: case.tensor(c.T) @ x, c.T @ a)
    if subject == "coo" or (subject == "csr" and not lacks_mkl(case)):
        case.subcase("both-sparse", both_sparse, a)
    if subject == "csr":
        case.subcase("sampled", sampled_addmm, a, b, c)


def leaf(case, values):
    return coalesced_if_coo(case.build(values)).requires_grad_()


def mm_backward(case, a, b, incoming):
    x, y = leaf(case, a), case.tensor(b).requires_grad_()
    torch.sparse.mm(x, y).backward(case.tensor(incoming))
    yield from case.check_sparse("the sparse gradient", x.grad, incoming @ b.T * (a != 0))
    yield from case.check_dense("the dense gradient", y.grad, a.T @ incoming)


def to_dense_backward(case, a):
    x, incoming = leaf(case, a), dense("incoming", case.dtype)
    x.to_dense(masked_grad=True).backward(case.tensor(incoming))
    yield from case.check_sparse("the gradient", x.grad, incoming * (a != 0))


def sum_backward(case, a):
    x = leaf(case, a)
    torch.sparse.sum(x).backward(case.tensor(3))
    yield from case.check_sparse("the gradient", x.grad, 3 * (a != 0))


def embedding_step(case, table, incoming):
    """An embedding's sparse gradients accumulate, and can be subtracted from its weight."""
    rows = Draw("sparse/rows").indices(38, 70)
    weight, gradient = case.tensor(table).requires_grad_(), np.zeros_like(table)
    for _ in range(2):
        result = torch.nn.functional.embedding(case.device.upload(rows), weight, sparse=True)
        result.backward(case.tensor(incoming))
        np.add.at(gradient, rows.data, incoming)
    yield from case.check_sparse("the accumulated gradient", weight.grad, gradient)
    stepped = weight.detach().add_(weight.grad, alpha=-0.5)
    yield from case.check_dense("the weight after a step", stepped, table - gradient / 2)


@each_layout(["coo", "csr"], [torch.float32, torch.float64], [Capability.BACKWARD])
def test_sparse_backward(subject, dtype, expect):
    """The gradient of a sparse operand has only that operand's elements."""
    case, (a, b, c) = SparseCase(expect, subject, dtype), factors(dtype)
    case.subcase("product", mm_backward, a, b, c)
    case.subcase("through-dense", to_dense_backward, a)
    if subject == "coo":
        case.subcase("total", sum_backward, a)
        case.subcase("embedding", embedding_step, b, c, needs=[Capability.INPLACE])
