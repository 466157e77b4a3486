"""Evenly spaced values: `arange`, `linspace` and `logspace`."""

import math
from typing import Any

import torch

from torchstone.operators import (
    DEVICE,
    MISALIGNED,
    OFFSET,
    Call,
    Calls,
    Draw,
    Operator,
    array,
    calls,
    dtypes,
    old_describe,
)
from torchstone.operators.shape.movement_family import COMPOSITE, KERNEL

_SPACES = ("linspace", "logspace")


def _call(label: str, op: Operator, dtype: torch.dtype, *args: Any, **kwargs: Any) -> Call:
    """A `tensor_overload` gets its first two arguments as tensors."""
    if op.full_name.endswith("tensor_overload"):
        holder = dtype if dtypes.is_inexact(dtype) else torch.int64
        args = (array(args[0], holder), array(args[1], holder), *args[2:])
    return Call(label, *args, **kwargs, dtype=dtype, device=DEVICE)


def _largest(dtype: torch.dtype) -> int:
    return int(dtypes.format_of(dtype).max) if dtypes.is_inexact(dtype) else dtypes.range_of(dtype)[1]


def _whole_for_integers(call: Call) -> Call | None:
    """PyTorch does not say whether an integer `arange` truncates its arguments or its results."""
    fractional = any(x != int(x) for x in (*call.args, call.kwargs.get("end", 0)))
    return None if fractional and not dtypes.is_inexact(call.kwargs.get("dtype", torch.float32)) else call


old_describe("arange", adapt_sample=_whole_for_integers)


@calls("typical", "arange")
def typical_arange(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    yield _call("up", op, dtype, 3, 120, 2)
    yield _call("shifted", op, dtype, 4, 121, 2)
    yield _call("down", op, dtype, 125, 2, -3)
    yield _call("end", op, dtype, 111)
    if dtype.is_floating_point:
        yield _call("fractions", op, dtype, -1.3, 9.25, 0.1)


@calls("sizes", "arange")
def arange_lengths(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    for length in (0, *KERNEL):
        if dtype.is_floating_point:
            yield _call(f"n={length}", op, dtype, 0, length / 16, 1 / 16)
        elif length - 1 <= _largest(dtype):
            yield _call(f"n={length}", op, dtype, length)


@calls("values", "arange")
def arange_values(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """Starts that a narrower type could not hold, and steps that it could not add up."""
    if dtypes.is_inexact(dtype):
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


@calls("arguments", "arange", dtypes=[torch.int64, torch.float32])
def inferred_dtype(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    for position in range(3):
        given = [
            x * 1.0 if dtype.is_floating_point and i == position else x for i, x in enumerate((-5, 70, 2))
        ]
        yield Call(f"inferred#{position}", *given, device=DEVICE)


@calls("errors", "arange")
def invalid_arange(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    for given in ((0, 5, 0), (0, 5, -1), (5, 0, 1), (0, math.inf, 1), (math.nan, 5, 1)):
        yield _call(f"{given}", op, dtype, *given)


@calls("long", "arange", dtypes=[torch.int32])
def long_arange(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    yield _call("n", op, dtype, 2**24 + 37)


def _ends(op: Operator, dtype: torch.dtype) -> tuple[Any, Any]:
    if dtype.is_complex:
        return -1.3 + 0.7j, 2.1 - 1.9j
    if dtype.is_floating_point:
        return -1.3, 2.1
    return (0, 2) if op.name == "logspace" else (3, 120)


@calls("typical", *_SPACES)
def typical_space(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    start, end = _ends(op, dtype)
    yield _call("up", op, dtype, start, end, 111)
    yield _call("down", op, dtype, end, start, steps=111)
    if op.name == "logspace":
        yield _call("base=2.5", op, dtype, 1, 5, 111, base=2.5)
        yield _call("base=0.5", op, dtype, 0, -6 if dtype.is_signed else 0, 65, base=0.5)
    else:
        yield _call("whole", op, dtype, 1, 97, 3)
    yield _call("exact-steps", op, dtype, 0, 2, 65)


@calls("typical", *(f"{name}.tensor_overload" for name in _SPACES))
def one_end_in_a_tensor(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """Each is an overload of its own."""
    start, end = (1, 2) if op.name == "logspace" else (3, 120)
    yield Call("tensor-start", array(start, dtype), float(end), 33, dtype=dtype, device=DEVICE)
    yield Call("tensor-end", float(start), array(end, dtype), 33, dtype=dtype, device=DEVICE)


@calls("sizes", *_SPACES)
def space_lengths(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    for length in (0, *(KERNEL if op.full_name == "linspace" else COMPOSITE)):
        yield _call(f"n={length}", op, dtype, *_ends(op, dtype), length)


@calls("values", "linspace")
def linspace_values(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    reach = min(_largest(dtype) // 2, 2**40)
    yield _call("constant", op, dtype, 7, 7, 67)
    yield _call("wide", op, dtype, -reach if dtype.is_signed else 0, reach, 67)
    yield _call("narrow", op, dtype, 100, 101, 67)
    if dtypes.is_inexact(dtype):
        yield _call("small", op, dtype, 0.0, 0.01, 67)


@calls("arguments", *_SPACES, dtypes=[torch.float32, torch.complex64])
def space_arguments(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    start, end = _ends(op, dtype)
    yield Call("inferred", start, end, 37, device=DEVICE)
    yield Call("tensor-start", array(start, dtype), end, 37, device=DEVICE)
    yield Call("host-end", start, array(end, dtype).on_host(), 37, device=DEVICE)


@calls("layouts", *_SPACES)
def ends_in_views(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    start, end = (array(0, dtype).laid_out(MISALIGNED), array(2, dtype).laid_out(OFFSET))
    yield Call("ends-in-views", start, end, 33, dtype=dtype, device=DEVICE)


@calls("errors", *_SPACES)
def invalid_space(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    yield _call("negative-steps", op, dtype, 0, 1, -1)
    yield Call("complex-end", 0, 1j, 5, dtype=torch.float32, device=DEVICE)
