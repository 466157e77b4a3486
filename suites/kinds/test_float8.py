"""Each byte of an 8-bit format means its value, and a cast picks the nearest."""

import numpy as np
import torch

from torchstone.judge import Capability, check_equal, check_tensor, dtypes, each, every_value, exact
from torchstone.support.kinds.float8 import (
    CODES,
    FORMATS,
    SCALES,
    Float8Case,
    rounded,
    rounding_grid,
    values_of,
)

NEEDS = [Capability.FLOAT8]
BYTES = np.resize(CODES, (19, 27))


def every_format():
    return [*FORMATS, SCALES]


def to_float8(case, values):
    return case.tensor(values).to(getattr(torch, case.subject))


def widened(case):
    wide = case.from_bytes(CODES).to(case.dtype)
    yield from check_tensor(
        case.device, "each byte's value", wide, exact(values_of(case.subject), case.dtype)
    )


def narrowed(case):
    values = values_of(case.subject)
    # The least scale is subnormal in float32, and may be flushed.
    held = values[
        np.isfinite(values) & (dtypes.convert(values, case.dtype) == values) & (values != 2.0**-127)
    ]
    yield from case.check_decoded(to_float8(case, held), exact(held, torch.float64))


@each(every_format, dtypes.FLOATS, needs=NEEDS)
def test_float8_values(subject, dtype, expect):
    """Each byte is cast to its value in a wider float, and each finite value is cast back exactly."""
    case = Float8Case(expect, subject, dtype)
    case.subcase("widened", widened)
    case.subcase("narrowed", narrowed)


def magnitudes_to_round(name, dtype):
    grid = rounding_grid(name)
    middles = (grid[:-1] + grid[1:]) / 2
    # A double is rounded by way of float32, so these are all values of that.
    nudge = dtypes.ulp(middles, dtype if dtype in dtypes.HALVES else torch.float32)
    classes = {
        "ties": middles[:-1],
        "beside-ties": np.concatenate([middles - nudge, middles + nudge]),
        "underflow": grid[1] * np.array([0, 2**-40, 2**-8, 0.25, 0.75]),
        "overflow": np.append(middles[-1], grid[-1] * np.array([1, 1.125, 1.5, 2, 4, 2**8, 2**20, 2**100])),
        "inf": [np.inf],
        "nan": [np.nan],
    }
    if dtype in dtypes.HALVES:
        classes["every-value"] = every_value(dtype).data[: 2**15]
    return classes


def rounds_to_nearest(case, magnitudes):
    signed = np.resize([magnitudes, np.negative(magnitudes)], max(2 * len(magnitudes), 67))
    values = dtypes.convert(signed, case.dtype)
    plain = exact(rounded(values, case.subject, saturating=False), torch.float64)
    saturated = exact(rounded(values, case.subject, saturating=True), torch.float64)
    yield from case.check_decoded(to_float8(case, values), plain.or_else(saturated))


@each(lambda: FORMATS, dtypes.FLOATS, needs=NEEDS)
def test_float8_rounding(subject, dtype, expect):
    """A cast to 8 bits gives the nearest value, and of two the even one.

    Overflow may saturate or not, as PyTorch's releases differ. It may never wrap.
    """
    case = Float8Case(expect, subject, dtype)
    for label, magnitudes in magnitudes_to_round(subject, dtype).items():
        case.subcase(label, rounds_to_nearest, magnitudes)


def has_values_of(case, x, codes):
    return case.check_decoded(x, exact(values_of(case.subject)[codes], torch.float64))


def copied(case, copy, codes):
    yield from has_values_of(case, copy(case.from_bytes(BYTES)), codes)


def copied_into_view(case):
    x, codes = case.from_bytes(BYTES), BYTES.copy()
    x[1:, 1::2].copy_(case.from_bytes(BYTES[:-1, :13]))
    codes[1:, 1::2] = BYTES[:-1, :13]
    yield from has_values_of(case, x, codes)


def viewed_as_bytes(case):
    x = case.from_bytes(BYTES)
    yield check_equal("a view as bytes shows each code, NaNs too", x.view(case.dtype), BYTES)
    x.view(case.dtype).copy_(case.tensor(BYTES[::-1]))
    yield from has_values_of(case, x, BYTES[::-1])


@each(every_format, [torch.uint8], needs=NEEDS)
def test_float8_copies(subject, dtype, expect):
    """Copies and views keep the value of every byte."""
    case, views = Float8Case(expect, subject, dtype), [Capability.VIEWS]
    case.subcase("round-trip", copied, lambda x: x, BYTES)
    case.subcase("clone", copied, torch.clone, BYTES)
    case.subcase("cat", copied, lambda x: torch.cat([x, x], 1), np.hstack([BYTES, BYTES]))
    case.subcase("view-to-host", copied, lambda x: x[3:, 1::2], BYTES[3:, 1::2], needs=views)
    case.subcase("transposed", copied, lambda x: x.t().contiguous(), BYTES.T, needs=views)
    case.subcase("into-view", copied_into_view, needs=[*views, Capability.INPLACE])
    case.subcase("as-bytes", viewed_as_bytes, needs=[*views, Capability.INPLACE])
