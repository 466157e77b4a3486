"""What a normalisation's backward pass loses, beyond the tolerance that all gradients share."""

import math
from collections.abc import Sequence

import numpy as np

from torchstone.operators import Array, Call, Data, bounds

#: Of the saved inverse deviation, which the largest term has three times, and of the steps.
_ROUNDINGS = 4


def _of_input(
    x: Array, incoming: Data, weight: Data | float, lines: Sequence[int], dims: tuple[int, ...], eps: float
) -> dict[Array, Data]:
    """The gradient is r·(g − mean(g) − y·mean(g·y)), for y = r·(x − mean) and g = weight·incoming.

    Its terms can cancel in a line whose r is far from that of the others. Each carries the rounding of the
    saved r, and y that of the saved mean. `lines` is a shape in which each statistic covers `dims`.
    """

    def mean(terms: Data) -> Data:
        return np.asarray(terms.mean(axis=dims, keepdims=True))

    data, g = x.data.reshape(lines), (incoming * weight).reshape(lines)
    centre, stored = mean(data), bounds.store_error(x.dtype)
    r = 1 / np.sqrt(mean(np.square(data - centre)) + eps)
    y = (data - centre) * r
    level, slope, shift = np.abs(mean(g)), np.abs(mean(g * y)), stored * np.abs(centre) * r
    error = _ROUNDINGS * stored * (np.abs(g) + level + np.abs(y) * slope)
    error += shift * (slope + (np.abs(y) + shift) * level)
    return {x: (r * error).reshape(x.shape)}


def _by_channel(weight: Array | None, x: Array) -> Data | float:
    return 1.0 if weight is None else weight.data.reshape(-1, *[1] * (x.ndim - 2))


def layer_errors(
    incoming: Data, x: Array, shape: Sequence[int], weight: Array | None, bias: Array | None, eps: float
) -> dict[Array, Data]:
    return _of_input(x, incoming, 1.0 if weight is None else weight.data, (-1, math.prod(shape)), (1,), eps)


def group_errors(
    incoming: Data, x: Array, groups: int, weight: Array | None, bias: Array | None, eps: float
) -> dict[Array, Data]:
    return _of_input(x, incoming, _by_channel(weight, x), (x.shape[0] * groups, -1), (1,), eps)


def channel_errors(
    incoming: Data, x: Array, weight: Array | None, dims: tuple[int, ...], eps: float
) -> dict[Array, Data]:
    return _of_input(x, incoming, _by_channel(weight, x), (*x.shape[:2], -1), dims, eps)
