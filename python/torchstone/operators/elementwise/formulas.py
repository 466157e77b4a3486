"""What the oracles of inexact functions share: operands as kernels see them."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from torchstone.operators import (
    Array,
    Data,
    Expected,
    Values,
    bounds,
    budgeted,
    dtypes,
    exact,
    precise,
    result_type,
    to_float,
)
from torchstone.operators.elementwise.periodic import elementwise_oracle

Formula = Callable[..., Expected]


def pi() -> Any:
    return 4 * np.arctan(dtypes.widest_float()(1))


def conditioned(row: str, values: Values, dtype: torch.dtype, scale: Values) -> Expected:
    """Under that row of the table, plus `scale` times `spacing`, for rounded arguments and cancellation."""
    return budgeted(row, values, dtype, bounds.spacing(dtype) * scale)


def or_nan(expected: Expected, mask: Values) -> Expected:
    """NaN agrees too: at an infinity, where the function has only a limit and SciPy gives NaN."""
    if not np.any(mask):
        return expected
    return expected.or_else(exact(np.where(mask, np.nan, expected.values), expected.dtype))


def _as_float(x: Array) -> tuple[Data, torch.dtype]:
    dtype = to_float(x.dtype)
    return x.data if dtype == x.dtype else dtypes.convert(x.data, dtype), dtype


def promoted(x: Array) -> tuple[Data, torch.dtype]:
    """The operand as a kernel sees it, and the result's dtype: an integer is rounded to float32 first."""
    values, dtype = _as_float(x)
    return precise(values, dtype), dtype


def rounded_or_kept(judge: Callable[[Data, torch.dtype], Expected], x: Array) -> Expected:
    """An integer may be rounded to the result's dtype first, or keep its value."""
    values, dtype = _as_float(x)
    expected = judge(values, dtype)
    if dtype == x.dtype or np.array_equal(kept := dtypes.convert(x.data, torch.float64), values):
        return expected
    return expected.or_else(judge(kept, dtype))


def of_one(*names: str) -> Callable[[Formula], Formula]:
    """Register `formula(x, dtype, …)`, which gets the operand's values as cast to the result's dtype."""

    def register(formula: Formula) -> Formula:
        @elementwise_oracle(*names)
        def on_operand(x: Array, *args: Any, **kwargs: Any) -> Expected:
            return rounded_or_kept(lambda values, dtype: formula(values, dtype, *args, **kwargs), x)

        return formula

    return register


def _exceeds_single(x: Any) -> bool:
    is_integer = isinstance(x, Array) and x.dtype in dtypes.INTEGERS
    return is_integer and bool((dtypes.convert(x.data, torch.float32) != x.data).any())


def of_two(*names: str) -> Callable[[Formula], Formula]:
    """Register `formula(x, y, dtype)`. Operands may be cast to the result's dtype, or kept wider."""

    def register(formula: Formula) -> Formula:
        @elementwise_oracle(*names)
        def on_operands(x: Any, y: Any) -> Expected:
            dtype = to_float(result_type(x, y))

            def cast(to: torch.dtype) -> tuple[Data, ...]:
                values = (z.data if isinstance(z, Array) else z for z in (x, y))
                return np.broadcast_arrays(*(dtypes.convert(z, to) for z in values))

            expected = formula(*cast(dtype), dtype)
            if dtype in dtypes.HALVES and any(getattr(z, "dtype", None) != dtype for z in (x, y)):
                expected = expected.or_else(formula(*cast(torch.float32), dtype))
            if not dtype.is_complex and any(map(_exceeds_single, (x, y))) and dtype != torch.float64:
                expected = expected.or_else(formula(*cast(torch.float64), dtype))
            return expected

        return formula

    return register
