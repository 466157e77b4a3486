"""What a normalisation's backward pass loses, beyond the tolerance that all gradients share."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from torchstone.operators import Array, Call, Data, Shape, bounds

Errors = dict[Array, Data]

#: Of the saved inverse deviation, which the largest term has three times, and of the steps.
_ROUNDINGS = 4


def _errors(
    x: Array, incoming: Data, weight: Array | None, along: Shape, lines: Shape, dims: Shape, eps: float
) -> Errors:
    """The input's gradient is r·(g − mean(g) − y·mean(g·y)), for y = r·(x − mean) and g = weight·incoming.

    Its terms can cancel in a line whose r is far from that of the others. Each carries the rounding of the
    saved r, and y that of the saved mean and of the √n steps that made it. The latter shifts a whole line, so
    it adds up in the weight's gradient, Σ incoming·y.

    In the shape `lines`, each statistic covers `dims`. In the shape `along`, the weight broadcasts to `x`.
    """

    def mean(terms: Data) -> Data:
        return np.asarray(terms.mean(axis=dims, keepdims=True))

    data = x.data.reshape(lines)
    g = (incoming if weight is None else incoming * weight.data.reshape(along)).reshape(lines)
    centre, stored = mean(data), bounds.store_error(x.dtype)
    r = 1 / np.sqrt(mean(np.square(data - centre)) + eps)
    y = (data - centre) * r
    summed = math.sqrt(data.size / centre.size) * bounds.roundoff(x.dtype)
    level, slope, shift = np.abs(mean(g)), np.abs(mean(g * y)), (stored + summed) * np.abs(centre) * r
    error = _ROUNDINGS * stored * (np.abs(g) + level + np.abs(y) * slope)
    error += shift * (slope + (np.abs(y) + shift) * level)
    errors = {x: np.reshape(r * error, x.shape)}
    if weight is not None:
        shifted = (incoming.reshape(lines) * shift).reshape(x.shape)
        others = tuple(dim for dim, size in enumerate((*[1] * (x.ndim - len(along)), *along)) if size == 1)
        # Float32 parameters keep the mean in float32.
        share = (bounds.store_error(weight.dtype) + summed) / (stored + summed)
        errors[weight] = share * np.abs(shifted.sum(axis=others)).reshape(weight.shape)
    return errors


def _channels(x: Array) -> Shape:
    return (x.shape[1], *[1] * (x.ndim - 2))


def _layer(
    incoming: Data,
    x: Array,
    normalized_shape: Sequence[int],
    weight: Array | None = None,
    bias: Array | None = None,
    eps: float = 1e-5,
) -> Errors:
    lines = (-1, math.prod(normalized_shape))
    return _errors(x, incoming, weight, tuple(normalized_shape), lines, (1,), eps)


def _group(
    incoming: Data,
    x: Array,
    num_groups: int,
    weight: Array | None = None,
    bias: Array | None = None,
    eps: float = 1e-5,
) -> Errors:
    return _errors(x, incoming, weight, _channels(x), (x.shape[0] * num_groups, -1), (1,), eps)


def _native_group(incoming: Data, x: Array, weight: Array | None, *others: Any) -> Errors:
    return _group(incoming, x, others[-2], weight, eps=others[-1])


def _batch(
    incoming: Data,
    x: Array,
    running_mean: Array | None,
    running_var: Array | None,
    weight: Array | None = None,
    bias: Array | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
    dims: tuple[int, ...] = (0, 2),
) -> Errors:
    if not training:
        return {}
    return _errors(x, incoming, weight, _channels(x), (*x.shape[:2], -1), dims, eps)


def _native_batch(incoming: Data, x: Array, weight: Array | None, *others: Any) -> Errors:
    return _batch(incoming, x, None, None, weight, training=others[-3] is not False, eps=others[-1])


def _instance(
    incoming: Data,
    x: Array,
    running_mean: Array | None = None,
    running_var: Array | None = None,
    weight: Array | None = None,
    bias: Array | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Errors:
    return _batch(incoming, x, None, None, weight, training=use_input_stats, eps=eps, dims=(2,))


BACKWARD_ERRORS: dict[str, Callable[..., Errors]] = {
    "nn.functional.layer_norm": _layer,
    "native_layer_norm": _layer,
    "nn.functional.group_norm": _group,
    "native_group_norm": _native_group,
    "nn.functional.batch_norm": _batch,
    "native_batch_norm": _native_batch,
    "_native_batch_norm_legit": _native_batch,
    "_batch_norm_with_update": _native_batch,
    "nn.functional.instance_norm": _instance,
}


def saved_statistics_errors(call: Call, incoming: Sequence[Data]) -> Errors:
    return BACKWARD_ERRORS[call.op.name](incoming[0], *call.args, **call.kwargs) if call.args[0].size else {}
