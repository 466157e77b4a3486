"""What a valid call of padding is."""

import math
from collections.abc import Callable
from typing import Any

import torch

from torchstone.operators import Call, Draw, Operator, Pick, Shape, dtypes, space, tiled
from torchstone.operators.spatial.padding_calls import CROPPING, NATIVE, Padding
from torchstone.operators.spatial.spatial_factors import Images, Minor, loosely

#: The pads before and after a dimension, by its place from the end and its size. Each mode then limits them.
_Rule = Callable[[int, int], tuple[int, int]]
GROWING_PADS: dict[str, dict[str, _Rule]] = {
    "even": {str(width): lambda dim, size, n=width: (n, n) for width in (1, 2, 3)},  # type: ignore[misc]
    "uneven": {
        "after": lambda dim, size: (0, 1),
        "before": lambda dim, size: (3, 0),
        "mixed": lambda dim, size: ((2, 1), (0, 3), (1, 2))[dim % 3],
        "to-8": lambda dim, size: (0, -size % 8),
        "none": lambda dim, size: (0, 0),
    },
    "wide": {
        "size": lambda dim, size: (size, size) if dim == 0 else (1, 1),
        "size-before": lambda dim, size: (size, 0),
        "past-size": lambda dim, size: (1, size + 2),
    },
}
CROPPING_PADS: dict[str, _Rule] = {
    "crop": lambda dim, size: (-1, -1),
    "crop-before": lambda dim, size: (-2, 1 + dim),
    "crop-after": lambda dim, size: (2, -1),
    "crop-half": lambda dim, size: (0, -(size // 2)),
}


def limited_pads(mode: str, size: int, pads: tuple[int, int]) -> tuple[int, int]:
    """Cropping leaves an element. A reflection is shorter than what remains, and a wrap no longer."""
    before = max(pads[0], 1 - size)
    after = max(pads[1], 1 - size - min(before, 0))
    kept = size + min(before, 0) + min(after, 0)
    most = {"reflect": kept - 1, "circular": kept}.get(mode, max(pads))
    return min(before, max(most, 0)), min(after, max(most, 0))


def _fill(pick: Pick, op: Operator, dtype: torch.dtype) -> list[Any]:
    values: list[Any] = [1, True] if dtype == torch.bool else [5, 127, True]
    if dtypes.is_inexact(dtype):
        values += [-1.3, -0.0, *[-math.inf] * (dtype not in dtypes.WITHOUT_INFINITY), math.nan, "lowest"]
    elif dtype.is_signed:
        values += [-1, -100]
    value = loosely(pick, "fill", {"default": ["default"], "given": values})
    if value == "default":
        return []
    if value == "lowest":
        value = -dtypes.format_of(dtype).max
    return [value] if op.name == NATIVE else ["constant", value]


@space(Padding, values=("nan", "zero"))
def pad(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    family: Any = op.family
    mode, rank = family.mode, pick.choice("rank", (2, 1, 3))
    images = Images.picked(pick, rank)
    rule = pick.among(
        "pads", ({} if op.full_name == CROPPING else GROWING_PADS) | {"cropping": CROPPING_PADS}
    )
    # A constant also pads fewer dimensions than the plane has, and those before it.
    others = ["last", "first", *(["short", "channels", "every"] if mode == "constant" else [])]
    which = loosely(pick, "dims", {"plane": ["plane"], "other": others})

    def pads(shape: Shape) -> list[tuple[int, int]]:
        count = {"short": 1, "channels": rank + 1, "every": len(shape)}.get(which, rank)
        only = {"last": 0, "first": rank - 1, "channels": rank}.get(which)
        sizes = shape[::-1][:count]
        return [
            limited_pads(mode, size, rule(dim, size)) if size and only in (None, dim) else (0, 0)
            for dim, size in enumerate(sizes)
        ]

    def cost(batch: int, plane: Shape, channels: int) -> float:
        shape = images.shape_of(batch, channels, plane)
        growth = math.prod(
            max(1 + sum(pair) / size, 1) for pair, size in zip(pads(shape), shape[::-1], strict=False)
        )
        return math.prod(shape) * (1 + growth) / 2

    batch, plane, channels = images.sizes(Minor("channels"), cost=cost)
    shape = images.shape_of(batch, channels, plane)
    is_whole = not dtypes.is_inexact(dtype) and dtype != torch.bool
    x = tiled(shape, lambda shape: (draw.any_integers if is_whole else draw.ordinary)(shape, dtype))
    flat = tuple(width for pair in pads(shape) for width in pair)
    return pick.call(images.held(x), flat, *(_fill(pick, op, dtype) if mode == "constant" else [mode]))
