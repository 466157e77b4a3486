"""Operands that show the mistakes of an attention kernel, stored as models store them."""

from dataclasses import replace

import numpy as np
import torch

from torchstone.operators import Array, Data, Draw, Shape, dtypes, explicit, layouts, tiled

#: So many values in each column outweigh the rest.
_HEAVY = 8


def kept_keys(shape: Shape, pattern: str, draw: Draw) -> Data:
    """Which keys take part: at least one in each row. Padding and windows leave whole tiles without any."""
    keys = np.arange(shape[-1])
    chosen = draw.indices((*shape[:-1], 1), shape[-1]).data
    if pattern == "random":
        kept = tiled(shape, draw.mask).data | (keys == chosen)
    elif pattern == "window":
        kept = (keys <= chosen) & (keys >= chosen - shape[-1] // 4)
    else:
        kept = keys >= chosen if pattern == "left-padding" else keys <= chosen
    return np.asarray(kept)


def heavy_values(shape: Shape, dtype: torch.dtype, draw: Draw) -> Array:
    """A mean of many values hides any one. So each column has a few heavy ones, and the last row is heavy."""
    value = tiled(shape, lambda shape: draw.ordinary(shape, dtype, -2, 2))
    if (keys := shape[-2]) < 2 * _HEAVY:
        return value
    places = draw.indices((*shape[:-2], _HEAVY, shape[-1]), keys).data
    places[..., 0, :] = keys - 1
    data, factor = value.data.copy(), min(1 << (keys // _HEAVY).bit_length(), 1024)
    np.put_along_axis(data, places, np.take_along_axis(data, places, -2) * factor, -2)
    return value.like(data, dtype)


def with_scores(query: Array, key: Array, scores: str, scale: float) -> tuple[Array, Array]:
    """The first feature adds a term to each score.

    Beside negative scores, a tile's padding would get all the weight. Rising ones move the running maximum.
    A huge one is past the range of float16.
    """
    if scores == "ordinary":
        return query, key
    if scores == "peaked":
        return query.like(8 * query.data, query.dtype), key
    queries, keys = query.data.copy(), key.data.copy()
    if scores == "huge":
        queries[..., 0], keys[..., 0] = 256, 0
        keys[..., -1:, 0] = 512 / (scale or 1)
        return query.like(queries, query.dtype), key.with_values(keys)
    ramp = np.arange(key.shape[-2]) / max(key.shape[-2], 1)
    queries[..., 0] = 8
    terms: dict[str, Data | float] = {"negative": -12, "rising": 2 * ramp, "falling": -2 * ramp}
    keys[..., 0] = terms[scores] / (scale or 1)
    return query.like(queries, query.dtype), key.with_values(keys)


def has_wider_mask(query: Array, mask: Array | None) -> bool:
    """PyTorch's check admits a float32 mask in every dtype. Its documentation does not, nor all kernels."""
    return mask is not None and mask.dtype == torch.float32 and query.dtype in dtypes.HALVES


def stored(x: Array, storage: str, expanded: int | None = None) -> Array:
    """As models keep it, always with a last stride of 1. The dimension `expanded` gets a stride of 0."""
    if x.ndim < 3 or not x.size or (storage == "any" and expanded is None):
        return x
    *batch, heads, positions, features = range(x.ndim)
    order = {
        "split": (*batch, positions, heads, features),
        "packed": (*batch, positions, heads, features),
        "positions-first": (positions, *batch, heads, features),
        "split-cache": (*batch, positions, heads, features),
    }.get(storage, tuple(range(x.ndim)))
    sizes = list(x.shape)
    if expanded is not None:
        sizes[expanded] = 1
        x = x.like(np.broadcast_to(x.data.take([0], expanded), x.shape).copy(), x.dtype)
    offset = sizes[heads] * sizes[features] if storage == "packed" else 0
    sizes[heads] *= 3 if storage == "packed" else 1
    sizes[positions] += -sizes[positions] % 64 + 64 if storage.endswith("cache") else 0
    strides = list(layouts.dense_strides(tuple(sizes), order))
    if expanded is not None:
        strides[expanded] = 0
    return x.laid_out(replace(explicit(strides, offset), overlaps=expanded is not None))
