"""Convolutions, transposed convolutions and `unfold`."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from torchstone.operators import (
    PLAIN,
    Call,
    Calls,
    Draw,
    Limitation,
    Operator,
    Shape,
    Traits,
    array,
    dtypes,
    sizes,
    with_special_values,
)
from torchstone.operators.spatial.spatial_family import (
    PLANES,
    Options,
    Spatial,
    pick,
    random_ints,
    size_series,
)

_PATCHES = {"kernel_size": (2, 3), "dilation": (2, 1), "padding": (1, 2), "stride": (3, 2)}
_ALL_PADDING = Limitation(
    "combinations",
    "the CPU's channels-last kernel crashes",
    part="widths at which every window lies in the padding",
)
_WIDE_DEPTHWISE = Limitation(
    "combinations",
    "its channels-last kernel may never return",
    part="on the CPU, padded depthwise kernels wider than 14",
    only_in=dtypes.HALVES,
)
_THIN_POINTWISE = Limitation(
    "combinations",
    "its channels-last kernel corrupts the heap",
    part="on the CPU, weight gradients of strided 1 by 1 kernels on under 16 channels, in other layouts",
)
NARROW_PLANES = Limitation(
    "combinations",
    "the CPU's kernels return uninitialised memory, and may crash",
    part="planes smaller than the kernel, or with fewer than three places for it in a row",
    only_in=[torch.bfloat16],
)


def _may_hang(call: Call) -> bool:
    """The CPU's 16-bit depthwise kernel for channels-last never returns from some wide, padded windows."""
    weight, options = call.origin.args[1], call.origin.kwargs
    is_depthwise = weight.shape[:2] == (options.get("groups", 1), 1) and len(weight.data) > 1
    is_padded = options.get("padding", "valid") != "valid"
    return weight.dtype in dtypes.HALVES and is_depthwise and is_padded and weight.shape[-1] > 14


def _may_overrun(call: Call) -> bool:
    """oneDNN's gradient of a strided, pointwise weight corrupts the heap for thin channels-last images."""
    (x, weight, *_), stride = call.origin.args, call.origin.kwargs.get("stride", 1)
    is_pointwise = weight.shape[2:] == (1, 1) and np.max(stride) > 1 and min(weight.shape[:2]) < 16
    is_laid_out = any(call.layout_of(y) is not PLAIN for y in (x, weight))
    return is_pointwise and is_laid_out and 1 in call.differentiated


class _CallMaker:
    """Makes calls from shapes; by default on whole numbers, whose sums are exact."""

    def __init__(self, family: "Convolution", dtype: torch.dtype, draw: Draw, *, whole: bool = True) -> None:
        self._family, self._dtype, self._values = family, dtype, draw.integers if whole else draw.ordinary

    def __call__(
        self, label: str, shape: Shape, outputs: int, kernel: Shape, *, bias: bool = True, **options: Any
    ) -> Call:
        family = self._family
        inputs, groups = shape[-family.rank - 1], options.get("groups", 1)
        channels = (inputs, outputs // groups) if family.transposed else (outputs, inputs // groups)
        shapes = [shape, (*channels, *kernel[-family.rank :])]
        if bias:
            shapes.append((outputs,))
        if not family.transposed:
            options.pop("output_padding", None)
        return Call(label, *(self._values(size, self._dtype) for size in shapes), **family.for_rank(options))


class Convolution(Spatial):
    def __init__(self, rank: int, *, transposed: bool = False) -> None:
        super().__init__(rank)
        self.transposed = transposed

    def traits(self) -> Traits:
        return Traits(fatal_on_cpu=lambda call: _may_hang(call) or _may_overrun(call))

    def limitations(self, op: Operator) -> Iterator[Limitation]:
        yield from (*super().limitations(op), NARROW_PLANES, _WIDE_DEPTHWISE, _THIN_POINTWISE, _ALL_PADDING)

    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        make = _CallMaker(self, dtype, draw, whole=False)
        plane = {1: (23,), 2: (5, 7), 3: (3, 4, 5)}[self.rank]
        geometry: Options = {"stride": (1, 3, 2), "padding": (1, 1, 2), "output_padding": (0, 2, 1)}
        yield make("general", (2, 4, *plane), 6, (2, 2, 3), dilation=(2, 1, 2), groups=2, **geometry)
        yield make("plain", (2, 3, *plane), 5, (3, 3, 3), bias=False, padding=1)
        yield make("pointwise", (2, 5, *plane), 3, (1, 1, 1))
        yield make("depthwise", (2, 3, *plane), 6, (2, 3, 3), groups=3, **geometry)
        if not self.transposed:
            yield make("same", (3, *plane), 2, (2, 3, 4), padding="same", dilation=(1, 2, 1))

    def values(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        make = _CallMaker(self, dtype, draw)
        operands = x, weight, bias = make("x", (2, 3, *PLANES[self.rank]), 4, (2, 2, 3)).args
        if not dtypes.is_inexact(dtype):
            for name, bits in (("past-2^24", 13), ("past-2^53", 28)):
                wide = (draw.integers(operand.shape, dtype, -(2**bits), 2**bits) for operand in operands)
                yield Call(name, *wide, padding=1)
            return
        for index, operand in enumerate(operands):
            for name in ("nan", "inf"):
                spoilt = draw.sprinkled(operand, [float(name)], share=0)
                yield Call(f"{index}={name}", *(spoilt if a is operand else a for a in operands), padding=1)
        yield Call("zero-weight", x, weight.with_values(0 * weight.data), bias)
        # Neither factor fits float16 in a wider dtype, but their product does.
        scale = 2.0 ** (8 if dtypes.real_of(dtype) == torch.float16 else 40)
        yield Call("scaled", x.with_values(x.data * scale), weight.with_values(weight.data / scale), bias)
        # A sum of ones stops growing in 16 bits.
        long = make("ones", (1, 4099, *(2,) * self.rank), 2, (1, 1, 1), bias=False)
        yield Call("ones", *(operand.with_values(np.ones(operand.shape)) for operand in long.args))
        rough = _CallMaker(self, dtype, draw, whole=False)
        yield rough("two-terms", (2, 2, *PLANES[self.rank]), 3, (1, 1, 1), bias=False)
        yield rough("many-terms", (1, 67, *(3,) * self.rank), 5, (3, 3, 3), bias=False, padding=1)

    def sizes(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        make, small = _CallMaker(self, dtype, draw), (3,) * self.rank
        geometries: list[tuple[Shape, Options]] = [
            ((1, 3, 3), {"padding": (0, 1, 1)}),
            ((2, 2, 3), {"stride": (1, 1, 2), "padding": (0, 0, 1)}),
            ((1, 1, 1), {}),
        ]
        for label, shape in size_series(self.rank, dtype):
            large = np.prod(shape) > 2**14
            kernel, options = ((1, 1, 2), {}) if large else pick(geometries, label, dtype)
            yield make(label, shape, 1 if large else 3, kernel, **options)
        for count in (*sizes.TAILS[2::2], 32, 128, 257):
            kernel, options = pick(geometries, f"outputs={count}", dtype)
            yield make(f"outputs={count}", (2, 3, *small), count, kernel, **options)
            yield make(f"depthwise={count}", (1, count, *small), count, kernel, groups=count, **options)
        yield make("aligned", (2, 32, *(2, 8, 8)[-self.rank :]), 16, (1, 3, 3), padding=(0, 1, 1))
        yield make("single", (1, 1, *(1,) * self.rank), 1, (1, 1, 1))
        yield make("kernel-fills-plane", (2, 3, *small), 2, small)
        yield make("kernel-past-plane", (2, 3, *small), 2, (5, 5, 5), padding=2)
        for width in (7, 33, 257):
            yield make(f"kernel={width}", (1, 2, *small[1:], width + 4), 2, (1, 2, width))

    def arguments(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        make, rank = _CallMaker(self, dtype, draw), self.rank
        for index in range(24):
            rng, batch = draw.rng("geometry", index), (2,) if index % 4 else ()
            kernel, stride = random_ints(rng, rank, 1, 6 - rank), random_ints(rng, rank, 1, 1 + index % 3)
            dilation = random_ints(rng, rank, 1, 3 if index % 2 else 1)
            groups, inputs, outputs = random_ints(rng, 3, 1, 3)
            padding = random_ints(rng, rank, 0, 3 if rank < 3 else 1)
            least = 1 + (2 * np.array(padding) if self.transposed else dilation * (np.array(kernel) - 1))
            shape = (*batch, groups * inputs, *random_ints(rng, rank, least, least + 5 - rank))
            options: Options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
            options["output_padding"] = random_ints(rng, rank, 0, np.array(stride) - 1)
            yield make(f"geometry-{index}", shape, groups * outputs, kernel, bias=index % 5 > 0, **options)
        shape = (2, 4, *PLANES[rank])
        yield make("scalars", shape, 2, (2, 2, 2), stride=2, padding=1, dilation=2, output_padding=1)
        if self.transposed:
            yield make("output_padding-below-dilation", shape, 2, (2, 2, 2), dilation=3, output_padding=2)
            return
        yield make("valid", shape, 2, (2, 3, 2), padding="valid", stride=2)
        yield make("stride-past-plane", shape, 2, (2, 2, 2), stride=50)
        for width in (2, 3, 4):
            yield make(f"same-{width}", shape, 2, (2, 2, width), padding="same", dilation=(1, 1, 3), groups=2)

    def errors(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        make, shape, kernel = _CallMaker(self, dtype, draw), (2, 4, *(4,) * self.rank), (3, 3, 3)
        x, weight, bias = make("valid", shape, 6, kernel).args
        for name, value in (("stride", 0), ("padding", -1), ("dilation", 0), ("groups", 0), ("groups", 3)):
            yield Call(f"{name}={value}", x, weight, bias, **{name: value})
        yield Call("channels", draw.ordinary((2, 5, *shape[2:]), dtype), weight)
        yield Call("bias-length", x, weight, draw.ordinary(5, dtype))
        yield Call("input-rank", draw.ordinary((2, *shape), dtype), weight)
        yield Call("weight-dtype", x, array(weight.data, torch.float16))
        yield Call("too-many-strides", x, weight, stride=(1,) * (self.rank + 2))
        if self.transposed:
            yield make("output_padding", shape, 6, kernel, stride=2, output_padding=2)
            yield make("output-too-small", shape, 6, kernel, padding=4)
        else:
            yield make("output-too-small", shape, 6, (3, 3, 5))
            yield make("dilated-too-far", shape, 6, kernel, dilation=2)
            yield make("same-with-stride", shape, 6, kernel, padding="same", stride=2)

    def batched(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        x, *rest = _CallMaker(self, dtype, draw)("rows", (3, 2, *(3, 5, 7)[-self.rank :]), 3, (1, 2, 3)).args
        yield Call("rows", x.as_batch(), *rest)


class Unfold(Spatial):
    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield Call("general", draw.ordinary((2, 3, *PLANES[2]), dtype), **_PATCHES)
        yield Call("unbatched", draw.ordinary((3, 5, 7), dtype), 3)

    def values(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        call = Call("x", draw.ordinary((2, 3, *PLANES[2]), dtype), **_PATCHES)
        yield from with_special_values(call, draw, ("true", "zero", "subnormal", "max", "inf", "nan"))

    def sizes(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        for label, shape in size_series(2, dtype):
            yield Call(label, draw.ordinary(shape, dtype), **_PATCHES)

    def errors(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        x = draw.ordinary((2, 3, 4, 5), dtype)
        for size in (0, 5):
            yield Call(f"kernel_size={size}", x, kernel_size=size)
        for name, value in (("stride", 0), ("dilation", 0), ("padding", -1)):
            yield Call(f"{name}={value}", x, kernel_size=2, **{name: value})
        yield Call("rank", draw.ordinary((4, 5), dtype), 2)

    def batched(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield Call("rows", draw.ordinary((3, 2, *PLANES[2]), dtype).as_batch(), **_PATCHES)


for _rank in (1, 2, 3):
    Convolution(_rank).register(f"nn.functional.conv{_rank}d")
    Convolution(_rank, transposed=True).register(f"nn.functional.conv_transpose{_rank}d")
Unfold(2).register("nn.functional.unfold")
