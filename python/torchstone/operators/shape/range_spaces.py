"""Valid calls of `arange`, `linspace` and `logspace`."""

from typing import Any

import torch

from torchstone.operators import DEVICE, Call, Dim, Draw, Operator, Pick, array, dtypes, space


@space("arange")
def arange(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    """Narrow dtypes hold only so many steps."""
    is_float = dtypes.is_inexact(dtype)
    most = min(int(dtypes.format_of(dtype).max) if is_float else dtypes.range_of(dtype)[1], 2**62)
    steps: dict[str, list[float]] = {"one": [1], "whole": [2, 3], "fraction": [0.5, 0.1, 1 / 3] * is_float}
    step = pick.among("step", steps)
    start: float = pick.choice(
        "start", {"zero": 0, "small": 5, "large": min(most // 4, 2**40 if is_float else most)}
    )
    (count,) = pick.sizes(Dim("length", 0, min(Dim("").most, most // 5)), cost=lambda n: 3 * n)
    end = start + (count - 0.5 * (count > 0)) * step if is_float else start + count * step
    if pick.flag("down"):
        start, end, step = end, start, -step
    return pick.call(start, end, step, dtype=dtype, device=DEVICE)


def _ends(op: Operator, dtype: torch.dtype) -> dict[str, tuple[Any, Any]]:
    whole = {"whole": (0, 2)} if op.name == "logspace" else {"whole": (3, 120), "unit": (0, 1)}
    if dtype.is_complex:
        return whole | {"complex": (-1.25 + 0.75j, 2.125 - 1.875j)}
    return whole | ({"fractions": (-1.3, 2.1)} if dtype.is_floating_point else {})


@space("linspace", "logspace", values=())
def spaced(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    ends = list(pick.choice("ends", _ends(op, dtype))[:: pick.choice("direction", (1, -1))])
    (steps,) = pick.sizes("steps", cost=lambda n: 20 * n)
    if op.full_name.endswith("tensor_overload"):
        for place in pick.choice("tensors", {"both": (0, 1), "start": (0,), "end": (1,)}):
            ends[place] = array(ends[place], dtype)
    base = {"base": pick.choice("base", (10.0, 2.0, 2.5))} if op.name == "logspace" else {}
    return pick.call(*ends, steps, **base, dtype=dtype, device=DEVICE)
