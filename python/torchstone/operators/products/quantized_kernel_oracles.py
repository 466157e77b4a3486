"""Integer and weight-only quantized products.

A call that one of PyTorch's kernels refuses may be refused. If it returns, its result must be right.
"""

import numpy as np
import torch

from torchstone.operators import PLAIN, Array, Data, Expected, Reference, bounds, dtypes, oracle, quantum
from torchstone.operators.given_outputs import written_to
from torchstone.operators.products.inner_products import Sum, contract


@oracle("aten._int_mm", "aten._int_mm.out")
def int_mm(a: Array, b: Array, *, out: Array | None = None) -> Expected | Reference:
    """cuBLAS is sure to take only rows times columns."""
    (m, k), n = a.shape, b.shape[1]
    expected = contract(np.matmul, a, b, terms=k, dtype=torch.int32).expected()
    fits = m > 16 and k > 0 and n > 0 and k % 8 == n % 8 == 0 and a.dtype == torch.int8
    is_portable = fits and a.layout.strides(a.shape)[1] == b.layout.strides(b.shape)[0] == 1
    return written_to(out, expected if is_portable else expected.or_refused())


@oracle("aten._weight_int8pack_mm")
def int8_weights(x: Array, weight: Array, scales: Array) -> Expected:
    """A kernel may store the scaled weights, or the unscaled sums. Powers of two make both harmless."""
    dtype, data = x.dtype, weight.data.T.astype(np.float64)
    unscaled = x.data @ data
    magnitude = np.abs(x.data) @ np.abs(data) * np.abs(scales.data)
    is_rounded = np.abs(np.frexp(scales.data)[0]) != 0.5
    expected = Sum(
        unscaled * scales.data,
        dtype,
        magnitude,
        terms=x.shape[1] + 1,
        step=quantum(x.data, scales.data),
        storage_error=is_rounded * bounds.store_error(dtype) * magnitude,
        overflows=np.abs(unscaled) > dtypes.format_of(dtype).max,
    ).expected()
    is_dense = x.layout.strides(x.shape) == PLAIN.strides(x.shape)
    return expected if is_dense and weight.shape[0] % 32 == 0 else expected.or_refused()


def _dequantized(x: Array, codes: Data, scales: Data, centres: Data | int, offsets: Data) -> Expected:
    """The product with the weights (code − centre)·scale + offset, whose last three are by group and column.

    A kernel may fold the centre into the offset, and sum that apart. It may round both parts of a weight into
    the dtype, and then the weight.
    """
    dtype, (n, k) = x.dtype, codes.shape
    scale, centre, offset = (
        np.broadcast_to(z, scales.shape).T[..., None] for z in (scales, centres, offsets)
    )
    grouped, shift = codes.reshape(n, len(scales), -1), offset - centre * scale
    weights = (grouped * scale + shift).reshape(n, k)
    sizes = np.maximum(grouped, centre) * np.abs(scale)
    sizes = (sizes + np.maximum(np.abs(shift), np.abs(offset))).reshape(n, k)
    magnitude, step = np.abs(x.data) @ sizes.T, min(quantum(scales), quantum(offsets))
    stored: Data | float = 0.0
    if not sizes.max() <= step * 2.0 ** dtypes.format_of(dtype).digits:
        unit = bounds.store_error(dtype)
        stored = unit * ((1 + unit) * magnitude + np.abs(x.data) @ np.abs(weights).T)
    return Sum(x.data @ weights.T, dtype, magnitude, k + 2, step * quantum(x.data), stored).expected()


@oracle("aten._weight_int4pack_mm_for_cpu")
def int4_weights_on_cpu(x: Array, codes: Array, inner_tiles: int, group: int, scales: Array) -> Expected:
    return _dequantized(x, codes.data, scales.data[..., 0], 8, scales.data[..., 1])


@oracle("aten._weight_int4pack_mm")
def int4_weights(x: Array, pairs: Array, inner_tiles: int, group: int, scales: Array) -> Expected:
    codes = np.stack([pairs.data >> 4, pairs.data & 15], -1).reshape(pairs.shape[0], -1)
    return _dequantized(x, codes, scales.data[..., 0], 8, scales.data[..., 1])


@oracle("aten._weight_int4pack_mm_with_scales_and_zeros")
def int4_weights_with_zeros(x: Array, words: Array, group: int, scales: Array, zeros: Array) -> Expected:
    """A word has eight values, the first in its lowest bits."""
    codes = (words.data[..., None] >> np.arange(0, 32, 4, dtype=np.int32) & 15).reshape(words.shape[0], -1)
    return _dequantized(x, codes, scales.data, zeros.data, np.zeros(1))
