"""Calls of `linalg.norm` and `linalg.matrix_norm`."""

import itertools
import math
from typing import Any

import numpy as np
import torch

from torchstone.operators import (
    Array,
    Call,
    Calls,
    Draw,
    Operator,
    array,
    calls,
    dtypes,
    old_describe,
    with_special_values,
)

_NAMES = ("linalg.norm", "linalg.matrix_norm")
_SUMMED = ("fro", 1, -1, math.inf, -math.inf)
_SPECTRAL = ("nuc", 2, -2)
_VECTOR = (None, 0, 1, 2, 3.5, -1, math.inf, -math.inf)

old_describe(*_NAMES, fixed_scalars=True)


def _orders(dtype: torch.dtype) -> tuple[Any, ...]:
    """PyTorch has no SVD in 16 bits."""
    return _SUMMED if dtype in dtypes.HALVES else (*_SUMMED, *_SPECTRAL)


def _call(label: str, x: Array, order: Any, dim: Any = (-2, -1), **options: Any) -> Call:
    return Call(f"{label},ord={order},dim={dim}", x, order, dim, **options)


@calls("typical", *_NAMES)
def typical(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    yield _call("keepdim", draw.ordinary((2, 5, 3, 7), dtype), "fro", (3, 1), keepdim=True)
    x = draw.ordinary((3, 5, 7), dtype)
    for order in (1, -math.inf, *_orders(dtype)[5:7]):
        yield _call("batch", x, order)
    if op.name == "linalg.norm":
        yield _call("vectors", x, 3.5, 1)
        yield Call("all", x)


@calls("arguments", *_NAMES)
def arguments(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    x = draw.ordinary((4, 3, 5), dtype)
    wide = torch.complex128 if dtype.is_complex else torch.float64
    for order in _orders(dtype):
        yield _call("kept", x, order, (2, 0), keepdim=True)
        yield _call("dropped", x, order, (-3, 1))
        yield _call("widened", x, order, dtype=wide)
    for order in _VECTOR if op.name == "linalg.norm" else ():
        yield _call("vectors", x, order, -2, keepdim=True)
        yield _call("vector", draw.ordinary(9, dtype), order, None)


@calls("sizes", *_NAMES)
def sizes(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    small = ((0, 3, 2), (1, 1), (1, 9), (9, 1), (17, 8), (33, 65), (2, 1, 2, 1, 2, 1, 3, 2))
    for shape, order in itertools.product(small, ("fro", 1, math.inf, *_orders(dtype)[6:7])):
        yield _call(str(shape), draw.ordinary(shape, dtype), order)
    for shape, order in zip(((4099, 3), (3, 4099), (257, 129), (1025, 2, 2)), itertools.cycle(_SUMMED[1::2])):
        x = draw.integers(shape, dtype, -1, 1)
        yield _call(str(shape), x, order)
        yield _call(str(shape), x, "fro")


@calls("values", *_NAMES)
def values(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    x = draw.ordinary((4, 3, 5), dtype)
    for order in _SUMMED:
        yield from with_special_values(_call("one", x, order), draw, ("inf", "nan"))
    for order in _orders(dtype):
        yield _call("zeros", array(np.zeros((2, 3)), dtype), order)
    for order in ("fro", 1):
        yield _call("ones", array(np.ones((4100, 2)), dtype), order)


@calls("errors", *_NAMES)
def errors(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    x = draw.ordinary((4, 3, 5), dtype)
    for order, dim in (
        (3, (0, 1)),
        ("max", (0, 1)),
        (1, (1, -2)),
        (1, (0, 3)),
        (1, (0, 1, 2)),
        ("nuc", (0,)),
    ):
        yield _call("invalid", x, order, dim)
    yield _call("integers", draw.integers((3, 3), torch.int64), "fro")


@calls("batched", *_NAMES)
def batched(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    yield _call("matrices", draw.ordinary((7, 3, 5), dtype).as_batch(), 1)
