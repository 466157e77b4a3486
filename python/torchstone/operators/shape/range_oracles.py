"""Evenly spaced values: `arange`, `linspace` and `logspace`."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from torchstone.operators import (
    Array,
    Data,
    Expected,
    bounds,
    budgets,
    dtypes,
    exact,
    gamma,
    oracle,
    precise,
    quantum,
    result_type,
    roundoff,
    sum_error,
    within,
)
from torchstone.operators.shape.factory_oracles import created

#: Takes the two ends, the number of steps and the dtype to compute in; gives true values and their error.
Spacing = Callable[[Any, Any, int, torch.dtype], tuple[Data, Data]]


@oracle("arange")
def arange(*given: Any, dtype: torch.dtype | None = None, device: Any = None, **named: Any) -> Expected:
    """start + i·step. The start, the step, the index and the product each round in the compute type."""
    names = ("end",) if len(given) == 1 and "end" not in named else ("start", "end", "step")
    arguments = {"start": 0, "step": 1} | dict(zip(names, given, strict=False)) | named
    start, end, step = (arguments[name] for name in ("start", "end", "step"))
    dtype = dtype or result_type(0, start, end, step)
    if not dtypes.is_inexact(dtype):
        count = len(range(int(start), int(end), int(step)))
        return created(exact(int(start) + int(step) * np.arange(count), dtype), device)
    travel = precise(np.arange(math.ceil((end - start) / step)), dtype) * step
    magnitude = abs(start) + np.abs(travel)
    error = sum_error(magnitude, 2, dtype, step=quantum([start, step]), roundings=3)
    return created(within(start + travel, dtype, error, "start + i·step"), device)


def _own_roundoff(dtype: torch.dtype) -> float:
    return dtypes.format_of(dtype).eps / 2


def _linear(start: Any, end: Any, steps: int, dtype: torch.dtype) -> tuple[Data, Data]:
    """Counted from either end, or as a weighted mean of both, with every operation in `dtype` itself.

    The ends and their weights cost three roundings of the larger end. The way from the start costs five:
    the span, the count, their quotient, the index and the product. A step that underflows loses a
    subnormal for each index. Complex arithmetic doubles it all. The ends themselves only round, and
    nothing does if the count is a power of two and every value is a small multiple of a power of two.
    """
    form, count = dtypes.format_of(dtype), max(steps - 1, 1)
    share = precise(np.arange(steps), dtypes.real_of(dtype)) / count
    values = precise(start, dtype) * (1 - share) + precise(end, dtype) * share
    reach, span = max(abs(start), abs(end)), abs(end - start)
    grid = quantum([start, end]) / count if count.bit_count() == 1 else 0
    if max(reach, span) < grid * 2**form.digits and count < 2**form.digits and grid >= form.tiny:
        return values, np.zeros(steps)
    error = _own_roundoff(dtype) * (3 * reach + 5 * span * share) + form.subnormal * np.arange(steps)
    inner = (share > 0) & (share < 1)
    return values, np.where(inner, error * (1 + dtype.is_complex), roundoff(dtype) * np.abs(values))


def _geometric(base: float, start: Any, end: Any, steps: int, dtype: torch.dtype) -> tuple[Data, Data]:
    """The exponent's error grows by |ln base|, and that of the base, rounded into `dtype`, by the exponent.

    The power has the budget of `pow`. As exp(z·ln base), its argument rounds twice in the compute type.
    Either way, an exponent of exactly 0 gives exactly 1.
    """
    exponents, error = _linear(start, end, steps, dtype)
    size, rate = np.abs(exponents), abs(math.log(base))
    error = error + np.where(error > 0, _own_roundoff(dtype) * size, 0)
    base_error = abs(dtypes.convert(base, dtype) / base - 1)
    drift = rate * (error + gamma(2, dtype) * size) + base_error * size
    power_error = 2 * roundoff(dtype) * budgets()["pow"].ulps(dtypes.compute_type(dtype))
    values = np.exp(exponents * np.log(precise(base, dtype)))
    return values, np.abs(values) * (np.expm1(drift) + power_error * (size + error > 0))


def _truncated(values: Data, error: Data, dtype: torch.dtype) -> Expected:
    """Any integer that a value within the error truncates to. Outside the dtype's range it is undefined."""
    error = error + np.where(error > 0, roundoff(torch.float32) * np.abs(values), 0)
    low, high = np.trunc(values - error), np.trunc(values + error)
    least, most = dtypes.range_of(dtype)
    expected = Expected((low + high) / 2, dtype, (high - low) / 2, "computed in float32 and truncated")
    return expected.unspecified_where((low < least) | (high > most))


def _spaced(
    spacing: Spacing, start: Any, end: Any, steps: int, dtype: torch.dtype | None = None, device: Any = None
) -> Expected:
    """An integer dtype is computed in float32 or wider, and its ends may be truncated first."""
    start, end = (x.data.item() if isinstance(x, Array) else x for x in (start, end))
    dtype = dtype or result_type(0.0, start, end)
    if dtypes.is_inexact(dtype):
        values, error = spacing(start, end, steps, dtype)
        return created(
            bounds.within_precise(values, dtype, error, "evenly spaced in the dtype itself"), device
        )
    result = _truncated(*spacing(int(start), int(end), steps, torch.float32), dtype)
    if (start, end) != (int(start), int(end)):
        result = result.or_else(_truncated(*spacing(start, end, steps, torch.float32), dtype))
    return created(result, device)


oracle("linspace")(partial(_spaced, _linear))


@oracle("logspace")
def logspace(start: Any, end: Any, steps: int, base: float = 10.0, **options: Any) -> Expected:
    return _spaced(partial(_geometric, base), start, end, steps, **options)
