"""The one policy for complex functions at the edges of the number format.

The true value is that of C99's Annex G: the sign of a zero picks the side of a branch cut, and an operand
with one infinite part gives the limit. What follows is all that may differ from it.
"""

from dataclasses import replace

import numpy as np

from torchstone.operators import Data, Expected, dtypes


def below_overflow(z: Data) -> tuple[Data, Data]:
    """`z`, quartered where its modulus or the sum of its parts may overflow in the oracle; and where."""
    huge = np.isfinite(z) & (np.abs(z) > np.finfo(z.dtype).max / 4)
    return np.where(huge, z / 4, z), huge


def with_complex_edges(expected: Expected, z: Data) -> Expected:
    """Admit what sound formulas give where they cannot be evaluated. A real `z` changes nothing.

    With a NaN part or two infinite ones, the operand has no direction, and the result need not be finite.
    Within a factor of 4 of overflow, a modulus or a sum of the parts overflows: the result need not be
    finite, and a quotient by it may be zero.
    """
    if not np.iscomplexobj(z):
        return expected
    edge = dtypes.format_of(dtypes.compute_type(expected.dtype)).max / 4
    undirected = np.isnan(z) | (np.isinf(z.real) & np.isinf(z.imag))
    huge = np.isfinite(z) & (np.abs(z) > edge)
    expected = expected.overflowing_where(undirected | huge | (np.abs(expected.values) > edge))
    if not huge.any():
        return expected
    return expected.or_else(replace(expected, values=np.where(huge, 0, expected.values)))
