"""The calls of any loss or distance, made from a description of its arguments at one shape."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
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
    Shape,
    Size,
    array,
    dtypes,
    sizes,
    with_special_values,
)

#: Past every threshold at which a kernel splits a reduction.
_LONG = 2**16 + 1
_ANY_SHAPES = (*sizes.EMPTY, *sizes.RANKS, *((length,) for length in (*sizes.REDUCED, _LONG)))
_ROW_COUNTS = (0, *sizes.REDUCED[::2], _LONG // 4 + 1)
#: Many columns, and many rows.
SHORT_MATRICES = (*((2, length) for length in sizes.REDUCED), *((count, 3) for count in _ROW_COUNTS))
MATRICES = (*SHORT_MATRICES, (1, _LONG))

_NO_LARGE = Limitation("sizes", SAVES_TIME, part="large tensors", except_in=(torch.float32, torch.bfloat16))

Keywords = Mapping[str, Any]


def full_names(*names: str) -> list[str]:
    return [f"nn.functional.{name}" for name in names]


def _is_large(shape: Shape) -> bool:
    return math.prod(shape) > 2**14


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

    def probabilities(self) -> Array:
        return self.draw.ordinary(self.shape, self.dtype, 0.05, 0.95)

    def weights(self, size: Size | None = None) -> Array:
        return self.scores(0.5, 3, size)

    def signs(self, size: Size | None = None) -> Array:
        signs = np.where(self.draw.mask(self.shape if size is None else size).data, 1, -1)
        return array(signs, torch.int64 if self.dtype == torch.bool else self.dtype, broadcastable=True)


def pair(make: Maker) -> list[Array]:
    return [make.scores(), make.scores()]


@dataclass(frozen=True)
class Loss(Family):
    operands: Callable[[Maker], Sequence[Any]]
    #: Every keyword but `reduction`, away from its default.
    general: Callable[[Maker], Keywords] = lambda make: {}
    #: Further named sets of keywords.
    others: Callable[[Maker], Mapping[str, Keywords]] = lambda make: {}
    #: The shapes of its typical calls; the first is the most general, and the last is small.
    shapes: Sequence[Shape] = ((2, 3, 2, 37),)
    size_shapes: Sequence[Shape] = _ANY_SHAPES
    #: Empty for a distance.
    reductions: Sequence[str] = ("none", "mean", "sum")
    #: The classes of special values that its operands may hold.
    special: Sequence[str] = ("zero", "tiny", "nan")
    #: Those of integer operands.
    special_integers: Sequence[str] = ("zero", "min", "max")

    def limitations(self, op: Operator) -> Iterator[Limitation]:
        if any(map(_is_large, self.size_shapes)):
            yield _NO_LARGE
        yield Limitation("combinations", SAVES_TIME, part="some sizes that are large together")
        if not any(_LONG in shape for shape in self.size_shapes):
            yield Limitation("sizes", SAVES_TIME, part="the longest rows")

    def each_reduction(self, label: str, operands: Sequence[Any], **keywords: Any) -> Calls:
        if not self.reductions:
            yield Call(label, *operands, **keywords)
        for reduction in self.reductions:
            yield Call(f"{label}/{reduction}", *operands, **keywords, reduction=reduction)

    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        for shape in self.shapes:
            make = Maker(draw, dtype, shape)
            yield from self.each_reduction(f"{len(shape)}d", self.operands(make), **self.general(make))
        if self.general(make):
            yield Call("defaults", *self.operands(make))

    def values(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        if not dtype.is_floating_point:  # a stream of their own, so that the extra calls keep their data
            draw = Draw(f"{draw.key}/special")
        classes = self.special if dtypes.is_inexact(dtype) else self.special_integers
        operands = self.operands(Maker(draw, dtype, self.shapes[-1]))
        for call in itertools.islice(self.each_reduction("special", operands), 2):
            yield from with_special_values(call, draw, classes)

    def sizes(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        """Each shape unreduced and reduced, with and without keywords in turn; the largest only reduced."""
        for index, shape in enumerate(self.size_shapes):
            large = _is_large(shape)
            if large and _NO_LARGE.covers(dtype):
                continue
            make = Maker(draw, dtype, shape, whole=True)
            keywords = self.general(make) if index % 4 > 1 and not large else {}
            found = list(self.each_reduction(f"shape={shape}", self.operands(make), **keywords))
            if len(found) > 2 and all(shape):
                found = [found[1]] if large else [found[0], found[1 + index % 2]]
            yield from found

    def arguments(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        """Each keyword alone, and the further sets."""
        make = Maker(draw, dtype, self.shapes[-1])
        alone = {f"only-{name}": {name: value} for name, value in self.general(make).items()}
        for label, keywords in {"defaults": {}, **alone, **self.others(make)}.items():
            yield from self.each_reduction(label, self.operands(make), **keywords)

    def batched(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        operands = [x.as_batch() for x in self.operands(Maker(draw, dtype, self.shapes[-1]))]
        yield next(self.each_reduction("rows", operands))

    def errors(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        make = Maker(draw, dtype, self.shapes[-1])
        first, *others = self.operands(make)
        yield Call("unknown-reduction", first, *others, reduction="median")
        longer = replace(make, shape=tuple(size + 1 for size in make.shape))
        yield Call("unlike-shapes", first, *self.operands(longer)[1:])
