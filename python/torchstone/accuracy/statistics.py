"""Tests of random samples that hold for any stream, at any sample size.

A sample is first turned into ranks, which are independent and uniform on [0, 1] if the sampler is right.
Each test then fails by chance with a probability below `ALPHA`. A run makes fewer than 200,000 of them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import fft, special

from torchstone.accuracy.expected import Mismatch
from torchstone.core.dtypes import Data
from torchstone.core.extent import Extent, rounded
from torchstone.core.vocabulary import Symptom

ALPHA = 1e-12

_TAILS = np.ldexp(1.0, -np.arange(6, 17))
_LEVELS = np.concatenate([_TAILS[::-1], np.arange(1, 32) / 32, 1 - _TAILS])


@dataclass(frozen=True)
class Ranks:
    """Rounding hides the exact ranks, so each is known only to lie between `low` and `high`."""

    low: Data
    high: Data
    #: How far any probability may be off, since a sampler starts from uniform numbers with few digits.
    grain: float

    @staticmethod
    def joined(parts: Sequence["Ranks"]) -> "Ranks":
        low, high = np.concatenate([x.low for x in parts]), np.concatenate([x.high for x in parts])
        return Ranks(low, high, max(x.grain for x in parts))


def uniform(ranks: Ranks) -> Mismatch | None:
    """Below each level lies a binomial number of ranks. Both exact tails are tested."""
    count = ranks.low.size
    if not count:
        return None
    surely = np.searchsorted(np.sort(ranks.high), _LEVELS, "left")
    possibly = np.searchsorted(np.sort(ranks.low), _LEVELS, "right")
    too_many = special.bdtr(count - surely, count, np.maximum(1 - _LEVELS - ranks.grain, 0))
    too_few = special.bdtr(possibly, count, np.maximum(_LEVELS - ranks.grain, 0))
    chance = np.minimum(too_many, too_few)
    worst = int(np.argmin(chance))
    if chance[worst] >= ALPHA / (2 * _LEVELS.size):
        return None
    found = (surely if too_many[worst] < too_few[worst] else possibly)[worst]
    return Mismatch(
        Symptom.PROPERTY,
        f"the distribution is wrong: {found / count:.4g} of {count:,} draws lie below "
        f"its {_LEVELS[worst]:.5g} quantile (chance {chance[worst]:.1g})",
        extent=Extent(error=rounded(np.maximum(surely / count - _LEVELS, _LEVELS - possibly / count).max())),
    )


def _signs(ranks: Ranks) -> dict[str, Data]:
    """Two fair coins for each draw, as ±1; 0 where rounding hides the side."""

    def above(level: float) -> Data:
        return (ranks.low > level).astype(np.float32) - (ranks.high < level)

    return {"signs": above(0.5), "sizes": above(0.25) * above(0.75)}


def independent(first: Ranks, second: Ranks | None = None) -> Mismatch | None:
    """No draw tells of a later one in `first`, or of any in `second`, at any distance.

    The sum of products of coins at one lag is a martingale, so Azuma's inequality bounds it.
    """
    other = second or first
    count = first.low.size
    if count < 2:
        return None
    length = fft.next_fast_len(2 * count, real=True)
    lags = np.arange(1 - count if second else 1, count)
    pairs = count - np.abs(lags)
    chance = np.sqrt(2 * pairs * math.log(4 * lags.size / ALPHA)) + 4 * first.grain * pairs
    for (name, left), right in zip(_signs(first).items(), _signs(other).values(), strict=True):
        spectrum = fft.rfft(left, length)
        sums = fft.irfft(spectrum.conj() * (fft.rfft(right, length) if second else spectrum), length)[lags]
        hidden = np.count_nonzero(left == 0) + np.count_nonzero(right == 0)
        excess = np.abs(sums) - chance - hidden - 1
        if excess.max() > 0:
            worst = int(np.argmax(excess))
            return Mismatch(
                Symptom.PROPERTY,
                f"draws are not independent: the {name} of {pairs[worst]:,} pairs at lag {lags[worst]} "
                f"have a correlation of {sums[worst] / pairs[worst]:.3f}",
                extent=Extent(error=rounded(abs(sums[worst]) / pairs[worst])),
            )
    return None
