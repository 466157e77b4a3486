"""Scaled products of 8-bit floating-point matrices."""

from typing import Any

import numpy as np
import torch

from torchstone.operators import Array, Data, Expected, dtypes, gamma, oracle, quantum, within

#: Matrix units for these dtypes keep fewer bits of a sum than float32 has. PyTorch does not say how many,
#: so the contract asks for the precision of float16.
_ACCUMULATOR_DIGITS = 11


@oracle("torch._scaled_mm")
def scaled_mm(
    a: Array,
    b: Array,
    scale_a: Array,
    scale_b: Array,
    bias: Array | None = None,
    scale_result: Array | None = None,
    out_dtype: torch.dtype | None = None,
    use_fast_accum: bool = False,
) -> Expected:
    """Only an 8-bit result takes `scale_result`. CUDA multiplies by it, and the CPU divides."""
    dtype = out_dtype or a.dtype
    scale, addend = scale_a.data * scale_b.data, bias.data if bias else 0
    magnitude = np.abs(a.data) @ np.abs(b.data)
    representable = magnitude <= quantum(a.data, b.data) * 2.0**_ACCUMULATOR_DIGITS
    lost = np.where(representable, 0, 2.0**-_ACCUMULATOR_DIGITS * a.shape[1] * magnitude)
    size = np.abs(scale) * magnitude + np.abs(addend)
    total = scale * (a.data @ b.data) + addend
    error = np.abs(scale) * lost + gamma(a.shape[1] + 4, torch.float32) * size
    if scale_result is None or dtype not in dtypes.FLOAT8:
        return _stored(total, error, dtype)
    factor, error = scale_result.data.reshape(()), error + gamma(2, torch.float32) * (size + error)
    times, over = (_stored(total * x, error * np.abs(x), dtype) for x in (factor, 1 / factor))
    return times.unspecified_where(over.unspecified).or_else(over)


def _stored(total: Data, error: Data, dtype: torch.dtype) -> Expected:
    """A result past the range of an 8-bit dtype may saturate or not."""
    expected = within(total, dtype, error, "a scaled product in any order")
    beyond = np.abs(total) + error > dtypes.format_of(dtype).max
    return expected.unspecified_where(beyond) if dtype in dtypes.FLOAT8 else expected


@oracle("torch._scaled_mm_v2")
def scaled_mm_v2(a: Array, b: Array, *arguments: Any, use_fast_accum: bool = False) -> Expected:
    """Each operand has a list of one scale, then a recipe and a swizzle."""
    (scale_a,), _, _, (scale_b,), _, _, bias, out_dtype, *_ = arguments
    return scaled_mm(a, b, scale_a, scale_b, bias, out_dtype=out_dtype)
