"""Views that are cut out of a larger tensor by indexing, as programs make them.

Other layouts are strides over a flat storage. A backend that replays a view's history can tell them apart.
"""

import math
from dataclasses import dataclass
from operator import mul

import torch

from torchstone.core.layouts import Layout, Shape, dense_strides

Index = tuple[int | slice, ...]


@dataclass(frozen=True, eq=False)
class Piece(Layout):
    """`parent[index]` of a contiguous tensor. It suits one shape only."""

    parent: Shape = ()
    index: Index = ()
    shape: Shape = ()

    def extent(self, shape: Shape) -> int:
        return math.prod(self.parent)

    def suits(self, shape: Shape, dtype: torch.dtype) -> bool:
        return shape == self.shape


def subscript(index: Index) -> str:
    return f"[{', '.join(f'{x.start}:{x.stop}' if isinstance(x, slice) else str(x) for x in index)}]"


def _piece(shape: Shape, parent: Shape, index: Index) -> Piece:
    steps = dense_strides(parent)
    strides = tuple(step for step, part in zip(steps, index, strict=True) if isinstance(part, slice))
    offset = sum(map(mul, steps, (part.start if isinstance(part, slice) else part for part in index)))
    name = f"cut as {subscript(index)} from a tensor of shape {list(parent)}"
    return Piece(name, lambda _: strides, offset, parent=parent, index=index, shape=shape)


def _trimmed(shape: Shape, count: int) -> Piece:
    """The first `count` dimensions have lost an element at each end."""
    margins = [int(dim < count) for dim in range(len(shape))]
    parent = tuple(size + 2 * margin for size, margin in zip(shape, margins, strict=True))
    return _piece(shape, parent, tuple(slice(m, m + size) for size, m in zip(shape, margins, strict=True)))


def pieces(shape: Shape) -> dict[str, Piece]:
    """A `run` is cut along as many dimensions as leave it dense, and a `window` along all."""
    if not all(shape):
        return {}
    whole = tuple(slice(0, size) for size in shape)
    found = {
        "row": _piece(shape, (3, *shape), (1, *whole)),
        "column": _piece(shape, (*shape, 3), (*whole, 1)),
    }
    if shape:
        leading = next((dim for dim, size in enumerate(shape) if size > 1), len(shape))
        found |= {"run": _trimmed(shape, leading + 1), "window": _trimmed(shape, len(shape))}
    return found
