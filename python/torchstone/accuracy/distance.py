"""How far results lie from true values, also where NumPy has no type that holds a 64-bit integer."""

import numpy as np

from torchstone.core import dtypes
from torchstone.core.dtypes import Data, Values


def _parts(values: Data) -> tuple[Data, Values]:
    """The values in the widest float, and what an integer has lost in that."""
    wide = values.astype(np.promote_types(values.dtype, dtypes.widest_float()))
    if values.dtype.kind not in "iu" or values.itemsize < 8:
        return wide, 0.0
    high, low = np.divmod(values, values.dtype.type(2**32))
    return wide, (high * 2.0**32 - wide) + low


def distance(got: Values, want: Values) -> Data:
    """|got − want|, which neither wraps nor is 0 for integers that differ."""
    (first, first_rest), (second, second_rest) = _parts(np.asarray(got)), _parts(np.asarray(want))
    return np.abs((first - second) + (first_rest - second_rest))
