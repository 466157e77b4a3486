"""The parts of dropout that draw nothing: its evaluation, and its backward kernel."""

from typing import Any

import numpy as np
import torch
from torch.nn import functional

from torchstone.operators import (
    Array,
    Call,
    Calls,
    Draw,
    Family,
    Operator,
    Traits,
    array,
    sizes,
    special_values,
    with_special_values,
)
from torchstone.operators.elementwise.elementwise_family import Elementwise, Operand


class DropoutInEvaluation(Family):
    def traits(self) -> Traits:
        return Traits(function=functional.feature_alpha_dropout)

    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield Call("p=0.3_training=False", draw.ordinary((2, 3, 2, 37), dtype), p=0.3, training=False)

    def values(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        call = Call("x", draw.ordinary((2, 3, 37), dtype), p=1.0, training=False)
        return with_special_values(call, draw, list(special_values(dtype)))

    def sizes(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        for shape in (*sizes.EMPTY, *sizes.RANKS, *((length,) for length in sizes.VIEW)):
            yield Call(
                f"shape={'x'.join(map(str, shape))}", draw.ordinary(shape, dtype), p=0.3, training=False
            )

    def errors(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        for p in (-0.125, 1.125):
            yield Call(f"p={p}", draw.ordinary((2, 3, 5), dtype), p=p, training=False)

    def batched(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield Call("rows", draw.ordinary((7, 3, 5), dtype).as_batch(), p=0.3, training=False)


class Mask(Operand):
    """Boolean, whatever the dtype of the other operand."""

    def with_values(self, values: Any, dtype: torch.dtype) -> Array:
        return array(np.real(values) > 0, torch.bool, broadcastable=True)

    def classes(self, draw: Draw, dtype: torch.dtype, *, alone: bool) -> dict[str, Any]:
        return {"ordinary": np.array([True, False])}


class DropoutBackward(Family):
    _calls = Elementwise([Operand(), Mask()], arrange=lambda grad, mask: (grad, mask, 1.7))
    typical, values, sizes, batched = _calls.typical, _calls.values, _calls.sizes, _calls.batched

    def arguments(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        """The scales of p = 0 and of p = 1, and masks that broadcast."""
        grad = draw.ordinary((3, 4, 37), dtype)
        for scale in (1.0, 0.0):
            yield Call(f"scale={scale}", grad, draw.mask(grad.shape), scale)
        for label, shape in (("row", (37,)), ("channels", (3, 4, 1))):
            yield Call(f"mask={label}", grad, draw.mask(shape), 1.7)

    def errors(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield Call("no-broadcast", draw.ordinary((2, 3), dtype), draw.mask((2, 4)), 1.7)


DropoutInEvaluation().register("nn.functional.feature_alpha_dropout.without_train")
DropoutBackward().register("native_dropout_backward")
