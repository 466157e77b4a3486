"""The error model of decompositions and solvers: each is exact for a matrix near the one it was given."""

from collections.abc import Iterator

import numpy as np
import torch

from torchstone.operators import Array, Data, Expected, Mismatch, Values, bounds, check_close, dtypes, within
from torchstone.operators.linalg.matrix_parts import adjoint

Checks = Iterator[Mismatch | None]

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
    return float(bounds.dot_error(1.0, max(a.shape[-2:]), a.dtype))


def stable(values: Values, dtype: torch.dtype, error: Values) -> Expected:
    return within(values, dtype, error, "a backward stable method")


def restores(statement: str, found: Data, wanted: Data, dtype: torch.dtype, error: Values) -> Mismatch | None:
    return check_close(statement, found, stable(np.broadcast_to(wanted, found.shape), dtype, error))


def orthonormal(name: str, columns: Data, dtype: torch.dtype, error: float) -> Mismatch | None:
    gram = adjoint(columns) @ columns
    return restores(f"{name} is orthonormal", gram, np.eye(gram.shape[-1]), dtype, error)
