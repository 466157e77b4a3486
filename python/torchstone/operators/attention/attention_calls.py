"""Scaled dot-product attention, and the multi-head layer around it."""

import math
from functools import partial
from typing import Any

import numpy as np
import torch

from torchstone.operators import (
    Array,
    Call,
    Calls,
    Draw,
    Family,
    Limitation,
    Operator,
    Shape,
    Traits,
    array,
    describe,
    dtypes,
    leave_out,
    sizes,
)
from torchstone.operators.attention.attention_gradients import flash_errors, layer_terms
from torchstone.operators.attention.attention_operands import has_wider_mask

ATTENTION = "nn.functional.scaled_dot_product_attention"
MULTI_HEAD = "nn.functional.multi_head_attention_forward"
MASKED_NAN = "whether a NaN that is masked, or on no path, reaches the result is open"


def _without_dropout(call: Call) -> Call | None:
    return None if call.kwargs.get("dropout_p") or call.kwargs.get("training") else call


def _operands(
    dtype: torch.dtype, draw: Draw, batch: Shape = (2, 3), queries: int = 5, keys: int = 7, width: int = 8
) -> tuple[Array, Array, Array]:
    """The last value is large, so that it shows among many even in 16 bits."""
    query, key = (draw.ordinary((*batch, length, width), dtype, -1.5, 1.5) for length in (queries, keys))
    value = draw.ordinary(key.shape, dtype)
    factors = np.where(np.arange(keys) < keys - 1, 1, 1 + keys // 8)
    return query, key, value.with_values(value.data * factors[:, None])


def _with_own_mask(call: Call) -> Call:
    """A call that may be refused has no gradient that can be demanded."""
    query, mask = call.args[0], call.kwargs.get("attn_mask")
    if mask is None or not has_wider_mask(query, mask):
        return call
    return call.mapped("", lambda x: mask.like(mask.data, query.dtype) if x is mask else x)


def _keep_mask(shape: Shape, draw: Draw) -> Array:
    """A boolean mask in which every row keeps a key."""
    always = np.arange(shape[-1]) == draw.indices((*shape[:-1], 1), shape[-1]).data
    return array(draw.mask(shape, 0.6).data | always, torch.bool)


class Attention(Family):
    def traits(self) -> Traits:
        function = torch.nn.functional.scaled_dot_product_attention
        return Traits(
            function=function,
            adapt_sample=_without_dropout,
            gradient_error=flash_errors,
            differentiated=_with_own_mask,
        )

    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        query, key, value = _operands(dtype, draw)
        yield Call("float-mask", query, key, value, draw.ordinary((2, 3, 5, 7), dtype, -2, 2), scale=0.3)
        yield Call("plain", query, key, value)
        yield Call("bool-mask", query, key, value, _keep_mask((2, 1, 5, 7), draw))
        yield Call("causal", *_operands(dtype, draw, queries=9, keys=9), is_causal=True)
        grouped = draw.ordinary((2, 6, 5, 8), dtype, -1.5, 1.5)
        yield Call("grouped", grouped, key, value, enable_gqa=True)
        yield Call("unfused", *_operands(dtype, draw, (3,), width=5)[:2], draw.ordinary((3, 7, 9), dtype))

    def values(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        for keys in (7, 70):
            operands = query, key, value = _operands(dtype, draw, (1, 2), keys=keys)
            kept = _keep_mask((5, keys), draw).data
            emptied = kept & (np.arange(5) != 2)[:, None]
            masks = {
                "masked-row": array(emptied, torch.bool),
                "minus-inf-row": array(np.where(emptied, 0, -np.inf), dtype),
                "only-last-key": array(np.tile(np.arange(keys) == keys - 1, (5, 1)), torch.bool),
                "lowest": array(np.where(kept, 0, -dtypes.format_of(dtype).max), dtype),
                "all-far-below-zero": array(np.full(kept.shape, -200), dtype),
            }
            for name, mask in masks.items():
                yield Call(f"{name}-{keys}", *operands, mask)
            # The bare products overflow float16, and the exponentials of the scores every dtype.
            large = query.with_values(query.data * 200), key.with_values(key.data * 200)
            yield Call(f"large-scores-{keys}", *large, value)
            yield Call(f"large-products-{keys}", *large, value, scale=2.0**-16)
            yield Call(f"equal-scores-{keys}", query.with_values(0 * query.data), key, value)
            for position, operand in enumerate(operands):
                spoilt = draw.sprinkled(operand, [math.nan], share=0)
                yield Call(f"{position}=nan-{keys}", *(spoilt if x is operand else x for x in operands))
        query, key, value = _operands(dtype, draw, (1, 2), 32, 32, 32)
        identity = value.with_values(np.broadcast_to(np.eye(32), value.shape).copy())
        yield Call("dropout", query, key, identity, dropout_p=0.25)

    def sizes(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        for length in sizes.SEQUENCES:
            heads = (1, 2 if length < 100 else 1)
            yield Call(f"causal={length}", *_operands(dtype, draw, heads, length, length), is_causal=True)
            operands = _operands(dtype, draw, heads, queries=length)
            yield Call(f"queries={length}", *operands, _keep_mask((length, 7), draw))
        for length in (*sizes.SEQUENCES, 511, 512, 513, 1025, 4097):
            operands = _operands(dtype, draw, (1, 2), queries=3, keys=length)
            yield Call(f"keys={length}", *operands)
            yield Call(f"masked-keys={length}", *operands, draw.ordinary((3, length), dtype, -2, 2))
        for length in (64, 65, 192):  # exp(-logsumexp) overflows in the padding of a tile
            mask = array(np.where(np.arange(length) % 2, 0, -128)[:, None] + np.zeros(length), dtype)
            yield Call(f"low-rows={length}", *_operands(dtype, draw, (1, 1), length, length, 16), mask)
        for width in sizes.HEAD_WIDTHS:
            yield Call(f"width={width}", *_operands(dtype, draw, (1, 2), width=width))
        for batch in ((), (0, 2), (1, 1), (1, 33), (65, 1), (2, 1, 3)):
            yield Call(f"batch={batch}", *_operands(dtype, draw, batch))
        yield Call("queries=0", *_operands(dtype, draw, queries=0))
        yield Call("keys=0", *_operands(dtype, draw, keys=0))
        yield Call("causal-heads", *_operands(dtype, draw, (1, 4), 64, 64, 64), is_causal=True)
        yield Call("causal-long", *_operands(dtype, draw, (1, 1), 33, 600), is_causal=True)
        yield Call("decoding", *_operands(dtype, draw, (1, 2), 1, 1100, 64))

    def arguments(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        operands = query, key, _ = _operands(dtype, draw)
        for shape in ((5, 7), (1, 7), (3, 5, 7), (2, 1, 1, 7), (1, 3, 5, 7), (2, 3, 5, 7)):
            yield Call(f"bool-mask={shape}", *operands, attn_mask=_keep_mask(shape, draw), scale=0.5)
            yield Call(f"float-mask={shape}", *operands, attn_mask=draw.ordinary(shape, dtype, -2, 2))
        for scale in (0.0, 1.0, 2.5, -0.4):
            yield Call(f"scale={scale}", *operands, scale=scale)
        for queries, keys in ((3, 9), (9, 3), (2, 9)):
            operands = _operands(dtype, draw, (2, 2), queries, keys)
            yield Call(f"causal={queries}x{keys}", *operands, is_causal=True, scale=0.7)
        many = draw.ordinary((2, 6, 7, 8), dtype, -1.5, 1.5)
        for heads in (1, 2, 3, 6):
            _, *shared = _operands(dtype, draw, (2, heads))
            yield Call(f"grouped={heads}-causal", many, *shared, is_causal=True, enable_gqa=True)
            mask = _keep_mask((2, 6, 7, 7), draw)
            yield Call(f"grouped={heads}-masked", many, *shared, mask, enable_gqa=True)
        yield Call("wider-value", query, key, draw.ordinary((2, 3, 7, 16), dtype))
        yield Call("shared-keys", query, *_operands(dtype, draw, (1, 3))[1:])
        yield Call("shared-heads", query, *_operands(dtype, draw, (2, 1))[1:])
        yield Call("self", key, key, key)

    def errors(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        operands = query, key, value = _operands(dtype, draw)
        yield Call("key-width", query, key.with_values(key.data[..., :4]), value)
        yield Call("value-dtype", query, key, array(value.data, torch.float16))
        yield Call("mask-shape", *operands, _keep_mask((5, 6), draw))
        yield Call("mask-dtype", *operands, draw.integers((5, 7), torch.int64))
        yield Call("heads", query, *_operands(dtype, draw, (2, 2))[1:])
        yield Call("heads-do-not-divide", query, *_operands(dtype, draw, (2, 2))[1:], enable_gqa=True)
        yield Call("rank", *(draw.ordinary(8, dtype) for _ in range(3)))

    def batched(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield Call("rows", *(x.as_batch() for x in _operands(dtype, draw, (3, 2))), is_causal=True)


def layer_call(
    label: str,
    dtype: torch.dtype,
    draw: Draw,
    *,
    batch: Shape = (2,),
    queries: int = 3,
    keys: int = 5,
    width: int = 6,
    heads: int = 2,
    sources: int = 3,
    biases: bool = True,
    extra_keys: bool = False,
    zero_key: bool | None = None,
    dropout: float | None = None,
    **options: Any,
) -> Call:
    """`sources` counts the distinct tensors among query, key and value. Each count projects differently."""

    def small(*shape: int) -> Array:
        return draw.ordinary(shape, dtype, -1, 1)

    def matrix(rows: int, columns: int = width) -> Array:
        return draw.ordinary((rows, columns), dtype, -2 / math.sqrt(columns), 2 / math.sqrt(columns))

    separate = options.get("use_separate_proj_weight", False)
    widths = (width, width + 1, width + 3) if separate else (width,) * 3
    inputs = [small(length, *batch, size) for length, size in zip((queries, keys, keys), widths, strict=True)]
    if separate:
        for name, size in zip("qkv", widths, strict=True):
            options[f"{name}_proj_weight"] = matrix(width, size)
    return Call(
        label,
        *(inputs[min(index, sources - 1)] for index in range(3)),
        width,
        heads,
        None if separate else matrix(3 * width),
        small(3 * width) if biases else None,
        *(small(1, 1, width) if extra_keys else None for _ in "kv"),
        extra_keys if zero_key is None else zero_key,
        0.5 if dropout is None else dropout,
        matrix(width),
        small(width) if biases else None,
        training=dropout is not None,
        **options,
    )


class MultiHeadAttention(Family):
    def traits(self) -> Traits:
        function = torch.nn.functional.multi_head_attention_forward
        return Traits(function=function, adapt_sample=_without_dropout, cancelling=layer_terms)

    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield layer_call(
            "general", dtype, draw, attn_mask=draw.ordinary((3, 5), dtype, -1, 1), extra_keys=True
        )
        padding = array(~_keep_mask((2, 5), draw).data, torch.bool)
        yield layer_call(
            "fused", dtype, draw, width=16, sources=2, key_padding_mask=padding, need_weights=False
        )

    def arguments(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        future = array(~np.tri(5, dtype=np.bool_), torch.bool)
        variants: dict[str, dict[str, Any]] = {
            "self": {"sources": 1, "queries": 5, "biases": False},
            "causal": {"queries": 5, "attn_mask": future, "is_causal": True},
            "unbatched": {"batch": (), "extra_keys": True},
            "separate": {"use_separate_proj_weight": True},
            "each-head": {"heads": 3, "average_attn_weights": False},
            "mask-by-head": {"attn_mask": array(~_keep_mask((4, 3, 5), draw).data, torch.bool)},
            "both-masks": {
                "attn_mask": draw.ordinary((3, 5), dtype),
                "key_padding_mask": draw.ordinary((2, 5), dtype),
            },
            "static": {f"static_{name}": draw.ordinary((4, 7, 3), dtype, -1, 1) for name in "kv"},
        }
        for label, options in variants.items():
            yield layer_call(label, dtype, draw, **options)
            yield layer_call(f"{label}-fused", dtype, draw, need_weights=False, **options)

    def sizes(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        for index, length in enumerate((1, 17, 63, 64, 65, 129)):
            options: dict[str, Any] = {"batch": (1,), "need_weights": index % 2 == 0}
            yield layer_call(f"length={length}", dtype, draw, queries=length, keys=length, **options)
            yield layer_call(
                f"width={length}", dtype, draw, width=length, heads=math.gcd(length, 24), **options
            )

    def values(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        """No row is fully masked, which gives NaN on one path and zeros on the other."""
        keys = 70
        masks = {
            "minus-inf": np.where(_keep_mask((3, keys), draw).data, 0, -np.inf),
            "only-last-key": np.tile(np.where(np.arange(keys) == keys - 1, 0, -np.inf), (3, 1)),
            "all-far-below-zero": np.full((3, keys), -128),
        }
        for suffix, need_weights in (("", True), ("-fused", False)):
            layer = partial(
                layer_call, dtype=dtype, draw=draw, keys=keys, width=16, need_weights=need_weights
            )
            for name, mask in masks.items():
                yield layer(name + suffix, attn_mask=array(mask, dtype))
            plain = layer("", biases=False)
            query, key, value = plain.args[:3]
            changes = {
                "large-scores": (query, query.with_values(256 * query.data)),
                "equal-scores": (query, query.with_values(0 * query.data)),
            }
            for position, x in enumerate((query, key, value)):
                changes[f"{position}=nan"] = x, draw.sprinkled(x, [math.nan], share=0)
            for name, (old, new) in changes.items():
                yield Call(name + suffix, *(new if x is old else x for x in plain.args), **plain.kwargs)
        yield layer_call(
            "dropout", dtype, draw, queries=16, keys=32, dropout=0.25, average_attn_weights=False
        )

    def batched(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        """The rows are the queries of one sequence."""
        call = layer_call("rows", dtype, draw, batch=(), queries=7, width=16)
        yield call.mapped("", lambda x: x.as_batch() if x is call.args[0] else x)

    def errors(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield layer_call("heads-do-not-divide", dtype, draw, heads=4)
        yield layer_call("mask-shape", dtype, draw, attn_mask=draw.mask((5, 3)))
        yield layer_call("causal-without-mask", dtype, draw, is_causal=True)


Attention().register(ATTENTION)
MultiHeadAttention().register(MULTI_HEAD)
leave_out(Limitation("outliers", MASKED_NAN), ATTENTION, MULTI_HEAD)
leave_out(Limitation("samples", "each has a twin that is kept", part="dropout"), ATTENTION, MULTI_HEAD)
_HIDDEN = "only a call that reveals its random mask can be judged, and `values` has one"
leave_out(Limitation("combinations", _HIDDEN, part="dropout"), ATTENTION, MULTI_HEAD)
describe(
    Traits(excluded="its cases are those of the operator named `aten.NAME`"),
    "torch.ops.aten._flash_attention_forward",
    "torch.ops.aten._efficient_attention_forward",
)
