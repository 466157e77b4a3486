"""The 8-bit formats agree with their published limits, with float16, and with a search in fractions."""

from fractions import Fraction
from itertools import pairwise

import numpy as np
import pytest

from torchstone.support.kinds.float8 import CODES, FORMATS, rounded, values_of


@pytest.mark.parametrize(
    ("name", "least", "most", "nans"),
    [
        ("float8_e4m3fn", 2**-9, 448, 2),
        ("float8_e4m3fnuz", 2**-10, 240, 1),
        ("float8_e5m2", 2**-16, 57344, 6),
        ("float8_e5m2fnuz", 2**-17, 57344, 1),
        ("float8_e8m0fnu", 2**-127, 2**127, 1),
    ],
)
def test_limits(name, least, most, nans):
    values = values_of(name)
    positive = values[np.isfinite(values) & (values > 0)]
    assert (positive.min(), positive.max(), np.isnan(values).sum()) == (least, most, nans)


def test_e5m2_is_the_upper_byte_of_float16():
    np.testing.assert_array_equal(values_of("float8_e5m2"), (CODES << 8).astype(np.uint16).view(np.float16))


@pytest.mark.parametrize("name", FORMATS)
def test_rounding_picks_the_nearest_and_then_the_even_byte(name):
    table = [Fraction(value) for value in values_of(name)[:128] if np.isfinite(value)]
    points = [a + (b - a) * eighths / 8 for a, b in pairwise(table) for eighths in (3, 4, 5)]
    best = [min((abs(value - x), code % 2, value) for code, value in enumerate(table))[2] for x in points]
    assert rounded(-np.array(points, float), name, saturating=False).tolist() == [-value for value in best]


def test_overflow_begins_half_a_step_above_the_largest():
    assert (
        str(rounded(np.array([464.0, 465, -np.inf]), "float8_e4m3fn", saturating=False)) == "[448.  nan  nan]"
    )
    assert rounded(np.array([61439.0, 61440]), "float8_e5m2", saturating=False).tolist() == [57344, np.inf]
    assert rounded(np.array([-1e9, np.inf]), "float8_e4m3fnuz", saturating=True).tolist() == [-240, 240]
