"""Matrix norms and condition numbers."""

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
    Family,
    Limitation,
    Operator,
    Traits,
    array,
    describe,
    dtypes,
    with_special_values,
)
from torchstone.operators.linalg.matrix_op_family import NO_OUTLIERS, MatrixOp, each

SUMMED: tuple[Any, ...] = ("fro", 1, -1, math.inf, -math.inf)
_AXES = ("typical", "arguments", "sizes", "values", "combinations")
_NO_SVD = Limitation(_AXES, "PyTorch has no SVD in 16 bits", part="ord nuc and ±2", only_in=dtypes.HALVES)


def spectral(dtype: torch.dtype) -> tuple[Any, ...]:
    return () if _NO_SVD.covers(dtype) else ("nuc", 2, -2)


def _call(label: str, x: Array, order: Any, dim: Any = (-2, -1), **options: Any) -> Call:
    return Call(f"{label},ord={order},dim={dim}", x, order, dim, **options)


class MatrixNorm(Family):
    def limitations(self, op: Operator) -> list[Limitation]:
        return [NO_OUTLIERS, _NO_SVD]

    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield _call("keepdim", draw.ordinary((2, 5, 3, 7), dtype), "fro", (3, 1), keepdim=True)
        x = draw.ordinary((3, 5, 7), dtype)
        for order in (1, -math.inf, *spectral(dtype)[:2]):
            yield _call("batch", x, order)
        if op.name == "linalg.norm":
            yield _call("vectors", x, 3.5, 1)
            yield Call("all", x)

    def arguments(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        x = draw.ordinary((4, 3, 5), dtype)
        for order in (*SUMMED, *spectral(dtype)):
            yield _call("kept", x, order, (2, 0), keepdim=True)
            yield _call("dropped", x, order, (-3, 1))
            yield _call("widened", x, order, dtype=torch.complex128 if dtype.is_complex else torch.float64)
        if op.name == "linalg.norm":
            for order in (None, 0, 1, 2, 3.5, -1, math.inf, -math.inf):
                yield _call("vectors", x, order, -2, keepdim=True)
                yield _call("vector", draw.ordinary(9, dtype), order, None)

    def sizes(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        small = ((0, 3, 2), (1, 1), (1, 9), (9, 1), (17, 8), (33, 65), (2, 1, 2, 1, 2, 1, 3, 2))
        for shape, order in itertools.product(small, ("fro", 1, math.inf, *spectral(dtype)[1:2])):
            yield _call(str(shape), draw.ordinary(shape, dtype), order)
        large = ((4099, 3), (3, 4099), (257, 129), (1025, 2, 2))
        for shape, order in zip(large, itertools.cycle(SUMMED[1::2])):
            x = draw.integers(shape, dtype, -1, 1)
            yield _call(str(shape), x, order)
            yield _call(str(shape), x, "fro")

    def values(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        x = draw.ordinary((4, 3, 5), dtype)
        for order in SUMMED:
            yield from with_special_values(_call("one", x, order), draw, ("inf", "nan"))
        for order in (*SUMMED, *spectral(dtype)):
            yield _call("zeros", array(np.zeros((2, 3)), dtype), order)
        for order in ("fro", 1):
            yield _call("ones", array(np.ones((4100, 2)), dtype), order)

    def errors(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        x = draw.ordinary((4, 3, 5), dtype)
        for order in (3, "max"):
            yield _call("invalid", x, order, (0, 1))
        for dim in ((1, -2), (0, 3), (0, 1, 2)):
            yield _call("invalid", x, 1, dim)
        yield _call("invalid", x, "nuc", (0,))
        yield _call("integers", draw.integers((3, 3), torch.int64), "fro")

    def batched(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield _call("matrices", draw.ordinary((7, 3, 5), dtype).as_batch(), 1)


MatrixNorm().register("linalg.norm", "linalg.matrix_norm")
MatrixOp(
    options=each("p", "nuc", None, 1),
    more_options=each("p", "fro", -1, 2, -2, math.inf, -math.inf),
    invalid=each("p", 3, "max"),
    patterns=("dense",),
).register("linalg.cond")
describe(Traits(fixed_scalars=True), "linalg.norm", "linalg.matrix_norm", "linalg.cond")
describe(Traits(normwise=True), "linalg.cond")
