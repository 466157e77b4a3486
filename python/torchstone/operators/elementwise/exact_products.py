"""What a product of doubles loses in its rounding, for oracles that have no wider type."""

import numpy as np

from torchstone.operators import Data, Values


def _halves(x: Data) -> tuple[Data, Data]:
    """Two numbers of at most 26 bits that add up to `x`."""
    spread = x * (2.0**27 + 1)
    high = spread - (spread - x)
    return high, x - high


def product_residual(a: Values, b: Values) -> Data:
    """a·b less its rounded value, by Dekker's method. It is exact unless it is subnormal."""
    (a, first), (b, second) = np.frexp(a), np.frexp(b)
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    residual = ((a_high * b_high - a * b) + a_high * b_low + a_low * b_high) + a_low * b_low
    return np.ldexp(residual, first + second)
