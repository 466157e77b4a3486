"""Means over sliding and adaptive windows."""

import math
from functools import lru_cache, partial, reduce
from typing import Any

import numpy as np

from torchstone.operators import Array, Data, Expected, Values, dtypes, exact, oracle, sum_error, within
from torchstone.operators.spatial.geometry import OUTSIDE, Adaptive, Sliding, Windows, adaptive, sliding
from torchstone.operators.spatial.separable import Matrix, across, matrix


@lru_cache(maxsize=256)
def _adder(window: Sliding | Adaptive) -> Matrix:
    taps = window.taps()
    return matrix(window.size, taps, (taps != OUTSIDE).astype(np.int64))


def _volumes(lengths: list[Data]) -> Data:
    return reduce(np.multiply.outer, lengths)


def _mean(x: Array, windows: Windows, divisor: Values = None) -> Expected:
    """A sum in any order, divided once for each dimension or term by term. Adding a zero rounds nothing."""
    adders = [_adder(window) for window in windows]
    counts = _volumes([np.diff(adder.indptr) for adder in adders])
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
        return _mean(x, windows, _volumes([window.padded_lengths() for window in windows]))
    return _mean(x, windows, divisor_override)


def adaptive_average_pool(rank: int, x: Array, output_size: Any) -> Expected:
    return _mean(x, adaptive(x.shape[-rank:], output_size))


for _rank in (1, 2, 3):
    oracle(f"nn.functional.avg_pool{_rank}d")(partial(average_pool, _rank))
    oracle(f"nn.functional.adaptive_avg_pool{_rank}d")(partial(adaptive_average_pool, _rank))
