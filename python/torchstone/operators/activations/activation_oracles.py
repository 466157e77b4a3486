"""Activation functions. All of them give NaN for NaN, and the sign of a zero result is open."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from scipy import special

from torchstone.operators import (
    Array,
    Data,
    Expected,
    bounds,
    budgeted,
    budgets,
    dtypes,
    exact,
    oracle,
    precise,
    within,
)
from torchstone.operators.elementwise.complex_edges import below_overflow, with_complex_edges
from torchstone.operators.elementwise.exact_products import product_residual
from torchstone.operators.elementwise.formulas import promoted, rounded_or_kept
from torchstone.operators.elementwise.periodic import elementwise_oracle
from torchstone.operators.unary.unary_oracles import elementary, logistic, with_poles

_SELU_ALPHA = 1.6732632423543772
_SELU_SCALE = 1.0507009873554805
#: Beyond this, the gate of gelu is exactly 0 or 1 in every dtype.
GELU_SATURATES = 10


def _product_error(factor: Data, gate_error: Data | float, dtype: torch.dtype) -> Data:
    """Without a wider type, the gate may underflow in the oracle too."""
    return np.abs(factor) * (gate_error + (0 if dtypes.host_is_wider(dtype) else math.ulp(0.0)))


def _gated(row: str, z: Data, gate: Data, gate_error: Data | float, dtype: torch.dtype) -> Expected:
    """z times a gate that closes towards −∞. At −∞ itself, the limit is 0 and the product is NaN."""
    closed = (z.real == -np.inf) & np.isfinite(z.imag)
    error = _product_error(np.where(np.isfinite(z), z, 0), gate_error, dtype)
    return budgeted(row, np.where(closed, 0, z * gate), dtype, error).overflowing_where(closed)


@elementwise_oracle("nn.functional.silu")
def silu(x: Array) -> Expected:
    z, dtype = promoted(x)
    return with_poles(_gated("silu", z, *logistic(z, dtype), dtype), z)


@oracle("nn.functional.glu")
def glu(x: Array, dim: int = -1) -> Expected:
    """An infinity times a gate that has underflowed is NaN."""
    first, second = np.split(promoted(x)[0], 2, dim)
    gate, error = logistic(second, x.dtype)
    expected = budgeted("glu", first * gate, x.dtype, _product_error(first, error, x.dtype))
    return expected.overflowing_where(np.isinf(first))


@elementwise_oracle("nn.functional.gelu")
def gelu(x: Array, approximate: str = "none") -> Expected:
    """The gate is (1 + erf) / 2 or (1 + tanh) / 2, so its error is absolute however small it is."""
    z, dtype = promoted(x)
    if approximate == "tanh":
        gate, _ = logistic(2 * np.sqrt(2 / np.pi) * (z + 0.044715 * z * z * z), dtype)
    else:
        gate = special.ndtr(x.data)
    error = np.where(
        np.abs(z) < GELU_SATURATES, bounds.function_error("gelu_gate", 0.5, dtype) / 2, gate * (z < 0)
    )
    return _gated("gelu", z, gate, error, dtype)


@elementwise_oracle("nn.functional.mish")
def mish(x: Array) -> Expected:
    z, dtype = promoted(x)
    gate = np.tanh(np.logaddexp(0, z))
    return _gated("mish", z, gate, np.minimum(gate, bounds.exp_underflow(dtype)), dtype)


def _ramp(z: Data, dtype: torch.dtype) -> tuple[Data, Data]:
    """The hard sigmoid, and what it loses near −3 when evaluated as x / 6 + 1 / 2."""
    return np.clip(z + 3, 0, 6) / 6, np.where(np.abs(z) <= 3, bounds.spacing(dtype) / 2, 0)


@elementwise_oracle("nn.functional.hardsigmoid")
def hardsigmoid(x: Array) -> Expected:
    values, error = _ramp(*promoted(x))
    return budgeted("hardsigmoid", values, x.dtype, error)


@elementwise_oracle("nn.functional.hardswish")
def hardswish(x: Array) -> Expected:
    z, dtype = promoted(x)
    return _gated("hardswish", z, *_ramp(z, dtype), dtype)


@elementwise_oracle("nn.functional.logsigmoid")
def logsigmoid(x: Array) -> Expected:
    z, dtype = promoted(x)
    return budgeted("logsigmoid", -np.logaddexp(0, -z), dtype)


@elementwise_oracle("nn.functional.softplus")
def softplus(x: Array, beta: float = 1.0, threshold: float = 20.0) -> Expected:
    """βx carries two roundings into the exponential, and may meet the threshold before or after them."""
    z, dtype = promoted(x)
    smooth = np.logaddexp(0, beta * z) / beta
    moved = 0.0 if beta == 1 else bounds.spacing(dtype) * np.abs(z) * logistic(beta * z, dtype)[0]
    error = moved + bounds.exp_underflow(dtype) / abs(beta)

    def switching(linear: Data) -> Expected:
        return budgeted("softplus", np.where(linear, z, smooth), dtype, error)

    return at_threshold(switching, z, dtype, beta, threshold)


def at_threshold(
    switching: Callable[[Data], Expected], z: Data, dtype: torch.dtype, beta: float, threshold: float
) -> Expected:
    """`switching` gets the places where softplus is linear: truly, and after βx has been rounded."""
    rounded = partial(dtypes.convert, dtype=dtypes.compute_type(dtype))
    linear, as_rounded = beta * z > threshold, rounded(rounded(beta) * z) > rounded(threshold)
    if not dtypes.host_is_wider(dtype):
        linear = linear | ((beta * z == threshold) & (product_residual(beta, z) > 0))
    expected = switching(linear)
    return expected if np.array_equal(linear, as_rounded) else expected.or_else(switching(as_rounded))


@elementwise_oracle("nn.functional.elu")
def elu(x: Array, alpha: float = 1.0, *, scale: float = 1.0, width: float = 1.0) -> Expected:
    z, dtype = promoted(x)
    values = scale * np.where(z > 0, z, alpha * np.expm1(z / width))
    return budgeted("elu", values, dtype, abs(alpha) * bounds.exp_underflow(dtype))


@elementwise_oracle("nn.functional.celu")
def celu(x: Array, alpha: float = 1.0) -> Expected:
    return elu(x, alpha, width=alpha)


@elementwise_oracle("nn.functional.selu")
def selu(x: Array) -> Expected:
    return elu(x, _SELU_ALPHA, scale=_SELU_SCALE)


@elementwise_oracle("nn.functional.softsign")
def softsign(x: Array) -> Expected:
    """x / (|x| + 1), step by step in the operand's dtype: ∞ / ∞ is NaN, and the sum of integers overflows."""
    z, dtype = promoted(x)
    limit = np.exp(1j * np.angle(z)) if dtype.is_complex else np.sign(z)
    safe, _ = below_overflow(z)
    expected = budgeted("softsign", np.where(np.isinf(z), limit, safe / (np.abs(safe) + 1)), dtype)
    if dtypes.is_inexact(x.dtype):
        return with_complex_edges(expected.overflowing_where(np.isinf(z)), z)
    if x.dtype == torch.bool:
        return expected
    return expected.unspecified_where(np.abs(x.data.astype(object)) >= dtypes.range_of(x.dtype)[1])


@elementwise_oracle("nn.functional.tanhshrink")
def tanhshrink(x: Array) -> Expected:
    return rounded_or_kept(partial(_less_tanh, elementary("tanh", x)), x)


def _less_tanh(tanh: Expected, operand: Data, dtype: torch.dtype) -> Expected:
    """x − tanh x, where the rounded tanh leaves its whole error in a difference that may be far smaller."""
    z = precise(operand, dtype)
    source = f"{budgets()['tanh'].ulps(dtype):g} ULP of tanh, and a subtraction"
    values = z - tanh.values
    error = tanh.bound if dtypes.host_is_wider(dtype) else tanh.bound + dtypes.ulp(values, dtype)
    expected = within(values, dtype, error, source)
    return with_complex_edges(expected.overflowing_where(tanh.may_overflow), z)


@elementwise_oracle("nn.functional.leaky_relu")
def leaky_relu(x: Array, negative_slope: float = 0.01) -> Expected:
    z, dtype = promoted(x)
    return budgeted("leaky_relu", np.where(z > 0, z, z * negative_slope), dtype)


@oracle("nn.functional.prelu")
def prelu(x: Array, weight: Array) -> Expected:
    """A zero may take either branch, which matters to a weight that is not finite."""
    z, dtype = promoted(x)
    slopes = weight.data.reshape((-1, *[1] * (x.ndim - 2)) if x.ndim > 1 else ())
    expected = budgeted("leaky_relu", np.where(z > 0, z, z * slopes), dtype)
    return expected.unspecified_where((z == 0) & ~np.isfinite(slopes))


def _with_scalars(build: Callable[..., Expected], dtype: torch.dtype, *scalars: float) -> Expected:
    """A kernel may hold its scalars in the computing type, or round them on into a 16-bit dtype."""
    wide = [dtypes.convert(scalar, dtypes.compute_type(dtype)) for scalar in scalars]
    narrow = [dtypes.convert(scalar, dtype) for scalar in wide]
    return build(*wide) if wide == narrow else build(*wide).or_else(build(*narrow))


def selected(select: Callable[..., Data], dtype: torch.dtype, *scalars: float) -> Expected:
    return _with_scalars(lambda *held: exact(select(*held), dtype, signed_zeros=False), dtype, *scalars)


@elementwise_oracle("nn.functional.relu")
def relu(x: Array) -> Expected:
    return exact(np.maximum(x.data, 0), x.dtype, signed_zeros=False)


@elementwise_oracle("nn.functional.relu6")
def relu6(x: Array) -> Expected:
    return hardtanh(x, 0, 6)


@elementwise_oracle("nn.functional.hardtanh")
def hardtanh(x: Array, min_val: float = -1.0, max_val: float = 1.0) -> Expected:
    """For integers, the limits are truncated. A negative one does not wrap around in an unsigned dtype."""
    min_val = max(min_val, 0) if x.dtype == torch.uint8 else min_val
    return selected(lambda low, high: np.clip(x.data, low, high), x.dtype, min_val, max_val)


@elementwise_oracle("nn.functional.threshold")
def threshold(x: Array, threshold: float, value: float) -> Expected:
    return selected(lambda limit, fill: np.where(x.data <= limit, fill, x.data), x.dtype, threshold, value)


@elementwise_oracle("nn.functional.hardshrink")
def hardshrink(x: Array, lambd: float = 0.5) -> Expected:
    return selected(lambda limit: np.where(np.abs(x.data) <= limit, 0, x.data), x.dtype, lambd)


@elementwise_oracle("nn.functional.softshrink")
def softshrink(x: Array, lambd: float = 0.5) -> Expected:
    z, dtype = promoted(x)

    def build(limit: Data) -> Expected:
        values = z - np.clip(z, -limit, limit)
        return bounds.within_precise(
            values, dtype, bounds.spacing(dtype) / 2 * np.abs(values), "one subtraction"
        )

    return _with_scalars(build, dtype, lambd)
