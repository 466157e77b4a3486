"""What one step may lose: a rounding, a function from the budget table, or a sum in any order."""

from dataclasses import replace
from functools import cache

import numpy as np
import torch

from torchstone.accuracy.budgets import budgets
from torchstone.accuracy.expected import Expected, within
from torchstone.core import dtypes, numerics
from torchstone.core.dtypes import Data, Values

_GRID = 2.0**-4
_TF32_ROUNDOFF = 2.0**-10  # some hardware truncates


@cache
def roundoff(dtype: torch.dtype) -> float:
    """The relative error of one operation in the type that results of `dtype` are computed in."""
    return dtypes.format_of(dtypes.compute_type(dtype)).eps / 2


def gamma(operations: Values, dtype: torch.dtype) -> Data:
    """The relative error after so many roundings in a row: (1 + u)ⁿ − 1.

    In double precision the oracle rounds as the device does, which doubles the count.
    """
    count = np.maximum(operations, 0) * (2.0 if dtypes.real_of(dtype) == torch.float64 else 1.0)
    return np.expm1(count * roundoff(dtype))


def spacing(dtype: torch.dtype) -> float:
    """The spacing above 1 of the type that `dtype` is computed in."""
    return 2 * roundoff(dtype)


def largest(dtype: torch.dtype) -> float:
    """The greatest intermediate result."""
    return dtypes.format_of(dtypes.compute_type(dtype)).max


def store_error(dtype: torch.dtype) -> float:
    """The relative error of one rounding into `dtype` itself. As in `gamma`, a double counts twice."""
    return dtypes.format_of(dtype).eps / (1 if dtypes.real_of(dtype) == torch.float64 else 2)


def store_underflow(dtype: torch.dtype) -> float:
    """The absolute error of a result too small for the normal range of `dtype` itself."""
    form = dtypes.format_of(dtype)
    return form.tiny if numerics.declared.get().flush_to_zero else form.subnormal


def underflow(dtype: torch.dtype) -> float:
    """The most that one intermediate result loses when it underflows."""
    return store_underflow(dtypes.compute_type(dtype))


def function_ulps(row: str, dtype: torch.dtype) -> float:
    """The budget of a function inside a kernel for `dtype`, which calls it in at least single precision."""
    return budgets()[row].ulps(dtypes.compute_type(dtype))


def function_error(row: str, size: Values, dtype: torch.dtype) -> Data:
    """That budget as an absolute error, where the function's result has this size."""
    return function_ulps(row, dtype) * dtypes.ulp(size, dtypes.compute_type(dtype))


def function_roundings(row: str, dtype: torch.dtype, *, stored: bool = False) -> float:
    """That budget as a count for `gamma`, whatever the size: an ULP is at most two roundings.

    With `stored`, the caller counts the rounding into `dtype`, which is the function's own unless `dtype`
    has 16 bits.
    """
    return 2 * function_ulps(row, dtype) - (stored and dtypes.compute_type(dtype) == dtype)


def exp_underflow(dtype: torch.dtype) -> Data | float:
    """The absolute error of an exponential whose result is not a normal number."""
    return underflow(dtype) if numerics.declared.get().flush_to_zero else function_error("exp", 0.0, dtype)


def root_error(square: Values, error: Values) -> Data:
    """How far the square root moves when its argument moves by `error`."""
    root = np.sqrt(square)
    return np.maximum(np.sqrt(square + error) - root, root - np.sqrt(np.maximum(square - error, 0)))


def bounded(values: Values, error: Values, dtype: torch.dtype, source: str) -> Expected:
    """`within`, where an infinite error means that an intermediate result leaves its type's range."""
    return within(values, dtype, error, source).unspecified_where(np.isinf(error))


def with_oracle_error(error: Values, dtype: torch.dtype) -> Values:
    """`error`, from true values that were computed in `precise` ones.

    Where those are no wider than `dtype`, the oracle is one more implementation, and may be as far off.
    """
    return error if dtypes.host_is_wider(dtype) else 2 * error


def within_precise(values: Values, dtype: torch.dtype, error: Values, source: str) -> Expected:
    """`within`, for true values that were computed in `precise` ones: see `with_oracle_error`."""
    expected = within(values, dtype, error, source)
    return replace(expected, bound=with_oracle_error(expected.bound, dtype))


def quantum(*factors: Values) -> float:
    """A power of two that divides every product of one element from each factor; 0 if none is found."""
    result = 1.0
    for factor in map(np.asarray, factors):
        if factor.dtype.kind == "f" and factor.size and float(factor.flat[0]) % _GRID > 0:
            return 0.0  # as for most data, which spares four passes
        if factor.dtype.kind not in "fc" or (np.rint(factor) == factor).all():
            continue
        scaled = factor / _GRID
        if not (np.rint(scaled) == scaled).all():
            return 0.0
        result *= _GRID
    return result


def sum_error(
    magnitude: Values, terms: Values, dtype: torch.dtype, *, step: float = 0.0, roundings: int = 0
) -> Data:
    """The most that a sum of `terms` terms, whose absolute values add up to `magnitude`, can be off.

    Each term may carry `roundings` errors of its own. When all are multiples of `step` (see `quantum`)
    and every partial sum is representable, no order of addition rounds at all and the error is 0.
    """
    form = dtypes.format_of(dtypes.compute_type(dtype))
    count = np.add(terms, roundings - 1)
    error = gamma(count, dtype) * magnitude + np.multiply(terms, underflow(dtype))
    return np.where(np.less_equal(magnitude, step * 2.0**form.digits), 0.0, error) if step else error


def summed(
    total: Values,
    magnitude: Values,
    terms: Values,
    dtype: torch.dtype,
    *,
    step: float = 0.0,
    roundings: int = 0,
) -> Expected:
    """A sum with the error of `sum_error`, rounded once into `dtype`."""
    error = sum_error(magnitude, terms, dtype, step=step, roundings=roundings)
    return _accumulated(total, magnitude, error, dtype, "a sum in any order")


def factor_sizes(values: Data, dtype: torch.dtype) -> Data:
    """Absolute values, for the `magnitude` of an inner product. TF32 cuts a subnormal as it does `tiny`."""
    sizes = np.abs(values)
    return np.maximum(sizes, dtypes.format_of(dtype).tiny * (sizes > 0)) if _in_tf32(dtype) else sizes


def _in_tf32(dtype: torch.dtype) -> bool:
    return numerics.declared.get().tf32 and dtypes.real_of(dtype) == torch.float32


def tf32_error(dtype: torch.dtype) -> float:
    """The relative error of a product of two factors that were cut to TF32; 0 unless that is declared."""
    return 2 * _TF32_ROUNDOFF + _TF32_ROUNDOFF**2 if _in_tf32(dtype) else 0.0


def dot_error(magnitude: Values, terms: Values, dtype: torch.dtype, *, step: float = 0.0) -> Data:
    """`sum_error` for the inner products of a matrix product or convolution, to which TF32 applies."""
    error = sum_error(magnitude, terms, dtype, step=step, roundings=4 if dtype.is_complex else 1)
    return error + np.multiply(magnitude, tf32_error(dtype)) if _in_tf32(dtype) else error


def dotted(
    total: Values, magnitude: Values, terms: Values, dtype: torch.dtype, *, step: float = 0.0
) -> Expected:
    """An inner product with the error of `dot_error`, rounded once into `dtype`."""
    error = dot_error(magnitude, terms, dtype, step=step)
    return _accumulated(total, magnitude, error, dtype, "an inner product in any order")


def _accumulated(total: Values, magnitude: Values, error: Data, dtype: torch.dtype, source: str) -> Expected:
    accumulator = dtypes.compute_type(dtype)
    expected = within(total, dtype, error, f"{source}, accumulated in {dtypes.name_of(accumulator)}")
    too_large = np.isfinite(total) & np.greater(magnitude, dtypes.format_of(accumulator).max)
    return expected.overflowing_where(too_large) if too_large.any() else expected
