"""The kernels beneath subscripts, `unique`, searches and embeddings."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from torchstone.operators import Array, Data, Expected, bounds, dtypes, exact, oracle, quantum
from torchstone.operators.indexing import gather_oracles, scatter_oracles, sorting_oracles
from torchstone.operators.indexing.bags import fold_rows
from torchstone.operators.indexing.places import indexed_by
from torchstone.operators.reductions.sum_oracles import stepwise_error

_MEAN, _MAX = 1, 2

oracle("aten.isin.Scalar_Tensor")(sorting_oracles.isin)
oracle("aten.searchsorted.Scalar")(sorting_oracles.searchsorted)
oracle("aten.nonzero_static")(gather_oracles.nonzero_static)
oracle("aten._unique")(sorting_oracles.unique)
oracle("aten.unique_dim_consecutive")(sorting_oracles.unique_consecutive)


@oracle("aten.index.Tensor")
def index(x: Array, indices: Sequence[Array | None]) -> Expected:
    return exact(x.data.ravel()[indexed_by(x, indices)], x.dtype)


@oracle("aten._index_put_impl")
def index_put(x: Array, indices: Sequence[Any], values: Array, accumulate: bool, unsafe: bool) -> Any:
    return scatter_oracles.index_put(x, indices, values, accumulate)


def _added_up(count: int, rows: Data, each: Data, dtype: torch.dtype, factors: int) -> Expected:
    """`each` has the terms for these rows of the result. They are added in any order, in the dtype itself.

    Each of so many factors in a term may be rounded, and so may its product. Adding zero never rounds.
    """
    zeros = np.zeros((count, each.shape[1]))
    total, magnitude, terms = (
        fold_rows(np.add, zeros, rows, x) for x in (each, np.abs(each), 1.0 * (each != 0))
    )
    error = stepwise_error(magnitude, terms + 2 * factors * (terms > 0), dtype)
    is_exact = magnitude <= (0 if factors else quantum(each)) * 2.0 ** dtypes.format_of(dtype).digits
    error = np.where(is_exact | ~np.isfinite(magnitude), 0, error)
    return bounds.bounded(total, error, dtype, "a sum in any order, in the dtype itself")


def _frequencies(rows: Data) -> Data:
    return np.asarray(np.bincount(rows)[rows][:, None])


@oracle("aten.embedding_dense_backward")
def embedding_backward(grad: Array, indices: Array, count: int, padding: int, by_frequency: bool) -> Expected:
    rows = indices.data.ravel()
    each = grad.data.reshape(rows.size, grad.shape[-1]) / (_frequencies(rows) if by_frequency else 1)
    return _added_up(count, rows[rows != padding], each[rows != padding], grad.dtype, by_frequency)


@oracle("aten._embedding_bag_dense_backward")
def bag_backward(
    grad: Array,
    indices: Array,
    owners: Array,
    sizes: Array,
    winners: Array,
    count: int,
    by_frequency: bool,
    mode: int,
    weights: Array | None,
    padding: int,
) -> Expected:
    width = grad.shape[1]
    if mode == _MAX:  # each element has a row of its own
        is_filled = sizes.data > 0
        places = winners.data[is_filled].astype(np.int64) * width + np.arange(width)
        flat = _added_up(count * width, places.ravel(), grad.data[is_filled].reshape(-1, 1), grad.dtype, 0)
        values, bound, lost = (
            np.broadcast_to(x, flat.shape).reshape(count, width)
            for x in (flat.values, flat.bound, flat.unspecified)
        )
        return Expected(values, grad.dtype, bound, flat.source).unspecified_where(lost)
    rows, each = indices.data, grad.data[owners.data]
    if mode == _MEAN:
        each = each / np.maximum(sizes.data, 1)[owners.data, None]
    if weights is not None:
        each = each * weights.data[:, None]
    if by_frequency:
        each = each / _frequencies(rows)
    factors = (mode == _MEAN) + (weights is not None) + by_frequency
    return _added_up(count, rows[rows != padding], each[rows != padding], grad.dtype, factors)
