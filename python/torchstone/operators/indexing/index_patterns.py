"""Indices and masks for spaces, in the patterns that kernels treat apart, and values to combine by them."""

import math

import numpy as np
import torch

from torchstone.operators import Array, Data, Draw, Pick, Shape, array, dtypes, tiled
from torchstone.operators.shape.frames import elements, resized

_REPEATING = {"random": ["random"], "ordered": ["ascending", "consecutive"], "crowded": ["skewed", "same"]}
_DISTINCT = {"random": ["random"], "ordered": ["ascending", "consecutive"]}
_MASKS = {"half": ["half", "runs"], "sparse": ["few", "ends", "none"], "dense": ["most", "all"]}
#: Up to so many values for one place have all their bits in use. More are whole, and combine exactly.
_MOST_ROUNDED = 12


def pick_places(pick: Pick, draw: Draw, shape: Shape, axis: int, size: int) -> Data:
    """Indices below `size`, with duplicates. Random ones reach both ends."""
    pattern, rng = pick.among("pattern", _REPEATING), draw.rng("places")
    if not math.prod(shape):
        return np.zeros(shape, np.int64)
    if pattern == "consecutive":
        return (_counting(shape, axis) + rng.integers(size, size=resized(shape, axis, 1))) % size
    places = rng.integers(size, size=shape)
    places.flat[rng.integers(places.size, size=2)] = 0, size - 1
    if pattern in ("skewed", "same"):
        places[rng.random(shape) < (3 / 4 if pattern == "skewed" else 1)] = places.flat[-1]
    return np.sort(places, axis) if pattern == "ascending" else places


def pick_distinct_places(pick: Pick, draw: Draw, shape: Shape, axis: int, size: int) -> Data:
    """No line along `axis` has an index twice."""
    pattern, rng = pick.among("pattern", _DISTINCT), draw.rng("places")
    if not math.prod(shape):
        return np.zeros(shape, np.int64)
    line = _counting(shape, axis)
    if pattern == "consecutive":
        return line + rng.integers(size - shape[axis] + 1, size=resized(shape, axis, 1))
    places = (rng.permutation(size)[line] + rng.integers(size, size=resized(shape, axis, 1))) % size
    return np.sort(places, axis) if pattern == "ascending" else places


def _counting(shape: Shape, axis: int) -> Data:
    return np.arange(shape[axis]).reshape(resized((1,) * len(shape), axis, -1))


def partly_negative(draw: Draw, places: Data, size: int) -> Data:
    return np.asarray(places - size * draw.mask(places.shape).data)


def pick_mask(pick: Pick, draw: Draw, shape: Shape) -> Array:
    pattern, count, rng = pick.among("mask", _MASKS), math.prod(shape), draw.rng("pattern")
    if pattern == "runs":  # as padding leaves them
        chosen = np.arange(count) // (1 + rng.integers(count // 2 + 1)) % 2 == 0
    else:
        chosen = rng.random(count) < {"half": 0.5, "few": 0.02, "most": 0.98, "all": 1}.get(pattern, 0)
    if pattern in ("few", "ends") and count:
        chosen[[0, -1]] = True
    return array(chosen.reshape(shape), torch.bool, broadcastable=True)


def crowding(places: Data, lines: int = 1) -> Data:
    """For each index, about how many in its line are the same."""
    return np.asarray(np.bincount(places.ravel())[places] / max(lines, 1))


def combinable(
    draw: Draw, shape: Shape, source: Shape, dtype: torch.dtype, how: str, crowd: Data
) -> tuple[Array, Array]:
    """A tensor and a source. `crowd` values go to one place, and still give a sharp result in the dtype."""
    return _values(draw, shape, dtype, how, crowd.max(initial=0)), _values(draw, source, dtype, how, crowd)


def _values(draw: Draw, shape: Shape, dtype: torch.dtype, how: str, crowd: Data) -> Array:
    if how not in ("sum", "mean", "prod"):
        return elements(draw, shape, dtype)
    is_few = crowd.max(initial=0) <= _MOST_ROUNDED
    if is_few and how == "prod" and dtypes.is_inexact(dtype):
        return tiled(shape, lambda shape: draw.magnitudes(shape, dtype, -1, 0 if dtype.is_complex else 1))
    if is_few and how != "prod":
        return tiled(shape, lambda shape: draw.ordinary(shape, dtype))
    rng = draw.rng("combinable")
    signs = np.where(rng.random(shape) < 1 / 4, -1, 1)
    if how != "prod" and (dtype == torch.bool or dtypes.is_inexact(dtype)):
        # The others are zero, so that the sum of a crowd stays within the dtype's whole numbers.
        most = 1 if dtype == torch.bool else 2.0 ** dtypes.format_of(dtype).digits / 4
        signs = signs * (rng.random(shape) * crowd < most)
    return array(signs, dtype, broadcastable=True)
