"""Valid calls of the foreach overloads that OpInfo's calls do not reach."""

from typing import Any

import torch

from torchstone.operators import Call, Draw, Operator, Pick, array, dtypes, space
from torchstone.operators.binary.arithmetic_spaces import pick_scale
from torchstone.operators.foreach.foreach_calls import ordinary_number
from torchstone.operators.foreach.foreach_kernel_calls import ADD_TENSOR, POWSUM
from torchstone.operators.foreach.tensor_lists import pick_shapes, tensors


@space(ADD_TENSOR.name)
def add_tensor(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    addends = tensors(draw, pick_shapes(pick, 2), dtype, -4, 4)
    return pick.call(addends, array(ordinary_number(dtype, 1), dtype), **pick_scale(pick, dtype, "alpha"))


@space(POWSUM.name, values=("nan", "inf"))
def power_sum(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    """CUDA fuses the orders 1 and 2."""
    orders: dict[str, Any] = {"2": [2], "1": [1], "other": [3.5, 3, 0.5]}
    order = pick.among("ord", orders)
    wider = sorted({torch.promote_types(dtype, x) for x in (dtype, torch.float32, torch.float64)}, key=str)
    classes: dict[str, dict[str, torch.dtype | None]] = {
        "default": {"default": None},
        "given": {dtypes.name_of(x): x for x in wider},
    }
    result = pick.among("dtype", classes)
    return pick.call(tensors(draw, pick_shapes(pick, 2), dtype, -1.5, 1.5), order, result)
