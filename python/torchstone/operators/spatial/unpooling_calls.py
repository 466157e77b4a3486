"""The operators that put values back where max pooling found them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from torchstone.operators import (
    DENSE,
    Array,
    Call,
    Calls,
    Draw,
    Limitation,
    Operator,
    Shape,
    Traits,
    array,
    with_special_values,
)
from torchstone.operators.spatial.geometry import OUTSIDE, per_dim, sliding, taps_of
from torchstone.operators.spatial.spatial_family import PLANES, SAME_KERNEL, Spatial, size_series

_TILES = {"kernel_size": (1, 1, 2)}
_STRIDED_INDICES = Limitation("gradients", "autograd refuses it on every device", part="strided indices")


def pooled_indices(shape: Shape, rank: int, draw: Draw, *arguments: Any, **geometry: Any) -> Array:
    """What pooling a tensor of this shape could return: any position in each window."""
    taps = taps_of(sliding(shape[-rank:], *arguments, **geometry))
    scores = draw.rng("indices", shape).random((*shape[:-rank], *taps.shape)) - (taps == OUTSIDE)
    chosen = np.take_along_axis(np.broadcast_to(taps, scores.shape), scores.argmax(-1)[..., None], -1)
    return array(chosen[..., 0], torch.int64)


def _with_dense_indices(call: Call) -> Call:
    """Autograd's own formula, which no backend can replace, refuses indices that it cannot flatten."""
    indices = [x for x in call.operands if x.dtype == torch.int64 and not x.batched]
    return call.mapped("", lambda x: x.laid_out(DENSE) if x in indices else x)


class Unpooling(Spatial):
    def traits(self) -> Traits:
        return Traits(differentiated=_with_dense_indices)

    def limitations(self, op: Operator) -> Iterator[Limitation]:
        if op.full_name == op.name:
            yield from super().limitations(op)
        else:
            yield Limitation("sizes", SAME_KERNEL, part="all shapes but one")
        yield Limitation("values", "the result is open", part="different values at one index")
        yield _STRIDED_INDICES

    def call(self, label: str, shape: Shape, dtype: torch.dtype, draw: Draw, **geometry: Any) -> Call:
        """`shape` is that of the result."""
        geometry, plane = self.for_rank(geometry), shape[-self.rank :]
        indices = pooled_indices(shape, self.rank, draw, **geometry)
        return Call(label, draw.ordinary(indices.shape, dtype), indices, output_size=plane, **geometry)

    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        geometry = {"kernel_size": (2, 2, 3), "stride": (2, 3, 4), "padding": (1, 0, 1)}
        yield self.call("general", (2, 3, *PLANES[self.rank]), dtype, draw, **geometry)
        x, indices = self.call("", (3, *(4, 6, 8)[-self.rank :]), dtype, draw, kernel_size=2).args
        yield Call("default-size", x, indices, 2)

    def values(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        call = self.call("x", (2, 3, *PLANES[self.rank]), dtype, draw, **_TILES)
        yield from with_special_values(call, draw, ("zero", "subnormal", "max", "inf", "nan"))
        # Equal values at one index are written once, not added.
        indices = draw.indices(call.args[1].shape, 5).data
        yield Call("duplicates", array(indices + 1, dtype), array(indices, torch.int64), **call.kwargs)

    def sizes(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        if op.full_name != op.name:  # the variant differs only in OpInfo's samples
            yield self.call("single", (1, 1, *(1, 1, 2)[-self.rank :]), dtype, draw, **_TILES)
            return
        for label, shape in size_series(self.rank, dtype):
            yield self.call(label, shape, dtype, draw, **_TILES, stride=(1, 1, 2))

    def errors(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        x, indices = self.call("", (2, 3, *(4,) * self.rank), dtype, draw, kernel_size=2).args
        yield Call("index-dtype", x, array(indices.data, torch.int32), 2)
        yield Call("index-shape", x, indices.with_values(indices.data[..., :1]), 2)
        yield Call("output-too-large", x, indices, 2, output_size=(7,) * self.rank)

    def bounds(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        x, indices = self.call("", (2, 3, *(4,) * self.rank), dtype, draw, kernel_size=2).args
        for label, index in (("past-end", 4**self.rank), ("negative", -1)):
            wrong = indices.data.copy()
            wrong[0, 1].flat[0] = index  # in an inner plane, so that an unchecked write stays in the tensor
            yield Call(label, x, indices.with_values(wrong), 2)

    def batched(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        call = self.call("rows", (3, 2, *PLANES[self.rank]), dtype, draw, **_TILES)
        yield Call("rows", *(operand.as_batch() for operand in call.args), **call.kwargs)


def backward_call(
    label: str,
    x: Array,
    draw: Draw,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    overlaps: bool = True,
) -> Call:
    """Where windows overlap, the gradient is whole numbers, so that any sum of them is exact."""
    geometry = [list(per_dim(value, 2)) for value in (kernel_size, stride or kernel_size, padding, dilation)]
    indices = pooled_indices(x.shape, 2, draw, *geometry, ceil_mode)
    gradient = (draw.integers if overlaps else draw.ordinary)(indices.shape, x.dtype)
    return Call(label, gradient, x, *geometry, ceil_mode, indices)


def _native_sample(call: Call) -> Call | None:
    """OpInfo pools first and passes a gradient of ones. Its samples come in pairs that differ in nothing."""
    if not call.kwargs["return_indices"]:
        return None
    return backward_call(call.label, call.args[0], Draw(call.label), **call.without("return_indices").kwargs)


class MaxPoolBackward(Spatial):
    def traits(self) -> Traits:
        function = torch.ops.aten.max_pool2d_with_indices_backward.default
        return Traits(function=function, adapt_sample=_native_sample, differentiated=_with_dense_indices)

    def limitations(self, op: Operator) -> Iterator[Limitation]:
        yield from super().limitations(op)
        yield Limitation("samples", "each has a twin that is kept", part="those without `return_indices`")
        yield _STRIDED_INDICES

    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        x = draw.ordinary((2, 3, *PLANES[2]), dtype)
        yield backward_call("general", x, draw, (2, 3), (3, 2), (0, 1), (1, 2), ceil_mode=True)
        yield backward_call("overlapping", x, draw, 3, 1, 1)
        yield backward_call("tiled", x, draw, 2, overlaps=False)

    def values(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        call = backward_call("x", draw.ordinary((2, 3, *PLANES[2]), dtype), draw, 3, 2, 1)
        yield from with_special_values(call, draw, ("inf", "nan"))

    def sizes(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        for label, shape in size_series(2, dtype):
            yield backward_call(label, draw.ordinary(shape, dtype), draw, (2, 3), 2, 1)

    def errors(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        gradient, x, *geometry, indices = backward_call("", draw.ordinary((2, 3, 4, 6), dtype), draw, 2).args
        yield Call("gradient-shape", gradient.with_values(gradient.data[..., 1:]), x, *geometry, indices)
        yield Call("gradient-dtype", array(gradient.data, torch.int32), x, *geometry, indices)
        yield Call("index-shape", gradient, x, *geometry, indices.with_values(indices.data[..., 1:]))
        yield Call("three-kernel-sizes", gradient, x, [2, 2, 2], *geometry[1:], indices)

    def batched(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        call = backward_call("rows", draw.ordinary((3, 2, *PLANES[2]), dtype), draw, 3, 2, 1)
        yield call.mapped("", lambda x: x.as_batch() if isinstance(x, Array) else x)


for _rank in (1, 2, 3):
    Unpooling(_rank).register(f"nn.functional.max_unpool{_rank}d")
MaxPoolBackward(2).register("max_pool2d_with_indices_backward")
