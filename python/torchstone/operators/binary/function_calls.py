"""Powers, elementary functions, and operators on the sign and bits of a float."""

from collections.abc import Collection
from typing import Any

import numpy as np
import torch

from torchstone.operators import (
    BFLOAT16_WITH_COMPLEX,
    Call,
    Calls,
    Draw,
    Limitation,
    Operator,
    dtypes,
    extra_calls,
    leave_out,
    to_float,
)
from torchstone.operators.binary.binary_family import CPU_SCALAR, NUMBERS, SCALAR, Binary, OffZero, in_range
from torchstone.operators.elementwise.elementwise_family import Operand

#: Exponents for which kernels have a path of their own.
_SHORTCUTS = (0.0, 0.5, -0.5, -1, -1.0, 2.0, -2, -2.0, 3, 3.0, 4, 10)
_BASE = Operand(0.25, 4, number=True, cpu_scalar=True)
#: Ordinary integer exponents are not negative, which a Python number must not be.
_EXPONENT = Operand(-0.9, 3.5, number=True, cpu_scalar=True)


def _ldexp_partners(dtype: torch.dtype) -> Collection[torch.dtype]:
    """The first operand also takes these dtypes, so a bool tensor cannot have inexact partners either."""
    narrow = dtypes.HALVES if torch.complex64 != BFLOAT16_WITH_COMPLEX else [torch.float16]
    absent = dtypes.INEXACT if dtype == torch.bool else narrow if dtype.is_complex else []
    return [partner for partner in dtypes.COMMON if partner not in (torch.bool, *absent)]


def _exponent(number: Any, dtype: torch.dtype) -> bool:
    return in_range(number, dtype) and (dtypes.is_inexact(dtype) or number >= 0)


Binary((_BASE, _EXPONENT), accepts=_exponent, numbers=(*NUMBERS, *_SHORTCUTS)).register("pow")
Binary((_BASE, _EXPONENT), numbers=(*NUMBERS, *_SHORTCUTS), casts_out=False).register("float_power")
Binary((Operand(-0.9, 3.5), _BASE), accepts=in_range).register("__rpow__")
Binary((Operand(), Operand(-6, 6)), partners=_ldexp_partners).register("ldexp")
_NO_KERNEL = "PyTorch has no kernel for them"
leave_out(Limitation("arguments", _NO_KERNEL, part="floats with bool exponents"), "ldexp")
leave_out(Limitation("arguments", _NO_KERNEL, part="float16 exponents", only_in=dtypes.COMPLEX), "ldexp")

Binary((CPU_SCALAR, CPU_SCALAR)).register("atan2", "hypot")
Binary((CPU_SCALAR, Operand(-5, 5, cpu_scalar=True))).register("nextafter")
Binary((OffZero(cpu_scalar=True), SCALAR)).register("copysign")
Binary((SCALAR, Operand(0.25, 4, number=True, cpu_scalar=True))).register("xlogy")
Binary((Operand(), Operand())).register("logaddexp", "logaddexp2")
Binary((Operand(), Operand()), partners=lambda dtype: ()).register("masked.logaddexp")
Binary((Operand(), Operand()), partners=lambda dtype: (), casts_out=False).register("complex")
Binary((Operand(0.25, 4), Operand(-7, 7)), partners=lambda dtype: (), casts_out=False).register("polar")
leave_out(Limitation("overlap", "no operand has the dtype of the result"), "complex", "polar")


def _greatest_exponent(dtype: torch.dtype) -> int:
    return int(np.frexp(dtypes.format_of(dtype).max)[1])


@extra_calls("typical", "pow", "float_power")
def scalar_powers(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    yield Call("number-base", 1.7, draw.ordinary((3, 37), dtype))
    yield Call("square", draw.ordinary((3, 37), dtype), 2)
    if not dtypes.is_inexact(dtype):
        yield Call("whole-base", 3, draw.integers((3, 37), dtype, 0, 4))


@extra_calls("values", "pow", "float_power")
def large_powers(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """Results across the whole range, where exp(y·log x) in working precision is far off."""
    base = draw.ordinary(256, dtype, 2, 4)
    if dtype.is_floating_point:
        limit = _greatest_exponent(dtype) // 2
        yield Call("large-exponents", base, draw.ordinary(256, dtype, -limit, limit))
        yield Call("negative-base", base.with_values(-base.data), draw.integers(256, dtype, -limit, limit))
    elif dtype.is_complex:
        limit = _greatest_exponent(dtype) // 3
        exponents = draw.ordinary(256, dtype, -1, 1).data
        yield Call("large-exponents", base, base.with_values(limit * exponents.real + 1j * exponents.imag))
    elif op.name == "float_power":
        yield Call("large-exponents", base, draw.integers(256, torch.int32, -500, 500))
    else:  # the powers of an even base soon wrap to 0
        exponents = draw.integers(256, dtype, 0, dtypes.range_of(dtype)[1]).data
        yield Call("large-exponents", base.with_values(2 * base.data - 1), base.with_values(exponents))


@extra_calls("values", "pow", "float_power")
def whole_powers(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """Past the exponents with a path of their own, a kernel loops over their bits or asks a library."""
    if dtype != torch.bool:
        base = draw.ordinary(37, dtype, -3, 3)
        yield from (Call(f"exponent={exponent}", base, exponent) for exponent in range(5, 10))


@extra_calls("errors", "pow")
def negative_power(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    yield Call("integer-to-negative-number", draw.ordinary(5, torch.int64, 1, 4), -1)


@extra_calls("values", "ldexp")
def integer_exponents(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """Complex powers of two stay in range, outside which the product is unspecified."""
    limit = _greatest_exponent(to_float(dtype)) + (-4 if dtype.is_complex else 30)
    exponents = draw.integers(512, torch.int32, -limit, limit)
    yield Call("int32-exponents", draw.ordinary(512, dtype), exponents)


@extra_calls("arguments", "ldexp")
def mixes_with_bool(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    x = draw.ordinary((3, 37), dtype)
    if dtype == torch.bool:
        for partner in (*dtypes.FLOATS, torch.complex64, torch.complex128):
            yield Call(f"1={partner}", x, draw.ordinary((3, 37), partner, -6, 6))
    elif not dtype.is_floating_point:
        yield Call(f"1={torch.bool}", x, draw.mask((3, 37)))


@extra_calls("values", "logaddexp", "logaddexp2")
def large_mean(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """Close operands whose exponentials overflow or vanish."""
    for mean in (-1100, -120, 120, 1100):
        operands = [draw.ordinary(128, dtype, mean - 3, mean + 3) for _ in range(2)]
        if dtype.is_complex:
            operands = [x.with_values(x.data - 1j * mean) for x in operands]
        yield Call(f"mean={mean}", *operands)


@extra_calls("arguments", "masked.logaddexp")
def mixed_floats(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """The result has the dtype of the first operand."""
    x, mask = draw.ordinary((3, 37), dtype), draw.mask((3, 37))
    for partner in dtypes.FLOATS:
        if partner != dtype:
            yield Call(f"1={partner}", x, draw.ordinary((3, 37), partner), other_mask=mask)


@extra_calls("typical", "masked.logaddexp")
def masks(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    x, y = (draw.ordinary((3, 37), dtype) for _ in range(2))
    yield Call("input-mask", x, y, input_mask=draw.mask((3, 37)))
    yield Call("other-mask", x, y, other_mask=draw.mask((1, 37)))


@extra_calls("errors", "complex", "polar")
def unlike_parts(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    whole = draw.ordinary(5, torch.int64)
    yield Call("integers", whole, whole)
    yield Call("mixed-dtypes", draw.ordinary(5, torch.float32), draw.ordinary(5, torch.float16))
