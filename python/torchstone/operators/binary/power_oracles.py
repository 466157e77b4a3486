"""Powers, and scaling by powers of two."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from torchstone.operators import (
    Array,
    Data,
    Expected,
    Step,
    array,
    budgeted,
    dtypes,
    exact,
    numerics,
    precise,
    result_type,
    roundoff,
    to_float,
)
from torchstone.operators.binary.operands import Input, at_any_precision, binary_oracle, held, is_scalar

#: Kernels replace these scalar exponents by formulas that differ at −0, at −inf, or where x² overflows.
_SHORTCUTS: dict[float, Callable[[Data, torch.dtype], Data]] = {
    0.5: lambda x, dtype: np.sqrt(x),
    -0.5: lambda x, dtype: 1 / np.sqrt(x),
    -2.0: lambda x, dtype: 1 / dtypes.convert(x * x, dtype),
}


def _integer_power(a: Data, b: Data, dtype: torch.dtype) -> Expected:
    """It wraps. A negative exponent truncates the reciprocal, which 0 does not have."""
    base = a.astype(np.int64)
    power = np.power(base, np.where(b < 0, b & 1, b).astype(np.int64))
    values = np.where((b < 0) & (np.abs(base) != 1), 0, power)
    return exact(values, dtype).unspecified_where((b < 0) & (a == 0))


def _complex_power(a: Data, b: Data, dtype: torch.dtype) -> Expected:
    """exp(b·log a): six roundoffs in the logarithm and the product move the result by as much, relatively.

    It is open where the logarithm or the exponent is not finite, or the error reaches the phase.
    """
    log = np.log(precise(a, dtype))
    values = np.exp(b * log)
    drift = 6 * roundoff(dtype) * np.abs(b) * (1 + np.abs(log))
    unsure = ~(drift < 1) | (np.abs(a) > dtypes.format_of(dtype).max / 2)
    return budgeted("pow", values, dtype, np.expm1(drift) * np.abs(values)).unspecified_where(unsure)


def _power(x: Input, y: Input, dtype: torch.dtype) -> Expected:
    if not dtypes.is_inexact(dtype):
        return _integer_power(held(x, dtype), held(y, dtype), dtype)

    def judge(a: Data, b: Data) -> Expected:
        if dtype.is_complex:
            return _complex_power(a, b, dtype)
        base = precise(a, dtype)
        # An exponent of full shape keeps NumPy from taking shortcuts of its own.
        expected = budgeted("pow", np.power(base, b * np.ones_like(base)), dtype).with_signed_zeros()
        if is_scalar(y) and (shortcut := _SHORTCUTS.get(b.item())):
            values = np.broadcast_to(shortcut(base, dtype), expected.shape)
            return expected.or_else(budgeted("pow", values, dtype))
        return expected

    return at_any_precision(judge, dtype, x, y)


@binary_oracle("pow")
def power(x: Input, y: Input) -> Expected:
    return _power(x, y, result_type(x, y))


@binary_oracle("__rpow__")
def reversed_power(x: Input, y: Input) -> Expected:
    return power(y, x)


@binary_oracle("float_power")
def float_power(x: Input, y: Input) -> Expected:
    return _power(x, y, torch.complex128 if result_type(x, y).is_complex else torch.float64)


@binary_oracle("ldexp")
def ldexp(x: Array, exponent: Array) -> Expected:
    """x·2ⁿ at once, or as two operators, in which case 2ⁿ is rounded to its own dtype and may overflow."""
    two = array(2, x.dtype) if dtypes.is_inexact(x.dtype) and x.dtype != torch.float32 else 2.0
    own = to_float(result_type(two, exponent))
    dtype = result_type(x, replace(exponent, dtype=own))
    factor = _power(2.0, exponent, own)
    a = Step.of(held(x, dtype), dtype)
    stored = dtypes.convert(factor.values, own)
    in_range = np.isfinite(stored) & (stored != 0)
    flushed = numerics.declared.get().flush_to_zero & (np.abs(stored) < dtypes.format_of(own).tiny)
    error = in_range * factor.bound + np.where(flushed, np.abs(stored), 0)
    scale = Step(np.where(in_range, factor.values, stored), own, error, factor.unspecified)
    composed = (a * scale.to(dtype)).expected("a power and a product")
    if dtype.is_complex:
        return composed.unspecified_where(~np.isfinite(stored))
    clipped = np.clip(precise(exponent.data, dtype), -4096, 4096).astype(dtypes.widest_float())
    # 2ⁿ alone may be beyond the oracle's range.
    whole = np.nan_to_num(np.trunc(clipped))
    values = np.ldexp(a.value.astype(clipped.dtype), whole.astype(np.int32)) * np.exp2(clipped - whole)
    return budgeted("pow", values, dtype).or_else(composed)
