"""Linear maps that act on one spatial dimension at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from torchstone.operators import Data

#: A sparse matrix with one row for each output. A NaN reaches only the rows that have an entry for it.
Matrix = Any


def matrix(size: int, taps: Data, weights: Data) -> Matrix:
    """Row `i` weighs the positions `taps[i]`. Weights of zero make no entry."""
    kept = weights != 0
    starts = np.concatenate([[0], np.cumsum(kept.sum(axis=1))])
    return sparse.csr_array((weights[kept], taps[kept], starts), shape=(len(taps), size))


def along(data: Data, weights: Matrix, dim: int) -> Data:
    moved = data.swapaxes(0, dim)
    product = weights @ moved.reshape(len(moved), -1)
    return product.reshape(len(product), *moved.shape[1:]).swapaxes(0, dim)


def across(data: Data, matrices: Sequence[Matrix]) -> Data:
    """One matrix for each of the last dimensions."""
    for dim, weights in enumerate(matrices, -len(matrices)):
        data = along(data, weights, dim)
    return data
