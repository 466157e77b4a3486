"""The ends of real networks: wide windows over few channels, and millions of weights over few places."""

import itertools
from typing import Any

import torch

from torchstone.operators import Call, Calls, Draw, Operator, extra_calls, terms
from torchstone.operators.spatial.geometry import per_dim

#: By rank, the channels of a layer whose window is 3 in every dimension.
_WIDTHS = {1: 1024, 2: 512, 3: 320}
_PLANE = (4, 6, 7)
#: By rank, the plane of a signal, and the windows and strides of stems and patch embeddings.
_STEMS = {
    1: ((16000,), [(10, 5), (400, 160), (16, 8)]),
    2: ((128, 100), [(7, 2), (4, 4), (14, 14), (16, 16), (16, 8), (32, 32)]),
    3: ((8, 56, 56), [((3, 7, 7), (1, 2, 2)), ((2, 14, 14), (2, 14, 14)), (4, 4)]),
}
_CONVOLUTIONS = [f"nn.functional.conv{rank}d" for rank in _WIDTHS]


@extra_calls("model-sizes", *_CONVOLUTIONS)
def deep_layers(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """A bottleneck's two ends, of which one mixes along the first dimension only, and its middle."""
    family: Any = op.family
    rank, width = family.rank, _WIDTHS[family.rank]
    layers = {
        "widening": (1, 512, 2048, (1,) * rank),
        "narrowing": (2, 2048, 512, (3, *[1] * (rank - 1))),
        "middle": (1, width, width, (3,) * rank),
    }
    for name, (batch, inputs, outputs, kernel) in layers.items():
        count = inputs * torch.Size(kernel).numel()
        x = terms(draw, (batch, inputs, *_PLANE[-rank:]), dtype, count)
        weight = terms(draw, (outputs, inputs, *kernel), dtype, count)
        yield Call(name, x, weight, padding=tuple(size // 2 for size in kernel))


@extra_calls("model-sizes", *_CONVOLUTIONS)
def first_layers(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """On one channel, as of sound or a scan, and on three."""
    family: Any = op.family
    plane, windows = _STEMS[family.rank]
    for inputs, (window, stride) in itertools.product((1, 3), windows):
        kernel = per_dim(window, family.rank)
        count = inputs * torch.Size(kernel).numel()
        x, weight = (
            terms(draw, shape, dtype, count) for shape in ((1, inputs, *plane), (16, inputs, *kernel))
        )
        yield Call(f"channels={inputs}+kernel={window}+stride={stride}", x, weight, stride=stride)
