"""Sums, products, quotients and remainders, and the ternary operators made of them.

Integers wrap. An integer divisor of 0, and the least integer over −1, are undefined.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from torchstone.operators import (
    Data,
    Expected,
    Step,
    bounds,
    budgeted,
    dtypes,
    exact,
    precise,
    result_type,
    to_float,
)
from torchstone.operators.binary.operands import (
    Input,
    any_of,
    any_precision,
    as_factor,
    at_any_precision,
    binary_oracle,
    correctly_rounded,
    each_reading,
    held,
    is_scalar,
    wrapped_or_kept,
)


@binary_oracle("add", "__radd__")
def add(x: Input, y: Input, *, alpha: Any = 1, subtract: bool = False) -> Expected:
    """A plain real sum is correctly rounded. `alpha·y` is fused, or rounded to the dtype first."""
    dtype = result_type(x, y)
    combine = np.subtract if subtract else np.add
    if not dtypes.is_inexact(dtype):
        return exact(combine(held(x, dtype), held(alpha, dtype) * held(y, dtype)), dtype)

    def judge(a: Data, b: Data, scale: Data) -> Expected:
        if scale == 1 and not dtype.is_complex:
            return correctly_rounded(combine(a, b), dtype)
        term = Step.of(b, dtype) if scale == 1 else Step.of(b, dtype) * Step.of(scale, dtype)
        return (Step.of(a, dtype) + (-term if subtract else term)).expected("a product and a sum")

    return at_any_precision(judge, dtype, x, y, alpha)


@binary_oracle("sub")
def sub(x: Input, y: Input, *, alpha: Any = 1) -> Expected:
    return add(x, y, alpha=alpha, subtract=True)


@binary_oracle("rsub", "__rsub__")
def rsub(x: Input, y: Input, *, alpha: Any = 1) -> Expected:
    return sub(y, x, alpha=alpha)


@binary_oracle("mul", "__rmul__")
def mul(x: Input, y: Input) -> Expected:
    dtype = result_type(x, y)
    wide = dtypes.compute_type(dtype)

    def judge(a: Data, b: Data) -> Expected:
        if dtype.is_complex:
            return (Step.of(a, wide) * Step.of(b, wide)).expected("a complex product", dtype)
        return correctly_rounded(a * b, dtype)

    return each_reading(judge, any_precision(x, dtype), as_factor(y, dtype))


@binary_oracle("div")
def div(x: Input, y: Input, *, rounding_mode: str | None = None) -> Expected:
    return {None: true_divide, "floor": floor_divide, "trunc": trunc_divide}[rounding_mode](x, y)


@binary_oracle("true_divide")
def true_divide(x: Input, y: Input) -> Expected:
    dtype = to_float(result_type(x, y))
    wide = dtypes.compute_type(dtype)

    def judge(a: Data, b: Data) -> Expected:
        if dtype.is_complex:
            return (Step.of(a, wide) / Step.of(b, wide)).expected("a complex quotient", dtype)
        return budgeted("div", precise(a, dtype) / b, dtype).with_signed_zeros()

    return each_reading(judge, any_precision(x, dtype), as_factor(y, dtype))


@binary_oracle("__rdiv__")
def reversed_divide(x: Input, y: Input) -> Expected:
    """Two operators: the reciprocal of `x` in its own precision, and a product."""
    own = to_float(x.dtype)
    dtype = result_type(replace(x, dtype=own), y)
    reciprocal = (Step.of(1, own) / Step.of(held(x, own), own)).to(dtype)
    return each_reading(
        lambda b: (reciprocal * Step.of(b, dtype)).expected("a reciprocal and a product"), as_factor(y, dtype)
    )


@binary_oracle("floor_divide")
def floor_divide(x: Input, y: Input) -> Expected:
    """Python's `//`: the floor of the true quotient, so 1 // 0.1 is 9.

    Kernels divide `x − fmod(x, y)` and round to a whole number. That is exact until their four roundings
    in the dtype add up to a half.
    """
    dtype = result_type(x, y)
    if not dtypes.is_inexact(dtype):
        return wrapped_or_kept(lambda a, b: exact(a // b, dtype), x, y)

    def judge(a: Data, b: Data) -> Expected:
        quotient = np.asarray(precise(a, dtype) // b)
        drift = 2 * dtypes.format_of(dtype).eps * np.abs(quotient)
        bound = np.where((drift < 0.5) | ~np.isfinite(quotient), 0.0, drift + 0.5)
        bound = bounds.with_oracle_error(bound, dtype)
        return Expected(quotient, dtype, bound, "the floor of the true quotient").with_signed_zeros()

    return at_any_precision(judge, dtype, x, y)


def trunc_divide(x: Input, y: Input) -> Expected:
    """A quotient within the budget, truncated. A whole one is exact, unless a scalar's reciprocal is used."""
    dtype = result_type(x, y)
    if not dtypes.is_inexact(dtype):
        return wrapped_or_kept(lambda a, b: exact((a - np.fmod(a, b)) // b, dtype), x, y)

    def judge(a: Data, b: Data) -> Expected:
        quotient = budgeted("div", precise(a, dtype) / b, dtype)
        whole, size = np.trunc(quotient.values), np.abs(quotient.values)
        sure = (dtypes.convert(whole, dtype) == quotient.values) & (not is_scalar(y))
        if not dtypes.host_is_wider(dtype):  # 1 / 0.1 is whole only because it was rounded
            sure = sure & (np.fmod(a, b) == 0)
        low, high = (np.trunc(size + slack) for slack in (-quotient.bound, quotient.bound))
        reach = np.maximum(high - np.abs(whole), np.abs(whole) - low)
        bound = np.where(sure, 0.0, np.fmax(reach, 0))
        return Expected(np.asarray(whole), dtype, bound, "a truncated quotient").with_signed_zeros()

    return at_any_precision(judge, dtype, x, y)


def _rest(a: Data, b: Data, dtype: Any) -> Data:
    """Long double has the exact remainder as one instruction."""
    if not dtype.is_floating_point:
        return np.asarray(np.fmod(a, b))
    return np.asarray(np.fmod(a.astype(dtypes.widest_float()), b), np.float64)


@binary_oracle("fmod")
def fmod(x: Input, y: Input) -> Expected:
    """With the sign of the dividend. It is representable if the operands are."""
    dtype = result_type(x, y)
    if not dtypes.is_inexact(dtype):
        return wrapped_or_kept(lambda a, b: exact(np.fmod(a, b), dtype), x, y)
    return at_any_precision(lambda a, b: correctly_rounded(_rest(a, b, dtype), dtype), dtype, x, y)


@binary_oracle("remainder")
def remainder(x: Input, y: Input) -> Expected:
    """`fmod`, plus the divisor where their signs differ. The sign of a zero is left open."""
    dtype = result_type(x, y)

    def judge(a: Data, b: Data) -> Expected:
        rest = _rest(a, b, dtype)
        values = np.where((rest != 0) & ((rest < 0) != (b < 0)), rest + b, rest)
        return correctly_rounded(values, dtype).with_signed_zeros(False)

    return at_any_precision(judge, dtype, x, y) if dtypes.is_inexact(dtype) else wrapped_or_kept(judge, x, y)


@binary_oracle("__rmod__")
def reversed_remainder(x: Input, y: Input) -> Expected:
    return remainder(y, x)


def _one_kernel(formulas: Callable[..., list[Step]], dtype: Any, source: str, *operands: Input) -> Expected:
    """Any of the formulas, with all steps in at least single precision."""

    def judge(*readings: Data) -> Expected:
        steps = (Step.of(data, dtypes.compute_type(dtype)) for data in readings)
        return any_of(result.expected(source, dtype) for result in formulas(*steps))

    return at_any_precision(judge, dtype, *operands)


@binary_oracle("addcmul")
def addcmul(x: Input, first: Input, second: Input, *, value: Any = 1) -> Expected:
    dtype = result_type(x, first, second)
    if not dtypes.is_inexact(dtype):
        a, b, c, scale = (held(operand, dtype) for operand in (x, first, second, value))
        return exact(a + scale * b * c, dtype)

    def formulas(a: Step, b: Step, c: Step, scale: Step) -> list[Step]:
        return [a + scale * (b * c), a + (scale * b) * c]

    return _one_kernel(formulas, dtype, "two products and a sum", x, first, second, value)


@binary_oracle("addcdiv")
def addcdiv(x: Input, first: Input, second: Input, *, value: Any = 1) -> Expected:
    def formulas(a: Step, b: Step, c: Step, scale: Step) -> list[Step]:
        return [a + scale * (b / c), a + (scale * b) / c]

    dtype = result_type(x, first, second)
    return _one_kernel(formulas, dtype, "a quotient, a product and a sum", x, first, second, value)


@binary_oracle("lerp")
def lerp(start: Input, end: Input, weight: Input) -> Expected:
    """The documented formula, or its mirror image from `end`, which kernels use for large weights."""

    def formulas(a: Step, b: Step, w: Step) -> list[Step]:
        span = b - a
        forward = a + w * span
        return [forward, forward.where(np.abs(w.value) < 0.5, b - (1 - w) * span)]

    return _one_kernel(formulas, result_type(start, end, weight), "an interpolation", start, end, weight)
