"""Sums, products, quotients, remainders and interpolation."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from torchstone.operators import (
    Array,
    Call,
    Calls,
    Data,
    Draw,
    Operator,
    Size,
    array,
    calls,
    category,
    dtypes,
    old_describe,
    result_type,
)
from torchstone.operators.binary.binary_family import (
    CPU_SCALAR,
    SCALAR,
    Binary,
    OffZero,
    any_number,
    in_range,
    unwrapped,
    varied,
    with_keyword,
)
from torchstone.operators.elementwise.elementwise_family import Operand

_SHAPE = (3, 37)
_ALPHA = with_keyword("alpha", 3, -1.7)
_VALUE = with_keyword("value", 3, -1.7)


def _not_bool(dtype: torch.dtype) -> Collection[torch.dtype]:
    return [partner for partner in dtypes.COMMON if partner != torch.bool]


def _subtrahend(number: Any, dtype: torch.dtype) -> bool:
    return not isinstance(number, bool)


Binary((SCALAR, SCALAR), _ALPHA, takes=any_number).register("add")
Binary((SCALAR, SCALAR), _ALPHA, partners=_not_bool, takes=_subtrahend).register("sub")
Binary(options=_ALPHA, partners=_not_bool, takes=_subtrahend).register("rsub")
Binary(partners=_not_bool, takes=_subtrahend).register("__rsub__")
Binary((SCALAR, SCALAR), takes=any_number).register("mul")
Binary((SCALAR, OffZero(number=True, cpu_scalar=True)), takes=any_number).register(
    "div.no_rounding_mode", "true_divide"
)
Binary(takes=any_number).register("__radd__", "__rmul__", "__rdiv__")
Binary((Operand(), Operand(), CPU_SCALAR), _VALUE).register("addcmul")
Binary((Operand(), Operand(), Operand(0.25, 4)), _VALUE).register("addcdiv")
Binary(
    (Operand(), Operand(), Operand(-0.5, 1.5, number=True, cpu_scalar=True)),
    partners=lambda dtype: (),
    takes=lambda number, dtype: not isinstance(number, complex),
    casts_out=False,
).register("lerp")

old_describe(
    "__rmod__",
    "__rpow__",
    "__rsub__",
    "clamp_max",
    "clamp_min",
    without={"error-samples": "its error inputs are Python numbers, which it does accept"},
)
# OpInfo also calls these methods on a Python number.
old_describe(
    "__rsub__", "__rpow__", adapt_sample=lambda call: call if isinstance(call.args[0], Array) else None
)
old_describe(
    "jiterator_2inputs_2outputs",
    "jiterator_4inputs_with_extra_args",
    "jiterator_binary",
    "jiterator_binary_return_by_ref",
    excluded="it compiles CUDA source that the test supplies, and is no operator of a backend",
)


@dataclass(frozen=True)
class _Spaced(Operand):
    """Ordinary floats are halves plus `offset`. Odd quarters over halves keep clear of whole quotients."""

    offset: float = 0.0

    def ordinary(self, draw: Draw, size: Size, dtype: torch.dtype) -> Array:
        if not dtype.is_floating_point:
            return super().ordinary(draw, size, dtype)
        halves = draw.integers(size, dtype, int(2 * self.low), int(2 * self.high)).data
        return self.with_values(np.where(halves == 0, 3, halves) / 2 + self.offset, dtype)


def _nonzero(values: Data, dtype: torch.dtype) -> Data:
    return values if dtypes.is_inexact(dtype) else np.where(values == 0, np.ones_like(values), values)


def _without_overflow(dividend: Any, divisor: Any) -> tuple[Any, Any]:
    """The least integer over −1 is undefined, and traps on x86."""
    if isinstance(dividend, Array) and dividend.dtype in dtypes.SIGNED:
        at_least = dividend.data == dtypes.range_of(dividend.dtype)[0]
        if at_least.any() and np.any((divisor.data if isinstance(divisor, Array) else divisor) == -1):
            return dividend.with_values(dividend.data + at_least), divisor
    return dividend, divisor


def _division(*, leading_number: bool = True, **keywords: str) -> Binary:
    return Binary(
        (replace(_DIVIDEND, number=leading_number), _DIVISOR),
        lambda dtype: {"": keywords},
        _without_overflow,
        takes=_divisor,
        no_out_with_number=[0],
    )


def _divisor(number: Any, dtype: torch.dtype) -> bool:
    return unwrapped(number, dtype) and (number != 0 or dtypes.is_inexact(dtype))


_DIVIDEND = _Spaced(-15, 15, number=True, cpu_scalar=True, offset=0.25)
_DIVISOR = _Spaced(-7, 7, valid=_nonzero, number=True, cpu_scalar=True)

_division(rounding_mode="floor").register("div.floor_rounding")
_division(rounding_mode="trunc").register("div.trunc_rounding")
_division().register("floor_divide", "remainder")
_division(leading_number=False).register("fmod")
Binary(
    (replace(_DIVISOR, number=False, cpu_scalar=False), _DIVIDEND),
    arrange=lambda divisor, dividend: _without_overflow(dividend, divisor)[::-1],
).register("__rmod__")

old_describe(
    "div.floor_rounding",
    "div.trunc_rounding",
    without=dict.fromkeys(
        ("double-backward", "double-forward", "forward-over-backward"), "its derivative is 0"
    ),
)

_ROUNDED_DIVISIONS = {
    "div.floor_rounding": {"rounding_mode": "floor"},
    "div.trunc_rounding": {"rounding_mode": "trunc"},
    "floor_divide": {},
    "fmod": {},
    "remainder": {},
}


@calls("values", *_ROUNDED_DIVISIONS, dtypes=dtypes.FLOATS)
def near_multiples(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """Rounded multiples of the divisor, where the rounded quotient is whole and the true one is not."""
    divisors = {"near-multiples": draw.ordinary(256, dtype), "multiples": draw.integers(256, dtype, 1, 61)}
    for label, divisor in divisors.items():
        dividend = divisor.with_values(divisor.data * draw.integers(256, dtype, -12, 12).data)
        yield Call(label, dividend, divisor, **_ROUNDED_DIVISIONS[op.full_name])
    operands = draw.ordinary(256, dtype, -40, 40), draw.ordinary(256, dtype)
    yield Call("every-bit", *operands, **_ROUNDED_DIVISIONS[op.full_name])


@calls("arguments", "add", "sub", "rsub", "addcmul", "addcdiv")
def scales(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """Scales that invite a shortcut, or that a narrow type cannot hold; also beside a scalar operand."""
    ternary = op.name.startswith("addc")
    keyword = "value" if ternary else "alpha"
    operands = [draw.ordinary(_SHAPE, dtype) for _ in range(2 + ternary)]
    for scale in (
        (0, 1, -1, 2, 2049, 2**24 + 1, 2**53 + 1, 0.1, 1e-3, 0.5j) if dtype != torch.bool else (True,)
    ):
        if category(result_type(scale)) <= category(dtype) and in_range(scale, dtype):
            yield Call(f"{keyword}={scale}", *operands, **{keyword: scale})
    if not ternary and dtype != torch.bool:
        others = {"number": 7, "fraction": 0.3, "0d": draw.ordinary((), dtype)}
        others |= {"cpu-scalar": draw.ordinary((), dtype).on_host(), "int8": draw.ordinary(37, torch.int8)}
        for name, other in others.items():
            yield Call(f"alpha=3/1={name}", operands[0], other, alpha=3)
        yield Call("alpha=3/0=cpu-scalar", others["cpu-scalar"], operands[0], alpha=3)


@calls("values", "addcmul", "addcdiv", dtypes=[torch.float16])
def wide_intermediate(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """As in an optimizer's step, the product or quotient leaves float16's range and the result does not."""
    x, first = draw.ordinary(197, dtype), draw.ordinary(197, dtype, 300, 900)
    second = first.with_values(first.data[::-1] if op.name == "addcmul" else 1 / first.data[::-1])
    yield Call("wide-intermediate", x, first, second, value=2.0**-10)


@calls("arguments", "lerp")
def weights(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    start, end = varied(Operand(), draw, dtype), draw.ordinary(197, dtype)
    for weight in (0.5, 0.4999, 0.999, *([0.3 + 0.9j] if dtype.is_complex else [])):
        yield Call(f"weight={weight}", start, end, weight)


@calls("errors", "add", "sub", "rsub")
def invalid_sums(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    x, whole, mask = draw.ordinary(5, dtype), draw.ordinary(5, torch.int64), draw.mask(5)
    yield Call("fractional-alpha-for-integers", whole, whole, alpha=0.5)
    yield Call("complex-alpha-for-reals", x, x, alpha=1j)
    if op.name != "add":
        yield Call("bool", mask, mask)


@calls("errors", "div.floor_rounding", "div.trunc_rounding")
def invalid_mode(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    x = draw.ordinary(5, dtype, 1, 4)
    yield Call("unknown-mode", x, x, rounding_mode="ceil")


@calls("errors", "addcdiv")
def integer_quotient(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    whole = array([1, 2, 3], torch.int64)
    yield Call("integers", whole, whole, whole)
