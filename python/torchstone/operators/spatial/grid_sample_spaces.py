"""What a valid call of grid sampling is."""

import math
from typing import Any

import numpy as np
import torch

from torchstone.operators import DENSE, Array, Call, Dim, Draw, Operator, Pick, Shape, dtypes, space, tiled
from torchstone.operators.spatial.grid_sample_calls import (
    EXACT_STEP,
    MODES,
    PADDINGS,
    TRICUBIC,
    GridSample,
    styled_call,
)
from torchstone.operators.spatial.spatial_factors import Images, Minor, loosely

#: How far from the centre points lie, where the edges are at 1.
_NEAR, _FAR = 1.25, 3.5
#: In a longer plane, the rounding of float32 coordinates would blunt the bound.
_LONGEST = 4097
#: The CPU's 16-bit kernel reads and writes outside an operand with offsets from 2^15 on. A slice may take
#: four times its elements.
_MOST_STRIDED = 2**13


def _grid(pick: Pick, points: Shape, dtype: torch.dtype, draw: Draw) -> Array:
    """Scattered points; a warp, whose neighbours read neighbours; or eighths, which meet edges and ties."""
    kind = loosely(pick, "grid", {"near": ["scattered", "warp"], "hard": ["far", "eighths"]})
    shape, reach = (*points, len(points) - 1), _FAR if kind == "far" else _NEAR
    grid = draw.ordinary(shape, dtype, -reach, reach)
    data = grid.data
    if kind == "warp":
        axes = [(2 * np.arange(count) + 1) / count - 1 for count in points[1:]]
        data = np.stack(np.meshgrid(*axes, indexing="ij")[::-1], axis=-1) + data / 8
    if kind == "eighths":
        data = np.rint(8 * data) / 8
    elif dtype in dtypes.HALVES:  # odd sixteenths are exact, and never on an element
        data = (2 * np.floor(data / EXACT_STEP / 2) + 1) * EXACT_STEP
    return grid.with_values(data)


@space(GridSample, values=("nan",), corners=16)
def grid_sample(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    family: Any = op.family
    rank = pick.choice("rank", family.ranks)
    mode = pick.choice("mode", MODES if rank == 2 or TRICUBIC else MODES[:2])
    style = (mode, pick.choice("padding", PADDINGS), pick.flag("aligned"))
    images, rows = Images.picked(pick, rank, unbatched=False), pick.detail("rows", (2, 1, 3, 5))
    taps = {"nearest": 1, "bilinear": 2, "bicubic": 4}[mode] ** rank
    # Beyond this length, 16-bit coordinates are not exact.
    exact = int(EXACT_STEP * 2 ** dtypes.format_of(dtype).digits / (1 + _NEAR))

    def cost(batch: int, plane: Shape, channels: int, count: int) -> float:
        return batch * (channels * math.prod(plane) + rows * count * (20 + 2 * taps + channels * (2 + taps)))

    length = Minor("length", 1, min(exact, _LONGEST), members=(2, 1, 3, 5, 7, 16, 17, 32, 55))
    batch, plane, channels, count = images.sizes(Minor("channels"), Dim("points"), cost=cost, length=length)
    along = pick.detail("along", range(rank)[::-1])
    points = tuple((count, rows, 1)[(along - dim) % rank] for dim in range(rank))
    x = images.held(tiled((batch, channels, *plane), lambda shape: draw.ordinary(shape, dtype)))
    grid = _grid(pick, (batch, *points), dtype, draw)
    if rank == 2 and dtype in dtypes.HALVES:
        x, grid = (y.laid_out(DENSE) if y.size >= _MOST_STRIDED else y for y in (x, grid))
    return styled_call(op, "", x, grid, style)
