"""Grouped products, as in a mixture of experts.

A 3-D operand has a matrix for each group. A 2-D one is cut at `offs`, along its dimension that is *ragged*.
"""

import math
from collections.abc import Iterator, Sequence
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
    leave_out,
)
from torchstone.operators.products.aligned_matrices import BY_COLUMN, BY_ROW, Aligned
from torchstone.operators.products.product_kernel_calls import SINGLE_AND_HALVES
from torchstone.operators.products.product_operands import MOST_NARROW_TERMS, factors, small_integers

GROUPED, SCALED, SCALED_V2 = "aten._grouped_mm", "aten._scaled_grouped_mm", "aten._scaled_grouped_mm_v2"
#: By the operands' ranks, the size that differs between groups.
RAGGED = {"2x3": "m", "2x2": "k", "3x2": "n", "3x3": ""}
_ROWWISE, _NO_SWIZZLE = 1, 0


def _shapes(ragged: str, sizes: dict[str, int], lengths: Sequence[int], spare: int) -> list[Shape]:
    sizes = sizes | {ragged: sum(lengths) + spare}
    batch = (len(lengths),)
    return [
        (*(() if ragged in word else batch), *(sizes[x] for x in word)) for word in (["m", "k"], ["k", "n"])
    ]


def _scales(draw: Draw, x: Array, dim: int, copies: int, size: float) -> Array:
    return draw.ordinary((*x.shape[:-2], copies * x.shape[dim]), torch.float32, size / 2, size * 2)


def grouped_call(
    op: Operator,
    dtype: torch.dtype,
    draw: Draw,
    ragged: str,
    sizes: dict[str, int],
    lengths: Sequence[int],
    *,
    label: str = "",
    orders: Sequence[Aligned] = (BY_ROW, BY_COLUMN),
    spare: int = 0,
    **options: Any,
) -> Call:
    """The groups have these `lengths` of the ragged size, and so many `spare` lines follow the last."""
    shapes, count = _shapes(ragged, sizes, lengths, spare), max(1, *lengths) if ragged == "k" else sizes["k"]
    offs = array(np.cumsum(lengths), torch.int32) if ragged else None
    if op.name == GROUPED:
        a, b = factors(draw, dtype, count, shapes)
        return Call(label, orders[0](a), orders[1](b), offs, **options)
    a = orders[0](small_integers(draw, shapes[0], dtype))
    b = orders[1](small_integers(draw, shapes[1], dtype, MOST_NARROW_TERMS / count))
    copies = len(lengths) if ragged == "k" else 1
    scale_a, scale_b = _scales(draw, a, -2, copies, 1 / math.sqrt(count)), _scales(draw, b, -1, copies, 1)
    if op.name == SCALED:
        return Call(label, a, b, scale_a, scale_b, offs, **options)
    recipe = [_ROWWISE], [_NO_SWIZZLE]
    return Call(label, a, b, [scale_a], *recipe, [scale_b], *recipe, offs, **options)


class Grouped(AtenFamily):
    def traits(self) -> Traits:
        return Traits(layout_sensitive=True)

    def limitations(self, op: Operator) -> Iterator[Limitation]:
        yield from super().limitations(op)
        yield Limitation("layouts", "the kernels take only aligned rows or columns, which the space has")
        yield Limitation("combinations", "every kernel refuses them", part="a bias; another dtype of result")
        yield Limitation(
            "combinations",
            "CUDA asserts on the device",
            part="unaligned groups; groups of no terms, except in the layout of a weight's gradient",
        )

    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        for label, ragged in RAGGED.items():
            lengths = (32, 16, 48) if ragged == "k" else (32, 0, 48)
            yield grouped_call(op, dtype, draw, ragged, {"m": 16, "k": 48, "n": 32}, lengths, label=label)

    def sizes(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        tokens = (16, 0, 144, 32, 0, 0, 16, 48)
        yield grouped_call(op, dtype, draw, "m", {"k": 1024, "n": 256}, tokens, label="experts")


_FLOAT8 = (torch.float8_e4m3fn,)
Grouped().declare(
    Aten("_grouped_mm", SINGLE_AND_HALVES, in_models=True),
    Aten("_scaled_grouped_mm", _FLOAT8, on_cpu=False, cuda_majors=(9,), in_models=True),
    Aten("_scaled_grouped_mm_v2", _FLOAT8, on_cpu=False, cuda_majors=(9,)),
)
leave_out(Limitation("sizes", SAVES_TIME, except_in=[torch.bfloat16]), GROUPED)
leave_out(
    Limitation("combinations", "their layout is that of one optional library", part="scales by block"),
    SCALED,
    SCALED_V2,
)
