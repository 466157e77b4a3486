"""What a valid call of a kernel of pooling or unpooling is."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from torchstone.operators import (
    DENSE,
    Array,
    Call,
    Data,
    Dim,
    Draw,
    Operator,
    Pick,
    Shape,
    array,
    dtypes,
    space,
)
from torchstone.operators.spatial.geometry import OUTSIDE, adaptive, flattened, sliding, taps_of
from torchstone.operators.spatial.pooling_kernel_calls import (
    WITHOUT_INDICES,
    AdaptiveKernel,
    FractionalKernel,
    SlidingKernel,
    UnpoolingKernel,
)
from torchstone.operators.spatial.pooling_spaces import OUTPUTS, Windows, for_maxima, for_means
from torchstone.operators.spatial.spatial_factors import (
    Images,
    Minor,
    loosely,
    perhaps,
    pick_per_dim,
    shortest,
)
from torchstone.operators.spatial.spatial_kernels import incoming, ordinary

_VALUES = ("nan", "inf")
_LENGTH = Minor("length", members=(2, 1, 3, 5, 7, 8, 12, 16, 17, 33, 65))
_CHANNELS = Minor("channels", members=(2, 1, 3, 4, 5, 8, 16, 17, 33, 65))


def _channels(family: Any) -> Dim:
    """The public operator's space has the channels of a forward kernel."""
    return Dim("channels", 1) if family.is_backward else _CHANNELS


def _indices(planes: Shape, taps: Data, draw: Draw) -> Array:
    """Any position in each window."""
    scores = draw.rng("indices", planes).random((*planes, *taps.shape)) - (taps == OUTSIDE)
    chosen = np.take_along_axis(np.broadcast_to(taps, scores.shape), scores.argmax(-1)[..., None], -1)
    return array(chosen[..., 0], torch.int64).laid_out(DENSE)


def _overlap(taps: Data, plane: Shape) -> float:
    """How many windows hold an element, on average."""
    return np.count_nonzero(taps != OUTSIDE) / math.prod(plane)


def _geometry(windows: Windows, plane: Shape) -> tuple[Any, ...]:
    """The kernel, stride, padding and dilation."""
    given, rank = windows.arguments(plane), len(plane)
    return given["kernel_size"], windows.stride or (), given.get("padding", (0,) * rank), windows.dilation


@space(SlidingKernel, values=_VALUES)
def sliding_pool(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    family: Any = op.family
    rank = family.rank
    images, windows = Images.picked(pick, rank), Windows.picked(pick, rank, dilated=family.is_max)
    least = windows.least
    if rank == 3 and not family.is_max:  # it alone wants the kernel to fit without the padding
        least = windows.kernel or least
    shape = images.shape(windows.work, least, length=_LENGTH, channels=_channels(family))
    planes, plane = shape[:-rank], shape[-rank:]
    geometry, is_short = _geometry(windows, plane), perhaps(pick, "lists-of-one")
    lists = [list(shortest(x) if is_short else x) for x in geometry]
    if not family.is_backward:
        return pick.call(images.held(for_maxima(pick, shape, dtype, draw)), *lists, windows.ceil_mode)
    arguments: list[Any] = [*geometry, windows.ceil_mode]
    taps = taps_of(sliding(plane, *arguments))
    count = _overlap(taps, plane) / (4 if family.is_max else 1)
    gradient, x = incoming((*planes, *taps.shape[:-1]), dtype, draw, count), ordinary(shape, dtype, draw)
    if family.info.overload == WITHOUT_INDICES:  # repeated elements would all be ties
        x = array(x.data, dtype)
        return pick.call(images.held(gradient), images.held(x), *lists, windows.ceil_mode)
    if family.is_max:
        rest = [lists[3], windows.ceil_mode, images.held(_indices(planes, taps, draw))]
    else:
        divisor = loosely(
            pick, "divisor", {"padded": ["padded"], "not": ["unpadded"], "given": [1, 3, 7, -2]}
        )
        rest = [windows.ceil_mode, divisor != "unpadded", None if isinstance(divisor, str) else divisor]
    return pick.call(images.held(gradient), images.held(x), *lists[:3], *rest)


@space(AdaptiveKernel, values=_VALUES)
def adaptive_pool(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    family: Any = op.family
    rank = family.rank
    rules = {"fixed": OUTPUTS["1"] | OUTPUTS["fixed"], "fewer": OUTPUTS["fewer"], "other": OUTPUTS["other"]}
    images, rule = Images.picked(pick, rank), pick.among("output", rules)

    def counts(plane: Shape) -> list[int]:
        return [rule(dim, size) or size for dim, size in enumerate(plane, -rank)]

    def work(plane: Shape) -> float:
        return math.prod(size + count for size, count in zip(plane, counts(plane), strict=True))

    shape = images.shape(work, length=replace(_LENGTH, most=1025), channels=_channels(family))
    planes, plane = shape[:-rank], shape[-rank:]
    if not family.is_backward:
        terms = math.prod(plane) / math.prod(counts(plane))
        x = (
            for_maxima(pick, shape, dtype, draw)
            if family.is_max
            else for_means(pick, shape, dtype, draw, terms)
        )
        return pick.call(images.held(x), counts(plane))
    taps = taps_of(adaptive(plane, counts(plane)))
    gradient = incoming((*planes, *counts(plane)), dtype, draw, _overlap(taps, plane))
    indices = [_indices(planes, taps, draw)] if family.is_max else []
    return pick.call(images.held(gradient), images.held(ordinary(shape, dtype, draw)), *indices)


@space(FractionalKernel, values=_VALUES)
def fractional_pool(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    family: Any = op.family
    rank = family.rank
    images = Images.picked(pick, rank)
    kernel = pick_per_dim(pick, "kernel", rank, {"2": [2], "other": [1, 3, (1, 2, 3), (2, 4, 1)]})
    share = pick.among("share", {"half": [0.5], "other": [0.0, 0.3, 0.71, 1.0]})
    # Far along a plane, rounding in the dtype could move any window.
    length = replace(_LENGTH, least=2, most=min(2 ** (dtypes.format_of(dtype).digits - 3) - 1, 4097))
    least = tuple(max(size + (rank == 3), 2) for size in kernel)
    shape = images.shape(
        lambda plane: math.prod(plane) * (2 + math.prod(kernel)),
        least,
        length=length,
        channels=_channels(family),
    )
    planes, plane = shape[:-rank], shape[-rank:]
    counts = [min(max(int(share * n), 1), n - low + 1) for n, low in zip(plane, least, strict=True)]
    if not family.is_backward:
        x = images.held(for_maxima(pick, shape, dtype, draw))
        sixteenths = draw.indices((math.prod(planes[:-1]), planes[-1], rank), 16).data
        return pick.call(x, list(kernel), counts, array(sixteenths / 16, dtype))
    gradient, x = ordinary((*planes, *counts), dtype, draw), ordinary(shape, dtype, draw)
    indices = _indices(planes, taps_of(adaptive(plane, counts)), draw)
    return pick.call(images.held(gradient), images.held(x), list(kernel), counts, indices)


@space(UnpoolingKernel, values=("nan", "zero"))
def unpool(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    """Where windows overlap, equal indices have equal values, as they do after pooling."""
    family: Any = op.family
    rank = family.rank
    images, windows = Images.picked(pick, rank), Windows.picked(pick, rank, dilated=False, ceiled=False)
    shape = images.shape(
        lambda plane: 2 * windows.work(plane), windows.least, length=_LENGTH, channels=_channels(family)
    )
    plane, source = shape[-rank:], ordinary(shape, dtype, draw)
    kernel, stride, padding, _ = _geometry(windows, plane)
    indices = _indices(shape[:-rank], taps_of(sliding(plane, kernel, stride, padding)), draw).data
    values = np.take_along_axis(flattened(source.data, rank), flattened(indices, rank), -1)
    operands = source.like(values.reshape(indices.shape), dtype), array(indices, torch.int64)
    geometry = [list(stride or kernel), list(padding)] if rank == 3 else []
    return pick.call(*map(images.held, operands), list(plane), *geometry)
