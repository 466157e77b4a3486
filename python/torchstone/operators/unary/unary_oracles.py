"""Elementary functions of one operand, each under its row of the budget table."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from torchstone.operators import Array, Data, Expected, bounds, budgeted, dtypes, exact, precise
from torchstone.operators.binary.power_oracles import power
from torchstone.operators.elementwise.complex_edges import below_overflow, with_complex_edges
from torchstone.operators.elementwise.formulas import promoted, rounded_or_kept
from torchstone.operators.elementwise.periodic import elementwise_oracle


def _reciprocal(z: Data) -> Data:
    if not np.iscomplexobj(z):
        return 1 / z
    safe, quartered = below_overflow(z)
    return np.where(np.isinf(z), 0, np.where(quartered, 0.25, 1) / safe)


def _exp2(z: Data) -> Data:
    if not np.iscomplexobj(z):
        return np.exp2(z)
    ln2 = np.log(dtypes.widest_float()(2))
    return np.exp(dtypes.make_complex(z.real * ln2, z.imag * ln2))


def _expm1(z: Data) -> Data:
    if not np.iscomplexobj(z):
        return np.expm1(z)
    return np.where(np.abs(z.real) < 1, np.expm1(z), np.exp(z) - 1)  # only exp knows the limits


def _log1p(z: Data) -> Data:
    if not np.iscomplexobj(z):
        return np.log1p(z)
    x, y = z.real, z.imag  # NumPy's own rounds 1 + z, and so loses a small z
    near = dtypes.make_complex(np.log1p(x * (2 + x) + y * y) / 2, np.arctan2(y, 1 + x))
    return np.where(np.abs(z) < 0.5, near, np.log(dtypes.make_complex(1 + x, y)))


FUNCTIONS: dict[str, Callable[[Data], Data]] = {
    "exp": np.exp, "exp2": _exp2, "expm1": _expm1,
    "log": np.log, "log2": np.log2, "log10": np.log10, "log1p": _log1p,
    "sqrt": np.sqrt, "rsqrt": lambda z: _reciprocal(np.sqrt(z)), "reciprocal": _reciprocal,
    "sin": np.sin, "cos": np.cos, "tan": np.tan, "asin": np.arcsin, "acos": np.arccos, "atan": np.arctan,
    "sinh": np.sinh, "cosh": np.cosh, "tanh": np.tanh,
    "asinh": np.arcsinh, "acosh": np.arccosh, "atanh": np.arctanh,
    "deg2rad": np.deg2rad, "rad2deg": np.rad2deg,
}  # fmt: skip


def _subnormal_modulus(z: Data, dtype: torch.dtype) -> Data:
    """The relative error that |z| gets from the spacing of subnormal numbers."""
    return bounds.function_error("abs", 0.0, dtypes.real_of(dtype)) / np.where(z == 0, np.inf, np.abs(z))


def _through_modulus(z: Data, values: Data, dtype: torch.dtype) -> Data:
    return np.abs(values) * _subnormal_modulus(z, dtype)


def _through_logarithm(z: Data, values: Data, dtype: torch.dtype) -> Data:
    """The logarithm of a rounded modulus or quotient near 1 has that rounding as its absolute error."""
    return bounds.function_error("abs", 0.5, dtypes.real_of(dtype))


def _through_exponent(z: Data, values: Data, dtype: torch.dtype) -> Data:
    """2^z is exp(z ln 2), and two roundings of that exponent are a relative error of the result."""
    return np.abs(values) * np.expm1(np.abs(z) * bounds.spacing(dtype))


def _near_poles(z: Data, values: Data, dtype: torch.dtype) -> Data:
    """tanh divides by cosh 2x + cos 2y, which is 2 / |1 − tanh²| and cancels near a pole."""
    share = bounds.function_error("cos", 0.5, dtypes.real_of(dtype)) * np.abs(1 - values * values)
    return np.abs(values) * share / np.maximum(1 - share, 0)


#: What the formula of a complex function adds to its budget, from the operand and the true result.
_CANCELLATION: dict[str, Callable[[Data, Data, torch.dtype], Data]] = {
    **dict.fromkeys(("atan", "atanh"), _through_logarithm),
    **dict.fromkeys(
        ("log", "log2", "log10"),
        lambda z, values, dtype: _through_logarithm(z, values, dtype) + _subnormal_modulus(z, dtype),
    ),
    **dict.fromkeys(("sqrt", "rsqrt"), _through_modulus),
    "exp2": _through_exponent,
    "tanh": _near_poles,
    "tan": lambda z, values, dtype: _near_poles(1j * z, 1j * values, dtype),
}


def with_poles(expected: Expected, z: Data) -> Expected:
    """So near a pole that the bound is infinite, the result need not be finite."""
    return with_complex_edges(expected.overflowing_where(np.isinf(expected.bound)), z)


def elementary(name: str, x: Array) -> Expected:
    return rounded_or_kept(partial(_elementary, name), x)


def _elementary(name: str, operand: Data, dtype: torch.dtype) -> Expected:
    """A real zero keeps the sign that C99's Annex F gives it."""
    z = precise(operand, dtype)
    values = FUNCTIONS[name](z)
    if not dtype.is_complex:
        return budgeted(name, values, dtype).with_signed_zeros(z == 0)
    error = _CANCELLATION[name](z, values, dtype) if name in _CANCELLATION else None
    return with_poles(budgeted(name, values, dtype, error), z)


for _name in FUNCTIONS:
    elementwise_oracle(_name)(partial(elementary, _name))


def logistic(z: Data, dtype: torch.dtype) -> tuple[Data, Data]:
    """1 / (1 + e^−z), and the error of that formula beyond its budget.

    It gives 0 once the exponential overflows. Near a complex pole the sum cancels, which leaves the
    exponential's error multiplied by |σ(1 − σ)|.
    """
    negative = z.real < 0
    small = np.exp(np.where(negative, z, -z))
    values = np.where(negative, small, 1) / (1 + small)
    size = np.abs(values)
    error = np.where(size < 4 / bounds.largest(dtype), size, 0)
    if not dtype.is_complex:
        return values, error
    share = bounds.function_error("exp", 0.5, dtype) * np.abs(1 - values) * (size > 1)
    return values, error + size * share / np.maximum(1 - share, 0)


@elementwise_oracle("sigmoid")
def sigmoid(x: Array) -> Expected:
    z, dtype = promoted(x)
    values, error = logistic(z, dtype)
    return with_poles(budgeted("sigmoid", values, dtype, error), z)


@elementwise_oracle("square")
def square(x: Array) -> Expected:
    """It reaches a backend as `pow(x, 2)`, which need not multiply. So bool gives int64."""
    if not dtypes.is_inexact(x.dtype):
        return exact(x.data * x.data, torch.int64 if x.dtype == torch.bool else x.dtype)
    z = precise(x.data, x.dtype)
    return with_complex_edges(budgeted("square", z * z, x.dtype), z).or_else(power(x, 2))


@elementwise_oracle("abs")
def absolute(x: Array) -> Expected:
    if x.dtype.is_complex:
        return budgeted("abs", np.abs(precise(x.data, x.dtype)), dtypes.real_of(x.dtype))
    return exact(np.abs(x.data), x.dtype)


@elementwise_oracle("angle")
def angle(x: Array) -> Expected:
    """That of a real −0 is 0 in torch 2.14, and π in 2.16 as in NumPy. Both pass."""
    z, dtype = promoted(x)
    by_sign = budgeted("angle", np.angle(z), dtypes.real_of(dtype))
    return by_sign if dtype.is_complex else budgeted("angle", np.angle(z + 0.0), dtype).or_else(by_sign)


@elementwise_oracle("sign", "sgn")
def sign(x: Array) -> Expected:
    """The sign of NaN is NaN or 0. A complex number is divided by its modulus, which may be subnormal."""
    if not x.dtype.is_complex:
        signs = (x.data > 0).astype(np.int8) - (x.data < 0)
        expected = exact(signs, x.dtype, signed_zeros=False)
        return expected.overflowing_where(np.isnan(x.data)) if x.dtype.is_floating_point else expected
    z = precise(x.data, x.dtype)
    safe, _ = below_overflow(z)
    size = np.where(z == 0, np.inf, np.abs(safe))
    values = np.where(np.isinf(z), np.exp(1j * np.angle(z)), safe / size)
    expected = budgeted("sgn", values, x.dtype, _subnormal_modulus(z, x.dtype))
    return with_complex_edges(expected.overflowing_where(np.isinf(z)), z)
