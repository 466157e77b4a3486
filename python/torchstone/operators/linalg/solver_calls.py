"""Linear systems, inverses and determinants."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch

from torchstone.operators import (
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
from torchstone.operators.linalg.matrices import Matrices
from torchstone.operators.linalg.matrix_op_family import NOT_PORTABLE, MatrixOp, TakesPivots, each, switches


def _system(x: Matrices, options: dict[str, bool]) -> list[Array]:
    return [x.general(), x.right_side(left=options.get("left", True))]


class Solve(MatrixOp):
    def arguments(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        sides, n, options = [((), (5,)), ((3,), (3, 5)), ((5,), (5, 5)), ((3,), (5,))], 5, {}
        if op.name == "linalg.lstsq":  # it refuses one vector for a batch
            sides, n, options = sides[:-1], 3, {"driver": "gels"}
        for batch, side in sides:
            a = Matrices(draw, dtype, batch, n=n).general()
            yield Call(f"{a.shape},vectors={side}", a, draw.ordinary(side, dtype), **options)
        yield from super().arguments(op, dtype, draw)
        if op.full_name == "linalg.lstsq.grad_oriented":
            # Devices differ in their default driver, and so in whether a tall system has residuals.
            for m in (3, 5):
                x = Matrices(draw, dtype, (2,), m)
                yield Call(f"{m}x5,driver=None", x.general(), x.right_side(), driver=None)


_CHECKED = {"check_errors": True}
_SOLVE = Solve(_system, each("left", True, False), patterns=("dense",), right_side=1, refuses_singular={})
_SOLVE.register("linalg.solve")
replace(_SOLVE, patterns=("dense", "singular"), refuses_singular=_CHECKED).register("linalg.solve_ex")
_GELS = each("driver", "gels")
_LSTSQ = Solve(_system, _GELS, patterns=("dense",), tall=True, wide=True, right_side=1, unique=False)
_LSTSQ.register("linalg.lstsq.grad_oriented")
replace(_LSTSQ, invalid=each("driver", "none")).register("linalg.lstsq")
describe(Traits(adapt_sample=lambda call: call if call.kwargs["driver"] == "gels" else None), "linalg.lstsq")
leave_out(Limitation(("samples", "arguments"), NOT_PORTABLE, part="drivers other than gels"), "linalg.lstsq")


class Triangular(MatrixOp):
    def values(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield from super().values(op, dtype, draw)
        # Scaled beside a diagonal of ones, a matrix is too ill-conditioned for any bound.
        options = next(x for x in self.options if not x["unitriangular"])
        for power in (-20, 20):
            yield self.call(f"scale=2^{power}", Matrices(draw, dtype, (3,), scale=2.0**power), options)


def _triangular(right_side: int, *names: str) -> MatrixOp:
    """Either half of the options has every pair of values of every two switches."""

    def operands(x: Matrices, options: dict[str, bool]) -> list[Array]:
        a = partial(x.triangular, upper=options["upper"], unit=options["unitriangular"])
        return [a(), x.right_side(left=options["left"])] if right_side == 1 else [x.right_side(), a()]

    odd, even = ([x for x in switches(*names) if sum(x.values()) % 2 == parity] for parity in (1, 0))
    return Triangular(operands, odd, even, right_side=right_side, reads_one_triangle=True)


_triangular(1, "upper", "left", "unitriangular").register("linalg.solve_triangular")
_triangular(0, "upper", "transpose", "unitriangular").register("triangular_solve")

MatrixOp(lambda x, options: [x.cholesky_factor(**options)], switches("upper")).register("cholesky_inverse")
MatrixOp(
    lambda x, options: [x.right_side(), x.cholesky_factor(**options)], switches("upper"), right_side=0
).register("cholesky_solve")
TakesPivots(lambda x, _: [x.right_side(), *x.lu_factors()], right_side=0, scalable=False).register("lu_solve")
TakesPivots(
    lambda x, options: [*x.lu_factors(), x.right_side(left=options["left"])],
    switches("left", "adjoint"),
    right_side=2,
    scalable=False,
).register("linalg.lu_solve")

_LDL = "linalg.ldl_solve"
MatrixOp(lambda x, _: [*x.ldl_factors(), x.right_side()], right_side=2, scalable=False).register(_LDL)
describe(Traits(adapt_sample=lambda call: None if call.kwargs["hermitian"] else call, serial=True), _LDL)
leave_out(Limitation(("samples", "arguments"), NOT_PORTABLE, part="Hermitian factors"), _LDL)
leave_out(Limitation("arguments", "PyTorch reads past the pivots", part="broadcast factors"), _LDL)


def _misreads_batch(call: Call) -> bool:
    """The CPU steps through factors and pivots by the stride of a last batch dimension of size 1."""
    stored = [x for x in call.origin.operands if not x.broadcastable]
    batch = next(x.shape[:-1] for x in stored if x.dtype == torch.int32)
    return len(batch) > 1 and batch[-1] == 1 and any(call.layout_of(x) is not PLAIN for x in stored)


describe(Traits(fatal_on_cpu=_misreads_batch), "lu_solve", "linalg.lu_solve", _LDL)


def _mostly_positive(x: Matrices, options: dict[str, bool]) -> list[Array]:
    """A negative determinant has no real logarithm, so only dense matrices keep theirs."""
    a = x.general()
    flipped = np.asarray(np.linalg.slogdet(a.data)[0] == -1)[..., None, None] & (np.arange(x.n) == 0)
    return [a if x.pattern == "dense" else a.with_values(np.where(flipped, -a.data, a.data))]


class LogDeterminant(MatrixOp):
    def values(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        for power in (-40, 40):  # the determinant itself underflows or overflows
            x = Matrices(draw, dtype, (4,), 33, 33, scale=2.0**power)
            yield Call(f"33x33,scale=2^{power}", x.general())
        yield from super().values(op, dtype, draw)


MatrixOp(patterns=("dense",), refuses_singular={}).register("linalg.inv")
MatrixOp(patterns=("dense", "singular", "zero"), refuses_singular=_CHECKED).register("linalg.inv_ex")
MatrixOp(patterns=("dense", "singular", "zero")).register("linalg.det")
LogDeterminant(patterns=("dense", "singular", "zero")).register("linalg.slogdet")
LogDeterminant(_mostly_positive, patterns=("dense", "singular", "zero")).register("logdet")
