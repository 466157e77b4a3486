"""The shapes, values and limitations that this family's operators share."""

import math
from collections.abc import Callable, Iterator, Sequence

import torch

from torchstone.operators import Array, Draw, Limitation, Shape, dtypes, sizes, special_values

Fill = Callable[[Shape], Array]

NO_ROWS = Limitation("batched", "its results have no independent rows to repeat")
UNCHECKED = Limitation("bounds", "PyTorch promises no check of its indices")
INDEX_OPERAND = Limitation("outliers", "its operand is an index")
NARROW_SUM = Limitation(
    "backward-rows",
    "PyTorch adds up the only gradient, which all rows share, in 16 bits",
    only_in=dtypes.HALVES,
)


def lengths(turn: int = 0, of: int = 1) -> list[int]:
    """Tails and thresholds, shared out among `of` dimensions so that each meets every power of two."""
    thresholds = (n for place, n in enumerate(sizes.THRESHOLDS) if (place + place // 3) % of == turn)
    return [*sizes.TAILS[turn::of], *thresholds]


def shapes(step: int = 1) -> Iterator[tuple[str, Shape]]:
    """Of the lengths above 4097, only those just past a multiple of `step`."""
    for shape in (*sizes.EMPTY, *sizes.RANKS):
        yield f"shape={'x'.join(map(str, shape))}", shape
    yield from ((f"n={n}", (n,)) for n in sizes.LENGTHS if n <= 4097 or (n - 1) % step == 0)


def varied(draw: Draw, dtype: torch.dtype) -> Fill:
    """Values that are mostly distinct, so that a misplaced one shows."""
    if dtypes.is_inexact(dtype):
        return lambda shape: draw.ordinary(shape, dtype)
    return draw.mask if dtype == torch.bool else lambda shape: draw.integers(shape, dtype, -100, 100)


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
