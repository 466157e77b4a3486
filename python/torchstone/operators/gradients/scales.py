"""The sizes that the bound of a derivative is built from. No masked or huge element sets them for the rest."""

from collections.abc import Iterable

import numpy as np

from torchstone.accuracy.expected import Expected
from torchstone.core.dtypes import Data

#: An element counts as at most so many times the upper quartile of those that are not zero.
_OUTLYING = 64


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
    return float(sizes.sum()) / sizes.size


def joint_size(arrays: Iterable[Data]) -> tuple[float, int]:
    """The usual size of all their elements, and the number of elements."""
    flat = np.concatenate([np.abs(x).ravel() for x in arrays])
    return usual_size(flat), flat.size


def judged(output: Expected) -> tuple[Data, Data]:
    """The values and bounds of the elements that are specified and finite. The others' bounds mean nothing."""
    known = np.isfinite(output.values) & ~np.asarray(output.unspecified)
    return output.values[known], np.broadcast_to(output.bound, output.shape)[known]


def relative_bound(output: Expected) -> float:
    values, bounds = judged(output)
    size = usual_size(values)
    return usual_size(bounds) / size if size else 0.0
