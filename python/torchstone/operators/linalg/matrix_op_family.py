"""The calls that decompositions, solvers and matrix functions have in common."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from torchstone.operators import (
    SAVES_TIME,
    Array,
    Call,
    Calls,
    Draw,
    Family,
    Limitation,
    Operator,
    array,
    layouts,
    sizes,
)
from torchstone.operators.linalg.matrices import Matrices, Pattern

Options = dict[str, Any]

NOT_PORTABLE = "only the CPU or only CUDA has these"
NO_OUTLIERS = Limitation("outliers", "PyTorch leaves open what decompositions do with NaN")
NOT_UNIQUE = Limitation("batched", "its results are not unique, so repeated matrices cannot be compared")
_ORDER_129 = Limitation("sizes", SAVES_TIME, part="order 129", except_in=(torch.float32, torch.complex128))
_LARGE_BATCHES = Limitation("sizes", SAVES_TIME, part="two large batches", except_in=[torch.float32])
FEW_MATRICES = Limitation(
    "combinations",
    SAVES_TIME,
    part="batches and right sides longer than 15, unless explored",
    except_in=[torch.float32],
)
_TALL = ((3, 0), (2, 1), (5, 1), (33, 8), (70, 33), (257, 3))
_BATCHES = (((0,), 3), ((2,), 0), ((1,), 1), ((2, 1, 2, 1, 1, 2), 2), ((17,), 4), ((3,), 17), ((2,), 33))


def switches(*names: str) -> list[Options]:
    return [dict(zip(names, row, strict=True)) for row in itertools.product((False, True), repeat=len(names))]


def each(name: str, *values: Any) -> list[Options]:
    return [{name: value} for value in values]


def _replacing(call: Call, suffix: str, operand: Array, other: Array) -> Call:
    return call.mapped(suffix, lambda x: other if x is operand else x)


@dataclass(frozen=True)
class MatrixOp(Family):
    operands: Callable[[Matrices, Options], Sequence[Array]] = lambda x, _: [x.general()]
    #: Typical calls have each of these, and other calls take them in turn.
    options: Sequence[Options] = ({},)
    more_options: Sequence[Options] = ()
    invalid: Sequence[Options] = ()
    #: Beside `dominant` and `identity`.
    patterns: Sequence[Pattern] = ()
    tall: bool = False
    wide: bool = False
    #: The position of the right side, whose batch broadcasts against the matrices'.
    right_side: int | None = None
    reads_one_triangle: bool = False
    #: A singular matrix is an error, with these options.
    refuses_singular: Options | None = None
    #: No result depends on the device's choices.
    unique: bool = True
    #: False where the operand holds a factor with an implied diagonal, or is an exponent.
    scalable: bool = True

    def limitations(self, op: Operator) -> Iterator[Limitation]:
        yield from (NO_OUTLIERS, _ORDER_129, _LARGE_BATCHES, FEW_MATRICES)
        yield Limitation("values", NO_OUTLIERS.reason, part="NaN and infinity in the matrix")
        part = "orders above 192, and singular or ill-conditioned matrices"
        yield Limitation("combinations", "the long and values axes have them", part=part)
        yield Limitation("long", SAVES_TIME, except_in=[torch.float32])
        if not self.unique:
            yield NOT_UNIQUE
        if not self.scalable:
            yield Limitation("values", "they would be ill-conditioned or overflow", part="scaled matrices")

    def call(self, label: str, matrices: Matrices, options: Options | None = None) -> Call:
        """By default, with the first options."""
        options = self.options[0] if options is None else options
        suffix = "".join(f",{key}={value}" for key, value in options.items())
        return Call(label + suffix, *self.operands(matrices, options), **options)

    def shapes(self, square: int, long: int, short: int) -> list[tuple[int, int]]:
        others = {(long, short): self.tall, (short, long): self.wide}
        return [*(shape for shape, is_valid in others.items() if is_valid), (square, square)]

    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        shapes, options = self.shapes(5, 7, 4), self.options
        for index in range(max(len(shapes), len(options), 2)):
            x = Matrices(draw, dtype, ((2, 3), (), (3,))[index % 3], *shapes[index % len(shapes)], k=6)
            yield self.call(x.label, x, options[index % len(options)])

    def sizes(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        start, options = Matrices(draw, dtype), itertools.cycle(self.options)
        orders = sizes.ORDERS if _ORDER_129.covers(dtype) else (*sizes.ORDERS, 129)
        found = [start.resized(n, n) for n in orders]
        found += [start.resized(m, n) for m, n in _TALL if self.tall]
        found += [start.resized(n, m) for m, n in _TALL if self.wide]
        batches = _BATCHES if _LARGE_BATCHES.covers(dtype) else (*_BATCHES, ((257,), 2), ((2,), 65))
        found += [Matrices(draw, dtype, batch, n, n) for batch, n in batches]
        if not self.unique:  # `many-rows` has the others
            found.append(Matrices(draw, dtype, (4133,), 4, 4))
        for x in found:
            if op.name != "linalg.cond" or x.n:  # an empty matrix has no condition number
                yield self.call(x.label, x, next(options))
        if self.right_side is not None or op.name == "ormqr":
            for n, k in ((3, 0), (4, 1), (33, 1), (3, 33), (33, 70), (2, 1025)):
                yield self.call(f"{n}x{n},k={k}", replace(start, m=n, n=n, k=k), next(options))

    def long(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        """Past the sizes at which GPU libraries change their method, and past a 16-bit grid of matrices."""
        for batch, n in (((), 257), ((), 513), ((2**16 + 1,), 2)):
            x = Matrices(draw, dtype, batch, n, n)
            yield self.call(x.label, x)

    def arguments(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        for options, shape in itertools.product((*self.options, *self.more_options), self.shapes(4, 5, 3)):
            x = Matrices(draw, dtype, (2,), *shape)
            yield self.call(x.label, x, options)
        if self.right_side is None:
            return
        pairs = [((2, 1), (1, 3)), ((1,), (3,)), ((3,), (1,))]
        if op.name == "linalg.ldl_solve":  # PyTorch does not broadcast its pivots
            pairs = [((3,), (1,)), ((3,), ())]
        elif op.name != "linalg.lstsq":  # it wants equal ranks
            pairs += [((), (2,)), ((3,), ())]
        for (batch, other), options in zip(pairs, itertools.cycle(self.options), strict=False):
            x = Matrices(draw, dtype, batch, other_batch=other, k=2)
            yield self.call(f"{x.label},sides={other}", x, options)

    def layouts(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        """A batch with a stride of 0, which the suite cannot make of operands that are not broadcastable."""

        def repeated(x: Any) -> Any:
            if not isinstance(x, Array) or x.broadcastable:
                return x
            return x.with_values(np.broadcast_to(x.data[:1], x.shape)).laid_out(layouts.BROADCAST)

        yield self.call("batch", Matrices(draw, dtype, (3,))).mapped("stride-0", repeated)

    def values(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        start, options = Matrices(draw, dtype, (3,)), itertools.cycle(self.options)
        for pattern, shape in itertools.product(("identity", *self.patterns), self.shapes(5, 6, 4)):
            x = replace(start, pattern=pattern).resized(*shape)
            yield self.call(f"{pattern},{x.label}", x, next(options))
        for pattern in self.patterns:
            if pattern in ("dense", "singular"):
                x = Matrices(draw, dtype, (), 40, 40, pattern=pattern)
                yield self.call(f"{pattern},{x.label}", x, self.options[-1])
        if self.reads_one_triangle:
            for choice, unread in itertools.product(self.options, (np.nan, 77.0)):
                yield self.call(f"unread={unread}", replace(start, unread=unread), choice)
        if self.scalable:
            for power in (-20, 20):
                yield self.call(f"scale=2^{power}", replace(start, scale=2.0**power))
        if self.right_side is not None and op.name != "linalg.lstsq":
            call = self.call("nan", start)
            side = call.args[self.right_side]
            yield _replacing(call, "right-side", side, draw.sprinkled(side, [np.nan], 0))

    def errors(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        start = Matrices(draw, dtype, (2,))
        valid = self.call("valid", start)
        matrix = next(x for x in valid.operands if not x.broadcastable)
        if op.full_name != "linalg.pinv.singular":  # it takes a product first
            yield _replacing(valid, "vector", matrix, matrix.with_values(matrix.data[0, 0]))
        if op.name not in ("lu_unpack", "linalg.matrix_power"):
            yield _replacing(valid, "integers", matrix, array(matrix.data, torch.int64))
        if not self.wide:
            yield _replacing(valid, "wide", matrix, matrix.with_values(matrix.data[:, 1:]))
        if self.right_side is not None:
            side = valid.args[self.right_side]
            yield _replacing(valid, "side-too-short", side, side.with_values(side.data[:, 1:, 1:]))
            yield _replacing(valid, "batches-differ", side, side.with_values(side.data[[0, 1, 0]]))
        for options in self.invalid:
            yield self.call("invalid", start, options)
        if self.refuses_singular is not None:
            for batch in ((), (3,)):
                x = replace(start, batch=batch, pattern="singular")
                yield self.call(f"singular,{x.label}", x, self.refuses_singular)

    def batched(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        call = self.call("matrices", Matrices(draw, dtype, (7,), 8, 8))
        yield call.mapped("", lambda x: x.as_batch() if isinstance(x, Array) else x)


class TakesPivots(MatrixOp):
    def bounds(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        valid = self.call("pivot", Matrices(draw, dtype))
        pivots = next(x for x in valid.operands if x.dtype == torch.int32)
        for value in (0, 6):
            yield _replacing(valid, str(value), pivots, pivots.with_values([*pivots.data[:-1], value]))
