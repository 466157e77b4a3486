"""Whether masks look like independent draws at the right rate. Any stream passes."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np
import torch

from torchstone.accuracy.compare import check_true
from torchstone.accuracy.expected import Mismatch
from torchstone.accuracy.statistics import Ranks, independent, uniform
from torchstone.catalogue.draw import Draw
from torchstone.core.dtypes import Data
from torchstone.operators.random.law import grain
from torchstone.support.cases import Checks
from torchstone.support.training.masks import Mask


def check_masks(
    calls: Sequence[Sequence[Mask]], visible: Sequence[Mask], p: float, dtype: torch.dtype
) -> Checks:
    """`calls` has the masks of successive calls, and `visible` what is kept even with p = 0."""
    draws = {}
    for shown, masks in zip(visible, zip(*calls, strict=True), strict=True):
        kept, place = np.stack([mask.kept for mask in masks]), shown.place
        dropped, coarseness = 1 - (1 - p) ** shown.layers, shown.layers * grain(dtype)
        chance = Draw("ranks").rng(place).random(kept.shape)
        ranks = np.where(kept, dropped + (1 - dropped) * chance, dropped * chance)
        yield check_true(f"in {place}, two calls draw different masks", (kept[0] != kept[1]).any())
        for part, chosen in _parts(shown.kept):
            yield _at(f"{place}, {part}", uniform(_ranks(ranks[:, chosen], coarseness)))
        # Fair draws stand in for the hidden ones, so that a mask that repeats does so at one lag.
        draws[place] = np.where(shown.kept, ranks, chance).reshape(len(kept), -1), coarseness
        yield _at(place, independent(_ranks(*draws[place])))
    for (first, (a, coarseness)), (second, (b, _)) in combinations(draws.items(), 2):
        size = min(a.shape[1], b.shape[1])
        pair = _ranks(a[:, :size], coarseness), _ranks(b[:, :size], coarseness)
        yield _at(f"{first} and {second}", independent(*pair))


def _parts(visible: Data) -> Iterator[tuple[str, Data]]:
    """The whole, and each end of each dimension: a kernel that misses one would hardly change the rate."""
    yield "as a whole", visible
    for dim, size in enumerate(visible.shape):
        places = np.arange(size).reshape(size, *[1] * (visible.ndim - dim - 1))
        for end in sorted({0, size - 1}):
            yield f"at index {end} of dimension {dim}", visible & (places == end)


def _ranks(values: Data, coarseness: float) -> Ranks:
    return Ranks(values.ravel(), values.ravel(), coarseness)


def _at(where: str, mismatch: Mismatch | None) -> Mismatch | None:
    return mismatch and mismatch.at(f"the mask of {where}: ")
