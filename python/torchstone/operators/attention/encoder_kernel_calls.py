"""The fast path of `nn.MultiheadAttention` and `nn.TransformerEncoderLayer`, and the kernels inside it."""

import math
from collections.abc import Iterator

import numpy as np
import torch

from torchstone.operators import (
    DENSE,
    Array,
    Aten,
    AtenFamily,
    Call,
    Calls,
    Draw,
    Limitation,
    Operator,
    Shape,
    Traits,
    array,
    dtypes,
    leave_out,
    tiled,
)
from torchstone.operators.attention.attention_calls import MASKED_NAN, MULTI_HEAD
from torchstone.operators.attention.attention_operands import kept_keys

SOFTMAX, SOFTMAX_BACKWARD = "aten._masked_softmax", "aten._masked_softmax_backward"
SPLIT = "aten._transform_bias_rescale_qkv"
NATIVE, ENCODER = "aten._native_multi_head_attention", "aten._transformer_encoder_layer_fwd"
#: Values of `mask_type`: one mask for all planes, the padding of each row of the batch, or a full mask.
SHARED, PADDING, FULL = range(3)


def _dense(x: Array) -> Array:
    """For an operand that a kernel reads as if it were contiguous, so that no axis varies its layout."""
    return Array(x.data, x.dtype, DENSE)


def hiding(shape: Shape, mask_type: int, pattern: str, draw: Draw, dim: int = -1) -> Array:
    """For scores of this shape: True where a key is hidden. Each line along `dim` keeps one."""
    shape = {SHARED: shape[-2:], PADDING: (shape[0], shape[-1])}.get(mask_type, shape)
    others = [size for axis, size in enumerate(shape) if axis != dim % len(shape)]
    return array(np.moveaxis(~kept_keys((*others, shape[dim]), pattern, draw), -1, dim).copy(), torch.bool)


def softmax_call(
    label: str, op: Operator, x: Array, mask: Array, dim: int | None, mask_type: int, draw: Draw
) -> Call:
    if op.name == SOFTMAX:
        return Call(label, _dense(x), mask, dim, mask_type)
    weights = np.where(mask.data, 0, 1 + x.data * x.data)
    output = array(weights / weights.sum(axis=-1 if dim is None else dim, keepdims=True), x.dtype)
    grad = tiled(x.shape, lambda shape: draw.ordinary(shape, x.dtype))
    return Call(label, _dense(grad), output, mask, dim)


class MaskedSoftmax(AtenFamily):
    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        x = draw.ordinary((3, 2, 7, 7), dtype)
        yield softmax_call("inner", op, x, hiding(x.shape, FULL, "random", draw, 2), 2, FULL, draw)
        for mask_type in (FULL, SHARED, PADDING) if op.name == SOFTMAX else (FULL,):
            mask = hiding(x.shape, mask_type, "random", draw)
            yield softmax_call(f"type={mask_type}", op, x, mask, None, mask_type, draw)


def split_call(label: str, dtype: torch.dtype, draw: Draw, rows: Shape, heads: int, width: int) -> Call:
    size = 3 * heads * width
    qkv, bias = (
        tiled(shape, lambda shape: draw.ordinary(shape, dtype)) for shape in ((*rows, size), (size,))
    )
    return Call(label, qkv, bias, heads)


class Split(AtenFamily):
    def traits(self) -> Traits:
        return Traits(layout_sensitive=True)

    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield split_call("odd", dtype, draw, (2, 5), 3, 7)
        yield split_call("aligned", dtype, draw, (2, 5), 2, 24)


def encoder_call(
    label: str,
    op: Operator,
    dtype: torch.dtype,
    draw: Draw,
    *,
    rows: Shape = (2, 5),
    heads: int = 2,
    head_width: int = 3,
    mask_type: int | None = None,
    pattern: str = "random",
    float_mask: bool = False,
    sources: int = 1,
    flags: tuple[bool, bool] = (True, True),
    hidden: int = 7,
    eps: float = 1e-5,
) -> Call:
    """`flags` are `need_weights` and `average_attn_weights`, or `use_gelu` and `norm_first`."""
    width = heads * head_width

    def small(*shape: int) -> Array:
        return draw.ordinary(shape, dtype, -1, 1)

    def layer(outputs: int, inputs: int) -> tuple[Array, Array]:
        limit = 2 / math.sqrt(inputs)
        return draw.ordinary((outputs, inputs), dtype, -limit, limit), small(outputs)

    mask = None
    if mask_type is not None:
        mask = hiding((rows[0], heads, rows[1], rows[1]), mask_type, pattern, draw)
        mask = array(np.where(mask.data, -np.inf, 0), dtype) if float_mask else mask
    inputs = [small(*rows, width) for _ in range(sources)]
    weight, bias = layer(3 * width, width)
    shared = width, heads, weight, _dense(bias), *layer(width, width)
    if op.name == NATIVE:
        operands = (inputs[min(index, sources - 1)] for index in range(3))
        return Call(label, *operands, *shared, mask, *flags, mask_type)
    norms = (x for _ in range(2) for x in (draw.ordinary(width, dtype, 0.5, 1.5), small(width)))
    return Call(
        label,
        inputs[0],
        *shared,
        *flags,
        eps,
        *norms,
        *layer(hidden, width),
        *layer(width, hidden),
        mask,
        mask_type,
    )


class Layer(AtenFamily):
    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield encoder_call("padded", op, dtype, draw, mask_type=PADDING, sources=3, eps=0.1)
        yield encoder_call("fused", op, dtype, draw, head_width=8, flags=(False, False))

    def limitations(self, op: Operator) -> Iterator[Limitation]:
        yield from super().limitations(op)
        reason = "the modules keep these from their fast path, and CUDA refuses odd heads with padding"
        yield Limitation("combinations", reason, part="empty operands, a finite float mask, odd padded heads")


MaskedSoftmax().declare(
    Aten("_masked_softmax", dtypes.FLOATS, of=(MULTI_HEAD,)),
    Aten("_masked_softmax_backward", dtypes.FLOATS, of=(MULTI_HEAD,)),
)
Split().declare(Aten("_transform_bias_rescale_qkv", dtypes.FLOATS, of=(MULTI_HEAD,)))
Layer().declare(
    Aten("_native_multi_head_attention", dtypes.FLOATS, of=(MULTI_HEAD,)),
    # In 16 bits, a bound that passes through both normalisations is wider than the result.
    Aten("_transformer_encoder_layer_fwd", (torch.float32, torch.float64)),
)
_MASKED = (SOFTMAX, SOFTMAX_BACKWARD, NATIVE, ENCODER)
leave_out(Limitation("outliers", MASKED_NAN), *_MASKED)
leave_out(
    Limitation("combinations", "kernels give NaN or zeros for it", part="a line that is all masked"), *_MASKED
)
leave_out(
    Limitation(
        "combinations",
        "CUDA's kernel reads them as contiguous, which its callers make them",
        part="views of scores, their gradient, or the joint projection and its bias",
    ),
    SPLIT,
    *_MASKED,
)
