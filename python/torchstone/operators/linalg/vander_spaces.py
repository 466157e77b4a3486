"""The space of Vandermonde matrices."""

import torch

from torchstone.operators import Call, Dim, Draw, Operator, Pick, dtypes, space


@space("linalg.vander")
def vander(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    batch, is_square = pick.batch("batch", ranks=(1, 2, 3)), pick.flag("square")
    dims = batch.dim("size", least=2, most=65) if is_square else batch.dim("size")
    columns = Dim("N", 2, 2) if is_square else Dim("N", 2, 65)
    size, count = pick.sizes(
        dims, columns, cost=lambda size, n: batch.numel(size) * (size if is_square else n)
    )
    limit = 1.25 if dtypes.is_inexact(dtype) else 5
    if is_square:
        return pick.call(draw.ordinary((*filter(None, batch.frame), size), dtype, -limit, limit))
    return pick.call(draw.ordinary(batch.shape(size), dtype, -limit, limit), N=count)
