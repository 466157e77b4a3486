"""What small families of ATen overloads share: typical calls from their spaces, and contiguous operands."""

from collections.abc import Mapping

import numpy as np
import torch

from torchstone.catalogue.aten import AtenFamily
from torchstone.catalogue.draw import Draw
from torchstone.catalogue.family import Calls
from torchstone.catalogue.limitations import Limitation
from torchstone.catalogue.operator import Operator
from torchstone.catalogue.picking import Pick, levels_in
from torchstone.catalogue.spaces import declared_space
from torchstone.core import ids
from torchstone.core.arrays import Array
from torchstone.core.layouts import DENSE, MISALIGNED
from torchstone.operators.families import load_oracles

NO_FREE_OPERAND = Limitation("outliers", "it has no operand whose elements may take any value")
_AS_CONTIGUOUS = "the kernels take them to be contiguous, as their public callers make them"


def only_contiguous(operands: str) -> Limitation:
    return Limitation(("layouts", "combinations"), _AS_CONTIGUOUS, part=f"{operands} with other strides")


def calls_at(op: Operator, dtype: torch.dtype, draw: Draw, points: Mapping[str, Mapping[str, str]]) -> Calls:
    """For each label, the call of the operator's space that has these levels."""
    load_oracles()
    space = declared_space(op)
    assert space
    for label, levels in points.items():
        call = space.build(op, dtype, Pick(levels, np.inf), draw)
        call.label = ids.label(label)
        yield call


class FromSpace(AtenFamily):
    """Its typical calls are points of its space: `FromSpace(rows="batch=N+inner=37")` has one, `rows`."""

    def __init__(self, **points: str) -> None:
        self.points = {label: levels_in(name) for label, name in points.items()}

    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        return calls_at(op, dtype, draw, self.points)


def pick_contiguous(pick: Pick, factor: str, operand: Array) -> Array:
    """No axis changes a layout that the space has chosen."""
    return operand.laid_out(pick.detail(factor, {"dense": DENSE, "misaligned": MISALIGNED}))
