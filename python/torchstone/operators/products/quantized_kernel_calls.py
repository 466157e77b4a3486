"""Products of int8 matrices, and of floating-point rows with weights of 8 or 4 bits."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from torchstone.operators import (
    SAVES_TIME,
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
    describe,
    layouts,
    leave_out,
    terms,
    tiled,
)
from torchstone.operators.products.product_kernel_calls import SINGLE_AND_HALVES

#: The inner size and the columns of a language model's projection of keys.
_LAYER = 4096, 1024
#: Two products of these fit in int16, even after a kernel has made one factor unsigned.
SEVEN_BITS = -64, 63
INT4, INT4_ON_CPU = "aten._weight_int4pack_mm", "aten._weight_int4pack_mm_for_cpu"
INT4_WITH_ZEROS = "aten._weight_int4pack_mm_with_scales_and_zeros"


def any_integers(draw: Draw, shape: Shape, dtype: torch.dtype) -> Array:
    return tiled(shape, lambda shape: draw.any_integers(shape, dtype))


def between(draw: Draw, shape: Shape, dtype: torch.dtype, low: int, high: int) -> Array:
    return tiled(shape, lambda shape: draw.integers(shape, dtype, low, high))


def int_out(op: Operator, m: int, n: int) -> dict[str, Array]:
    """The keyword of `_int_mm.out`, which takes only a contiguous tensor of the result's shape."""
    stale = array(np.full((m, n), 77), torch.int32).laid_out(layouts.OFFSET)
    return {"out": stale.as_written()} if op.name.endswith(".out") else {}


class IntMm(AtenFamily):
    def traits(self) -> Traits:
        return Traits(layout_sensitive=True)

    def _call(self, op: Operator, draw: Draw, m: int, k: int, n: int) -> Call:
        a, b = (between(draw, shape, torch.int8, *SEVEN_BITS) for shape in ((m, k), (k, n)))
        return Call(f"{m}x{k}x{n}", a, b.laid_out(layouts.TRANSPOSED), **int_out(op, m, n))

    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield self._call(op, draw, 19, 48, 24)

    def sizes(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield self._call(op, draw, 32, *_LAYER)


IntMm().declare(Aten("_int_mm", (torch.int8,), in_models=True), Aten("_int_mm.out", (torch.int8,)))
leave_out(
    Limitation("combinations", "the kernels refuse it", part="an out= that has gaps or another shape"),
    "aten._int_mm.out",
)


def _scales(draw: Draw, shape: Shape, dtype: torch.dtype, *, exact: bool) -> Array:
    """With `exact` ones no weight is rounded, so that a wrong one shows in a long sum."""
    if not exact:
        return draw.ordinary(shape, dtype, 0.02, 0.2)
    powers = draw.integers(shape, dtype, -4, -2)
    return powers.with_values(2.0**powers.data)


def int8_arguments(draw: Draw, dtype: torch.dtype, m: int, k: int, n: int, *, exact: bool) -> list[Any]:
    weight = any_integers(draw, (n, k), torch.int8)
    return [terms(draw, (m, k), dtype, k), weight, _scales(draw, (n,), dtype, exact=exact)]


def int4_arguments(
    op: Operator, draw: Draw, dtype: torch.dtype, sizes: Shape, *, group: int, inner_tiles: int, exact: bool
) -> list[Any]:
    m, k, n = sizes
    x, shape = terms(draw, (m, k), dtype, k), (k // group, n)
    scales = _scales(draw, shape, dtype, exact=exact)
    if op.name == INT4_WITH_ZEROS:
        zeros = draw.integers(shape, torch.int8, 0, 15)
        return [x, any_integers(draw, (n, k // 8), torch.int32), group, scales, zeros]
    if op.name == INT4_ON_CPU:
        weight = between(draw, (n, k), torch.int32, 0, 15)
    else:
        weight = any_integers(draw, (n, k // 2), torch.uint8)
    offsets = (
        draw.integers(shape, dtype, -8, 8).data / 16 if exact else draw.ordinary(shape, dtype, -0.5, 0.5).data
    )
    return [x, weight, inner_tiles, group, scales.with_values(np.stack([scales.data, offsets], -1))]


class QuantizedWeights(AtenFamily):
    def traits(self) -> Traits:
        return Traits(layout_sensitive=True)

    def limitations(self, op: Operator) -> Iterator[Limitation]:
        yield from super().limitations(op)
        yield Limitation("sizes", SAVES_TIME, except_in=[torch.bfloat16])
        yield Limitation("layouts", "the kernels refuse them, or take operands to be dense and aligned")

    def _call(self, op: Operator, dtype: torch.dtype, draw: Draw, sizes: Shape, *, exact: bool) -> Call:
        label = "x".join(map(str, sizes))
        if "int8" in op.name:
            return Call(label, *int8_arguments(draw, dtype, *sizes, exact=exact))
        group, inner_tiles = (128, 8) if sizes[1] % 128 == 0 else (32, 2)
        return Call(
            label, *int4_arguments(op, draw, dtype, sizes, group=group, inner_tiles=inner_tiles, exact=exact)
        )

    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield self._call(op, dtype, draw, (5, 96, 64), exact=False)
        yield self._call(op, dtype, draw, (1, 384, 32), exact=True)

    def sizes(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield self._call(op, dtype, draw, (1, *_LAYER), exact=True)


def _packed_product(x: Any, weight: Any, inner_tiles: int, group: int, scales: Any) -> Any:
    """Each byte of `weight` has two values, the first in its high half. XPU wants it in the low half."""
    if weight.device.type == "xpu":
        weight = weight << 4 | weight >> 4
    packed = torch.ops.aten._convert_weight_to_int4pack.default(weight, inner_tiles)
    return torch.ops.aten._weight_int4pack_mm.default(x, packed, group, scales)


def _packed_product_on_cpu(x: Any, weight: Any, inner_tiles: int, group: int, scales: Any) -> Any:
    packed = torch.ops.aten._convert_weight_to_int4pack_for_cpu.default(weight, inner_tiles)
    return torch.ops.aten._weight_int4pack_mm_for_cpu.default(x, packed, group, scales)


QuantizedWeights().declare(
    Aten("_weight_int8pack_mm", SINGLE_AND_HALVES, in_models=True),
    Aten(
        "_weight_int4pack_mm",
        SINGLE_AND_HALVES,
        on_cpu=False,
        cuda=(torch.bfloat16,),
        cuda_majors=range(8, 100),
        in_models=True,
    ),
    Aten("_weight_int4pack_mm_for_cpu", SINGLE_AND_HALVES, in_models=True),
    Aten("_weight_int4pack_mm_with_scales_and_zeros", SINGLE_AND_HALVES, on_cpu=False, cuda=()),
)
describe(Traits(function=_packed_product), INT4)
describe(Traits(function=_packed_product_on_cpu), INT4_ON_CPU)
leave_out(
    Limitation(
        "combinations",
        "MPS refuses them, and the CPU's bfloat16 kernel loads whole aligned vectors",
        part="inner sizes that are no multiple of 32",
    ),
    "aten._weight_int8pack_mm",
)
