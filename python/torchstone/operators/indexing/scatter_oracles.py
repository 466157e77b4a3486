"""Operators that write to chosen places of a copy."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from torchstone.operators import Array, Data, Expected, Satisfies, dtypes, exact, oracle
from torchstone.operators.indexing.combining import assigned, combined
from torchstone.operators.indexing.places import (
    clamped_places,
    elements_at,
    indexed_by,
    positions,
    slices_at,
    subscript,
)

Written = Expected | Satisfies


def _scalar(value: Any, dtype: torch.dtype) -> Data:
    return dtypes.convert(value.data if isinstance(value, Array) else value, dtype)


@oracle("index_copy")
def index_copy(x: Array, dim: int, index: Array, source: Array) -> Written:
    places = slices_at(x, dim, index)
    return assigned(x, places, source.data.reshape(places.shape))


@oracle("index_fill")
def index_fill(x: Array, dim: int, index: Array, value: Any) -> Written:
    return assigned(x, slices_at(x, dim, index), _scalar(value, x.dtype))


@oracle("index_add")
def index_add(x: Array, dim: int, index: Array, source: Array, *, alpha: Any = 1) -> Written:
    places = slices_at(x, dim, index)
    values = source.data.reshape(places.shape)
    if alpha != 1:  # both alpha and the product may be rounded to the dtype
        values = values * (alpha if dtypes.is_inexact(x.dtype) else _scalar(alpha, x.dtype))
    return combined(x, places, values, "sum", roundings=0 if alpha == 1 else 2)


@oracle("index_reduce")
def index_reduce(
    x: Array, dim: int, index: Array, source: Array, reduce: str, *, include_self: bool = True
) -> Written:
    places = slices_at(x, dim, index)
    return combined(x, places, source.data.reshape(places.shape), reduce, include_self=include_self)


def _scattered(index: Array, source: Array) -> Data:
    """The source may be larger than the index."""
    if not index.size:
        return np.zeros(index.shape, source.data.dtype)
    return np.atleast_1d(source.data)[tuple(map(slice, index.shape or (1,)))].reshape(index.shape)


@oracle("scatter")
def scatter(x: Array, dim: int, index: Array, source: Any, *, reduce: str | None = None) -> Written:
    places = elements_at(x, dim, index)
    values = _scattered(index, source) if isinstance(source, Array) else _scalar(source, x.dtype)
    if reduce is None:
        return assigned(x, places, values)
    how = {"add": "sum", "multiply": "prod"}[reduce]
    return combined(x, places, values, how, roundings=not isinstance(source, Array))


@oracle("scatter_reduce", "scatter_add")
def scatter_reduce(
    x: Array, dim: int, index: Array, source: Array, reduce: str = "sum", *, include_self: bool = True
) -> Written:
    places = elements_at(x, dim, index)
    return combined(x, places, _scattered(index, source), reduce, include_self=include_self)


@oracle("put")
def put(x: Array, index: Array, source: Array, accumulate: bool = False) -> Written:
    places, values = index.data.ravel() % max(x.size, 1), source.data.ravel()
    return combined(x, places, values, "sum") if accumulate else assigned(x, places, values)


@oracle("index_put")
def index_put(
    x: Array, indices: Sequence[Array] = (), values: Any = None, accumulate: bool = False, *, key: Any = None
) -> Written:
    if key is not None:  # x[key] = values
        return assigned(x, np.asarray(positions(x)[subscript(key)]), _scalar(values, x.dtype))
    places = indexed_by(x, indices)
    return combined(x, places, values.data, "sum") if accumulate else assigned(x, places, values.data)


@oracle("_unsafe_masked_index_put_accumulate")
def masked_index_put(x: Array, mask: Array, indices: Sequence[Array | None], values: Array) -> Written:
    if not x.size:
        return exact(x.data, x.dtype)
    kept = np.where(mask.data, values.data, np.zeros((), values.data.dtype))
    return combined(x, clamped_places(x, indices), kept, "sum")


@oracle("masked_scatter")
def masked_scatter(x: Array, mask: Array, source: Array) -> Written:
    values, chosen = np.broadcast_arrays(x.data, mask.data)
    result = values.copy()
    result[chosen] = source.data.ravel()[: chosen.sum()]
    return exact(result, x.dtype)
