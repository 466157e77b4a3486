"""Calls of decompositions and solvers, made from `problem_table.py`."""

import itertools
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from torchstone.operators import Array, Call, Calls, Draw, Operator, array, calls, dtypes, layouts
from torchstone.operators.linalg.matrices import Matrices
from torchstone.operators.linalg.problem_table import PROBLEMS, Problem, problem_of

_NAMES = [name for name in PROBLEMS if name.rpartition(".")[0] not in PROBLEMS]
#: Around the sizes at which libraries leave their small kernels, and begin to work in blocks.
_ORDERS = (0, 1, 2, 3, 4, 8, 9, 16, 17, 32, 33, 65)
_TALL = ((3, 0), (2, 1), (5, 1), (33, 8), (70, 33), (257, 3))
#: Scaling spoils these: their operand holds a factor with an implied diagonal, or is an exponent.
_UNSCALED = (
    "linalg.lu_solve",
    "lu_solve",
    "linalg.ldl_solve",
    "linalg.householder_product",
    "ormqr",
    "matrix_exp",
)


def _shapes(problem: Problem, square: int, long: int, short: int) -> list[tuple[int, int]]:
    return [*[(long, short)] * problem.tall, *[(short, long)] * problem.wide, (square, square)]


def _label(x: Matrices) -> str:
    return "x".join(map(str, (*x.batch, x.m, x.n)))


def _with(call: Call, suffix: str, operand: Array, other: Array) -> Call:
    return call.mapped(suffix, lambda x: other if x is operand else x)


@calls("typical", *_NAMES)
def typical(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    problem = problem_of(op)
    shapes, options = _shapes(problem, 5, 7, 4), problem.options
    for index in range(max(len(shapes), len(options), 2)):
        x = Matrices(draw, dtype, ((2, 3), (), (3,))[index % 3], *shapes[index % len(shapes)], k=6)
        yield problem.call(_label(x), x, options[index % len(options)])


@calls("sizes", *_NAMES)
def sizes(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    problem, start = problem_of(op), Matrices(draw, dtype)
    single = dtype == torch.float32
    found = [start.resized(n, n) for n in (*_ORDERS, *[129] * (single or dtype == torch.complex128))]
    found += [start.resized(m, n) for m, n in _TALL if problem.tall]
    found += [start.resized(n, m) for m, n in _TALL if problem.wide]
    batches = [((0,), 3), ((2,), 0), ((1,), 1), ((2, 1, 2, 1, 1, 2), 2), ((17,), 4), ((3,), 17), ((2,), 33)]
    batches += [((257,), 2), ((2,), 65)] * single
    batches += [((4133,), 4)] * (not problem.unique)  # `many-rows` has the others
    found += [replace(start, batch=batch, m=n, n=n) for batch, n in batches]
    options = itertools.cycle(problem.options)
    for x in found:
        if op.name != "linalg.cond" or x.n:  # an empty matrix has no condition number
            yield problem.call(_label(x), x, next(options))
    if problem.right_side is not None or op.name == "ormqr":
        for n, k in ((3, 0), (4, 1), (33, 1), (3, 33), (33, 70), (2, 1025)):
            yield problem.call(f"{n}x{n},k={k}", replace(start, m=n, n=n, k=k), next(options))


@calls("long", *_NAMES, dtypes=(torch.float32,))
def large(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """Past the sizes at which GPU libraries change their method, and past a 16-bit grid of matrices."""
    problem = problem_of(op)
    for batch, n in (((), 257), ((), 513), ((2**16 + 1,), 2)):
        x = Matrices(draw, dtype, batch, n, n)
        yield problem.call(_label(x), x, problem.options[0])


@calls("arguments", *_NAMES)
def arguments(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    problem = problem_of(op)
    for options, shape in itertools.product((*problem.options, *problem.rare), _shapes(problem, 4, 5, 3)):
        x = Matrices(draw, dtype, (2,), *shape)
        yield problem.call(_label(x), x, options)
    if problem.right_side is None:
        return
    pairs = [((2, 1), (1, 3)), ((1,), (3,)), ((3,), (1,))]
    pairs += [((), (2,)), ((3,), ())] * (op.name != "linalg.lstsq")  # it wants equal ranks
    if op.name == "linalg.ldl_solve":  # PyTorch does not broadcast its pivots
        pairs = [((3,), (1,)), ((3,), ())]
    for (batch, other), options in zip(pairs, itertools.cycle(problem.options), strict=False):
        x = Matrices(draw, dtype, batch, other_batch=other, k=2)
        yield problem.call(f"{_label(x)},sides={other}", x, options)


@calls("layouts", *_NAMES)
def one_matrix_for_all(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """A batch with a stride of 0, which the suite cannot make of operands that are not free."""

    def repeated(x: Any) -> Any:
        if not isinstance(x, Array) or x.broadcastable:
            return x
        return x.with_values(np.broadcast_to(x.data[:1], x.shape)).laid_out(layouts.BROADCAST)

    problem = problem_of(op)
    yield problem.call("batch", Matrices(draw, dtype, (3,)), problem.options[0]).mapped("stride-0", repeated)


@calls("values", *_NAMES)
def values(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    problem, start = problem_of(op), Matrices(draw, dtype, (3,))
    options = itertools.cycle(problem.options)
    for pattern, shape in itertools.product(("identity", *problem.patterns), _shapes(problem, 5, 6, 4)):
        x = replace(start, pattern=pattern).resized(*shape)
        yield problem.call(f"{pattern},{_label(x)}", x, next(options))
    for pattern in problem.patterns:
        if pattern in ("dense", "singular"):
            x = replace(start, batch=(), pattern=pattern).resized(40, 40)
            yield problem.call(f"{pattern},{_label(x)}", x, problem.options[-1])
    for choice in problem.options if problem.ignores else ():
        for unread in (np.nan, 77.0):
            yield problem.call(f"unread={unread}", replace(start, unread=unread), choice)
    if op.name not in _UNSCALED:
        for power in (-20, 20):
            x = replace(start, scale=2.0**power)
            yield problem.call(f"scale=2^{power}", x, problem.options[0])
    if problem.right_side is not None and op.name != "linalg.lstsq":
        call = problem.call("nan", start, problem.options[0])
        side = call.args[problem.right_side]
        yield _with(call, "right-side", side, draw.sprinkled(side, [np.nan], 0))


@calls("errors", *_NAMES)
def errors(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    problem, start = problem_of(op), Matrices(draw, dtype, (2,))
    valid = problem.call("valid", start, problem.options[0])
    matrix = next(x for x in valid.operands if not x.broadcastable)
    if op.full_name != "linalg.pinv.singular":  # it takes a product first
        yield _with(valid, "vector", matrix, matrix.with_values(matrix.data[0, 0]))
    if op.name not in ("lu_unpack", "linalg.matrix_power"):
        yield _with(valid, "integers", matrix, array(matrix.data, torch.int64))
    if not problem.wide:
        yield _with(valid, "wide", matrix, matrix.with_values(matrix.data[:, 1:]))
    if problem.right_side is not None:
        side = valid.args[problem.right_side]
        yield _with(valid, "side-too-short", side, side.with_values(side.data[:, 1:, 1:]))
        yield _with(valid, "batches-differ", side, side.with_values(side.data[[0, 1, 0]]))
    for options in problem.invalid:
        yield problem.call("invalid", start, options)
    if problem.refuses_singular is not None:
        for batch in ((), (3,)):
            x = replace(start, batch=batch, pattern="singular")
            yield problem.call(f"singular,{_label(x)}", x, problem.refuses_singular)


@calls("bounds", "lu_unpack", "lu_solve", "linalg.lu_solve")
def bad_pivots(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    problem = problem_of(op)
    valid = problem.call("pivot", Matrices(draw, dtype), problem.options[0])
    pivots = next(x for x in valid.operands if not dtypes.is_inexact(x.dtype))
    for value in (0, 6):
        yield _with(valid, str(value), pivots, pivots.with_values([*pivots.data[:-1], value]))


@calls("batched", *(name for name in _NAMES if PROBLEMS[name].unique))
def batched(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    problem = problem_of(op)
    call = problem.call("matrices", Matrices(draw, dtype, (7,), 8, 8), problem.options[0])
    yield call.mapped("", lambda x: x.as_batch() if isinstance(x, Array) else x)
