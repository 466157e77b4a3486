"""What single decompositions and solvers need beyond `problem_table.py`."""

import copy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from torchstone.operators import (
    Array,
    Call,
    Calls,
    Data,
    Draw,
    Operator,
    array,
    calls,
    dtypes,
    leaves,
    old_describe,
)
from torchstone.operators.linalg.invariants import INVARIANTS
from torchstone.operators.linalg.matrices import Matrices
from torchstone.operators.linalg.spectral_oracles import PRODUCT_RTOL
from torchstone.operators.linalg.stability import adjoint, hermitian_from, triangle


def _hermitian_direction(call: Call, operand: Array, direction: Data) -> Data:
    return (direction + adjoint(direction)) / 2


def _factor_direction(call: Call, operand: Array, direction: Data) -> Data:
    """A Cholesky factor stays triangular, with a real diagonal."""
    upper = call.kwargs["upper"]
    return direction if operand.broadcastable else triangle(hermitian_from(direction, upper), upper)


def _invariants(call: Call) -> Call | None:
    """The decomposition, followed by a function of it that is the same on every device."""
    options, (m, n) = call.kwargs, call.args[0].shape[-2:]
    complete = options.get("mode") == "complete" or (call.op.name == "qr" and not options["some"])
    if options.get("mode") == "r" or options.get("compute_uv") is False or (complete and m > n):
        return None
    decompose, fix, op = call.function, INVARIANTS[call.op.name], copy.copy(call.op)
    op.full_name += ".invariants"
    return call.variant("", op=op, function=lambda *args, **kwargs: fix(*leaves(decompose(*args, **kwargs))))


def _product_then(function: Any, a: torch.Tensor, b: torch.Tensor, **options: Any) -> Any:
    return function(a @ b.mT, **options)


def _portable_lstsq(call: Call) -> Call | None:
    """CUDA has no other driver."""
    return call if call.kwargs["driver"] == "gels" else None


def _portable_ldl_solve(call: Call) -> Call | None:
    """CUDA cannot solve with Hermitian factors."""
    return None if call.kwargs["hermitian"] else call


old_describe(
    *("cholesky", "linalg.cholesky", "linalg.cholesky_ex", "linalg.eigh", "linalg.eigvalsh"),
    "linalg.pinv.hermitian",
    direction=_hermitian_direction,
)
old_describe("cholesky_solve", "cholesky_inverse", direction=_factor_direction)
old_describe(*INVARIANTS, differentiated=_invariants)
old_describe("linalg.cond", fixed_scalars=True)
old_describe("linalg.lstsq", adapt_sample=_portable_lstsq)
old_describe("linalg.ldl_solve", adapt_sample=_portable_ldl_solve)
old_describe("linalg.pinv.singular", function=partial(_product_then, torch.linalg.pinv, rtol=PRODUCT_RTOL))
old_describe("svd_lowrank", function=partial(_product_then, torch.svd_lowrank), random=True)
old_describe("pca_lowrank", function=partial(_product_then, torch.pca_lowrank), random=True)
_SPECTRAL = ("eig", "eigh", "eigvals", "eigvalsh", "svd", "svdvals")
old_describe("svd", *(f"linalg.{name}" for name in _SPECTRAL), normwise=True)
old_describe("svd_lowrank", "pca_lowrank", without={"random": "its draws are a means, and not its result"})


@calls("typical", "linalg.pinv", variants=False)
def default_tolerance(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """Another overload. It is safe at full rank only, since rounding decides what else it cuts."""
    yield Call("default-tolerance", Matrices(draw, dtype, (2,), 6, 4).general(), rtol=None)


@calls("arguments", "linalg.solve", "linalg.solve_ex", "linalg.lstsq")
def vector_sides(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    least_squares = op.name == "linalg.lstsq"
    options = {"driver": "gels"} if least_squares else {}
    for batch, side in (((), (5,)), ((3,), (3, 5)), ((5,), (5, 5)), *[((3,), (5,))] * (not least_squares)):
        a = Matrices(draw, dtype, batch, n=3 if least_squares else 5).general()
        yield Call(f"{a.shape},vectors={side}", a, draw.ordinary(side, dtype), **options)


@calls("arguments", "linalg.lstsq.grad_oriented")
def default_driver(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """Devices differ in their default, and so in whether a tall system has residuals."""
    for m in (3, 5):
        x = Matrices(draw, dtype, (2,), m)
        yield Call(f"{m}x5,driver=None", x.general(), x.right_side(), driver=None)


@calls("arguments", "lu_unpack")
def part_of_lu(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    for name in ("unpack_data", "unpack_pivots"):
        yield Call(f"{name}=False", *Matrices(draw, dtype, (2,), 4).lu_factors(), **{name: False})


@calls("arguments", "linalg.householder_product")
def fewer_reflectors(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    packed, tau = Matrices(draw, dtype, (2,), 6, 4).reflectors()
    for count in (0, 2):
        yield Call(f"reflectors={count}", packed, tau.with_values(tau.data[:, :count]))


@calls("values", "linalg.pinv", "linalg.matrix_rank")
def thresholds(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """Singular values near 16, 4, 1, 1/4 and 1/16, with thresholds between them."""
    if op.full_name == "linalg.pinv.singular":
        return
    x, options = Matrices(draw, dtype, (2,)), {"hermitian": True} if "hermitian" in op.full_name else {}
    base, weights = x.symmetric(), 2.0 ** np.arange(-2, 3)
    graded, real = base.with_values(base.data * np.outer(weights, weights)), dtypes.real_of(dtype)
    tolerances: dict[str, dict[str, Any]] = {
        "atol": {"atol": 0.5},
        "rtol": {"rtol": 0.125},
        "atol-wins": {"atol": 2.0, "rtol": 2.0**-7},
        "rtol-wins": {"atol": 0.125, "rtol": 0.125},
        "tensors": {"atol": array([2, 0.125], real), "rtol": array(2.0**-9, real)},
    }
    for label, chosen in tolerances.items():
        yield Call(label, graded, **options, **chosen)
    eps = dtypes.format_of(dtype).eps
    small = [64 * eps] * (op.name == "linalg.matrix_rank")
    yield Call("default", array(np.diag([1, eps / 4, -2, 0, *small]), dtype), **options)


@calls("values", "linalg.cholesky_ex")
def indefinite(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    for batch, n in (((9,), 5), ((), 40)):
        a = Matrices(draw, dtype, batch, n, n).symmetric()
        yield Call(f"indefinite,{a.shape}", a)


@calls("values", "linalg.slogdet", "logdet")
def beyond_range(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """The determinant itself overflows or underflows."""
    for power in (-40, 40):
        yield Call(f"33x33,scale=2^{power}", Matrices(draw, dtype, (4,), 33, 33, scale=2.0**power).general())


@calls("values", "matrix_exp")
def every_norm(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """The norm chooses the polynomial and the number of squarings, for each matrix of a batch."""
    powers = np.array([-30, -20, -13, -10, -7, -5, -4, -3, -2, -1, 0, 1, 2])
    matrices = Matrices(draw, dtype, (len(powers),), 3, 3).general()
    scaled = matrices.data * 2.0 ** powers[:, None, None]
    yield Call("mixed-norms", matrices.with_values(scaled))
    for power, matrix in zip(powers, scaled, strict=True):
        yield Call(f"norm=2^{power}", matrices.with_values(matrix))


def _low_rank_call(op: Operator, x: Matrices, rank: int, q: int, *, shifted: bool) -> Call:
    factors = [x.resized(size, rank).general() for size in (x.m, x.n)]
    shift = {"center": shifted} if op.name == "pca_lowrank" else {"M": x.general() if shifted else None}
    return Call(f"{(*x.batch, x.m, x.n)},rank={rank},q={q},shifted={shifted}", *factors, q=q, **shift)


@calls("typical", "svd_lowrank", "pca_lowrank")
def low_rank(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    x = Matrices(draw, dtype, (2, 3), 9, 7)
    yield _low_rank_call(op, x, 3, 3, shifted=False)
    yield _low_rank_call(op, replace(x, batch=(), m=5), 2, 4, shifted=True)


@calls("sizes", "svd_lowrank", "pca_lowrank")
def low_rank_sizes(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    for m, n, rank, q in ((2, 2, 1, 1), (129, 33, 4, 6), (17, 257, 8, 8), (65, 65, 9, 3)):
        yield _low_rank_call(op, Matrices(draw, dtype, (), m, n), rank, q, shifted=False)


def _tensor(draw: Draw, dtype: torch.dtype, rows: tuple[int, ...], columns: tuple[int, ...]) -> Array:
    size = int(np.prod(rows))
    matrix = Matrices(draw, dtype, (), size, size).general()
    return matrix.with_values(matrix.data.reshape(*rows, *columns))


def _tensor_call(op: Operator, label: str, a: Array, rank: int, draw: Draw) -> Call:
    if op.name == "linalg.tensorinv":
        return Call(label, a, ind=rank)
    return Call(label, a, draw.ordinary(a.shape[:rank], a.dtype))


_TENSOR_OPS = ("linalg.tensorinv", "linalg.tensorsolve")


@calls("typical", *_TENSOR_OPS)
def tensors(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    yield _tensor_call(op, "3x4,2x6", _tensor(draw, dtype, (3, 4), (2, 6)), 2, draw)
    a = _tensor(draw, dtype, (6,), (2, 3))
    yield _tensor_call(op, "6,2x3", a, 1, draw)
    if op.name == "linalg.tensorsolve":
        yield Call("dims", a.with_values(a.data.transpose(2, 0, 1)), draw.ordinary(6, dtype), dims=(2, 0))


@calls("sizes", *_TENSOR_OPS)
def tensor_sizes(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    for rows, columns in (((1,), (1,)), ((2, 1, 2, 2), (1, 4, 1, 2)), ((5, 13), (65,))):
        yield _tensor_call(op, f"{rows},{columns}", _tensor(draw, dtype, rows, columns), len(rows), draw)


@calls("errors", *_TENSOR_OPS)
def tensor_errors(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    yield _tensor_call(op, "not-square", draw.ordinary((2, 3, 5), dtype), 2, draw)
    yield _tensor_call(op, "singular", array(np.zeros((2, 3, 6)), dtype), 2, draw)


@calls("typical", "linalg.vander")
def vander(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    yield Call("N=4", draw.ordinary((2, 3, 5, 7), dtype), N=4)
    yield Call("square", draw.ordinary(7, dtype))


@calls("sizes", "linalg.vander")
def vander_sizes(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    for shape, count in (((0,), 3), ((1,), 2), ((3,), 33), ((5,), 129), ((33,), 3), ((4099,), 3)):
        yield Call(f"{shape},N={count}", draw.ordinary(shape, dtype, -1, 1), N=count)


@calls("values", "linalg.vander")
def vander_values(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    if dtypes.is_inexact(dtype):
        yield Call("special", array([0, -0.0, 1, -1, np.nan, 2], dtype), N=5)
    else:
        yield Call("wrapping", draw.any_integers(9, dtype), N=11)


@calls("errors", "linalg.vander")
def vander_errors(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    yield Call("N=-1", draw.ordinary(3, dtype), N=-1)
