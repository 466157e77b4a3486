"""The gamma function's logarithm and derivatives, Hurwitz's zeta, and the incomplete gamma functions."""

import math
from functools import partial

import numpy as np
import torch
from scipy import special

from torchstone.operators import Data, Expected, Values, bounds, budgeted, dtypes, within
from torchstone.operators.elementwise.formulas import conditioned, of_one, of_two, or_nan


def _to_integer(x: Data) -> Data:
    """The signed distance from the nearest integer, which is exact."""
    return x - np.rint(x)


_ORDERS = np.arange(2, 32)
#: The series of lgamma(2 + z), from its constant term on.
_AROUND_TWO = np.array([0, 1 - np.euler_gamma, *((-1) ** _ORDERS * special.zetac(_ORDERS) / _ORDERS)])


def _log_gamma(x: Values) -> Data:
    """Around the zeros at 1 and 2, SciPy is off by as much as a kernel may be."""
    size = np.abs(x)
    values = np.where(size < 1e-20, -np.log(size), np.where(np.isinf(x), np.inf, special.gammaln(x)))
    near = (x >= 0.5) & (x <= 2.5)
    if not np.any(near):
        return values
    points = np.asarray(x)[near]
    z = points - np.where(points < 1.5, 1, 2)
    values[near] = np.polynomial.polynomial.polyval(z, _AROUND_TWO) - np.where(points < 1.5, np.log1p(z), 0)
    return values


@of_one("lgamma")
def lgamma(x: Data, dtype: torch.dtype) -> Expected:
    """The error is absolute at the zeros 1 and 2. Below 0, the terms of the reflection formula cancel."""
    reflected = 3 + np.abs(_log_gamma(-x)) + np.abs(np.log(np.abs(x * _to_integer(x))))
    cancelling = np.where((x < -2) & (x > -24) & (x != np.rint(x)), 4 * reflected, 2)
    return conditioned("lgamma", _log_gamma(x), dtype, np.where((x == 1) | (x == 2), 0, cancelling))


@of_one("mvlgamma")
def mvlgamma(x: Data, dtype: torch.dtype, p: int) -> Expected:
    """PyTorch composes it of a shift, lgamma, a sum and a constant, and each step rounds."""
    shifted = x[..., None] - np.arange(p) / 2
    terms = lgamma(shifted, dtype)
    moved = np.abs(special.digamma(shifted) * (dtypes.convert(shifted, dtype) - shifted))
    constant = p * (p - 1) / 4 * math.log(math.pi)
    total, size = terms.values.sum(-1), np.abs(terms.values).sum(-1)
    error = (terms.bound + 2 * np.nan_to_num(moved)).sum(-1) + p * bounds.spacing(dtype) * size
    error = error + dtypes.ulp(total, dtype) + dtypes.ulp(constant, dtype)
    expected = within(total + constant, dtype, error, "lgamma and the steps around it")
    return expected.unspecified_where(x <= (p - 1) / 2)


@of_one("digamma")
def digamma(x: Data, dtype: torch.dtype) -> Expected:
    """Below 10, up to ten rounded terms cancel against log 10. Below 0, the argument of a tangent rounds."""
    angle = np.pi * _to_integer(x)
    positive = special.digamma(np.where(x < 0, 1 - x, x))
    values = np.where(x < 0, positive - np.pi / np.tan(angle), positive)
    values = np.where((x < 0) & (angle == 0), np.nan, values)
    reflection = np.minimum(-x, 1) * np.pi / np.abs(np.sin(angle)) * np.pi / np.abs(np.sin(angle))
    scale = np.where(x < 10, 10, 0) + np.where(x < 0, 4 * np.abs(positive) + 2 * reflection, 0)
    return conditioned("digamma", values, dtype, scale)


def _hurwitz(s: Values, q: Data) -> tuple[Data, Data]:
    """The sum of (q + k)^−s, and that of the terms' magnitudes. Below 0, `s` must be whole."""
    if not (q < 0).any():
        total = np.asarray(special.zeta(s, q))
        return total, total
    fraction = q - np.floor(q)
    # The terms before the sign changes are a difference of two tails.
    before = special.zeta(s, np.where(q < 0, np.ceil(q) - q, 1)) - special.zeta(s, np.where(q < 0, 1 - q, 1))
    before = np.where(q < 0, before, 0)
    after = special.zeta(s, np.where(q < 0, fraction, q))
    return after + np.where(np.mod(s, 2) == 1, -before, before), after + before


def _series_error(s: Values, q: Data, magnitude: Data, dtype: torch.dtype) -> Data:
    """Each q + k rounds, which the power amplifies s times; and about q terms may each underflow."""
    rounding = bounds.spacing(dtype) * np.minimum(s, 1000) * magnitude
    cancelling = np.where(q < 0, 20 * bounds.spacing(dtype) * magnitude, 0)
    return rounding + cancelling + np.clip(np.nan_to_num(q, posinf=0), 1, None) * bounds.underflow(dtype)


@of_one("polygamma", "special.polygamma")
def polygamma(x: Data, dtype: torch.dtype, n: int) -> Expected:
    """±n!·ζ(n + 1, x), with n! from exp(lgamma). Order 1 may use reflection, which rounds πx."""
    if n == 0:
        return digamma(x, dtype)
    factorial = float(math.factorial(n))
    total, magnitude = _hurwitz(n + 1, x)
    error = (
        _series_error(n + 1, x, magnitude, dtype)
        + bounds.spacing(dtype) * 8 * math.log(factorial) * magnitude
    )
    at_pole = (x <= 0) & np.signbit(x) & ~(np.abs(_to_integer(x)) > 0)
    if n == 1:
        shift = np.where(x < 0, 2 * bounds.spacing(dtype) * -x / np.abs(_to_integer(x)), 0)
        error, at_pole = error + 2 * shift * magnitude, at_pole | (shift > 0.25)
    values = (-1) ** (n + 1) * factorial * total
    return budgeted("zeta", values, dtype, factorial * error).unspecified_where(at_pole)


@of_two("special.zeta")
def zeta(s: Data, q: Data, dtype: torch.dtype) -> Expected:
    """The series defines it for s ≥ 1 and q > 0, and between the poles below 0 if s is whole."""
    total, magnitude = _hurwitz(s, q)
    # Where the first term decides, SciPy's correction terms overflow.
    total = np.where((s > 1e4) & (q > 0), np.power(q, -s), total)
    total = np.where((s < 1) | np.isnan(s) | np.isnan(q), np.nan, np.where(s == 1, np.inf, total))
    expected = budgeted("zeta", total, dtype, _series_error(s, q, magnitude, dtype))
    no_series = (q <= 0) & ((q == np.rint(q)) | (s != np.rint(s)) | (s == 1) | (s > 1e4))
    undefined = (no_series & ~(s < 1)) | ((s == 1) & np.isnan(q))
    return or_nan(expected, np.isinf(s) | np.isinf(q)).unspecified_where(undefined)


def _incomplete(a: Data, x: Data, dtype: torch.dtype, *, upper: bool) -> Expected:
    """The smaller tail has the factor exp(a·log x − x − lgamma a), whose terms each round."""
    # SciPy overflows in lgamma for a subnormal a, where the upper tail is a·E₁(x).
    small = (a > 0) & (a < 1e-20) & (x > 0)
    above = np.where(small, a * special.exp1(x), special.gammaincc(a, x))
    below = np.where(small, 1 - above, special.gammainc(a, x))
    values = above if upper else below
    exponent = np.abs(a * np.log(x)) + x + np.abs(_log_gamma(a))
    # Below x = 1 it is always the lower tail that is summed.
    summed = np.where((x <= 1) & (not upper), below, np.minimum(above, below))
    # Above, a continued fraction takes about log²(spacing)/16x steps, which round too.
    steps = np.where(x > 1, math.log(bounds.spacing(dtype)) ** 2 / 16 / x, 0)
    amplified = np.where(summed > 0, summed * np.expm1(bounds.spacing(dtype) * (4 * exponent + steps)), 0)
    # Up to x = 1.1 the upper tail is a difference of two terms below 1, and SciPy's is off by up to 1e-14.
    cancelling = np.where((x <= 1.1) & (a > 1 / 3) & ((x > 1) | upper), 8 * bounds.spacing(dtype) + 1e-14, 0)
    expected = budgeted("igamma", values, dtype, amplified + cancelling + 4 * bounds.underflow(dtype))
    # As in hypot(inf, NaN), one operand may decide the result although the other is NaN.
    return expected.unspecified_where((np.isnan(a) | np.isnan(x)) & (np.isinf(a) | np.isinf(x) | (x == 0)))


of_two("igamma")(partial(_incomplete, upper=False))
of_two("igammac")(partial(_incomplete, upper=True))
