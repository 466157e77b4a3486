"""The kernels beneath `cholesky_solve` and `linalg.eigvals`."""

import torch

from torchstone.operators import Aten, Limitation, Traits, describe, leave_out
from torchstone.operators.linalg.matrix_op_family import NO_OUTLIERS
from torchstone.operators.private_kernels import FromSpace

_DTYPES = (torch.float32, torch.float64, torch.complex64)
_SOLVE, _EIGVALS = "aten._cholesky_solve_helper", "aten._linalg_eigvals"

FromSpace(upper="batch=2xN+count=3+order=5+k=7+upper=True", lower="order=7+k=3").declare(
    Aten("_cholesky_solve_helper", _DTYPES, of=("cholesky_solve",))
)
FromSpace(batch="batch=2xN+count=3+order=5").declare(Aten("_linalg_eigvals", _DTYPES, of=("linalg.eigvals",)))
describe(Traits(normwise=True), _EIGVALS)
leave_out(NO_OUTLIERS, _SOLVE, _EIGVALS)
leave_out(
    Limitation(
        "combinations", "the public operator deals with them", part="broadcast batches, and empty operands"
    ),
    _SOLVE,
    _EIGVALS,
)
