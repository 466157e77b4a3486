"""The sizes that a derivative's bound is built from. No masked or huge element sets them for the rest."""

import math
from collections.abc import Sequence

import numpy as np

from torchstone.accuracy.expected import Expected
from torchstone.core import dtypes
from torchstone.core.dtypes import Data

#: An element counts as at most so many times the upper quartile of those that are not zero.
_OUTLYING = 64


class Sizes:
    """The largest magnitude of the finite values, their `mean_size` and their `usual_size`."""

    def __init__(self, values: Data) -> None:
        sizes, self.largest = _finite_sizes(values)
        self.mean = float(np.add.reduce(sizes)) / max(sizes.size, 1)
        self.usual = _clipped_mean(sizes, self.largest)


def mean_size(values: Data) -> float:
    """The mean magnitude of the finite values."""
    sizes = np.abs(values)
    total = sizes.sum()
    if not math.isfinite(total):
        sizes = sizes[np.isfinite(sizes)]
        total = sizes.sum()
    if math.isinf(total):  # as for a mask of the lowest number in double precision
        return float((sizes / sizes.max()).mean() * sizes.max())
    return float(total) / max(sizes.size, 1)


def usual_size(values: Data) -> float:
    """The mean magnitude of the finite values, in which outliers are clipped."""
    return _clipped_mean(*_finite_sizes(values))


def _finite_sizes(values: Data) -> tuple[Data, float]:
    """The magnitudes of the finite values, and the largest."""
    sizes = np.abs(values).ravel()
    if not (largest := np.maximum.reduce(sizes, initial=0)) < math.inf:
        sizes = sizes[np.isfinite(sizes)]
        largest = sizes.max(initial=0)
    return sizes, largest


def _clipped_mean(sizes: Data, largest: float) -> float:
    if not largest:
        return 0.0
    large = np.count_nonzero(sizes >= largest / _OUTLYING)
    # Most calls have so many large elements that there is no need to count the zeros.
    if large <= sizes.size // 4 and large < (rank := np.count_nonzero(sizes != 0) // 4 + 1):
        sizes = np.minimum(sizes, _OUTLYING * np.partition(sizes, -rank)[-rank])
    return float(np.add.reduce(sizes / sizes.size))  # the sum itself may overflow


def joined(arrays: Sequence[Data]) -> Data:
    """One vector whose magnitudes are those of all their elements."""
    return arrays[0].ravel() if len(arrays) == 1 else np.concatenate([np.abs(x).ravel() for x in arrays])


def ratio(above: Sizes, below: Sizes) -> float:
    """Of their sizes, or 0. Outliers may be all that `below` has, so they count if that gives less."""
    if not below.usual:
        return 0.0
    clipped = above.usual / below.usual
    return min(clipped, above.mean / below.mean) if 0 < below.mean < math.inf else clipped


class Judged:
    """The elements of a result that are specified and in range. Others mean nothing."""

    def __init__(self, output: Expected) -> None:
        values, bounds = output.values, np.asarray(output.bound)
        if bounds.shape != values.shape:
            bounds = np.broadcast_to(bounds, values.shape)
        known = np.abs(values) <= dtypes.format_of(output.dtype).max
        if output.unspecified is not False:
            known = known & ~np.asarray(output.unspecified)
        if not known.all():
            values, bounds = values[known], bounds[known]
        self.dtype, self.values, self.bounds = output.dtype, values.ravel(), bounds.ravel()
        self.sizes, self.bound_sizes = Sizes(self.values), Sizes(self.bounds)

    @property
    def relative_bound(self) -> float:
        return ratio(self.bound_sizes, self.sizes)

    @property
    def relative_bound_in_norm(self) -> float:
        return float(self.bounds.max() / self.sizes.largest) if self.sizes.largest else 0.0
