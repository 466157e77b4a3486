"""Maxima over sliding, adaptive and fractional windows, and the operators that use their indices."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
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
    summed,
)
from torchstone.operators.spatial import geometry
from torchstone.operators.spatial.geometry import OUTSIDE, flattened, per_dim, taps_of, with_outside


def _maxima(x: Array, rank: int, taps: Data, return_indices: bool, unknown: Values = False) -> Any:
    """NaN is the greatest value. Of equal maxima, the index may name any that lies in the window."""
    least = -np.inf if x.dtype.is_floating_point else dtypes.range_of(x.dtype)[0]
    planes = with_outside(x.data, rank, least)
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
        empty = ~winners.any(axis=within_window)
        yield check_true(
            "the index names a maximum of its window", named.any(axis=within_window) | empty | unknown
        )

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
    windows = geometry.sliding(x.shape[-rank:], kernel_size, stride, padding, dilation, ceil_mode)
    return _maxima(x, rank, taps_of(windows), return_indices)


def adaptive_max_pool(rank: int, x: Array, output_size: Any, return_indices: bool = False) -> Any:
    return _maxima(x, rank, taps_of(geometry.adaptive(x.shape[-rank:], output_size)), return_indices)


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
        output_size = [
            int(size * ratio) for size, ratio in zip(plane, per_dim(output_ratio, rank), strict=True)
        ]
    samples = (
        np.zeros((*planes, rank)) if _random_samples is None else _random_samples.data.reshape(*planes, rank)
    )
    if rank == 2:  # here alone, the width's sample comes first
        samples = samples[..., ::-1]
    tables, unknown = [], np.zeros((), np.bool_)
    for dim, (kernel, count) in enumerate(
        zip(per_dim(kernel_size, rank), per_dim(output_size, rank), strict=True)
    ):
        starts, unsure = _fractional_starts(plane[dim] - kernel, count, samples[..., dim], x.dtype)
        if _random_samples is None:
            unsure[..., 1:-1] = True
        tables.append(starts[..., None] + np.arange(kernel))
        unknown = unknown | unsure.reshape(*planes, *[count if d == dim else 1 for d in range(rank)])
    return _maxima(x, rank, geometry.flat_taps(plane, tables), return_indices, unknown)


def _places(indices: Array, rank: int, shape: Sequence[int]) -> Data:
    """Indices into each plane, as positions in a flattened tensor of this shape."""
    starts = np.arange(math.prod(shape[:-rank])).reshape(*shape[:-rank], 1) * math.prod(shape[-rank:])
    return (flattened(indices.data, rank) + starts).ravel()


def max_unpool(
    rank: int,
    x: Array,
    indices: Array,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    output_size: Sequence[int] | None = None,
) -> Expected:
    """Where different values have one index, the result is open."""
    if output_size is None:
        windows = geometry.sliding(x.shape[-rank:], kernel_size, stride, padding)
        output_size = [(w.size - 1) * w.stride + w.kernel - 2 * w.padding for w in windows]
    shape = (*x.shape[:-rank], *output_size[-rank:])
    places, values = _places(indices, rank, shape), x.data.ravel()
    result, contested = np.zeros(math.prod(shape)), np.zeros(math.prod(shape), np.bool_)
    result[places] = values
    contested[places[result[places].view(np.int64) != values.view(np.int64)]] = True
    return exact(result.reshape(shape), x.dtype).unspecified_where(contested.reshape(shape))


@oracle("max_pool2d_with_indices_backward")
def max_pool_backward(gradient: Array, x: Array, *arguments: Any) -> Expected:
    places = _places(arguments[-1], 2, x.shape)
    total, magnitude, terms = (
        np.bincount(places, weights, x.size).reshape(x.shape)
        for weights in (gradient.data.ravel(), np.abs(gradient.data).ravel(), None)
    )
    return summed(1.0 * total, magnitude, terms, x.dtype)


for _rank in (1, 2, 3):
    oracle(f"nn.functional.max_pool{_rank}d")(partial(max_pool, _rank))
    oracle(f"nn.functional.adaptive_max_pool{_rank}d")(partial(adaptive_max_pool, _rank))
    oracle(f"nn.functional.max_unpool{_rank}d")(partial(max_unpool, _rank))
for _rank in (2, 3):
    oracle(f"nn.functional.fractional_max_pool{_rank}d")(partial(fractional_max_pool, _rank))
