"""The error model of decompositions and solvers: each is exact for a matrix near the one it was given."""

import numpy as np
import torch

from torchstone.operators import (
    Array,
    Data,
    Expected,
    Mismatch,
    Values,
    check_close,
    dot_error,
    dtypes,
    within,
)

#: Iterative methods, Jacobi's above all, pass over the matrix several times.
SWEEPS = 4


def backward_error(a: Array) -> float:
    """How far, relative to its 2-norm, a direct method may move `a`: (8 + 2n) ε, twice that if complex."""
    return (8 + 2 * max(a.shape[-2:])) * dtypes.format_of(a.dtype).eps * (2 if a.dtype.is_complex else 1)


def spectral_error(a: Array) -> float:
    """`backward_error` for eigenvalues and singular values."""
    return SWEEPS * backward_error(a)


def product_error(a: Array) -> float:
    """The relative error of one matrix product of this size, to which TF32 applies."""
    return float(dot_error(1.0, max(a.shape[-2:]), a.dtype))


def adjoint(a: Data) -> Data:
    return a.swapaxes(-1, -2).conj()


def triangle(a: Data, upper: bool, *, unit: bool = False) -> Data:
    part = np.triu(a, int(unit)) if upper else np.tril(a, -int(unit))
    return part + np.eye(*a.shape[-2:]) if unit else part


def hermitian_from(a: Data, upper: bool) -> Data:
    """The Hermitian matrices with this triangle of `a`."""
    strict = np.triu(a, 1) if upper else np.tril(a, -1)
    return strict + adjoint(strict) + np.where(np.eye(a.shape[-1], dtype=bool), a.real, 0)


def diagonal(a: Data) -> Data:
    return np.diagonal(a, axis1=-2, axis2=-1)


def singular_values(a: Data) -> Data:
    return np.linalg.svd(a, compute_uv=False)


def norm2(a: Data) -> Data:
    """The 2-norms, shaped to broadcast against the matrices."""
    return np.asarray(singular_values(a).max(-1, initial=0))[..., None, None]


def condition(a: Data) -> Data:
    """The condition numbers in the 2-norm, shaped as by `norm2`."""
    values = singular_values(a)
    return np.asarray(values.max(-1, initial=0) / values.min(-1, initial=np.inf))[..., None, None]


def column_norms(a: Data) -> Data:
    return np.linalg.norm(a, axis=-2, keepdims=True)


def stable(values: Values, dtype: torch.dtype, error: Values) -> Expected:
    return within(values, dtype, error, "a backward stable method")


def restores(statement: str, found: Data, wanted: Data, dtype: torch.dtype, error: Values) -> Mismatch | None:
    return check_close(statement, found, stable(np.broadcast_to(wanted, found.shape), dtype, error))


def orthonormal(name: str, columns: Data, dtype: torch.dtype, error: float) -> Mismatch | None:
    gram = adjoint(columns) @ columns
    return restores(f"{name} is orthonormal", gram, np.eye(gram.shape[-1]), dtype, error)
