"""Operators whose result is one of their operands. Where +0 ties with −0, either may be chosen."""

from functools import partial
from typing import Any

import numpy as np

from torchstone.operators import Array, Data, Expected, dtypes, exact, result_type
from torchstone.operators.binary.operands import (
    Input,
    binary_oracle,
    held,
    in_common_dtype,
    promoted,
    refusable_on_host,
)


def extreme(choose: Any, x: Input, y: Input) -> Expected:
    def judge(a: Data, b: Data) -> Expected:
        expected = exact(choose(a, b), result_type(x, y))
        return expected.with_signed_zeros(a != b) if expected.signed_zeros else expected

    return in_common_dtype(judge, x, y)


binary_oracle("maximum", "max.binary")(partial(extreme, np.maximum))
binary_oracle("minimum", "min.binary")(partial(extreme, np.minimum))
binary_oracle("fmax")(partial(extreme, np.fmax))
binary_oracle("fmin")(partial(extreme, np.fmin))


@binary_oracle("clamp_min")
def clamp_min(x: Input, min: Input) -> Expected:
    return refusable_on_host(extreme(np.maximum, x, min), min)


@binary_oracle("clamp_max")
def clamp_max(x: Array, max: Input) -> Expected:
    """A number below all values of an integer dtype wraps around, but torch 2.16 refuses it."""
    expected = refusable_on_host(extreme(np.minimum, x, max), max)
    is_below = x.dtype in dtypes.INTEGERS and type(max) is int and max < dtypes.range_of(x.dtype)[0]
    return expected.or_refused() if is_below else expected


@binary_oracle("clamp")
def clamp(x: Array, min: Input = None, max: Input = None) -> Expected:
    """A NaN in any operand gives NaN, and the upper bound wins where the bounds cross."""
    if min is None or max is None:
        return clamp_max(x, max) if min is None else clamp_min(x, min)
    dtype = result_type(x, min, max)

    def judge(a: Data, low: Data, high: Data) -> Expected:
        return exact(np.minimum(np.maximum(a, low), high), dtype, signed_zeros=False)

    return in_common_dtype(judge, x, min, max)


@binary_oracle("heaviside")
def heaviside(x: Array, at_zero: Array) -> Expected:
    """The documented cases do not include NaN."""
    values = np.where(x.data == 0, at_zero.data, x.data > 0)
    return exact(values, x.dtype).unspecified_where(x.data != x.data)


@binary_oracle("where")
def where(x: Input, condition: Array, other: Input) -> Expected:
    """In OpInfo's order of arguments, which is the method's."""
    a, b, dtype = promoted(x, other)
    return exact(np.where(condition.data, a, b), dtype)


@binary_oracle("masked_fill")
def masked_fill(x: Array, mask: Array, value: Input) -> Expected:
    return exact(np.where(mask.data, held(value, x.dtype), x.data), x.dtype)
