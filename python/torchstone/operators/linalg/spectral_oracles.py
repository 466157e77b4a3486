"""Eigenvalues and singular values, and what is computed from them.

By Weyl's inequality, singular values and Hermitian eigenvalues move no further than the matrix does.
"""

from dataclasses import replace

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment

from torchstone.operators import (
    Array,
    Data,
    Expected,
    Satisfies,
    anything,
    check_true,
    complex_of,
    dtypes,
    exact,
    oracle,
)
from torchstone.operators.linalg.matrix_parts import adjoint, hermitian_from, transposed
from torchstone.operators.linalg.spectral_calls import PRODUCT_RTOL
from torchstone.operators.linalg.stability import (
    Checks,
    orthonormal,
    product_error,
    restores,
    spectral_error,
    stable,
)
from torchstone.operators.linalg.two_norms import column_norms, condition, norm2, singular_values

Tolerance = Array | float | None


def _spectrum(a: Array, values: Data) -> Expected:
    largest = np.abs(values).max(-1, keepdims=True, initial=0)
    return stable(values, dtypes.real_of(a.dtype), spectral_error(a) * largest)


@oracle("linalg.eigvalsh")
def eigvalsh(a: Array, UPLO: str = "L") -> Expected:
    return _spectrum(a, np.linalg.eigvalsh(hermitian_from(a.data, UPLO == "U")))


@oracle("linalg.eigh")
def eigh(a: Array, UPLO: str = "L") -> Satisfies:
    full, error = hermitian_from(a.data, UPLO == "U"), spectral_error(a)

    def check(values: Array, vectors: Array) -> Checks:
        yield check_true("the eigenvalues ascend", np.diff(values.data) >= 0)
        yield orthonormal("V", vectors.data, a.dtype, error)
        scaled = vectors.data * values.data[..., None, :]
        yield restores("A·V is V·Λ", full @ vectors.data, scaled, a.dtype, error * norm2(full))

    return Satisfies((eigvalsh(a, UPLO), anything(a.shape, a.dtype)), check)


def _are_eigenvalues(a: Array, found: Data) -> Checks:
    """In any order, and by Bauer and Fike within κ(V) times the backward error."""
    values, vectors = np.linalg.eig(a.data)
    matched = found.copy()
    for index in np.ndindex(a.shape[:-2]):
        distances = np.abs(values[index][:, None] - found[index])
        matched[index] = found[index][linear_sum_assignment(np.nan_to_num(distances, posinf=0) ** 2)[1]]
    error = spectral_error(a) * (condition(vectors) * norm2(a.data))[..., 0]
    yield restores("they are the eigenvalues", matched, values, complex_of(a.dtype), error)


@oracle("linalg.eigvals")
def eigvals(a: Array) -> Satisfies:
    return Satisfies(anything(a.shape[:-1], complex_of(a.dtype)), lambda w: _are_eigenvalues(a, w.data))


@oracle("linalg.eig")
def eig(a: Array) -> Satisfies:
    dtype, error = complex_of(a.dtype), spectral_error(a)

    def check(values: Array, vectors: Array) -> Checks:
        yield from _are_eigenvalues(a, values.data)
        yield check_true("the eigenvectors have length 1", np.abs(column_norms(vectors.data) - 1) <= error)
        scaled = vectors.data * values.data[..., None, :]
        yield restores("A·V is V·Λ", a.data @ vectors.data, scaled, dtype, error * norm2(a.data))

    return Satisfies((anything(a.shape[:-1], dtype), anything(a.shape, dtype)), check)


@oracle("linalg.svdvals")
def svdvals(a: Array) -> Expected:
    return _spectrum(a, singular_values(a.data))


def _is_svd(a: Array, u: Data, s: Data, v: Data, error: float, *, whole: bool = True) -> Checks:
    k, allowed = s.shape[-1], error * norm2(a.data)
    yield check_true("the singular values descend to no less than 0", np.diff(s, append=0) <= 0)
    yield orthonormal("U", u, a.dtype, error)
    yield orthonormal("V", v, a.dtype, error)
    u, v = u[..., :k], v[..., :k]
    if whole:
        yield restores("U·S·Vᴴ is A", u * s[..., None, :] @ adjoint(v), a.data, a.dtype, allowed)
    else:
        yield restores("Uᴴ·A·V is S", adjoint(u) @ a.data @ v, np.eye(k) * s[..., None], a.dtype, allowed)


@oracle("linalg.svd")
def svd(a: Array, full_matrices: bool = True) -> Satisfies:
    *batch, m, n = a.shape
    left, right = (m, n) if full_matrices else (min(m, n),) * 2
    template = anything((*batch, m, left), a.dtype), svdvals(a), anything((*batch, right, n), a.dtype)
    error = spectral_error(a)
    return Satisfies(template, lambda u, s, vh: _is_svd(a, u.data, s.data, adjoint(vh.data), error))


@oracle("svd")
def old_svd(a: Array, some: bool = True, compute_uv: bool = True) -> Satisfies | tuple[Expected, ...]:
    *batch, m, n = a.shape
    if not compute_uv:
        u, v = (exact(np.zeros((*batch, size, size)), a.dtype, signed_zeros=False) for size in (m, n))
        return u, svdvals(a), v
    u, v = (anything((*batch, size, min(m, n) if some else size), a.dtype) for size in (m, n))
    error = spectral_error(a)
    return Satisfies((u, svdvals(a), v), lambda u, s, v: _is_svd(a, u.data, s.data, v.data, error))


def _product(a: Array, b: Array) -> Array:
    return replace(a, data=a.data @ transposed(b.data))


def _low_rank(a: Array, whole: Data, q: int) -> Satisfies:
    """The factors project the matrix on a random subspace, which holds all of one of rank q or less.

    `a` is what is left of `whole` after a subtraction, and has the rounding errors of `whole`.
    """
    *batch, m, n = a.shape
    values = singular_values(a.data)
    error = (spectral_error(a) + 4 * product_error(a)) * np.max(norm2(whole) / norm2(a.data), initial=1)
    captured = bool(np.all(values[..., q:] <= 2.0**-40 * values[..., :1]))
    left, right = (anything((*batch, size, q), a.dtype) for size in (m, n))
    template = left, anything((*batch, q), dtypes.real_of(a.dtype)), right
    return Satisfies(template, lambda u, s, v: _is_svd(a, u.data, s.data, v.data, error, whole=captured))


@oracle("svd_lowrank")
def svd_lowrank(a: Array, b: Array, *, q: int, niter: int = 2, M: Array | None = None) -> Satisfies:
    product = _product(a, b)
    return _low_rank(replace(a, data=product.data - (M.data if M else 0)), product.data, q)


@oracle("pca_lowrank")
def pca_lowrank(a: Array, b: Array, *, q: int, center: bool = True, niter: int = 2) -> Satisfies:
    data = _product(a, b).data
    return _low_rank(replace(a, data=data - data.mean(-2, keepdims=True) if center else data), data, q)


def _kept(
    a: Array, matrices: Data, atol: Tolerance = None, rtol: Tolerance = None
) -> tuple[Data, Data, Data]:
    """The singular values, which of them pass the documented threshold, and where rounding decides that."""

    def column(x: Tolerance) -> Data | float:
        return x.data[..., None] if isinstance(x, Array) else x or 0

    values = singular_values(matrices)
    default = dtypes.format_of(a.dtype).eps * max(a.shape[-2:]) * np.equal(column(atol), 0)
    threshold = np.maximum(column(atol), (default if rtol is None else column(rtol)) * values[..., :1])
    # The singular values of a diagonal matrix are its elements, whatever their sizes.
    plain = ~np.any(matrices * (1 - np.eye(a.shape[-2], a.shape[-1])), (-2, -1), keepdims=True)[..., 0]
    error = spectral_error(a) * np.where(plain, values, values[..., :1])
    return values, values > threshold, (np.abs(values - threshold) < error).any(-1)


@oracle("linalg.matrix_rank")
def matrix_rank(a: Array, tol: Tolerance = None, *, hermitian: bool = False, **limits: Tolerance) -> Expected:
    matrices = hermitian_from(a.data, False) if hermitian else a.data
    _, kept, doubtful = _kept(a, matrices, **limits) if tol is None else _kept(a, matrices, tol, 0.0)
    return exact(kept.sum(-1), torch.int64).unspecified_where(doubtful)


@oracle("linalg.pinv")
def pinv(a: Array, *, atol: Tolerance = None, rtol: Tolerance = None, hermitian: bool = False) -> Expected:
    """It moves by 2·‖A⁺‖·‖ΔA‖ over the gap below the least singular value that is kept."""
    matrices = hermitian_from(a.data, False) if hermitian else a.data
    values, kept, doubtful = _kept(a, matrices, atol, rtol)
    u, _, vh = np.linalg.svd(matrices, full_matrices=False)
    result = adjoint(u * np.where(kept, 1 / values, 0)[..., None, :] @ vh)
    least = np.where(kept, values, np.inf).min(-1, initial=np.inf)
    gap = least - np.where(kept, 0, values).max(-1, initial=0)
    relative = (spectral_error(a) + product_error(a)) * 2 * values.max(-1, initial=0) / gap
    expected = stable(result, a.dtype, np.asarray(relative / least)[..., None, None])
    return expected.unspecified_where(np.asarray(doubtful)[..., None, None]) if doubtful.any() else expected


@oracle("linalg.pinv.singular")
def pinv_of_product(a: Array, b: Array) -> Expected:
    return pinv(_product(a, b), rtol=PRODUCT_RTOL)


@oracle("pinverse")
def pinverse(a: Array, rcond: float = 1e-15) -> Expected:
    return pinv(a, rtol=rcond)
