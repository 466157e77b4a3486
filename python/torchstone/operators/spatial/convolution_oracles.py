"""Convolutions, as matrix products with the unfolded input."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view

from torchstone.operators import (
    Array,
    Data,
    Expected,
    bounds,
    dtypes,
    exact,
    finite_part,
    oracle,
    spoiled,
    within,
)
from torchstone.operators.spatial.geometry import per_dim, sliding, taps_of, with_outside

#: The error of a transform, in units of roundoff × the sample's largest element × the filter's 2-norm.
_WINOGRAD, _FFT = 1024, 32
#: Three real convolutions make a complex one. Their terms add up to at most this many times the true ones.
_GAUSS = 4

Convolve = Callable[[Data, Data], Data]
Ints = tuple[int, ...]


def correlate(
    x: Data, filters: Data, *, spread: Ints, pads: Sequence[Ints], stride: Ints, dilation: Ints, groups: int
) -> Data:
    """The input's elements lie `spread` apart among zeros. A negative pad crops."""
    rank = len(pads)
    lengths, placed, kept = [], [slice(None)] * 2, [slice(None)] * 2
    for size, step, (left, right) in zip(x.shape[2:], spread, pads, strict=True):
        start, span = max(left, 0), (size - 1) * step + 1
        lengths.append(start + span + max(right, 0))
        placed.append(slice(start, start + span, step))
        kept.append(slice(start - left, start + span + right))
    padded = np.zeros((*x.shape[:2], *lengths), x.dtype)
    padded[tuple(placed)] = x
    reach = [step * (size - 1) + 1 for size, step in zip(filters.shape[2:], dilation, strict=True)]
    windows = sliding_window_view(padded[tuple(kept)], reach, tuple(range(2, 2 + rank)))
    windows = windows[tuple(slice(None, None, step) for step in (1, 1, *stride, *dilation))]
    plane, terms = windows.shape[2 : 2 + rank], math.prod(filters.shape[1:])
    columns = windows.transpose(0, 1, *range(2 + rank, 2 + 2 * rank), *range(2, 2 + rank))
    product = filters.reshape(groups, -1, terms) @ columns.reshape(len(x), groups, terms, math.prod(plane))
    return product.reshape(len(x), len(filters), *plane)


def _transform_factor(kernel: Ints, steps: Ints) -> int:
    if max(kernel) == 1:
        return 0
    return _WINOGRAD if max(kernel) <= 5 and max(steps) == 1 else _FFT


def convolved(
    x: Array,
    filters: Data,
    bias: Array | None,
    convolve: Convolve,
    steps: Ints,
    *,
    scatters: int,
    kernel: Ints = (),
) -> Expected:
    """An inner product in any order, or a transform whose error scales with the whole sample.

    The bias may be added by a second kernel, after a rounding. A transposed convolution may store its
    product for each position of the kernel, and then add them up. `steps` are the strides and dilations.
    `scatters` counts such stores. For a weight's gradient, `kernel` is the size of that weight.
    """
    dtype, rank = x.dtype, filters.ndim - 2
    batch = x.data if x.ndim == filters.ndim else x.data[None]
    like_x = (...,) if x.ndim == filters.ndim else (0,)
    offset = (np.zeros(1, batch.dtype) if bias is None else bias.data).reshape(-1, *[1] * rank)
    if not dtypes.is_inexact(dtype):
        return exact((convolve(batch, filters) + offset)[like_x], dtype)

    data, weights, shift = map(finite_part, (batch, filters, offset))
    inner = tuple(range(1, rank + 2))
    product = convolve(data, weights)
    magnitude = convolve(bounds.factor_sizes(data, dtype), bounds.factor_sizes(weights, dtype))
    magnitude = (magnitude + np.abs(shift)) * (_GAUSS if dtype.is_complex else 1)
    error = bounds.dot_error(magnitude, weights[0].size + 1, dtype, step=bounds.quantum(data, weights, shift))
    largest = np.abs(data).max(axis=inner, keepdims=True, initial=0)
    norms = np.sqrt(np.square(np.abs(weights)).sum(axis=inner)).reshape(-1, *[1] * rank)
    transform = _transform_factor(kernel or filters.shape[2:], steps)
    error = error + transform * bounds.roundoff(dtype) * largest * norms
    if dtype != dtypes.compute_type(dtype):
        stored = 4 if dtype == torch.complex32 else int(scatters)
        error = error + stored * dtypes.format_of(dtype).eps / 2 * magnitude
        if bias is not None:
            error = error + dtypes.ulp(np.abs(product) + error, dtype) / 2
    source = "an inner product in any order" + (", or a Winograd or Fourier transform" if transform else "")
    expected = within((product + shift)[like_x], dtype, error[like_x], source)
    if data is batch and weights is filters and shift is offset:
        return expected

    bad_data, bad_weights, bad_shift = (~np.isfinite(part) for part in (batch, filters, offset))
    hits = convolve(1.0 * bad_data, np.ones(filters.shape))
    hits += convolve(np.ones(batch.shape), 1.0 * bad_weights)
    near = bad_data.any(axis=inner, keepdims=True) | bad_weights.any(axis=inner).reshape(norms.shape)
    return spoiled(expected, ((hits > 0) | bad_shift)[like_x], near[like_x])


@oracle("nn.functional.conv1d", "nn.functional.conv2d", "nn.functional.conv3d")
def convolution(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Expected:
    kernel, ones = weight.shape[2:], (1,) * (weight.ndim - 2)
    stride, dilation = per_dim(stride, len(kernel)), per_dim(dilation, len(kernel))
    if padding == "same":
        totals = [step * (size - 1) for size, step in zip(kernel, dilation, strict=True)]
        pads = [(total // 2, total - total // 2) for total in totals]
    else:
        pads = [(pad, pad) for pad in per_dim(0 if padding == "valid" else padding, len(kernel))]
    convolve = partial(correlate, spread=ones, pads=pads, stride=stride, dilation=dilation, groups=groups)
    return convolved(x, weight.data, bias, convolve, stride + dilation, scatters=False)


@oracle("nn.functional.conv_transpose1d", "nn.functional.conv_transpose2d", "nn.functional.conv_transpose3d")
def transposed_convolution(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Expected:
    """The convolution of the spread-out input with mirrored filters, whose two channel dimensions swap."""
    inputs, outputs, *kernel = weight.shape
    rank, ones = len(kernel), (1,) * len(kernel)
    stride, padding, extra, dilation = (per_dim(v, rank) for v in (stride, padding, output_padding, dilation))
    margins = [step * (size - 1) - pad for size, step, pad in zip(kernel, dilation, padding, strict=True)]
    pads = [(margin, margin + more) for margin, more in zip(margins, extra, strict=True)]
    mirrored = np.flip(weight.data, tuple(range(2, 2 + rank))).reshape(groups, -1, outputs, *kernel)
    filters = mirrored.swapaxes(1, 2).reshape(-1, inputs // groups, *kernel)
    convolve = partial(correlate, spread=stride, pads=pads, stride=ones, dilation=dilation, groups=groups)
    return convolved(x, filters, bias, convolve, stride + dilation, scatters=True)


@oracle("nn.functional.unfold")
def unfold(x: Array, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1) -> Expected:
    taps = taps_of(sliding(x.shape[-2:], kernel_size, stride, padding, dilation))
    columns = with_outside(x.data, 2, 0)[..., taps.reshape(-1, taps.shape[-1]).T]
    *batch, channels, kernel, places = columns.shape
    return exact(columns.reshape(*batch, channels * kernel, places), x.dtype)
