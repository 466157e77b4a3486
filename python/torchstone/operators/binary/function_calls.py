"""Powers, elementary functions, and operators on the bits of floats and integers."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from torchstone.operators import (
    BFLOAT16_WITH_COMPLEX,
    Call,
    Calls,
    Data,
    Draw,
    Operator,
    calls,
    dtypes,
    old_describe,
)
from torchstone.operators.binary.binary_family import (
    CPU_SCALAR,
    NUMBERS,
    SCALAR,
    Binary,
    OffZero,
    any_number,
    in_range,
)
from torchstone.operators.elementwise.elementwise_family import Operand

#: Exponents for which kernels have a path of their own.
_SHORTCUTS = (0.0, 0.5, -0.5, -1, -1.0, 2.0, -2, -2.0, 3, 3.0, 4, 10)
_BASE = Operand(0.25, 4, number=True, cpu_scalar=True)
#: Ordinary integer exponents are not negative, which a Python number must not be.
_EXPONENT = Operand(-0.9, 3.5, number=True, cpu_scalar=True)


def _no_partner(dtype: torch.dtype) -> Collection[torch.dtype]:
    return ()


def _scalings(dtype: torch.dtype) -> Collection[torch.dtype]:
    """`ldexp` has no kernel for a float and a bool exponent, nor for a power of two in 16-bit complex."""
    narrow = dtypes.HALVES if torch.complex64 != BFLOAT16_WITH_COMPLEX else [torch.float16]
    absent = dtypes.INEXACT if dtype == torch.bool else narrow if dtype.is_complex else []
    return [partner for partner in dtypes.COMMON if partner not in (torch.bool, *absent)]


def _exponent(number: Any, dtype: torch.dtype) -> bool:
    return in_range(number, dtype) and (dtypes.is_inexact(dtype) or number >= 0)


Binary((_BASE, _EXPONENT), takes=_exponent, numbers=(*NUMBERS, *_SHORTCUTS)).register("pow")
Binary((_BASE, _EXPONENT), takes=any_number, numbers=(*NUMBERS, *_SHORTCUTS), casts_out=False).register(
    "float_power"
)
Binary((Operand(-0.9, 3.5), _BASE), takes=in_range).register("__rpow__")
Binary((Operand(), Operand(-6, 6)), partners=_scalings).register("ldexp")

Binary((CPU_SCALAR, CPU_SCALAR)).register("atan2", "hypot")
Binary((CPU_SCALAR, Operand(-5, 5, cpu_scalar=True))).register("nextafter")
Binary((OffZero(cpu_scalar=True), SCALAR), takes=any_number).register("copysign")
Binary((SCALAR, Operand(0.25, 4, number=True, cpu_scalar=True)), takes=any_number).register("xlogy")
Binary((Operand(), Operand())).register("logaddexp", "logaddexp2")
Binary((Operand(), Operand()), partners=_no_partner).register("masked.logaddexp")
Binary((Operand(), Operand()), partners=_no_partner, casts_out=False).register("complex")
Binary((Operand(0.25, 4), Operand(-7, 7)), partners=_no_partner, casts_out=False).register("polar")
old_describe("complex", "polar", without={"overlap": "no operand has the dtype of the result"})


@calls("typical", "pow", "float_power", dtypes=dtypes.INEXACT)
def scalar_powers(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    yield Call("number-base", 1.7, draw.ordinary((3, 37), dtype))
    yield Call("square", draw.ordinary((3, 37), dtype), 2)


@calls("values", "pow", "float_power", dtypes=dtypes.FLOATS)
def large_powers(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """Results across the whole range, where exp(y·log x) in working precision is far off."""
    base = draw.ordinary(256, dtype, 2, 4)
    reach = np.frexp(dtypes.format_of(dtype).max)[1] // 2
    yield Call("large-exponents", base, draw.ordinary(256, dtype, -reach, reach))
    yield Call("negative-base", base.with_values(-base.data), draw.integers(256, dtype, -reach, reach))


@calls("errors", "pow")
def negative_power(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    yield Call("integer-to-negative-number", draw.ordinary(5, torch.int64, 1, 4), -1)


@calls("values", "ldexp", dtypes=dtypes.FLOATS)
def integer_exponents(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    reach = int(np.frexp(dtypes.format_of(dtype).max)[1]) + 30
    yield Call("int32-exponents", draw.ordinary(512, dtype), draw.integers(512, torch.int32, -reach, reach))


@calls("values", "logaddexp", "logaddexp2", dtypes=dtypes.FLOATS)
def large_mean(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """Close operands whose exponentials overflow or vanish."""
    for mean in (-1100, -120, 120, 1100):
        yield Call(f"mean={mean}", *(draw.ordinary(128, dtype, mean - 3, mean + 3) for _ in range(2)))


@calls("typical", "masked.logaddexp")
def masks(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    x, y = (draw.ordinary((3, 37), dtype) for _ in range(2))
    yield Call("input-mask", x, y, input_mask=draw.mask((3, 37)))
    yield Call("other-mask", x, y, other_mask=draw.mask((1, 37)))


@calls("errors", "complex", "polar")
def unlike_parts(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    whole = draw.ordinary(5, torch.int64)
    yield Call("integers", whole, whole)
    yield Call("mixed-dtypes", draw.ordinary(5, torch.float32), draw.ordinary(5, torch.float16))


def _counts(dtype: torch.dtype) -> Mapping[str, Sequence[int]]:
    return {"every-count": range(8 * dtype.itemsize + 2)}


def _not_least(values: Data, dtype: torch.dtype) -> Data:
    """No positive multiple of the least integer fits its dtype."""
    return values + (values == dtypes.range_of(dtype)[0]) if dtype in dtypes.SIGNED else values


_BITS = Operand(-120, 120, number=True, cpu_scalar=True)
_COUNT = Operand(0, 7, _counts, number=True, cpu_scalar=True)
_BITWISE = ("bitwise_and", "bitwise_or", "bitwise_xor")
_SHIFTS = ("bitwise_left_shift", "bitwise_right_shift")

Binary((_BITS, _BITS), takes=any_number, no_out_with_number=[0]).register(*_BITWISE)
Binary((Operand(-120, 120), _BITS), takes=any_number).register("__rand__", "__ror__", "__rxor__")
Binary((_BITS, _COUNT), numbers=(*NUMBERS, 7, 31, 40), no_out_with_number=[0]).register(*_SHIFTS)
Binary((Operand(-120, 120),) * 2).register("gcd")
Binary((Operand(-11, 11, valid=_not_least),) * 2).register("lcm")


@calls("values", "gcd", "lcm")
def common_factors(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """A large common factor, so that the product overflows and the least common multiple does not."""
    factor = draw.integers(256, dtype, 1, dtypes.range_of(dtype)[1] // 25)
    multiples = (factor.with_values(factor.data * draw.integers(256, dtype, -5, 5).data) for _ in range(2))
    yield Call("common-factor", *multiples)


@calls("errors", *_BITWISE, *_SHIFTS, "gcd", "lcm")
def floats(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    x = draw.ordinary(5, torch.float32, 1, 4)
    yield Call("floats", x, x)
