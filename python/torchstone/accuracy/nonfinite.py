"""NaN and infinities in weighted sums, which algorithms spread to different extents."""

from dataclasses import replace

import numpy as np

from torchstone.accuracy.expected import Expected
from torchstone.core.dtypes import Data, Values


def finite_part(data: Data) -> Data:
    finite = np.isfinite(data)
    return data if finite.all() else np.where(finite, data, 0)


def spoiled(expected: Expected, certainly: Values, possibly: Values) -> Expected:
    """`expected` is for the finite part of the operands. The rest makes some results not finite."""
    values = np.where(certainly, np.nan, expected.values)
    return replace(expected, values=values).overflowing_where(np.logical_or(certainly, possibly))
