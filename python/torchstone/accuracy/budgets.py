"""The table of elementwise error budgets, and results that are held to one of its rows."""

from functools import cache
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch

from torchstone.accuracy.expected import Expected, within_ulp
from torchstone.core import dtypes
from torchstone.core.dtypes import Data, Values
from torchstone.core.immutable import altered


class Budget(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The units in the last place that a function's result may be off, its final rounding included."""

    half: float  #: float16 and bfloat16
    single: float
    double: float
    source: str
    #: complex64 and complex128, in units of the last place of the modulus
    complex: float | None = None
    #: For a complex formula whose error is relative instead: its roundings before the last.
    complex_roundings: int = 0
    #: The oracle works in double on every host, and `double` includes its error.
    covers_oracle: bool = False

    def ulps(self, dtype: torch.dtype) -> float:
        if dtype in (torch.complex64, torch.complex128):
            if self.complex is None:
                raise LookupError(f"this row has no complex budget: {self}")
            return self.complex
        real = {torch.float32: self.single, torch.float64: self.double}.get(dtypes.real_of(dtype), self.half)
        return 1.5 * real if dtype == torch.complex32 else real  # both parts err: √2, rounded up


@cache
def budgets() -> dict[str, Budget]:
    table = Path(__file__).with_name("budgets.toml").read_bytes()
    return msgspec.toml.decode(table, type=dict[str, Budget])


def precise(values: Values, dtype: torch.dtype) -> Data:
    """The values in double, or for double in the host's widest type. See `bounds.with_oracle_error`."""
    wide: Any = dtypes.numpy_type(dtype)
    if dtypes.real_of(dtype) == torch.float64:
        wide = np.promote_types(wide, dtypes.widest_float())
    return np.asarray(values).astype(wide, copy=False)


def budgeted(row: str, values: Values, dtype: torch.dtype, error: Values | None = None) -> Expected:
    """True `values` under that row of the table. `error` adds what a derivation says of cancellation."""
    budget = budgets()[row]
    ulps, doubled = budget.ulps(dtype), not (budget.covers_oracle or dtypes.host_is_wider(dtype))
    expected = within_ulp(values, dtype, ulps, f"{ulps:g} ULP for {row}")
    if doubled:  # the oracle may be as far off, and the true value above the next power of two
        bound = 2 * ulps * dtypes.ulp(np.abs(values) + expected.bound, dtype)
        expected = altered(expected, bound=bound, source=f"{expected.source}, and as many for the oracle")
    if error is None:
        return expected
    error = 2 * error if doubled else error
    return altered(expected, bound=np.fmax(expected.bound + error, expected.bound))
