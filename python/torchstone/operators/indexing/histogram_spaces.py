"""Valid histograms. A GPU counts in shared memory while the bins fit there."""

from typing import Any

import numpy as np
import torch

from torchstone.operators import Array, Call, Dim, Draw, Operator, Pick, Shape, array, dtypes, space, terms
from torchstone.operators.indexing.histogram_calls import FEW_COMBINED_BINS
from torchstone.operators.indexing.index_patterns import pick_places

_RANGES: dict[str, dict[str, tuple[int, int] | None]] = {
    "given": {"round": (-4, 4), "uneven": (-3, 2), "positive": (1, 5)},
    "inferred": {"inferred": None},
}
_WEIGHTS: dict[str, list[torch.dtype | None]] = {
    "none": [None],
    "float32": [torch.float32],
    "other": [torch.float64, torch.float16, torch.int32],
}


def _pick_points(pick: Pick, draw: Draw, shape: Shape, dtype: torch.dtype) -> Array:
    kind = pick.choice("points", ("random", "on-edges", "crowded"))
    x = draw.integers(shape, dtype, -5, 5) if kind == "on-edges" else draw.ordinary(shape, dtype, -5, 5)
    return x.with_values(np.where(draw.mask(shape, 0.9).data, 1.3, x.data)) if kind == "crowded" else x


@space("histc", "histogram")
def histogram(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    batch, limits = pick.batch("batch", (1, 2, 3)), pick.among("range", _RANGES)
    most = 2 ** (dtypes.format_of(dtype).digits - 4) if FEW_COMBINED_BINS.covers(dtype) else 20_000
    count, bins = pick.sizes(
        Dim("count", 0 if limits else 1),
        Dim("bins", 1, most),
        cost=lambda count, bins: 12 * batch.numel(count) + 4 * bins,
    )
    x = _pick_points(pick, draw, batch.shape(count), dtype)
    if op.name == "histc":
        return pick.call(x, bins, *(limits or ()))
    options = _pick_options(pick, draw, x.shape, dtype)
    if limits and pick.flag("edges"):
        return pick.call(x, _edges(draw, bins, limits, dtype), **options)
    return pick.call(x, bins, **options, **({"range": limits} if limits else {}))


def _edges(draw: Draw, bins: int, limits: tuple[int, int], dtype: torch.dtype) -> Array:
    steps = np.cumsum(draw.integers(bins + 1, torch.int64, 1, 4).data)
    return array(limits[0] + (limits[1] - limits[0]) * (steps - steps[0]) / (steps[-1] - steps[0]), dtype)


def _pick_options(pick: Pick, draw: Draw, shape: Shape, dtype: torch.dtype) -> dict[str, Any]:
    options: dict[str, Any] = {"density": True} if pick.flag("density") and all(shape) else {}
    return options | ({"weight": draw.integers(shape, dtype, 1, 4)} if pick.flag("weight") else {})


@space("histogramdd")
def histogramdd(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    batch, limits = pick.batch("batch", (1, 2)), pick.among("range", _RANGES)
    width = pick.choice("coordinates", (2, 1, 3))
    count, most = pick.sizes(
        Dim("count", 0 if limits else 1),
        Dim("bins", 1, 4097),
        cost=lambda count, bins: 3**width * (8 * batch.numel(count) + bins),
    )
    x = _pick_points(pick, draw, (*batch.shape(count), width), dtype)
    bins, options = [most, 3, 2][:width], _pick_options(pick, draw, x.shape[:-1], dtype)
    if limits and pick.flag("edges"):
        return pick.call(x, [_edges(draw, n, limits, dtype) for n in bins], **options)
    return pick.call(x, bins, **options, **({"range": [*limits] * width} if limits else {}))


@space("bincount")
def bincount(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    most = min(dtypes.range_of(dtype)[1] + 1, 2**17)
    count, bins = pick.sizes("count", Dim("bins", 1, most), cost=lambda count, bins: 3 * (count + bins))
    x = array(pick_places(pick, draw, (count,), 0, bins), dtype, broadcastable=True)
    kind = pick.among("weights", _WEIGHTS)
    least = pick.choice("minlength", {"0": 0, "fewer": bins // 2, "same": bins, "more": 2 * bins + 1})
    return pick.call(x, terms(draw, (count,), kind, count) if kind else None, minlength=least)
