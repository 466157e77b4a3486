"""Evenly spaced values: `arange`, `linspace` and `logspace`."""

import math
from collections.abc import Iterator
from typing import Any

import torch

from torchstone.operators import (
    DEVICE,
    SAVES_TIME,
    Call,
    Calls,
    Draw,
    Family,
    Limitation,
    Operator,
    Traits,
    array,
    dtypes,
    layouts,
    sizes,
)
from torchstone.operators.shape.movement_family import NO_OPERAND, NO_ROWS

_INFERRED = "these calls name no dtype, and so get a default one"
_FRACTIONS = Limitation(
    ("typical", "values", "samples"),
    "PyTorch does not say whether it truncates the arguments or the results",
    part="fractional arguments",
    only_in=dtypes.INTEGERS,
)


def _call(label: str, op: Operator, dtype: torch.dtype, *args: Any, **kwargs: Any) -> Call:
    """A `tensor_overload` gets its first two arguments as tensors."""
    if op.full_name.endswith("tensor_overload"):
        holder = dtype if dtypes.is_inexact(dtype) else torch.int64
        args = (array(args[0], holder), array(args[1], holder), *args[2:])
    return Call(label, *args, **kwargs, dtype=dtype, device=DEVICE)


def _largest(dtype: torch.dtype) -> int:
    return int(dtypes.format_of(dtype).max) if dtypes.is_inexact(dtype) else dtypes.range_of(dtype)[1]


def _whole_for_integers(call: Call) -> Call | None:
    fractional = any(x != int(x) for x in (*call.args, call.kwargs.get("end", 0)))
    return None if fractional and _FRACTIONS.covers(call.kwargs.get("dtype", torch.float32)) else call


class Arange(Family):
    def traits(self) -> Traits:
        return Traits(adapt_sample=_whole_for_integers)

    def limitations(self, op: Operator) -> Iterator[Limitation]:
        yield from (_FRACTIONS, NO_ROWS, Limitation(("layouts", "outliers"), NO_OPERAND))
        yield Limitation("arguments", _INFERRED, except_in=[torch.int64, torch.float32])
        yield Limitation("long", SAVES_TIME, except_in=[torch.int32])

    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield _call("up", op, dtype, 3, 120, 2)
        yield _call("shifted", op, dtype, 4, 121, 2)
        yield _call("down", op, dtype, 125, 2, -3)
        yield _call("end", op, dtype, 111)
        if not _FRACTIONS.covers(dtype):
            yield _call("fractions", op, dtype, -1.3, 9.25, 0.1)

    def sizes(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        for length in (0, *sizes.LENGTHS):
            if dtype.is_floating_point:
                yield _call(f"n={length}", op, dtype, 0, length / 16, 1 / 16)
            elif length - 1 <= _largest(dtype):
                yield _call(f"n={length}", op, dtype, length)

    def values(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        """Starts that a narrower type could not hold, and steps that it could not add up."""
        if not _FRACTIONS.covers(dtype):
            yield _call("small-step", op, dtype, 1, 1.9995, 0.001)
            yield _call("down", op, dtype, 2.5, -7.0, -0.3)
            yield _call("large", op, dtype, -30000.0, 30000.0, 777.7)
            yield _call("tiny", op, dtype, 0.0, 66.5 * 2.0**-14, 2.0**-14)
            yield _call("end-just-past", op, dtype, 0, 4 + 1e-9, 0.5)
            return
        least, most = dtypes.range_of(dtype)
        yield _call("to-max", op, dtype, most - 67, most)
        yield _call("from-min", op, dtype, least, least + 67)
        yield _call("wide-step", op, dtype, least // 4, most // 4, most // 67)
        for power in (24, 31, 53):
            if 2**power < most:
                yield _call(f"2^{power}", op, dtype, 2**power - 33, 2**power + 34)

    def arguments(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        for position in range(3):
            given: list[float] = [-5, 70, 2]
            if dtype.is_floating_point:
                given[position] = float(given[position])
            yield Call(f"inferred#{position}", *given, device=DEVICE)

    def errors(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        for given in ((0, 5, 0), (0, 5, -1), (5, 0, 1), (0, math.inf, 1), (math.nan, 5, 1)):
            yield _call(f"{given}", op, dtype, *given)

    def long(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield _call("n", op, dtype, 2**24 + 37)


def _ends(op: Operator, dtype: torch.dtype) -> tuple[Any, Any]:
    if dtype.is_complex:
        return -1.3 + 0.7j, 2.1 - 1.9j
    if dtype.is_floating_point:
        return -1.3, 2.1
    return (0, 2) if op.name == "logspace" else (3, 120)


class Spaced(Family):
    """`linspace` and `logspace`."""

    def limitations(self, op: Operator) -> Iterator[Limitation]:
        yield NO_ROWS
        yield Limitation("outliers", "its operands are limits, which must be finite")
        yield Limitation("arguments", _INFERRED, except_in=[torch.float32, torch.complex64])
        if op.full_name != "linspace":
            yield Limitation("sizes", SAVES_TIME, part="most lengths")

    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        start, end = _ends(op, dtype)
        yield _call("up", op, dtype, start, end, 111)
        yield _call("down", op, dtype, end, start, steps=111)
        if op.name == "logspace":
            yield _call("base=2.5", op, dtype, 1, 5, 111, base=2.5)
            yield _call("base=0.5", op, dtype, 0, -6 if dtype.is_signed else 0, 65, base=0.5)
        else:
            yield _call("whole", op, dtype, 1, 97, 3)
        yield _call("exact-steps", op, dtype, 0, 2, 65)
        if op.full_name.endswith("tensor_overload"):
            # With one end in a tensor, each is an overload of its own.
            start, end = (1, 2) if op.name == "logspace" else (3, 120)
            yield Call("tensor-start", array(start, dtype), float(end), 33, dtype=dtype, device=DEVICE)
            yield Call("tensor-end", float(start), array(end, dtype), 33, dtype=dtype, device=DEVICE)

    def sizes(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        lengths = sizes.LENGTHS if op.full_name == "linspace" else sizes.COMPOSITE
        for length in (0, *lengths):
            yield _call(f"n={length}", op, dtype, *_ends(op, dtype), length)

    def arguments(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        start, end = _ends(op, dtype)
        yield Call("inferred", start, end, 37, device=DEVICE)
        yield Call("tensor-start", array(start, dtype), end, 37, device=DEVICE)
        yield Call("host-end", start, array(end, dtype).on_host(), 37, device=DEVICE)

    def layouts(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        start, end = array(0, dtype).laid_out(layouts.MISALIGNED), array(2, dtype).laid_out(layouts.OFFSET)
        yield Call("ends-in-views", start, end, 33, dtype=dtype, device=DEVICE)

    def errors(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield _call("negative-steps", op, dtype, 0, 1, -1)
        yield Call("complex-end", 0, 1j, 5, dtype=torch.float32, device=DEVICE)


class Linspace(Spaced):
    def values(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        reach = min(_largest(dtype) // 2, 2**40)
        yield _call("constant", op, dtype, 7, 7, 67)
        yield _call("wide", op, dtype, -reach if dtype.is_signed else 0, reach, 67)
        yield _call("narrow", op, dtype, 100, 101, 67)
        if dtypes.is_inexact(dtype):
            yield _call("small", op, dtype, 0.0, 0.01, 67)


class Logspace(Spaced):
    def values(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        """Powers of two across the dtype's range and past it, and ranges that hardly move."""
        top = _largest(dtype).bit_length() - 2
        yield _call("constant", op, dtype, 2, 2, 67)
        yield _call("base=1", op, dtype, 0, 5, 67, base=1.0)
        yield _call("wide", op, dtype, -top if dtype.is_signed else 0, top, 65, base=2.0)
        if dtypes.is_inexact(dtype):
            yield _call("narrow", op, dtype, 1.0, 1.0625, 67)
        if dtype.is_floating_point:
            yield _call("overflow", op, dtype, top - 8, top + 8, 17, base=2.0)
            yield _call("underflow", op, dtype, -top, -top - 64, 65, base=2.0)


Arange().register("arange")
Linspace().register("linspace")
Logspace().register("logspace")
