"""The space of linear systems whose rows and columns each span several dimensions."""

import numpy as np
import torch

from torchstone.operators import Call, Draw, Operator, Pick, space
from torchstone.operators.linalg.tensor_solver_calls import TensorSolve, regular_tensor


@space(TensorSolve, values=())
def tensor_solve(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    batch = pick.batch("rows", ranks=(1, 2, 3))
    (size,) = pick.sizes(batch.dim("size", least=1, most=65), cost=lambda size: batch.numel(size) ** 2)
    rows = batch.shape(size)
    columns = pick.choice(
        "columns", {"flat": (batch.numel(size),), "same": rows, "reversed": (1, *rows[::-1])}
    )
    a = regular_tensor(draw, dtype, rows, columns)
    if op.name == "linalg.tensorinv":
        return pick.call(a, ind=len(rows))
    b = draw.ordinary(rows, dtype)
    if not pick.flag("dims"):
        return pick.call(a, b)
    dims = draw.permutation(a.ndim).data.tolist()[: len(columns)]
    return pick.call(a.with_values(np.moveaxis(a.data, range(len(rows), a.ndim), dims)), b, dims=tuple(dims))
