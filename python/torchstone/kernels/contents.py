"""New values for the operands of a call: the kinds that hand-written kernels get wrong."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from torchstone.catalogue.draw import Draw
from torchstone.core import dtypes
from torchstone.core.arrays import Array
from torchstone.core.dtypes import Data
from torchstone.core.layouts import Shape
from torchstone.kernels.into_domain import holding, wrapped

#: Takes values that are uniform from −1 to 1, and whether the dtype has 16 bits.
_Kind = Callable[[Data, bool], Data]


def _ramp(x: Data, dim: int) -> Data:
    """From 0 to 1 along a dimension."""
    if x.ndim < -dim:
        return np.ones(())
    return (np.arange(x.shape[dim]) / max(x.shape[dim] - 1, 1)).reshape(-1, *[1] * (-dim - 1))


def _by_row(x: Data) -> Data:
    return x[..., :1] if x.ndim else x


ORDINARY = "ordinary"
KINDS: dict[str, _Kind] = {
    ORDINARY: lambda x, half: 2 * x,
    "negative": lambda x, half: 4 * x - 6,
    "large": lambda x, half: 160 * x,
    "small": lambda x, half: x / 512,
    "rising": lambda x, half: x + 24 * _ramp(x, -1),
    "offset": lambda x, half: x + (48 if half else 1000),
    "far-negative": lambda x, half: 8 * x - 200,
    "positive": lambda x, half: 1 + x / 2,
    "huge": lambda x, half: x * (2000 if half else 2**20),
    "uneven-rows": lambda x, half: x * np.exp2(np.round(6 * _by_row(np.flip(x)))),
    "wide": lambda x, half: 12 * x,
    "zeros": lambda x, half: 2 * x * (x > 0) * (_by_row(np.flip(x)) > -0.3),
    "rising-rows": lambda x, half: x * (0.25 + 8 * _ramp(x, -2)),
    "constant-rows": lambda x, half: 0 * x + 3 * _by_row(x),
    "last-heavy": lambda x, half: x + 100 * (_ramp(x, -1) == 1),
    "falling": lambda x, half: x - 120 * _ramp(x, -1),
    "lowest": lambda x, half: 0 * x - (2**15 if half else 2**40),
    "tiny": lambda x, half: x / (2**12 if half else 2**20),
    "equal-rows": lambda x, half: 0 * x + 2 * x[(0,) * (x.ndim - 1)],
    "whole": lambda x, half: np.round(3 * x),
}
#: For the operators that take −inf as a mask: whole blocks of it before, or after, what counts.
MASKED: dict[str, _Kind] = {
    "padded-left": lambda x, half: np.where(_ramp(x, -1) < 0.7, -np.inf, 2 * x),
    "padded-right": lambda x, half: np.where(_ramp(x, -1) > 0.3, -np.inf, 2 * x),
}
#: Those without ties and kinks, at which a gradient has one value.
SMOOTH = (ORDINARY, "large", "small", "wide", "negative", "offset", "uneven-rows", "rising", "positive")
#: Those that show a mistake in what is carried from one block of a row to the next.
ACROSS_BLOCKS = ("negative", "large", "rising", "offset", "positive", "rising-rows", "last-heavy", "falling")
#: A floating-point operand of so many elements or more with only two values is a mask.
_LEAST_MASK = 8


@dataclass(frozen=True)
class Contents:
    """What an operand of the first call shows about the values that it may have."""

    operand: Array
    #: Its values are only repeated: it is a table, a mask or a declared constant.
    is_kept: bool
    is_positive: bool = False
    #: The size of the dimension that its integers index, if they do.
    indexes: int = 0

    @property
    def repeats_halves(self) -> bool:
        """As the cosines of a rotary embedding do."""
        return self._repeats(lambda n: slice(n // 2), lambda n: slice(n // 2, None))

    @property
    def repeats_pairs(self) -> bool:
        return self._repeats(lambda n: slice(0, None, 2), lambda n: slice(1, None, 2))

    def _repeats(self, first: Callable[[int], slice], second: Callable[[int], slice]) -> bool:
        data = self.operand.data
        width = data.shape[-1] if data.ndim else 0
        is_possible = width >= 4 and width % 2 == 0 and np.ptp(data.real.astype(float), axis=-1).any()
        return bool(is_possible) and np.array_equal(data[..., first(width)], data[..., second(width)])

    @property
    def is_positions(self) -> bool:
        x = self.operand
        return _is_integer(x) and x.ndim > 0 and x.shape[-1] > 2 and bool((np.diff(x.data) == 1).all())

    @property
    def is_offsets(self) -> bool:
        """Such as the starts of packed sequences, which no other size would suit."""
        x = self.operand
        is_sorted = _is_integer(x) and x.ndim == 1 and x.size > 2 and bool((np.diff(x.data) > 0).all())
        return is_sorted and x.data[0] == 0 and not self.is_positions

    def made(self, shape: Shape, kind: str, draw: Draw) -> Array:
        x = self.operand
        if self.is_positions and not self.is_kept:
            return x.with_values(wrapped(x, (*shape[:-1], 1)).data + np.arange(shape[-1]))
        if self.is_kept or not dtypes.is_inexact(x.dtype):
            data = wrapped(x, shape).data
        else:
            uniform = draw.ordinary(shape, torch.complex128 if x.dtype.is_complex else torch.float64, -1, 1)
            values = (KINDS | MASKED)[ORDINARY if x.dtype.is_complex else kind]
            data = values(uniform.data, x.dtype in dtypes.HALVES)
            data = x.with_values(np.abs(data) + 2**-10 if self.is_positive else data).data
        if self.repeats_halves:
            data = np.take(data, np.arange(shape[-1]) % max(shape[-1] // 2, 1), -1)
        elif self.repeats_pairs:
            data = np.take(data, np.arange(shape[-1]) // 2 * 2, -1)
        return holding(x, np.asarray(data))

    def within(self, made: Array, count: int, draw: Draw) -> Array:
        """Indices into `count` places. Every other one is new, and the first is the last place.

        The others may be those to ignore, and a negative one always stays.
        """
        old = np.where(made.data < 0, made.data, made.data % count)
        if self.is_kept or self.is_positions:
            return made.with_values(old)
        new = draw.integers(made.shape, torch.int64, 0, count - 1).data.copy()
        new.flat[:1] = count - 1
        is_new = (np.arange(made.size).reshape(made.shape) % 2 == 0) & (old >= 0)
        return made.with_values(np.where(is_new, new, old))


def _is_integer(x: Array) -> bool:
    return x.dtype in dtypes.INTEGERS


def is_mask(x: Array) -> bool:
    """Weights that are all 1 are none."""
    values = np.unique(x.data)
    return x.size >= _LEAST_MASK and len(values) == 2 and bool((values == 0).any())
