"""Calls that only some foreach operators have: conversions, orders of norms, and peaks."""

import math
from dataclasses import replace

import numpy as np
import torch

from torchstone.operators import (
    SAVES_TIME,
    Call,
    Calls,
    Draw,
    Limitation,
    Operator,
    array,
    dtypes,
    extra_calls,
    leave_out,
)
from torchstone.operators.elementwise.smooth_operands import Smooth
from torchstone.operators.foreach.foreach_calls import CHUNK, ordinary_number, periodic

_ANY = Smooth()


@extra_calls("arguments", "_foreach_add")
def scaled_tensor(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    tensors = [_ANY.ordinary(draw, size, dtype) for size in (37, 6)]
    yield Call("tensor/alpha", tensors, array(ordinary_number(dtype), dtype), alpha=ordinary_number(dtype, 2))


leave_out(Limitation("long", SAVES_TIME, except_in=[torch.float32]), "_foreach_neg", "_foreach_max")


@extra_calls("arguments", "_foreach_copy")
def conversions(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    targets = [replace(array(np.full(size, 77), dtype), written=True) for size in (67, 6)]
    low = -4 if dtype.is_signed else 0  # a negative float has no defined unsigned value
    for source in (*dtypes.FLOATS, torch.int32):
        yield Call(f"from-{source}", targets, [draw.ordinary(x.shape, source, low) for x in targets])


@extra_calls("arguments", "_foreach_norm")
def orders(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    tensors = [_ANY.ordinary(draw, size, dtype) for size in ((5, 37), 6)]
    for order in (0, 1, 2, 3.5, -1, math.inf, -math.inf):
        yield Call(f"ord={order}", tensors, order)
    yield Call("dtype=wider", tensors, dtype=torch.promote_types(dtype, torch.float64))
    if dtype in dtypes.HALVES:
        yield Call("dtype=float32", tensors, dtype=torch.float32)


@extra_calls("values", "_foreach_norm")
def lone_nan(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """Gradient clipping relies on one NaN spoiling its own tensor's norm, and no other."""
    tensors = [_ANY.ordinary(draw, size, dtype) for size in (67, 129, 6)]
    tensors[1] = draw.sprinkled(tensors[1], [math.nan], share=0)
    for order in (1, 2, math.inf):
        yield Call(f"lone-nan/ord={order}", tensors, order)


@extra_calls("long-lists", "_foreach_norm", "_foreach_max")
def peak_in_each_chunk(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """One element decides each result, so no chunk's share can be lost unseen."""
    peaks = [np.arange(2 * CHUNK + 5) == at for at in (2 * CHUNK + 4, CHUNK, CHUNK - 1, 0)]
    tensors = [array(np.where(peak, 3 + index, 0), dtype) for index, peak in enumerate(peaks)]
    if op.name == "_foreach_max":
        yield Call("peaks", tensors)
    else:
        yield from (Call(f"peaks/ord={order}", tensors, order) for order in (1, 2, math.inf))


@extra_calls("long", "_foreach_neg", "_foreach_max")
def many_blocks(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """A tensor that continues into a second launch."""
    long = periodic(_ANY, draw, 320 * CHUNK + 5, dtype)
    long.data[-1] = 9
    yield Call("two-launches", [_ANY.ordinary(draw, 7, dtype), long])
