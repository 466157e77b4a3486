"""Comparisons and logical operators, elementwise and of whole tensors."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from torchstone.operators import (
    Array,
    Call,
    Calls,
    Draw,
    Family,
    Limitation,
    Operator,
    array,
    dtypes,
    extra_calls,
    leave_out,
    sizes,
    special_values,
)
from torchstone.operators.binary.binary_family import Binary, Tied

_RELATIONS = ("eq", "ne", "lt", "le", "gt", "ge")
_TOLERANCES: dict[str, dict[str, Any]] = {"": {}, "loose": {"rtol": 0.7, "atol": 0.4, "equal_nan": True}}

Binary((Tied(cpu_scalar=True), Tied(number=True, cpu_scalar=True))).register(*_RELATIONS)
# These put their result where their first operand is, so only the second can be on the CPU.
Binary((Tied(), Tied(cpu_scalar=True))).register("logical_and", "logical_or", "logical_xor")
Binary((Tied(),) * 2, lambda dtype: _TOLERANCES, partners=lambda dtype: ()).register("isclose")


@extra_calls("arguments", *_RELATIONS)
def rounded_apart(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """The same numbers in two dtypes, which differ only by their rounding."""
    numbers = np.concatenate([draw.ordinary(64, torch.float64).data, 2.0**24 + np.arange(64)])
    numbers = np.abs(numbers) if dtypes.is_inexact(dtype) or dtype.itemsize > 2 else np.abs(numbers[:64])
    for partner in (torch.int32, *dtypes.FLOATS):
        if partner != dtype and dtypes.can_promote(dtype, partner):
            yield Call(f"rounded-to-{partner}", array(numbers, dtype), array(numbers, partner))


def _around_tolerance(draw: Draw, dtype: torch.dtype, rtol: float, atol: float) -> tuple[Array, Array]:
    y = draw.ordinary(197, dtype, -90, 90)
    offsets = draw.ordinary(197, torch.float64, -2, 2).data * (atol + rtol * abs(y.data))
    return y.with_values(y.data + offsets), y


@extra_calls("values", "isclose")
def tolerances(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """On both sides of each tolerance, and exactly on it."""
    yield Call("near-default", *_around_tolerance(draw, dtype, 1e-5, 1e-8))
    for rtol, atol in ((0.25, 0.0), (0.0, 3.0), (0.05, 2.0)):
        x, y = _around_tolerance(draw, dtype, rtol, atol)
        yield Call(f"rtol={rtol}/atol={atol}", x, y, rtol=rtol, atol=atol)
    yield Call("on-the-edge", *(draw.integers(197, dtype, 0, 8) for _ in range(2)), rtol=0.5, atol=1.0)


@extra_calls("errors", "isclose", "allclose")
def invalid_tolerances(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    x = draw.ordinary(5, dtype)
    yield Call("negative-rtol", x, x, rtol=-0.1)
    yield Call("negative-atol", x, x, atol=-0.1)
    yield Call("unlike-dtypes", x, draw.ordinary(5, torch.int64))


def _differing_at(x: Array, place: int) -> Array:
    data = x.data.flatten()
    data[place] = data[place] == 0
    return x.with_values(data.reshape(x.shape))


def _same_and_not(label: str, x: Array, places: Mapping[str, int]) -> Calls:
    yield Call(f"{label}/same", x, x.with_values(x.data))
    if x.size:
        yield from (Call(f"{label}/{name}-differs", x, _differing_at(x, at)) for name, at in places.items())


class WholeComparison(Family):
    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        x = draw.integers((2, 3, 2, 37), dtype)
        yield from _same_and_not("4d", x, {"first": 0, "middle": 211, "last": -1})
        if op.name == "allclose":
            y = draw.ordinary((3, 37), dtype, 2, 4)
            for name in ("rtol", "atol"):
                for tolerance in (0.02, 0.9):
                    yield Call(f"{name}={tolerance}", y.with_values(y.data * 1.125), y, **{name: tolerance})

    def sizes(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        lengths = (*sizes.TAILS[3:], *sizes.THRESHOLDS[2::6])
        for shape in (*sizes.EMPTY, *sizes.RANKS, *((length,) for length in lengths)):
            yield from _same_and_not(f"shape={shape}", draw.integers(shape, dtype), {"last": -1})

    def values(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        """Each special value against itself, and against the next of its class."""
        for name, members in special_values(dtype).items():
            x = array(np.resize(np.array(members, dtypes.numpy_type(dtype)), 128), dtype)
            yield Call(f"{name}/same-tensor", x, x)
            yield Call(f"{name}/copy", x, x.with_values(x.data))
            yield Call(f"{name}/shifted", x, x.with_values(np.roll(x.data, 1)))
        if op.name == "allclose":
            x = draw.sprinkled(draw.ordinary(128, dtype), [math.nan])
            yield Call("equal-nan", x, x.with_values(x.data), equal_nan=True)
        elif dtype in dtypes.SIGNED:
            x = array(np.full(128, dtypes.range_of(dtype)[1]), dtype)
            yield Call("neighbours", x, x.with_values(x.data - 1))

    def arguments(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        """`allclose` broadcasts, and `equal` does not."""
        row = draw.integers(37, dtype)
        rows = row.with_values(np.tile(row.data, (3, 1)))
        yield Call("row", rows, row)
        yield Call("row-differs", _differing_at(rows, -1), row)
        if op.name == "equal":
            yield Call("reshaped", rows, rows.with_values(rows.data.reshape(37, 3)))


WholeComparison().register("equal", "allclose")
leave_out(Limitation(("out", "batched"), "it returns a Python bool"), "equal", "allclose")
leave_out(Limitation("errors", "tensors of any shapes can be compared"), "equal")
