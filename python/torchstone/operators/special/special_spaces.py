"""The spaces of windows, and of functions whose kernels loop over an operand."""

from dataclasses import replace
from typing import cast

import torch

from torchstone.operators import DEVICE, Array, Call, Draw, Operator, Pick, space
from torchstone.operators.elementwise.elementwise_spaces import SPECIAL_VALUES, elementwise_call
from torchstone.operators.special.special_family import Looping
from torchstone.operators.special.window_calls import Window


@space(Looping, values=SPECIAL_VALUES)
def looping(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    """The length of a series or recurrence keeps its ordinary values."""
    call = elementwise_call(op, dtype, pick, draw)
    if len(cast(Looping, op.family).operands) == 1 or not isinstance(length := call.args[1], Array):
        return call
    return pick.call(call.args[0], replace(length, broadcastable=False))


@space(Window)
def window(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    (length,) = pick.sizes("length", cost=lambda length: length + 10 * max(length - 4097, 0))
    sets = {
        "_".join(f"{key}-{x}" for key, x in each.items()) or "default": each
        for each in cast(Window, op.family).keywords
    }
    keywords = dict(pick.choice("keywords", sets))
    for width in keywords.keys() & {"tau", "std"}:  # or a long window would be nearly all zeros
        keywords[width] *= max(1, length / 201)
    if "sym" not in keywords and pick.flag("periodic"):
        keywords["sym"] = False
    is_default = dtype == torch.float32 and pick.flag("default-dtype")
    return pick.call(length, dtype=None if is_default else dtype, device=DEVICE, **keywords)
