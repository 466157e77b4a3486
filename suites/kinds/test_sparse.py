"""A sparse tensor stands for its dense one. Values are small whole numbers, so any order of sums is exact."""

from functools import partial

import numpy as np
import torch

from torchstone.judge import Capability, Draw, check_equal, check_tensor, check_true, dtypes, each, exact
from torchstone.support.kinds.sparse import BLOCK, LAYOUTS, build, coordinates, represents, stored

SHAPE = (38, 70)
#: What the sparse libraries of both the CPU and CUDA compute in.
COMPUTED = (torch.float32, torch.float64, torch.complex64)
MOVED = (*COMPUTED, *dtypes.HALVES, torch.int64)


def sparse(names=LAYOUTS, types=COMPUTED, needs=()):
    return each(lambda: names, types, needs=[Capability.SPARSE, *needs])


def dense(key, dtype, shape=SHAPE):
    return Draw(f"sparse/{key}").integers(shape, dtype).data


def matrix(key, dtype, shape=SHAPE):
    """Mostly zeros; none stored in the first or last rows, and one row that is longer than two warps."""
    values = dense(key, dtype, shape) * Draw(f"sparse/{key}").mask(shape, 0.15).data
    values[5] = 2
    values[:2] = values[-2:] = values[10:14] = 0
    return values


def same(values, dtype):
    return exact(values, dtype, signed_zeros=False)


def needs_mkl(device, expect):
    """Whether to leave out what PyTorch's CPU has only from MKL."""
    if lacking := device.is_cpu and not torch.backends.mkl.is_available():
        expect.unverified("without MKL, PyTorch's CPU lacks some sparse sums and products")
    return lacking


@sparse(types=MOVED)
def test_sparse_conversions(subject, dtype, device, expect):
    def converted(x, name):
        return x.to_sparse(layout=LAYOUTS[name], blocksize=BLOCK if name == "bsr" else None)

    def from_dense(values):
        x = converted(device.tensor(values, dtype), subject)
        yield from represents(device, "the result", x, subject, same(values, dtype))
        count = stored(values, subject).sum() // (np.prod(BLOCK) if subject == "bsr" else 1)
        yield check_true("no zero is stored needlessly", x._nnz() == count)

    def to_dense(values, index=torch.int64):
        x = build(device, values, subject, dtype, index)
        yield from check_tensor(device, "the result", x.to_dense(), same(values, dtype))

    def between(values, name):
        x = converted(build(device, values, subject, dtype), name)
        yield from represents(device, "the result", x, name, same(values, dtype))

    usual = matrix("a", dtype)
    others = [name for name in LAYOUTS if name != subject and (subject != "bsr" or name == "coo")]
    for label, values in {
        "usual": usual,
        "zeros": 0 * usual,
        "large": matrix("a", dtype, (260, 514)),
    }.items():
        expect.subcase(partial(from_dense, values), f"from-dense/{label}")
        expect.subcase(partial(to_dense, values), f"to-dense/{label}")
        for name in others:
            expect.subcase(partial(between, values, name), f"to-{name}/{label}")
    if subject != "coo":
        expect.subcase(partial(to_dense, usual, torch.int32), "to-dense/int32-indices")

    @expect.subcase
    def copies():
        x, expected = build(device, usual, subject, dtype), same(usual, dtype)
        yield from represents(device, "a clone", x.clone(), subject, expected)
        yield from represents(device, "a copy on the host", x.cpu(), subject, expected.on_host())
        yield from represents(device, "a copy from the host", x.cpu().to(device.torch), subject, expected)

    @expect.subcase
    def transposed():
        x = build(device, usual, subject, dtype).t()
        yield from check_tensor(device, "the transpose", x.to_dense(), same(usual.T, dtype))


@sparse(["coo"], MOVED)
def test_sparse_duplicates(subject, dtype, device, expect):
    """Entries at one index add up, before anything that is not linear."""

    def entries(shape, rank, count):
        draw = Draw(f"sparse/duplicates/{shape}")
        indices = np.array([draw.indices(count, size).data for size in shape[:rank]])
        values = draw.integers((count, *shape[rank:]), dtype).data
        total = np.zeros(shape, values.dtype)
        np.add.at(total, tuple(indices), values)
        return coordinates(device, indices, values, shape, dtype), total

    def coalesced(*size):
        x, total = entries(*size)
        result = x.coalesce()
        yield check_true("it says that it is coalesced", result.is_coalesced())
        yield from represents(device, "the result", result, subject, same(total, dtype))
        yield from represents(device, "the operand afterwards", x, subject, same(total, dtype))
        yield from check_tensor(device, "the dense tensor", x.to_dense(), same(total, dtype))

    for label, size in {
        "vector": ((7,), 1, 300),
        "rank-3": ((3, 5, 7), 3, 1031),
        "rows": ((11, 67), 1, 131),
        "many": ((257, 129), 2, 70001),
    }.items():
        expect.subcase(partial(coalesced, *size), label)

    @expect.subcase
    def past_32_bits():
        indices = np.array([[2**20 - 1, 4096, 0, 4096, 2048], [5, 1, 1, 1, 1]])
        x = coordinates(device, indices, np.arange(1, 6), (2**20, 2**20), dtype).coalesce()
        yield from check_tensor(
            device, "the indices", x.indices(), exact(indices[:, [2, 4, 1, 0]], torch.int64)
        )
        yield check_equal("only equal indices are merged", x.values(), [3, 5, 6, 1])

    def absolute():
        x, total = entries((3, 5, 7), 3, 1031)
        yield from represents(device, "the result", x.abs(), subject, same(np.abs(total), dtype))

    if not dtype.is_complex:
        expect.subcase(absolute)


@sparse()
def test_sparse_arithmetic(subject, dtype, device, expect):
    a, b, c = matrix("a", dtype), matrix("b", dtype), dense("c", dtype)

    def check(function, values, is_sparse=True):
        x, y = (build(device, each, subject, dtype) for each in (a, b))
        result, expected = function(x, y, device.tensor(c, dtype)), same(values, dtype)
        if is_sparse:
            yield from represents(device, "the result", result, subject, expected)
        else:
            yield from check_tensor(device, "the result", result, expected)
        yield from represents(device, "the first operand afterwards", x, subject, same(a, dtype))

    calls = {
        "neg": (lambda x, y, z: -x, -a),
        "mul-scalar": (lambda x, y, z: x * 2.5, a * 2.5),
        "sum": (lambda x, y, z: x.sum(), a.sum(), False),
        "mask": (
            lambda x, y, z: z.sparse_mask(x.coalesce() if subject == "coo" else x),
            c * stored(a, subject),
        ),
    }
    if subject != "bsr":
        calls["add-to-dense"] = (lambda x, y, z: torch.add(z, x, alpha=-2), c - 2 * a, False)
    if subject in ("coo", "csr"):
        calls["mul"] = (lambda x, y, z: x * y, a * b)
        calls["mul-dense"] = (lambda x, y, z: x * z, a * c)
        if subject == "coo" or not needs_mkl(device, expect):
            calls["add"] = (lambda x, y, z: torch.add(x, y, alpha=3), a + 3 * b)
    for dim in (0, 1):
        if subject == "coo":
            calls[f"sum-dim={dim}"] = (lambda x, y, z, dim=dim: torch.sparse.sum(x, dim), a.sum(dim))
        if subject == "csr":
            kept = a.sum(dim, keepdims=True)
            calls[f"sum-dim={dim}"] = (lambda x, y, z, dim=dim: x.sum(dim, keepdim=True), kept)
    for label, call in calls.items():
        expect.subcase(partial(check, *call), label)


@sparse()
def test_sparse_products(subject, dtype, device, expect):
    a, b, c = matrix("a", dtype), dense("b", dtype, (70, 19)), dense("c", dtype, (38, 19))
    on_device = partial(device.tensor, dtype=dtype)

    def check(function, values, index=torch.int64, of=a):
        x = build(device, of, subject, dtype, index)
        yield from check_tensor(device, "the product", function(x), same(values, dtype))

    calls = {}
    if subject != "csc":
        calls["mv"] = (lambda x: torch.mv(x, on_device(b[:, 0])), a @ b[:, 0])
    if subject != "bsr" or not needs_mkl(device, expect):
        calls["mm"] = (lambda x: x @ on_device(b), a @ b)
        calls["mm-zeros"] = (lambda x: x @ on_device(b), 0 * c, torch.int64, 0 * a)
        calls["addmm"] = (
            lambda x: torch.addmm(on_device(c), x, on_device(b), beta=3, alpha=-2),
            3 * c - 2 * a @ b,
        )
        calls["addmm-beta=0"] = (lambda x: torch.addmm(on_device(c * np.nan), x, on_device(b), beta=0), a @ b)
        if subject != "coo":
            calls["mm-int32-indices"] = (lambda x: x @ on_device(b), a @ b, torch.int32)
        columns = partial(check, lambda x: x @ on_device(b.T).t(), a @ b)
        expect.subcase(columns, "mm-transposed", needs=[Capability.VIEWS])
    if subject != "bsr":
        calls["dense-first"] = (lambda x: on_device(c.T) @ x, c.T @ a)
    for label, call in calls.items():
        expect.subcase(partial(check, *call), label)

    def both_sparse():
        other = matrix("b", dtype, (70, 22))
        product = build(device, a, subject, dtype) @ build(device, other, subject, dtype)
        yield from represents(device, "the product", product, subject, same(a @ other, dtype), ordered=False)

    def sampled():
        x = build(device, a, subject, dtype)
        product = torch.sparse.sampled_addmm(x, on_device(c), on_device(b.T), beta=2, alpha=3)
        yield from represents(
            device, "the product", product, subject, same((2 * a + 3 * c @ b.T) * (a != 0), dtype)
        )

    if subject == "coo" or (subject == "csr" and not needs_mkl(device, expect)):
        expect.subcase(both_sparse)
    if subject == "csr":
        expect.subcase(sampled)


@sparse(["coo", "csr"], [torch.float32, torch.float64], [Capability.BACKWARD])
def test_sparse_backward(subject, dtype, device, expect):
    """The gradient of a sparse operand has only that operand's elements."""
    a, b, c = matrix("a", dtype), dense("b", dtype, (70, 19)), dense("c", dtype, (38, 19))
    on_device = partial(device.tensor, dtype=dtype)

    def leaf():
        x = build(device, a, subject, dtype)
        return (x.coalesce() if subject == "coo" else x).requires_grad_()

    @expect.subcase
    def product():
        x, y = leaf(), on_device(b).requires_grad_()
        torch.sparse.mm(x, y).backward(on_device(c))
        yield from represents(device, "the sparse gradient", x.grad, subject, same(c @ b.T * (a != 0), dtype))
        yield from check_tensor(device, "the dense gradient", y.grad, same(a.T @ c, dtype))

    @expect.subcase
    def through_dense():
        x, incoming = leaf(), dense("incoming", dtype)
        x.to_dense(masked_grad=True).backward(on_device(incoming))
        yield from represents(device, "the gradient", x.grad, subject, same(incoming * (a != 0), dtype))

    def total():
        x = leaf()
        torch.sparse.sum(x).backward(on_device(3))
        yield from represents(device, "the gradient", x.grad, subject, same(3 * (a != 0), dtype))

    def embedding():
        rows = Draw("sparse/rows").indices(38, 70)
        weight, gradient = on_device(b).requires_grad_(), np.zeros_like(b)
        for _ in range(2):
            torch.nn.functional.embedding(device.upload(rows), weight, sparse=True).backward(on_device(c))
            np.add.at(gradient, rows.data, c)
        yield from represents(device, "the accumulated gradient", weight.grad, subject, same(gradient, dtype))
        stepped = weight.detach().add_(weight.grad, alpha=-0.5)
        yield from check_tensor(device, "the weight after a step", stepped, same(b - gradient / 2, dtype))

    if subject == "coo":
        expect.subcase(total)
        expect.subcase(embedding, needs=[Capability.INPLACE])
