"""Eigenvalues and singular values, and what is computed from them."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from torchstone.operators import (
    Array,
    Call,
    Calls,
    Draw,
    Family,
    Limitation,
    Operator,
    Traits,
    array,
    describe,
    dtypes,
    leave_out,
)
from torchstone.operators.linalg.matrices import ANY_RANK, Matrices
from torchstone.operators.linalg.matrix_op_family import NOT_PORTABLE, NOT_UNIQUE, MatrixOp, Options, each

#: The relative tolerance with which `linalg.pinv.singular` is called. The default one lies among the
#: rounding errors of the product that it inverts.
PRODUCT_RTOL = 2.0**-7


def _hermitian(x: Matrices, options: Options) -> list[Array]:
    return [x.symmetric(upper=options.get("UPLO") == "U")]


_EIGH = MatrixOp(
    _hermitian, each("UPLO", "U", "L"), invalid=each("UPLO", "X"), patterns=ANY_RANK, reads_one_triangle=True
)
_EIGH.register("linalg.eigvalsh")
replace(_EIGH, unique=False).register("linalg.eigh")
MatrixOp(patterns=("dense", "singular", "zero"), unique=False).register("linalg.eig", "linalg.eigvals")
describe(Traits(normwise=True), "linalg.eig", "linalg.eigh", "linalg.eigvals", "linalg.eigvalsh")
describe(Traits(serial=True), "linalg.eig", "linalg.eigvals")

_SVDVALS = MatrixOp(patterns=ANY_RANK, tall=True, wide=True)
_SVDVALS.register("linalg.svdvals")
_SVD = replace(_SVDVALS, unique=False)
replace(_SVD, options=each("full_matrices", False, True)).register("linalg.svd")
replace(_SVD, options=each("some", True, False), more_options=each("compute_uv", False)).register("svd")
describe(Traits(normwise=True), "svd", "linalg.svd", "linalg.svdvals")
leave_out(Limitation("arguments", NOT_PORTABLE, part="calls with a driver"), "linalg.svd", "linalg.svdvals")


class Thresholded(MatrixOp):
    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        if op.full_name == "linalg.pinv":
            # Another overload. It is safe at full rank only, since rounding decides what else it cuts.
            yield Call("default-tolerance", Matrices(draw, dtype, (2,), 6, 4).general(), rtol=None)
        yield from super().typical(op, dtype, draw)

    def values(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        """Singular values near 16, 4, 1, 1/4 and 1/16, with thresholds between them."""
        options = {"hermitian": True} if "hermitian" in op.full_name else {}
        base, weights = Matrices(draw, dtype, (2,)).symmetric(), 2.0 ** np.arange(-2, 3)
        graded, real = base.with_values(base.data * np.outer(weights, weights)), dtypes.real_of(dtype)
        yield Call("atol", graded, **options, atol=0.5)
        yield Call("rtol", graded, **options, rtol=0.125)
        yield Call("atol-wins", graded, **options, atol=2.0, rtol=2.0**-7)
        yield Call("rtol-wins", graded, **options, atol=0.125, rtol=0.125)
        yield Call("tensors", graded, **options, atol=array([2, 0.125], real), rtol=array(2.0**-9, real))
        eps = dtypes.format_of(dtype).eps
        small = [64 * eps] if op.name == "linalg.matrix_rank" else []
        yield Call("default", array(np.diag([1, eps / 4, -2, 0, *small]), dtype), **options)
        yield from super().values(op, dtype, draw)


_TOLERANCES = [{"rtol": 2.0**-7}, {"atol": 2.0**-7}]
_PINV = Thresholded(options=_TOLERANCES, patterns=ANY_RANK, tall=True, wide=True)
_PINV.register("linalg.pinv", "linalg.matrix_rank")
Thresholded(
    _hermitian, [{"hermitian": True} | x for x in _TOLERANCES], patterns=ANY_RANK, reads_one_triangle=True
).register("linalg.pinv.hermitian", "linalg.matrix_rank.hermitian")
replace(_SVDVALS, options=each("rcond", 2.0**-7)).register("pinverse")


def _product_then(function: Any, a: torch.Tensor, b: torch.Tensor, **options: Any) -> Any:
    return function(a @ b.mT, **options)


def _thin_factors(x: Matrices, rank: int) -> list[Array]:
    return [x.resized(size, rank).general() for size in (x.m, x.n)]


_RANK_TWO = MatrixOp(lambda x, _: _thin_factors(x, min(2, x.m, x.n)), tall=True, wide=True)
_RANK_TWO.register("linalg.pinv.singular")
_PINV_OF_PRODUCT = partial(_product_then, torch.linalg.pinv, rtol=PRODUCT_RTOL)
describe(Traits(function=_PINV_OF_PRODUCT), "linalg.pinv.singular")


class LowRank(Family):
    def limitations(self, op: Operator) -> Iterator[Limitation]:
        yield Limitation("random", "its draws are a means, and not its result")
        yield NOT_UNIQUE

    def call(self, op: Operator, x: Matrices, rank: int, q: int, *, shifted: bool = False) -> Call:
        factors = _thin_factors(x, rank)
        shift = {"center": shifted} if op.name == "pca_lowrank" else {"M": x.general() if shifted else None}
        return Call(f"{(*x.batch, x.m, x.n)},rank={rank},q={q},shifted={shifted}", *factors, q=q, **shift)

    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield self.call(op, Matrices(draw, dtype, (2, 3), 9, 7), 3, 3)
        yield self.call(op, Matrices(draw, dtype, (), 5, 7), 2, 4, shifted=True)

    def sizes(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        for m, n, rank, q in ((2, 2, 1, 1), (129, 33, 4, 6), (17, 257, 8, 8), (65, 65, 9, 3)):
            yield self.call(op, Matrices(draw, dtype, (), m, n), rank, q)

    def values(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        """Equal singular values, fewer of them than are asked for, and far scales."""
        start = Matrices(draw, dtype, (2,), 9, 7)
        kinds = {
            "identity": replace(start, pattern="identity"),
            "rank-one": replace(start, pattern="rank-one"),
            **{f"scale=2^{power}": replace(start, scale=2.0**power) for power in (-10, 10)},
        }
        for label, x in kinds.items():
            call = self.call(op, x, 3, 4)
            yield Call(label, *call.args, **call.kwargs)

    def errors(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        factors = _thin_factors(Matrices(draw, dtype, (), 9, 7), 3)
        if op.name == "pca_lowrank":
            yield Call("q=8", *factors, q=8)
            yield Call("niter=-1", *factors, q=3, niter=-1)
        else:
            yield Call("q=-1", *factors, q=-1)
            yield Call("shift-shape", *factors, q=3, M=draw.ordinary((9, 5), dtype))


LowRank().register("svd_lowrank", "pca_lowrank")
describe(Traits(function=partial(_product_then, torch.svd_lowrank), random=True), "svd_lowrank")
describe(Traits(function=partial(_product_then, torch.pca_lowrank), random=True), "pca_lowrank")
