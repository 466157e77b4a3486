"""The dense products that only ATen has."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from scipy import special

from torchstone.operators import Array, Expected, Reference, bounds, budgeted, oracle
from torchstone.operators.given_outputs import written_to
from torchstone.operators.products.inner_products import Sum, contract
from torchstone.operators.products.product_oracles import addmm, matmul, product, with_addend

#: The greatest slope of either kind of gelu, rounded up.
_GELU_SLOPE = 1.13


def _widened(a: Array, b: Array, out_dtype: torch.dtype) -> Sum:
    """Matrix units truncate as they add, which is two roundings' worth. Only a float32 result shows it."""
    if out_dtype == a.dtype:
        return product(a, b)
    return contract(np.matmul, a, b, terms=2 * a.shape[-1], dtype=out_dtype)


@oracle("aten.mm.dtype", "aten.bmm.dtype")
def mm_dtype(a: Array, b: Array, out_dtype: torch.dtype) -> Expected:
    """TF32 holds 16-bit factors exactly, so it excuses nothing."""
    return _widened(a, b, out_dtype).expected(stages=0)


@oracle("aten.addmm.dtype", "aten.baddbmm.dtype")
def addmm_dtype(
    addend: Array, a: Array, b: Array, out_dtype: torch.dtype, *, beta: float = 1, alpha: float = 1
) -> Expected:
    """Some releases refuse an addend in the result's dtype, or one that `baddbmm` would have to broadcast."""
    expected = with_addend(_widened(a, b, out_dtype), addend, alpha, beta, stages=0)
    if not a.shape[-1] and beta not in (0, 1):  # CUDA then scales the addend in its own dtype
        relative = np.expm1(2 * bounds.store_error(addend.dtype))
        lost = relative * np.abs(expected.values) + bounds.store_underflow(addend.dtype)
        expected = replace(expected, bound=expected.bound + lost)
    is_portable = addend.dtype == a.dtype and (a.ndim == 2 or addend.shape == expected.shape)
    return expected if is_portable else expected.or_refused()


@oracle("aten._addmm_activation")
def addmm_activation(
    addend: Array, a: Array, b: Array, *, beta: float = 1, alpha: float = 1, use_gelu: bool = False
) -> Expected:
    """The sum may be stored before the activation. The CPU's gelu is by erf, and CUDA's by tanh."""
    total = addmm(addend, a, b, beta=beta, alpha=alpha)
    z, dtype = total.values, total.dtype
    if not use_gelu:
        relu = replace(total, values=np.maximum(z, 0), bound=np.where(z + total.bound < 0, 0, total.bound))
        # A fused maximum may prefer 0 to NaN.
        return relu.or_else(replace(relu, values=np.fmax(z, 0), bound=np.where(np.isnan(z), 0, relu.bound)))
    error = (
        _GELU_SLOPE * total.bound
        + (np.abs(z) + total.bound) * bounds.function_error("gelu_gate", 0.5, dtype) / 2
    )
    gates = special.ndtr(z), special.expit(2 * np.sqrt(2 / np.pi) * (z + 0.044715 * z * z * z))
    by_erf, by_tanh = (budgeted("gelu", z * gate, dtype, error) for gate in gates)
    return by_erf.or_else(by_tanh).unspecified_where(total.unspecified).overflowing_where(total.may_overflow)


@oracle("aten._compute_linear_combination", "aten._compute_linear_combination.out")
def linear_combination(x: Array, coefficients: Array, *, out: Array | None = None) -> Expected | Reference:
    """The kernels store each product, and each partial sum."""
    count = x.shape[0]
    total = contract(partial(np.tensordot, axes=1), coefficients, x, terms=count, dtype=x.dtype)
    return written_to(out, total.stored(total.magnitude, count).expected(stages=0))


@oracle("aten.linear_backward")
def linear_backward(
    x: Array, grad: Array, weight: Array, mask: Sequence[bool]
) -> tuple[Expected | None, ...]:
    rows = x.like(x.data.reshape(-1, x.shape[-1]), x.dtype)
    columns = grad.like(grad.data.reshape(-1, grad.shape[-1]).T, grad.dtype)
    return (
        matmul(grad, weight) if mask[0] else None,
        matmul(columns, rows) if mask[1] else None,
        contract(partial(np.sum, axis=1), columns, terms=rows.shape[0]).expected() if mask[2] else None,
    )
