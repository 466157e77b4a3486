"""The operands and options of each decomposition and solver."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from torchstone.operators import Array, Call, Operator
from torchstone.operators.linalg.matrices import Matrices, Pattern

Options = dict[str, Any]


@dataclass(frozen=True)
class Problem:
    operands: Callable[[Matrices, Options], Sequence[Array]]
    #: Typical calls have each of these, and other calls take them in turn.
    options: Sequence[Options] = ({},)
    #: Further options, and options that are not valid.
    rare: Sequence[Options] = ()
    invalid: Sequence[Options] = ()
    #: Beside `dominant` and `identity`.
    patterns: Sequence[Pattern] = ()
    tall: bool = False
    wide: bool = False
    #: The position of the right side, whose batch broadcasts against the matrices'.
    right_side: int | None = None
    #: Part of the matrix is not read.
    ignores: bool = False
    #: A singular matrix is an error, with these options.
    refuses_singular: Options | None = None
    #: No result depends on the device's choices.
    unique: bool = True

    def call(self, label: str, matrices: Matrices, options: Options) -> Call:
        suffix = "".join(f",{key}={value}" for key, value in options.items())
        return Call(label + suffix, *self.operands(matrices, options), **options)


def _switches(*names: str) -> list[Options]:
    return [dict(zip(names, row, strict=True)) for row in itertools.product((False, True), repeat=len(names))]


def _halves(options: list[Options]) -> tuple[list[Options], list[Options]]:
    """Either half has every pair of values of every two switches."""
    odd = [x for x in options if sum(x.values()) % 2]
    return odd, [x for x in options if x not in odd]


def _each(name: str, *values: Any) -> list[Options]:
    return [{name: value} for value in values]


def _general(x: Matrices, options: Options) -> list[Array]:
    return [x.general()]


def _mostly_positive(x: Matrices, options: Options) -> list[Array]:
    """A negative determinant has no real logarithm, so only dense matrices keep theirs."""
    a = x.general()
    flipped = np.asarray(np.linalg.slogdet(a.data)[0] == -1)[..., None, None] & (np.arange(x.n) == 0)
    return [a if x.pattern == "dense" else a.with_values(np.where(flipped, -a.data, a.data))]


def _hermitian(x: Matrices, options: Options) -> list[Array]:
    return [x.symmetric(upper=options.get("UPLO") == "U")]


def _definite(x: Matrices, options: Options) -> list[Array]:
    return [x.symmetric(upper=options["upper"], definite=True)]


def _system(x: Matrices, options: Options) -> list[Array]:
    return [x.general(), x.right_side(left=options.get("left", True))]


def _triangle(x: Matrices, options: Options) -> Array:
    return x.triangular(upper=options["upper"], unit=options["unitriangular"])


def _thin_factors(x: Matrices, options: Options) -> list[Array]:
    rank = min(options.get("q", 2), x.m, x.n)
    return [x.resized(size, rank).general() for size in (x.m, x.n)]


_ANY_RANK: tuple[Pattern, ...] = ("dense", "singular", "rank-one", "zero")
_CHECKED: Options = {"check_errors": True}
_UPPER, _LEFT, _UPLO = _switches("upper"), _switches("left"), _each("UPLO", "U", "L")

_RECTANGULAR = Problem(_general, patterns=_ANY_RANK, tall=True, wide=True)
_FREE = replace(_RECTANGULAR, unique=False)
_LU = replace(_FREE, patterns=("dense", "singular", "zero"))
_CHOLESKY = Problem(_definite, _UPPER, ignores=True, refuses_singular={"upper": False})
_DETERMINANT = Problem(_general, patterns=("dense", "singular", "zero"))
_EIGH = Problem(_hermitian, _UPLO, invalid=_each("UPLO", "X"), patterns=_ANY_RANK, ignores=True)
_EIG = Problem(_general, patterns=("dense", "singular", "zero"), unique=False)
_LDL = Problem(
    lambda x, options: [x.symmetric(conjugate=options["hermitian"])],
    _switches("hermitian"),
    patterns=("dense",),
    ignores=True,
    refuses_singular={"hermitian": False},
    unique=False,
)
_TOLERANCES = [{"rtol": 2.0**-7}, {"atol": 2.0**-7}]
_PINV = replace(_RECTANGULAR, options=_TOLERANCES)
_HERMITIAN_PINV = Problem(
    _hermitian, [{"hermitian": True} | x for x in _TOLERANCES], patterns=_ANY_RANK, ignores=True
)
_LSTSQ = Problem(_system, _each("driver", "gels"), patterns=("dense",), tall=True, wide=True, right_side=1)

PROBLEMS = {
    "linalg.cholesky": _CHOLESKY,
    "cholesky": _CHOLESKY,
    "linalg.cholesky_ex": replace(
        _CHOLESKY, patterns=("singular", "zero"), refuses_singular={"upper": False} | _CHECKED
    ),
    "cholesky_inverse": Problem(lambda x, options: [x.cholesky_factor(**options)], _UPPER),
    "cholesky_solve": Problem(
        lambda x, options: [x.right_side(), x.cholesky_factor(**options)], _UPPER, right_side=0
    ),
    "linalg.lu": _LU,
    "linalg.lu_factor": replace(_LU, patterns=("dense",), refuses_singular={}),
    "linalg.lu_factor_ex": replace(_LU, refuses_singular=_CHECKED),
    "lu": replace(_LU, options=[{"get_infos": True}], rare=[{}]),
    "lu_unpack": Problem(lambda x, _: x.lu_factors(), tall=True, wide=True),
    "linalg.lu_solve": Problem(
        lambda x, options: [*x.lu_factors(), x.right_side(left=options["left"])],
        _switches("left", "adjoint"),
        right_side=2,
    ),
    "lu_solve": Problem(lambda x, _: [x.right_side(), *x.lu_factors()], right_side=0),
    "linalg.ldl_factor": _LDL,
    "linalg.ldl_factor_ex": replace(
        _LDL, patterns=("dense", "singular"), refuses_singular={"hermitian": False} | _CHECKED
    ),
    "linalg.ldl_solve": Problem(lambda x, _: [*x.ldl_factors(), x.right_side()], right_side=2),
    "linalg.solve": Problem(_system, _LEFT[::-1], patterns=("dense",), right_side=1, refuses_singular={}),
    "linalg.solve_ex": Problem(
        _system, _LEFT[::-1], patterns=("dense", "singular"), right_side=1, refuses_singular=_CHECKED
    ),
    "linalg.solve_triangular": Problem(
        lambda x, options: [_triangle(x, options), x.right_side(left=options["left"])],
        *_halves(_switches("upper", "left", "unitriangular")),
        right_side=1,
        ignores=True,
    ),
    "triangular_solve": Problem(
        lambda x, options: [x.right_side(), _triangle(x, options)],
        *_halves(_switches("upper", "transpose", "unitriangular")),
        right_side=0,
        ignores=True,
    ),
    "linalg.inv": Problem(_general, patterns=("dense",), refuses_singular={}),
    "linalg.inv_ex": replace(_DETERMINANT, refuses_singular=_CHECKED),
    "linalg.det": _DETERMINANT,
    "linalg.slogdet": _DETERMINANT,
    "logdet": replace(_DETERMINANT, operands=_mostly_positive),
    "linalg.lstsq": replace(_LSTSQ, invalid=_each("driver", "none"), unique=False),
    "linalg.lstsq.grad_oriented": replace(_LSTSQ, unique=False),
    "linalg.qr": replace(
        _FREE,
        options=_each("mode", "reduced", "complete"),
        rare=_each("mode", "r"),
        invalid=_each("mode", "x"),
    ),
    "qr": replace(_FREE, options=_switches("some")[::-1]),
    "geqrf": _FREE,
    "linalg.householder_product": Problem(lambda x, _: x.reflectors(), tall=True, ignores=True),
    "ormqr": Problem(
        lambda x, options: [*x.reflectors(), x.right_side(left=options["left"])],
        _switches("left", "transpose"),
        tall=True,
        wide=True,
        ignores=True,
    ),
    "linalg.eigh": replace(_EIGH, unique=False),
    "linalg.eigvalsh": _EIGH,
    "linalg.eig": _EIG,
    "linalg.eigvals": _EIG,
    "linalg.svd": replace(_FREE, options=_switches("full_matrices")),
    "svd": replace(_FREE, options=_switches("some")[::-1], rare=[{"compute_uv": False}]),
    "linalg.svdvals": _RECTANGULAR,
    "linalg.pinv": _PINV,
    "linalg.pinv.hermitian": _HERMITIAN_PINV,
    "linalg.pinv.singular": Problem(_thin_factors, tall=True, wide=True),
    "pinverse": replace(_RECTANGULAR, options=_each("rcond", 2.0**-7)),
    "linalg.matrix_rank": _PINV,
    "linalg.matrix_rank.hermitian": _HERMITIAN_PINV,
    "linalg.cond": Problem(
        _general,
        _each("p", "nuc", None, 1),
        rare=_each("p", "fro", -1, 2, -2, math.inf, -math.inf),
        invalid=_each("p", 3, "max"),
        patterns=("dense",),
    ),
    "linalg.matrix_power": Problem(
        _general, _each("n", 3, -2, 6), rare=_each("n", 0, 1, 2, 4, 5, 7, -1, -3), refuses_singular={"n": -1}
    ),
    "matrix_exp": Problem(_general, patterns=_ANY_RANK),
}


def problem_of(op: Operator) -> Problem:
    return PROBLEMS[op.full_name]
