"""Sampling an image or a volume at the points of a grid."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
import torch

from torchstone.operators import Array, Data, Expected, dtypes, exact, finite_part, oracle, spoiled, within
from torchstone.operators.spatial.filters import CUBIC, LINEAR, Filter
from torchstone.operators.spatial.geometry import OUTSIDE, flat_taps, with_outside
from torchstone.operators.spatial.grid_sample_calls import EXACT_STEP, MODES, PADDINGS


def _unit(dtype: torch.dtype) -> float:
    """The roundoff of `dtype` itself, twice over where the oracle rounds as much."""
    return dtypes.format_of(dtype).eps / (1 if dtype == torch.float64 else 2)


@dataclass(frozen=True)
class Dimension:
    size: int
    padding: str
    align_corners: bool

    def locate(self, grid: Data, dtype: torch.dtype) -> tuple[Data, Data]:
        """Coordinates in elements, and how far working in the grid's own dtype can move them."""
        span = self.size - 1 if self.align_corners else self.size
        positions = (grid * span + self.size - 1) / 2
        extent = (np.abs(grid) + 1) * self.size
        is_exact = (grid / EXACT_STEP % 1 == 0) & (extent <= EXACT_STEP * 2 ** dtypes.format_of(dtype).digits)
        roundings = 7 if self.padding == "reflection" else 4
        drift = np.where(is_exact, 0, roundings * _unit(dtype) * extent / 2)
        if self.padding == "reflection":
            return positions, drift
        far = (positions + drift < -3) | (positions - drift > self.size + 2)
        return np.where(far, positions.clip(-3, self.size + 2), positions), np.where(far, 0, drift)

    def fold(self, positions: Data) -> Data:
        """Where the padding takes these coordinates."""
        if self.padding == "reflection":
            low, span = (0, self.size - 1) if self.align_corners else (-0.5, self.size)
            positions = low + span - np.abs((positions - low) % max(2 * span, 1) - span)
        return positions if self.padding == "zeros" else positions.clip(0, self.size - 1)

    def taps(self, whole: Data) -> Data:
        return np.where((whole >= 0) & (whole < self.size), whole, OUTSIDE).astype(np.int64)


def gather(data: Data, tables: Sequence[Data]) -> Data:
    """For tables of shape (batch, points, taps), the elements: (batch, channels, points, all taps)."""
    taps = flat_taps(data.shape[2:], [table[..., None, :] for table in tables])
    points, count = taps.shape[1], taps.shape[-1]
    planes = with_outside(data, len(tables), 0)
    found = np.empty((*data.shape[:2], points, count), data.dtype)
    for sample, positions in enumerate(taps):
        found[sample] = planes[sample].take(positions.reshape(points, count), axis=1)
    return found


def _nearest(x: Array, dims: list[Dimension], located: list[tuple[Data, Data]]) -> Expected:
    """A coordinate halfway between two elements takes the even one."""
    choices = []
    for dim, (positions, drift) in zip(dims, located, strict=True):
        folded = dim.fold(positions)
        true, *others = (dim.taps(np.rint(folded + side * drift))[..., None] for side in (0, -1, 1))
        if dim.padding != "zeros":
            others = [np.where(other == OUTSIDE, true, other) for other in others]
        choices.append([true, *(other for other in others if (other != true).any())])
    elements = (gather(x.data, tables)[..., 0] for tables in itertools.product(*choices))
    options = (exact(values, x.dtype, signed_zeros=False) for values in elements)
    lost = reduce(np.logical_or, (drift >= 1 for _, drift in located))
    return reduce(Expected.or_else, options).unspecified_where(lost[:, None])


def _steepest(data: Data, axis: int, dim: Dimension, dtype: torch.dtype) -> Data:
    """The linear filter's greatest slope along `axis` in each plane: the greatest step there."""
    plane = tuple(range(2, data.ndim))
    if dim.size > 2 ** dtypes.format_of(dtype).digits:  # an index may round too, and then no weight is right
        return 2 * np.abs(data).max(plane)[..., None]
    edges: dict[str, Any] = {"prepend": 0, "append": 0} if dim.padding == "zeros" else {}
    return np.abs(np.diff(data, axis=axis, **edges)).max(plane, initial=0)[..., None]


def stencil(dims: list[Dimension], located: list[tuple[Data, Data]], kind: Filter) -> tuple[list[Data], Data]:
    """For each point, the taps in each dimension and the weights of all their combinations."""
    tables, weights = [], np.ones((*located[0][0].shape, 1))
    for dim, (positions, _) in zip(dims, located, strict=True):
        # The cubic pads each of its taps, and the linear filter the point itself.
        centres = (positions if kind is CUBIC else dim.fold(positions))[..., None]
        whole = np.floor(centres) + np.arange(1 - kind.radius, 1 + kind.radius)
        tables.append(dim.taps(dim.fold(whole)))
        weights = weights[..., None] * kind.weigh(whole - centres)[..., None, :]
        weights = weights.reshape(*positions.shape, math.prod(weights.shape[-2:]))
    return tables, weights


def _filtered(x: Array, dims: list[Dimension], located: list[tuple[Data, Data]], kind: Filter) -> Expected:
    """The drift of each coordinate times the steepest slope in the plane, and the roundings of the sum."""
    tables, weights = stencil(dims, located, kind)

    def weighed(elements: Data, factors: Data) -> Data:
        return np.einsum("ncpt,npt->ncp", elements, factors)

    data = finite_part(x.data)
    elements, unit = gather(data, tables), _unit(x.dtype)
    drift = sum(drift for _, drift in located)
    if (
        kind is CUBIC
    ):  # the slopes of its four weights add up to 3, and the other dimension's weights to 1.375
        slopes = [3 * 1.375 * np.abs(data).max(axis=tuple(range(2, x.ndim)))[..., None]] * len(dims)
    else:
        slopes = [_steepest(data, axis, dim, x.dtype) for axis, dim in enumerate(dims, 2)]
    noise = kind.noise if kind is CUBIC else 0
    slack = unit * ((weights.shape[-1] + 3 * len(dims)) * np.abs(weights) + noise / 2)
    moved = sum(slope * own[:, None] for slope, (_, own) in zip(slopes, located, strict=True))
    error = weighed(np.abs(elements), slack) + moved
    expected = within(weighed(elements, weights), x.dtype, error, "weights from rounded coordinates")
    if data is x.data:
        return expected
    bad = 1.0 * ~np.isfinite(x.data)
    certain = weighed(gather(bad, tables), 1.0 * (np.abs(weights) > slack + 2 * np.expand_dims(drift, -1)))
    return spoiled(expected, certain > 0, bad.max(axis=tuple(range(2, x.ndim)))[..., None] > 0)


def _reshaped(expected: Expected, shape: tuple[int, ...]) -> Expected:
    arrays: dict[str, Any] = {name: x for name, x in vars(expected).items() if isinstance(x, np.ndarray)}
    arrays = {name: np.broadcast_to(x, expected.shape).reshape(shape) for name, x in arrays.items()}
    alternatives = tuple(_reshaped(other, shape) for other in expected.alternatives)
    return replace(expected, alternatives=alternatives, **arrays)


def _points(grid: Array) -> Data:
    return grid.data.reshape(len(grid.data), math.prod(grid.shape[1:-1]), grid.shape[-1])[..., ::-1]


def coordinates(
    x: Array, grid: Array, padding: str, *, align_corners: bool
) -> tuple[list[Dimension], list[tuple[Data, Data]]]:
    dims, points = [Dimension(size, padding, align_corners) for size in x.shape[2:]], _points(grid)
    return dims, [dim.locate(finite_part(points[..., index]), x.dtype) for index, dim in enumerate(dims)]


@oracle("nn.functional.grid_sample")
def grid_sample(
    x: Array,
    grid: Array,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Expected:
    """The result is open at a point whose coordinates are not finite."""
    dims, located = coordinates(x, grid, padding_mode, align_corners=bool(align_corners))
    if mode == "nearest":
        expected = _nearest(x, dims, located)
    else:
        expected = _filtered(x, dims, located, CUBIC if mode == "bicubic" else LINEAR)
    undefined = np.expand_dims(~np.isfinite(_points(grid)).all(axis=-1), 1)
    return _reshaped(expected.unspecified_where(undefined), (*x.shape[:2], *grid.shape[1:-1]))


@oracle("grid_sampler_2d", "grid_sampler_3d")
def grid_sampler(x: Array, grid: Array, mode: int, padding_mode: int, align_corners: bool) -> Expected:
    return grid_sample(x, grid, MODES[mode], PADDINGS[padding_mode], align_corners)
