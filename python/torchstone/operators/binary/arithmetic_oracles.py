"""Sums and products, and the ternary operators made of them. Integers wrap."""

from collections.abc import Callable
from typing import Any

import numpy as np

from torchstone.operators import Data, Expected, Step, dtypes, exact, result_type
from torchstone.operators.binary.operands import (
    Operand,
    any_of,
    any_precision,
    as_factor,
    binary_oracle,
    correctly_rounded,
    each_reading,
    held,
)


def _scaled_sum(x: Operand, y: Operand, alpha: Any, *, subtract: bool) -> Expected:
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

    return each_reading(judge, *(any_precision(operand, dtype) for operand in (x, y, alpha)))


@binary_oracle("add", "__radd__")
def add(x: Operand, y: Operand, *, alpha: Any = 1) -> Expected:
    return _scaled_sum(x, y, alpha, subtract=False)


@binary_oracle("sub")
def sub(x: Operand, y: Operand, *, alpha: Any = 1) -> Expected:
    return _scaled_sum(x, y, alpha, subtract=True)


@binary_oracle("rsub", "__rsub__")
def rsub(x: Operand, y: Operand, *, alpha: Any = 1) -> Expected:
    return sub(y, x, alpha=alpha)


@binary_oracle("mul", "__rmul__")
def mul(x: Operand, y: Operand) -> Expected:
    dtype = result_type(x, y)
    wide = dtypes.compute_type(dtype)

    def judge(a: Data, b: Data) -> Expected:
        if dtype.is_complex:
            return (Step.of(a, wide) * Step.of(b, wide)).expected("a complex product", dtype)
        return correctly_rounded(a * b, dtype)

    return each_reading(judge, any_precision(x, dtype), as_factor(y, dtype))


def _one_kernel(formulas: Callable[..., list[Step]], dtype: Any, source: str, *operands: Operand) -> Expected:
    """Any of the formulas, with all steps in at least single precision."""

    def judge(*readings: Data) -> Expected:
        steps = (Step.of(data, dtypes.compute_type(dtype)) for data in readings)
        return any_of(result.expected(source, dtype) for result in formulas(*steps))

    return each_reading(judge, *(any_precision(operand, dtype) for operand in operands))


@binary_oracle("addcmul")
def addcmul(x: Operand, first: Operand, second: Operand, *, value: Any = 1) -> Expected:
    dtype = result_type(x, first, second)
    if not dtypes.is_inexact(dtype):
        a, b, c, scale = (held(operand, dtype) for operand in (x, first, second, value))
        return exact(a + scale * b * c, dtype)

    def formulas(a: Step, b: Step, c: Step, scale: Step) -> list[Step]:
        return [a + scale * (b * c), a + (scale * b) * c]

    return _one_kernel(formulas, dtype, "two products and a sum", x, first, second, value)


@binary_oracle("addcdiv")
def addcdiv(x: Operand, first: Operand, second: Operand, *, value: Any = 1) -> Expected:
    def formulas(a: Step, b: Step, c: Step, scale: Step) -> list[Step]:
        return [a + scale * (b / c), a + (scale * b) / c]

    dtype = result_type(x, first, second)
    return _one_kernel(formulas, dtype, "a quotient, a product and a sum", x, first, second, value)


@binary_oracle("lerp")
def lerp(start: Operand, end: Operand, weight: Operand) -> Expected:
    """The documented formula, or its mirror image from `end`, which kernels use for large weights."""

    def formulas(a: Step, b: Step, w: Step) -> list[Step]:
        span = b - a
        forward = a + w * span
        return [forward, forward.where(np.abs(w.value) < 0.5, b - (1 - w) * span)]

    return _one_kernel(formulas, result_type(start, end, weight), "an interpolation", start, end, weight)
