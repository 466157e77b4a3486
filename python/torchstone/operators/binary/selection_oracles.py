"""Operators whose result is one of their operands. Where +0 ties with −0, either may be chosen."""

from functools import partial
from typing import Any

import numpy as np

from torchstone.operators import Array, Data, Expected, dtypes, exact, result_type
from torchstone.operators.binary.operands import Operand, binary_oracle, converted, each_reading, held

_EXTREMES = {
    np.maximum: ("maximum", "max.binary"),
    np.minimum: ("minimum", "min.binary"),
    np.fmax: ("fmax",),
    np.fmin: ("fmin",),
}


def extreme(choose: Any, x: Operand, y: Operand) -> Expected:
    dtype = result_type(x, y)

    def judge(a: Data, b: Data) -> Expected:
        expected = exact(choose(a, b), dtype)
        return expected.with_signed_zeros(a != b) if expected.signed_zeros else expected

    return each_reading(judge, converted(x, dtype), converted(y, dtype))


for _choose, _names in _EXTREMES.items():
    binary_oracle(*_names)(partial(extreme, _choose))


@binary_oracle("clamp_min")
def clamp_min(x: Operand, min: Operand) -> Expected:
    return extreme(np.maximum, x, min)


@binary_oracle("clamp_max")
def clamp_max(x: Array, max: Operand) -> Expected:
    """A number below all values of an integer dtype wraps around, but torch 2.16 refuses it."""
    expected = extreme(np.minimum, x, max)
    is_below = x.dtype in dtypes.INTEGERS and type(max) is int and max < dtypes.range_of(x.dtype)[0]
    return expected.or_refused() if is_below else expected


@binary_oracle("clamp")
def clamp(x: Array, min: Operand = None, max: Operand = None) -> Expected:
    """A NaN in any operand gives NaN, and the upper bound wins where the bounds cross."""
    if min is None or max is None:
        return clamp_max(x, max) if min is None else clamp_min(x, min)
    dtype = result_type(x, min, max)

    def judge(a: Data, low: Data, high: Data) -> Expected:
        return exact(np.minimum(np.maximum(a, low), high), dtype, signed_zeros=False)

    return each_reading(judge, *(converted(operand, dtype) for operand in (x, min, max)))


@binary_oracle("heaviside")
def heaviside(x: Array, at_zero: Array) -> Expected:
    """The documented cases do not include NaN."""
    values = np.where(x.data == 0, at_zero.data, x.data > 0)
    return exact(values, x.dtype).unspecified_where(x.data != x.data)


@binary_oracle("where")
def where(x: Operand, condition: Array, other: Operand) -> Expected:
    """In OpInfo's order of arguments, which is the method's."""
    dtype = result_type(x, other)
    return exact(np.where(condition.data, held(x, dtype), held(other, dtype)), dtype)


@binary_oracle("masked_fill")
def masked_fill(x: Array, mask: Array, value: Operand) -> Expected:
    return exact(np.where(mask.data, held(value, x.dtype), x.data), x.dtype)
