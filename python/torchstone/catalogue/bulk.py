"""Operands that are cheap at any size, and keep long sums exact."""

import math
from collections.abc import Callable

import numpy as np
import torch

from torchstone.catalogue.draw import Draw
from torchstone.core import dtypes
from torchstone.core.arrays import Array
from torchstone.core.layouts import Shape

#: A prime, so that no tile, row or index that wraps at a power of two meets the same values.
_PERIOD = 8191
#: In a longer sum, the bound on rounding would hide the loss of a term.
_MOST_ROUNDED_TERMS = 256


def tiled(shape: Shape, make: Callable[[Shape], Array]) -> Array:
    """`make(shape)`, except that a large operand repeats. Not for lines whose order or extremes count."""
    count = math.prod(shape)
    if count <= 2 * _PERIOD:
        return make(shape)
    period = make((_PERIOD,))
    data, bits = (np.tile(x, count // _PERIOD + 1)[:count].reshape(shape) for x in (period.data, period.bits))
    operand = period.like(data, period.dtype)
    vars(operand)["bits"] = bits
    return operand


def terms(draw: Draw, shape: Shape, dtype: torch.dtype, count: int) -> Array:
    """An operand of sums of `count` elements, or of so many products. Those of a long sum are all ±1."""

    def make(shape: Shape) -> Array:
        if dtype == torch.bool:
            return draw.mask(shape)
        if count <= _MOST_ROUNDED_TERMS:
            limit = 2 if dtypes.is_inexact(dtype) else 5
            return draw.ordinary(shape, dtype, -limit, limit)
        bits = draw.integers(shape, dtype, 0, 1)
        return bits.with_values(2 * bits.data - (1 + 1j if dtype.is_complex else 1))

    return tiled(shape, make)
