"""The sizes that a derivative's bound is built from. No masked or huge element sets them for the rest."""

import math
from collections.abc import Iterable

import numpy as np

from torchstone.accuracy.expected import Expected
from torchstone.core import dtypes
from torchstone.core.dtypes import Data

#: An element counts as at most so many times the upper quartile of those that are not zero.
_OUTLYING = 64


def mean_size(values: Data) -> float:
    """The mean magnitude of the finite values."""
    sizes = np.abs(values)
    total = sizes.sum()
    if not math.isfinite(total):
        sizes = sizes[np.isfinite(sizes)]
        total = sizes.sum()
    return float(total) / max(sizes.size, 1)


def usual_size(values: Data) -> float:
    """The mean magnitude of the finite values, in which outliers are clipped."""
    sizes = np.abs(values).ravel()
    if not np.isfinite(largest := sizes.max(initial=0)):
        sizes = sizes[np.isfinite(sizes)]
        largest = sizes.max(initial=0)
    if not largest:
        return 0.0
    rank = np.count_nonzero(sizes) // 4 + 1
    if np.count_nonzero(sizes >= largest / _OUTLYING) < rank:
        sizes = np.minimum(sizes, _OUTLYING * np.partition(sizes, -rank)[-rank])
    return float((sizes / sizes.size).sum())  # the sum itself may overflow


def joined(arrays: Iterable[Data]) -> Data:
    return np.concatenate([np.abs(x).ravel() for x in arrays])


def ratio(above: Data, below: Data) -> float:
    """Of their sizes, or 0. Outliers may be all that `below` has, so they count if that gives less."""
    if not (size := usual_size(below)):
        return 0.0
    clipped, whole = usual_size(above) / size, mean_size(below)
    return min(clipped, mean_size(above) / whole) if 0 < whole < math.inf else clipped


def judged(output: Expected) -> tuple[Data, Data]:
    """The values and bounds of the elements that are specified and in range. Others mean nothing."""
    known = (np.abs(output.values) <= dtypes.format_of(output.dtype).max) & ~np.asarray(output.unspecified)
    return output.values[known], np.broadcast_to(output.bound, output.shape)[known]


def relative_bound(output: Expected) -> float:
    values, bounds = judged(output)
    return ratio(bounds, values)


def relative_bound_in_norm(output: Expected) -> float:
    values, bounds = judged(output)
    largest = np.abs(values).max(initial=0)
    return float(bounds.max() / largest) if largest else 0.0
