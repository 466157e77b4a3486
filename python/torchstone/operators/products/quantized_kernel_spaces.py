"""The spaces of integer and weight-only quantized products."""

import math
from typing import Any

import torch

from torchstone.operators import OFFSET, TRANSPOSED, Array, Call, Dim, Draw, Operator, Pick, dtypes, space
from torchstone.operators.products.aligned_matrices import Aligned, rounded_up
from torchstone.operators.products.product_operands import MOST_ROUNDED, product_cost
from torchstone.operators.products.quantized_kernel_calls import (
    INT4,
    INT4_ON_CPU,
    INT4_WITH_ZEROS,
    SEVEN_BITS,
    IntMm,
    between,
    int4_arguments,
    int8_arguments,
    int_out,
)

#: Sums of so many scaled int8 weights are still exact in float32.
_LONGEST = 16_384
_TILE = 32


def _cost(m: int, k: int, n: int) -> float:
    """Small calls are discounted, or the budget would leave them at one tile."""
    work = product_cost((m + n) * k, m * n, k)
    return max(work / 6, work - 60_000)


def _pick_layout(pick: Pick, factor: str, x: Array, first: str) -> Array:
    options = {
        "row": x,
        "column": x.laid_out(TRANSPOSED),
        "sliced-row": Aligned(sliced=True)(x),
        "sliced-column": Aligned(by_column=True, sliced=True)(x),
    }
    return pick.choice(factor, {first: options[first]} | options)


@space(IntMm, corners=192)
def int_mm(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    """At the extremes, two products overflow int16, and a long sum has more bits than float32."""
    m, k, n = pick.sizes("m", Dim("k", most=_LONGEST), "n", cost=_cost)
    if pick.choice("sizes", {"cuda": True, "any": False}):
        m, k, n = m + 16, rounded_up(k, 8), rounded_up(n, 8)
    a_dtype = torch.uint8 if pick.flag("unsigned") else dtype
    least, most = dtypes.range_of(a_dtype)
    ranges = {
        "7-bit": (SEVEN_BITS, SEVEN_BITS),
        "all": ((least, most), (-128, 127)),
        "extremes": ((most - 3, most), (-128, -125)),
    }
    of_a, of_b = pick.choice("values", ranges)
    a, b = between(draw, (m, k), a_dtype, *of_a), between(draw, (k, n), dtype, *of_b)
    a, b = _pick_layout(pick, "a", a, "row"), _pick_layout(pick, "b", b, "column")
    return pick.call(a, b, **int_out(op, m, n))


def _pick_exact(pick: Pick, k: int) -> bool:
    return not pick.flag("rounded") or k > MOST_ROUNDED


def _with_offsets(pick: Pick, arguments: list[Any]) -> Call:
    """As the weights of a checkpoint that was loaded in one piece have, or a slice of the rows."""
    places = [place for place, x in enumerate(arguments) if isinstance(x, Array)]
    offsets: dict[str, Any] = {"none": {"none": []}, "some": {"x": places[:1], "weights": places[1:]}}
    moved = pick.among("offset", offsets)
    return pick.call(*(x.laid_out(OFFSET) if place in moved else x for place, x in enumerate(arguments)))


@space("aten._weight_int8pack_mm", corners=16)
def int8_weights(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    tiles = Dim("k-tiles", 1, _LONGEST // _TILE)
    m, k, n = pick.sizes(Dim("m", 1), tiles, Dim("n", 1), cost=lambda m, k, n: _cost(m, k * _TILE, n))
    k, n = k * _TILE, n if pick.flag("any-n") else rounded_up(n, _TILE)
    x, *others = int8_arguments(draw, dtype, m, k, n, exact=_pick_exact(pick, k))
    if pick.detail("sliced", (False, True)) and n % _TILE:  # only calls that may be refused anyway
        return pick.call(Aligned(sliced=True)(x), *others)
    return _with_offsets(pick, [x, *others])


@space(INT4, INT4_ON_CPU, INT4_WITH_ZEROS, corners=12)
def int4_weights(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    """Only the accelerators' packed layout depends on `inner_tiles`."""
    group = pick.choice("group", (32, 64, 128, 256))
    inner_tiles = pick.detail("inner-tiles", (2, 4, 8)) if op.name == INT4 else 2
    tile = 16 if op.name == INT4_ON_CPU else _TILE
    m, groups, tiles = pick.sizes(
        Dim("m", 1),
        Dim("groups", 1, _LONGEST // group, usual=15),
        Dim("n-tiles", 1, usual=15),
        cost=lambda m, groups, tiles: _cost(m, groups * group, tiles * tile),
    )
    k = rounded_up(groups * group, math.lcm(group, 16 * inner_tiles))
    options: dict[str, Any] = {"group": group, "inner_tiles": inner_tiles, "exact": _pick_exact(pick, k)}
    return _with_offsets(pick, int4_arguments(op, draw, dtype, (m, k, tiles * tile), **options))
