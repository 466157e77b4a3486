"""The kernels beneath softmax, scans and norms. Most have the oracle of their public operator."""

from functools import partial

import numpy as np
import torch

from torchstone.operators import (
    Array,
    Data,
    Expected,
    Reference,
    Satisfies,
    bounds,
    dtypes,
    gamma,
    oracle,
    precise,
    within,
)
from torchstone.operators.given_outputs import written_to
from torchstone.operators.reductions import order_oracles, softmax_oracles, sum_oracles, vector_norm_oracles
from torchstone.operators.reductions.lines import Dim, Dtype, cast, lines, map_lines

oracle("aten._logcumsumexp")(softmax_oracles.logcumsumexp)
oracle("aten._aminmax", "aten._aminmax.dim")(order_oracles.aminmax)
oracle("aten.median.dim")(partial(order_oracles.median, False))
oracle("aten.nanmedian.dim")(partial(order_oracles.median, True))
oracle("aten.prod.dim_int")(sum_oracles.prod)
oracle("aten.norm.ScalarOpt_dim", "aten.norm.ScalarOpt_dim_dtype")(vector_norm_oracles.norm)


def _unless_mixed(expected: Expected, operand: Array) -> Expected:
    """CUDA converts between float16 and float32 in these kernels. The CPU refuses to."""
    return expected if expected.dtype == operand.dtype else expected.or_refused()


@oracle("aten._softmax.out")
def softmax(x: Array, dim: int, half_to_float: bool, *, out: Array, log: bool = False) -> Reference:
    expected = softmax_oracles.softmax(x, dim, torch.float32 if half_to_float else None, log=log)
    return written_to(out, _unless_mixed(expected, x))


oracle("aten._log_softmax.out")(partial(softmax, log=True))


@oracle("aten._softmax_backward_data.out")
def softmax_backward(
    grad: Array, output: Array, dim: int, input_dtype: torch.dtype, *, grad_input: Array
) -> Reference:
    expected = softmax_oracles.softmax_backward(grad, output, dim, input_dtype)
    return written_to(grad_input, _unless_mixed(expected, grad))


@oracle("aten._log_softmax_backward_data", "aten._log_softmax_backward_data.out")
def log_softmax_backward(
    grad: Array, output: Array, dim: int, input_dtype: torch.dtype, *, out: Array | None = None
) -> Expected | Reference:
    """g − exp(y)·Σg. As in the gradient of a softmax, the sum may be rounded into the dtype.

    A change to base 2 rounds the exponent twice, which costs |y| roundings each time.
    """
    dtype, y = grad.dtype, lines(output.data, dim)

    def judge(g: Data) -> Expected:
        total, magnitude = g.sum(-1, keepdims=True), np.abs(g).sum(-1, keepdims=True)
        slack = bounds.sum_error(magnitude, g.shape[-1], dtype, step=bounds.quantum(g))
        slack = slack + bounds.store_error(dtype) * (np.abs(total) + slack) + bounds.store_underflow(dtype)
        relative = gamma(bounds.function_roundings("exp", dtype) + 2 * np.abs(y) + 1, dtype)
        error = np.exp(y) * (slack + relative * (np.abs(total) + slack))
        value = g - np.exp(y) * total
        return within(value, input_dtype, error + gamma(1, dtype) * np.abs(value), "g − exp(y)·Σg")

    return written_to(out, _unless_mixed(map_lines(grad, dim, judge), grad))


def _running(pick: np.ufunc, x: Array, values: Array, indices: Array, dim: int) -> Reference:
    found = order_oracles.running(pick, x, dim)
    best, places = found.template if isinstance(found, Satisfies) else found
    if isinstance(found, Satisfies):
        places = Satisfies(places, partial(found.check, values))
    return Reference(None, updates={values: best, indices: places})


oracle("aten._cummax_helper")(partial(_running, np.maximum))
oracle("aten._cummin_helper")(partial(_running, np.minimum))


@oracle("aten.linalg__powsum")
def sum_of_powers(x: Array, p: float, dim: Dim, keepdim: bool, *, dtype: Dtype = None) -> Expected:
    """Σ|x|ᵖ. PyTorch's composite rounds each power into the dtype before it adds them."""
    x = cast(x, dtype)
    real = dtypes.real_of(x.dtype)
    powers = np.abs(precise(lines(x.data, dim, keepdim), x.dtype)) ** p
    total, count = powers.sum(-1), powers.shape[-1]
    modulus = abs(p) * bounds.function_roundings("abs", real) if x.dtype.is_complex else 0
    roundings = count + modulus + bounds.function_roundings("pow", real)
    error = (gamma(roundings, real) + bounds.store_error(real)) * total + count * bounds.store_underflow(real)
    return within(total, real, np.where(np.isfinite(total), error, 0), "a sum of powers")
