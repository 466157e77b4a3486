"""The encoder's fast path. Each of its steps is a kernel that rounds to the dtype."""

import math
from typing import Any

import numpy as np
import torch
from scipy import special

from torchstone.operators import Array, Data, Expected, bounds, gamma, oracle
from torchstone.operators.attention.attention_steps import Bounded, attend, linear, scaled_scores, softmax
from torchstone.operators.attention.encoder_kernel_calls import (
    ENCODER,
    NATIVE,
    PADDING,
    SOFTMAX,
    SOFTMAX_BACKWARD,
    SPLIT,
)
from torchstone.operators.reductions import softmax_oracles

#: No slope of GELU, in either form, is steeper.
_GELU_SLOPE = 1.13


def _hidden(mask: Array, mask_type: int | None) -> Data:
    return np.asarray((mask.data[:, None, None] if mask_type == PADDING else mask.data) != 0)


@oracle(SOFTMAX)
def masked_softmax(x: Array, mask: Array, dim: int | None, mask_type: int) -> Expected:
    scores = x.like(np.where(_hidden(mask, mask_type), -np.inf, x.data), x.dtype)
    return softmax_oracles.softmax(scores, -1 if dim is None else dim)


@oracle(SOFTMAX_BACKWARD)
def masked_softmax_backward(grad: Array, output: Array, mask: Array, dim: int | None) -> Expected:
    kept = output.like(np.where(mask.data, 0, output.data), output.dtype)
    return softmax_oracles.softmax_backward(grad, kept, -1 if dim is None else dim, grad.dtype)


def _by_head(x: Bounded, heads: int) -> Bounded:
    return x.mapped(lambda part: part.reshape(*part.shape[:2], heads, -1).swapaxes(1, 2))


def _rescaled(query: Bounded, dtype: torch.dtype) -> Bounded:
    """The width of a head, its root and the inverse of that may each be rounded to the dtype."""
    scale = 1 / math.sqrt(query.values.shape[-1])
    relative = 3 * bounds.store_error(dtype) + gamma(bounds.function_roundings("rsqrt", dtype), dtype)
    return Bounded(
        query.values * scale, (query.error + relative * (np.abs(query.values) + query.error)) * scale
    )


@oracle(SPLIT)
def split(qkv: Array, bias: Array, heads: int) -> tuple[Expected, ...]:
    dtype, sums = qkv.dtype, np.split(qkv.data + bias.data, 3, axis=-1)
    query, key, value = (_by_head(Bounded(x, gamma(1, dtype) * np.abs(x)), heads) for x in sums)
    return tuple(x.expected(dtype) for x in (_rescaled(query.stored(dtype), dtype), key, value))


def _attention(
    inputs: list[Bounded],
    heads: int,
    parameters: tuple[Array, ...],
    mask: Array | None,
    mask_type: int | None,
) -> tuple[Bounded, Bounded]:
    """The result and the weights. `parameters` are the weight and bias of both projections."""
    dtype, (weight, bias, out_weight, out_bias) = parameters[0].dtype, (x.data for x in parameters)
    parts = zip(inputs, np.split(weight, 3), np.split(bias, 3), strict=True)
    query, key, value = (_by_head(linear(*part, dtype), heads) for part in parts)
    masking = 0.0 if mask is None else np.where(_hidden(mask, mask_type), -np.inf, 0)
    scores = scaled_scores(_rescaled(query, dtype).stored(dtype), key, 1.0, masking, dtype).stored(dtype)
    weights = softmax(scores, dtype)
    mixed = attend(weights, value, dtype).stored(dtype)
    joined = mixed.mapped(lambda part: part.swapaxes(1, 2).reshape(inputs[0].values.shape))
    return linear(joined, out_weight, out_bias, dtype), weights.stored(dtype)


@oracle(NATIVE)
def native_attention(
    query: Array,
    key: Array,
    value: Array,
    width: int,
    heads: int,
    weight: Array,
    bias: Array,
    out_weight: Array,
    out_bias: Array,
    mask: Array | None,
    need_weights: bool,
    average: bool,
    mask_type: int | None,
) -> tuple[Expected, Expected | None]:
    dtype, inputs = query.dtype, [Bounded.of(x.data) for x in (query, key, value)]
    result, weights = _attention(inputs, heads, (weight, bias, out_weight, out_bias), mask, mask_type)
    if average:
        total = weights.stored(dtype).mapped(lambda part: part.sum(axis=1))
        total = Bounded(total.values, total.error + gamma(heads + 2, dtype) * total.values)
        weights = total.stored(dtype).mapped(lambda part: part / heads)
    return result.expected(dtype), weights.expected(dtype) if need_weights else None


def _normalized(x: Bounded, weight: Array, bias: Array, eps: float) -> Bounded:
    """The root of variance plus epsilon is a norm, so it moves no further than the norm of the errors."""
    dtype, count = weight.dtype, x.values.shape[-1]

    def mean(part: Data) -> Data:
        return np.asarray(part.mean(axis=-1, keepdims=True))

    centred, sizes = x.values - mean(x.values), np.abs(x.values) + x.error
    error = x.error + mean(x.error) + gamma(count + 7, dtype) * mean(sizes) + gamma(4, dtype) * sizes
    spread = np.sqrt(mean(np.square(centred)) + eps)
    roundings = count + 7 + bounds.function_roundings("rsqrt", dtype)
    moved = np.sqrt(mean(np.square(error))) + gamma(roundings, dtype) * spread
    error = (error + np.abs(centred) * moved / spread) / np.maximum(spread - moved, math.sqrt(eps) / 2)
    error = error * np.abs(weight.data) + gamma(2, dtype) * np.abs(bias.data)
    return Bounded(centred / spread * weight.data + bias.data, error).stored(dtype)


def _gelu(x: Bounded, dtype: torch.dtype) -> Bounded:
    """CUDA fuses it into the product, in the form with tanh."""
    z = x.values
    gate, other = special.ndtr(z), (1 + np.tanh(math.sqrt(2 / math.pi) * (z + 0.044715 * z**3))) / 2
    own = bounds.function_error("gelu_gate", 0.5, dtype) + gamma(
        bounds.function_roundings("gelu", dtype), dtype
    )
    return Bounded(z * gate, _GELU_SLOPE * x.error + (np.abs(z) + x.error) * (np.abs(gate - other) + own))


@oracle(ENCODER)
def encoder_layer(
    source: Array,
    width: int,
    heads: int,
    weight: Array,
    bias: Array,
    out_weight: Array,
    out_bias: Array,
    use_gelu: bool,
    norm_first: bool,
    eps: float,
    *others: Any,
) -> Expected:
    dtype, norms, (first, first_bias, second, second_bias, mask, mask_type) = (
        source.dtype,
        others[:4],
        others[4:],
    )

    def attention(x: Bounded) -> Bounded:
        return _attention([x] * 3, heads, (weight, bias, out_weight, out_bias), mask, mask_type)[0]

    def feed_forward(x: Bounded) -> Bounded:
        x = linear(x, first.data, first_bias.data, dtype)
        x = _gelu(x, dtype) if use_gelu else Bounded(np.maximum(x.values, 0), x.error)
        return linear(x, second.data, second_bias.data, dtype)

    x = Bounded.of(source.data)
    for block, (factor, shift) in ((attention, norms[:2]), (feed_forward, norms[2:])):
        y = block(_normalized(x, factor, shift, eps) if norm_first else x)
        x = Bounded(x.values + y.values, x.error + y.error).stored(dtype)
        x = x if norm_first else _normalized(x, factor, shift, eps)
    return x.expected(dtype)
