"""Calls written without data, so that one table serves every dtype."""

import itertools
import math
from collections.abc import Iterable
from enum import Enum
from functools import cached_property
from typing import Any

import numpy as np
import torch

from torchstone.operators import Array, Call, Calls, Draw, Layout, dtypes, ids, layouts, leaves, map_leaves

#: Operands are cut from one cycle of values. Its length is a prime that divides no size or stride.
CYCLE = 1999


class Slot(Enum):
    DTYPE = "dtype"
    NUMBER = "number"


#: In a template, the case's dtype, and a Python number that it holds.
DTYPE, NUMBER = Slot.DTYPE, Slot.NUMBER


class TensorSpec:
    """A tensor of this shape, by default in the case's dtype."""

    def __init__(
        self,
        *shape: int,
        dtype: torch.dtype | None = None,
        layout: Layout = layouts.PLAIN,
        host: bool = False,
    ) -> None:
        self.shape, self.dtype, self.layout, self.host = shape, dtype, layout, host

    def __repr__(self) -> str:
        notes = [self.dtype, self.layout is not layouts.PLAIN and self.layout.name, self.host and "host"]
        return "-".join(map(str, ["x".join(map(str, self.shape)) + "t", *filter(None, notes)]))


class CallTemplate:
    """A call whose tensors are `TensorSpec`s. Unless it is `named`, its arguments are its label."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.args, self.kwargs = args, kwargs
        self.tensors = [x for x in leaves((args, kwargs)) if isinstance(x, TensorSpec)]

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

    def named(self, label: str) -> "CallTemplate":
        template = CallTemplate(*self.args, **self.kwargs)
        template.label = label
        return template


#: The usual first operand.
X = TensorSpec(2, 3, 5, 7)
#: A shape stands for a new tensor of that shape, whereas a `TensorSpec` given twice is one tensor.
Operand = TensorSpec | layouts.Shape


def _spec(operand: Operand) -> TensorSpec:
    return operand if isinstance(operand, TensorSpec) else TensorSpec(*operand)


def on(first: Operand | list[Operand], /, *args: Any, **kwargs: Any) -> CallTemplate:
    """A call on one tensor, or one list of them: `on((5, 7), 0, 1)` has a 5 × 7 tensor, then 0 and 1."""
    return CallTemplate(list(map(_spec, first)) if isinstance(first, list) else _spec(first), *args, **kwargs)


def on_pair(first: Operand, second: Operand, /, *args: Any, **kwargs: Any) -> CallTemplate:
    return on(first, _spec(second), *args, **kwargs)


def on_each(*operands: Operand, **kwargs: Any) -> CallTemplate:
    return CallTemplate(*map(_spec, operands), **kwargs)


class OperandPool:
    """Fills templates with ordinary floats, or integers from the whole range, unless given other values."""

    def __init__(self, dtype: torch.dtype, draw: Draw, cycle: dtypes.Data | None = None) -> None:
        self._dtype, self._draw = dtype, draw
        self._cycles = {} if cycle is None else {dtype: cycle}

    def cycle(self, dtype: torch.dtype) -> dtypes.Data:
        if dtype not in self._cycles:
            draw = self._draw.ordinary if dtypes.is_inexact(dtype) else self._draw.any_integers
            self._cycles[dtype] = draw(CYCLE, dtype).data
        return self._cycles[dtype]

    def operand(self, spec: TensorSpec, start: int) -> Array:
        dtype = spec.dtype or self._dtype
        cycle, start, size = self.cycle(dtype), start % CYCLE, math.prod(spec.shape)
        if start + size > CYCLE:
            cycle = np.tile(cycle, (start + size) // CYCLE + 1)
        data = cycle[start : start + size].reshape(spec.shape)
        if spec.layout.overlaps:
            kept = tuple(slice(None) if stride else slice(1) for stride in spec.layout.strides(spec.shape))
            data = np.broadcast_to(data[kept], spec.shape)
        return Array(data, dtype, spec.layout, spec.host, broadcastable=True)

    def call(self, template: CallTemplate) -> Call:
        starts = itertools.count(ids.seed(template.label), 617)
        operands = {spec: self.operand(spec, next(starts)) for spec in dict.fromkeys(template.tensors)}

        def filled(x: Any) -> Any:
            if x is NUMBER:
                return self.operand(TensorSpec(), next(starts)).data.item()
            return self._dtype if x is DTYPE else operands[x] if isinstance(x, TensorSpec) else x

        args, kwargs = map_leaves(filled, (template.args, template.kwargs))
        return Call(template.label, *args, **kwargs)

    def calls(self, templates: Iterable[CallTemplate]) -> Calls:
        """Those whose lazy layouts the dtype can have."""
        for template in templates:
            lazy = [x for x in template.tensors if x.layout.lazy]
            if all(x.layout.suits(x.shape, x.dtype or self._dtype) for x in lazy):
                yield self.call(template)
