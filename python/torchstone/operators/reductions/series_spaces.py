"""What a valid call on sampled series is: differences, trapezoids, covariances, segments and traces."""

import math
from typing import Any

import numpy as np
import torch

from torchstone.operators import Array, Call, Dim, Draw, Operator, Pick, array, dtypes, space, terms
from torchstone.operators.reductions import line_contents
from torchstone.operators.reductions.reduction_spaces import NON_FINITE, pick_dims, pick_operand, spec_of
from torchstone.operators.reductions.series_calls import SEGMENT_CONTENTS, segmented
from torchstone.operators.reductions.sites import pick_site


def _series(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> tuple[Array, int]:
    spec = spec_of(op)
    site = pick_site(spec, dtype, pick, work=20)
    return pick_operand(spec, site, dtype, pick, draw), pick_dims(spec, site, pick)["dim"]


def _coordinates(shape: tuple[int, ...], dim: int, dtype: torch.dtype, draw: Draw) -> Array:
    """Neighbours differ in every dtype and at any length, so they rise and fall."""
    steps = 4 * (np.arange(shape[dim]) % 16).reshape(-1, *[1] * (len(shape) - 1 - dim % len(shape)))
    return array(steps + draw.indices(shape, 3).data, dtypes.real_of(dtype))


@space("diff", values=NON_FINITE)
def diff(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    x, dim = _series(op, dtype, pick, draw)
    ends = {}
    for name, length in (("prepend", 1), ("append", 2)):
        if pick.flag(name):
            shape = [length if axis == dim % x.ndim else size for axis, size in enumerate(x.shape)]
            ends[name] = draw.ordinary(shape, dtype)
    return pick.call(x, pick.detail("n", (1, 2, 3, 5, 0)), dim, **ends)


@space("trapezoid", "trapz", "cumulative_trapezoid")
def trapezoid(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    y, dim = _series(op, dtype, pick, draw)
    spacings: dict[str, Any] = {"dx": [1, 0.3, -2], "x": ["vector", "full"]}
    spacing = pick.among("spacing", spacings)
    if spacing == "vector":
        return pick.call(y, _coordinates((y.shape[dim],), 0, dtype, draw), dim=dim)
    if spacing == "full":
        return pick.call(y, _coordinates(y.shape, dim, dtype, draw), dim=dim)
    return pick.call(y, dx=spacing, dim=dim)


@space("gradient")
def gradient(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    y, dim = _series(op, dtype, pick, draw)
    others = [axis for axis, size in enumerate(y.shape) if size > 1 and axis != dim % y.ndim]
    dims = (dim, *others[:1]) if pick.detail("dims", (1, 2)) == 2 else (dim,)
    order = min(pick.detail("edge_order", (1, 2)), *(y.shape[axis] - 1 for axis in dims))
    kind = pick.among("spacing", {"even": ("none", "number", "numbers"), "uneven": ("coordinates",)})
    if kind == "coordinates":
        spacing: Any = [_coordinates((y.shape[axis],), 0, dtype, draw) for axis in dims]
    else:
        spacing = {"none": None, "number": 0.3, "numbers": [0.5, -3.0][: len(dims)]}[kind]
    return pick.call(y, dim=dims, edge_order=order, **({} if spacing is None else {"spacing": spacing}))


@space("cov", "corrcoef")
def covariance(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    def cost(variables: int, samples: int) -> float:
        return variables * (samples + variables) * (2 + variables / 16)

    variables, samples = pick.sizes(Dim("variables", 1), Dim("samples", 3), cost=cost)
    rows = line_contents.SPREAD.sensitive(draw, (variables, samples), dtype)
    x = array(rows[0] if pick.flag("squeezed") and variables == 1 else rows, dtype, broadcastable=True)
    if op.name == "corrcoef":
        return pick.call(x)
    real = dtypes.real_of(dtype) if dtypes.is_inexact(dtype) else torch.float32
    counts = pick.choice("fweights", {"none": None, "int64": torch.int64, "int32": torch.int32})
    return pick.call(
        x,
        correction=pick.choice("correction", (1, 0, 2)),
        fweights=counts and draw.integers(samples, counts, 1, 3),
        aweights=draw.ordinary(samples, real, 1, 1.5) if pick.flag("aweights") else None,
    )


@space("_segment_reduce", values=NON_FINITE)
def segment_reduce(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    """The oracle pads every segment to the longest."""
    outers: dict[str, Any] = {"none": {"none": ()}, "some": {"3": (3,), "1": (1,), "2x1": (2, 1)}}
    outer = pick.among("outer", outers)
    is_wide = pick.flag("trailing")
    segments, longest, width = pick.sizes(
        Dim("segments", 2),
        Dim("longest", 2),
        Dim("width", 1) if is_wide else Dim("width", 1, 1),
        cost=lambda *sizes: 6 * math.prod(sizes),
    )
    lengths = draw.integers(segments, torch.int64, 0, longest).data.copy()
    lengths[draw.indices((), segments).data] = longest
    each = np.reshape([np.roll(lengths, turn) for turn in range(math.prod(outer))], (*outer, segments))
    reduce = pick.choice("reduce", list(SEGMENT_CONTENTS))
    rows = SEGMENT_CONTENTS[reduce].sensitive(draw, (math.prod(outer) * width, int(lengths.sum())), dtype)
    data = rows.reshape(*outer, width, -1).swapaxes(-1, -2)
    x = array(np.ascontiguousarray(data if is_wide else data[..., 0]), dtype, broadcastable=True)
    kind = pick.choice("index", {"int64": torch.int64, "int32": torch.int32})
    initial = {"initial": 0.75} if pick.flag("initial") else {}
    return segmented(op, "", x, reduce, array(each, kind), unsafe=pick.flag("unsafe"), **initial)


@space("trace", values=NON_FINITE)
def trace(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    shape = tuple(pick.sizes("rows", "columns"))
    return pick.call(terms(draw, shape, dtype, min(shape)))
