"""Convolutions, transposed convolutions and `unfold`."""

from typing import Any

import numpy as np
import torch

from torchstone.operators import (
    TAILS,
    Array,
    Call,
    Calls,
    Draw,
    Operator,
    Shape,
    array,
    calls,
    dtypes,
    with_special_values,
)
from torchstone.operators.spatial.spatial_shapes import (
    PLANES,
    each_dim,
    last,
    named,
    pick,
    rank_of,
    size_series,
)

_FORWARD, _TRANSPOSED = named("conv"), named("conv_transpose")
_ALL = (*_FORWARD, *_TRANSPOSED)
_UNFOLD = "nn.functional.unfold"


class _Convolutions:
    """Makes calls of one operator from shapes; by default on whole numbers, whose sums are exact."""

    def __init__(self, op: Operator, dtype: torch.dtype, draw: Draw, *, whole: bool = True) -> None:
        self.rank, self.transposed = rank_of(op), op.name in _TRANSPOSED
        self._dtype, self._values = dtype, draw.integers if whole else draw.ordinary

    def __call__(
        self, label: str, shape: Shape, outputs: int, kernel: Shape, *, bias: bool = True, **options: Any
    ) -> Call:
        inputs, groups = shape[-self.rank - 1], options.get("groups", 1)
        channels = (inputs, outputs // groups) if self.transposed else (outputs, inputs // groups)
        shapes = [shape, (*channels, *kernel[-self.rank :]), *[(outputs,)] * bias]
        if not self.transposed:
            options.pop("output_padding", None)
        return Call(
            label, *(self._values(size, self._dtype) for size in shapes), **last(self.rank, **options)
        )


@calls("typical", *_ALL)
def typical(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    make = _Convolutions(op, dtype, draw, whole=False)
    plane = {1: (23,), 2: (5, 7), 3: (3, 4, 5)}[make.rank]
    geometry: dict[str, Any] = {"stride": (1, 3, 2), "padding": (1, 1, 2), "output_padding": (0, 2, 1)}
    yield make("general", (2, 4, *plane), 6, (2, 2, 3), dilation=(2, 1, 2), groups=2, **geometry)
    yield make("plain", (2, 3, *plane), 5, (3, 3, 3), bias=False, padding=1)
    yield make("pointwise", (2, 5, *plane), 3, (1, 1, 1))
    yield make("depthwise", (2, 3, *plane), 6, (2, 3, 3), groups=3, **geometry)
    if not make.transposed:
        yield make("same", (3, *plane), 2, (2, 3, 4), padding="same", dilation=(1, 2, 1))


@calls("values", *_ALL)
def values(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    make = _Convolutions(op, dtype, draw)
    call = make("x", (2, 3, *PLANES[make.rank]), 4, (2, 2, 3), padding=1)
    x, weight, bias = call.args
    if not dtypes.is_inexact(dtype):
        for name, bits in (("past-2^24", 13), ("past-2^53", 28)):
            wide = (draw.integers(operand.shape, dtype, -(2**bits), 2**bits) for operand in call.args)
            yield Call(name, *wide, padding=1)
        return
    for position, operand in enumerate(call.args):
        for name, value in (("nan", np.nan), ("inf", np.inf)):
            spoilt = draw.sprinkled(operand, [value], share=0)
            yield Call(f"{position}={name}", *(spoilt if a is operand else a for a in call.args), padding=1)
    yield Call("zero-weight", x, weight.with_values(0 * weight.data), bias)
    # Neither factor fits float16 in a wider dtype, but their product does.
    scale = 2.0 ** (8 if dtypes.real_of(dtype) == torch.float16 else 40)
    yield Call("scaled", x.with_values(x.data * scale), weight.with_values(weight.data / scale), bias)
    # A sum of ones stops growing in 16 bits.
    ones = make("ones", (1, 4099, *(2,) * make.rank), 2, (1, 1, 1), bias=False)
    yield ones.mapped("", lambda a: a.with_values(np.ones(a.shape)) if isinstance(a, Array) else a)
    rough = _Convolutions(op, dtype, draw, whole=False)
    yield rough("two-terms", (2, 2, *PLANES[make.rank]), 3, (1, 1, 1), bias=False)
    yield rough("many-terms", (1, 67, *(3,) * make.rank), 5, (3, 3, 3), bias=False, padding=1)


@calls("sizes", *_ALL)
def sizes(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    make = _Convolutions(op, dtype, draw)
    small = (3,) * make.rank
    geometries: list[tuple[Shape, dict[str, Any]]] = [
        ((1, 3, 3), {"padding": (0, 1, 1)}),
        ((2, 2, 3), {"stride": (1, 1, 2), "padding": (0, 0, 1)}),
        ((1, 1, 1), {}),
    ]
    for label, shape in size_series(make.rank, dtype):
        large = np.prod(shape) > 2**14
        kernel, options = ((1, 1, 2), {}) if large else pick(geometries, label, dtype)
        yield make(label, shape, 1 if large else 3, kernel, **options)
    for count in (*TAILS[2::2], 32, 128, 257):
        kernel, options = pick(geometries, f"outputs={count}", dtype)
        yield make(f"outputs={count}", (2, 3, *small), count, kernel, **options)
        yield make(f"depthwise={count}", (1, count, *small), count, kernel, groups=count, **options)
    yield make("aligned", (2, 32, *(2, 8, 8)[-make.rank :]), 16, (1, 3, 3), padding=(0, 1, 1))
    yield make("single", (1, 1, *(1,) * make.rank), 1, (1, 1, 1))
    yield make("kernel-fills-plane", (2, 3, *small), 2, small)
    yield make("kernel-past-plane", (2, 3, *small), 2, (5, 5, 5), padding=2)
    for width in (7, 33, 257):
        yield make(f"kernel={width}", (1, 2, *small[1:], width + 4), 2, (1, 2, width))


@calls("arguments", *_ALL)
def arguments(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    make = _Convolutions(op, dtype, draw)
    rank = make.rank
    for index in range(24):
        rng = draw.rng("geometry", index)
        kernel, stride = each_dim(rng, rank, 1, 6 - rank), each_dim(rng, rank, 1, 1 + index % 3)
        dilation = each_dim(rng, rank, 1, 3 if index % 2 else 1)
        groups, inputs, outputs = each_dim(rng, 3, 1, 3)
        padding = each_dim(rng, rank, 0, 3 if rank < 3 else 1)
        least = (
            2 * np.array(padding) + 1
            if make.transposed
            else np.multiply(dilation, np.subtract(kernel, 1)) + 1
        )
        shape = (*[2][: index % 4], groups * inputs, *each_dim(rng, rank, least, least + 5 - rank))
        yield make(
            f"geometry-{index}", shape, groups * outputs, kernel, bias=index % 5 > 0, stride=stride,
            padding=padding, dilation=dilation, groups=groups,
            output_padding=each_dim(rng, rank, 0, np.subtract(stride, 1)),
        )  # fmt: skip
    shape = (2, 4, *PLANES[rank])
    yield make("scalars", shape, 2, (2, 2, 2), stride=2, padding=1, dilation=2, output_padding=1)
    if make.transposed:
        yield make("output_padding-below-dilation", shape, 2, (2, 2, 2), dilation=3, output_padding=2)
        return
    yield make("valid", shape, 2, (2, 3, 2), padding="valid", stride=2)
    yield make("stride-past-plane", shape, 2, (2, 2, 2), stride=50)
    for width in (2, 3, 4):
        yield make(f"same-{width}", shape, 2, (2, 2, width), padding="same", dilation=(1, 1, 3), groups=2)


@calls("errors", *_ALL)
def errors(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    make = _Convolutions(op, dtype, draw)
    shape, kernel = (2, 4, *(4,) * make.rank), (3, 3, 3)
    x, weight, bias = make("valid", shape, 6, kernel).args
    for name, value in (("stride", 0), ("padding", -1), ("dilation", 0), ("groups", 0), ("groups", 3)):
        yield Call(f"{name}={value}", x, weight, bias, **{name: value})
    yield Call("channels", draw.ordinary((2, 5, *shape[2:]), dtype), weight)
    yield Call("bias-length", x, weight, draw.ordinary(5, dtype))
    yield Call("input-rank", draw.ordinary((2, *shape), dtype), weight)
    yield Call("weight-dtype", x, array(weight.data, torch.float16))
    yield Call("too-many-strides", x, weight, stride=(1,) * (make.rank + 2))
    if make.transposed:
        yield make("output_padding", shape, 6, kernel, stride=2, output_padding=2)
        yield make("output-too-small", shape, 6, kernel, padding=4)
    else:
        yield make("output-too-small", shape, 6, (3, 3, 5))
        yield make("dilated-too-far", shape, 6, kernel, dilation=2)
        yield make("same-with-stride", shape, 6, kernel, padding="same", stride=2)


@calls("batched", *_ALL)
def batched(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    make = _Convolutions(op, dtype, draw)
    x, *rest = make("rows", (3, 2, *(3, 5, 7)[-make.rank :]), 3, (1, 2, 3)).args
    yield Call("rows", x.as_batch(), *rest)


_PATCHES = {"kernel_size": (2, 3), "dilation": (2, 1), "padding": (1, 2), "stride": (3, 2)}


@calls("typical", _UNFOLD)
def typical_unfold(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    yield Call("general", draw.ordinary((2, 3, *PLANES[2]), dtype), **_PATCHES)
    yield Call("unbatched", draw.ordinary((3, 5, 7), dtype), 3)


@calls("values", _UNFOLD)
def unfold_values(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    call = Call("x", draw.ordinary((2, 3, *PLANES[2]), dtype), **_PATCHES)
    yield from with_special_values(call, draw, ("true", "zero", "subnormal", "max", "inf", "nan"))


@calls("sizes", _UNFOLD)
def unfold_sizes(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    for label, shape in size_series(2, dtype):
        yield Call(label, draw.ordinary(shape, dtype), **_PATCHES)


@calls("errors", _UNFOLD)
def unfold_errors(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    x = draw.ordinary((2, 3, 4, 5), dtype)
    for name, value in (
        ("kernel_size", 0),
        ("kernel_size", 5),
        ("stride", 0),
        ("dilation", 0),
        ("padding", -1),
    ):
        yield Call(f"{name}={value}", x, **{"kernel_size": 2, name: value})
    yield Call("rank", draw.ordinary((4, 5), dtype), 2)


@calls("batched", _UNFOLD)
def batched_unfold(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    yield Call("rows", draw.ordinary((3, 2, *PLANES[2]), dtype).as_batch(), **_PATCHES)
