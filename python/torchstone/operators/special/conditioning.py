"""What the oracles of special functions share."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np
import torch

from torchstone.operators import (
    Array,
    Data,
    Expected,
    Oracle,
    Values,
    budgeted,
    dtypes,
    exact,
    numerics,
    result_type,
    roundoff,
    to_float,
)
from torchstone.operators.elementwise.periodic import elementwise_oracle

Formula = Callable[..., Expected]

PI = 4 * np.arctan(np.longdouble(1))


def spacing(dtype: torch.dtype) -> float:
    """The spacing above 1 of the type that `dtype` is computed in."""
    return 2 * roundoff(dtype)


def underflow(dtype: torch.dtype) -> float:
    """The most that one intermediate result loses when it underflows."""
    form = dtypes.format_of(dtypes.compute_type(dtype))
    return form.tiny if numerics.declared.get().flush_to_zero else form.subnormal


def largest(dtype: torch.dtype) -> float:
    """The greatest intermediate result."""
    return dtypes.format_of(dtypes.compute_type(dtype)).max


def conditioned(row: str, values: Values, dtype: torch.dtype, scale: Values) -> Expected:
    """Under that row of the table, plus `scale` times `spacing`, for rounded arguments and cancellation."""
    return budgeted(row, values, dtype, spacing(dtype) * scale)


def or_nan(expected: Expected, mask: Values) -> Expected:
    """NaN agrees too: at an infinity, where the function has only a limit and SciPy gives NaN."""
    if not np.any(mask):
        return expected
    return expected.or_else(exact(np.where(mask, np.nan, expected.values), expected.dtype))


def of_one(*names: str) -> Callable[[Formula], Oracle]:
    """Register `formula(x, dtype, …)`, which gets the operand's values as cast to the result's dtype."""

    def register(formula: Formula) -> Oracle:
        @wraps(formula)
        def on_array(x: Array, *args: Any, **kwargs: Any) -> Expected:
            dtype = to_float(x.dtype)
            return formula(
                x.data if dtype == x.dtype else dtypes.convert(x.data, dtype), dtype, *args, **kwargs
            )

        return elementwise_oracle(*names)(on_array)

    return register


def of_two(*names: str) -> Callable[[Formula], Oracle]:
    """Register `formula(x, y, dtype)`. Operands may be cast to the result's dtype, or to its compute type."""

    def register(formula: Formula) -> Oracle:
        @wraps(formula)
        def on_operands(x: Any, y: Any) -> Expected:
            dtype = to_float(result_type(x, y))

            def cast(to: torch.dtype) -> tuple[Data, ...]:
                values = (z.data if isinstance(z, Array) else z for z in (x, y))
                return np.broadcast_arrays(*(dtypes.convert(z, to) for z in values))

            expected = formula(*cast(dtype), dtype)
            if dtype in dtypes.HALVES and any(getattr(z, "dtype", None) != dtype for z in (x, y)):
                return expected.or_else(formula(*cast(torch.float32), dtype))
            return expected

        return elementwise_oracle(*names)(on_operands)

    return register
