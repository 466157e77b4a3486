"""Valid calls of the kernels behind layer, RMS, group and weight normalisation."""

import math
from collections.abc import Sequence

import torch

from torchstone.operators import MISALIGNED, PLAIN, Call, Dim, Draw, Operator, Pick, Shape, space
from torchstone.operators.normalization.line_inputs import lines_of, reshaped
from torchstone.operators.normalization.line_kernel_calls import (
    FUSED_RMS,
    GROUP_BACKWARD,
    LAYER_BACKWARD,
    MASKS,
    RMS_BACKWARD,
    WEIGHT_NORM,
    WEIGHT_NORM_BACKWARD,
    by_direction,
    by_group,
    over_last_dimensions,
)
from torchstone.operators.normalization.normalization_spaces import (
    BATCHES,
    EPSILONS,
    LINES,
    PLANES,
    ROWS,
    STATISTICS,
    extents,
)


def pick_wanted(pick: Pick, masks: Sequence[str] = MASKS) -> tuple[str, bool]:
    """The initials of the gradients asked for, and whether parameters that need none are given too."""
    classes = {
        "input": ["i"],
        "both": [x for x in masks if "i" in x and x != "i"],
        "parameters": [x for x in masks if "i" not in x],
    }
    return pick.among("wanted", classes), not pick.detail("bare", (False, True))


def _pick_shapes(pick: Pick, weight: float, narrowest: int) -> tuple[Shape, Shape]:
    """Of the rows and of a line. A kernel sees only their products, so their ranks are details."""
    rows, line = (
        pick.detail(name, {text: x for members in classes.values() for text, x in members.items()})
        for name, classes in (("batch", ROWS), ("normalized", LINES))
    )
    # No class may depend on a detail, so the cost leaves out the frames, and larger calls have none.
    count, width = pick.sizes(
        Dim("rows", usual=255), Dim("width", narrowest), cost=lambda count, width: weight * count * width
    )
    if count * width > 2**10:
        return (count,), (width,)
    return rows.shape(count), line.shape(width)


@space(LAYER_BACKWARD.name, RMS_BACKWARD.name, corners=8)
def last_dimensions_backward(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    wanted, affine = pick_wanted(pick, ("i", "iw", "w") if op.aten is RMS_BACKWARD else MASKS)
    rows, line = _pick_shapes(pick, 6, 2)
    return pick.call(*over_last_dimensions(op, dtype, draw, rows, line, wanted, affine=affine))


@space(FUSED_RMS.name, corners=6)
def fused_rms(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    rows, line = _pick_shapes(pick, 4, 1)
    statistics = pick.detail("statistics", [x for names in STATISTICS.values() for x in names])
    x = lines_of(math.prod(rows), math.prod(line), dtype, draw, statistics)
    weight = draw.ordinary(line, dtype) if pick.flag("weight") else None
    return pick.call(reshaped(x, rows + line), line, weight, pick.detail("eps", (*EPSILONS, None)))


@space(GROUP_BACKWARD.name)
def group_backward(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    plane, batch = pick.among("plane", PLANES), pick.among("batch", BATCHES)
    groups = pick.among("groups", {"few": (2, 1, 3, 4), "many": (32, 8, 16, 33)})
    wanted, affine = pick_wanted(pick)
    members, places = pick.sizes(
        Dim("group-size", 1 if plane.frame else 2, usual=255),
        Dim("places", 2),
        cost=lambda members, places: 2 * groups * members * math.prod(extents(batch, plane, places)),
    )
    batch, *spatial = extents(batch, plane, places)
    layout = MISALIGNED if pick.flag("misaligned") else PLAIN
    shape = (batch, groups * members, *spatial)
    return pick.call(*by_group(dtype, draw, shape, groups, wanted, affine=affine, layout=layout))


@space(WEIGHT_NORM.name, WEIGHT_NORM_BACKWARD.name)
def weight_norm(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    last, others = pick.flag("last"), pick.batch("others", ranks=(1, 2, 3))
    size, length = pick.sizes(
        Dim("norms", 1),
        Dim("length", 1 if op.aten is WEIGHT_NORM else 2),
        cost=lambda size, length: size * others.numel(length),
    )
    misaligned = pick.flag("misaligned")
    return pick.call(
        *by_direction(op, dtype, draw, size, others.shape(length), last=last, misaligned=misaligned)
    )
