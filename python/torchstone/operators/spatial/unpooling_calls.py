"""The operators that put values back where max pooling found them."""

import math
from typing import Any

import numpy as np
import torch

from torchstone.operators import (
    DENSE,
    Array,
    Call,
    Calls,
    Draw,
    Operator,
    Shape,
    array,
    calls,
    old_describe,
    with_special_values,
)
from torchstone.operators.spatial.geometry import OUTSIDE, per_dim, sliding, taps_of
from torchstone.operators.spatial.spatial_shapes import PLANES, last, named, rank_of, size_series

_UNPOOL = named("max_unpool")
_BACKWARD = "max_pool2d_with_indices_backward"
_TILES = {"kernel_size": (1, 1, 2)}


def _indices(shape: Shape, rank: int, draw: Draw, **geometry: Any) -> Array:
    """What pooling a tensor of this shape could return: any position in each window."""
    taps = taps_of(sliding(shape[-rank:], **geometry))
    scores = draw.rng("indices", shape).random((*shape[:-rank], *taps.shape)) - (taps == OUTSIDE)
    chosen = np.take_along_axis(np.broadcast_to(taps, scores.shape), scores.argmax(-1)[..., None], -1)
    return array(chosen[..., 0], torch.int64)


def _unpool(op: Operator, dtype: torch.dtype, draw: Draw, label: str, shape: Shape, **geometry: Any) -> Call:
    """`shape` is that of the result."""
    rank = rank_of(op)
    geometry = last(rank, **geometry)
    indices = _indices(shape, rank, draw, **geometry)
    return Call(label, draw.ordinary(indices.shape, dtype), indices, output_size=shape[-rank:], **geometry)


def _with_dense_indices(call: Call) -> Call:
    """Autograd's own formula, which no backend can replace, refuses indices that it cannot flatten."""

    def pin(x: Any) -> Any:
        return x.laid_out(DENSE) if isinstance(x, Array) and x.dtype == torch.int64 and not x.batched else x

    return call.mapped("", pin)


old_describe(*_UNPOOL, _BACKWARD, differentiated=_with_dense_indices)


@calls("typical", *_UNPOOL)
def typical(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    rank = rank_of(op)
    geometry = {"kernel_size": (2, 2, 3), "stride": (2, 3, 4), "padding": (1, 0, 1)}
    yield _unpool(op, dtype, draw, "general", (2, 3, *PLANES[rank]), **geometry)
    yield Call("default-size", *_unpool(op, dtype, draw, "", (3, *(4, 6, 8)[-rank:]), kernel_size=2).args, 2)


@calls("values", *_UNPOOL)
def values(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    call = _unpool(op, dtype, draw, "x", (2, 3, *PLANES[rank_of(op)]), **_TILES)
    yield from with_special_values(call, draw, ("zero", "subnormal", "max", "inf", "nan"))
    # Equal values at one index are written once, not added.
    indices = draw.indices(call.args[1].shape, 5)
    yield Call("duplicates", array(indices.data + 1, dtype), array(indices.data, torch.int64), **call.kwargs)


@calls("sizes", *_UNPOOL)
def sizes(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    if op.full_name != op.name:  # the variant differs only in OpInfo's samples
        yield _unpool(op, dtype, draw, "single", (1, 1, *(1, 1, 2)[-rank_of(op) :]), **_TILES)
        return
    for label, shape in size_series(rank_of(op), dtype):
        yield _unpool(op, dtype, draw, label, shape, kernel_size=(1, 1, 2), stride=(1, 1, 2))


@calls("errors", *_UNPOOL)
def errors(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    rank = rank_of(op)
    x, indices = _unpool(op, dtype, draw, "", (2, 3, *(4,) * rank), kernel_size=2).args
    yield Call("index-dtype", x, array(indices.data, torch.int32), 2)
    yield Call("index-shape", x, indices.with_values(indices.data[..., :1]), 2)
    yield Call("output-too-large", x, indices, 2, output_size=(7,) * rank)


@calls("bounds", *_UNPOOL)
def bounds(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    plane = (4,) * rank_of(op)
    x, indices = _unpool(op, dtype, draw, "", (2, 3, *plane), kernel_size=2).args
    for label, index in (("past-end", math.prod(plane)), ("negative", -1)):
        wrong = indices.data.copy()
        wrong[0, 1].flat[0] = index  # in an inner plane, so that a kernel with no check stays in its tensor
        yield Call(label, x, indices.with_values(wrong), 2)


@calls("batched", *_UNPOOL)
def batched(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    call = _unpool(op, dtype, draw, "rows", (3, 2, *PLANES[rank_of(op)]), **_TILES)
    yield Call("rows", *(operand.as_batch() for operand in call.args), **call.kwargs)


def _backward(
    label: str,
    x: Array,
    draw: Draw,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    *,
    overlaps: bool = True,
) -> Call:
    """Where windows overlap, the gradient is whole numbers, so that any sum of them is exact."""
    sizes = [list(per_dim(value, 2)) for value in (kernel_size, stride or kernel_size, padding, dilation)]
    geometry = dict(zip(("kernel_size", "stride", "padding", "dilation"), sizes, strict=True))
    indices = _indices(x.shape, 2, draw, ceil_mode=ceil_mode, **geometry)
    gradient = (draw.integers if overlaps else draw.ordinary)(indices.shape, x.dtype)
    return Call(label, gradient, x, *sizes, ceil_mode, indices)


def _native_sample(call: Call) -> Call | None:
    """OpInfo pools first and passes a gradient of ones. Its samples come in pairs that differ in nothing."""
    geometry = dict(call.kwargs)
    return (
        _backward(call.label, call.args[0], Draw(call.label), **geometry)
        if geometry.pop("return_indices")
        else None
    )


old_describe(
    _BACKWARD, function=torch.ops.aten.max_pool2d_with_indices_backward.default, adapt_sample=_native_sample
)


@calls("typical", _BACKWARD)
def typical_backward(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    x = draw.ordinary((2, 3, *PLANES[2]), dtype)
    yield _backward("general", x, draw, (2, 3), (3, 2), (0, 1), (1, 2), ceil_mode=True)
    yield _backward("overlapping", x, draw, 3, 1, 1)
    yield _backward("tiled", x, draw, 2, overlaps=False)


@calls("values", _BACKWARD)
def backward_values(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    call = _backward("x", draw.ordinary((2, 3, *PLANES[2]), dtype), draw, 3, 2, 1)
    yield from with_special_values(call, draw, ("inf", "nan"))


@calls("sizes", _BACKWARD)
def backward_sizes(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    for label, shape in size_series(2, dtype):
        yield _backward(label, draw.ordinary(shape, dtype), draw, (2, 3), 2, 1)


@calls("batched", _BACKWARD)
def batched_backward(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    call = _backward("rows", draw.ordinary((3, 2, *PLANES[2]), dtype), draw, 3, 2, 1)
    yield call.mapped("", lambda x: x.as_batch() if isinstance(x, Array) else x)
