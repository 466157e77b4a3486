"""Linear systems whose rows and columns each span several dimensions."""

import math
from collections.abc import Iterator

import numpy as np
import torch

from torchstone.operators import Array, Call, Calls, Draw, Family, Limitation, Operator, array
from torchstone.operators.linalg.matrices import Matrices
from torchstone.operators.linalg.matrix_op_family import NO_OUTLIERS


def regular_tensor(draw: Draw, dtype: torch.dtype, rows: tuple[int, ...], columns: tuple[int, ...]) -> Array:
    matrix = Matrices(draw, dtype, (), math.prod(rows), math.prod(columns)).general()
    return matrix.with_values(matrix.data.reshape(*rows, *columns))


class TensorSolve(Family):
    def limitations(self, op: Operator) -> Iterator[Limitation]:
        yield Limitation("values", NO_OUTLIERS.reason, part="NaN and infinity in the matrix")
        yield Limitation("batched", "it takes no batch")
        if op.name == "linalg.tensorinv":
            yield NO_OUTLIERS

    def call(self, op: Operator, label: str, a: Array, rank: int, draw: Draw) -> Call:
        if op.name == "linalg.tensorinv":
            return Call(label, a, ind=rank)
        return Call(label, a, draw.ordinary(a.shape[:rank], a.dtype))

    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield self.call(op, "3x4,2x6", regular_tensor(draw, dtype, (3, 4), (2, 6)), 2, draw)
        a = regular_tensor(draw, dtype, (6,), (2, 3))
        yield self.call(op, "6,2x3", a, 1, draw)
        if op.name == "linalg.tensorsolve":
            yield Call("dims", a.with_values(a.data.transpose(2, 0, 1)), draw.ordinary(6, dtype), dims=(2, 0))

    def sizes(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        for rows, columns in (((1,), (1,)), ((2, 1, 2, 2), (1, 4, 1, 2)), ((5, 13), (65,))):
            yield self.call(
                op, f"{rows},{columns}", regular_tensor(draw, dtype, rows, columns), len(rows), draw
            )

    def values(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        a = regular_tensor(draw, dtype, (2, 3), (3, 2))
        yield self.call(op, "identity", a.with_values(np.eye(6).reshape(a.shape)), 2, draw)
        for power in (-20, 20):
            yield self.call(op, f"scale=2^{power}", a.with_values(a.data * 2.0**power), 2, draw)
        if op.name == "linalg.tensorsolve":
            yield Call("nan-right-side", a, draw.sprinkled(draw.ordinary((2, 3), dtype), [np.nan], 0))

    def errors(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield self.call(op, "not-square", draw.ordinary((2, 3, 5), dtype), 2, draw)
        yield self.call(op, "singular", array(np.zeros((2, 3, 6)), dtype), 2, draw)


TensorSolve().register("linalg.tensorinv", "linalg.tensorsolve")
