"""LU, Cholesky and LDL factorisations."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from torchstone.operators import Array, Data, Expected, Satisfies, anything, check_true, exact, oracle
from torchstone.operators.linalg.matrix_parts import adjoint, diagonal, hermitian_from, transposed, triangle
from torchstone.operators.linalg.stability import Checks, backward_error, restores, stable
from torchstone.operators.linalg.two_norms import condition, norm2

#: A pivot is beyond doubt if it is this much greater than its rivals. BLAS measures a complex number
#: by |re| + |im|, which is up to √2 times its modulus.
_MARGIN = 1.5


@dataclass(frozen=True)
class Elimination:
    """Gaussian elimination with partial pivoting, in LAPACK's packed form."""

    packed: Data
    pivots: Data
    #: No rounding could have chosen another pivot.
    decisive: bool

    @property
    def info(self) -> Expected:
        return exact(_first(diagonal(self.packed) == 0), torch.int32)


def _first(flags: Data) -> Data:
    """The place of the first flag in each row, counted from 1; or 0."""
    return np.where(flags.any(-1), (np.cumsum(flags, -1) == 0).sum(-1) + 1, 0)


def eliminate(a: Data) -> Elimination:
    *batch, m, n = a.shape
    work = a.reshape(int(np.prod(batch)), m, n).copy()
    every, pivots, decisive = np.arange(len(work)), np.zeros((len(work), min(m, n)), np.int32), True
    for j in range(min(m, n)):
        sizes = np.abs(work[:, j:, j])
        rivals = sizes * _MARGIN >= sizes.max(-1, keepdims=True)
        decisive = decisive and np.count_nonzero(rivals) == len(work) and bool(sizes.any(-1).all())
        best = j + sizes.argmax(-1)
        pivots[:, j] = best + 1
        work[every, best], work[:, j] = work[:, j].copy(), work[every, best]
        pivot = work[:, j, j, None]
        work[:, j + 1 :, j] /= np.where(pivot == 0, 1, pivot)
        work[:, j + 1 :, j + 1 :] -= work[:, j + 1 :, j, None] * work[:, None, j, j + 1 :]
    return Elimination(work.reshape(a.shape), pivots.reshape(*batch, min(m, n)), decisive)


def permutation(pivots: Data, size: int) -> Data:
    """The matrices P of A = P·L·U, from row exchanges that count from 1."""
    flat = pivots.reshape(int(np.prod(pivots.shape[:-1])), pivots.shape[-1]) - 1
    every, order = np.arange(len(flat)), np.tile(np.arange(size), (len(flat), 1))
    for j, other in enumerate(flat.T):
        order[every, other], order[:, j] = order[:, j].copy(), order[every, other]
    return (order[:, None, :] == np.arange(size)[:, None]).reshape(*pivots.shape[:-1], size, size) * 1.0


def unpack(packed: Data) -> tuple[Data, Data]:
    k = min(packed.shape[-2:])
    return triangle(packed[..., :k], False, unit=True), np.triu(packed[..., :k, :])


def _unique_factors(a: Array, packed: Data) -> Expected:
    """To first order ΔL = L·tril(L⁻¹·ΔA·U⁻¹) and ΔU = triu(L⁻¹·ΔA·U⁻¹)·U, where ‖ΔA‖ ≈ ‖L‖·‖U‖."""
    lower, upper = unpack(packed)
    relative = backward_error(a) * condition(lower) * condition(upper)
    below = np.tri(a.shape[-2], a.shape[-1], -1, dtype=bool)
    return stable(packed, a.dtype, relative * np.where(below, norm2(lower), norm2(upper)))


def _is_lu(a: Array, p: Data, lower: Data, upper: Data) -> Checks:
    yield check_true("partial pivoting keeps L small", np.abs(lower) <= _MARGIN)
    size = (np.abs(lower) @ np.abs(upper)).max((-2, -1), keepdims=True, initial=0)
    yield restores("P·L·U is A", p @ lower @ upper, a.data, a.dtype, backward_error(a) * size)


@oracle("linalg.lu_factor", "lu")
def lu_factor(a: Array, pivot: bool = True, get_infos: bool = False) -> Any:
    found = eliminate(a.data)
    info = (found.info,) if get_infos else ()
    if found.decisive:
        return _unique_factors(a, found.packed), exact(found.pivots, torch.int32), *info

    def check(packed: Array, pivots: Array, *_: Array) -> Checks:
        valid = (pivots.data > np.arange(pivots.shape[-1])) & (pivots.data <= a.shape[-2])
        yield check_true("each pivot is a row from the diagonal on", valid)
        if valid.all():
            yield from _is_lu(a, permutation(pivots.data, a.shape[-2]), *unpack(packed.data))

    return Satisfies((anything(a.shape, a.dtype), anything(found.pivots.shape, torch.int32), *info), check)


@oracle("linalg.lu_factor_ex")
def lu_factor_ex(a: Array, *, pivot: bool = True, check_errors: bool = False) -> Any:
    return lu_factor(a, get_infos=True)


@oracle("linalg.lu")
def lu(a: Array, *, pivot: bool = True) -> Any:
    found = eliminate(a.data)
    factors = permutation(found.pivots, a.shape[-2]), *unpack(found.packed)
    if found.decisive:
        bound, k = np.asarray(_unique_factors(a, found.packed).bound), min(a.shape[-2:])
        errors = np.tril(bound[..., :k], -1), np.triu(bound[..., :k, :])
        return exact(factors[0], a.dtype), *map(stable, factors[1:], [a.dtype] * 2, errors)

    def check(p: Array, lower: Array, upper: Array) -> Checks:
        yield check_true("P is a permutation", np.isin(p.data, (0, 1)))
        yield check_true("P is a permutation", (p.data.sum(-1) == 1) & (p.data.sum(-2) == 1))
        yield check_true("L is unit lower triangular", lower.data == triangle(lower.data, False, unit=True))
        yield check_true("U is upper triangular", upper.data == np.triu(upper.data))
        yield from _is_lu(a, p.data, lower.data, upper.data)

    return Satisfies(tuple(anything(x.shape, a.dtype) for x in factors), check)


@oracle("lu_unpack")
def lu_unpack(
    packed: Array, pivots: Array, unpack_data: bool = True, unpack_pivots: bool = True
) -> tuple[Expected, ...]:
    p = permutation(pivots.data, packed.shape[-2]) if unpack_pivots else np.zeros(0)
    factors = unpack(packed.data) if unpack_data else ([], [])
    return tuple(exact(x, packed.dtype, signed_zeros=False) for x in (p, *factors))


@oracle("linalg.cholesky_ex")
def cholesky_ex(a: Array, upper: bool = False, *, check_errors: bool = False) -> tuple[Expected, Expected]:
    """The factor moves by at most κ(A) times the backward error. It is unspecified unless `info` is 0."""
    full = hermitian_from(a.data, upper)
    lower, failed = np.zeros_like(full), np.zeros(a.shape[:-1], bool)
    for j in range(a.shape[-1]):
        column = full[..., j:, j] - (lower[..., j:, :j] @ lower[..., j, :j, None].conj())[..., 0]
        failed[..., j] = ~(column[..., 0].real > 0)
        lower[..., j:, j] = column / np.sqrt(column[..., :1].real)
    lost = np.asarray(failed.any(-1))[..., None, None]
    lower = np.where(lost, np.eye(a.shape[-1]), lower)
    factor = adjoint(lower) if upper else lower
    error = backward_error(a) * condition(lower) ** 2 * norm2(lower) * triangle(np.ones(a.shape), upper)
    expected = stable(factor, a.dtype, error)
    return expected.unspecified_where(lost) if lost.any() else expected, exact(_first(failed), torch.int32)


@oracle("linalg.cholesky", "cholesky")
def cholesky(a: Array, upper: bool = False) -> Expected:
    return cholesky_ex(a, upper)[0]


def _blocks(pivots: Data) -> list[tuple[int, int]] | None:
    """The start and end of each block of D; None unless the pivots are valid. A negative pair is 2 × 2."""
    blocks, start = [], 0
    while start < len(pivots):
        end = start + (1 if pivots[start] > 0 else 2)
        if not end <= abs(pivots[start]) <= len(pivots) or pivots[end - 1] != pivots[start]:
            return None
        blocks.append((start, end))
        start = end
    return blocks


def ldl_product(packed: Data, pivots: Data, hermitian: bool) -> Data:
    """The matrices that LAPACK's packed L·D·Lᵀ stands for; NaN where the pivots are not valid."""
    mirror = adjoint if hermitian else transposed
    result = np.zeros_like(packed)
    for index in np.ndindex(packed.shape[:-2]):
        a, lower, blocks = result[index], np.tril(packed[index]), _blocks(pivots[index])
        if blocks is None:
            a[...] = np.nan
        for start, end in reversed(blocks or ()):
            block, columns = lower[start:end, start:end], lower[end:, start:end]
            a[start:end, start:end] = d = block + mirror(np.tril(block, -1))
            a[end:, start:end] = columns @ d
            a[start:end, end:] = d @ mirror(columns)
            a[end:, end:] += columns @ d @ mirror(columns)
            pair = [end - 1, abs(pivots[index][start]) - 1]
            a[pair] = a[pair[::-1]]
            a[:, pair] = a[:, pair[::-1]]
    return result


@oracle("linalg.ldl_factor")
def ldl_factor(a: Array, *, hermitian: bool = False) -> Satisfies:
    lower = np.tril(a.data)
    full = hermitian_from(lower, False) if hermitian else lower + transposed(np.tril(lower, -1))

    def check(packed: Array, pivots: Array, *_: Array) -> Checks:
        sizes = ldl_product(np.abs(packed.data), pivots.data, False)
        error = backward_error(a) * sizes.max((-2, -1), keepdims=True, initial=0)
        yield restores("L·D·Lᵀ is A", ldl_product(packed.data, pivots.data, hermitian), full, a.dtype, error)

    return Satisfies((anything(a.shape, a.dtype), anything(a.shape[:-1], torch.int32)), check)


@oracle("linalg.ldl_factor_ex")
def ldl_factor_ex(a: Array, *, hermitian: bool = False, check_errors: bool = False) -> Satisfies:
    """`info` is judged for matrices that are regular, or that have a zero row and need no exchanges."""
    empty_rows = ~np.tril(a.data).any(-1) & ~np.tril(a.data).any(-2)
    factors, info = ldl_factor(a, hermitian=hermitian), exact(_first(np.asarray(empty_rows)), torch.int32)
    return Satisfies((*factors.template, info), factors.check)
