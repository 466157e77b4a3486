"""Each byte of an 8-bit format means its value, and a cast picks the nearest."""

from functools import partial

import numpy as np
import torch

from torchstone.judge import (
    Array,
    Capability,
    OracleKind,
    check_equal,
    check_tensor,
    check_true,
    compare,
    dtypes,
    each,
    every_value,
    exact,
)
from torchstone.support.kinds.float8 import CODES, FORMATS, SCALES, rounded, steps_of, values_of

NEEDS = [Capability.FLOAT8]


def every_format():
    return [*FORMATS, SCALES]


def upload(device, codes, name):
    return torch.from_numpy(codes.astype(np.uint8)).view(getattr(torch, name)).to(device.torch, copy=True)


def means(device, x, name, expected):
    """The bytes of `x` are read through the table, so a cast that is wrong both ways cannot hide."""
    yield check_true(f"it is {name}, on the device", x.dtype == getattr(torch, name) and device.holds(x))
    found = values_of(name)[x.cpu().view(torch.uint8).numpy()]
    yield from compare(Array(found, torch.float64), expected) or [None]


def subcase(expect, name, label, check, needs=()):
    """No profile can list the format of scales, so one that lists its dtypes does not claim it."""
    using = [getattr(torch, name)] if name != SCALES or expect.claims.profile.dtypes else []
    expect.that(label, check, OracleKind.INDEPENDENT, using=using, needs=needs)


@each(every_format, dtypes.FLOATS, needs=NEEDS)
def test_float8_values(subject, dtype, device, expect):
    values = values_of(subject)

    def widened():
        wide = upload(device, CODES, subject).to(dtype)
        yield from check_tensor(device, "each byte's value", wide, exact(values, dtype))

    def narrowed():
        # The least scale is subnormal in float32, and may be flushed.
        held = values[np.isfinite(values) & (dtypes.convert(values, dtype) == values) & (values != 2.0**-127)]
        narrow = device.tensor(held, dtype).to(getattr(torch, subject))
        yield from means(device, narrow, subject, exact(held, torch.float64))

    for check in (widened, narrowed):
        subcase(expect, subject, check.__name__, check)


@each(lambda: FORMATS, dtypes.FLOATS, needs=NEEDS)
def test_float8_rounding(subject, dtype, device, expect):
    """Overflow may saturate or not, as PyTorch's releases differ. It may never wrap."""
    steps = steps_of(subject)
    middles = (steps[:-1] + steps[1:]) / 2
    # A double is rounded by way of float32, so these are all values of that.
    nudge = dtypes.ulp(middles, dtype if dtype in dtypes.HALVES else torch.float32)
    classes = {
        "ties": middles[:-1],
        "beside-ties": np.concatenate([middles - nudge, middles + nudge]),
        "underflow": steps[1] * np.array([0, 2**-40, 2**-8, 0.25, 0.75]),
        "overflow": np.append(middles[-1], steps[-1] * np.array([1, 1.125, 1.5, 2, 4, 2**8, 2**20, 2**100])),
        "inf": [np.inf],
        "nan": [np.nan],
    }
    if dtype in dtypes.HALVES:
        classes["every-value"] = every_value(dtype).data[: 2**15]

    def check(sizes):
        values = dtypes.convert(np.resize([sizes, np.negative(sizes)], max(2 * len(sizes), 67)), dtype)
        plain, saturated = (
            exact(rounded(values, subject, saturating=way), torch.float64) for way in (False, True)
        )
        narrow = device.tensor(values, dtype).to(getattr(torch, subject))
        yield from means(device, narrow, subject, plain.or_else(saturated))

    for label, sizes in classes.items():
        subcase(expect, subject, label, partial(check, sizes))


@each(every_format, [torch.uint8], needs=NEEDS)
def test_float8_copies(subject, dtype, device, expect):
    codes = np.resize(CODES, (19, 27))

    def moved(move, places):
        expected = exact(values_of(subject)[places], torch.float64)
        yield from means(device, move(upload(device, codes, subject)), subject, expected)

    def into_view(x):
        x[1:, 1::2].copy_(upload(device, codes[:-1, :13], subject))
        return x

    written = codes.copy()
    written[1:, 1::2] = codes[:-1, :13]
    views = [Capability.VIEWS]
    for label, move, places, needs in (
        ("round-trip", lambda x: x, codes, []),
        ("clone", torch.clone, codes, []),
        ("cat", lambda x: torch.cat([x, x], 1), np.hstack([codes, codes]), []),
        ("view-to-host", lambda x: x[3:, 1::2], codes[3:, 1::2], views),
        ("transposed", lambda x: x.t().contiguous(), codes.T, views),
        ("into-view", into_view, written, [*views, Capability.INPLACE]),
    ):
        subcase(expect, subject, label, partial(moved, move, places), needs)

    def as_bytes():
        x = upload(device, codes, subject)
        yield check_equal("a view as bytes shows each code, NaNs too", x.view(dtype), codes)
        x.view(dtype).copy_(device.tensor(codes[::-1], dtype))
        yield from means(device, x, subject, exact(values_of(subject)[codes[::-1]], torch.float64))

    subcase(expect, subject, "as-bytes", as_bytes, [*views, Capability.INPLACE])
