"""Valid calls of the dropouts that return their mask."""

import torch

from torchstone.operators import Call, Draw, Operator, Pick, array, space, tiled
from torchstone.operators.elementwise.shape_factors import pick_shape
from torchstone.operators.shape.frames import elements


@space("aten.native_dropout", "aten._fused_dropout")
def dropout(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    """No element is near 0, so the result shows which were dropped."""
    x = tiled(pick_shape(pick), lambda shape: draw.magnitudes(shape, dtype, -3, 3))
    shares = {"usual": (0.3, 0.1, 0.5), "rare": (0.9, 0.02)}
    if op.name == "aten._fused_dropout":
        return pick.call(x, pick.among("p", shares | {"certain": (1.0,)}))
    p = pick.among("p", shares | {"certain": (1.0, 0.0)})
    return pick.call(x, p, pick.choice("train", (True, False, None)))


@space("aten._masked_scale", values=("nan", "inf"))
def masked_scale(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    shape = pick_shape(pick)
    mask = array(tiled(shape, draw.mask).data, torch.uint8, broadcastable=True)
    scale = pick.among("scale", {"usual": (1.7, 1 / 0.9), "edge": (1.0, 0.0, 2.0)})
    return pick.call(elements(draw, shape, dtype), mask, scale)
