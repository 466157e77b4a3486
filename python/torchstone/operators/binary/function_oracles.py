"""Elementary functions of two operands, and those that work on a float's sign and bits."""

from functools import partial
from typing import Any

import numpy as np
import torch

from torchstone.operators import (
    Array,
    Data,
    Expected,
    bounds,
    budgeted,
    complex_of,
    decode,
    dtypes,
    encode,
    exact,
    precise,
    result_type,
    roundoff,
    to_float,
)
from torchstone.operators.binary.operands import (
    Input,
    any_of,
    at_any_precision,
    binary_oracle,
    cast_to,
    held,
    refusable_on_host,
)


def _under_budget(row: str, function: Any, x: Input, y: Input, *, signed_zeros: bool = True) -> Expected:
    dtype = to_float(result_type(x, y))

    def judge(a: Data, b: Data) -> Expected:
        values = function(precise(a, dtype), precise(b, dtype))
        return budgeted(row, values, dtype).with_signed_zeros(signed_zeros)

    return at_any_precision(judge, dtype, x, y)


binary_oracle("atan2")(partial(_under_budget, "atan2", np.arctan2))
binary_oracle("hypot")(partial(_under_budget, "hypot", np.hypot))


@binary_oracle("xlogy")
def xlogy(x: Input, y: Input) -> Expected:
    def function(a: Data, b: Data) -> Data:
        return np.where((a == 0) & ~np.isnan(b), 0, a * np.log(b))

    return _under_budget("xlogy", function, x, y, signed_zeros=False)


def _log_of_sum(a: Data, b: Data, dtype: torch.dtype, base: int | None) -> Expected:
    """m + log1p(exp(−d)), from the larger operand m and the distance d. The two terms may cancel.

    The logarithm has the errors of exp and log1p, two roundoffs for the base, and 2d for the rounding of d.
    """
    a, b = precise(a, dtype), precise(b, dtype)
    scale = np.log(precise(base, dtype)) if base else 1
    distance = np.where(a == b, 0, np.abs(a - b)) * scale
    ratio = np.exp(-distance)
    log = np.log1p(ratio)
    term = log / scale
    functions = bounds.function_error("exp", ratio, dtype) / (1 + ratio) + bounds.function_error(
        "log1p", log, dtype
    )
    error = functions / scale + (bool(base) + distance) * term * bounds.spacing(dtype)
    return budgeted("logaddexp", np.maximum(a, b) + term, dtype, error)


def _complex_log_of_sum(a: Data, b: Data, dtype: torch.dtype) -> Expected:
    """As the real one, with the error divided by |1 + exp(−d)|. Either operand may give the branch."""
    a, b = precise(a, dtype), precise(b, dtype)

    def starting_at(larger: Data, smaller: Data) -> Expected:
        ratio = np.exp(smaller - larger)
        drift = roundoff(dtype) * (bounds.function_roundings("exp", dtype) + 2 * np.abs(smaller - larger))
        error = (drift * np.abs(ratio) + bounds.function_error("log", 0.5, dtype)) / np.abs(1 + ratio)
        unsure = ~(error < 0.1) | ~(drift < 0.1)
        return budgeted("logaddexp", larger + np.log(1 + ratio), dtype, error).unspecified_where(unsure)

    orders = (a.real >= b.real, a.real > b.real)
    expected = any_of(starting_at(np.where(first, a, b), np.where(first, b, a)) for first in orders)
    principal = dtypes.make_complex(expected.values.real, np.angle(np.exp(1j * expected.values.imag)))
    return expected.or_else(Expected(principal, dtype, expected.bound, expected.source))


@binary_oracle("logaddexp")
def logaddexp(x: Input, y: Input, base: int | None = None) -> Expected:
    dtype = result_type(x, y)

    def judge(a: Data, b: Data) -> Expected:
        return _complex_log_of_sum(a, b, dtype) if dtype.is_complex else _log_of_sum(a, b, dtype, base)

    return at_any_precision(judge, dtype, x, y)


binary_oracle("logaddexp2")(partial(logaddexp, base=2))


@binary_oracle("masked.logaddexp")
def masked_logaddexp(
    x: Array, y: Array, *, input_mask: Array | None = None, other_mask: Array | None = None
) -> Expected:
    def kept(operand: Array, mask: Array | None) -> Array:
        return operand if mask is None else operand.with_values(np.where(mask.data, operand.data, -np.inf))

    return cast_to(logaddexp(kept(x, input_mask), kept(y, other_mask)), x.dtype)


@binary_oracle("complex")
def from_parts(real: Array, imag: Array) -> Expected:
    return exact(dtypes.make_complex(real.data, imag.data), complex_of(real.dtype))


@binary_oracle("polar")
def polar(radius: Array, angle: Array) -> Expected:
    """Documented as undefined for a radius that is negative or NaN, and for an infinite angle."""
    r, phase = precise(radius.data, radius.dtype), precise(angle.data, radius.dtype)
    values = dtypes.make_complex(r * np.cos(phase), r * np.sin(phase))
    return budgeted("polar", values, complex_of(radius.dtype)).unspecified_where(~(r >= 0) | np.isinf(phase))


@binary_oracle("copysign")
def copysign(x: Input, y: Input) -> Expected:
    """A conversion, even that of 16 bits to float32 inside a kernel, need not keep the sign of a NaN."""
    dtype = to_float(result_type(x, y))
    signs = held(y, dtype)
    values = np.copysign(held(x, dtype), signs)
    if isinstance(y, Array) and y.dtype == dtype and dtype not in dtypes.HALVES:
        return exact(values, dtype)
    return exact(values, dtype).or_else(exact(np.where(np.isnan(signs), -values, values), dtype))


@binary_oracle("nextafter")
def nextafter(x: Input, towards: Input) -> Expected:
    """Neighbouring magnitudes have neighbouring bit patterns."""
    dtype = result_type(x, towards)
    a, b = np.broadcast_arrays(held(x, dtype), held(towards, dtype))
    bits = encode(np.abs(a).ravel(), dtype)
    outward = ((a == 0) | ((b > a) == (a > 0))).ravel()
    carrier = f"i{bits.itemsize}"
    size = decode((bits.view(carrier) + np.where(outward, 1, -1).astype(carrier)).view(bits.dtype), dtype)
    stepped = np.copysign(size.reshape(a.shape), np.where(a == 0, b, a))
    values = np.where(np.isnan(a) | np.isnan(b), np.nan, np.where(a == b, b, stepped))
    return refusable_on_host(exact(values, dtype), x, towards)
