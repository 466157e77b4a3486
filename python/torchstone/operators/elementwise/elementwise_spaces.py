"""The space of any elementwise operator: a shape, each operand's role and dtype, and a set of keywords."""

from collections.abc import Callable
from typing import Any, cast

import torch

from torchstone.operators import Array, Call, Draw, Operator, Pick, space
from torchstone.operators.binary.binary_family import Binary
from torchstone.operators.elementwise.elementwise_family import Elementwise
from torchstone.operators.elementwise.operand_choices import pick_operands
from torchstone.operators.elementwise.shape_factors import pick_shape

#: Picks the keywords of a call, given its operands' common dtype.
Keywords = Callable[[Pick, torch.dtype], Any]

SPECIAL_VALUES = ("nan", "inf", "-inf")


def elementwise_call(
    op: Operator,
    dtype: torch.dtype,
    pick: Pick,
    draw: Draw,
    *,
    family: Elementwise | None = None,
    keywords: Keywords | None = None,
) -> Call:
    """By default, from the operator's own family, with one of its sets of keywords."""
    family = family or cast(Elementwise, op.family)
    operands, common = pick_operands(op, dtype, pick, draw, family, pick_shape(pick))
    if keywords:
        chosen = keywords(pick, common)
    else:
        options = {name or "default": x for name, x in family.options(common).items()}
        chosen = pick.choice("keywords", options) if len(options) > 1 else next(iter(options.values()))
    call = pick.call(*family.arrange(*operands), **chosen)
    if isinstance(family, Binary):
        call.takes_out = all(isinstance(operands[n], Array) for n in family.no_out_with_number)
    return call


space(Elementwise, values=SPECIAL_VALUES, corners=8)(elementwise_call)
space(Binary, values=SPECIAL_VALUES, corners=12)(elementwise_call)
