"""Scaled products of 8-bit matrices, within what CUDA takes: sizes in sixteens, and a column-major `b`."""

from collections.abc import Iterator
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
    Traits,
    array,
    layouts,
    leave_out,
    special_values,
)


def _call(op: Operator, label: str, draw: Draw, a: Array, b: Array, **options: Any) -> Call:
    b, rowwise = b.laid_out(layouts.TRANSPOSED), options.get("rowwise", False)
    bias, out_dtype = options.get("bias"), options.get("out_dtype", torch.bfloat16)
    shapes = ((a.shape[0], 1), (1, b.shape[1])) if rowwise else ((1,), (1,))
    scales = [draw.ordinary(shape, torch.float32, 0.25, 2) for shape in shapes]
    scales = [x.with_values(x.data * by) for x, by in zip(scales, options.get("gains", (1, 1)), strict=True)]
    if op.name == "torch._scaled_mm":
        return Call(label, a, b, *scales, bias=bias, out_dtype=out_dtype)
    recipe, swizzle = [int(rowwise)], [0]
    return Call(label, a, b, scales[:1], recipe, swizzle, scales[1:], recipe, swizzle, bias, out_dtype)


def _whole(draw: Draw, dtype: torch.dtype, m: int, n: int, k: int) -> tuple[Array, Array]:
    return draw.integers((m, k), dtype, -2, 2), draw.integers((k, n), dtype, -2, 2)


class ScaledMm(Family):
    def traits(self) -> Traits:
        return Traits(layout_sensitive=True)

    def limitations(self, op: Operator) -> Iterator[Limitation]:
        yield Limitation("huge", "the CPU's kernel would make several float32 copies of 8 GB each")
        yield Limitation(
            "arguments", "8-bit results in other formats are not portable", except_in=[torch.float8_e4m3fn]
        )
        yield Limitation("layouts", "CUDA refuses them")
        yield Limitation("sizes", "CUDA refuses them", part="widths that are no multiple of 16")

    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        bias = draw.ordinary(32, torch.bfloat16)
        yield _call(op, "bias", draw, *_whole(draw, dtype, 7, 32, 48), bias=bias)
        yield _call(op, "rowwise", draw, *_whole(draw, dtype, 7, 32, 48), rowwise=True)
        fractions = draw.ordinary((7, 16), dtype), draw.ordinary((16, 32), dtype)
        yield _call(op, "float32", draw, *fractions, out_dtype=torch.float32)

    def values(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        """A special value is the only term of its sums, so that no larger one hides it."""
        classes, whole = special_values(dtype), draw.integers((16, 16), dtype, 1, 2)
        for name in filter(classes.__contains__, ("subnormal", "tiny", "one", "max", "inf", "nan")):
            special = array(np.diag(np.resize([*classes[name], 1], 16)), dtype)
            yield _call(op, f"0={name}", draw, special, whole, out_dtype=torch.float32)
            yield _call(op, f"1={name}", draw, whole, special, out_dtype=torch.float32)
        gains = {"zero": (0, 1), "negative": (1, -1), "apart": (2.0**-40, 2.0**40), "small": (2.0**-30,) * 2}
        for name, pair in gains.items():
            yield _call(op, f"scales={name}", draw, *_whole(draw, dtype, 7, 32, 48), gains=pair)
        a, b = (array(np.full(shape, 128), dtype) for shape in ((7, 16), (16, 32)))
        yield _call(op, "sums-past-float16", draw, a, b, gains=(2.0**-7, 2.0**-7), out_dtype=torch.float16)

    def batched(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        a, b = _whole(draw, dtype, 7, 16, 32)
        yield _call(op, "rows", draw, a.as_batch(), b, bias=draw.ordinary(16, torch.bfloat16))

    def sizes(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        shapes = ((1, 16, 16), (33, 48, 80), (129, 144, 272), (4097, 16, 16), (3, 4112, 16), (3, 16, 1040))
        for m, n, k in shapes:
            yield _call(op, f"{m}x{n}x{k}", draw, *_whole(draw, dtype, m, n, k), out_dtype=torch.float32)

    def arguments(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        """An 8-bit result within its range, which the scales of OpInfo's samples always take it out of."""
        yield _call(op, "8-bit-result", draw, *_whole(draw, dtype, 7, 32, 48), out_dtype=dtype)

    def errors(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield _call(op, "inner-sizes", draw, draw.integers((3, 16), dtype), draw.integers((32, 16), dtype))


ScaledMm().register("torch._scaled_mm", "torch._scaled_mm_v2")
_REFUSED = "a bias in float32 or with a float32 result; scales by row with a float32 or 8-bit result"
leave_out(
    Limitation("combinations", "CUDA refuses them", part=_REFUSED), "torch._scaled_mm", "torch._scaled_mm_v2"
)
