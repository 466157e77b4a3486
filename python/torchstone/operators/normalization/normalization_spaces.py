"""What a valid normalisation is."""

import math
from typing import Any

import numpy as np
import torch

from torchstone.operators import (
    TRANSPOSED,
    Array,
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

_EPSILONS = (1e-5, 1e-6, 1e-3, 0.5)
_STATISTICS = {"ordinary": ["ordinary"], "extreme": ("large-mean", "large", "small", "constant")}
#: With larger inputs, a result could leave the range of float16.
_MOST = 4096


def _cost(*sizes: int) -> float:
    return 2.0 * math.prod(sizes)


def _input(lines: int, count: int, dtype: torch.dtype, pick: Pick, draw: Draw) -> Array:
    """One line for each statistic, with a mean and a spread of its own, so that no other's will do.

    In a long line, one element weighs as much as the rest: the last, or any. About half of the lines are
    extreme, if any is, and the others keep the check sharp.
    """
    statistics = pick.among("statistics", _STATISTICS)
    noise = tiled((lines, count), lambda shape: draw.ordinary(shape, dtype, -2, 2))
    mean, spread = (draw.ordinary((lines, 1), torch.float32, *limits).data for limits in ((-2, 2), (0.5, 2)))
    is_extreme = draw.mask((lines, 1)).data | (np.arange(lines) == 0)[:, None]
    if statistics == "large-mean":
        mean = mean + is_extreme * 2.0 ** min(dtypes.format_of(dtype).digits - 2, 10)
    elif statistics == "constant":
        mean, spread = np.where(is_extreme, np.rint(mean), mean), spread * ~is_extreme
    elif statistics != "ordinary":  # the squares leave the range of float16, or are less than epsilon
        factor = np.where(is_extreme, 2.0**7 if statistics == "large" else 2.0**-10, 1)
        mean, spread = mean * factor, spread * factor
    data = noise.data * spread
    if count > 16:
        places = np.where(draw.mask(lines).data, count - 1, draw.indices(lines, count).data)
        data[np.arange(lines), places] = np.minimum(spread[:, 0] * math.isqrt(count), _MOST)
    data += mean
    return noise.with_values(data)


def _image(x: Array, shape: Shape, pick: Pick) -> Array:
    """Channels-last is a factor of its own, since most kernels have a second version for it."""
    x = x.like(x.data.reshape(shape), x.dtype)
    if len(shape) > 2 and pick.flag("channels-last"):
        return x.laid_out(layouts.CHANNELS_LAST if len(shape) > 3 else TRANSPOSED)
    return x


def _affine(op: Operator, dtype: torch.dtype, pick: Pick) -> dict[str, Any]:
    """CUDA refuses float32 parameters in layer and group normalisation, so there they are rare."""
    rare = ["bias"]
    if dtype in dtypes.HALVES and op.name in (FUNCTIONAL_LAYER, FUNCTIONAL_GROUP):
        rare.append("float32")
    present = {"both": ["both"], "none": ["none"], "weight": ["weight"], "rare": rare}
    affine = pick.among("affine", present)
    return {
        "weight": affine not in ("none", "bias"),
        "bias": affine not in ("none", "weight"),
        "parameter_dtype": torch.float32 if affine == "float32" else None,
        "eps": pick.detail("eps", _EPSILONS),
    }


def _parameter_dtype(dtype: torch.dtype, pick: Pick) -> torch.dtype:
    return torch.float32 if dtype in dtypes.HALVES and pick.flag("float32-parameters") else dtype


@space(FUNCTIONAL_LAYER, NATIVE_LAYER, RMS, corners=32)
def over_last_dimensions(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    batch, line = pick.batch("batch", ranks=(1, 2, 0, 3)), pick.batch("normalized", ranks=(1, 2, 3))
    rows, width = pick.sizes(
        batch.dim("rows"), "width", cost=lambda rows, width: _cost(batch.numel(rows), line.numel(width))
    )
    x = _input(batch.numel(rows), line.numel(width), dtype, pick, draw)
    x = x.like(x.data.reshape((*batch.shape(rows), *line.shape(width))), dtype)
    options: dict[str, Any]
    if op.name == RMS:
        options = {
            "weight": pick.flag("weight"),
            "bias": False,
            "eps": pick.detail("eps", (*_EPSILONS, None)),
        }
        options["parameter_dtype"] = _parameter_dtype(dtype, pick) if options["weight"] else None
    else:
        options = _affine(op, dtype, pick)
    return CallMaker(op, dtype, draw)("", x, dims=len(line.frame), **options)


@space(FUNCTIONAL_GROUP, NATIVE_GROUP, corners=28)
def group_norm(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    plane = pick.batch("plane", ranks=(2, 1, 0, 3))
    groups = pick.among("groups", {"few": (2, 3, 4, 5), "one": (1,), "many": (32, 8, 16, 33)})
    batch, members, places = pick.sizes(
        "batch",
        Dim("group-size", 1),
        plane.dim("places", least=1),
        cost=lambda batch, members, places: _cost(batch, groups, members, plane.numel(places)),
    )
    count = members * plane.numel(places)
    batch += batch * count == 1  # a single value is refused
    x = _input(batch * groups, count, dtype, pick, draw)
    shape = (batch, groups * members, *plane.shape(places))
    x = x.like(x.data.reshape(shape), dtype) if op.traits.layout_sensitive else _image(x, shape, pick)
    return CallMaker(op, dtype, draw)("", x, groups=groups, **_affine(op, dtype, pick))


@space(INSTANCE, corners=16)
@space(FUNCTIONAL_BATCH, *NATIVE_BATCH, corners=28)
def by_channel(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    by_instance, least = op.name == INSTANCE, int(op.name != FUNCTIONAL_BATCH)
    plane = pick.batch("plane", ranks=(2, 1, 3) if by_instance else (2, 1, 0, 3))
    mode = "training" if op.name == UPDATING else pick.choice("mode", ("training", "evaluation", "untracked"))
    batch, channels, places = pick.sizes(
        Dim("batch", least),
        Dim("channels", 1),
        plane.dim("places", least=2 if by_instance and mode != "evaluation" else least),
        cost=lambda batch, channels, places: _cost(batch, channels, plane.numel(places)),
    )
    count = plane.numel(places)
    batch += batch * count == 1 and mode != "evaluation"  # a single value has no unbiased variance
    if by_instance:
        x = _input(batch * channels, count, dtype, pick, draw)
    else:
        x = _input(channels, batch * count, dtype, pick, draw)
        x = x.like(np.ascontiguousarray(x.data.reshape(channels, batch, count).swapaxes(0, 1)), dtype)
    x = _image(x, (batch, channels, *plane.shape(places)), pick)
    options = _affine(op, dtype, pick) | {"parameter_dtype": _parameter_dtype(dtype, pick)}
    options |= {"training": mode != "evaluation", "running": mode != "untracked"}
    momentum = pick.detail("momentum", (0.1, 0.01, 0.7, 0.0, 1.0))
    return CallMaker(op, dtype, draw)("", x, momentum=momentum, **options)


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
