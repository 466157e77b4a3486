"""The space of matrix norms, and of `linalg.norm`, which also takes vectors."""

import math
from typing import Any

import torch

from torchstone.operators import Call, Dim, Draw, Operator, Pick, space, terms
from torchstone.operators.linalg.matrix_norm_calls import MatrixNorm, spectral


@space(MatrixNorm, values=())
def matrix_norm(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    orders: dict[str, Any] = {"fro": ["fro"], "sums": [1, -1, math.inf, -math.inf], "svd": spectral(dtype)}
    if op.name == "linalg.norm":
        orders["vector"] = [None, 0, 1, 2, 3.5, -1, math.inf, -math.inf]
    kind = pick.choice("norm", [name for name, members in orders.items() if members])
    order, batch = pick.detail("ord", orders[kind]), pick.batch("batch", ranks=(0, 1, 2))

    def cost(count: int, m: int, n: int) -> float:
        return batch.numel(count) * m * n * (2 + min(m, n) / 16 if kind == "svd" else 1)

    count, m, n = pick.sizes(batch.dim("count", most=15), Dim("m", 1), Dim("n", 1), cost=cost)
    shape, rank = (*batch.shape(count), m, n), len(batch.frame) + 2
    dims = [-2, -1]
    if pick.flag("other-dims"):
        places = draw.permutation(rank).data.tolist()
        shape, dims = tuple(shape[x] for x in places), [places.index(rank - 2), places.index(rank - 1) - rank]
    options: dict[str, Any] = {"keepdim": True} if pick.flag("keepdim") else {}
    if pick.flag("widened"):
        options["dtype"] = torch.complex128 if dtype.is_complex else torch.float64
    x = terms(draw, shape, dtype, 1)
    return pick.call(x, order, dims[1] if kind == "vector" else tuple(dims), **options)
