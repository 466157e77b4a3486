"""Resizing by nearest neighbours, by area, and by linear and cubic filters, antialiased or not."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import Any, NamedTuple

import numpy as np
import torch

from torchstone.operators import (
    Array,
    Data,
    Expected,
    anything,
    bounds,
    dtypes,
    exact,
    finite_part,
    oracle,
    spoiled,
    within,
)
from torchstone.operators.spatial.filters import CUBIC, LINEAR, SMOOTH_CUBIC, Filter
from torchstone.operators.spatial.geometry import per_dim
from torchstone.operators.spatial.pooling_oracles import adaptive_average_pool
from torchstone.operators.spatial.separable import Matrix, across, along, matrix

#: A source coordinate takes this many roundings: two for the scale, its product, and the half-pixel shift.
_COORDINATE = 4
#: The error of a weight in the 16-bit fixed point that uint8 images are resized in.
_FIXED_POINT = 2.0**-14


@dataclass(frozen=True)
class Resize:
    """One dimension, from `size` to `count` elements."""

    size: int
    count: int
    #: The distance between outputs, in input elements.
    step: float


def resizes_of(x: Array, size: Any, factors: Any, align_corners: bool | None) -> list[Resize]:
    plane = x.shape[2:]
    found = []
    for old, new, factor in zip(plane, per_dim(size, len(plane)), per_dim(factors, len(plane)), strict=True):
        count = math.floor(old * factor) if new is None else int(new)
        if align_corners:
            found.append(Resize(old, count, (old - 1) / (count - 1) if count > 1 else 0.0))
        else:
            found.append(Resize(old, count, 1 / factor if factor else old / count))
    return found


def _nearest_choices(resize: Resize, shift: float) -> list[Data]:
    """The true sources first. Every dtype may find them in float32, which matters next to a boundary."""
    positions = (np.arange(resize.count) + shift) * resize.step
    rounds = resize.step * 64 % 1 != 0 or resize.size > 2**16
    play = _COORDINATE * bounds.roundoff(torch.float32) * rounds
    true, *others = (
        np.minimum((positions * (1 + change)).astype(np.int64), resize.size - 1)
        for change in (2.0**-50, -play, play)
    )
    return [true, *(other for other in others if (other != true).any())]


def nearest(x: Array, resizes: list[Resize], shift: float) -> Expected:
    choices = itertools.product(*(_nearest_choices(resize, shift) for resize in resizes))
    options = (exact(x.data[np.ix_(*map(np.arange, x.shape[:2]), *sources)], x.dtype) for sources in choices)
    return reduce(Expected.or_else, options)


@dataclass(frozen=True)
class Pass:
    weights: Matrix
    absolute: Matrix
    #: How far each weight can be off, with the roundings of the sum that it takes part in.
    slack: Matrix
    #: Weights that cannot vanish, and positions that a kernel may read even if theirs does.
    certain: Matrix
    possible: Matrix


@lru_cache(maxsize=64)
def pass_of(resize: Resize, kind: Filter, align_corners: bool, antialias: bool, dtype: torch.dtype) -> Pass:
    working = dtype if dtype.is_floating_point else torch.float32
    unit = float(bounds.gamma(1, working))
    outputs = np.arange(resize.count)[:, None]
    # Antialiasing centres its windows on half-pixels even when the step comes from aligned corners.
    shift = 0.0 if align_corners and not antialias else 0.5
    centres = (outputs + shift) * resize.step - shift
    stretch = max(resize.step, 1) if antialias else 1
    reach = math.ceil(kind.radius * stretch)
    taps = np.floor(centres).astype(np.int64) + np.arange(-reach, reach + 2)
    distances = (taps - centres) / stretch
    drift = _COORDINATE * unit * (np.abs(centres) + 1 + reach * antialias) / stretch
    weights, read = kind.weigh(distances), np.abs(distances) <= kind.radius + drift
    slack = (kind.slope * drift + kind.noise * unit) * read
    if antialias:  # the window ends at the edge, and what remains is normalised
        inside = (taps >= 0) & (taps < resize.size)
        weights, slack = weights * inside, slack * inside
        total = weights.sum(axis=1, keepdims=True)
        shared = slack.sum(axis=1, keepdims=True)
        if dtype in dtypes.HALVES:  # a weight and the total may be in 16 bits before the division too
            slack = slack + dtypes.ulp(weights, dtype) / 2 * (read & inside)
            shared = shared + dtypes.ulp(total, dtype) / 2
        weights = weights / total
        slack = (slack + np.abs(weights) * shared) / np.abs(total)
    slack = slack + np.abs(weights) * bounds.gamma(2 * reach * (1 + antialias) + 2, working)
    if dtype in dtypes.HALVES:  # a weight is stored in 16 bits, and a linear one may be 1 less the other
        complement = dtypes.format_of(dtype).eps / 4 if kind is LINEAR else 0
        slack = slack + (dtypes.ulp(weights, dtype) / 2 + complement) * read
    elif dtype == torch.uint8:
        slack = slack + _FIXED_POINT * read
    tables = (weights, np.abs(weights), slack, 1.0 * (np.abs(weights) > slack), np.ones(taps.shape))
    return Pass(*(matrix(resize.size, taps.clip(0, resize.size - 1), table) for table in tables))


def filtered(x: Array, passes: list[Pass]) -> Expected:
    """Errors of the weights times the magnitudes that they weigh, carried from one dimension to the next.

    A pass may store its result: in 16 bits, or rounded and clamped to uint8.
    """
    values = data = finite_part(x.data.astype(np.float64, copy=False))
    magnitude, error = np.abs(data), np.zeros(x.shape)
    for dim, step in reversed(list(enumerate(passes, 2))):
        error = along(error, step.absolute, dim) + along(magnitude + error, step.slack, dim)
        values, magnitude = along(values, step.weights, dim), along(magnitude, step.absolute, dim)
        if x.dtype == torch.uint8:
            error = error + 0.5 + (np.abs(values - values.clip(0, 255)) if dim > 2 else 0)
        elif x.dtype in dtypes.HALVES and dim > 2:
            error = error + dtypes.ulp(magnitude + error, x.dtype) / 2
    source = "weights from rounded coordinates, summed in any order"
    if x.dtype == torch.uint8:
        return Expected(values.clip(0, 255), x.dtype, error, source)
    expected = within(values, x.dtype, error, source)
    bad = 1.0 * ~np.isfinite(x.data)
    if not bad.any():
        return expected
    certain, possible = across(bad, [p.certain for p in passes]), across(bad, [p.possible for p in passes])
    return spoiled(expected, certain > 0, possible > 0)


class Plan(NamedTuple):
    """A call of any of these operators, in the same terms."""

    x: Array
    resizes: list[Resize]
    mode: str
    align_corners: bool
    antialias: bool

    @property
    def passes(self) -> list[Pass]:
        kind = (SMOOTH_CUBIC if self.antialias else CUBIC) if self.mode == "bicubic" else LINEAR
        return [
            pass_of(resize, kind, self.align_corners, self.antialias, self.x.dtype) for resize in self.resizes
        ]


def _resized(plan: Plan) -> Any:
    x, resizes, mode, *_ = plan
    if mode not in ("nearest", "nearest-exact", "area", "linear", "bilinear", "trilinear", "bicubic"):
        return NotImplemented  # it is new in this torch
    counts = [resize.count for resize in resizes]
    if mode == "area":
        return adaptive_average_pool(len(counts), x, counts)
    # Some kernels see from the sizes alone that they can copy or double, and then ignore the factor.
    ratios = (1, 2) if mode.startswith("nearest") else (1,)
    if any(r.count == ratio * r.size > 1 and r.step * ratio != 1 for r in resizes for ratio in ratios):
        return anything((*x.shape[:2], *counts), x.dtype)
    if mode.startswith("nearest"):
        return nearest(x, resizes, 0.5 if mode == "nearest-exact" else 0.0)
    return filtered(x, plan.passes)


def _plan(
    x: Array,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Plan:
    resizes = resizes_of(x, size, scale_factor, align_corners)
    if recompute_scale_factor:
        resizes = resizes_of(x, [resize.count for resize in resizes], None, align_corners)
    return Plan(x, resizes, mode, bool(align_corners), antialias)


def _bilinear_plan(x: Array, size: Any = None, scale_factor: Any = None) -> Plan:
    return _plan(x, size, scale_factor, "bilinear", align_corners=True)


def _antialiased_plan(
    x: Array,
    output_size: Any,
    align_corners: bool,
    scale_factors: Any = None,
    scales_h: float | None = None,
    scales_w: float | None = None,
) -> Plan:
    resizes = resizes_of(x, output_size, scale_factors or (scales_h, scales_w), align_corners)
    return Plan(x, resizes, "bilinear", align_corners, antialias=True)


#: By the operator's name, what reads its arguments.
PLANS: dict[str, Callable[..., Plan]] = {
    "nn.functional.interpolate": _plan,
    "nn.functional.upsample_bilinear": _bilinear_plan,
    "_upsample_bilinear2d_aa": _antialiased_plan,
}


@oracle("nn.functional.interpolate", "nn.functional.upsample_nearest")
def interpolate(*args: Any, **kwargs: Any) -> Any:
    return _resized(_plan(*args, **kwargs))


@oracle("nn.functional.upsample_bilinear")
def upsample_bilinear(*args: Any, **kwargs: Any) -> Any:
    return _resized(_bilinear_plan(*args, **kwargs))


@oracle("_upsample_bilinear2d_aa")
def antialiased_bilinear(*args: Any, **kwargs: Any) -> Any:
    return _resized(_antialiased_plan(*args, **kwargs))
