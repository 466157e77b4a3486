"""One large matrix for each kernel of linear algebra. The other operators end in these kernels."""

import torch

from torchstone.operators import Calls, Draw, Operator, extra_calls
from torchstone.operators.linalg.matrices import Matrices
from torchstone.operators.linalg.matrix_op_family import MatrixOp

#: A tile past 2^10. Twice that would cost the oracles eight times as much.
_ORDER = 1088


@extra_calls(
    "large-matrices",
    *("linalg.inv", "linalg.solve", "linalg.solve_triangular", "linalg.lu_solve", "linalg.slogdet"),
    *("linalg.cholesky", "cholesky_solve", "cholesky_inverse", "linalg.qr", "linalg.eigh", "linalg.svd"),
)
def large_matrix(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    assert isinstance(op.family, MatrixOp)
    x = Matrices(draw, dtype, (), _ORDER, _ORDER)
    yield op.family.call(x.label, x)
