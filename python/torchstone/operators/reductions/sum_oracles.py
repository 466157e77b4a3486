"""Sums, means and products, their scans, and the reductions that only count."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from torchstone.operators import Array, Data, Expected, Step, Values, bounds, dtypes, exact, oracle
from torchstone.operators.reductions.lines import Dim, Dtype, cast, lines, map_lines, widened


def _after_cast(expected: Expected, x: Array, reached: Callable[[Data], Data]) -> Expected:
    """A result is unspecified if `dtype=` leaves one of its terms undefined, as it does NaN in an integer."""
    undefined = ~dtypes.is_convertible(x.data, expected.dtype)
    return expected.unspecified_where(reached(undefined)) if undefined.any() else expected


def _reduced(dim: Dim, keepdim: bool, mask: Data) -> Data:
    return np.asarray(lines(mask, dim, keepdim).any(-1))


def _scanned(dim: int, mask: Data) -> Data:
    return np.logical_or.accumulate(mask, dim) if mask.ndim else mask


@oracle("sum")
def sum_(x: Array, dim: Dim = None, keepdim: bool = False, *, dtype: Dtype = None) -> Expected:
    """Adding zero never rounds, so only the other terms count."""
    wide = widened(x, dtype)
    terms = lines(wide.data, dim, keepdim)
    if not dtypes.is_inexact(wide.dtype):
        return _after_cast(exact(terms.sum(-1), wide.dtype), x, partial(_reduced, dim, keepdim))
    count = np.count_nonzero(terms, axis=-1)
    return bounds.summed(terms.sum(-1), np.abs(terms).sum(-1), count, wide.dtype, step=bounds.quantum(terms))


@oracle("nansum")
def nansum(x: Array, dim: Dim = None, keepdim: bool = False, *, dtype: Dtype = None) -> Expected:
    return sum_(x.with_values(np.where(np.isnan(x.data), 0, x.data)), dim, keepdim, dtype=dtype)


@oracle("trace")
def trace(x: Array) -> Expected:
    return sum_(x.with_values(np.diagonal(x.data)))


@oracle("mean")
def mean(x: Array, dim: Dim = None, keepdim: bool = False, *, dtype: Dtype = None) -> Expected:
    """The sum in the accumulation type, divided by the count or multiplied by its reciprocal."""
    x = cast(x, dtype)
    terms = lines(x.data, dim, keepdim)
    count, magnitude = np.float64(terms.shape[-1]), np.abs(terms).sum(-1)
    value = terms.sum(-1) / count
    error = bounds.sum_error(magnitude, np.count_nonzero(terms, axis=-1), x.dtype, step=bounds.quantum(terms))
    division = bounds.function_roundings("div", dtypes.real_of(x.dtype), stored=True)
    error = error / count + bounds.gamma(division, x.dtype) * np.abs(value) + bounds.underflow(x.dtype)
    error = np.where(magnitude > bounds.largest(x.dtype), np.inf, error)
    return bounds.bounded(
        value, np.where(np.isfinite(terms).all(-1), error, 0), x.dtype, "a sum over its count"
    )


def mean_of_chosen(terms: Data, chosen: Data, dtype: torch.dtype) -> Expected:
    """Two kernels: the sum of the chosen terms and their count are each rounded into `dtype`."""
    count = Step.of(chosen.sum(-1), torch.int64)
    quotient = Step.of(np.where(chosen, terms, 0), dtype).sum(-1) / count
    return quotient.expected("a sum over a count, rounded at each step")


@oracle("nanmean")
def nanmean(x: Array, dim: Dim = None, keepdim: bool = False, *, dtype: Dtype = None) -> Expected:
    x = cast(x, dtype)
    terms = lines(x.data, dim, keepdim)
    return mean_of_chosen(terms, ~np.isnan(terms), x.dtype)


def stepwise_error(magnitude: Values, count: Values, dtype: torch.dtype) -> Data:
    """The error of a sum whose every partial sum is rounded into `dtype` itself."""
    error = np.expm1(
        np.maximum(count - 1, 0) * bounds.store_error(dtype)
    ) * magnitude + count * bounds.store_underflow(dtype)
    return np.where(magnitude + error > dtypes.format_of(dtype).max, np.inf, error)


def running_sums(terms: Data, dtype: torch.dtype, carried: Values = 0.0) -> tuple[Data, Data]:
    """The prefix sums of terms that are off by `carried`, and their errors before the last rounding.

    A scan adds runs of neighbours, and may round each run into `dtype`. The sum of a run is a difference of
    two prefix sums, so none rounds if these are multiples of a step and lie close enough together.
    """
    sums = np.cumsum(terms, -1)
    carried = np.cumsum(np.broadcast_to(carried, terms.shape), -1) if np.any(carried) else 0.0
    if terms.size and not np.any(carried) and (step := bounds.quantum(terms)):
        form = dtypes.format_of(dtype)
        if np.abs(sums).max() <= min(step * 2.0**form.digits, form.max) / 2:
            return sums, np.zeros(())
    magnitude = np.cumsum(np.abs(terms), -1) + carried
    error = carried + stepwise_error(magnitude, np.cumsum((terms != 0) | (carried != 0), -1), dtype)
    if terms.ndim == 1 and dtype in dtypes.HALVES and (terms == 1).all():
        # Every device splits a lone line into blocks or accumulates it wider, so a count does not stall.
        error = np.minimum(error, magnitude / 4)
    certain = np.logical_or.accumulate(~np.isfinite(terms), -1) & np.isfinite(carried)
    return sums, np.where(certain, 0, error)


@oracle("cumsum")
def cumsum(x: Array, dim: int, *, dtype: Dtype = None) -> Expected:
    wide = widened(x, dtype)

    def judge(terms: Data) -> Expected:
        if not dtypes.is_inexact(wide.dtype):
            return exact(np.cumsum(terms, -1), wide.dtype)
        return bounds.bounded(*running_sums(terms, wide.dtype), wide.dtype, "a scan in any grouping")

    return _after_cast(map_lines(wide, dim, judge), x, partial(_scanned, dim))


def product(factors: Data, dtype: torch.dtype, *, running: bool = False) -> Expected:
    """Each factor other than 0 or a unit costs one rounding into `dtype`, or three if it is complex.

    Every partial product lies between that of the small factors and that of the large ones.
    """

    def fold(function: np.ufunc, data: Data) -> Data:
        return function.accumulate(data, -1) if running else function.reduce(data, -1)

    value = fold(np.multiply, factors)
    if not dtypes.is_inexact(dtype):
        return exact(value, dtype)
    form, sizes = dtypes.format_of(dtype), np.abs(factors)
    ordinary = np.isfinite(sizes) & (sizes != 0)
    count = fold(np.add, ordinary & ((sizes != 1) | (factors.real * factors.imag != 0)))
    sizes = np.where(ordinary, sizes, 1)
    least, most = fold(np.multiply, np.minimum(sizes, 1)), fold(np.multiply, np.maximum(sizes, 1))
    growth = np.expm1(np.maximum(count - 1, 0) * (3 if dtype.is_complex else 1) * bounds.store_error(dtype))
    error = growth * np.abs(value) + np.where(
        least < form.tiny, count * bounds.store_underflow(dtype) * most, 0
    )
    finite = fold(np.logical_and, np.isfinite(factors))
    overflow_matters = (most * (1 + growth) > form.max) & ((least < 1) | fold(np.logical_or, factors == 0))
    error = np.where(finite & np.isfinite(value), error, 0)
    lost = overflow_matters | (~finite & (least < form.tiny))
    return bounds.bounded(value, np.where(lost, np.inf, error), dtype, "a product in any order")


@oracle("prod")
def prod(x: Array, dim: Dim = None, keepdim: bool = False, *, dtype: Dtype = None) -> Expected:
    wide = widened(x, dtype)
    expected = product(lines(wide.data, dim, keepdim), wide.dtype)
    return _after_cast(expected, x, partial(_reduced, dim, keepdim))


@oracle("cumprod")
def cumprod(x: Array, dim: int, *, dtype: Dtype = None) -> Expected:
    wide = widened(x, dtype)
    expected = map_lines(wide, dim, partial(product, dtype=wide.dtype, running=True))
    return _after_cast(expected, x, partial(_scanned, dim))


@oracle("count_nonzero")
def count_nonzero(x: Array, dim: Dim = None) -> Expected:
    return exact(lines(x.data != 0, dim).sum(-1), torch.int64)


def _truth(test: Callable[..., Data], x: Array, dim: Dim = None, keepdim: bool = False) -> Expected:
    """Unlike other reductions, these take an empty `dim` to mean no dimension."""
    truths = x.data != 0
    values = truths if dim in ((), []) else test(lines(truths, dim, keepdim), -1)
    return exact(values, torch.uint8 if x.dtype == torch.uint8 else torch.bool)


oracle("all")(partial(_truth, np.all))
oracle("any")(partial(_truth, np.any))


@oracle("hash_tensor")
def hash_tensor(x: Array, dim: Dim = None, keepdim: bool = False, *, mode: int = 0) -> Expected:
    """The exclusive or of the elements as 64-bit numbers. Widening a NaN may change its bits."""
    data = lines(x.data if x.dtype.is_floating_point else x.data.astype(np.int64), dim, keepdim)
    hashes = np.bitwise_xor.reduce(data.view(np.uint64), -1)
    return exact(hashes, torch.uint64).unspecified_where(np.isnan(data).any(-1))
