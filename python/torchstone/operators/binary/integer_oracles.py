"""Bitwise operators, shifts, and common divisors and multiples."""

from functools import partial
from typing import Any

import numpy as np
import torch

from torchstone.operators import Data, Expected, dtypes, exact, result_type
from torchstone.operators.binary.operands import Input, binary_oracle, promoted, wrapped_or_kept


def bitwise(function: Any, x: Input, y: Input) -> Expected:
    a, b, dtype = promoted(x, y)
    return exact(function(a, b), dtype)


for _name, _function in {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}.items():
    binary_oracle(f"bitwise_{_name}", f"__r{_name}__")(partial(bitwise, _function))


def _within_width(count: Data, dtype: torch.dtype) -> Data:
    return (count >= 0) & (count < 8 * dtype.itemsize)


@binary_oracle("bitwise_left_shift")
def left_shift(x: Input, y: Input) -> Expected:
    """A count that is negative, or the width or more, gives 0 on the CPU and on CUDA."""
    dtype = result_type(x, y)

    def judge(a: Data, count: Data) -> Expected:
        inside = _within_width(count, dtype)
        return exact((a << (count * inside)) * inside, dtype)

    return wrapped_or_kept(judge, x, y)


@binary_oracle("bitwise_right_shift")
def right_shift(x: Input, y: Input) -> Expected:
    """Arithmetic. Documented as undefined for a count that is negative, or the width or more."""
    dtype = result_type(x, y)

    def judge(a: Data, count: Data) -> Expected:
        inside = _within_width(count, dtype)
        return exact(a >> (count * inside), dtype).unspecified_where(~inside)

    return wrapped_or_kept(judge, x, y)


def _magnitude(values: Data) -> Data:
    return np.asarray(np.abs(values.astype(np.int64))).astype(np.uint64)


@binary_oracle("gcd")
def gcd(x: Input, y: Input) -> Expected:
    """Never negative, and open only where it does not fit: the least integer with itself or with 0."""
    a, b, dtype = promoted(x, y)
    divisor = np.gcd(_magnitude(a), _magnitude(b))
    return exact(divisor, dtype).unspecified_where(divisor > dtypes.range_of(dtype)[1])


@binary_oracle("lcm")
def lcm(x: Input, y: Input) -> Expected:
    """Open where it does not fit."""
    a, b, dtype = promoted(x, y)
    a, b, one = _magnitude(a), _magnitude(b), np.uint64(1)
    reduced = a // np.maximum(np.gcd(a, b), one)
    too_large = (b > 0) & (reduced > np.uint64(dtypes.range_of(dtype)[1]) // np.maximum(b, one))
    return exact(reduced * b, dtype).unspecified_where(too_large)
