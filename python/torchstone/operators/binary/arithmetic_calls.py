"""Sums, products, quotients, remainders and interpolation."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch

from torchstone.operators import (
    Array,
    Call,
    Calls,
    Data,
    Draw,
    Limitation,
    Operator,
    Size,
    Traits,
    array,
    category,
    describe,
    dtypes,
    extra_calls,
    leave_out,
    result_type,
)
from torchstone.operators.binary.binary_family import (
    OUT_OF_RANGE,
    SCALAR,
    Binary,
    OffZero,
    assorted,
    beyond_range,
    fits,
    in_range,
)
from torchstone.operators.elementwise.elementwise_family import Operand

_SHAPE = (3, 37)


def _with_scale(name: str) -> Callable[[torch.dtype], Mapping[str, Mapping[str, Any]]]:
    """Options: the default, and a scalar keyword of the dtype's category."""
    return lambda dtype: {"": {}, name: {name: (False, 3, -1.7, -1.7 + 0.6j)[category(dtype)]}}


_ALPHA, _VALUE = _with_scale("alpha"), _with_scale("value")
_NOT_BOOL = [dtype for dtype in dtypes.COMMON if dtype != torch.bool]
_subtraction = partial(Binary, partners=lambda _: _NOT_BOOL, accepts=lambda x, _: not isinstance(x, bool))

Binary((SCALAR, SCALAR), _ALPHA).register("add")
_subtraction((SCALAR, SCALAR), _ALPHA).register("sub")
_subtraction(options=_ALPHA).register("rsub")
_subtraction().register("__rsub__")
Binary((SCALAR, SCALAR)).register("mul")
Binary((SCALAR, OffZero(number=True, cpu_scalar=True))).register("div.no_rounding_mode", "true_divide")
Binary().register("__radd__", "__rmul__", "__rdiv__")
Binary((Operand(), Operand(), Operand(cpu_scalar=True)), _VALUE).register("addcmul")
Binary((Operand(), Operand(), Operand(0.25, 4)), _VALUE).register("addcdiv")
Binary(
    (Operand(), Operand(), Operand(-0.5, 1.5, number=True, cpu_scalar=True)),
    partners=lambda dtype: (),
    accepts=lambda number, dtype: not isinstance(number, complex),
    casts_out=False,
).register("lerp")

_ACCEPTED = Limitation("error-samples", "its error inputs are Python numbers, which it does accept")
leave_out(_ACCEPTED, "__rmod__", "__rpow__", "__rsub__", "clamp_max", "clamp_min")
_ON_TENSORS = Traits(adapt_sample=lambda call: call if isinstance(call.args[0], Array) else None)
describe(_ON_TENSORS, "__rsub__", "__rpow__")
_ON_NUMBERS = Limitation("samples", "it is a method of tensors", part="calls on a Python number")
leave_out(_ON_NUMBERS, "__rsub__", "__rpow__")

_JITERATORS = ("2inputs_2outputs", "4inputs_with_extra_args", "binary", "binary_return_by_ref")
_FROM_SOURCE = "it compiles CUDA source given by the caller, and is no operator"
describe(Traits(excluded=_FROM_SOURCE), *(f"jiterator_{name}" for name in _JITERATORS))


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


def _divisor(number: Any, dtype: torch.dtype) -> bool:
    return fits(number, dtype) and (number != 0 or dtypes.is_inexact(dtype))


def _division(mode: Mapping[str, str], dividend: Operand) -> Binary:
    operands = dividend, _DIVISOR
    return Binary(operands, lambda _: {"": mode}, _without_overflow, accepts=_divisor, no_out_with_number=[0])


_DIVIDEND = _Spaced(-15, 15, number=True, cpu_scalar=True, offset=0.25)
_DIVISOR = _Spaced(-7, 7, valid=_nonzero, number=True, cpu_scalar=True)
_MODES = {f"div.{mode}_rounding": {"rounding_mode": mode} for mode in ("floor", "trunc")}
_DIVISIONS = (*_MODES, "floor_divide", "fmod", "remainder")

for _name in _DIVISIONS:
    _division(_MODES.get(_name, {}), replace(_DIVIDEND, number=_name != "fmod")).register(_name)
Binary(
    (replace(_DIVISOR, number=False, cpu_scalar=False), _DIVIDEND),
    arrange=lambda divisor, dividend: _without_overflow(dividend, divisor)[::-1],
    accepts=fits,
).register("__rmod__")


def _with_nonzero_divisor(call: Call) -> Call:
    """The divisor is the first operand, where the OpInfo of torch 2.11 still draws an integer 0."""
    divisor = call.args[0]
    if not isinstance(divisor, Array) or dtypes.is_inexact(divisor.dtype) or divisor.data.all():
        return call
    valid = divisor.with_values(_nonzero(divisor.data, divisor.dtype))
    return call.mapped("", lambda x: valid if x is divisor else x)


describe(Traits(adapt_sample=_with_nonzero_divisor), "__rmod__")

_SECOND_ORDER = ("double-backward", "double-forward", "forward-over-backward")
leave_out(Limitation(_SECOND_ORDER, "its derivative is 0"), *_MODES)
_UNDEFINED = Limitation(
    "values", "the result is undefined", part="x / 0 and the least integer / −1", only_in=dtypes.INTEGERS
)
leave_out(_UNDEFINED, *_DIVISIONS, "__rmod__")


@extra_calls("values", *_DIVISIONS)
def near_multiples(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """Rounded multiples of the divisor, where the rounded quotient is whole and the true one is not."""
    if not dtype.is_floating_point:
        return
    mode = _MODES.get(op.full_name, {})
    divisors = {"near-multiples": draw.ordinary(256, dtype), "multiples": draw.integers(256, dtype, 1, 61)}
    for label, divisor in divisors.items():
        dividend = divisor.with_values(divisor.data * draw.integers(256, dtype, -12, 12).data)
        yield Call(label, dividend, divisor, **mode)
    yield Call("every-bit", draw.ordinary(256, dtype, -40, 40), draw.ordinary(256, dtype), **mode)


@extra_calls("values", *_DIVISIONS, "__rmod__")
def wrapping_numbers(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """None of them wraps to 0, to −1 or to the least integer."""
    mode = _MODES.get(op.full_name, {})
    if op.name != "__rmod__":
        for number in beyond_range(7, dtype):
            yield Call(f"1={number}", assorted(_DIVIDEND, draw, dtype), number, **mode)
    if op.name != "fmod":
        for number in beyond_range(101, dtype):
            divisor = assorted(_DIVISOR, draw, dtype)
            if op.name == "__rmod__":
                yield Call(f"1={number}", divisor, number)
            else:
                yield Call(f"0={number}", number, divisor, **mode)


_SCALED = ("add", "sub", "rsub", "addcmul", "addcdiv")
leave_out(OUT_OF_RANGE, *_SCALED)


@extra_calls("arguments", *_SCALED)
def scales(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """Scales that invite a shortcut, or that a narrow type cannot hold; also beside a scalar operand."""
    ternary = op.name.startswith("addc")
    keyword = "value" if ternary else "alpha"
    operands = [draw.ordinary(_SHAPE, dtype) for _ in range(3 if ternary else 2)]
    if dtype == torch.bool:
        yield Call(f"{keyword}=True", *operands, **{keyword: True})
        return
    for scale in (0, 1, -1, 2, 2049, 2**24 + 1, 2**53 + 1, 0.1, 1e-3, 0.5j):
        if category(result_type(scale)) <= category(dtype) and in_range(scale, dtype):
            yield Call(f"{keyword}={scale}", *operands, **{keyword: scale})
    if not ternary:
        others = {"number": 7, "fraction": 0.3, "0d": draw.ordinary((), dtype)}
        others |= {"cpu-scalar": draw.ordinary((), dtype).on_host(), "int8": draw.ordinary(37, torch.int8)}
        for name, other in others.items():
            yield Call(f"alpha=3/1={name}", operands[0], other, alpha=3)
        yield Call("alpha=3/0=cpu-scalar", others["cpu-scalar"], operands[0], alpha=3)


@extra_calls("values", "addcmul", "addcdiv")
def wide_intermediate(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """As in an optimizer's step, the product or quotient leaves float16's range and the result does not."""
    if dtype == torch.float16:
        x, first = draw.ordinary(197, dtype), draw.ordinary(197, dtype, 300, 900)
        second = first.with_values(first.data[::-1] if op.name == "addcmul" else 1 / first.data[::-1])
        yield Call("wide-intermediate", x, first, second, value=2.0**-10)


@extra_calls("arguments", "lerp")
def weights(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    start, end = assorted(Operand(), draw, dtype), draw.ordinary(197, dtype)
    for weight in (0.5, 0.4999, 0.999, 0.3 + 0.9j):
        if dtype.is_complex or not isinstance(weight, complex):
            yield Call(f"weight={weight}", start, end, weight)


@extra_calls("errors", "add", "sub", "rsub")
def invalid_sums(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    x, whole, mask = draw.ordinary(5, dtype), draw.ordinary(5, torch.int64), draw.mask(5)
    yield Call("fractional-alpha-for-integers", whole, whole, alpha=0.5)
    yield Call("complex-alpha-for-reals", x, x, alpha=1j)
    if op.name != "add":
        yield Call("bool", mask, mask)


@extra_calls("errors", *_MODES)
def invalid_mode(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    x = draw.ordinary(5, dtype, 1, 4)
    yield Call("unknown-mode", x, x, rounding_mode="ceil")


@extra_calls("errors", "addcdiv")
def integer_quotient(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    whole = array([1, 2, 3], torch.int64)
    yield Call("integers", whole, whole, whole)
