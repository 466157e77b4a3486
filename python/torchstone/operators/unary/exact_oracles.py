"""Functions of one operand that need no approximation: negation, rounding and classification."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from torchstone.operators import Array, Data, Expected, budgeted, dtypes, exact, precise
from torchstone.operators.elementwise.exact_products import product_residual
from torchstone.operators.elementwise.periodic import elementwise_oracle

_PREDICATES: dict[str, Callable[[Data], Data]] = {
    "isfinite": np.isfinite,
    "isinf": np.isinf,
    "isnan": np.isnan,
    "isneginf": lambda x: x == -np.inf,
    "isposinf": lambda x: x == np.inf,
    "isreal": lambda x: x.imag == 0,
    "logical_not": lambda x: x == 0,
}


def _exactly(function: Callable[[Data], Data], x: Array, dtype: torch.dtype | None = None) -> Expected:
    return exact(function(x.data), dtype or x.dtype)


def _whole(function: Callable[[Data], Data], x: Array) -> Expected:
    return exact(function(x.data) if x.dtype.is_floating_point else x.data, x.dtype)


for _name, _function in _PREDICATES.items():
    elementwise_oracle(_name)(partial(_exactly, _function, dtype=torch.bool))
elementwise_oracle("neg")(partial(_exactly, np.negative))
elementwise_oracle("bitwise_not")(partial(_exactly, np.invert))
for _name, _function in {"ceil": np.ceil, "floor": np.floor, "trunc": np.trunc}.items():
    elementwise_oracle(_name)(partial(_whole, _function))


@elementwise_oracle("signbit")
def signbit(x: Array) -> Expected:
    """A 16-bit NaN is widened first, and a conversion need not keep its sign."""
    expected = exact(np.signbit(x.data), torch.bool)
    return expected.unspecified_where(np.isnan(x.data)) if x.dtype in dtypes.HALVES else expected


@elementwise_oracle("conj_physical")
def conj_physical(x: Array) -> Expected:
    return exact(x.data.conj(), x.dtype) if x.dtype.is_complex else exact(x.data, x.dtype).maybe_viewing()


@elementwise_oracle("frac")
def frac(x: Array) -> Expected:
    return exact(x.data - np.trunc(x.data), x.dtype, signed_zeros=False)


@elementwise_oracle("frexp")
def frexp(x: Array) -> tuple[Expected, Expected]:
    """C leaves the exponent of an infinity or a NaN unspecified."""
    mantissa, exponent = np.frexp(x.data)
    return exact(mantissa, x.dtype), exact(exponent, torch.int32).unspecified_where(~np.isfinite(x.data))


@elementwise_oracle("nan_to_num")
def nan_to_num(
    x: Array, nan: float | None = None, posinf: float | None = None, neginf: float | None = None
) -> Expected:
    if x.dtype.is_complex:
        parts = (Array(part, dtypes.real_of(x.dtype)) for part in (x.data.real, x.data.imag))
        real, imag = (nan_to_num(part, nan, posinf, neginf).values for part in parts)
        return exact(dtypes.make_complex(real, imag), x.dtype)
    if not x.dtype.is_floating_point:
        return exact(x.data, x.dtype)
    most = dtypes.format_of(x.dtype).max
    places = [np.isnan(x.data), x.data == np.inf, x.data == -np.inf]
    given = zip((nan, posinf, neginf), (0.0, most, -most), strict=True)
    # A double reaches a 16-bit dtype by way of float32.
    inner = dtypes.compute_type(x.dtype)
    replacements = [dtypes.convert(default if value is None else value, inner) for value, default in given]
    return exact(np.select(places, replacements, x.data), x.dtype)


@elementwise_oracle("round")
def round_(x: Array, *, decimals: int = 0) -> Expected:
    """Halves go to even. With decimals, PyTorch documents a scaling that is inexact and may overflow.

    So where the scaled operand is not representable, it may be taken as either neighbour.
    """
    if not decimals:
        return _whole(np.rint, x)
    power, z = 10.0 ** abs(decimals), precise(x.data, x.dtype)
    scaled = z * power if decimals > 0 else z / power

    def from_scaled(values: Data) -> Expected:
        whole = np.rint(values)
        back = whole / power if decimals > 0 else whole * power
        return budgeted("round", np.where(np.isinf(whole), z, back), x.dtype)

    held = dtypes.convert(scaled, x.dtype) == scaled
    if not dtypes.host_is_wider(x.dtype):  # it has been rounded already
        factor, product = (z, scaled) if decimals > 0 else (scaled, z)
        held = held & (factor * power == product) & (product_residual(factor, power) == 0)
    doubt = np.where(held | np.isinf(scaled), 0.0, dtypes.ulp(scaled, x.dtype))
    expected = from_scaled(scaled).or_else(from_scaled(scaled - doubt)).or_else(from_scaled(scaled + doubt))
    return expected.overflowing_where(np.abs(scaled) > dtypes.format_of(x.dtype).max)
