"""Which elements of a plane each output reads."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from torchstone.operators import Data

#: In a table of taps, a position in the padding.
OUTSIDE = -1


def per_dim(value: Any, rank: int) -> tuple[Any, ...]:
    """An argument that is given once, or once for each spatial dimension."""
    values = tuple(value) if isinstance(value, Sequence) else (value,)
    return values * rank if len(values) == 1 else values


@dataclass(frozen=True)
class Sliding:
    """A window that slides along one dimension."""

    size: int
    kernel: int
    stride: int
    padding: int
    dilation: int
    ceil_mode: bool

    @property
    def count(self) -> int:
        room = self.size + 2 * self.padding - self.dilation * (self.kernel - 1) - 1
        if not self.ceil_mode:
            return room // self.stride + 1
        # A last, partial window counts unless it starts in the right padding.
        last = -(-room // self.stride)
        return last + (last * self.stride < self.size + self.padding)

    def _positions(self) -> Data:
        starts = np.arange(self.count) * self.stride - self.padding
        return starts[:, None] + np.arange(self.kernel) * self.dilation

    def taps(self) -> Data:
        """The positions that each window reads, one window to a row."""
        positions = self._positions()
        return np.where((positions >= 0) & (positions < self.size), positions, OUTSIDE)

    def padded_lengths(self) -> Data:
        """The length of each window, with the padding but without what `ceil_mode` lets overhang."""
        return (self._positions() < self.size + self.padding).sum(axis=1)


@dataclass(frozen=True)
class Adaptive:
    """`count` windows that cover a dimension: each is its equal share, rounded outwards."""

    size: int
    count: int

    def taps(self) -> Data:
        edges = np.arange(self.count + 1) * self.size
        starts, ends = edges[:-1] // self.count, -(-edges[1:] // self.count)
        positions = starts[:, None] + np.arange((ends - starts).max(initial=1))
        return np.where(positions < ends[:, None], positions, OUTSIDE)


Window = Sliding | Adaptive


def sliding(
    plane: Sequence[int],
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> tuple[Sliding, ...]:
    columns = (per_dim(x, len(plane)) for x in (kernel_size, stride or kernel_size, padding, dilation))
    return tuple(Sliding(n, k, s, p, d, ceil_mode) for n, k, s, p, d in zip(plane, *columns, strict=True))


def adaptive(plane: Sequence[int], output_size: Any) -> tuple[Adaptive, ...]:
    pairs = zip(plane, per_dim(output_size, len(plane)), strict=True)
    return tuple(Adaptive(size, size if count is None else count) for size, count in pairs)


def flat_taps(plane: Sequence[int], tables: Sequence[Data]) -> Data:
    """One table for each dimension, as positions in the flattened plane: of shape (*outputs, taps).

    Leading dimensions of the tables are kept.
    """
    rank, flat, outside = len(plane), np.zeros((), np.int64), np.zeros((), np.bool_)
    for dim, (size, table) in enumerate(zip(plane, tables, strict=True)):
        shape = [1] * (2 * rank)
        shape[dim], shape[rank + dim] = table.shape[-2:]
        spread = table.reshape(*table.shape[:-2], *shape)
        flat, outside = flat * size + spread, outside | (spread == OUTSIDE)
    return np.where(outside, OUTSIDE, flat).reshape(*flat.shape[:-rank], math.prod(flat.shape[-rank:]))


@lru_cache(maxsize=32)
def taps_of(windows: tuple[Window, ...]) -> Data:
    return flat_taps([window.size for window in windows], [window.taps() for window in windows])


def flattened(data: Data, rank: int) -> Data:
    return data.reshape(*data.shape[:-rank], math.prod(data.shape[-rank:]))


def with_outside(data: Data, rank: int, fill: Any) -> Data:
    """Flattened planes in which the position `OUTSIDE` holds `fill`."""
    flat = flattened(data, rank)
    return np.concatenate([flat, np.full((*flat.shape[:-1], 1), fill, flat.dtype)], axis=-1)
