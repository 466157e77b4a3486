"""The space of grouped products. The ragged size that it picks is that of an average group."""

from typing import Any

import numpy as np
import torch

from torchstone.operators import Call, Dim, Draw, Operator, Pick, space
from torchstone.operators.products.aligned_matrices import BY_COLUMN, BY_ROW, pick_aligned, rounded_up
from torchstone.operators.products.grouped_kernel_calls import (
    GROUPED,
    RAGGED,
    SCALED,
    SCALED_V2,
    grouped_call,
)
from torchstone.operators.products.product_operands import product_cost

#: What each group costs by itself, in elements.
_LAUNCH = 150
#: The scaled kernels want every size in multiples of this.
_TILE = 16
_EMPTY = {"first": slice(1), "last": slice(-1, None), "odd": slice(1, None, 2), "but-last": slice(-1)}


def _cost(groups: int, m: int, k: int, n: int) -> float:
    return groups * (_LAUNCH + product_cost((m + n) * k, m * n, k))


def _lengths(pick: Pick, draw: Draw, groups: int, size: int, unit: int, *, may_be_empty: bool) -> list[int]:
    split = pick.among(
        "split", {"uneven": ["uneven"], "even": ["even"], "empty": list(_EMPTY) if may_be_empty else []}
    )
    lengths = np.full(groups, size) if split == "even" else draw.rng("lengths").integers(1, 2 * size, groups)
    if split in _EMPTY and groups > 1:
        lengths[_EMPTY[split]] = 0
    return [rounded_up(int(length), unit) for length in lengths]


@space(GROUPED, corners=24)
def grouped(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    ragged = pick.choice("ranks", RAGGED)
    a, b = pick_aligned(pick, "a", BY_ROW, BY_COLUMN), pick_aligned(pick, "b", BY_COLUMN, BY_ROW)
    groups, *picked = pick.sizes(Dim("groups", 1, 256, usual=8), *(Dim(x, 1) for x in "mkn"), cost=_cost)
    sizes = dict(zip("mkn", picked, strict=True))
    options: dict[str, Any] = {"orders": (a, b)}
    if pick.detail("out_dtype", (False, True)):
        options["out_dtype"] = dtype
    if not ragged:
        return grouped_call(op, dtype, draw, ragged, sizes, [0] * groups, **options)
    # Where the ragged dimension is the outer one of every tensor, a group may start at any line.
    is_outer = {"m": not a.by_column, "k": a.by_column and not b.by_column, "n": False}[ragged]
    unit = 1 if is_outer else 16 // dtype.itemsize
    lengths = _lengths(pick, draw, groups, sizes[ragged], unit, may_be_empty=is_outer or ragged != "k")
    spare = pick.detail("spare", (0, 1, 3)) * unit
    return grouped_call(op, dtype, draw, ragged, sizes, lengths, spare=spare, **options)


@space(SCALED, SCALED_V2, corners=96)
def scaled_grouped(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    ragged = pick.choice("ranks", RAGGED)
    options: dict[str, Any] = {
        "orders": (pick_aligned(pick, "a", BY_ROW), pick_aligned(pick, "b", BY_COLUMN))
    }
    groups, *picked = pick.sizes(Dim("groups", 1, 256, usual=8), *(Dim(x, 1) for x in "mkn"), cost=_cost)
    sizes = {name: rounded_up(size, _TILE) for name, size in zip("mkn", picked, strict=True)}
    options["use_fast_accum"] = pick.flag("use_fast_accum")
    options["out_dtype"] = pick.detail("out_dtype", (torch.bfloat16, None))
    lengths = [0] * groups
    if ragged:
        lengths = _lengths(pick, draw, groups, sizes[ragged], _TILE, may_be_empty=ragged != "k")
        options["spare"] = pick.detail("spare", (0, _TILE))
    return grouped_call(op, dtype, draw, ragged, sizes, lengths, **options)
