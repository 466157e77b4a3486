"""The ends of real networks: wide windows over few channels, and millions of weights over few places."""

import itertools
import math
from typing import Any

import torch

from torchstone.operators import Call, Calls, Draw, Operator, Shape, extra_calls, terms
from torchstone.operators.spatial.geometry import per_dim

_MOST_WEIGHTS, _TILE = 3_500_000, 64
_PLANE = (4, 6, 7)
#: By rank, the plane of a signal, and the windows and strides of stems and patch embeddings.
_STEMS: dict[int, tuple[Shape, list[tuple[Any, Any]]]] = {
    1: ((16000,), [(10, 5), (400, 160), (16, 8)]),
    2: ((128, 100), [(7, 2), (4, 4), (14, 14), (16, 16), (16, 8), (32, 32)]),
    3: ((8, 56, 56), [((3, 7, 7), (1, 2, 2)), ((2, 14, 14), (2, 14, 14)), (4, 4)]),
}
_CONVOLUTIONS = [f"nn.functional.conv{rank}d" for rank in _STEMS]


@extra_calls("model-sizes", *_CONVOLUTIONS)
def deep_layers(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """The widest layer for each window: of one place, along the first dimension, and along all."""
    family: Any = op.family
    rank = family.rank
    for kernel in dict.fromkeys([(1,) * rank, (3, *[1] * (rank - 1)), (3,) * rank]):
        width = math.isqrt(_MOST_WEIGHTS // math.prod(kernel)) // _TILE * _TILE
        count = width * math.prod(kernel)
        x = terms(draw, (2, width, *_PLANE[-rank:]), dtype, count)
        weight = terms(draw, (width, width, *kernel), dtype, count)
        yield Call(
            f"channels={width}+kernel={kernel}", x, weight, padding=tuple(size // 2 for size in kernel)
        )


@extra_calls("model-sizes", *_CONVOLUTIONS)
def first_layers(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """On one channel, as of sound or a scan, and on three."""
    family: Any = op.family
    plane, windows = _STEMS[family.rank]
    for inputs, (window, stride) in itertools.product((1, 3), windows):
        kernel = per_dim(window, family.rank)
        count = inputs * math.prod(kernel)
        x, weight = (
            terms(draw, shape, dtype, count) for shape in ((1, inputs, *plane), (16, inputs, *kernel))
        )
        yield Call(f"channels={inputs}+kernel={window}+stride={stride}", x, weight, stride=stride)
