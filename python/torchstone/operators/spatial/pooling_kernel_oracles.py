"""The kernels of pooling. A backward one sends each gradient to its window, or to its maximum."""

from functools import partial, reduce
from typing import Any

import numpy as np
import torch

from torchstone.operators import Array, Expected, Shape, Values, oracle
from torchstone.operators.spatial import pooling_oracles
from torchstone.operators.spatial.geometry import OUTSIDE, Window, adaptive, sliding, taps_of, with_outside
from torchstone.operators.spatial.pooling_kernel_calls import WITHOUT_INDICES
from torchstone.operators.spatial.scattering import atomically, back_through, to_places
from torchstone.operators.spatial.unpooling_oracles import flat_places, max_unpool


def _mean_backward(gradient: Array, windows: tuple[Window, ...], divisor: Values = None) -> Expected:
    """A kernel may store the reciprocal of each length, their product, and then each term."""
    adders = [pooling_oracles.adder_of(window) for window in windows]
    if divisor is None:
        divisor = reduce(np.multiply.outer, [np.diff(adder.indptr) for adder in adders])
    return atomically(back_through(adders), gradient.data / divisor, gradient.dtype, 2 * len(windows))


def average_pool_backward(
    rank: int,
    gradient: Array,
    x: Array,
    kernel: Shape,
    stride: Shape,
    padding: Shape,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor: Values,
) -> Expected:
    windows = sliding(x.shape[-rank:], kernel, stride, padding, 1, ceil_mode)
    if divisor is None and count_include_pad:
        divisor = reduce(np.multiply.outer, [window.padded_lengths() for window in windows])
    return _mean_backward(gradient, windows, divisor)


def adaptive_average_pool_backward(rank: int, gradient: Array, x: Array) -> Expected:
    return _mean_backward(gradient, adaptive(x.shape[-rank:], gradient.shape[-rank:]))


def max_pool_backward(rank: int, gradient: Array, x: Array, *arguments: Any) -> Expected:
    """The indices come last, and alone say where each gradient goes."""
    return atomically(to_places(flat_places(arguments[-1], rank, x.shape), x.shape), gradient.data, x.dtype)


@oracle(f"aten.{WITHOUT_INDICES}")
def max_pool_backward_from_input(gradient: Array, x: Array, *geometry: Any) -> Expected:
    """The gradient is open for equal maxima, and for all of a window that has a NaN."""
    taps = taps_of(sliding(x.shape[-2:], *geometry))
    windows = with_outside(x.data, 2, -np.inf).take(taps, axis=-1)
    winners = ~(windows < windows.max(axis=-1, keepdims=True)) & (taps != OUTSIDE)
    taps = np.broadcast_to(np.maximum(taps, 0), windows.shape)
    indices = np.take_along_axis(taps, winners.argmax(axis=-1)[..., None], -1)[..., 0]
    tied = to_places(flat_places(Array(taps, torch.int64), 3, (*x.shape, 1)), x.shape)(
        1.0 * (winners & (winners.sum(axis=-1, keepdims=True) > 1))
    )
    return max_pool_backward(2, gradient, x, Array(indices, torch.int64)).unspecified_where(tied > 0)


def fractional_max_pool(rank: int, x: Array, kernel: Shape, counts: Shape, samples: Array) -> Any:
    return pooling_oracles.fractional_max_pool(
        rank, x, kernel, counts, return_indices=True, _random_samples=samples
    )


def unpool(x: Array, indices: Array, plane: Shape, *_: Shape) -> Expected:
    return max_unpool(len(plane), x, indices, None, output_size=plane)


for _rank in (2, 3):
    _indexed = {
        f"max_pool{_rank}d_with_indices": partial(pooling_oracles.max_pool, _rank, return_indices=True),
        f"adaptive_max_pool{_rank}d": partial(pooling_oracles.adaptive_max_pool, _rank, return_indices=True),
        f"fractional_max_pool{_rank}d": partial(fractional_max_pool, _rank),
    }
    for _name, _forward in _indexed.items():
        oracle(f"aten.{_name}")(_forward)
        oracle(f"aten.{_name}_backward")(partial(max_pool_backward, _rank))
    oracle(f"aten._adaptive_avg_pool{_rank}d")(partial(pooling_oracles.adaptive_average_pool, _rank))
    oracle(f"aten._adaptive_avg_pool{_rank}d_backward")(partial(adaptive_average_pool_backward, _rank))
    oracle(f"aten.avg_pool{_rank}d_backward")(partial(average_pool_backward, _rank))
    oracle(f"aten.max_unpool{_rank}d")(unpool)
