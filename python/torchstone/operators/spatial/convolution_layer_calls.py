"""The deep layers of real networks: millions of weights, over a plane of a few places."""

from typing import Any

import torch

from torchstone.operators import Call, Calls, Draw, Operator, extra_calls, terms

#: By rank, the channels of a layer whose window is 3 in every dimension.
_WIDTHS = {1: 1024, 2: 512, 3: 320}
_PLANE = (4, 6, 7)


@extra_calls("model-sizes", *(f"nn.functional.conv{rank}d" for rank in _WIDTHS))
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
