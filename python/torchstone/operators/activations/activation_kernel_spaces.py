"""The spaces of the activations' own overloads, forward and backward."""

from typing import Any

import torch

from torchstone.operators import Call, Draw, Operator, Pick, Shape, space
from torchstone.operators.activations.activation_kernel_calls import (
    Forward,
    Parameters,
    RreluWithNoise,
    rrelu_call,
)
from torchstone.operators.activations.activation_spaces import pick_halved
from torchstone.operators.activations.backward_kernel_calls import Backward, Piecewise
from torchstone.operators.activations.glu_kernel_calls import GluDerivative
from torchstone.operators.elementwise.elementwise_spaces import SPECIAL_VALUES
from torchstone.operators.elementwise.operand_choices import ordinary
from torchstone.operators.elementwise.shape_factors import element_cost, pick_shape
from torchstone.operators.elementwise.smooth_operands import Smooth

_SMOOTH = Smooth()


def _pick_keywords(pick: Pick, parameters: Parameters) -> dict[str, Any]:
    """The factor `value` is that of special values."""
    return {
        key: pick.among("fill" if key == "value" else key, classes) for key, classes in parameters.items()
    }


def _pick_broadcast(pick: Pick, factor: str, shape: Shape, smaller: dict[str, Shape]) -> Shape:
    return pick.among(factor, {"same": {"same": shape}, "broadcast": smaller if len(shape) > 1 else {}})


@space(Forward, values=SPECIAL_VALUES)
def forward(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    assert isinstance(op.family, Forward)
    x = ordinary(_SMOOTH, draw, pick_shape(pick), dtype)
    return pick.call(x, **_pick_keywords(pick, op.family.parameters))


@space(RreluWithNoise)
def rrelu_with_noise(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    """The limits are close or equal, so that the range of a slope says much."""
    x = ordinary(Smooth(-6, 2), draw, pick_shape(pick), dtype)
    lower, upper = pick.choice("slopes", {"equal": (0.3, 0.3), "apart": (0.5, 0.625)})
    training = pick.choice("training", (True, False))
    return rrelu_call("", x, into=pick.flag("into"), lower=lower, upper=upper, training=training)


@space(Backward, values=SPECIAL_VALUES, corners=4)
@space(Piecewise, values=("inf", "-inf"), corners=4)
def backward(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    """Autograd passes a gradient of the operand's shape, but the kernels broadcast one."""
    assert isinstance(op.family, Backward)
    shape = pick_shape(pick, lambda count: element_cost(2 * count))
    smaller = {"row": shape[-1:], "column": (*shape[:-1], 1), "0d": ()}
    saved = ordinary(op.family.saved, draw, shape, dtype)
    keywords = _pick_keywords(pick, op.family.parameters)
    if keywords.get("is_result") or keywords.get("self_is_result"):  # it must have the operand's sign
        keywords = {key: abs(x) if isinstance(x, float) else x for key, x in keywords.items()}
    if op.name == "aten._prelu_kernel_backward":
        smaller["channels"] = tuple(size if dim == 1 else 1 for dim, size in enumerate(shape))
        keywords["weight"] = ordinary(_SMOOTH, draw, _pick_broadcast(pick, "weight", shape, smaller), dtype)
    elif op.family.broadcasts:
        shape = _pick_broadcast(pick, "grad", shape, smaller)
    return op.family.call("", ordinary(_SMOOTH, draw, shape, dtype), saved, keywords)


@space(GluDerivative)
def glu_derivative(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    assert isinstance(op.family, GluDerivative)
    shape, dim = pick_halved(pick)
    return op.family.call("", draw, ordinary(_SMOOTH, draw, shape, dtype), -1 if dim is None else dim)
