"""What the calls of all spatial operators share. A rank is a number of spatial dimensions."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib import import_module
from typing import Any, TypeVar

import numpy as np
import torch

from torchstone.operators import (
    SAVES_TIME,
    Array,
    Call,
    Data,
    Family,
    Limitation,
    Operator,
    Shape,
    ids,
    sizes,
)

_T = TypeVar("_T")
Options = dict[str, Any]

PLANES = {1: (37,), 2: (9, 13), 3: (5, 7, 9)}
_LARGE_PLANES = {1: (65539,), 2: (255, 259), 3: (5, 113, 117)}
_WIDEST = {1: 65537, 2: 8193, 3: 1025}

SAME_KERNEL = "another operator's cases reach the same kernel"
_FEWER_SIZES = Limitation(
    "sizes", SAVES_TIME, part="most widths above 257, and 66049 planes", except_in=[torch.float32]
)


class Spatial(Family):
    """Its `sizes` follow `size_series`. Where one rank is enough, it takes the first."""

    def __init__(self, *ranks: int) -> None:
        self.ranks, self.rank = ranks, ranks[0]

    def limitations(self, op: Operator) -> Iterator[Limitation]:
        if self.ranks != (1,):
            yield Limitation("sizes", SAVES_TIME, part="widths above 8193 in 2-D, and 1025 in 3-D")
        yield _FEWER_SIZES

    def for_rank(self, options: Options) -> Options:
        """Options written for three spatial dimensions, cut down to the last ones."""
        return {name: x[-self.rank :] if isinstance(x, tuple) else x for name, x in options.items()}


def gradient_error(name: str) -> Callable[[Call, Sequence[Data]], Mapping[Array, Data]]:
    """One of `gradient_errors`, which loads only when it is needed, as the oracles that it builds on do."""

    def error(call: Call, incoming: Sequence[Data]) -> Any:
        return getattr(import_module(f"{__package__}.gradient_errors"), name)(call, incoming)

    return error


def pick(options: Sequence[_T], label: str, dtype: torch.dtype) -> _T:
    """One option, chosen by the call's name and dtype, so that a series of calls meets them all."""
    return options[ids.seed("pick", label, dtype) % len(options)]


def random_ints(rng: np.random.Generator, count: int, low: Any, high: Any) -> Shape:
    """From `low` to `high` inclusive, either of which may differ by dimension."""
    return tuple(rng.integers(low, high, count, endpoint=True).tolist())


def size_series(rank: int, dtype: torch.dtype) -> Iterator[tuple[str, Shape]]:
    """Each dimension in turn takes tails and thresholds, while spatial ones keep three elements."""
    small, fewer = (3,) * (rank - 1), _FEWER_SIZES.covers(dtype)
    for batch in (0, 1, 17, 257):
        yield f"batch={batch}", (batch, 2, *small, 4)
    for channels in (*sizes.TAILS, 257, 1025):
        yield f"channels={channels}", (2 if channels < 64 else 1, channels, *small, 4)
    for width in (*sizes.TAILS, *(sizes.MAIN_THRESHOLDS if fewer else sizes.THRESHOLDS)):
        if 3 <= width <= _WIDEST[rank]:
            yield f"width={width}", (1, 2 if width < 1000 else 1, *small, width)
    for dim in range(rank - 1):
        for length in (16, 33, 257):
            yield f"dim{dim + 2}={length}", (1, 2, *small[:dim], length, *small[dim:])
    yield "large-plane", (1, 1, *_LARGE_PLANES[rank])
    if not fewer and rank < 3:  # more planes than a GPU's grid has rows
        yield "many-planes", (257, 257, *small, 3)
