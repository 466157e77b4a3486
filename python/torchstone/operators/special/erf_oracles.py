"""The error function, the normal distribution, and their inverses."""

import numpy as np
import torch
from scipy import special

from torchstone.operators import Data, Expected, budgeted, dtypes, precise, within
from torchstone.operators.elementwise.exact_products import product_residual
from torchstone.operators.elementwise.formulas import conditioned, of_one

_ROOT_PI = np.sqrt(np.pi)


def _upper_tail(x: Data, dtype: torch.dtype) -> Data:
    """erfc |x|. SciPy's own rounds x², which costs hundreds of ULP, and has no subnormal results."""
    tail = special.erfcx(np.abs(x)) * np.exp(-np.square(precise(x, dtype)))
    if dtypes.host_is_wider(dtype):
        return tail
    near = np.clip(x, -30, 30)
    return tail * (1 - product_residual(near, near))


@of_one("erf")
def erf(x: Data, dtype: torch.dtype) -> Expected:
    return budgeted("erf", special.erf(x), dtype).with_signed_zeros(x == 0)


@of_one("erfc")
def erfc(x: Data, dtype: torch.dtype) -> Expected:
    return budgeted("erfc", np.where(x < 0.5, special.erfc(x), _upper_tail(x, dtype)), dtype)


@of_one("special.erfcx")
def erfcx(x: Data, dtype: torch.dtype) -> Expected:
    """Below 0 it is 2·exp(x²) − erfcx(−x), and the rounding of x² is amplified."""
    values = special.erfcx(x)
    return conditioned("erfcx", values, dtype, values * np.square(np.clip(x, -27, 0)))


@of_one("erfinv")
def erfinv(x: Data, dtype: torch.dtype) -> Expected:
    """Newton's method cannot do better than an error of one spacing in erf."""
    values = special.erfinv(x)
    slope = _ROOT_PI / 2 * np.exp(np.square(values))
    return conditioned("erfinv", np.copysign(values, x), dtype, np.abs(x) * slope).with_signed_zeros(x == 0)


@of_one("special.ndtr")
def ndtr(x: Data, dtype: torch.dtype) -> Expected:
    """PyTorch composes it as (1 + erf(x/√2))/2, rounding each step, so the error is absolute."""
    t = x / np.sqrt(2)
    inner = budgeted("erf", special.erf(t), dtype)
    argument = np.nan_to_num(2 * dtypes.ulp(t, dtype) * 2 / _ROOT_PI * np.exp(-t * t))
    error = (inner.bound + argument + dtypes.ulp(1 + inner.values, dtype)) / 2
    return within(special.ndtr(x), dtype, error, "erf and the steps around it")


@of_one("special.log_ndtr")
def log_ndtr(x: Data, dtype: torch.dtype) -> Expected:
    """Above 0 it is about −erfc(x/√2)/2, which amplifies the two roundings in its argument x² times."""
    values = np.where(x > 20, -_upper_tail(x / np.sqrt(2), dtype) / 2, special.log_ndtr(x))
    return conditioned("log_ndtr", values, dtype, 2 * np.abs(values) * np.square(np.clip(x, 0, 40)))


@of_one("special.ndtri")
def ndtri(x: Data, dtype: torch.dtype) -> Expected:
    return budgeted("ndtri", special.ndtri(x), dtype)
