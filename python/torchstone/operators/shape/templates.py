"""Calls written without data, so that one table serves every dtype."""

import itertools
import math
from collections.abc import Iterable
from enum import Enum
from functools import cached_property
from typing import Any

import numpy as np
import torch

from torchstone.operators import (
    PLAIN,
    Array,
    Call,
    Calls,
    Data,
    Draw,
    Layout,
    dtypes,
    ids,
    leaves,
    map_leaves,
)

#: Operands are cut from one cycle of values. Its length is a prime that divides no size or stride.
CYCLE = 1999


class Slot(Enum):
    DTYPE = "dtype"
    NUMBER = "number"


#: In a sketch, the case's dtype, and a Python number that it holds.
OWN, NUMBER = Slot.DTYPE, Slot.NUMBER


class T:
    """A tensor of this shape, by default in the case's dtype."""

    def __init__(
        self, *shape: int, dtype: torch.dtype | None = None, layout: Layout = PLAIN, host: bool = False
    ) -> None:
        self.shape, self.dtype, self.layout, self.host = shape, dtype, layout, host

    def __repr__(self) -> str:
        notes = [self.dtype, self.layout is not PLAIN and self.layout.name, self.host and "host"]
        return "-".join(map(str, ["x".join(map(str, self.shape)) + "t", *filter(None, notes)]))


class Args:
    """A sketch of a call. Unless it is `named`, its arguments are its label."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.args, self.kwargs = args, kwargs
        self.tensors = [x for x in leaves((args, kwargs)) if isinstance(x, T)]

    @cached_property
    def label(self) -> str:
        def shown(x: Any) -> Any:
            if isinstance(x, Array):
                return f"tensor={x.data.tolist()}{'-host' if x.host else ''}"
            return x.value if isinstance(x, Enum) else x

        args, kwargs = map_leaves(shown, (self.args, self.kwargs))
        named = (x if key == x else f"{key}={x}" for key, x in kwargs.items())
        parts = [*map(str, args), *named]
        return "/".join(ids.label(part) or "none" for part in parts)

    def named(self, label: str) -> "Args":
        sketch = Args(*self.args, **self.kwargs)
        sketch.label = label
        return sketch

    def replacing(self, slot: Slot, value: Any) -> "Args":
        args, kwargs = map_leaves(lambda x: value if x is slot else x, (self.args, self.kwargs))
        return Args(*args, **kwargs)


class Stock:
    """Fills sketches with values: ordinary floats, or integers from the whole range, unless given others."""

    def __init__(self, dtype: torch.dtype, draw: Draw, cycle: Data | None = None) -> None:
        self._dtype, self._draw = dtype, draw
        self._cycles = {} if cycle is None else {dtype: cycle}

    def cycle(self, dtype: torch.dtype) -> Data:
        if dtype not in self._cycles:
            draw = self._draw.ordinary if dtypes.is_inexact(dtype) else self._draw.any_integers
            self._cycles[dtype] = draw(CYCLE, dtype).data
        return self._cycles[dtype]

    def operand(self, blank: T, start: int) -> Array:
        dtype = blank.dtype or self._dtype
        cycle, start, size = self.cycle(dtype), start % CYCLE, math.prod(blank.shape)
        if start + size > CYCLE:
            cycle = np.tile(cycle, (start + size) // CYCLE + 1)
        data = cycle[start : start + size].reshape(blank.shape)
        if blank.layout.overlaps:
            kept = tuple(slice(None) if stride else slice(1) for stride in blank.layout.strides(blank.shape))
            data = np.broadcast_to(data[kept], blank.shape)
        return Array(data, dtype, blank.layout, blank.host, broadcastable=True)

    def call(self, sketch: Args) -> Call:
        starts = itertools.count(ids.seed(sketch.label), 617)
        operands = {blank: self.operand(blank, next(starts)) for blank in dict.fromkeys(sketch.tensors)}

        def filled(x: Any) -> Any:
            if x is NUMBER:
                return self.operand(T(), next(starts)).data.item()
            return self._dtype if x is OWN else operands[x] if isinstance(x, T) else x

        args, kwargs = map_leaves(filled, (sketch.args, sketch.kwargs))
        return Call(sketch.label, *args, **kwargs)

    def calls(self, sketches: Iterable[Args]) -> Calls:
        """Those whose lazy layouts the dtype can have."""
        for sketch in sketches:
            lazy = [x for x in sketch.tensors if x.layout.lazy]
            if all(x.layout.suits(x.shape, x.dtype or self._dtype) for x in lazy):
                yield self.call(sketch)
