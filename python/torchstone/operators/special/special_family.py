"""The calls of a special function, and the operands and points that several of them use."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from torchstone.operators import Array, Call, Calls, Data, Draw, Limitation, Operator, Size, Traits, dtypes
from torchstone.operators.elementwise.elementwise_family import Elementwise, Operand, Points

_LOOPS = "kernels take one step for each unit, and could loop for hours"
_COSTLY = "to save time, since these kernels are costly"
#: By the most elements that remain. `batched` still makes every dtype long.
_SHORTENED = {
    257: Limitation("sizes", _COSTLY, part="over 257 elements", except_in=dtypes.INEXACT),
    4097: Limitation("sizes", _COSTLY, part="over 4097 elements", except_in=[torch.float32]),
}


@dataclass(frozen=True)
class Special(Elementwise):
    def limitations(self, op: Operator) -> Iterator[Limitation]:
        yield from super().limitations(op)
        yield from _SHORTENED.values()

    def sizes(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        most = min((size for size, x in _SHORTENED.items() if x.covers(dtype)), default=math.inf)
        return (call for call in super().sizes(op, dtype, draw) if call.operands[0].size <= most)


@dataclass(frozen=True, kw_only=True)
class Looping(Special):
    """A series or recurrence whose length is its last operand, which must therefore stay small."""

    #: Which values of that operand OpInfo's samples may have, and in words, the others.
    allowed: Callable[[Data], Data]
    avoided: str

    def traits(self) -> Traits:
        return replace(super().traits(), adapt_sample=self._if_allowed)

    def limitations(self, op: Operator) -> Iterator[Limitation]:
        yield from super().limitations(op)
        yield Limitation(("values", "reference-samples"), _LOOPS, part=self.avoided)
        if len(self.operands) > 1:
            yield Limitation(
                "combinations", _LOOPS, part="special values or strides of 0 in the last operand"
            )

    def _if_allowed(self, call: Call) -> Call | None:
        last = call.args[len(self.operands) - 1]
        values = np.asarray(last.data if isinstance(last, Array) else last, np.float64)
        return call if self.allowed(values).all() else None


@dataclass(frozen=True)
class Inside(Operand):
    """Its ordinary values avoid the ends of a domain. Integers include them, or would hardly vary."""

    def ordinary(self, draw: Draw, size: Size, dtype: torch.dtype) -> Array:
        if dtypes.is_inexact(dtype):
            return super().ordinary(draw, size, dtype)
        whole = draw.integers(size, dtype, math.floor(self.low), math.ceil(self.high))
        return self.with_values(whole.data, dtype)


@dataclass(frozen=True)
class Flanks(Inside):
    """Its ordinary values also avoid the middle, where the function is 0 and kernels lose accuracy.

    The value axes go there. The others then fail only for reasons of their own.
    """

    #: The share of the range that is left out.
    gap: float = 0.0

    def ordinary(self, draw: Draw, size: Size, dtype: torch.dtype) -> Array:
        drawn = super().ordinary(draw, size, dtype)
        if not dtypes.is_inexact(dtype):
            return drawn
        nearer_end = np.where(drawn.data < (self.low + self.high) / 2, self.low, self.high)
        return drawn.with_values(drawn.data + self.gap * (nearer_end - drawn.data))


def floats(**points: Sequence[float] | Data) -> Points:
    """Named classes of values, for floating-point dtypes alone."""
    return lambda dtype: {name: list(values) for name, values in points.items() if dtype.is_floating_point}


def around(*centres: float) -> Data:
    """Each centre, and points that approach it from both sides."""
    steps = np.ldexp(1.0, -np.arange(2, 52, 3))
    return np.add.outer(centres, np.concatenate([[0], steps, -steps])).ravel()


def overflowing(inverse: Callable[[Data], Data]) -> Points:
    """The arguments at which an exponential factor runs past the dtype's greatest value."""

    def points(dtype: torch.dtype) -> dict[str, list[float]]:
        if not dtype.is_floating_point:
            return {}
        return {"overflow": list(inverse(math.log(dtypes.format_of(dtype).max) + np.arange(-32, 96) / 16))}

    return points


def partners(dtype: torch.dtype) -> Sequence[torch.dtype]:
    wide = (torch.float32, torch.float64)
    return (*wide, torch.int64) if dtype in dtypes.COMMON else wide
