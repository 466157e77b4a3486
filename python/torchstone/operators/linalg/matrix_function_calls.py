"""Powers and exponentials of matrices, and Vandermonde matrices."""

import numpy as np
import torch

from torchstone.operators import Call, Calls, Draw, Family, Operator, array, dtypes
from torchstone.operators.linalg.matrices import ANY_RANK, Matrices
from torchstone.operators.linalg.matrix_op_family import MatrixOp, each


class MatrixExp(MatrixOp):
    def values(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        """The norm chooses the polynomial and the number of squarings, for each matrix of a batch."""
        powers = np.array([-30, -20, -13, -10, -7, -5, -4, -3, -2, -1, 0, 1, 2])
        matrices = Matrices(draw, dtype, (len(powers),), 3, 3).general()
        scaled = matrices.data * 2.0 ** powers[:, None, None]
        yield Call("mixed-norms", matrices.with_values(scaled))
        for power, matrix in zip(powers, scaled, strict=True):
            yield Call(f"norm=2^{power}", matrices.with_values(matrix))
        yield from super().values(op, dtype, draw)


class Vander(Family):
    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield Call("N=4", draw.ordinary((2, 3, 5, 7), dtype), N=4)
        yield Call("square", draw.ordinary(7, dtype))

    def sizes(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        for shape, count in (((0,), 3), ((1,), 2), ((3,), 33), ((5,), 129), ((33,), 3), ((4099,), 3)):
            yield Call(f"{shape},N={count}", draw.ordinary(shape, dtype, -1, 1), N=count)

    def values(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        if dtypes.is_inexact(dtype):
            yield Call("special", array([0, -0.0, 1, -1, np.nan, 2], dtype), N=5)
        else:
            yield Call("wrapping", draw.any_integers(9, dtype), N=11)

    def errors(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield Call("N=-1", draw.ordinary(3, dtype), N=-1)

    def batched(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield Call("rows", draw.ordinary((7, 5), dtype).as_batch(), N=4)


MatrixOp(
    options=each("n", 3, -2, 6), more_options=each("n", 0, 1, 2, 4, 5, 7, -1, -3), refuses_singular={"n": -1}
).register("linalg.matrix_power")
MatrixExp(patterns=ANY_RANK, scalable=False).register("matrix_exp")
Vander().register("linalg.vander")
