"""Valid calls of the kernels of `GradScaler`."""

import torch

from torchstone.operators import Call, Draw, Operator, Pick, Shape, space
from torchstone.operators.foreach.tensor_lists import pick_shapes
from torchstone.operators.optimizers.grad_scaler_kernel_calls import (
    UNSCALE,
    UPDATE_SCALE,
    ending_in,
    scaled_gradients,
    unscale_arguments,
    update_arguments,
)

_SCALARS: dict[str, Shape] = {"0-dim": (), "1-dim": (1,)}


@space(UNSCALE.name, values=("nan", "inf", "-inf", "max"))
def unscale(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    """`GradScaler` passes an inverse of 1 where it only wants the check."""
    grads = scaled_gradients(draw, pick_shapes(pick, 2), dtype)
    inverse = pick.among("inverse", {"scales": {"2^-16": 2.0**-16, "1/96": 1 / 96}, "one": {"1": 1.0}})
    found = pick.among("found", {"none": ["none"], "before": ["before"], "last": ["inf", "-inf", "nan"]})
    if found not in ("none", "before"):
        last = max(n for n, x in enumerate(grads) if x.size)
        grads[last] = ending_in(grads[last], float(found))
    return pick.call(
        *unscale_arguments(grads, inverse, float(found == "before"), pick.detail("scalars", _SCALARS))
    )


@space(UPDATE_SCALE.name)
def update_scale(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    """`found_inf` is a sum over devices and optimizers, so it may be more than 1."""
    scale = pick.choice("scale", {"65536": 65536.0, "0.3": 0.3, "huge": 1.5 * 2.0**127})
    interval = pick.among("interval", {"long": (2000, 3, 2**24 + 3), "one": (1,)})
    successes = max(interval - pick.choice("steps-left", (1, 2, 2**30)), 0)
    found = pick.choice("found_inf", (0.0, 1.0, 3.0))
    factors = pick.choice("factors", {"default": (2.0, 0.5), "other": (1.7, 0.3)})
    return pick.call(
        *update_arguments(scale, successes, interval, found, factors, pick.detail("scalars", _SCALARS))
    )
