"""The shape of an elementwise call: its rank, its innermost size, and one other size.

These kernels merge dimensions and share one loop, so three classes of each factor stand for all. Large calls,
and calls by name, take any sizes.
"""

from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from random import Random

from torchstone.operators import Batch, Dim, Pick, Shape

_N = None
#: The dimensions before the innermost. Rank 5 has a memory format, and higher ones outgrow kernels' tables.
_FRAMES: dict[str, list[tuple[int | None, ...]]] = {
    "2": [(_N,)],
    "1": [()],
    "3-8": [
        (2, _N), (_N, 2), (1, _N), (3, _N), (_N, 1),
        (2, _N, 2), (1, _N, 3), (2, _N, 1), (2, 2, _N), (_N, 3, 2),
        (2, _N, 1, 2), (1, _N, 2, 2), (2, 1, _N, 2, 1), (1, 2, 2, 1, _N, 1), (2, 1, 1, _N, 1, 2, 1),
    ],
}  # fmt: skip
_BATCHES = {ranks: {str(x): x for x in map(Batch, frames)} for ranks, frames in _FRAMES.items()}
#: Less than a vector; whole vectors and a tail; whole vectors. Half of the last two fill several blocks.
_SIZES = {
    "short": (2, 1, 1, 3, 4, 5, 7, 8, 12, 15),
    "tail": (17, 31, 33, 65, 100, 127, 129, 257, 385, 513, 770, 1025, 2049, 4097),
    "whole": (16, 24, 32, 64, 96, 128, 192, 256, 384, 512, 768, 1024, 2048, 4096),
}
_LADDER = sorted({n for sizes in _SIZES.values() for n in sizes})
_ROWS = (1, 2, 3, 4, 7, 8, 16, 17, 32, 33, 64, 65, 128, 257, 768, 1025)
#: The cost up to which an ordinary call gets a longer innermost dimension, and further rows.
_ROOM, _ROOM_FOR_ROWS = 4200.0, 1200.0


def element_cost(count: float) -> float:
    """Each element of a large call is tiled, encoded, placed and compared outside the processor's cache."""
    return count + 4 * max(count - 16_000, 0)


def pick_count(pick: Pick, factor: str, classes: Mapping[str, Sequence[int]]) -> int:
    """A size from classes of the space's own. It is named as `pick.sizes` names it, which replays it."""

    def invent(name: str, rng: Random) -> str:
        return str(classes[name][int(len(classes[name]) * rng.random())])

    return int(pick.invented(factor, tuple(classes), "2", invent, str.isdecimal))


@cache
def _sizes_up_to(longest: int) -> dict[str, Sequence[int]]:
    return {name: [n for n in sizes if n <= longest] or sizes[:1] for name, sizes in _SIZES.items()}


def pick_size(pick: Pick, factor: str, cost: Callable[[int], float]) -> int:
    """For an ordinary call."""
    longest = _LADDER[max(bisect_right(_LADDER, _ROOM, key=cost) - 1, 0)]
    return pick_count(pick, factor, _sizes_up_to(longest))


def pick_sizes(pick: Pick, batch: Batch, inner: Dim, cost: Callable[[float], float]) -> tuple[Shape, int]:
    """The batch's shape, and one more size."""
    fixed = batch.numel(1)
    if pick.kind in (None, "large", "empty"):
        limit = {"most": 15} if pick.kind == "empty" else {}
        size, rows = pick.sizes(
            Dim(inner.name, inner.least, **limit),
            batch.dim("rows", **limit),
            cost=lambda n, rows: cost(n * rows * fixed),
        )
        return batch.shape(rows), size
    size = pick_size(pick, inner.name, lambda n: cost(n * fixed))
    fitting = _ROWS[: bisect_right(_ROWS, _ROOM_FOR_ROWS, lo=2, key=lambda rows: cost(size * rows * fixed))]
    return batch.shape(pick_count(pick, "rows", {"any": fitting}) if batch.frame else 1), size


def pick_batch(pick: Pick) -> Batch:
    return pick.among("batch", _BATCHES)


def pick_shape(pick: Pick, cost: Callable[[float], float] = element_cost) -> Shape:
    """A lone element has no dimensions."""
    outer, inner = pick_sizes(pick, pick_batch(pick), Dim("inner"), cost)
    return (*outer, inner) if outer or inner != 1 else ()
