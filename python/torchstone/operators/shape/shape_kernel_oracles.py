"""`range`, `_reshape_alias`, `is_set_to` and `_assert_async`."""

import math
from typing import Any

import torch

from torchstone.operators import Array, Expected, Reference, Shape, oracle
from torchstone.operators.shape.range_oracles import arange
from torchstone.operators.shape.storage_oracles import as_strided

oracle("aten._reshape_alias")(as_strided)


@oracle("aten.range.step")
def closed_range(start: float, end: float, step: float, *, dtype: torch.dtype, device: Any) -> Expected:
    """Unlike `arange`, it includes its end."""
    count = math.floor((end - start) / step) + 1
    return arange(start, start + count * step, step, dtype=dtype, device=device)


@oracle("aten.is_set_to")
def is_set_to(x: Array, base: Array, size: Shape, stride: Shape, offset: int) -> bool:
    return base is x and (size, stride, offset) == (x.shape, x.layout.strides(x.shape), x.layout.offset)


@oracle("aten._assert_async", "aten._assert_async.msg")
def assertion(x: Array, message: str = "") -> Reference:
    return Reference(None)
