"""Linear systems, inverses and determinants. A solution's error is the backward error times κ."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch

from torchstone.operators import Array, Data, Expected, dtypes, exact, oracle
from torchstone.operators.linalg.elimination_oracles import eliminate, ldl_product, permutation, unpack
from torchstone.operators.linalg.matrix_parts import adjoint, transposed, triangle
from torchstone.operators.linalg.stability import backward_error, stable
from torchstone.operators.linalg.two_norms import column_norms, condition, norm2, singular_values


def _moved(expected: Expected, move: Callable[[Data], Data]) -> Expected:
    """`expected` with its elements rearranged."""
    fields = {name: getattr(expected, name) for name in ("values", "bound", "unspecified")}
    moved = {name: move(np.broadcast_to(x, expected.shape)) for name, x in fields.items() if np.ndim(x)}
    return replace(expected, **moved)  # type: ignore[arg-type]


def solution(like: Array, a: Data, b: Data, kappa: Data | None = None, *, left: bool = True) -> Expected:
    """The X of A·X = B, or of X·A = B.

    Each column has its own bound, and a NaN in B shows in its own place and spoils no other column.
    For a singular A, X is unspecified.
    """
    if not left:
        return _moved(solution(like, transposed(a), transposed(b), kappa), transposed)
    singular = np.asarray(np.linalg.slogdet(a)[0] == 0)[..., None, None]
    a = np.where(singular, np.eye(a.shape[-1]), a)
    b = np.broadcast_to(b, (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), *b.shape[-2:]))
    nan = np.isnan(b)
    x = np.linalg.solve(np.broadcast_to(a, (*b.shape[:-2], *a.shape[-2:])), np.where(nan, 0, b))
    error = backward_error(like) * (condition(a) if kappa is None else kappa) * column_norms(x)
    expected = stable(np.where(nan, np.nan, x), like.dtype, error)
    unknown = singular | (nan.any(-2, keepdims=True) & ~nan)
    return expected.unspecified_where(unknown) if unknown.any() else expected


def takes_vectors(a: Array, b: Array) -> bool:
    return b.ndim == 1 or b.shape == a.shape[:-1]


@oracle("linalg.solve")
def solve(a: Array, b: Array, *, left: bool = True) -> Expected:
    if takes_vectors(a, b):
        return _moved(solution(a, a.data, b.data[..., None]), lambda x: x[..., 0])
    return solution(a, a.data, b.data, left=left)


@oracle("linalg.solve_ex")
def solve_ex(a: Array, b: Array, *, left: bool = True, check_errors: bool = False) -> tuple[Expected, ...]:
    return solve(a, b, left=left), eliminate(a.data).info


def _inverse(like: Array, a: Data) -> Expected:
    """An inverse may be found by rows or by columns, so its bound is relative to its whole norm."""
    expected = solution(like, a, np.eye(a.shape[-1]))
    largest = np.asarray(expected.bound).max((-2, -1), keepdims=True, initial=0)
    return replace(expected, bound=np.broadcast_to(largest, expected.shape))


@oracle("linalg.inv")
def inv(a: Array) -> Expected:
    return _inverse(a, a.data)


@oracle("linalg.inv_ex")
def inv_ex(a: Array, *, check_errors: bool = False) -> tuple[Expected, Expected]:
    return inv(a), eliminate(a.data).info


@oracle("linalg.solve_triangular")
def solve_triangular(
    a: Array, b: Array, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Expected:
    return solution(a, triangle(a.data, upper, unit=unitriangular), b.data, left=left)


@oracle("triangular_solve")
def triangular_solve(
    b: Array, a: Array, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> tuple[Expected, Expected]:
    matrix = triangle(a.data, upper, unit=unitriangular)
    x = solution(a, transposed(matrix) if transpose else matrix, b.data)
    return x, exact(np.broadcast_to(a.data, (*x.shape[:-2], *a.shape[-2:])), a.dtype)


def _from_cholesky(factor: Array, upper: bool) -> Data:
    lower = adjoint(np.triu(factor.data)) if upper else np.tril(factor.data)
    return lower @ adjoint(lower)


@oracle("cholesky_solve")
def cholesky_solve(b: Array, factor: Array, upper: bool = False) -> Expected:
    return solution(factor, _from_cholesky(factor, upper), b.data)


@oracle("cholesky_inverse")
def cholesky_inverse(factor: Array, upper: bool = False) -> Expected:
    return _inverse(factor, _from_cholesky(factor, upper))


@oracle("linalg.lu_solve")
def lu_solve(packed: Array, pivots: Array, b: Array, *, left: bool = True, **options: bool) -> Expected:
    lower, upper = unpack(packed.data)
    a = permutation(pivots.data, packed.shape[-1]) @ lower @ upper
    a = adjoint(a) if options.get("adjoint") else a
    return solution(packed, a, b.data, condition(lower) * condition(upper), left=left)


@oracle("lu_solve")
def old_lu_solve(b: Array, packed: Array, pivots: Array) -> Expected:
    return lu_solve(packed, pivots, b)


@oracle("linalg.ldl_solve")
def ldl_solve(packed: Array, pivots: Array, b: Array, *, hermitian: bool = False) -> Expected:
    a = ldl_product(packed.data, pivots.data, hermitian)
    growth = norm2(ldl_product(np.abs(packed.data), pivots.data, False)) / norm2(a)
    return solution(packed, a, b.data, condition(a) * growth)


@oracle("linalg.tensorinv")
def tensorinv(a: Array, ind: int = 2) -> Expected:
    size = math.prod(a.shape[ind:])
    flat = replace(a, data=a.data.reshape(size, size))
    return _moved(inv(flat), lambda x: x.reshape(*a.shape[ind:], *a.shape[:ind]))


@oracle("linalg.tensorsolve")
def tensorsolve(a: Array, b: Array, dims: Sequence[int] | None = None) -> Expected:
    data = np.moveaxis(a.data, dims, range(-len(dims), 0)) if dims else a.data
    flat = replace(a, data=data.reshape(b.size, b.size))
    return _moved(solution(flat, flat.data, b.data.reshape(-1, 1)), lambda x: x.reshape(data.shape[b.ndim :]))


def _determinant(a: Array) -> tuple[Data, Data, Data]:
    """Its phase, the logarithm of its size, and its relative error, tr(A⁻¹·ΔA) ≤ ‖A⁻¹‖_F·‖ΔA‖_F.

    The error is 0 where elimination meets a zero column, which stays zero under any rounding.
    """
    sign, logarithm = np.linalg.slogdet(a.data)
    values = singular_values(a.data)
    error = backward_error(a) * np.linalg.norm(values[..., :1] / values, axis=-1)
    return sign, logarithm, np.where(sign == 0, 0, error)


def _logarithm_error(a: Array, relative: Data) -> Data:
    """The logarithms of the pivots are rounded, and summed."""
    sizes = np.abs(np.log(singular_values(a.data))).sum(-1)
    return np.where(relative > 0, relative + backward_error(a) * sizes, 0)


@oracle("linalg.det")
def det(a: Array) -> Expected:
    sign, logarithm, error = _determinant(a)
    size = np.exp(logarithm)
    return stable(sign * size, a.dtype, (error + 2.0**-52 * np.nan_to_num(np.abs(logarithm))) * size)


@oracle("linalg.slogdet")
def slogdet(a: Array) -> tuple[Expected, Expected]:
    sign, logarithm, error = _determinant(a)
    phase = stable(sign, a.dtype, error) if a.dtype.is_complex else exact(sign, a.dtype, signed_zeros=False)
    return phase, stable(logarithm, dtypes.real_of(a.dtype), _logarithm_error(a, error))


@oracle("logdet")
def logdet(a: Array) -> Expected:
    """A complex determinant on the negative axis may lie on either side of the cut."""
    sign, logarithm, relative = _determinant(a)
    error = _logarithm_error(a, relative)
    if not a.dtype.is_complex:
        return stable(np.where(sign < 0, np.nan, logarithm), a.dtype, error)
    value = dtypes.make_complex(logarithm, np.angle(sign))
    across = np.where(np.pi - np.abs(value.imag) <= error, value.conj(), value)
    return stable(value, a.dtype, 2 * error).or_else(stable(across, a.dtype, 2 * error))


@oracle("linalg.lstsq")
def lstsq(a: Array, b: Array, *, driver: str | None = None) -> tuple[Expected, ...]:
    """For a matrix of full rank and the driver `gels`. Wedin's bound adds κ² times the residual."""
    vectors, (m, n) = takes_vectors(a, b), a.shape[-2:]
    right = b.data[..., None] if vectors else b.data
    inverse = np.linalg.pinv(a.data)
    x = inverse @ right
    x = x + inverse @ (right - a.data @ x)  # an SVD alone is less accurate than the QR that is judged
    misfit, kappa, size = column_norms(a.data @ x - right), condition(a.data), norm2(a.data)
    error = backward_error(a) * kappa * (2 * column_norms(x) + np.nan_to_num((kappa + 1) * misfit / size))
    found, real = stable(x, a.dtype, error), dtypes.real_of(a.dtype)
    slack = backward_error(a) * (size * column_norms(x) + column_norms(right))
    squares = stable(misfit[..., 0, :] ** 2, real, (slack * (2 * misfit + slack))[..., 0, :])
    return (
        _moved(found, lambda x: x[..., 0]) if vectors else found,
        squares if m > n else exact([], real),
        exact([], torch.int64),
        exact([], real),
    )


@oracle("linalg.lstsq.grad_oriented")
def lstsq_solution(a: Array, b: Array, driver: str | None) -> tuple[Expected, ...]:
    return lstsq(a, b)[:2]
