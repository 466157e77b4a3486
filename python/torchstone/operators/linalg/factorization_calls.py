"""Cholesky, LU, LDL and QR factorisations, and the operators that unpack them."""

from dataclasses import replace

import torch

from torchstone.operators import (
    DENSE,
    PLAIN,
    Array,
    Call,
    Calls,
    Draw,
    Limitation,
    Operator,
    Traits,
    describe,
    leave_out,
)
from torchstone.operators.linalg.matrices import ANY_RANK, Matrices
from torchstone.operators.linalg.matrix_op_family import NOT_PORTABLE, MatrixOp, TakesPivots, each, switches


def _definite(x: Matrices, options: dict[str, bool]) -> list[Array]:
    return [x.symmetric(upper=options["upper"], definite=True)]


class CholeskyEx(MatrixOp):
    def values(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        for batch, n in (((9,), 5), ((), 40)):
            a = Matrices(draw, dtype, batch, n, n).symmetric()
            yield Call(f"indefinite,{a.shape}", a)
        yield from super().values(op, dtype, draw)


_CHOLESKY = MatrixOp(_definite, switches("upper"), reads_one_triangle=True, refuses_singular={"upper": False})
_CHOLESKY.register("cholesky", "linalg.cholesky")
CholeskyEx(
    _definite,
    switches("upper"),
    patterns=("singular", "zero"),
    reads_one_triangle=True,
    refuses_singular={"upper": False, "check_errors": True},
).register("linalg.cholesky_ex")


class LuUnpack(TakesPivots):
    def arguments(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        for name in ("unpack_data", "unpack_pivots"):
            yield Call(f"{name}=False", *Matrices(draw, dtype, (2,), 4).lu_factors(), **{name: False})
        yield from super().arguments(op, dtype, draw)


_LU = MatrixOp(patterns=("dense", "singular", "zero"), tall=True, wide=True, unique=False)
_LU.register("linalg.lu")
replace(_LU, patterns=("dense",), refuses_singular={}).register("linalg.lu_factor")
replace(_LU, refuses_singular={"check_errors": True}).register("linalg.lu_factor_ex")
replace(_LU, options=[{"get_infos": True}], more_options=[{}]).register("lu")
LuUnpack(lambda x, _: x.lu_factors(), tall=True, wide=True).register("lu_unpack")
_UNPIVOTED = Limitation("arguments", NOT_PORTABLE, part="calls with pivot=False")
leave_out(_UNPIVOTED, "lu", "linalg.lu", "linalg.lu_factor", "linalg.lu_factor_ex")


def _writes_past_out(call: Call) -> bool:
    """The CPU's `tril` and `triu` step through the whole batch of `out=` by one stride."""
    return call.origin.operands[0].ndim > 3 and call.out_layout not in (PLAIN, DENSE)


describe(Traits(fatal_on_cpu=_writes_past_out), "linalg.lu", "lu_unpack")

_LDL = MatrixOp(
    lambda x, options: [x.symmetric(conjugate=options["hermitian"])],
    switches("hermitian"),
    reads_one_triangle=True,
    unique=False,
)
replace(_LDL, patterns=("dense",), refuses_singular={"hermitian": False}).register("linalg.ldl_factor")
_CHECKED = {"hermitian": False, "check_errors": True}
replace(_LDL, patterns=("dense", "singular"), refuses_singular=_CHECKED).register("linalg.ldl_factor_ex")
describe(Traits(serial=True), "linalg.ldl_factor", "linalg.ldl_factor_ex")


class HouseholderProduct(MatrixOp):
    def arguments(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        packed, tau = Matrices(draw, dtype, (2,), 6, 4).reflectors()
        for count in (0, 2):
            yield Call(f"reflectors={count}", packed, tau.with_values(tau.data[:, :count]))
        yield from super().arguments(op, dtype, draw)


_QR = MatrixOp(patterns=ANY_RANK, tall=True, wide=True, unique=False)
_QR.register("geqrf")
replace(_QR, options=each("some", True, False)).register("qr")
_MODES = each("mode", "reduced", "complete")
replace(_QR, options=_MODES, more_options=each("mode", "r"), invalid=each("mode", "x")).register("linalg.qr")
_Q = HouseholderProduct(lambda x, _: x.reflectors(), tall=True, reads_one_triangle=True, scalable=False)
_Q.register("linalg.householder_product")
MatrixOp(
    lambda x, options: [*x.reflectors(), x.right_side(left=options["left"])],
    switches("left", "transpose"),
    tall=True,
    wide=True,
    reads_one_triangle=True,
    scalable=False,
).register("ormqr")
