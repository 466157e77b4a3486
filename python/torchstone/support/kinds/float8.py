"""The 8-bit floating-point formats, worked out from their fields."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch

from torchstone.accuracy.compare import check_true, compare
from torchstone.accuracy.expected import Expected
from torchstone.core.arrays import Array
from torchstone.core.dtypes import Data
from torchstone.support.cases import Checks, DeviceCase

#: The bits of the fraction, and the bias of the exponent.
FORMATS = {
    "float8_e4m3fn": (3, 7),
    "float8_e4m3fnuz": (3, 8),
    "float8_e5m2": (2, 15),
    "float8_e5m2fnuz": (2, 16),
}
#: No sign, no fraction and no zero: the scale of a block of other numbers.
SCALES = "float8_e8m0fnu"
CODES = np.arange(256)


@cache
def values_of(name: str) -> Data:
    """What each of the 256 bytes means."""
    if name == SCALES:
        return np.where(CODES == 255, np.nan, 2.0 ** (CODES - 127))
    bits, bias = FORMATS[name]
    exponent, fraction = np.divmod(CODES % 128, 2**bits)
    size = (fraction / 2**bits + (exponent > 0)) * 2.0 ** (np.maximum(exponent, 1) - bias)
    if name.endswith("fnuz"):
        size[128] = np.nan
    elif name.endswith("fn"):
        size[CODES % 128 == 127] = np.nan
    else:
        size = np.where(exponent < 31, size, np.where(fraction, np.nan, np.inf))
    return np.where(CODES < 128, size, -size)


def rounding_grid(name: str) -> Data:
    """The finite values from 0 up, and then the one that would follow if the format went on."""
    values = values_of(name)[:128]
    values = values[np.isfinite(values)]
    return np.append(values, 2 * values[-1] - values[-2])


def rounded(values: Data, name: str, *, saturating: bool) -> Data:
    """The nearest value, or of two the one with an even byte.

    Beyond the largest, that is the largest if `saturating`, and else the infinity or, without one, NaN.
    """
    steps, size = rounding_grid(name), np.abs(values)
    middles = (steps[:-1] + steps[1:]) / 2
    down, up = np.searchsorted(middles, size, "left"), np.searchsorted(middles, size, "right")
    nearest = steps[np.where(down % 2, up, down)]
    beyond = steps[-2] if saturating else np.inf if np.isinf(values_of(name)).any() else np.nan
    result = np.copysign(np.where(nearest == steps[-1], beyond, nearest), values)
    result = result + 0.0 if name.endswith("fnuz") else result  # these have no -0
    return np.where(np.isnan(values), np.nan, result)


class Float8Case(DeviceCase):
    def subcase(self, name: str, check: Callable[..., Checks], *args: Any, **options: Any) -> None:
        """No profile can list the format of scales, so one that lists its dtypes does not claim it."""
        if self.subject != SCALES or self.expect.claims.profile.dtypes:
            options["using"] = [getattr(torch, self.subject)]
        super().subcase(name, check, *args, **options)

    def from_bytes(self, codes: Data) -> torch.Tensor:
        host = torch.from_numpy(codes.astype(np.uint8)).view(getattr(torch, self.subject))
        return host.to(self.device.torch, copy=True)

    def check_decoded(self, x: torch.Tensor, expected: Expected) -> Checks:
        """The bytes of `x` are read through the table, so a cast that is wrong both ways cannot hide."""
        name = self.subject
        yield check_true(
            f"it is {name}, on the device", x.dtype == getattr(torch, name) and self.device.holds(x)
        )
        found = values_of(name)[x.cpu().view(torch.uint8).numpy()]
        mismatches: Checks = compare(Array(found, torch.float64), expected)
        yield from mismatches or [None]
