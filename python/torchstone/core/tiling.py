"""Operands of any size whose values repeat along each dimension, so that an oracle needs only one period."""

import math

import numpy as np

from torchstone.core.arrays import Array, encode
from torchstone.core.dtypes import Data
from torchstone.core.immutable import immutable
from torchstone.core.layouts import Shape


def fill(target: Data, period: Data) -> Data:
    """Repeats `period` throughout `target`. The last copy along a dimension may be partial."""
    known = [slice(size) for size in period.shape]
    target[tuple(known)] = period
    for dim in sorted(range(target.ndim), key=lambda dim: target.strides[dim]):
        part, done = (
            np.moveaxis(target[(*known[:dim], slice(None), *known[dim + 1 :])], dim, 0),
            period.shape[dim],
        )
        while 0 < done < len(part):
            part[done : 2 * done] = part[: min(done, len(part) - done)]
            done *= 2
        known[dim] = slice(None)
    return target


@immutable
class Tiled(Array):
    """`data` is one period. `shape`, `size` and `bits` are those of the whole operand."""

    whole: Shape = ()

    @classmethod
    def of(cls, period: Array, whole: Shape) -> Array:
        return (
            period if period.shape == whole else cls(period.data, period.dtype, host=period.host, whole=whole)
        )

    def __repr__(self) -> str:
        return super().__repr__()

    @property
    def period(self) -> Array:
        return Array(self.data, self.dtype)

    @property
    def shape(self) -> Shape:
        return self.whole

    @property
    def size(self) -> int:
        return math.prod(self.whole)

    @property
    def bits(self) -> Data:
        period = encode(self.data, self.dtype)
        return fill(np.empty(self.whole, period.dtype), period)
