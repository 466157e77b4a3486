"""Matrix, vector and tensor products. `inner_products.py` has their error model."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np
import torch

from torchstone.operators import Array, Data, Expected, dtypes, exact, oracle, result_type
from torchstone.operators.products.inner_products import Sum, contract, largest


def product(a: Array, b: Array) -> Sum:
    return contract(np.matmul, a, b, terms=a.shape[-1])


def _conjugate(x: Array) -> Array:
    return replace(x, data=x.data.conj()) if x.dtype.is_complex else x


def _gain(factors: Sequence[Array], terms: int) -> float:
    """The most by which a contraction of these factors magnifies an error in an intermediate result."""
    return terms * math.prod(sorted(max(largest(x.data), 1) for x in factors)[1:])


def _of_stored_terms(total: Sum, x: Array, y: Array) -> Sum:
    """The sum may be made by `mul` and then `sum`, which rounds each term."""
    if total.dtype not in dtypes.HALVES:
        return total
    return total.stored(largest(x.data) * largest(y.data), weight=total.magnitude, gain=total.terms)


@oracle("matmul", "mm", "bmm", "mv", "dot")
def matmul(a: Array, b: Array) -> Expected:
    return product(a, b).expected()


@oracle("__rmatmul__")
def rmatmul(b: Array, a: Array) -> Expected:
    return matmul(a, b)


@oracle("vdot")
def vdot(a: Array, b: Array) -> Expected:
    return matmul(_conjugate(a), b)


def with_addend(total: Sum, addend: Array, alpha: complex, beta: complex, stages: int = 1) -> Expected:
    """With an `alpha` of 0, BLAS may or may not read the factors, so their NaNs may or may not show."""
    expected = total.plus(addend, alpha, beta).expected(stages=stages)
    return expected.unspecified_where(~np.isfinite(total.total)) if alpha == 0 else expected


@oracle("addmm", "addmv", "baddbmm")
def addmm(addend: Array, a: Array, b: Array, *, beta: complex = 1, alpha: complex = 1) -> Expected:
    return with_addend(product(a, b), addend, alpha, beta)


@oracle("addbmm")
def addbmm(addend: Array, a: Array, b: Array, *, beta: complex = 1, alpha: complex = 1) -> Expected:
    """PyTorch runs one `addmm` for each matrix of the batch, so the running sum is stored each time."""
    batch, _, inner = a.shape
    total = contract(partial(np.tensordot, axes=((0, 2), (0, 1))), a, b, terms=batch * inner)
    if a.dtype in dtypes.HALVES and batch:
        start = np.abs(beta / alpha * addend.data) if alpha and beta else 0
        running = np.abs(np.cumsum(a.data @ b.data, axis=0)).max(axis=0) + start
        total = replace(total, step=total.step if alpha == beta == 1 else 0).stored(running, batch + 2)
    return with_addend(total, addend, alpha, beta)


@oracle("addr")
def addr(addend: Array, x: Array, y: Array, *, beta: complex = 1, alpha: complex = 1) -> Expected:
    total = contract(np.multiply.outer, x, y, terms=1, dtype=result_type(addend, x, y))
    return with_addend(total, addend, alpha, beta, stages=0)


@oracle("outer")
def outer(x: Array, y: Array) -> Expected:
    return contract(np.multiply.outer, x, y, terms=1, dtype=result_type(x, y)).expected(stages=0)


@oracle("kron")
def kron(x: Array, y: Array) -> Expected:
    rank = max(x.ndim, y.ndim)
    left, right = ((1,) * (rank - z.ndim) + z.shape for z in (x, y))

    def blocks(x: Data, y: Data) -> Data:
        spread = x.reshape([n for size in left for n in (size, 1)])
        tiled = y.reshape([n for size in right for n in (1, size)])
        return np.reshape(spread * tiled, [i * j for i, j in zip(left, right, strict=True)])

    return contract(blocks, x, y, terms=1, dtype=torch.promote_types(x.dtype, y.dtype)).expected(stages=0)


@oracle("linalg.cross")
def linalg_cross(x: Array, y: Array, *, dim: int = -1) -> Expected:
    """PyTorch's kernels round both products into the dtype before they subtract."""

    def half(first: int, second: int) -> Sum:
        return contract(lambda x, y: np.roll(x, first, dim) * np.roll(y, second, dim), x, y, terms=1)

    plus, minus = half(-1, -2), half(-2, -1)
    total = replace(plus, total=plus.total - minus.total, magnitude=plus.magnitude + minus.magnitude, terms=2)
    return total.stored(total.magnitude).expected(stages=0)


@oracle("cross")
def cross(x: Array, y: Array, dim: int | None = None) -> Expected:
    return linalg_cross(x, y, dim=x.shape.index(3) if dim is None else dim)


@oracle("linalg.vecdot")
def vecdot(x: Array, y: Array, *, dim: int = -1) -> Expected:
    terms = np.broadcast_shapes(x.shape, y.shape)[dim]
    total = contract(lambda x, y: (x * y).sum(dim), _conjugate(x), y, terms=terms)
    return _of_stored_terms(total, x, y).expected()


@oracle("tensordot")
def tensordot(x: Array, y: Array, dims: Any = 2) -> Expected:
    """A contracted dimension of size 1 broadcasts, for which the other operand is summed first."""
    left, right = (range(-dims, 0), range(dims)) if isinstance(dims, int) else dims
    shapes = list(x.shape), list(y.shape)
    for i, j in zip(left, right, strict=True):
        (shapes[0][i],) = (shapes[1][j],) = np.broadcast_shapes((x.shape[i],), (y.shape[j],))

    def contraction(*factors: Data) -> Data:
        a, b = map(np.broadcast_to, factors, shapes)
        return np.tensordot(a, b, (list(left), list(right)))

    total = contract(contraction, x, y, terms=math.prod(shapes[0][i] for i in left))
    if summed := sum(x.shape[i] != y.shape[j] for i, j in zip(left, right, strict=True)):
        total = total.stored(total.magnitude, summed, gain=_gain((x, y), total.terms)).regrouped()
    return (_of_stored_terms(total, x, y) if total.total.size == 1 else total).expected()


@oracle("inner")
def inner(x: Array, y: Array) -> Expected:
    return tensordot(x, y, ([-1], [-1])) if x.ndim and y.ndim else outer(x, y)


@oracle("nn.functional.linear")
def linear(x: Array, weight: Array, bias: Array | None = None) -> Expected:
    total = product(x, replace(weight, data=weight.data.T))
    return (total.plus(bias) if bias else total).expected()


def _chained(total: Sum, factors: Sequence[Array], stores: int) -> Sum:
    if total.dtype in dtypes.HALVES:
        total = total.stored(total.magnitude, stores, gain=_gain(factors, total.terms))
    return total.regrouped() if stores else total


@oracle("nn.functional.bilinear")
def bilinear(x: Array, y: Array, weight: Array, bias: Array | None = None) -> Expected:
    def form(x: Data, weight: Data, y: Data) -> Data:
        return (np.tensordot(x, weight, (-1, 1)) * y[..., None, :]).sum(-1)

    factors = x, weight, y
    total = _chained(contract(form, *factors, terms=x.shape[-1] * y.shape[-1]), factors, 1)
    return (total.plus(bias).regrouped() if bias else total).expected(stages=2)


@oracle("linalg.multi_dot")
def multi_dot(factors: Sequence[Array]) -> Expected:
    """In any bracketing, each product's relative error carries over to |A|·|B|·|C|…"""
    inners = [x.shape[-1] for x in factors[:-1]]
    total = contract(lambda *data: reduce(np.matmul, data), *factors, terms=math.prod(inners))
    total = _chained(total, factors, len(factors) - 2)
    return replace(total, terms=max(inners)).expected(stages=len(inners))


def _subscripts(equation: str, factors: Sequence[Array]) -> tuple[list[list[str]], list[str]]:
    """A label for each dimension of each operand and of the result, with ellipses spelled out."""
    inputs, arrow, output = equation.replace(" ", "").partition("->")

    def spell(text: str, rank: int) -> list[str]:
        before, _, after = text.partition("...")
        covered = rank - len(before) - len(after) if "..." in text else 0
        return [*before, *(f".{place}" for place in range(covered, 0, -1)), *after]

    operands = [spell(text, x.ndim) for text, x in zip(inputs.split(","), factors, strict=True)]
    if not arrow:
        output = "..." + "".join(sorted(c for c in inputs if c.isalpha() and inputs.count(c) == 1))
    covered = {label for labels in operands for label in labels if label[0] == "."}
    return operands, spell(output, len(output.replace("...", "")) + len(covered))


@oracle("einsum")
def einsum(factors: Sequence[Array], equation: str) -> Expected:
    """Operands are contracted two at a time, each after summing the dimensions that no other has."""
    operands, output = _subscripts(equation, factors)
    sizes = [dict(zip(labels, x.shape, strict=True)) for labels, x in zip(operands, factors, strict=True)]
    number = {label: n for n, label in enumerate(dict.fromkeys(x for labels in operands for x in labels))}
    summed = {label: [size.get(label, 1) for size in sizes] for label in number if label not in output}

    def contraction(*data: Data) -> Data:
        pairs = zip(data, ([number[label] for label in labels] for labels in operands), strict=True)
        arguments: list[Any] = [*(item for pair in pairs for item in pair), [number[x] for x in output]]
        return np.einsum(*arguments, optimize=data[0].size > 4096 and len(data) == 2)

    total = contract(contraction, *factors, terms=math.prod(max(found) for found in summed.values()))
    if len(factors) == 1 and not summed:
        return exact(total.total, total.dtype).maybe_viewing()
    lone = sum(sum(size != 1 for size in found) == 1 for found in summed.values())
    if (lone or len(factors) == 1) and not dtypes.is_inexact(total.dtype):
        return exact(total.total, torch.int64)  # as `sum` promotes
    stores = len(factors) - 2 + lone if len(factors) > 1 else 0
    return _chained(total, factors, stores).expected(stages=len(factors) - 1)
