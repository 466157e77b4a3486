"""The shapes and values that this family's operators share."""

import math
from collections.abc import Callable, Iterator, Sequence

import torch

from torchstone.operators import EMPTY, RANKS, TAILS, THRESHOLDS, Array, Draw, dtypes, special_values

Shape = tuple[int, ...]
Fill = Callable[[Shape], Array]


def lengths(turn: int = 0, of: int = 1) -> list[int]:
    """Tails and thresholds, shared out among `of` dimensions so that each meets every power of two."""
    return [*TAILS[turn::of], *(n for place, n in enumerate(THRESHOLDS) if (place + place // 3) % of == turn)]


def shapes() -> Iterator[tuple[str, Shape]]:
    for shape in (*EMPTY, *RANKS):
        yield f"shape={'x'.join(map(str, shape))}", shape
    for length in lengths():
        yield f"n={length}", (length,)


def varied(draw: Draw, dtype: torch.dtype) -> Fill:
    """Values that are mostly distinct, so that a misplaced one shows."""
    if dtypes.is_inexact(dtype):
        return lambda shape: draw.ordinary(shape, dtype)
    return lambda shape: draw.integers(shape, dtype, -100, 100) if dtype != torch.bool else draw.mask(shape)


def special(draw: Draw, dtype: torch.dtype, classes: Sequence[str] | None = None) -> Fill:
    """Special values of these classes, or of all, among ordinary ones or integers of the whole range."""
    values = [
        x for name, found in special_values(dtype).items() if not classes or name in classes for x in found
    ]
    if dtype.is_complex:
        values += [complex(1, x) for x in values]

    def fill(shape: Shape) -> Array:
        if not dtypes.is_inexact(dtype):
            return draw.sprinkled(draw.any_integers(shape, dtype), values, 0.2)
        return draw.sprinkled(draw.ordinary(shape, dtype), values[: math.prod(shape)], 0.1)

    return fill
