"""Valid calls of the kernels beneath `cholesky_solve` and `linalg.eigvals`."""

import torch

from torchstone.operators import Call, Dim, Draw, Operator, Pick, space
from torchstone.operators.linalg.matrices import Matrices


def _pick_matrices(pick: Pick, draw: Draw, dtype: torch.dtype, sides: Dim) -> Matrices:
    batch = pick.batch("batch", ranks=(0, 1, 2))
    count, order, k = pick.sizes(
        batch.dim("count", least=1, most=255, usual=15),
        Dim("order", 1, 192),
        sides,
        cost=lambda count, order, k: 2 * batch.numel(count) * (order + 2) * (order + k),
    )
    return Matrices(draw, dtype, batch.shape(count), order, order, k)


@space("aten._cholesky_solve_helper", values=())
def cholesky_solve(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    x, upper = _pick_matrices(pick, draw, dtype, Dim("k", 1, 255, usual=15)), pick.flag("upper")
    return pick.call(x.right_side(), x.cholesky_factor(upper=upper), upper)


@space("aten._linalg_eigvals", values=())
def eigvals(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    return pick.call(_pick_matrices(pick, draw, dtype, Dim("k", 1, 1)).general())
