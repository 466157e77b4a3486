"""The space of matrix norms, and of `linalg.norm`, which also takes vectors."""

import math
from typing import Any

import numpy as np
import torch

from torchstone.operators import Array, Call, Dim, Draw, Operator, Pick, space, terms
from torchstone.operators.linalg.matrix_norm_calls import MatrixNorm, spectral


def _with_clear_extreme(draw: Draw, x: Array, order: float) -> Array:
    """One row or column of each matrix decides the norm, by more than rounding could make up."""
    *batch, m, n = x.shape
    lines = np.arange(m)[:, None] if math.isinf(order) else np.arange(n)
    extreme = lines == draw.indices((*batch, 1, 1), lines.size).data
    away_from_zero = x.data + np.copysign(2, x.data.real)
    return x.with_values(away_from_zero * np.where(extreme, 4.0 if order > 0 else 0.25, 1))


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
    x, rank = terms(draw, (*batch.shape(count), m, n), dtype, 1), len(batch.frame) + 2
    if kind == "sums":
        x = _with_clear_extreme(draw, x, order)
    dims = [-2, -1]
    if pick.flag("other-dims"):
        places = draw.permutation(rank).data.tolist()
        x = x.with_values(x.data.transpose(places))
        dims = [places.index(rank - 2), places.index(rank - 1) - rank]
    options: dict[str, Any] = {"keepdim": True} if pick.flag("keepdim") else {}
    if pick.flag("widened"):
        options["dtype"] = torch.complex128 if dtype.is_complex else torch.float64
    return pick.call(x, order, dims[1] if kind == "vector" else tuple(dims), **options)
