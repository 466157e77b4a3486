"""The spaces of sums with a scale, and of quotients."""

from dataclasses import replace
from functools import partial
from typing import Any, cast

import torch

from torchstone.operators import Array, Call, Draw, Operator, Pick, Size, category, space
from torchstone.operators.binary.binary_family import Binary, OffZero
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


class _Divisor(OffZero):
    """Not even an integer is 0: one infinite quotient spoils the gradient of an operand that broadcasts."""

    def ordinary(self, draw: Draw, size: Size, dtype: torch.dtype) -> Array:
        x = super().ordinary(draw, size, dtype)
        return x.with_values(x.data + (x.data == 0))


@space("div.no_rounding_mode", "true_divide", "__rdiv__", values=SPECIAL_VALUES)
def quotient(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    family, place = cast(Binary, op.family), int(op.name != "__rdiv__")
    operands = list(family.operands)
    operands[place] = _Divisor(**vars(operands[place]))
    return elementwise_call(op, dtype, pick, draw, family=replace(family, operands=operands))
