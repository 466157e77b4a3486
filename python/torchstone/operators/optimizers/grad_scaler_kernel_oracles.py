"""The kernels of `GradScaler`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from torchstone.operators import Array, Reference, Step, anything, dtypes, exact, gamma, oracle, within
from torchstone.operators.optimizers.grad_scaler_kernel_calls import UNSCALE, UPDATE_SCALE


@oracle(UNSCALE.name)
def unscale(grads: Sequence[Array], found_inf: Array, inverse: Array) -> Reference:
    """The flag is only ever set. Gradients are unscaled whether or not it is."""
    updates: dict[Array, Any] = {}
    for x in grads:
        values = x.data * inverse.data.item()
        error = np.where(np.isfinite(values), gamma(1, x.dtype) * np.abs(values), 0)
        is_one = inverse.data.item() == 1
        updates[x] = exact(values, x.dtype) if is_one else within(values, x.dtype, error, "one product")
    is_finite = all(np.isfinite(x.data).all() for x in grads)
    updates[found_inf] = exact(found_inf.data if is_finite else np.ones(found_inf.shape), found_inf.dtype)
    return Reference(None, updates=updates)


@oracle(UPDATE_SCALE.name)
def update_scale(
    scale: Array, tracker: Array, found_inf: Array, growth: float, backoff: float, interval: int
) -> Reference:
    """A scale that would overflow stays as it is."""
    successes, factor = tracker.data.item() + 1, 1.0
    if found_inf.data.item():
        successes, factor = 0, backoff
    elif successes == interval:
        successes = 0
        factor = growth if scale.data.item() * growth <= dtypes.format_of(scale.dtype).max else 1.0
    new = exact(scale.data, scale.dtype)
    if factor != 1:
        new = (Step.of(scale.data, scale.dtype) * factor).expected("one product")
    updates: dict[Array, Any] = {scale: new, tracker: exact(np.full(tracker.shape, successes), tracker.dtype)}
    return Reference(anything(scale.shape, scale.dtype).viewing(scale), updates=updates)
