"""The spaces of sums with a scale."""

from functools import partial
from typing import Any

import torch

from torchstone.operators import Call, Draw, Operator, Pick, category, space
from torchstone.operators.elementwise.elementwise_spaces import SPECIAL_VALUES, elementwise_call

#: By category. Each has those that invite a shortcut, and those that a narrower type would round.
_SCALES = ((True, False), (3, 0, 1, 2, -1), (-1.7, 0.1, 1e-3, 0, 1.0, -1, 2), (-1.7 + 0.6j, 0.5j, 0.1, 1, -1))


def pick_scale(pick: Pick, dtype: torch.dtype, keyword: str) -> dict[str, Any]:
    scales = [x for x in _SCALES[category(dtype)] if dtype.is_signed or x != -1]
    given = {repr(x): {keyword: x} for x in scales}
    return pick.among("scale", {"default": {"default": {}}, "given": given})


@space("add", "sub", "rsub", "addcmul", "addcdiv", values=SPECIAL_VALUES, corners=16)
def scaled(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    keyword = "value" if op.name.startswith("addc") else "alpha"
    return elementwise_call(op, dtype, pick, draw, keywords=partial(pick_scale, keyword=keyword))
