"""Ties that central differences miss, such as that of an odd number of elements for a median."""

from collections.abc import Sequence

import numpy as np
import torch

from torchstone.accuracy.nonfinite import finite_part
from torchstone.catalogue.calls import Call
from torchstone.core import dtypes
from torchstone.core.arrays import leaves
from torchstone.core.dtypes import Data
from torchstone.operators.gradients.double_precision import wide_values
from torchstone.operators.gradients.finite_differences import Differences

#: A relative change of the operands that shows in double precision, and parts only elements that are equal.
NUDGE = 2.0**-30
#: After a nudge, a derivative that changes by this share of the largest has jumped.
_JUMP = 2.0**-8


def nudged(derived: Call, differences: Differences) -> list[Data] | None:
    """The derivatives a nudge away, with zeros left alone; None if that is outside the domain."""
    pairs = zip(differences.inputs, differences.directions, strict=True)
    moved = {x: x.data + NUDGE * direction.data * (x.data != 0) for x, direction in pairs}
    try:
        return wide_values(derived, moved)
    except Exception:
        return None


def tied(differences: Differences, gradients: Sequence[Data], nearby: Sequence[Data]) -> list[Data]:
    """The elements whose gradient jumps, and their equals, to which another device may send it instead."""
    culprits = [
        x.data[np.abs(other - gradient) > _JUMP * np.abs(finite_part(gradient)).max(initial=0) + NUDGE**0.5]
        for x, gradient, other in zip(differences.inputs, gradients, nearby, strict=True)
    ]
    return [np.isin(x.data, np.concatenate(culprits)) for x in differences.inputs]


def only_selects(differences: Differences) -> bool:
    """Whether each result is an element of the inputs. Then nothing is rounded, and a near tie is no tie.

    Only in 16 bits are near ties common enough to ask.
    """
    call, inputs, outputs = differences.of.call, differences.inputs, differences.outputs
    if not any(x.dtype in dtypes.HALVES for x in inputs):
        return False
    if not all(y.is_exact and not y.alternatives for y in outputs):
        return False
    if any(type(x) is float for x in leaves((call.args, call.kwargs))):
        return False
    if any(torch.promote_types(x.dtype, y.dtype) != y.dtype for x in call.operands for y in outputs):
        return False
    elements = np.concatenate([x.data.ravel() for x in inputs])
    return all(np.isin(y.values, elements).all() for y in differences.judged)
