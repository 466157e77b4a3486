"""The gradients of grid sampling, all of which a kernel may compute in the operands' own dtype."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
import torch

from torchstone.operators import Array, Data, Expected, bounds, exact, oracle, within
from torchstone.operators.spatial.filters import CUBIC, LINEAR
from torchstone.operators.spatial.geometry import OUTSIDE, flat_taps
from torchstone.operators.spatial.grid_sample_calls import MODES, PADDINGS
from torchstone.operators.spatial.grid_sample_oracles import Dimension, coordinates, gather
from torchstone.operators.spatial.scattering import atomic_error, to_places

#: The greatest second derivative of the cubic.
_CURVATURE = 4.5
_SOURCE = "weights from rounded coordinates, added in the result's dtype"


@dataclass(frozen=True)
class _Taps:
    """What each point reads along one dimension. Slopes are by the grid's coordinate."""

    places: Data
    weights: Data
    weight_errors: Data
    slopes: Data
    slope_errors: Data
    #: Points whose rounded coordinate may have other taps, and those at which the slope jumps.
    unsure: Data
    kinked: Data


def _cubic_slopes(distance: Data) -> Data:
    t = np.abs(distance)
    return -np.sign(distance) * np.where(t < 1, (3.75 * t - 4.5) * t, (7.5 - 2.25 * t) * t - 6)


def _taps(dim: Dimension, positions: Data, drift: Data, mode: str, dtype: torch.dtype) -> _Taps:
    unit, stretch = bounds.store_error(dtype), (dim.size - dim.align_corners) / 2
    edges = positions + (mode == "nearest") / 2
    is_close = (np.abs(edges - np.rint(edges)) <= drift) & (stretch > 0)
    if dim.padding != "reflection":  # far points have been clipped
        is_close &= (positions > -3) & (positions < dim.size + 2)
    unsure, moved = is_close & (drift > 0), drift[..., None]
    if mode == "nearest":
        zeros = np.zeros(moved.shape)
        places = dim.taps(np.rint(dim.fold(positions)))[..., None]
        return _Taps(places, zeros + 1, zeros, zeros, zeros, unsure, is_close)
    kind = CUBIC if mode == "bicubic" else LINEAR
    centres = (positions if kind is CUBIC else dim.fold(positions))[..., None]
    whole = np.floor(centres) + np.arange(1 - kind.radius, 1 + kind.radius)
    weights = kind.weigh(whole - centres)
    if kind is CUBIC:  # the terms of a slope are twice those of a weight
        errors = kind.slope * moved + kind.noise * unit + 0 * weights
        slopes = _cubic_slopes(whole - centres)
        slope_errors = _CURVATURE * moved + 2 * kind.noise * unit + 0 * weights
        is_close = unsure
    else:
        errors = moved + kind.noise * unit * (moved > 0) + 0 * weights
        cell = np.floor(positions)[..., None]
        slopes = 2 * (dim.fold(cell + 0.75) - dim.fold(cell + 0.25)) * np.array([-1, 1])
        slope_errors = 0 * weights
    places = dim.taps(dim.fold(whole))
    return _Taps(places, weights, errors, stretch * slopes, stretch * slope_errors, unsure, is_close)


def _product(factors: Sequence[tuple[Data, Data]]) -> tuple[Data, Data]:
    """Of one factor for each dimension, for all combinations of taps; and its error."""

    def outer(a: Data, b: Data) -> Data:
        return (a[..., None] * b[..., None, :]).reshape(*a.shape[:-1], a.shape[-1] * b.shape[-1])

    value, error = factors[0]
    for other, other_error in factors[1:]:
        error = outer(error, np.abs(other) + other_error) + outer(np.abs(value), other_error)
        value = outer(value, other)
    return value, error


def _of_input(seeds: Data, x: Array, taps: list[_Taps]) -> Expected:
    weights, errors = _product([(tap.weights, tap.weight_errors) for tap in taps])
    flat = flat_taps(x.shape[2:], [tap.places[..., None, :] for tap in taps]).reshape(weights.shape)[:, None]
    starts = np.arange(math.prod(x.shape[:2])).reshape(*x.shape[:2], 1, 1) * math.prod(x.shape[2:])
    send = to_places((starts + np.maximum(flat, 0)).ravel(), x.shape)
    inside = seeds[..., None] * (flat != OUTSIDE)
    error, sizes = (
        send(np.abs(inside) * errors[:, None]),
        (np.abs(weights) + errors)[:, None] * np.abs(inside),
    )
    roundings = 0 if weights.shape[-1] == 1 else len(taps)
    error = error + atomic_error(send(sizes), send(1.0 * (sizes != 0)), x.dtype, roundings)
    unsure = reduce(np.logical_or, (tap.unsure for tap in taps)).any(axis=1)
    expected = within(send(inside * weights[:, None]), x.dtype, error, _SOURCE)
    return expected.unspecified_where(unsure.reshape(-1, *[1] * (x.ndim - 1)))


def _of_grid(seeds: Data, x: Array, grid: Array, taps: list[_Taps]) -> Expected:
    products = gather(x.data, [tap.places for tap in taps]) * seeds[..., None]
    signed, sizes, terms = (
        products.sum(axis=1),
        np.abs(products).sum(axis=1),
        (products != 0).sum(axis=(1, 3)),
    )
    unsure, columns = reduce(np.logical_or, (tap.unsure for tap in taps)), []
    for own in taps[::-1]:
        weights, errors = _product(
            [
                (tap.slopes, tap.slope_errors) if tap is own else (tap.weights, tap.weight_errors)
                for tap in taps
            ]
        )
        error, magnitude = (sizes * errors).sum(axis=-1), (sizes * np.abs(weights)).sum(axis=-1)
        error = error + atomic_error(magnitude + error, terms, x.dtype, roundings=len(taps) + 3)
        columns.append(((signed * weights).sum(axis=-1), error, own.kinked | unsure))
    values, error, unknown = (np.stack(x, axis=-1).reshape(grid.shape) for x in zip(*columns, strict=True))
    return within(values, x.dtype, error, _SOURCE).unspecified_where(unknown)


@oracle("aten.grid_sampler_2d_backward", "aten.grid_sampler_3d_backward")
def grid_sample_backward(
    gradient: Array, x: Array, grid: Array, mode: int, padding: int, aligned: bool, mask: Sequence[bool]
) -> tuple[Expected | None, Expected | None]:
    dims, located = coordinates(x, grid, PADDINGS[padding], align_corners=aligned)
    taps = [_taps(dim, *place, MODES[mode], x.dtype) for dim, place in zip(dims, located, strict=True)]
    seeds = gradient.data.reshape(*x.shape[:2], math.prod(grid.shape[1:-1]))
    of_input = _of_input(seeds, x, taps) if mask[0] else None
    if not mask[1]:
        return of_input, None
    if MODES[mode] == "nearest":
        return of_input, exact(np.zeros(grid.shape), x.dtype, signed_zeros=False)
    return of_input, _of_grid(seeds, x, grid, taps)
