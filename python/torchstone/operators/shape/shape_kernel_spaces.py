"""Valid calls of `range`, `_reshape_alias`, `is_set_to` and `_assert_async`."""

import math
from typing import Any

import numpy as np
import torch

from torchstone.operators import DEVICE, Call, Dim, Draw, Operator, Pick, array, dtypes, layouts, space
from torchstone.operators.shape.frames import MOVED_VALUES, elements

_LAYOUTS = {
    x.name: x
    for x in (layouts.DENSE, layouts.MISALIGNED, layouts.TRANSPOSED, layouts.STRIDED, layouts.SLICED)
}


@space("aten.range.step")
def closed_range(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    """The end is a value, or lies well past the last one, so the count is the same in any precision."""
    fractions = [0.5, 0.375] if dtype.is_floating_point else []
    steps: dict[str, list[float]] = {"one": [1], "whole": [2, 3], "fraction": fractions}
    step, start = pick.among("step", steps), pick.choice("start", (0, 5, -1000))
    (count,) = pick.sizes(Dim("length", 1, 8193), cost=lambda n: n / 2)
    beyond = (step / 2 if dtype.is_floating_point else step - 1) if pick.flag("past") else 0
    sign = -1 if pick.flag("down") else 1
    end = start + sign * ((count - 1) * step + beyond)
    return pick.call(start, end, sign * step, dtype=dtype, device=DEVICE)


@space("aten._reshape_alias", values=MOVED_VALUES)
def reshape_alias(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    """The strides are those that `view` would find."""
    rows, half = pick.sizes(Dim("rows", 1, usual=15), Dim("columns", 1, usual=15))
    view = pick.choice("view", ("same", "split", "unsqueezed", "flat"))
    layout = pick.choice("layout", dict(list(_LAYOUTS.items())[: 2 if view == "flat" else None]))
    x = elements(draw, (rows, 2 * half), dtype).laid_out(layout)
    outer, inner = layout.strides(x.shape)
    views = {
        "same": (x.shape, (outer, inner)),
        "split": ((rows, 2, half), (outer, half * inner, inner)),
        "unsqueezed": ((rows, 2 * half, 1), (outer, inner, inner)),
        "flat": ((x.size,), (1,)),
    }
    return pick.call(x, *views[view])


@space("aten.is_set_to", values=())
def is_set_to(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    """A view that differs from the operand in one respect, or in none."""
    layout = pick.choice("layout", _LAYOUTS)
    x = array(elements(draw, (3, 3), dtype).data, dtype).laid_out(layout)
    strides, offset = layout.strides(x.shape), layout.offset
    others = {
        "same": (x, x.shape, strides, offset),
        "storage": (x.with_values(x.data), x.shape, strides, offset),
        "size": (x, (3, 2), strides, offset),
        "rank": (x, (3,), strides[:1], offset),
        "strides": (x, x.shape, strides[::-1], offset),
        "offset": (x, x.shape, strides, offset + 1),
    }
    return pick.call(x, *pick.choice("other", others))


@space("aten._assert_async", "aten._assert_async.msg", values=())
def assertion(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    """True values that a conversion to another type would make 0."""
    values: dict[str, Any] = {"one": 1, "negative": -1, "small": 2**32}
    if dtypes.is_inexact(dtype):
        values |= {"small": dtypes.format_of(dtype).tiny, "other": 1j if dtype.is_complex else math.nan}
    x = array(np.full((1,) * pick.detail("rank", (0, 1, 3)), pick.choice("truth", values)), dtype)
    return pick.call(x, "a true value was taken for false") if op.name.endswith("msg") else pick.call(x)
