"""Transposes, triangles and diagonals of batches of matrices."""

import numpy as np

from torchstone.operators import Data


def transposed(a: Data) -> Data:
    return a.swapaxes(-1, -2)


def adjoint(a: Data) -> Data:
    return transposed(a).conj()


def triangle(a: Data, upper: bool, *, unit: bool = False) -> Data:
    part = np.triu(a, int(unit)) if upper else np.tril(a, -int(unit))
    return part + np.eye(*a.shape[-2:]) if unit else part


def hermitian_from(a: Data, upper: bool) -> Data:
    """The Hermitian matrices with this triangle of `a`."""
    strict = np.triu(a, 1) if upper else np.tril(a, -1)
    return strict + adjoint(strict) + np.where(np.eye(a.shape[-1], dtype=bool), a.real, 0)


def diagonal(a: Data) -> Data:
    return np.diagonal(a, axis1=-2, axis2=-1)
