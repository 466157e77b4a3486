"""The spaces of activations that have parameters, or that treat one dimension apart."""

from typing import Any

import torch

from torchstone.operators import Call, Dim, Draw, Operator, Pick, Shape, space
from torchstone.operators.activations.activation_calls import Glu, Prelu
from torchstone.operators.elementwise.elementwise_spaces import SPECIAL_VALUES, elementwise_call
from torchstone.operators.elementwise.operand_choices import ordinary
from torchstone.operators.elementwise.shape_factors import element_cost, pick_batch, pick_sizes
from torchstone.operators.elementwise.smooth_operands import Smooth

#: Away from the default, and at the values for which a kernel may take a shortcut.
_PARAMETERS: dict[str, dict[str, tuple[float, ...]]] = {
    "nn.functional.leaky_relu": {"negative_slope": (0.2, 0.0, 1.0, 2.7, -1.1)},
    "nn.functional.elu": {"alpha": (1.7, 0.1, 0.0, -1.3)},
    "nn.functional.celu": {"alpha": (1.7, 0.3, 2.0)},
    "nn.functional.softplus": {"beta": (1.7, 2.0, 0.3, -1.0), "threshold": (2.6, 1.0, 0.0, 200.0)},
}
_SMOOTH = Smooth()


@space(*_PARAMETERS, values=SPECIAL_VALUES, corners=8)
def with_parameters(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    def keywords(pick: Pick, dtype: torch.dtype) -> dict[str, Any]:
        chosen: dict[str, Any] = {}
        for name, values in _PARAMETERS[op.name].items():
            given: dict[str, Any] = {str(value): {name: value} for value in values}
            chosen |= pick.among(name, {"default": {"default": {}}, "given": given})
        return chosen

    return elementwise_call(op, dtype, pick, draw, keywords=keywords)


def pick_halved(pick: Pick) -> tuple[Shape, int | None]:
    """The shape of glu's operand, and the dimension to halve, unless that is the default."""
    others, half = pick_sizes(pick, pick_batch(pick), Dim("half"), lambda count: element_cost(2 * count))
    rank = len(others) + 1
    classes: dict[str, Any] = {"last": {"default": None, "-1": -1, str(rank - 1): rank - 1}}
    classes |= {"first": [0, -rank] * (rank > 1), "between": [*range(1, rank - 1), *range(1 - rank, -1)]}
    dim = pick.among("dim", classes)
    place = rank - 1 if dim is None else dim % rank
    return (*others[:place], 2 * half, *others[place:]), dim


@space(Glu, "aten.glu", values=SPECIAL_VALUES, corners=16)
def glu(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    shape, dim = pick_halved(pick)
    x = ordinary(_SMOOTH, draw, shape, dtype)
    return pick.call(x) if dim is None else pick.call(x, dim=dim)


@space(Prelu, values=SPECIAL_VALUES)
def prelu(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    others, channels = pick_sizes(pick, pick_batch(pick), Dim("channels", least=1), element_cost)
    shapes = {"channels": (channels if others else 1,), "one": (1,), "0d": ()}
    weight = ordinary(_SMOOTH, draw, pick.choice("weight", shapes), dtype)
    return pick.call(ordinary(_SMOOTH, draw, (*others[:1], channels, *others[1:]), dtype), weight)
