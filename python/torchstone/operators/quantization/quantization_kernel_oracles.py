"""Fake quantization: (clamp(round(x / scale + zero), least, most) − zero)·scale.

Kernels hold the scale and its reciprocal in float32, whatever the dtype, and add the zero point before or
after they round. So near a tie either level is right. An exact tie goes to the even level where both orders
agree: with an even zero point, and a power of two for a scale.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from torchstone.operators import (
    Array,
    Data,
    Expected,
    Reference,
    Values,
    bounds,
    exact,
    gamma,
    oracle,
    within,
)

_SINGLE = torch.float32
_Pair = tuple[Expected, Expected]


def _quotient_error() -> Data:
    """The scale is rounded, inverted, and multiplied by."""
    return gamma(bounds.function_roundings("div", _SINGLE) + 2, _SINGLE)


@dataclass(frozen=True)
class _Grid:
    scale: Values
    zero: Values
    least: int
    most: int
    #: The relative error of a scale that the kernel has computed itself.
    drift: Values = 0.0

    def levels(self, x: Data) -> tuple[Data, Data]:
        """The lower and the higher that each element may get, before clamping."""
        steps = x / self.scale
        place = steps + self.zero
        error = (_quotient_error() + self.drift) * np.abs(steps) + gamma(1, _SINGLE) * np.abs(place)
        is_sure = (np.frexp(self.scale)[0] == 0.5) & (np.mod(self.zero, 2) == 0) & np.equal(self.drift, 0)
        error = np.where(is_sure & (steps % 0.5 == 0), 0, error)
        return np.rint(place - error), np.rint(place + error)

    def holds(self, levels: Data) -> Data:
        return (levels >= self.least) & (levels <= self.most)

    def steps(self, levels: Data) -> Data:
        return np.asarray(np.clip(levels, self.least, self.most) - self.zero)

    def quantized(self, x: Array) -> _Pair:
        """The values, and the mask of those that were not clamped."""

        def value(levels: Data) -> Expected:
            values = self.steps(levels) * self.scale
            error = (gamma(3, _SINGLE) + self.drift) * np.abs(values)
            return within(values, x.dtype, error, "the nearest level")

        low, high = self.levels(x.data)
        mask = exact(self.holds(low), torch.bool).unspecified_where(self.holds(low) != self.holds(high))
        return value(low) if np.array_equal(low, high) else value(low).or_else(value(high)), mask


def _along(values: Data, x: Array, axis: int) -> Data:
    return values.reshape(-1, *[1] * (x.ndim - axis - 1))


def _unchanged(x: Array) -> _Pair:
    return exact(x.data, x.dtype), exact(np.ones(x.shape), torch.bool)


@oracle("aten.fake_quantize_per_tensor_affine_cachemask")
def per_tensor(x: Array, scale: float, zero: int, least: int, most: int) -> _Pair:
    return _Grid(scale, zero, least, most).quantized(x)


@oracle("aten._fake_quantize_per_tensor_affine_cachemask_tensor_qparams")
def with_tensors(x: Array, scale: Array, zero: Array, enabled: Array, least: int, most: int) -> _Pair:
    return (
        per_tensor(x, scale.data.item(), zero.data.item(), least, most)
        if enabled.data.item()
        else _unchanged(x)
    )


@oracle("aten.fake_quantize_per_channel_affine_cachemask")
def per_channel(x: Array, scale: Array, zero: Array, axis: int, least: int, most: int) -> _Pair:
    return _Grid(_along(scale.data, x, axis), _along(zero.data, x, axis), least, most).quantized(x)


def _learned(x: Array, scale: Array, zero: Array, axis: int, least: int, most: int) -> _Grid:
    whole = np.clip(np.rint(zero.data), least, most)
    return _Grid(_along(scale.data, x, axis), _along(whole, x, axis), least, most)


@oracle("aten._fake_quantize_learnable_per_channel_affine")
def learnable(
    x: Array, scale: Array, zero: Array, axis: int, least: int, most: int, factor: float
) -> Expected:
    return _learned(x, scale, zero, axis, least, most).quantized(x)[0]


@oracle("aten._fake_quantize_learnable_per_tensor_affine")
def learnable_per_tensor(x: Array, scale: Array, zero: Array, *rest: Any) -> Expected:
    return learnable(x, scale, zero, 0, *rest)


@oracle("aten._fake_quantize_learnable_per_channel_affine_backward")
def learnable_backward(
    grad: Array, x: Array, scale: Array, zero: Array, axis: int | None, least: int, most: int, factor: float
) -> tuple[Expected, ...]:
    """The derivatives if rounding had a slope of 1. `factor` scales those by the scale and the zero point."""
    grid, weights = _learned(x, scale, zero, axis or 0, least, most), grad.data * factor
    others, steps = tuple(dim for dim in range(x.ndim) if dim != axis), x.data / grid.scale
    low, high = grid.levels(x.data)

    def total(slopes: list[Data], lost: Values) -> Expected:
        """An element near a tie may have the slope of either level. A term has three products."""
        terms, carried = weights * slopes[0], np.abs(weights) * (lost + np.abs(slopes[1] - slopes[0]))
        value, magnitude, slack = (np.reshape(a.sum(others), -1) for a in (terms, np.abs(terms), carried))
        error = slack + bounds.sum_error(magnitude + slack, x.size // value.size, x.dtype, roundings=4)
        return within(value, x.dtype, error, "a sum of slopes in any order")

    # Within the levels, two nearly equal numbers of steps are subtracted.
    cancelled = (_quotient_error() + gamma(2, _SINGLE)) * (np.abs(steps) + 1) * grid.holds(low)
    by_x = exact(grad.data * grid.holds(low), x.dtype, signed_zeros=False)
    return (
        by_x.unspecified_where(grid.holds(low) != grid.holds(high)),
        total([grid.steps(levels) - steps * grid.holds(levels) for levels in (low, high)], cancelled),
        total([np.where(grid.holds(levels), 0, np.negative(grid.scale)) for levels in (low, high)], 0),
    )


@oracle("aten._fake_quantize_learnable_per_tensor_affine_backward")
def learnable_per_tensor_backward(grad: Array, x: Array, scale: Array, zero: Array, *rest: Any) -> Any:
    return learnable_backward(grad, x, scale, zero, None, *rest)


def _averaged(running: Array, seen: Data, share: float) -> Expected:
    """The share, a difference, a product and a sum are each rounded."""
    is_first = np.isinf(running.data)
    values = np.where(is_first, seen, running.data + share * (seen - running.data))
    error = np.where(is_first, 0, gamma(4, _SINGLE) * (np.abs(running.data) + np.abs(seen)))
    return within(values, running.dtype, error, "a moving average")


def _parameters(low: Expected, high: Expected, least: int, most: int, symmetric: bool) -> tuple[Data, ...]:
    """The scale, its relative error, the zero point, and where errors leave the zero point in doubt.

    The range is widened to hold 0. It is made symmetric only if it has both signs.
    """
    below, above, span = np.maximum(-low.values, 0), np.maximum(high.values, 0), most - least
    is_centred = symmetric & (below > 0) & (above > 0)
    scale = np.where(
        is_centred, np.maximum(below / (span // 2 + 1), above / (span // 2)), (below + above) / span
    )
    drift = (low.bound + high.bound) / np.maximum(below, above) + _quotient_error() + gamma(2, _SINGLE)
    place = np.where(is_centred, (least + most) / 2, least + below / scale)
    near_tie = ~is_centred & (np.abs(place % 1 - 0.5) <= 2 * drift * span)
    near_zero = symmetric & ((np.abs(low.values) <= low.bound) | (np.abs(high.values) <= high.bound))
    return scale, np.where(near_zero, np.inf, drift), np.rint(place), near_tie | near_zero


@oracle("aten._fused_moving_avg_obs_fq_helper")
def observing(
    x: Array,
    observes: Array,
    quantizes: Array,
    running_min: Array,
    running_max: Array,
    scale: Array,
    zero: Array,
    share: float,
    least: int,
    most: int,
    axis: int,
    per_row: bool,
    symmetric: bool,
) -> Reference:
    low, high = (exact(kept.data, kept.dtype) for kept in (running_min, running_max))
    updates: dict[Array, Any] = {}
    if observes.data.item():
        rows = x.data.reshape(x.shape[0] if per_row else 1, -1)
        low, high = _averaged(running_min, rows.min(1), share), _averaged(running_max, rows.max(1), share)
        updates = {running_min: low, running_max: high}
    if not quantizes.data.item():
        return Reference(_unchanged(x), updates=updates)
    scales, drift, zeros, in_doubt = _parameters(low, high, least, most, symmetric)
    updates[scale] = bounds.bounded(scales, drift * scales, scale.dtype, "the range over the levels")
    updates[zero] = exact(zeros, zero.dtype).unspecified_where(in_doubt)
    grid = _Grid(_along(scales, x, 0), _along(zeros, x, 0), least, most, _along(drift, x, 0))
    unknown = np.broadcast_to(_along(in_doubt, x, 0), x.shape)
    return Reference(
        tuple(result.unspecified_where(unknown) for result in grid.quantized(x)), updates=updates
    )
