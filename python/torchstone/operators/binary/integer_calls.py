"""Bitwise operators, shifts, and common divisors and multiples."""

from dataclasses import replace

import torch

from torchstone.operators import Call, Calls, Data, Draw, Limitation, Operator, dtypes, extra_calls, leave_out
from torchstone.operators.binary.binary_family import NUMBERS, Binary, beyond_range, fits
from torchstone.operators.elementwise.elementwise_family import Operand


def _not_least(values: Data, dtype: torch.dtype) -> Data:
    return values + (values == dtypes.range_of(dtype)[0]) if dtype in dtypes.SIGNED else values


_BITS = Operand(-120, 120, number=True, cpu_scalar=True)
_COUNT = replace(_BITS, low=0, high=7, points=lambda dtype: {"every-count": range(8 * dtype.itemsize + 2)})
_BITWISE = ("bitwise_and", "bitwise_or", "bitwise_xor")
_SHIFTS = ("bitwise_left_shift", "bitwise_right_shift")

Binary((_BITS, _BITS), no_out_with_number=[0]).register(*_BITWISE)
Binary((Operand(-120, 120), _BITS)).register("__rand__", "__ror__", "__rxor__")
_NUMBER_COUNTS = (*NUMBERS, 7, 31, 40)
Binary((_BITS, _COUNT), accepts=fits, numbers=_NUMBER_COUNTS, no_out_with_number=[0]).register(*_SHIFTS)
Binary((Operand(-120, 120),) * 2).register("gcd")
Binary((Operand(-11, 11, valid=_not_least),) * 2).register("lcm")
_NO_MULTIPLE = "no positive multiple of it fits the dtype"
leave_out(Limitation("values", _NO_MULTIPLE, part="the least integer", only_in=dtypes.SIGNED), "lcm")


@extra_calls("values", *_SHIFTS)
def wrapping_numbers(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """A right shift by so large a count is undefined."""
    for number in beyond_range(101, dtype):
        yield Call(f"0={number}", number, _COUNT.ordinary(draw, 197, dtype))
    if op.name == "bitwise_left_shift":
        for number in beyond_range(3, dtype):
            yield Call(f"1={number}", _BITS.ordinary(draw, 197, dtype), number)


@extra_calls("values", "gcd", "lcm")
def common_factors(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """A large common factor, so that the product overflows and the least common multiple does not."""
    factor = draw.integers(256, dtype, 1, dtypes.range_of(dtype)[1] // 25)
    multiples = (factor.with_values(factor.data * draw.integers(256, dtype, -5, 5).data) for _ in range(2))
    yield Call("common-factor", *multiples)


@extra_calls("errors", *_BITWISE, *_SHIFTS, "gcd", "lcm")
def floats(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    x = draw.ordinary(5, torch.float32, 1, 4)
    yield Call("floats", x, x)
