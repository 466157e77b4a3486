"""What a valid call of a kernel of upsampling, padding or grid sampling is."""

import math
from typing import Any

import numpy as np
import torch

from torchstone.operators import DENSE, Array, Call, Dim, Draw, Operator, Pick, Shape, dtypes, space
from torchstone.operators.spatial.grid_sample_calls import EXACT_STEP, MODES, PADDINGS
from torchstone.operators.spatial.padding_spaces import CROPPING_PADS, GROWING_PADS, limited_pads
from torchstone.operators.spatial.resampling_kernel_calls import (
    COARSE_CUBIC,
    GridSampleBackward,
    PaddingKernel,
    Upsampling,
)
from torchstone.operators.spatial.spatial_factors import Images, Minor, loosely, perhaps
from torchstone.operators.spatial.spatial_kernels import incoming, ordinary, thinned

#: For the last three dimensions. Far smaller ones exhaust the shared memory of CUDA's antialiasing.
_SCALES: dict[str, dict[str, tuple[float, ...]]] = {
    "whole": {"2": (2.0,) * 3, "3": (3.0,) * 3, "1x2x4": (1.0, 2.0, 4.0), "1": (1.0,) * 3},
    "other": {str(factor): (factor,) * 3 for factor in (1.5, 1.73, 2.6, 0.5, 0.61, 0.3)},
    "mixed": {"opposite": (1.3, 2.7, 0.8), "last": (1.0, 1.0, 1.57), "others": (0.7, 1.4, 1.0)},
}
_LENGTH = Minor("length", members=(2, 1, 3, 5, 7, 8, 12, 16, 17, 33, 65, 129))
_MASKS = {"both": [True, True], "input": [True, False], "grid": [False, True]}
_NEAR, _FAR = 1.25, 3.5
#: From here on, the CPU's 16-bit grid sampler overruns operands that are not contiguous.
_MOST_STRIDED = 2**13


def _length(family: Any) -> Dim:
    """The public operator's space has the lengths of a forward kernel."""
    return Dim("length", 1) if family.is_backward else _LENGTH


def _resize(size: int, factor: float, *, cropped: bool) -> tuple[int, float]:
    """A result's size, and a scale by which it covers no more than the input."""
    factor = max(factor, 1.3 / size) if size * factor < 1 else factor
    count = math.floor(size * factor)
    count = max(2 * count // 3, 1) if cropped else count
    return count, count / size if count in (size, 2 * size) else factor


@space(Upsampling, values=("nan",))
def upsample(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    family: Any = op.family
    rank, is_nearest = family.rank, family.mode.startswith("nearest")
    images, factors = Images.picked(pick, rank, unbatched=False), pick.among("scale", _SCALES)[-rank:]
    given = pick.among(
        "scales", {"none": ["none"], "given": ["all", "first", "last"], "cropped": ["cropped"]}
    )
    aligned = [] if is_nearest else [loosely(pick, "aligned", {"no": [False], "any": [True, False]})]
    growth = math.prod(max(factor, 1) for factor in factors)
    shape = images.shape(
        lambda plane: 2 * growth * math.prod(plane), length=_length(family), channels=Minor("channels")
    )
    resizes = [_resize(n, x, cropped=given == "cropped") for n, x in zip(shape[2:], factors, strict=True)]
    dims = {"none": (), "first": (0,), "last": (rank - 1,)}.get(given, range(rank))
    counts = [count for count, _ in resizes]
    scales = [scale if dim in dims else None for dim, (_, scale) in enumerate(resizes)]
    if counts[-1] == 1:  # kernels take other paths, so the name says it
        pick.note("out-width", "1")
    if not family.is_backward:
        return pick.call(images.held(ordinary(shape, dtype, draw)), counts, *aligned, *scales)
    taps = 4 if family.mode == "bicubic" else 2
    gradient = incoming((*shape[:2], *counts), dtype, draw, 1 if is_nearest else growth * taps**rank)
    return pick.call(images.held(gradient), counts, list(shape), *aligned, *scales)


@space(PaddingKernel, values=("nan", "inf"))
def pad(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    family: Any = op.family
    rank = family.rank
    images = Images.picked(pick, rank)
    growing = GROWING_PADS["even"] | GROWING_PADS["uneven"]
    rule = pick.among("pads", {"narrow": growing, "wide": GROWING_PADS["wide"], "cropping": CROPPING_PADS})

    def pads(plane: Shape) -> list[tuple[int, int]]:
        return [limited_pads(family.mode, size, rule(dim, size)) for dim, size in enumerate(plane[::-1])]

    def padded(plane: Shape) -> Shape:
        return tuple(size + sum(pair) for size, pair in zip(plane, pads(plane)[::-1], strict=True))

    shape = images.shape(
        lambda plane: math.prod(padded(plane)), length=_length(family), channels=Minor("channels")
    )
    plane, x = shape[-rank:], images.held(ordinary(shape, dtype, draw))
    flat = [width for pair in pads(plane) for width in pair]
    if not family.is_backward:
        return pick.call(x, flat)
    corner = math.prod(1 + max(*pair, 0) for pair in pads(plane)) if family.mode == "replicate" else 1
    gradient = incoming((*shape[:-rank], *padded(plane)), dtype, draw, corner / 4)
    return pick.call(images.held(gradient), x, flat)


def _grid(pick: Pick, shape: Shape, dtype: torch.dtype, draw: Draw) -> Array:
    """In 16 bits, odd sixteenths: their coordinates are exact, and seldom on an element."""
    is_half = dtype in dtypes.HALVES
    reach = _FAR if not is_half and perhaps(pick, "far") else _NEAR
    grid = draw.ordinary(shape, dtype, -reach, reach)
    if not is_half:
        return grid
    sixteenths = 2 * np.floor(grid.data / EXACT_STEP / 2) + 1
    return grid.with_values((sixteenths * EXACT_STEP).clip(EXACT_STEP - reach, reach - EXACT_STEP))


@space(GridSampleBackward)
def grid_sample_backward(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    family: Any = op.family
    rank = family.rank
    mode = pick.choice("mode", MODES if rank == 2 and not COARSE_CUBIC.covers(dtype) else MODES[:2])
    padding, mask = pick.choice("padding", PADDINGS), pick.choice("mask", _MASKS)
    aligned, images = pick.flag("aligned"), Images.picked(pick, rank, unbatched=False)
    taps, rows = {"nearest": 1, "bilinear": 2, "bicubic": 4}[mode] ** rank, pick.detail("rows", (2, 1, 3))
    exact = int(EXACT_STEP * 2 ** dtypes.format_of(dtype).digits / (1 + _NEAR))

    def cost(batch: int, plane: Shape, channels: int, count: int) -> float:
        return batch * (channels * math.prod(plane) + rows * count * (20 + taps * (2 + channels)))

    length = Minor("length", 1, min(exact, 65), members=(2, 1, 3, 5, 7, 16, 17, 32, 55))
    sizes = Minor("channels"), Dim("points", 1, usual=255)
    batch, plane, channels, count = images.sizes(*sizes, cost=cost, length=length)
    along = pick.detail("along", range(rank)[::-1])
    points = tuple((count, rows, 1)[(along - dim) % rank] for dim in range(rank))
    x = images.held(ordinary((batch, channels, *plane), dtype, draw))
    grid = _grid(pick, (batch, *points, rank), dtype, draw)
    gradient = ordinary((batch, channels, *points), dtype, draw)
    if dtype in dtypes.HALVES:  # both the points that meet in an element, and the channels, add up in 16 bits
        gradient = thinned(gradient, max(rows * count * taps / math.prod(plane) / 4, channels), 2, draw)
    operands = [images.held(gradient), x, grid]
    if dtype in dtypes.HALVES:
        operands = [y.laid_out(DENSE) if y.size >= _MOST_STRIDED else y for y in operands]
    return pick.call(*operands, MODES.index(mode), PADDINGS.index(padding), aligned, mask)
