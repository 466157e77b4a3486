"""`GradScaler`'s kernels: one unscales gradients and looks for overflow, the other adjusts the scale."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from torchstone.operators import (
    Array,
    Aten,
    AtenFamily,
    Call,
    Calls,
    Draw,
    Limitation,
    Operator,
    Shape,
    array,
    dtypes,
    leave_out,
)
from torchstone.operators.foreach.foreach_kernel_calls import ListKernel
from torchstone.operators.foreach.tensor_lists import CHUNKED, many_shapes, tensors

UNSCALE = Aten(
    "_amp_foreach_non_finite_check_and_unscale_",
    dtypes.FLOATS,
    cuda=(torch.float16, torch.float32, torch.float64),
)
UPDATE_SCALE = Aten("_amp_update_scale_", (torch.float32,))


def scaled_gradients(draw: Draw, shapes: Sequence[Shape], dtype: torch.dtype) -> list[Array]:
    return [x.as_written() for x in tensors(draw, shapes, dtype, -4096, 4096)]


def ending_in(x: Array, value: float) -> Array:
    return x.with_values(np.append(x.data.ravel()[:-1], value).reshape(x.shape))


def unscale_arguments(
    grads: list[Array], inverse: float, found: float = 0.0, shape: Shape = ()
) -> tuple[Any, ...]:
    flag, factor = (array(np.full(shape, x), torch.float32) for x in (found, inverse))
    return grads, flag.as_written(), factor


class Unscale(ListKernel):
    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield Call("finite", *unscale_arguments(scaled_gradients(draw, [(2, 3, 2, 11)], dtype), 1 / 96))
        first, last = scaled_gradients(draw, [(3, 37), (5,)], dtype)
        yield Call("overflow", *unscale_arguments([first, ending_in(last, -np.inf)], 2.0**-10))

    def long_lists(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        """The only infinity is in a tensor's second block, or in the second launch."""
        many = many_shapes(773 if dtype == torch.float32 else 115)
        for label, shapes, place in (("chunks", CHUNKED, 1), ("many", many, -1)):
            grads = scaled_gradients(draw, shapes, dtype)
            grads[place] = ending_in(grads[place], np.inf)
            yield Call(label, *unscale_arguments(grads, 1 / 96))


def update_arguments(
    scale: float, successes: int, interval: int, found: float, factors: tuple[float, float], shape: Shape = ()
) -> tuple[Any, ...]:
    current, flag = (array(np.full(shape, x), torch.float32) for x in (scale, found))
    tracker = array(np.full(shape, successes), torch.int32)
    return current.as_written(), tracker.as_written(), flag, *factors, interval


class UpdateScale(AtenFamily):
    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield Call("grows", *update_arguments(96.0, 4, 5, 0.0, (2.5, 0.3)))
        yield Call("waits", *update_arguments(96.0, 3, 5, 0.0, (2.5, 0.3)))
        yield Call("backs-off", *update_arguments(96.0, 4, 5, 1.0, (2.5, 0.3)))


Unscale().declare(UNSCALE)
UpdateScale().declare(UPDATE_SCALE)
leave_out(Limitation("outliers", "a scale and a flag are never NaN"), UPDATE_SCALE.name)
