"""Means and maxima over sliding, adaptive and fractional windows."""

import math
from collections.abc import Iterator
from functools import lru_cache, partial, reduce
from typing import Any

import numpy as np
import torch

from torchstone.operators import (
    Array,
    Data,
    Expected,
    Mismatch,
    Satisfies,
    Values,
    anything,
    check_true,
    dtypes,
    exact,
    oracle,
    sum_error,
    within,
)
from torchstone.operators.spatial import geometry
from torchstone.operators.spatial.geometry import OUTSIDE, adaptive, flattened, per_dim, sliding, taps_of
from torchstone.operators.spatial.separable import Matrix, across, matrix


@lru_cache(maxsize=256)
def adder_of(window: geometry.Window) -> Matrix:
    taps = window.taps()
    return matrix(window.size, taps, (taps != OUTSIDE).astype(np.int64))


def _mean(x: Array, windows: tuple[geometry.Window, ...], divisor: Values = None) -> Expected:
    """A sum in any order, divided once for each dimension or term by term. Adding a zero rounds nothing."""
    adders = [adder_of(window) for window in windows]
    counts = reduce(np.multiply.outer, [np.diff(adder.indptr) for adder in adders])
    divisor = counts if divisor is None else divisor
    total = across(x.data, adders)
    if not dtypes.is_inexact(x.dtype):
        return exact((total - np.fmod(total, divisor)) // divisor, x.dtype)
    magnitude = across(np.abs(x.data), adders)
    terms = min(counts.max(initial=0), np.count_nonzero(x.data))
    error = sum_error(magnitude / np.abs(divisor), terms, x.dtype, roundings=len(windows) + 1)
    expected = within(total / divisor, x.dtype, error, "a mean in any order")
    limit = dtypes.format_of(dtypes.compute_type(x.dtype)).max
    return expected.overflowing_where(math.isfinite(np.abs(x.data).max(initial=0)) and magnitude > limit)


def average_pool(
    rank: int,
    x: Array,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Expected:
    windows = sliding(x.shape[-rank:], kernel_size, stride, padding, 1, ceil_mode)
    if divisor_override is None and count_include_pad:
        return _mean(x, windows, reduce(np.multiply.outer, [window.padded_lengths() for window in windows]))
    return _mean(x, windows, divisor_override)


def adaptive_average_pool(rank: int, x: Array, output_size: Any) -> Expected:
    return _mean(x, adaptive(x.shape[-rank:], output_size))


def _maxima(x: Array, rank: int, taps: Data, return_indices: bool, unknown: Values = False) -> Any:
    """NaN is the greatest value. Of equal maxima, the index may name any that lies in the window."""
    least = -np.inf if x.dtype.is_floating_point else dtypes.range_of(x.dtype)[0]
    planes = geometry.with_outside(x.data, rank, least)
    taps = np.moveaxis(taps, -1, -rank - 1)  # NumPy is slow to reduce a short last dimension
    if taps.ndim == rank + 1:
        windows = planes.take(taps, axis=-1)
    else:
        windows = np.take_along_axis(planes, flattened(taps, rank + 1), -1).reshape(taps.shape)
    within_window = -rank - 1
    best = windows.max(axis=within_window, keepdims=True)
    values = exact(best.squeeze(within_window), x.dtype, signed_zeros=False).unspecified_where(unknown)
    if not return_indices:
        return values
    winners = ((windows == best) | (windows != windows)) & (taps != OUTSIDE)
    if np.count_nonzero(winners) == best.size and winners.any(axis=within_window).all():
        return values, exact((winners * taps).sum(axis=within_window), torch.int64).unspecified_where(unknown)

    def check(_: Array, indices: Array) -> Iterator[Mismatch | None]:
        named = winners & (taps == np.expand_dims(indices.data, within_window))
        right, empty = named.any(axis=within_window), ~winners.any(axis=within_window)
        yield check_true("the index names a maximum of its window", right | empty | unknown)

    return Satisfies((values, anything(values.shape, torch.int64)), check)


def max_pool(
    rank: int,
    x: Array,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    windows = sliding(x.shape[-rank:], kernel_size, stride, padding, dilation, ceil_mode)
    return _maxima(x, rank, taps_of(windows), return_indices)


def adaptive_max_pool(rank: int, x: Array, output_size: Any, return_indices: bool = False) -> Any:
    return _maxima(x, rank, taps_of(adaptive(x.shape[-rank:], output_size)), return_indices)


def _fractional_starts(room: int, count: int, samples: Data, dtype: torch.dtype) -> tuple[Data, Data]:
    """Where each window starts, and whether rounding in `dtype` could move it."""
    step = room / max(count - 1, 1)
    places = np.arange(count) + samples[..., None]
    positions = places * step
    rounds = [dtypes.convert(value, dtype) != value for value in (step, places, positions)]
    close = np.abs(positions - np.rint(positions)) <= 2 * dtypes.format_of(dtype).eps * positions
    unsure = close & (rounds[0] | rounds[1] | rounds[2] | (step * 1024 % 1 != 0))
    starts = positions.astype(np.int64)
    starts, unsure = starts - starts[..., :1], unsure | unsure[..., :1]
    starts[..., -1], unsure[..., [0, -1]] = room, False
    return starts, unsure


def fractional_max_pool(
    rank: int,
    x: Array,
    kernel_size: Any,
    output_size: Any = None,
    output_ratio: Any = None,
    return_indices: bool = False,
    _random_samples: Array | None = None,
) -> Any:
    """Without samples, only the first and last window of each dimension are known."""
    planes, plane = x.shape[:-rank], x.shape[-rank:]
    if output_size is None:
        output_size = [int(size) for size in np.multiply(plane, per_dim(output_ratio, rank))]
    shape = (*planes, rank)
    samples = np.zeros(shape) if _random_samples is None else _random_samples.data.reshape(shape)
    if rank == 2:  # here alone, the width's sample comes first
        samples = samples[..., ::-1]
    tables, unknown = [], np.zeros((), np.bool_)
    kernels, counts = per_dim(kernel_size, rank), per_dim(output_size, rank)
    for dim, (kernel, count) in enumerate(zip(kernels, counts, strict=True)):
        starts, unsure = _fractional_starts(plane[dim] - kernel, count, samples[..., dim], x.dtype)
        if _random_samples is None:
            unsure[..., 1:-1] = True
        tables.append(starts[..., None] + np.arange(kernel))
        unknown = unknown | unsure.reshape(*planes, *[count if d == dim else 1 for d in range(rank)])
    return _maxima(x, rank, geometry.flat_taps(plane, tables), return_indices, unknown)


for _rank in (1, 2, 3):
    oracle(f"nn.functional.avg_pool{_rank}d")(partial(average_pool, _rank))
    oracle(f"nn.functional.adaptive_avg_pool{_rank}d")(partial(adaptive_average_pool, _rank))
    oracle(f"nn.functional.max_pool{_rank}d")(partial(max_pool, _rank))
    oracle(f"nn.functional.adaptive_max_pool{_rank}d")(partial(adaptive_max_pool, _rank))
for _rank in (2, 3):
    oracle(f"nn.functional.fractional_max_pool{_rank}d")(partial(fractional_max_pool, _rank))
