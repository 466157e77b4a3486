"""Logarithms of probabilities."""

from functools import reduce

import numpy as np
import torch

from torchstone.operators import Data, Expected, budgeted, dtypes, precise
from torchstone.operators.elementwise.formulas import conditioned, of_one, of_two


def _log_odds(x: Data, dtype: torch.dtype) -> Expected:
    """The roundings of x/(1 − x) become an absolute error of its logarithm."""
    wide = precise(x, dtype)
    return conditioned("logit", np.log(wide / (1 - wide)), dtype, 3)


def _limited(x: Data, low: float, high: float) -> Data:
    """The documented cases in their order, which matters if `eps` is above a half."""
    return np.where(x < low, low, np.where(x > high, high, x))


@of_one("logit")
def logit(x: Data, dtype: torch.dtype, eps: float | None = None) -> Expected:
    """The limits `eps` and `1 − eps` may be kept, or rounded at either step to the dtype or compute type."""
    if eps is None or eps < 0:
        return _log_odds(x, dtype)
    limits = {
        (float(dtypes.convert(eps, to)), float(dtypes.convert(1 - rounded, to)))
        for to in (torch.float64, dtypes.compute_type(dtype), dtype)
        for rounded in (eps, dtypes.convert(eps, to))
    }
    return reduce(Expected.or_else, (_log_odds(_limited(x, *ends), dtype) for ends in sorted(limits)))


@of_one("special.entr")
def entr(x: Data, dtype: torch.dtype) -> Expected:
    wide = precise(x, dtype)
    return budgeted("entr", np.where(x < 0, -np.inf, np.where(x == 0, 0, -wide * np.log(wide))), dtype)


@of_two("special.xlog1py")
def xlog1py(x: Data, y: Data, dtype: torch.dtype) -> Expected:
    values = np.where((x == 0) & ~np.isnan(y), 0, x * np.log1p(precise(y, dtype)))
    return budgeted("xlog1py", values, dtype)
