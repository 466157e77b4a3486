"""Valid shifts, and quotients by a number."""

import torch

from torchstone.operators import Call, Draw, Operator, Pick, space, tiled
from torchstone.operators.elementwise.elementwise_spaces import SPECIAL_VALUES
from torchstone.operators.elementwise.shape_factors import pick_shape
from torchstone.operators.shape.frames import elements


@space("aten.__lshift__.Tensor", "aten.__rshift__.Tensor")
def by_tensor(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    shape = pick_shape(pick)
    others = [x for x in (torch.uint8, torch.int32, torch.int64) if x != dtype]
    kind = pick.among("counts", {"same": {"same": dtype}, "other": {str(x): x for x in others}})
    counts = draw.integers(pick.broadcast("broadcast", shape), kind, 0, 8 * dtype.itemsize - 1)
    return pick.call(elements(draw, shape, dtype), counts)


@space("aten.__lshift__.Scalar", "aten.__rshift__.Scalar")
def by_number(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    width = 8 * dtype.itemsize
    edges = {"0": 0, "half": width // 2, "most": width - 1}
    count = pick.among("count", {"few": {str(n): n for n in (1, 3, 4, 7)}, "edge": edges})
    return pick.call(elements(draw, pick_shape(pick), dtype), count)


@space("aten.div.Scalar_mode", values=SPECIAL_VALUES)
def quotient(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    x = tiled(pick_shape(pick), lambda shape: draw.ordinary(shape, dtype, -40, 40))
    divisor = pick.among("divisor", {"whole": (3, 1, 8), "negative": (-2, -7), "fraction": (0.1, -2.5, 1.3)})
    return pick.call(x, divisor, rounding_mode=pick.choice("mode", (None, "floor", "trunc")))
