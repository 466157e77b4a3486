"""Lists of tensors for multi-tensor kernels that are called directly."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from torchstone.operators import Array, Dim, Draw, Kind, Pick, Shape, tiled

#: CUDA gives each block this many elements.
CHUNK = 65536
#: A tensor that spans two blocks, between short ones.
CHUNKED: tuple[Shape, ...] = ((7,), (CHUNK + 37,), (3,))
_SMALL: tuple[Shape, ...] = ((5,), (2, 3), (), (33,), (1,), (2, 2, 1, 3), (8,))


def many_shapes(count: int) -> list[Shape]:
    return [(1 + 5 * index % 13,) for index in range(count)]


def tensors(draw: Draw, shapes: Sequence[Shape], dtype: torch.dtype, low: float, high: float) -> list[Array]:
    """All from one draw, which costs more than a small tensor does."""
    ends = np.cumsum([math.prod(shape) for shape in shapes])
    flat = tiled((int(ends[-1]),), lambda shape: draw.ordinary(shape, dtype, low, high))
    parts = zip(np.split(flat.data, ends[:-1]), shapes, strict=True)
    return [flat.like(part.reshape(shape), dtype) for part, shape in parts]


def pick_shapes(pick: Pick, weight: float) -> list[Shape]:
    """One tensor of any size, alone or among others. Each element costs `weight`."""
    others = pick.among("others", {"none": ["none"], "some": ["alike", "ragged", "empty"]})
    outer = pick.detail("outer", {"none": (), "2": (2,), "3": (3,), "2x2x2": (2, 2, 2)})
    size, count = pick.sizes(
        Dim("size", 1),
        Dim("tensors", 2, 131 if pick.kind in (None, Kind.LARGE) else 3),
        cost=lambda size, count: weight * (size + 250 * (count - 2)),
    )
    own = (*outer, size) if size <= 512 else (size,)
    place = pick.detail("longest", {"first": 0, "last": count - 1, "middle": count // 2})
    if others == "none":
        return [own]
    shapes = [_SMALL[(size + n) % len(_SMALL)] for n in range(count)]
    if others == "alike" and count * size <= 4096:
        shapes = [own] * count
    elif others == "empty":
        shapes[place - 1] = (0,) if size % 2 else (3, 0)
    shapes[place] = own
    return shapes
