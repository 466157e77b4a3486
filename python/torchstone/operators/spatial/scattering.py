"""Sums that a backward kernel sends to the elements that the forward pass read."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch

from torchstone.operators import Data, Expected, Shape, Values, bounds, finite_part, within
from torchstone.operators.spatial.separable import Matrix, across, matrix

#: Adds each element of a gradient to its targets, with a weight of 1.
Send = Callable[[Data], Data]


def atomic_error(magnitude: Values, terms: Values, dtype: torch.dtype, roundings: int = 0) -> Data:
    """Each addition rounds to `dtype` itself, and each term has been rounded so often before."""
    count = np.maximum(terms - 1, 0) + roundings
    lost = terms * (1 + roundings) * bounds.store_underflow(dtype)
    return np.expm1(count * bounds.store_error(dtype)) * magnitude + lost


def atomically(send: Send, terms: Data, dtype: torch.dtype, roundings: int = 0) -> Expected:
    error = atomic_error(send(np.abs(finite_part(terms))), send(1.0 * (terms != 0)), dtype, roundings)
    return within(send(terms), dtype, error, "a sum in any order, accumulated in the result's dtype")


def gathered(send: Send, terms: Data, dtype: torch.dtype) -> Expected:
    """Where one thread owns each result, so that it can accumulate in at least single precision."""
    return bounds.summed(send(terms), send(np.abs(finite_part(terms))), send(1.0 * (terms != 0)), dtype)


def to_places(places: Data, shape: Shape) -> Send:
    """`places` are positions in the flattened result."""
    return lambda terms: 1.0 * np.bincount(places, terms.ravel(), math.prod(shape)).reshape(shape)


def back_through(matrices: Sequence[Matrix]) -> Send:
    transposed = [x.T for x in matrices]
    return lambda terms: across(terms, transposed)


def copier(size: int, sources: Data) -> Matrix:
    return matrix(size, sources[:, None], np.ones((len(sources), 1)))
