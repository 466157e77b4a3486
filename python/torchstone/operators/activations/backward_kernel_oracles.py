"""The backward kernels of elementwise functions, with the error of each step of the usual formula.

Where a function has saturated, its slope is the limit, whatever would overflow in that formula.
"""

from collections.abc import Callable
from functools import reduce

import numpy as np
import torch
from scipy import special

from torchstone.operators import (
    Array,
    Data,
    Expected,
    Step,
    bounds,
    budgeted,
    dtypes,
    finite_part,
    gamma,
    precise,
)
from torchstone.operators.activations.activation_oracles import GELU_SATURATES, at_threshold, selected
from torchstone.operators.elementwise.formulas import pi
from torchstone.operators.elementwise.periodic import elementwise_oracle
from torchstone.operators.unary.unary_oracles import logistic

SOURCE = "the derivative's formula, rounded after each step"
#: Below the first, exp is 0 in every dtype. Above the second, a sigmoid is 1.
_CLOSED, _OPEN = -800, 40
_CUBIC = 0.044715


def wide(x: Array) -> Step:
    """As a kernel holds it that computes in at least single precision."""
    return Step.of(x.data, dtypes.compute_type(x.dtype))


def _clipped(x: Array, low: float, high: float) -> Step:
    return Step.of(np.clip(x.data, low, high), dtypes.compute_type(x.dtype))


def sigmoid(x: Step) -> Step:
    """As 1 / (1 + e^−x) or as e^x / (1 + e^x): an exponential, a sum and a division."""
    values, vanishing = logistic(x.value, x.dtype)
    roundings = 1 + sum(bounds.function_roundings(row, x.dtype) for row in ("exp", "div"))
    carried = np.nan_to_num(values * (1 - values) * np.expm1(np.minimum(x.error, 1)))
    error = gamma(roundings, x.dtype) * values + vanishing + bounds.exp_underflow(x.dtype) + carried
    return Step(values, x.dtype, np.nan_to_num(error))


def with_own_error(result: Step, factor: Data) -> Step:
    """Without long double the oracle rounds too, and its gate underflows before it meets x and `factor`."""
    if dtypes.host_is_wider(result.dtype):
        return result
    lost = np.finfo(np.float64).smallest_subnormal * -_CLOSED * 4 * (1 + np.abs(finite_part(factor)))
    return result.plus_error(lost + gamma(2, result.dtype) * np.abs(result.value))


def _smooth(result: Step, grad: Array, x: Array) -> Expected:
    """An infinite operand gives the limit or NaN. An infinite gradient has no product with a slope of 0."""
    result = with_own_error(result, grad.data)
    expected = result.expected(SOURCE, x.dtype).overflowing_where(np.isinf(x.data))
    return expected.unspecified_where(np.isinf(grad.data) & np.isnan(result.value) & ~np.isnan(x.data))


def _piecewise(result: Step, x: Array) -> Expected:
    return result.expected(SOURCE, x.dtype).unspecified_where(np.isnan(x.data))


def _or_times_zero(expected: Expected, grad: Array) -> Expected:
    """Where the slope is 0, a kernel may select 0, or multiply an infinite or NaN gradient by 0."""
    return expected.overflowing_where(~np.isfinite(grad.data) & (expected.values == 0))


def _masked(grad: Array, x: Array, passes: Callable[..., Data], *limits: float) -> Expected:
    expected = selected(lambda *held: np.where(passes(*held), grad.data, 0), x.dtype, *limits)
    return _or_times_zero(expected, grad).unspecified_where(np.isnan(x.data))


@elementwise_oracle("aten.threshold_backward")
def threshold_backward(grad: Array, x: Array, threshold: float) -> Expected:
    return _masked(grad, x, lambda limit: x.data > limit, threshold)


@elementwise_oracle("aten.hardtanh_backward")
def hardtanh_backward(grad: Array, x: Array, min_val: float, max_val: float) -> Expected:
    return _masked(grad, x, lambda low, high: (low < x.data) & (x.data < high), min_val, max_val)


@elementwise_oracle("aten.hardshrink_backward", "aten.softshrink_backward")
def shrink_backward(grad: Array, x: Array, lambd: float) -> Expected:
    return _masked(grad, x, lambda limit: np.abs(x.data) > limit, lambd)


@elementwise_oracle("aten.hardsigmoid_backward")
def hardsigmoid_backward(grad: Array, x: Array) -> Expected:
    return _or_times_zero(_piecewise((wide(grad) / 6).where(np.abs(x.data) < 3, 0), x), grad)


@elementwise_oracle("aten.hardswish_backward")
def hardswish_backward(grad: Array, x: Array) -> Expected:
    """At ±3 the slope is that of the outer piece."""
    ramp = wide(grad) * (_clipped(x, -3, 3) / 3 + 0.5)
    return _or_times_zero(_piecewise(ramp.where(x.data < 3, wide(grad)).where(x.data > -3, 0), x), grad)


def _leaking(x: Array, above: Data | float, below: Data) -> Expected:
    expected = budgeted("leaky_relu", np.where(x.data > 0, above, below), x.dtype)
    return expected.unspecified_where(np.isnan(x.data))


@elementwise_oracle("aten.leaky_relu_backward")
def leaky_relu_backward(grad: Array, x: Array, negative_slope: float, self_is_result: bool) -> Expected:
    """With a slope that is not negative, the result has the sign of the operand."""
    return _leaking(x, grad.data, precise(grad.data, x.dtype) * negative_slope)


@elementwise_oracle("aten._prelu_kernel_backward")
def prelu_backward(grad: Array, x: Array, weight: Array) -> tuple[Expected, Expected]:
    """The weight's gradient is not summed yet."""
    incoming = precise(grad.data, x.dtype)
    by_weight = _or_times_zero(_leaking(x, 0, incoming * x.data), grad)
    return _leaking(x, incoming, incoming * weight.data), by_weight


@elementwise_oracle("aten.elu_backward")
def elu_backward(
    grad: Array, alpha: float, scale: float, input_scale: float, is_result: bool, self_or_result: Array
) -> Expected:
    """At 0 the slope is that from below."""
    incoming, x = wide(grad), _clipped(self_or_result, -np.inf, 0)
    depth = x.constant(alpha) * scale
    if is_result:
        below = incoming * input_scale * (x + depth)
        factor = np.abs(x.value + depth.value)
    else:
        below = incoming * input_scale * depth * (x.at_least(_CLOSED / abs(input_scale)) * input_scale).exp()
        factor = abs(alpha * scale)
    below = below.plus_error(bounds.underflow(x.dtype) * factor)  # the factors may come in another order
    expected = _piecewise(below.where(self_or_result.data <= 0, incoming * scale), self_or_result)
    return expected.unspecified_where(
        np.isinf(grad.data) & np.isnan(below.value) & (self_or_result.data <= 0)
    )


@elementwise_oracle("aten.softplus_backward")
def softplus_backward(grad: Array, x: Array, beta: float, threshold: float) -> Expected:
    reach = -_CLOSED / abs(beta)
    smooth = wide(grad) * sigmoid(_clipped(x, -reach, reach) * beta)

    def switching(linear: Data) -> Expected:
        return _smooth(wide(grad).where(linear, smooth), grad, x)

    return at_threshold(switching, precise(x.data, x.dtype), x.dtype, beta, threshold)


@elementwise_oracle("aten.log_sigmoid_backward")
def log_sigmoid_backward(grad: Array, x: Array, buffer: Array) -> Expected:
    """The CPU takes exp(−|x|) from the buffer, and other devices compute it again."""
    share = wide(buffer) / (1 + wide(buffer))
    saved = _smooth(wide(grad) * (1 - share).where(x.data < 0, share), grad, x)
    return _smooth(wide(grad) * sigmoid(-wide(x)), grad, x).or_else(saved)


@elementwise_oracle("aten.silu_backward")
def silu_backward(grad: Array, x: Array) -> Expected:
    z = _clipped(x, _CLOSED, _OPEN)
    gate = sigmoid(z)
    return _smooth(wide(grad) * gate * (1 + z * (1 - gate)), grad, x)


@elementwise_oracle("aten.mish_backward")
def mish_backward(grad: Array, x: Array) -> Expected:
    z = _clipped(x, _CLOSED, _OPEN)
    gate = z.exp().log1p().through(np.tanh, bounds.function_ulps("tanh", z.dtype))
    return _smooth(wide(grad) * (gate + z * sigmoid(z) * (1 - gate * gate)), grad, x)


def _gelu_slope(z: Step) -> tuple[Step, Data]:
    """The gate's error is absolute, as in the forward pass."""
    error = bounds.function_error("gelu_gate", 0.5, z.dtype) / 2
    gate = Step(precise(special.ndtr(z.value.astype(np.float64)), z.dtype), z.dtype, error)
    slope = gate + z * ((z * z * -0.5).exp() * z.constant(1 / np.sqrt(2 * pi())))
    return slope, slope.value


def _approximate_gelu_slope(z: Step) -> tuple[Step, Data]:
    """By tanh, which cancels in the tails; and the true slope, by the logistic function, which does not."""
    scale = z.constant(np.sqrt(2 / pi()))
    inner, rate = scale * (z + z * z * z * _CUBIC), scale * (1 + z * z * _CUBIC * 3)
    tanh = inner.through(np.tanh, bounds.function_ulps("tanh", z.dtype))
    gate, rest = (logistic(sign * 2 * inner.value, z.dtype)[0] for sign in (1, -1))
    true = gate * (1 + 2 * z.value * rate.value * rest)
    return 0.5 * (1 + tanh) + 0.5 * z * (1 - tanh * tanh) * rate, true


@elementwise_oracle("aten.gelu_backward")
def gelu_backward(grad: Array, x: Array, approximate: str = "none") -> Expected:
    z = _clipped(x, -_OPEN, _OPEN)
    slope, true = (_approximate_gelu_slope if approximate == "tanh" else _gelu_slope)(z)
    in_tails = np.where(z.value < 0, np.abs(true) + bounds.underflow(z.dtype), bounds.spacing(z.dtype))
    error = np.where(np.abs(z.value) < GELU_SATURATES, slope.error, in_tails)
    return _smooth(wide(grad) * Step(true, z.dtype, np.nan_to_num(error)), grad, x)


def _narrow(*operands: Array) -> list[Step]:
    """For kernels that round each step to the dtype, on the CPU or on CUDA."""
    return [Step.of(x.data, x.dtype) for x in operands]


@elementwise_oracle("aten.sigmoid_backward")
def sigmoid_backward(grad: Array, output: Array) -> Expected:
    """Either product may come first, and underflow."""
    incoming, y = _narrow(grad, output)
    result = (incoming * (1 - y).conj() * y.conj()).expected(SOURCE)
    return result.or_else((incoming * ((1 - y) * y).conj()).expected(SOURCE))


@elementwise_oracle("aten.tanh_backward")
def tanh_backward(grad: Array, output: Array) -> Expected:
    incoming, y = _narrow(grad, output)
    return (incoming * (1 - y * y).conj()).expected(SOURCE)


def _clamps(eps: float, dtype: torch.dtype) -> set[tuple[float, float]]:
    """eps and 1 − eps in the computing type or the dtype, with eps rounded before the subtraction or not."""
    found = set()
    for held in {dtype, dtypes.compute_type(dtype)}:
        low = float(dtypes.convert(eps, held))
        found |= {(low, float(dtypes.convert(1 - start, held))) for start in (low, eps)}
    return found


@elementwise_oracle("aten.logit_backward")
def logit_backward(grad: Array, x: Array, eps: float | None = None) -> Expected:
    """Outside [0, 1] it is NaN, and outside [eps, 1 − eps] it is 0. The pole at −0 has either sign."""
    incoming, p = _narrow(grad, x)
    inside = incoming / (p * (1 - p))
    results = (
        inside.where((low <= x.data) & (x.data <= high), np.nan if eps is None else 0).expected(SOURCE)
        for low, high in sorted(_clamps(eps or 0.0, x.dtype))
    )
    expected = _or_times_zero(reduce(Expected.or_else, results), grad).unspecified_where(np.isnan(x.data))
    return expected.overflowing_where((x.data == 0) & np.signbit(x.data) & (not eps))
