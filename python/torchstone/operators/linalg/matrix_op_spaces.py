"""The spaces of decompositions, solvers and matrix functions."""

from dataclasses import replace

import torch

from torchstone.operators import Call, Dim, Draw, Operator, Pick, Shape, dtypes, space
from torchstone.operators.linalg.factorization_calls import HouseholderProduct, LuUnpack
from torchstone.operators.linalg.matrices import Matrices
from torchstone.operators.linalg.matrix_op_family import FEW_MATRICES, MatrixOp, Options
from torchstone.operators.linalg.solver_calls import Solve
from torchstone.operators.linalg.spectral_calls import LowRank

#: The most classes of options; a triangular solver has a path for each of as many.
_MOST_CLASSES = 8


def _pick_options(pick: Pick, family: MatrixOp) -> Options:
    every = (*family.options, *family.more_options)
    named = [("-".join(f"{key}={value}" for key, value in x.items()) or "default", x) for x in every]
    count = len(named) if len(named) <= _MOST_CLASSES else 4
    return pick.among("options", {str(n): dict(named[n::count]) for n in range(count)})


def _pick_matrices(op: Operator, family: MatrixOp, pick: Pick, start: Matrices, has_sides: bool) -> Matrices:
    """Libraries choose their method by the order and the batch together."""
    batch = pick.batch("batch", ranks=(0, 1, 2))
    shapes = {"square": True, "tall": family.tall, "wide": family.wide}
    shape = pick.choice("shape", [name for name, is_valid in shapes.items() if is_valid])
    extra = 0 if shape == "square" else pick.detail("longer-by", (1, 2, 7, 30))

    def cost(count: int, order: int, k: int) -> float:
        work = batch.numel(count) * (order + 2) * (order + 2 + k * has_sides)
        return work * (1 + work / 8000)

    order = Dim("order", least=int(op.name == "linalg.cond"), most=192)
    limits = {"most": 255, "usual": 15 if FEW_MATRICES.covers(start.dtype) else 255}
    sides = Dim("k", **limits) if has_sides else Dim("k", 1, 1)
    count, n, k = pick.sizes(batch.dim("count", **limits), order, sides, cost=cost)
    m, n = (n + extra, n) if shape == "tall" else (n, n + extra)
    return replace(start, batch=batch.shape(count), m=m, n=n, k=k)


def _pick_sides(op: Operator, pick: Pick, x: Matrices, side: Shape) -> Matrices:
    """The batch of either the matrices or the right sides may broadcast."""
    fewer = pick.broadcast("broadcast", x.batch)
    # With fewer dimensions, the right sides could be taken for a batch of vectors.
    if op.name == "linalg.lstsq" or (isinstance(op.family, Solve) and (*fewer, *side) == (*x.batch, x.m)):
        fewer = (1,) * (len(x.batch) - len(fewer)) + fewer
    if op.name != "linalg.ldl_solve" and pick.detail("of", ("sides", "matrices")) == "matrices":
        return replace(x, batch=fewer, other_batch=x.batch)
    return replace(x, other_batch=fewer)


@space(MatrixOp, values=())
def matrix_op(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    family = op.family
    assert isinstance(family, MatrixOp)
    options = _pick_options(pick, family)
    left = options.get("left", True)
    vectors = isinstance(family, Solve) and left and pick.flag("vectors")
    broadcasts = family.right_side is not None and not vectors
    x = _pick_matrices(op, family, pick, Matrices(draw, dtype), broadcasts or op.name == "ormqr")
    if broadcasts:
        x = _pick_sides(op, pick, x, (x.m, x.k) if left else (x.k, x.m))
    if family.reads_one_triangle and op.name != "linalg.pinv":  # its backward reads both triangles
        x = replace(x, unread=pick.detail("unread", (None, 77.0)))
    if op.name.endswith("_ex") and pick.flag("check_errors"):
        options = options | {"check_errors": True}

    operands = list(family.operands(x, options))
    if vectors:
        operands[1] = draw.ordinary((*x.batch, x.m), dtype)
    if isinstance(family, HouseholderProduct) and pick.flag("fewer-reflectors"):
        operands[1] = operands[1].with_values(operands[1].data[..., : (x.n + 1) // 2])
    if isinstance(family, LuUnpack) and (skipped := pick.choice("without", (None, "pivots", "data"))):
        options = {f"unpack_{skipped}": False}
    if op.name == "linalg.matrix_rank" and pick.flag("tensor-tolerance"):
        name, low, high = pick.detail("tolerance", {"atol": ("atol", 0.8, 1.4), "rtol": ("rtol", 0.6, 0.9)})
        options = {
            "hermitian": "hermitian" in options,
            name: draw.ordinary(x.batch, dtypes.real_of(dtype), low, high),
        }
    return pick.call(*operands, **options)


@space(LowRank, values=())
def low_rank(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    assert isinstance(op.family, LowRank)
    batch = pick.batch("batch", ranks=(0, 1, 2))
    m, n = pick.sizes(Dim("m", 5, 65), Dim("n", 5, 65), cost=lambda m, n: batch.numel(2) * m * n)
    rank, q = pick.choice("q", {"rank": (3, 3), "more": (2, 4), "fewer": (4, 2), "1": (1, 1)})
    call = op.family.call(
        op, Matrices(draw, dtype, batch.shape(2), m, n), rank, q, shifted=pick.flag("shifted")
    )
    return pick.call(*call.args, **call.kwargs, niter=pick.detail("niter", (2, 0, 1)))
