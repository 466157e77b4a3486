"""Operators that pick elements. All are exact."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from torchstone.operators import Array, Data, Expected, exact, leaves, oracle
from torchstone.operators.indexing.places import clamped_places, elements_at, subscript


def _picked(x: Array, places: Data) -> Expected:
    return exact(x.data.ravel()[places], x.dtype)


@oracle("index_select")
def index_select(x: Array, dim: int, index: Array) -> Expected:
    taken = np.atleast_1d(x.data).take(index.data.ravel(), dim)
    return exact(taken if x.ndim else taken.reshape(()), x.dtype)


@oracle("gather")
def gather(x: Array, dim: int, index: Array) -> Expected:
    return _picked(x, elements_at(x, dim, index))


@oracle("take")
def take(x: Array, index: Array) -> Expected:
    return _picked(x, index.data)


@oracle("take_along_dim")
def take_along_dim(x: Array, indices: Array, dim: int | None = None) -> Expected:
    if dim is None:
        return _picked(x, indices.data.ravel())
    return exact(np.take_along_axis(x.data, indices.data, dim), x.dtype)


@oracle("__getitem__")
def getitem(x: Array, key: Any) -> Expected:
    items = subscript(key)
    expected = exact(x.data[items], x.dtype)
    copies = any(isinstance(item, list | bool | np.ndarray) for item in items)
    by_scalar_tensor = any(isinstance(item, Array) and not item.ndim for item in leaves(key))
    return expected.maybe_viewing() if by_scalar_tensor else expected if copies else expected.viewing(x)


@oracle("_unsafe_masked_index")
def masked_index(x: Array, mask: Array, indices: Sequence[Array | None], fill: Any) -> Expected:
    filler = exact(fill, x.dtype).values
    if not x.size:
        return exact(np.broadcast_to(filler, mask.shape), x.dtype)
    return exact(np.where(mask.data, x.data.ravel()[clamped_places(x, indices)], filler), x.dtype)


@oracle("masked_select")
def masked_select(x: Array, mask: Array) -> Expected:
    values, chosen = np.broadcast_arrays(x.data, mask.data)
    return exact(values[chosen], x.dtype)


@oracle("repeat_interleave")
def repeat_interleave(x: Array, repeats: Array | int, dim: int | None = None, **_: Any) -> Expected:
    return exact(np.repeat(x.data, repeats.data if isinstance(repeats, Array) else repeats, dim), x.dtype)


@oracle("nn.functional.one_hot")
def one_hot(x: Array, num_classes: int = -1) -> Expected:
    count = int(x.data.max()) + 1 if num_classes == -1 else num_classes
    return exact(x.data[..., None] == np.arange(count), torch.int64)


@oracle("unravel_index")
def unravel_index(indices: Array, shape: int | Sequence[int]) -> tuple[Expected, ...]:
    rest, coordinates = indices.data.astype(np.int64), []
    for size in reversed([shape] if isinstance(shape, int) else shape):
        rest, coordinate = np.divmod(rest, size)
        coordinates.append(exact(coordinate, torch.int64))
    return tuple(reversed(coordinates))


@oracle("nonzero", "argwhere")
def nonzero(x: Array, *, as_tuple: bool = False) -> Expected | tuple[Expected, ...]:
    if as_tuple:
        return tuple(exact(found, torch.int64) for found in np.nonzero(np.atleast_1d(x.data)))
    return exact(np.argwhere(x.data), torch.int64)


@oracle("nonzero_static")
def nonzero_static(x: Array, *, size: int, fill_value: int = -1) -> Expected:
    found = np.argwhere(x.data)[:size]
    return exact(np.concatenate([found, np.full((size - len(found), x.ndim), fill_value)]), torch.int64)
