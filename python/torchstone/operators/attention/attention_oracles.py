"""Scaled dot-product attention, and the multi-head layer around it."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from torchstone.operators import (
    Array,
    Expected,
    Mismatch,
    Satisfies,
    Values,
    anything,
    bounds,
    check_close,
    check_true,
    dtypes,
    exact,
    gamma,
    oracle,
)
from torchstone.operators.attention.attention_operands import has_wider_mask
from torchstone.operators.attention.attention_steps import (
    Bounded,
    additive,
    attend,
    linear,
    scaled_scores,
    softmax,
)

#: A true share of dropped weights lies further than this many standard deviations once in 10^11 times.
_DEVIATIONS = 7


def _dropped_or_scaled(weights: Bounded, rate: float, dtype: torch.dtype) -> Expected:
    kept = weights.mapped(lambda part: part / (1 - rate)).stored(dtype).expected(dtype)
    return kept.or_else(exact(np.zeros(kept.shape), dtype, signed_zeros=False))


def _check_rate(weights: Bounded, got: Array, rate: float) -> Mismatch | None:
    live = weights.values > weights.error
    count, dropped = live.sum(), (got.data[live] == 0).sum()
    # Flash kernels draw 8 random bits for each weight.
    allowed = _DEVIATIONS * math.sqrt(count * rate * (1 - rate)) + count / 256
    statement = f"about {rate:g} of {count} weights are dropped, not {dropped}"
    return check_true(statement, abs(dropped - rate * count) <= allowed)


def _with_dropout(result: Bounded, value: Array, rate: float) -> Expected | Satisfies:
    """With the identity for values, the result shows each weight: dropped, or scaled up."""
    if value.shape[-1] != value.shape[-2] or (value.data != np.eye(value.shape[-1])).any():
        return anything(result.values.shape, value.dtype)
    return Satisfies(
        _dropped_or_scaled(result, rate, value.dtype), lambda got: [_check_rate(result, got, rate)]
    )


@oracle("nn.functional.scaled_dot_product_attention")
def scaled_dot_product_attention(
    query: Array,
    key: Array,
    value: Array,
    attn_mask: Array | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Expected | Satisfies:
    keys, values, dtype = key.data, value.data, query.dtype
    if enable_gqa:
        keys, values = (part.repeat(query.shape[-3] // part.shape[-3], axis=-3) for part in (keys, values))
    bias = 0.0 if attn_mask is None else additive(attn_mask, keep=True)
    if is_causal:
        bias = np.where(np.tri(query.shape[-2], key.shape[-2], dtype=np.bool_), 0, -np.inf)
    scale = 1 / math.sqrt(query.shape[-1]) if scale is None else scale
    weights = softmax(scaled_scores(Bounded.of(query.data), Bounded.of(keys), scale, bias, dtype), dtype)
    result = attend(weights, Bounded.of(values), dtype)
    if dropout_p:
        return _with_dropout(result, value, dropout_p)
    return result.expected(dtype).or_refused() if has_wider_mask(query, attn_mask) else result.expected(dtype)


def _extended(x: Bounded, row: Values, dim: int) -> Bounded:
    shape = list(x.values.shape)
    shape[dim] = 1
    pairs = (x.values, np.broadcast_to(row, shape)), (x.error, np.zeros(shape))
    return Bounded(*(np.concatenate(pair, axis=dim) for pair in pairs))


def _layer_with_dropout(
    weights: Bounded, output_of: Callable[[Bounded], Expected], rate: float, query: Array
) -> Satisfies:
    """The weights that the layer returns show its mask, and the output must follow from them."""
    dtype, weights = query.dtype, weights.stored(query.dtype)
    # The factor 1 / (1 − rate) may be a quotient in the dtype.
    error = weights.error + 2 * bounds.store_error(dtype) * (weights.values + weights.error)

    def check(output: Array, got: Array) -> Iterator[Mismatch | None]:
        yield _check_rate(weights, got, rate)
        yield check_close("the output follows from the weights", output.data, output_of(Bounded.of(got.data)))

    shown = _dropped_or_scaled(Bounded(weights.values, error), rate, dtype)
    return Satisfies((anything(query.shape, dtype), shown), check)


@oracle("nn.functional.multi_head_attention_forward")
def multi_head_attention(
    query: Array,
    key: Array,
    value: Array,
    width: int,
    heads: int,
    in_proj_weight: Array | None,
    in_proj_bias: Array | None,
    bias_k: Array | None,
    bias_v: Array | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: Array,
    out_proj_bias: Array | None,
    *,
    training: bool = True,
    need_weights: bool = True,
    average_attn_weights: bool = True,
    **options: Any,
) -> Any:
    """Every step is a kernel that rounds to the dtype. `is_causal` only describes the mask."""
    rate = dropout_p if training else 0
    if rate and (average_attn_weights or not need_weights or query.ndim < 3):
        return NotImplemented
    dtype, length, batch = query.dtype, query.shape[0], math.prod(query.shape[1:-1])
    biases = [None] * 3 if in_proj_bias is None else np.split(in_proj_bias.data, 3)
    if in_proj_weight is None or options.get("use_separate_proj_weight"):
        matrices = [options[f"{name}_proj_weight"].data for name in "qkv"]
    else:
        matrices = np.split(in_proj_weight.data, 3)

    def project(index: int, x: Array, extra: Array | None = None, static: Array | None = None) -> Bounded:
        """Of shape (batch, heads, positions, width of a head)."""
        if static is not None:
            return Bounded.of(static.data.reshape(batch, heads, *static.shape[1:]))
        rows = Bounded.of(x.data.reshape(len(x.data), batch, -1))
        rows = linear(rows, matrices[index], biases[index], dtype)
        rows = rows if extra is None else _extended(rows, extra.data, 0)
        return rows.mapped(lambda part: part.reshape(len(part), batch, heads, -1).transpose(1, 2, 0, 3))

    q = project(0, query)
    k = project(1, key, bias_k, options.get("static_k"))
    v = project(2, value, bias_v, options.get("static_v"))
    if add_zero_attn:
        k, v = _extended(k, 0.0, 2), _extended(v, 0.0, 2)
    bias = np.zeros((batch, heads, length, k.values.shape[2]))
    if (mask := options.get("attn_mask")) is not None:
        shape = mask.shape if mask.ndim == 2 else (batch, heads, *mask.shape[1:])
        bias[..., : mask.shape[-1]] += additive(mask, keep=False).reshape(shape)
    if (mask := options.get("key_padding_mask")) is not None:
        bias[..., : mask.shape[-1]] += additive(mask, keep=False).reshape(batch, 1, 1, -1)

    scale = math.sqrt(heads / width)
    scores = scaled_scores(q.mapped(lambda part: part * scale).stored(dtype), k, 1.0, bias, dtype)
    # The masks' sum and the bare product may each be stored before they are added.
    spare = dtypes.ulp(bias, dtype) + dtypes.ulp(scores.values - bias, dtype) / 2
    weights = softmax(Bounded(scores.values, scores.error + spare).stored(dtype), dtype)

    def output_of(weights: Bounded) -> Expected:
        mixed = attend(weights, v, dtype).stored(dtype)
        joined = mixed.mapped(lambda part: part.transpose(2, 0, 1, 3).reshape(*query.shape))
        out_bias = None if out_proj_bias is None else out_proj_bias.data
        return linear(joined, out_proj_weight.data, out_bias, dtype).expected(dtype)

    if rate:
        return _layer_with_dropout(weights, output_of, rate, query)
    # A score past the dtype's range spoils all that follows.
    risky = (np.abs(scores.values) + scores.error > dtypes.format_of(dtype).max)[bias > -np.inf].any()
    output = output_of(weights).overflowing_where(risky)
    if not need_weights:
        return output, None
    if average_attn_weights:
        weights = weights.stored(dtype).mapped(lambda part: part.mean(axis=1))
        weights = Bounded(weights.values, weights.error + gamma(heads + 1, dtype) * weights.values)
    weights = weights.mapped(lambda part: part if query.ndim == 3 else part[0])
    return output, weights.expected(dtype).overflowing_where(risky)
