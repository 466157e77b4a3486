"""Turns each way of indexing into places: positions in the flattened tensor."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from torchstone.operators import Array, Data, map_leaves


def positions(x: Array) -> Data:
    return np.arange(x.size).reshape(x.shape)


def slices_at(x: Array, dim: int, index: Array) -> Data:
    """Whole slices, as `index_select` takes them."""
    places = np.take(np.atleast_1d(positions(x)), index.data.ravel().astype(np.int64), dim)
    return places if x.ndim else places.reshape(())


def elements_at(x: Array, dim: int, index: Array) -> Data:
    """One element for each of `index`, as `gather` takes them. The index may be smaller than `x`."""
    if not index.size:
        return np.zeros(index.shape, np.int64)
    chosen = np.atleast_1d(index.data)
    grid: list[Data] = list(np.indices(chosen.shape, sparse=True))
    grid[dim] = chosen
    return np.atleast_1d(positions(x))[tuple(grid)].reshape(index.shape)


def subscript(key: Any) -> Any:
    """PyTorch's subscript as NumPy's. PyTorch applies integers first, so they never move a dimension."""
    is_sequence = isinstance(key, list) and any(
        isinstance(x, list | slice | Array | None) or x is ... for x in key
    )
    items = tuple(key) if is_sequence or isinstance(key, tuple) else (key,)
    return map_leaves(lambda x: x.data if isinstance(x, Array) else x, items)


def indexed_by(x: Array, indices: Sequence[Array | None]) -> Data:
    """As `index_put` has them, where None takes a whole dimension."""
    return np.asarray(positions(x)[tuple(slice(None) if index is None else index.data for index in indices)])


def clamped_places(x: Array, indices: Sequence[Array | None]) -> Data:
    """The `_unsafe_masked` operators may be given any index where the mask is off."""
    pairs = zip(indices, x.shape, strict=False)
    return indexed_by(x, [index and index.with_values(np.clip(index.data, -n, n - 1)) for index, n in pairs])
