"""Extremes and order statistics. Their values are exact, except that either zero stands for both."""

from collections.abc import Callable, Iterator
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
    anything,
    bounds,
    check_true,
    dtypes,
    exact,
    oracle,
    within,
)
from torchstone.operators.reductions.lines import Dim, lines, put_back
from torchstone.operators.reductions.quantile_ranks import ROUNDINGS, possible_ranks

_Pick = Callable[..., Data]


def _picked(values: Data, dtype: torch.dtype) -> Expected:
    return exact(values, dtype, signed_zeros=False)


def _same(a: Data, b: Data) -> Data:
    return (a == b) | ((a != a) & (b != b))


def _at(rows: Data, indices: Data) -> Data:
    return np.take_along_axis(rows, np.asarray(indices)[..., None], -1)[..., 0]


def extreme(pick: _Pick, x: Array, dim: Dim = None, keepdim: bool = False) -> Expected:
    return _picked(pick(lines(x.data, dim, keepdim), -1), x.dtype)


def arg_extreme(pick: _Pick, x: Array, dim: Dim = None, keepdim: bool = False) -> Expected:
    """The first of equal extremes, as documented. NaN is the extreme in both directions."""
    return exact(pick(lines(x.data, dim, keepdim), -1), torch.int64)


def _with_place(pick: _Pick, x: Array, dim: int, keepdim: bool = False) -> tuple[Expected, Expected]:
    indices = arg_extreme(pick, x, dim, keepdim)
    return _picked(_at(lines(x.data, dim, keepdim), indices.values), x.dtype), indices


@oracle("aminmax")
def aminmax(x: Array, *, dim: Dim = None, keepdim: bool = False) -> tuple[Expected, Expected]:
    return extreme(np.min, x, dim, keepdim), extreme(np.max, x, dim, keepdim)


def running(pick: np.ufunc, x: Array, dim: int) -> Any:
    """Any earlier place that holds the running extreme is a valid index."""
    rows = lines(x.data, dim)
    best, steps = pick.accumulate(rows, -1), np.arange(rows.shape[-1])
    found = _same(rows, best)
    latest = np.maximum.accumulate(np.where(found, steps, 0), -1)
    results = _picked(put_back(best, x, dim), x.dtype), exact(put_back(latest, x, dim), torch.int64)
    if not (found[..., 1:] & _same(best[..., 1:], best[..., :-1])).any():
        return results

    def check(_: Array, indices: Array) -> Iterator[Mismatch | None]:
        chosen = lines(indices.data, dim)
        yield check_true("each index lies in its prefix", (chosen >= 0) & (chosen <= steps))
        there = np.take_along_axis(rows, np.clip(chosen, 0, steps), -1)
        yield check_true("each index points at its value", _same(there, best))

    return Satisfies((results[0], results[1].unspecified_where(True)), check)


_EXTREMES = {"max": (np.max, np.argmax, np.maximum), "min": (np.min, np.argmin, np.minimum)}
for _name, (_value, _index, _pair) in _EXTREMES.items():
    oracle(f"a{_name}", f"{_name}.reduction_no_dim")(partial(extreme, _value))
    oracle(f"arg{_name}")(partial(arg_extreme, _index))
    oracle(f"{_name}.reduction_with_dim")(partial(_with_place, _index))
    oracle(f"cum{_name}")(partial(running, _pair))


def _point_at_values(
    rows: Data, values: Array, indices: Array, unspecified: Data | bool = False
) -> Iterator[Mismatch | None]:
    inside = np.clip(indices.data, 0, rows.shape[-1] - 1)
    yield check_true("each index lies in its line", inside == indices.data)
    yield check_true("each index points at its value", _same(_at(rows, inside), values.data) | unspecified)


def _with_any_index(rows: Data, values: Data, dtype: torch.dtype) -> Any:
    found = _same(rows, np.asarray(values)[..., None])
    results = _picked(values, dtype), exact(found.argmax(-1), torch.int64)
    tied = found.sum(-1) > 1
    if not tied.any():
        return results
    return Satisfies((results[0], results[1].unspecified_where(tied)), partial(_point_at_values, rows))


@oracle("kthvalue")
def kthvalue(x: Array, k: int, dim: int = -1, keepdim: bool = False) -> Any:
    """NaN of either sign is the greatest value."""
    rows = lines(x.data, dim, keepdim)
    return _with_any_index(rows, np.sort(rows, -1)[..., k - 1], x.dtype)


def lower_median(rows: Data, *, skip_nan: bool) -> Data:
    if not rows.shape[-1]:
        return np.full(rows.shape[:-1], np.nan)
    count = (rows == rows).sum(-1)
    middle = np.maximum(count - 1, 0) // 2
    return _at(np.sort(rows, -1), middle if skip_nan else np.where(count < rows.shape[-1], -1, middle))


def median(skip_nan: bool, x: Array, dim: int | None = None, keepdim: bool = False) -> Any:
    rows = lines(x.data, dim, keepdim)
    values = lower_median(rows, skip_nan=skip_nan)
    if dim is None:
        return _picked(values, x.dtype).unspecified_where(not x.size and not x.dtype.is_floating_point)
    return _with_any_index(rows, values, x.dtype)


oracle("median")(partial(median, False))
oracle("nanmedian")(partial(median, True))


@oracle("mode")
def mode(x: Array, dim: int = -1, keepdim: bool = False) -> Satisfies:
    """Any of the most frequent values, at any of its places. A line with NaN has no defined mode."""
    rows = lines(x.data, dim, keepdim)
    ordered, steps = np.sort(rows, -1), np.arange(rows.shape[-1])
    starts = np.ones(rows.shape, np.bool_)
    starts[..., 1:] = ordered[..., 1:] != ordered[..., :-1]
    longest = (steps + 1 - np.maximum.accumulate(np.where(starts, steps, 0), -1)).max(-1)

    def check(values: Array, indices: Array) -> Iterator[Mismatch | None]:
        count, has_nan = (rows == values.data[..., None]).sum(-1), (rows != rows).any(-1)
        yield check_true("no value is more frequent", (count == longest) | has_nan)
        yield from _point_at_values(rows, values, indices, has_nan)

    return Satisfies((anything(rows.shape[:-1], x.dtype), anything(rows.shape[:-1], torch.int64)), check)


def _interpolated(ordered: Data, ranks: Data, interpolation: str, dtype: torch.dtype) -> Expected:
    def at(rounding: np.ufunc) -> Data:
        return _at(ordered, rounding(ranks).astype(np.int64))

    if rounding := ROUNDINGS.get(interpolation):
        return _picked(at(rounding), dtype)
    low, high = at(np.floor), at(np.ceil)
    weight, gap = 0.5 if interpolation == "midpoint" else ranks - np.floor(ranks), high - low
    value = low + weight * gap
    error = (
        bounds.gamma(3, dtype) * gap + bounds.gamma(1, dtype) * np.abs(value) + bounds.store_underflow(dtype)
    )
    unbounded = np.isinf(low) | np.isinf(high) | (gap > dtypes.format_of(dtype).max)
    return within(value, dtype, error, "an interpolation between neighbours").unspecified_where(unbounded)


def _quantile(
    skip_nan: bool,
    x: Array,
    q: Array | float,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
) -> Expected:
    rows = lines(x.data, dim, keepdim)
    ordered = np.sort(rows, -1)
    if not skip_nan:
        ordered = np.where(np.isnan(ordered[..., -1:]), np.nan, ordered)
    last = np.maximum((~np.isnan(ordered)).sum(-1) - 1, 0)
    candidates = possible_ranks(q, last, x.dtype)
    ordered = np.broadcast_to(ordered, (*np.shape(candidates[0]), rows.shape[-1]))
    first, second, third = (_interpolated(ordered, ranks, interpolation, x.dtype) for ranks in candidates)
    return first.or_else(second).or_else(third)


oracle("quantile")(partial(_quantile, False))
oracle("nanquantile")(partial(_quantile, True))
