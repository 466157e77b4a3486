"""The shapes and options that all spatial operators share. A rank is a number of spatial dimensions."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import torch

from torchstone.operators import TAILS, THRESHOLDS, Operator, Shape, ids

_T = TypeVar("_T")

PLANES = {1: (37,), 2: (9, 13), 3: (5, 7, 9)}
_LARGE_PLANES = {1: (65539,), 2: (255, 259), 3: (5, 113, 117)}
#: Every dtype gets these of the thresholds, and float32 gets all.
_MAIN_THRESHOLDS = (255, 256, 257, 1025, 4097)


def named(*stems: str, ranks: Sequence[int] = (1, 2, 3)) -> list[str]:
    return [f"nn.functional.{stem}{rank}d" for stem in stems for rank in ranks]


def rank_of(op: Operator) -> int:
    return int(op.name[-2])


def last(rank: int, **options: Any) -> dict[str, Any]:
    """Options written for three spatial dimensions, cut down to the last `rank`."""
    return {name: value[-rank:] if isinstance(value, tuple) else value for name, value in options.items()}


def pick(options: Sequence[_T], label: str, dtype: torch.dtype) -> _T:
    """One option, chosen by the call's name and dtype, so that a series of calls meets them all."""
    return options[ids.seed("pick", label, dtype) % len(options)]


def each_dim(rng: np.random.Generator, rank: int, low: Any, high: Any) -> Shape:
    """Random integers from `low` to `high` inclusive, either of which may differ by dimension."""
    return tuple(rng.integers(low, high, rank, endpoint=True).tolist())


def size_series(rank: int, dtype: torch.dtype, least: int = 3) -> Iterator[tuple[str, Shape]]:
    """Each dimension in turn takes tails and thresholds, while spatial ones keep `least` elements."""
    small = (least,) * (rank - 1)
    yield "batch=0", (0, 2, *small, least + 1)
    for batch in (1, 17, 257):
        yield f"batch={batch}", (batch, 2, *small, least + 1)
    for channels in (*TAILS, 257, 1025):
        yield f"channels={channels}", (2 if channels < 64 else 1, channels, *small, least + 1)
    for width in (*TAILS, *(THRESHOLDS if dtype == torch.float32 else _MAIN_THRESHOLDS)):
        if least <= width <= 2 ** (19 - 3 * rank) + 1:
            yield f"width={width}", (1, 2 if width < 1000 else 1, *small, width)
    for dim in range(rank - 1):
        for length in (16, 33, 257):
            yield f"dim{dim + 2}={length}", (1, 2, *small[:dim], length, *small[dim:])
    yield "large-plane", (1, 1, *_LARGE_PLANES[rank])
    if dtype == torch.float32 and least**rank < 10:  # more planes than a GPU's grid has rows
        yield "many-planes", (257, 257, *small, least)
