"""The backward pass of a scan is a sum, which in 16 bits may round at every step as the scan itself may."""

from collections.abc import Sequence

import numpy as np

from torchstone.operators import Array, Call, Data, dtypes, finite_part, reference
from torchstone.operators.indexing.crowded_gradients import error_of_sums
from torchstone.operators.reductions.lines import lines, put_back


def _dim_of(call: Call) -> int:
    return int(call.args[1] if len(call.args) > 1 else call.kwargs["dim"])


def _scan_error(terms: Data, eps: float) -> Data:
    """Each step rounds the sum of a run, which is a difference of two prefix sums.

    Among terms of both signs the roundings mostly cancel. Those of one sign can all be lost the same way.
    """
    sums, steps = np.cumsum(terms, -1), np.maximum(np.cumsum(terms != 0, -1) - 1, 0)
    highest, lowest = (np.maximum.accumulate(np.maximum(sign * sums, 0), -1) for sign in (1, -1))
    rises, falls = (np.logical_or.accumulate(sign * terms > 0, -1) for sign in (1, -1))
    return np.where(rises & falls, np.sqrt(steps), steps / 4) * eps * (highest + lowest)


def reversed_scan(call: Call, incoming: Sequence[Data]) -> dict[Array, Data]:
    """The gradient of `cumsum` is the `cumsum` of the incoming gradient, from the other end."""
    x, dim = call.args[0], _dim_of(call)
    if x.dtype not in dtypes.HALVES:
        return {}
    terms = lines(finite_part(incoming[0]).real, dim)[..., ::-1]
    error = put_back(_scan_error(terms, dtypes.format_of(x.dtype).eps)[..., ::-1], x, dim)
    mask = call.kwargs.get("mask")
    return {x: error if mask is None else error * mask.data}


def lasting_extremes(call: Call, incoming: Sequence[Data]) -> dict[Array, Data]:
    """An element gets the gradient of every step at which it is the extreme, in a sum by index."""
    x = call.args[0]
    if x.dtype not in dtypes.HALVES or not x.ndim or not x.size:
        return {}
    positions, indices = np.arange(x.size).reshape(x.shape), reference(call).outputs[1].values
    return {x: error_of_sums(x, np.take_along_axis(positions, indices, _dim_of(call)), incoming[0])}
