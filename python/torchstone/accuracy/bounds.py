"""Error bounds for sums and products that admit any order of evaluation in the accumulation type."""

from functools import cache

import numpy as np
import torch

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


def quantum(*factors: Values) -> float:
    """A power of two that divides every product of one element from each factor; 0 if none is found."""
    result = 1.0
    for factor in map(np.asarray, factors):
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
    underflow = form.tiny if numerics.declared.get().flush_to_zero else form.subnormal
    count = np.add(terms, roundings - 1)
    error = gamma(count, dtype) * magnitude + np.multiply(terms, underflow)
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


def dot_error(magnitude: Values, terms: Values, dtype: torch.dtype, *, step: float = 0.0) -> Data:
    """`sum_error` for the inner products of a matrix product or convolution, to which TF32 applies."""
    error = sum_error(magnitude, terms, dtype, step=step, roundings=4 if dtype.is_complex else 1)
    if _in_tf32(dtype):
        return error + np.multiply(magnitude, 2 * _TF32_ROUNDOFF + _TF32_ROUNDOFF**2)
    return error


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
