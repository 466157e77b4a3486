"""What a valid call of unpooling, or of max pooling's backward, is."""

import math
from typing import Any

import numpy as np
import torch

from torchstone.operators import Call, Draw, Operator, Pick, Shape, space, tiled
from torchstone.operators.spatial.geometry import flattened, sliding
from torchstone.operators.spatial.pooling_spaces import Windows
from torchstone.operators.spatial.spatial_factors import Images, Minor, loosely, spelled
from torchstone.operators.spatial.unpooling_calls import (
    MaxPoolBackward,
    Unpooling,
    backward_call,
    pooled_indices,
)


def _trimmed(plane: Shape, geometry: dict[str, Any]) -> Shape:
    """The plane that unpooling gives by default: without what no window reaches, or the padding's share."""
    return tuple((w.count - 1) * w.stride + w.kernel - 2 * w.padding for w in sliding(plane, **geometry))


@space(Unpooling, values=("nan", "inf", "zero"))
def unpool(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    """Where windows overlap, equal indices have equal values, as they do after pooling."""
    family: Any = op.family
    rank = family.rank
    images, windows = Images.picked(pick, rank), Windows.picked(pick, rank, dilated=False, ceiled=False)
    least = np.add(
        windows.least, windows.stride or windows.kernel or 0
    ).tolist()  # none is trimmed to nothing
    is_twin = op.full_name != op.name  # it differs only in OpInfo's samples
    shape = images.shape(
        lambda plane: 2 * windows.work(plane),
        least,
        length=Minor("length") if is_twin else None,
        channels=Minor("channels") if is_twin else None,
    )
    geometry = windows.arguments(shape[-rank:])
    given = loosely(pick, "output_size", {"default": ["default"], "given": ["plane", "shape"]})
    if given == "default":
        shape = (*shape[:-rank], *_trimmed(shape[-rank:], geometry))
    indices = pooled_indices(shape, rank, draw, **geometry)
    source = tiled(shape, lambda shape: draw.ordinary(shape, dtype))
    values = np.take_along_axis(flattened(source.data, rank), flattened(indices.data, rank), -1)
    options = spelled(pick, geometry, lists_of_one=False)
    if given != "default":
        options["output_size"] = shape if given == "shape" and len(shape) == rank + 2 else shape[-rank:]
    x = source.like(values.reshape(indices.shape), dtype)
    return pick.call(images.held(x), images.held(indices), **options)


@space(MaxPoolBackward, values=("nan", "inf"))
def max_pool_backward(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    images, windows = Images.picked(pick, 2), Windows.picked(pick, 2, dilated=True)
    shape = images.shape(lambda plane: 2 * windows.work(plane) + math.prod(plane), windows.least)
    x, geometry = tiled(shape, lambda shape: draw.ordinary(shape, dtype)), windows.arguments(shape[-2:])
    overlaps = windows.stride is not None or "dilation" in geometry
    gradient, x, *arguments, indices = backward_call("", x, draw, **geometry, overlaps=overlaps).args
    return pick.call(images.held(gradient), images.held(x), *arguments, images.held(indices))
