"""Operators whose result is one of their operands."""

import math
from collections.abc import Mapping
from typing import Any

import torch

from torchstone.operators import (
    Call,
    Calls,
    Draw,
    Operator,
    category,
    dtypes,
    extra_calls,
    leave_out,
    result_type,
)
from torchstone.operators.binary.binary_family import (
    NUMBERS,
    OUT_OF_RANGE,
    SCALAR,
    Binary,
    Mask,
    Tied,
    assorted,
    in_range,
)
from torchstone.operators.elementwise.elementwise_family import Elementwise, Operand

_SHAPE = (3, 37)
_EXTREMES = ("maximum", "minimum", "max.binary", "min.binary", "fmax", "fmin")
_CLAMPS = ("clamp", "clamp_min", "clamp_max")


def _fill(dtype: torch.dtype) -> Mapping[str, Mapping[str, Any]]:
    return {"": {"value": (True, 77, -7.3, 1.5 - 7.3j)[category(dtype)]}}


Binary((Operand(cpu_scalar=True),) * 2).register(*_EXTREMES)
Binary((Operand(), Operand(cpu_scalar=True)), casts_out=False).register("clamp_min", "clamp_max")
Binary((Operand(), Operand(-3, 1), Operand(-1, 3)), casts_out=False).register("clamp")
Binary((Tied(), Operand(cpu_scalar=True)), partners=lambda dtype: (), casts_out=False).register("heaviside")
Elementwise((Operand(), Mask()), _fill, keeps_format=False).register("masked_fill")
Binary(
    (SCALAR, Mask(), SCALAR),
    partners=lambda dtype: (),
    accepts=in_range,
    casts_out=False,
    no_out_with_number=[0, 2],
).register("where")
leave_out(OUT_OF_RANGE, "masked_fill", *_CLAMPS)


def _with_bounds(op: Operator, label: str, x: Any, low: Any, high: Any) -> Calls:
    if op.name != "clamp_max":
        yield Call(f"min={label}", x, min=low)
    if op.name != "clamp_min":
        yield Call(f"max={label}", x, max=high)


@extra_calls("typical", *_CLAMPS)
def typical_bounds(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    x = draw.ordinary(_SHAPE, dtype)
    if dtype == torch.bool:  # the CPU has no kernel for a bool number
        yield from _with_bounds(op, "tensor", x, draw.mask(37), draw.mask(37))
        return
    low, high = (0.0, 2.3) if dtype.is_floating_point else (1, 3)
    yield from _with_bounds(op, "number", x, low, high)
    if op.name == "clamp":
        yield Call("numbers", x, low, high)
        yield from _with_bounds(op, "tensor", x, draw.ordinary(_SHAPE, dtype), draw.ordinary(37, dtype))


@extra_calls("arguments", *_CLAMPS)
def special_bounds(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    for number in NUMBERS:
        x = assorted(Operand(), draw, dtype, number)
        common = result_type(x, number)
        # Unlike other bounds beyond the range, a negative one for uint8 need not be refused.
        is_valid = in_range(number, common) or (dtype, number) == (torch.uint8, -5)
        if is_valid and not common.is_complex and common != torch.bool:
            yield from _with_bounds(op, repr(number), x, number, number)
    if op.name != "clamp":
        return
    pairs = [(3, 1), (2, 2), (0.5, 2), (1, 2.5), (math.nan, 2), (1, math.nan), (-math.inf, math.inf)]
    pairs += [(2**24 + 1, 2**24 + 3), (-(2**53) - 1, 2**53 + 1)]
    for low, high in pairs:
        x = assorted(Operand(), draw, dtype, high)
        if all(in_range(bound, result_type(x, low, high)) for bound in (low, high)):
            yield Call(f"min={low}/max={high}", x, low, high)


@extra_calls("errors", "clamp")
def no_bounds(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    yield Call("no-bounds", draw.ordinary(5, dtype))


@extra_calls("errors", *_EXTREMES, *_CLAMPS, "lt", "le", "gt", "ge")
def unordered(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    z = draw.ordinary(5, torch.complex64)
    yield Call("complex", z, z)


@extra_calls("typical", "masked_fill")
def tensor_fill(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    yield Call("tensor-value", draw.ordinary(_SHAPE, dtype), draw.mask(37), draw.ordinary((), dtype, 5, 9))


@extra_calls("arguments", "masked_fill")
def special_fills(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    x, mask = draw.ordinary(_SHAPE, dtype), draw.mask(_SHAPE)
    for number in NUMBERS:
        if category(result_type(number)) <= category(dtype) and in_range(number, dtype):
            yield Call(f"value={number!r}", x, mask, number)
    yield Call("value=fraction", x, mask, 2.75)
    special = assorted(Operand(), draw, dtype)
    yield Call("value=tensor", special, draw.mask(special.shape), draw.ordinary((), dtype))
    yield Call("value=cpu-scalar", x, mask, draw.ordinary((), dtype, 5, 9).on_host())
    for name, share in (("none", 0), ("all", 1)):
        yield Call(f"mask={name}", x, draw.mask(_SHAPE, share), 1)
    if dtype.is_floating_point:
        yield Call("value=least", x, mask, -dtypes.format_of(dtype).max)


@extra_calls("arguments", "where")
def mixed_branches(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    x, mask = draw.ordinary(_SHAPE, dtype), draw.mask(_SHAPE)
    for partner in (other for other in dtypes.COMMON if other != dtype and dtypes.can_promote(dtype, other)):
        yield Call(f"2={partner}", x, mask, draw.ordinary(_SHAPE, partner))
        if result_type(x, scalar := draw.ordinary((), partner, 0, 4)) in dtypes.ALL:
            yield Call(f"2=0d-{partner}", x, mask, scalar)
    if dtype in (torch.int64, torch.float32):
        yield Call("two-numbers", 3 if dtype == torch.int64 else 0.1, mask, -7).variant("", takes_out=False)


@extra_calls("errors", "where", "masked_fill")
def float_mask(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    x, mask = draw.ordinary(5, dtype), draw.ordinary(5, torch.float32)
    yield Call("float-mask", x, mask, draw.ordinary((), dtype))
