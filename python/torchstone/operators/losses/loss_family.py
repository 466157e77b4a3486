"""The calls of any loss or distance, made from a description of its arguments at one shape."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from torchstone.operators import (
    EMPTY,
    RANKS,
    Array,
    Call,
    Calls,
    Draw,
    Operator,
    Shape,
    Size,
    array,
    calls,
    dtypes,
    with_special_values,
)

REDUCTIONS = ("none", "mean", "sum")
#: Around vector widths, and just past the powers of two. A reduction in blocks fails on the far side.
LENGTHS = (1, 2, 7, 8, 15, 17, 32, 33, 63, 65, 127, 129, 256, 257, 1023, 1025, 4097)
#: Past every threshold at which a kernel splits a reduction.
LONG = 2**16 + 1
_LONG_DTYPES = (torch.float32, torch.bfloat16)

Keywords = Mapping[str, Any]


def full_names(*names: str) -> list[str]:
    return [name if name == "cdist" else f"nn.functional.{name}" for name in names]


@dataclass(frozen=True)
class Maker:
    """Draws the tensors of one call."""

    draw: Draw
    dtype: torch.dtype
    shape: Shape
    #: Whole numbers where they are valid, so that sums are exact and one lost term shows.
    whole: bool = False

    def scores(self, low: float = -4, high: float = 4, size: Size | None = None) -> Array:
        size = self.shape if size is None else size
        if self.whole:
            return self.draw.integers(size, self.dtype, math.ceil(low), math.floor(high))
        return self.draw.ordinary(size, self.dtype, low, high)

    def shares(self, size: Size | None = None) -> Array:
        return self.draw.ordinary(self.shape if size is None else size, self.dtype, 0.05, 0.95)

    def weights(self, size: Size | None = None) -> Array:
        return self.scores(0.5, 3, size)

    def signs(self, size: Size | None = None) -> Array:
        signs = np.where(self.draw.mask(self.shape if size is None else size).data, 1, -1)
        return array(signs, torch.int64 if self.dtype == torch.bool else self.dtype, broadcastable=True)


def elementwise_shapes() -> list[Shape]:
    return [*EMPTY, *RANKS, *((length,) for length in (*LENGTHS, LONG) if length != 3)]


def matrix_shapes(most_columns: int = LONG) -> list[Shape]:
    """Many rows, and many columns."""
    wide = [(2, length) for length in LENGTHS if length <= most_columns]
    tall = [(length, 3) for length in (0, *LENGTHS[::2], LONG // 4 + 1)]
    return [*wide, *tall, *([(1, LONG)] if most_columns == LONG else [])]


@dataclass(frozen=True)
class Loss:
    operands: Callable[[Maker], Sequence[Any]]
    #: Every keyword but `reduction`, away from its default.
    general: Callable[[Maker], Keywords] = lambda make: {}
    #: Further named sets of keywords.
    others: Callable[[Maker], Mapping[str, Keywords]] = lambda make: {}
    #: The shapes of its typical calls; the first is the most general, and the last is small.
    shapes: Sequence[Shape] = ((2, 3, 2, 37),)
    size_shapes: Callable[[], Sequence[Shape]] = elementwise_shapes
    #: Empty for a distance.
    reductions: Sequence[str] = REDUCTIONS
    #: The classes of special values that its operands may hold.
    special: Sequence[str] = ("zero", "tiny", "nan")
    #: Whether dimension 0 of all its operands is a batch.
    has_rows: bool = True

    def register(self, *names: str) -> None:
        names = tuple(full_names(*names))
        calls("typical", *names)(self.typical)
        calls("values", *names, dtypes=dtypes.FLOATS)(self.values)
        calls("sizes", *names)(self.sizes)
        calls("arguments", *names)(self.arguments)
        if self.has_rows:
            calls("batched", *names)(self.batched)
        if self.reductions:
            calls("errors", *names)(self.errors)

    def each_reduction(self, label: str, operands: Sequence[Any], keywords: Keywords) -> Calls:
        if not self.reductions:
            yield Call(label, *operands, **keywords)
        for reduction in self.reductions:
            yield Call(f"{label}/{reduction}", *operands, **keywords, reduction=reduction)

    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        for shape in self.shapes:
            make = Maker(draw, dtype, shape)
            yield from self.each_reduction(f"{len(shape)}d", self.operands(make), self.general(make))
        if self.general(make):
            yield Call("defaults", *self.operands(make))

    def values(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        make = Maker(draw, dtype, self.shapes[-1])
        for call in itertools.islice(self.each_reduction("special", self.operands(make), {}), 2):
            yield from with_special_values(call, draw, self.special)

    def sizes(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        """Each shape unreduced and reduced, with and without keywords in turn; the largest only reduced."""
        for index, shape in enumerate(self.size_shapes()):
            large = math.prod(shape) > 2**14
            if large and dtype not in _LONG_DTYPES:
                continue
            make = Maker(draw, dtype, shape, whole=True)
            keywords = self.general(make) if index % 4 > 1 and not large else {}
            found = list(self.each_reduction(f"shape={shape}", self.operands(make), keywords))
            if len(found) > 2 and all(shape):
                found = [*found[: not large], found[1 if large else 1 + index % 2]]
            yield from found

    def arguments(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        """Each keyword alone, and the further sets."""
        make = Maker(draw, dtype, self.shapes[-1])
        alone = {f"only-{name}": {name: value} for name, value in self.general(make).items()}
        for label, keywords in {"defaults": {}, **alone, **self.others(make)}.items():
            yield from self.each_reduction(label, self.operands(make), keywords)

    def batched(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        operands = [x.as_batch() for x in self.operands(Maker(draw, dtype, self.shapes[-1]))]
        yield next(self.each_reduction("rows", operands, {}))

    def errors(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        make = Maker(draw, dtype, self.shapes[-1])
        first, *others = self.operands(make)
        yield Call("unknown-reduction", first, *others, reduction="median")
        longer = replace(make, shape=tuple(size + 1 for size in make.shape))
        yield Call("unlike-shapes", first, *self.operands(longer)[1:])
