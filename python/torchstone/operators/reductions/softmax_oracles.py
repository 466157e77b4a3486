"""Softmax and the logarithms of sums of exponentials. All subtract the greatest element first."""

import itertools
import math
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from torchstone.operators import (
    Array,
    Data,
    Expected,
    bounds,
    dtypes,
    gamma,
    oracle,
    sum_error,
    to_float,
    within,
)
from torchstone.operators.reductions.lines import Dim, Dtype, cast, lines, map_lines

#: exp(d) is off by |d| roundings for each rounding of d: the subtraction, and two for a change to base 2.
_ARGUMENT = 3
#: Below this, a double-precision exponential is 0.
_FLOOR = -750.0
#: A complex scan keeps the branch of its greatest element. Beyond so many turns any angle passes.
_TURNS = 3


def _log_error(relative: Data) -> Data:
    return -np.log1p(-np.minimum(relative, 1))


def _finite_or_zero(data: Data) -> Data:
    return np.where(np.isfinite(data), data, 0)


def _on_any_branch(expected: Expected, turns: int) -> Expected:
    """A complex logarithm is defined up to whole turns."""
    for turn in range(-turns, turns + 1):
        if turn and expected.dtype.is_complex:
            bound = expected.bound + abs(turn) * 4 * math.tau * bounds.store_error(expected.dtype)
            other = Expected(expected.values + turn * math.tau * 1j, expected.dtype, bound)
            expected = expected.or_else(other)
    return expected


def _log_of_sum(rows: Data, dtype: torch.dtype) -> tuple[Data, Data]:
    """Five kernels, each rounding into `dtype`: subtract the maximum, exp, sum, log, add the maximum."""
    top = _finite_or_zero(rows.real.max(-1, initial=-np.inf))
    shifted = rows - top[..., None]
    terms = np.exp(shifted)
    sizes, total = np.abs(terms), terms.sum(-1)
    magnitude, count = sizes.sum(-1), (shifted.real > _FLOOR).sum(-1)
    exp, log = (gamma(bounds.function_roundings(row, dtype, stored=True), dtype) for row in ("exp", "log"))
    depth = np.minimum(np.abs(shifted.real), -_FLOOR) * (
        bounds.store_error(dtype) + gamma(_ARGUMENT - 1, dtype)
    )
    slack = (sizes * np.expm1(depth)).sum(-1) + (exp + 2 * bounds.store_error(dtype)) * magnitude
    slack = slack + sum_error(magnitude, count, dtype) + count * bounds.store_underflow(dtype)
    logarithm = np.log(total)
    error = _log_error(slack / np.abs(total)) + (log + bounds.store_error(dtype)) * np.abs(logarithm)
    if dtype.is_complex:  # the logarithm of a modulus has the modulus's relative error as an absolute one
        error = error + gamma(bounds.function_roundings("abs", dtypes.real_of(dtype)), dtype)
    error = np.where(magnitude + slack > dtypes.format_of(dtype).max, np.inf, error)
    return top + logarithm, np.where(np.isfinite(logarithm), error, 0)


@oracle("logsumexp")
def logsumexp(x: Array, dim: Dim, keepdim: bool = False) -> Expected:
    x = cast(x, to_float(x.dtype))
    value, error = _log_of_sum(lines(x.data, dim, keepdim), x.dtype)
    return _on_any_branch(bounds.bounded(value, error, x.dtype, "a shifted sum of exponentials"), 1)


def _running_log_of_sum(rows: Data, dtype: torch.dtype) -> Expected:
    """A scan of logaddexp in any grouping, each step rounded into `dtype`.

    A partial result p reaches the result r with weight exp(p − r), so it adds at most |r| + 1 roundings.
    """
    peak = np.fmax.accumulate(rows.real, -1)
    level = _finite_or_zero(peak)
    terms = np.exp(rows - level)
    sums = np.stack([terms, np.abs(terms)])
    changes = (peak[..., 1:] != peak[..., :-1]).any(tuple(range(rows.ndim - 1)))
    for start, end in itertools.pairwise([0, *(np.flatnonzero(changes) + 1), rows.shape[-1]]):
        if start:
            rescale = np.exp(np.minimum(level[..., start - 1] - level[..., start], 0))
            sums[..., start] += sums[..., start - 1] * rescale
        sums[..., start:end] = np.cumsum(sums[..., start:end], -1)
    total, magnitude = sums[0], sums[1].real
    value, count = level + np.log(total), np.cumsum(rows.real > -np.inf, -1)
    size = np.abs(level + np.log(magnitude)) + 1
    angle = np.maximum.accumulate(np.abs(rows.imag), -1) + math.tau if dtype.is_complex else 0.0
    # Below 1 an ULP is at most one rounding. Only a complex log1p(exp(−d)) goes above.
    functions = bounds.function_ulps("exp", dtype) + bounds.function_ulps("log1p", dtype) * (
        1 + dtype.is_complex
    )
    step = bounds.store_error(dtype) * (size + angle) + gamma(functions, dtype)
    error = count * step
    if dtype.is_complex:
        error = _log_error(np.expm1(error) * magnitude / np.abs(total))
        error = error + np.where(angle > _TURNS * math.tau, angle, 0)
    expected = bounds.bounded(value, np.where(np.isfinite(value), error, 0), dtype, "a scan of logaddexp")
    return _on_any_branch(expected, _TURNS)


@oracle("logcumsumexp")
def logcumsumexp(x: Array, dim: int) -> Expected:
    return map_lines(x, dim, partial(_running_log_of_sum, dtype=x.dtype))


def _softmax(rows: Data, dtype: torch.dtype, *, log: bool, safe: bool) -> Expected:
    """One kernel in the accumulation type. The error does not grow with the size of the maximum.

    A term exp(d) is off by `_ARGUMENT`·|d| roundings and two exponentials, since an online sum rescales.
    """
    top = rows.max(-1, keepdims=True, initial=-np.inf)
    shifted = rows - top
    terms = np.exp(shifted)
    total = terms.sum(-1, keepdims=True)
    depth = np.minimum(-shifted, -_FLOOR)
    count = np.count_nonzero(terms, axis=-1, keepdims=True)
    exp = bounds.function_roundings("exp", dtype)
    slack = gamma(count + 2 * exp + _ARGUMENT * (terms * depth).sum(-1, keepdims=True) / total, dtype)
    if log:
        value = shifted - np.log(total)
        logarithm = gamma(bounds.function_roundings("log", dtype), dtype) * np.log(total)
        error = _log_error(slack) + logarithm - gamma(1, dtype) * shifted
        return within(value, dtype, _finite_or_zero(error), "a shifted log-softmax")
    value = terms / total
    division = bounds.function_roundings("div", dtype, stored=True)
    error = value * (slack + gamma(1, dtype) * (_ARGUMENT * (depth + np.log(total)) + exp + division))
    if dtype in dtypes.HALVES:  # the exponentials may wait in the result until their sum is known
        lost = np.where(rows > -np.inf, bounds.store_underflow(dtype), 0)
        error = error + value * bounds.store_error(dtype) + lost / (2 * total)
    # A masked element is exactly 0. Others that small may be flushed by a fast exponential.
    tiny = dtypes.format_of(dtypes.compute_type(dtype)).tiny
    error = error + np.where((value < tiny) & (rows > -np.inf), tiny, 0)
    if safe:
        value, error = (np.where(top == -np.inf, 0, data) for data in (value, error))
    return within(value, dtype, error, "a shifted softmax")


@oracle("softmax")
def softmax(x: Array, dim: int, dtype: Dtype = None, *, log: bool = False, safe: bool = False) -> Expected:
    """With `safe`, a line of nothing but −inf gives zeros."""
    x = cast(x, dtype)
    return map_lines(x, dim, partial(_softmax, dtype=x.dtype, log=log, safe=safe))


log_softmax = oracle("log_softmax")(partial(softmax, log=True))
oracle("torch.ops.aten._safe_softmax.default")(partial(softmax, safe=True))


@oracle("nn.functional.softmin")
def softmin(x: Array, dim: int, dtype: Dtype = None) -> Expected:
    """The operand is negated in its own dtype, where integers wrap."""
    return softmax(replace(x, data=np.asarray(-x.data)), dim, dtype)


@oracle("_softmax_backward_data")
def softmax_backward(grad: Array, output: Array, dim: int, input_dtype: torch.dtype) -> Expected:
    """y·(g − Σ g·y). CUDA forms g·y in a kernel of its own, so each product may be rounded into the dtype."""
    dtype, y = grad.dtype, lines(output.data, dim)
    largest = dtypes.format_of(dtype).max

    def judge(g: Data) -> Expected:
        products = g * y
        sizes = np.abs(products)
        magnitude, count = sizes.sum(-1, keepdims=True), g.shape[-1]
        if count > 2**24:  # so many roundings would allow anything, but adding a zero is exact
            count = int(np.count_nonzero(products, axis=-1).max())
        slack = sum_error(magnitude, count, dtype, roundings=3) + bounds.store_error(dtype) * magnitude
        error = np.abs(y) * (slack + count * bounds.store_underflow(dtype))
        error = error + (bounds.store_error(dtype) + gamma(2, dtype)) * sizes + bounds.store_underflow(dtype)
        value = y * (g - products.sum(-1, keepdims=True))
        overflows = np.isfinite(g).all(-1, keepdims=True) & (np.abs(g) + magnitude > largest)
        return within(value, input_dtype, error, "the gradient of a softmax").unspecified_where(overflows)

    return map_lines(grad, dim, judge)
