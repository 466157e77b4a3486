"""The operators that put values back where max pooling found them."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from torchstone.operators import Array, Data, Expected, exact, oracle, summed
from torchstone.operators.spatial.geometry import flattened, sliding


def flat_places(indices: Array, rank: int, shape: Sequence[int]) -> Data:
    """Indices into each plane, as positions in a flattened tensor of this shape."""
    starts = np.arange(math.prod(shape[:-rank])).reshape(*shape[:-rank], 1) * math.prod(shape[-rank:])
    return (flattened(indices.data, rank) + starts).ravel()


def max_unpool(
    rank: int,
    x: Array,
    indices: Array,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    output_size: Sequence[int] | None = None,
) -> Expected:
    """Where different values have one index, the result is open."""
    if output_size is None:
        windows = sliding(x.shape[-rank:], kernel_size, stride, padding)
        output_size = [(w.size - 1) * w.stride + w.kernel - 2 * w.padding for w in windows]
    shape = (*x.shape[:-rank], *output_size[-rank:])
    places, values = flat_places(indices, rank, shape), x.data.ravel()
    result, contested = np.zeros(math.prod(shape)), np.zeros(math.prod(shape), np.bool_)
    result[places] = values
    contested[places[result[places].view(np.int64) != values.view(np.int64)]] = True
    return exact(result.reshape(shape), x.dtype).unspecified_where(contested.reshape(shape))


@oracle("max_pool2d_with_indices_backward")
def max_pool_backward(gradient: Array, x: Array, *arguments: Any) -> Expected:
    places = flat_places(arguments[-1], 2, x.shape)
    total, magnitude, terms = (
        np.bincount(places, weights, x.size).reshape(x.shape)
        for weights in (gradient.data.ravel(), np.abs(gradient.data).ravel(), None)
    )
    return summed(1.0 * total, magnitude, terms, x.dtype)


for _rank in (1, 2, 3):
    oracle(f"nn.functional.max_unpool{_rank}d")(partial(max_unpool, _rank))
