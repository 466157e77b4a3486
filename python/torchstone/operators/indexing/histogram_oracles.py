"""Histograms. An element within a few roundings of a computed edge may fall in the bin on either side."""

import itertools
import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
import torch

from torchstone.operators import Array, Data, Expected, dtypes, exact, oracle, quantum, sum_error, within


class _Edges:
    """The edges of one dimension's bins, and how far a device's edges, or its scaled elements, may be off."""

    def __init__(self, column: Data, bins: Array | int, limits: Any, dtype: torch.dtype, pad: float) -> None:
        if isinstance(bins, Array):
            self.values, self.error = bins.data, 0.0
            return
        low, high = map(float, limits or ((column.min(), column.max()) if column.size else (0, 1)))
        low, high = (low - pad, high + pad) if low == high else (low, high)
        self.values, largest = np.linspace(low, high, bins + 1), max(abs(low), abs(high))
        form = dtypes.format_of(dtype if dtype.is_floating_point else torch.float32)
        round_numbers = math.frexp(high - low)[0] == math.frexp(bins)[0] == 0.5
        is_exact = round_numbers and 2 * largest <= quantum(np.append(column, self.values)) * 2.0**form.digits
        self.error = 0.0 if is_exact else 4 * form.eps * largest

    def trials(self) -> Data:
        """Shares of that error, close enough together to meet every bin within it."""
        steps = math.ceil(self.error / np.diff(self.values).min()) if self.error else 0
        return np.linspace(-1, 1, 2 * steps + 1)

    def bins_of(self, column: Data) -> Data:
        return np.clip(np.searchsorted(self.values, column, "right") - 1, 0, len(self.values) - 2)

    def expected(self, dtype: torch.dtype) -> Expected:
        return within(self.values, dtype, self.error, "evenly spaced edges").maybe_viewing()


def _tally(points: Data, edges: list[_Edges], weight: Array | None, dtype: torch.dtype) -> tuple[Data, Data]:
    """The sum of weights in each bin, and its error."""
    shape = tuple(len(axis.values) - 1 for axis in edges)
    weights = np.ones(len(points)) if weight is None else weight.data.ravel()
    low, high = (np.array([axis.values[end] for axis in edges]) for end in (0, -1))
    held = [dtypes.convert(end, dtype) if dtype.is_floating_point else end for end in (low, high)]
    inside = ((points >= low) & (points <= high)).all(1)
    inside_if_rounded = ((points >= held[0]) & (points <= held[1])).all(1)

    def bins(signs: Sequence[float]) -> Data:
        moved = zip(edges, points.T, signs, strict=True)
        found = [axis.bins_of(column + sign * axis.error) for axis, column, sign in moved]
        return np.ravel_multi_index(found, shape)

    def total(places: Data, values: Data) -> Data:
        return np.bincount(places, values, math.prod(shape)).reshape(shape)

    places, sizes = bins([0] * len(edges)), np.abs(weights)
    others = np.sort([bins(signs) for signs in itertools.product(*(axis.trials() for axis in edges))], 0)
    unsure = (inside & (others[0] != others[-1])) | (inside != inside_if_rounded)
    first_time = np.diff(others, axis=0, prepend=-1) != 0
    error = total(others.ravel(), (sizes * unsure * first_time).ravel())
    if dtype.is_floating_point:
        magnitude, counts = total(places, sizes * inside), total(places, np.asarray(inside))
        error = error + sum_error(magnitude, counts, dtype, step=quantum(weights))
    return total(places, weights * inside), error


def _histogram(
    points: Data, edges: list[_Edges], weight: Array | None, dtype: torch.dtype, density: bool
) -> Expected:
    counts, error = _tally(points, edges, weight, dtype)
    if not density:
        return within(counts, dtype, error, "a sum in any order, give or take the elements on an edge")
    widths = [np.diff(axis.values) for axis in edges]
    divisor = counts.sum() * reduce(np.multiply.outer, widths)
    whole = (error.sum() + sum_error(np.abs(counts).sum(), counts.size, dtype)) / abs(counts.sum())
    narrowness = sum(float(2 * axis.error / width.min()) for axis, width in zip(edges, widths, strict=True))
    relative = whole + narrowness + 4 * len(edges) * dtypes.format_of(dtype).eps
    bound = (error + np.abs(counts) * relative) / np.abs(divisor) / (1 - relative)
    return within(counts / divisor, dtype, bound, "a density").unspecified_where(relative >= 1)


@oracle("histc")
def histc(x: Array, bins: int = 100, min: float = 0, max: float = 0) -> Expected:
    column = x.data.ravel().astype(np.float64)
    limits = None if min == max and column.size else (min, max)
    edges = _Edges(column, bins, limits, x.dtype, pad=1)
    if x.dtype.is_floating_point:
        return _histogram(column[:, None], [edges], None, x.dtype, False)
    counts, error = _tally(column[:, None], [edges], None, x.dtype)
    return exact(counts.astype(np.int64), x.dtype).unspecified_where(error > 0)


@oracle("histogram")
def histogram(x: Array, bins: Array | int = 100, **options: Any) -> tuple[Expected, Expected]:
    counts, (edges,) = histogramdd(x.with_values(x.data.reshape(-1, 1)), [bins], **options)
    return counts, edges


@oracle("histogramdd")
def histogramdd(
    x: Array, bins: Any, *, range: Any = None, weight: Array | None = None, density: bool = False
) -> tuple[Expected, list[Expected]]:
    points = x.data.reshape(-1, x.shape[-1])
    each = [bins] * x.shape[-1] if isinstance(bins, int) else bins
    edges = [
        _Edges(column, count, range and range[2 * dim : 2 * dim + 2], x.dtype, pad=0.5)
        for dim, (column, count) in enumerate(zip(points.T, each, strict=True))
    ]
    return _histogram(points, edges, weight, x.dtype, density), [axis.expected(x.dtype) for axis in edges]


@oracle("bincount")
def bincount(x: Array, weights: Array | None = None, minlength: int = 0) -> Expected:
    places = x.data.astype(np.int64)
    counts = np.bincount(places, minlength=minlength)
    if weights is None or not x.size:
        return exact(counts, torch.int64)
    dtype = torch.float32 if weights.dtype == torch.float32 else torch.float64
    values = weights.data.astype(np.float64)
    total, magnitude = (np.bincount(places, terms, minlength) for terms in (values, np.abs(values)))
    error = sum_error(magnitude, counts, dtype, step=quantum(values))
    return within(total, dtype, error, "a sum in any order")
