"""Quotients and remainders. An integer divisor of 0, and the least integer over −1, are undefined."""

from dataclasses import replace

import numpy as np
import torch

from torchstone.operators import (
    Array,
    Data,
    Expected,
    Step,
    budgeted,
    dtypes,
    exact,
    precise,
    result_type,
    to_float,
)
from torchstone.operators.binary.operands import (
    Operand,
    any_precision,
    as_factor,
    binary_oracle,
    correctly_rounded,
    each_reading,
    held,
    is_scalar,
)


@binary_oracle("div")
def div(x: Operand, y: Operand, *, rounding_mode: str | None = None) -> Expected:
    return {None: true_divide, "floor": floor_divide, "trunc": trunc_divide}[rounding_mode](x, y)


@binary_oracle("true_divide")
def true_divide(x: Operand, y: Operand) -> Expected:
    dtype = to_float(result_type(x, y))
    wide = dtypes.compute_type(dtype)

    def judge(a: Data, b: Data) -> Expected:
        if dtype.is_complex:
            return (Step.of(a, wide) / Step.of(b, wide)).expected("a complex quotient", dtype)
        return budgeted("div", precise(a, dtype) / b, dtype).with_signed_zeros()

    return each_reading(judge, any_precision(x, dtype), as_factor(y, dtype))


@binary_oracle("__rdiv__")
def reversed_divide(x: Array, y: Operand) -> Expected:
    """Two operators: the reciprocal of `x` in its own precision, and a product."""
    own = to_float(x.dtype)
    dtype = result_type(replace(x, dtype=own), y)
    reciprocal = (Step.of(1, own) / Step.of(held(x, own), own)).to(dtype)
    return each_reading(
        lambda b: (reciprocal * Step.of(b, dtype)).expected("a reciprocal and a product"), as_factor(y, dtype)
    )


@binary_oracle("floor_divide")
def floor_divide(x: Operand, y: Operand) -> Expected:
    """Python's `//`: the floor of the true quotient, so 1 // 0.1 is 9.

    Kernels divide `x − fmod(x, y)` and round to a whole number. That is exact until their four roundings
    in the dtype add up to a half.
    """
    dtype = result_type(x, y)
    if not dtypes.is_inexact(dtype):
        return exact(held(x, dtype) // held(y, dtype), dtype)

    def judge(a: Data, b: Data) -> Expected:
        quotient = np.asarray(precise(a, dtype) // b)
        drift = 2 * dtypes.format_of(dtype).eps * np.abs(quotient)
        bound = np.where((drift < 0.5) | ~np.isfinite(quotient), 0.0, drift + 0.5)
        return Expected(quotient, dtype, bound, "the floor of the true quotient").with_signed_zeros()

    return each_reading(judge, any_precision(x, dtype), any_precision(y, dtype))


def trunc_divide(x: Operand, y: Operand) -> Expected:
    """A quotient within the budget, truncated. A whole one is exact, unless a scalar's reciprocal is used."""
    dtype = result_type(x, y)
    if not dtypes.is_inexact(dtype):
        a, b = held(x, dtype), held(y, dtype)
        return exact((a - np.fmod(a, b)) // b, dtype)

    def judge(a: Data, b: Data) -> Expected:
        quotient = budgeted("div", precise(a, dtype) / b, dtype)
        whole, size = np.trunc(quotient.values), np.abs(quotient.values)
        sure = (dtypes.convert(whole, dtype) == quotient.values) & (not is_scalar(y))
        low, high = (np.trunc(size + slack) for slack in (-quotient.bound, quotient.bound))
        reach = np.maximum(high - np.abs(whole), np.abs(whole) - low)
        bound = np.where(sure, 0.0, np.fmax(reach, 0))
        return Expected(np.asarray(whole), dtype, bound, "a truncated quotient").with_signed_zeros()

    return each_reading(judge, any_precision(x, dtype), any_precision(y, dtype))


def _both(x: Operand, y: Operand) -> tuple[Data, Data, torch.dtype]:
    dtype = result_type(x, y)
    a, b = held(x, dtype), held(y, dtype)
    # Long double has the exact remainder as one instruction.
    return (a.astype(np.longdouble) if dtype.is_floating_point else a), b, dtype


@binary_oracle("fmod")
def fmod(x: Operand, y: Operand) -> Expected:
    """Always representable, with the sign of the dividend."""
    a, b, dtype = _both(x, y)
    return exact(np.fmod(a, b), dtype)


@binary_oracle("remainder")
def remainder(x: Operand, y: Operand) -> Expected:
    """`fmod`, plus the divisor where their signs differ. The sign of a zero is left open."""
    a, b, dtype = _both(x, y)
    rest = dtypes.convert(np.fmod(a, b), dtype)
    values = np.where((rest != 0) & ((rest < 0) != (b < 0)), rest + b, rest)
    return correctly_rounded(values, dtype).with_signed_zeros(False)


@binary_oracle("__rmod__")
def reversed_remainder(x: Operand, y: Operand) -> Expected:
    return remainder(y, x)
