"""What a valid normalisation is."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from torchstone.operators import (
    TRANSPOSED,
    Array,
    Batch,
    Call,
    Dim,
    Draw,
    Operator,
    Pick,
    Shape,
    dtypes,
    layouts,
    space,
    tiled,
)
from torchstone.operators.normalization.line_inputs import SHORT, lines_of
from torchstone.operators.normalization.normalization_calls import (
    FUNCTIONAL_BATCH,
    FUNCTIONAL_GROUP,
    FUNCTIONAL_LAYER,
    INSTANCE,
    LOW_RANKS,
    NATIVE_BATCH,
    NATIVE_GROUP,
    NATIVE_LAYER,
    RMS,
    UPDATING,
    CallMaker,
)


def _frames(*frames: tuple[int | None, ...]) -> dict[str, Batch]:
    return {str(batch): batch for batch in map(Batch, frames)}


ROWS = {
    "matrix": _frames((None,)),
    "more": _frames((2, None), (1, None), (None, 1), (None, 3), (2, None, 2)),
}
LINES = {"one": _frames((None,)), "more": _frames((2, None), (None, 1), (None, 3), (2, 1, None))}
_SPATIAL = {
    "image": _frames((2, None), (None, 2), (3, None), (1, None), (None, 1)),
    "other": _frames((None,), (2, None, 2), (None, 1, 1), (1, 2, None)),
}
PLANES = _SPATIAL | {"none": _frames(())}
BATCHES = {"few": (2, 3, 4, 8), "one": (1,), "many": (17, 32, 65, 129, 160)}
EPSILONS = (1e-5, 1e-6, 1e-3, 0.5)
STATISTICS = {"ordinary": ["ordinary"], "extreme": ("large-mean", "large", "small", "constant")}


def _cost(*sizes: int) -> float:
    return 2.0 * math.prod(sizes)


def _input(lines: int, count: int, dtype: torch.dtype, pick: Pick, draw: Draw) -> Array:
    return lines_of(lines, count, dtype, draw, pick.among("statistics", STATISTICS))


def _image(x: Array, shape: Shape, pick: Pick) -> Array:
    """Channels-last is a factor of its own, since most kernels have a second version for it."""
    x = x.like(x.data.reshape(shape), x.dtype)
    if len(shape) > 2 and pick.flag("channels-last"):
        return x.laid_out(layouts.CHANNELS_LAST if len(shape) > 3 else TRANSPOSED)
    return x


def _epsilon(count: int, pick: Pick, choices: Sequence[float | None] = EPSILONS) -> float | None:
    eps = pick.detail("eps", choices)
    return 0.5 if count < SHORT else eps


def _affine(op: Operator, dtype: torch.dtype, pick: Pick) -> dict[str, Any]:
    """CUDA refuses float32 parameters in layer and group normalisation, so there they are rare."""
    others = ["weight", "bias"]
    if dtype in dtypes.HALVES and op.name in (FUNCTIONAL_LAYER, FUNCTIONAL_GROUP):
        others.append("float32")
    affine = pick.among("affine", {"both": ["both"], "none": ["none"], "other": others})
    return {
        "weight": affine not in ("none", "bias"),
        "bias": affine not in ("none", "weight"),
        "parameter_dtype": torch.float32 if affine == "float32" else None,
    }


def _parameter_dtype(dtype: torch.dtype, pick: Pick) -> torch.dtype:
    return torch.float32 if dtype in dtypes.HALVES and pick.flag("float32-parameters") else dtype


def extents(batch: int, plane: Batch, places: int) -> Shape:
    """All sizes but the channels. Without spatial dimensions, the batch takes their size."""
    return (batch, *plane.shape(places)) if plane.frame else (places,)


@space(FUNCTIONAL_LAYER, NATIVE_LAYER, RMS, corners=20)
def over_last_dimensions(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    batch, line = pick.among("batch", ROWS), pick.among("normalized", LINES)
    rows, width = pick.sizes(
        "rows", "width", cost=lambda rows, width: _cost(batch.numel(rows), line.numel(width))
    )
    count, shape = line.numel(width), (*batch.shape(rows), *line.shape(width))
    x = _input(batch.numel(rows), count, dtype, pick, draw)
    x = x.like(x.data.reshape(shape[1:] if batch.frame == (None,) and rows == 1 else shape), dtype)
    options: dict[str, Any]
    if op.name == RMS:
        options = {"weight": pick.flag("weight"), "eps": _epsilon(count, pick, (*EPSILONS, None))}
        options["parameter_dtype"] = _parameter_dtype(dtype, pick) if options["weight"] else None
    else:
        options = _affine(op, dtype, pick) | {"eps": _epsilon(count, pick)}
    return CallMaker(op, dtype, draw)("", x, dims=len(line.frame), **options)


@space(FUNCTIONAL_GROUP, NATIVE_GROUP, corners=20)
def group_norm(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    plane, batch = pick.among("plane", PLANES), pick.among("batch", BATCHES)
    groups = pick.among("groups", {"few": (2, 1, 3, 4), "many": (32, 8, 16, 33)})
    members, places = pick.sizes(
        Dim("group-size", 1),
        "places",
        cost=lambda members, places: _cost(groups, members, *extents(batch, plane, places)),
    )
    batch, *spatial = extents(batch, plane, places)
    count = members * math.prod(spatial)
    batch += batch * count == 1  # a single value is refused
    x = _input(batch * groups, count, dtype, pick, draw)
    shape = (batch, groups * members, *spatial)
    x = x.like(x.data.reshape(shape), dtype) if op.traits.layout_sensitive else _image(x, shape, pick)
    options = _affine(op, dtype, pick)
    return CallMaker(op, dtype, draw)("", x, groups=groups, eps=_epsilon(count, pick), **options)


@space(INSTANCE, corners=12)
@space(FUNCTIONAL_BATCH, *NATIVE_BATCH, corners=20)
def by_channel(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    by_instance = op.name == INSTANCE
    plane = pick.among("plane", _SPATIAL if by_instance else PLANES)
    batch = pick.among("batch", BATCHES)
    mode = "training" if op.name == UPDATING else pick.choice("mode", ("training", "evaluation", "untracked"))
    channels, places = pick.sizes(
        Dim("channels", 1),
        Dim("places", 2 if by_instance else int(op.name != FUNCTIONAL_BATCH)),
        cost=lambda channels, places: _cost(channels, *extents(batch, plane, places)),
    )
    batch, *spatial = extents(batch, plane, places)
    area = math.prod(spatial)
    batch += batch * area == 1 and mode != "evaluation"  # a single value has no unbiased variance
    lines, count = (batch * channels, area) if by_instance else (channels, batch * area)
    x = _input(lines, count, dtype, pick, draw)
    if not by_instance:
        x = x.like(np.ascontiguousarray(x.data.reshape(channels, batch, area).swapaxes(0, 1)), dtype)
    x = _image(x, (batch, channels, *spatial), pick)
    options = _affine(op, dtype, pick)
    options["parameter_dtype"] = _parameter_dtype(dtype, pick)
    options |= {"training": mode != "evaluation", "running": mode != "untracked"}
    momentum = pick.detail("momentum", (0.1, 0.01, 0.7, 0.0, 1.0))
    return CallMaker(op, dtype, draw)("", x, momentum=momentum, eps=_epsilon(count, pick), **options)


@space("nn.functional.local_response_norm")
def local_response_norm(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    plane = pick.batch("plane", ranks=(1,) if LOW_RANKS.covers(dtype) else (1, 2, 3))
    size = pick.among("size", {"odd": (3, 5, 9), "even": (2, 4, 16), "one": (1,)})
    batch, channels, places = pick.sizes(
        "batch",
        Dim("channels", 1),
        Dim("places", 1),
        cost=lambda batch, channels, places: _cost(batch, channels + size, plane.numel(places)),
    )
    given = {"alpha": 0.3, "beta": pick.detail("beta", (0.6, 0.5, 1.0, 2.0, 0.0)), "k": 1.5}
    options, limit = pick.choice("constants", {"given": (given, 4), "default": ({}, 90)})
    x = tiled(
        (batch, channels, *plane.shape(places)), lambda shape: draw.ordinary(shape, dtype, -limit, limit)
    )
    return pick.call(x, size, **options)
