"""What a valid call of a convolution kernel, of `im2col` or of `col2im` is."""

import math
from typing import Any

import torch

from torchstone.operators import (
    DENSE,
    Array,
    Call,
    Dim,
    Draw,
    Operator,
    Pick,
    Shape,
    dtypes,
    space,
    terms,
    tiled,
)
from torchstone.operators.spatial.convolution_kernel_calls import (
    SIGNATURES,
    SLOW_BACKWARD,
    ColumnKernel,
    ConvolutionKernel,
)
from torchstone.operators.spatial.convolution_spaces import (
    ConvolutionWindow,
    least_plane,
    pick_output_padding,
)
from torchstone.operators.spatial.spatial_factors import (
    CHANNELS_LAST,
    Images,
    Minor,
    PerDim,
    perhaps,
    pick_per_dim,
    shortest,
    spans,
)
from torchstone.operators.spatial.spatial_kernels import ordinary, thinned

_KERNELS: list[PerDim] = [2, (1, 5, 5), (1, 4, 4), (3, 1, 2), (1, 3, 1), (1, 2, 3), (2, 1, 7)]
_STRIDES: list[PerDim] = [3, (1, 2, 1), (1, 1, 2), (2, 3, 2)]
_PADDINGS: list[PerDim] = [1, (0, 0, 1), (1, 0, 2), (2, 1, 0)]
_DILATIONS: list[PerDim] = [2, (1, 1, 2), (1, 2, 1), (2, 1, 3)]
#: Which of the gradients of the input, the weight and the bias are wanted.
_MASKS = {"all": ["111"], "one": ["100", "010", "001"], "two": ["110", "101", "011"]}
#: In 16 bits, parts of a sum may be stored, so a longer one could lose a term unseen.
_MOST_STORED_TERMS = 48
_GROUP_COST, _MOST_GROUPS = 20, 1025


def _window(pick: Pick, rank: int, *, dilated: bool) -> ConvolutionWindow:
    kernel = pick_per_dim(pick, "kernel", rank, {"3": [3], "1": [1], "other": _KERNELS})
    stride = pick_per_dim(pick, "stride", rank, {"1": [1], "2": [2], "other": _STRIDES}, loose=True)
    dilations: dict[str, list[PerDim]] = {"1": [1], "dilated": _DILATIONS if dilated else []}
    dilation = pick_per_dim(pick, "dilation", rank, dilations, loose=True)
    padding = pick_per_dim(
        pick, "padding", rank, {"0": [0], "half": ["half"], "other": _PADDINGS}, loose=True
    )
    if padding == "half":
        padding = tuple(span // 2 for span in spans(kernel, dilation))
    return ConvolutionWindow(kernel, stride, dilation, padding, tuple(2 * n for n in padding))


def _result_plane(window: ConvolutionWindow, plane: Shape, extra: Shape | None = None) -> Shape:
    """With an `extra`, that of the transposed convolution."""
    rows = zip(plane, window.reach, window.stride, strict=True)
    if extra is None:
        return tuple((size - reach) // step + 1 for size, reach, step in rows)
    return tuple((size - 1) * step + reach + n for (size, reach, step), n in zip(rows, extra, strict=True))


def _grouping(pick: Pick, name: str) -> int | str:
    if "groups" not in SIGNATURES[name]:
        return "depthwise" if "depthwise" in name else 1
    groupings: dict[str, list[int | str]] = {"1": [1], "depthwise": ["depthwise"], "several": [2, 3, 4]}
    return pick.among("groups", groupings)


@space(ConvolutionKernel, values=("nan",))
def convolution(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    family: Any = op.family
    name, signature = family.info.overload, SIGNATURES[family.info.overload]
    rank = family.rank or pick.choice("rank", (2, 1, 3))
    transposed = pick.flag("transposed") if "transposed" in signature else "output_padding" in signature
    mask = [sign == "1" for sign in pick.among("mask", _MASKS)] if family.is_backward else []
    grouping, images = _grouping(pick, name), Images.picked(pick, rank, unbatched=False)
    window = _window(pick, rank, dilated="dilation" in signature)
    extra = pick_output_padding(pick, window) if transposed else None

    def groups_of(channels: int) -> tuple[int, int]:
        """Their number, and the inputs of each."""
        return (channels, 1) if grouping == "depthwise" else (int(grouping), channels)

    def cost(batch: int, plane: Shape, channels: int, outputs: int) -> float:
        groups, inputs = groups_of(channels)
        count, places = inputs * window.taps, window.spread(plane) if transposed else window.places(plane)
        products = places * (count / 4 + outputs * (3 + count / 48))
        return groups * (batch * (inputs * math.prod(plane) + products) + outputs * count + _GROUP_COST)

    batch, plane, channels, outputs = images.sizes(
        Dim("channels", 1, _MOST_GROUPS, usual=64),
        Minor("outputs", 1, 3, members=(2, 1)) if grouping == "depthwise" else Minor("outputs"),
        cost=cost,
        least=least_plane(window, dtype, transposed=transposed),
        length=Minor("length"),
        least_batch=1 if family.rank else 0,
    )
    groups, inputs = groups_of(channels)
    result = (batch, groups * outputs, *_result_plane(window, plane, extra))
    count = inputs * window.taps
    if family.is_backward:
        count = max(outputs * window.taps, batch * math.prod(plane if transposed else result[2:]))
    is_whole = pick.detail("values", ("ordinary", "whole")) == "whole"

    def operand(shape: Shape, *, thin: bool = False) -> Array:
        x = tiled(shape, lambda shape: draw.integers(shape, dtype, -2, 2))
        x = x if is_whole else terms(draw, shape, dtype, count)
        return thinned(x, count, _MOST_STORED_TERMS, draw) if thin and dtype in dtypes.HALVES else x

    x = operand((batch, groups * inputs, *plane), thin=transposed and not family.is_backward)
    weight = operand(
        (*((groups * inputs, outputs) if transposed else (groups * outputs, inputs)), *window.kernel)
    )
    if name == SLOW_BACKWARD:
        x, weight = (images.held(y.laid_out(DENSE)) for y in (x, weight))
    elif images.form == CHANNELS_LAST and pick.detail("weight", ("alike", "apart")) == "alike":
        weight = images.held(weight)
    has_bias, is_short = perhaps(pick, "bias"), not family.rank and perhaps(pick, "lists-of-one")
    lists: dict[str, Any] = vars(window) | {"output_padding": extra or (0,) * rank}
    arguments = {key: list(shortest(value) if is_short else value) for key, value in lists.items()} | {
        "bias": draw.integers(groups * outputs, dtype, -9, 9) if has_bias else None,
        "bias_sizes": [groups * outputs] if has_bias or any(mask[2:]) else None,
        "transposed": transposed,
        "groups": groups,
        "mask": mask,
    }
    gradient = [images.held(operand(result, thin=True))] if family.is_backward else []
    return pick.call(*gradient, images.held(x), weight, *(arguments[key] for key in signature))


@space(ColumnKernel, values=("nan", "inf"))
def columns(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    images, window = Images.picked(pick, 2), _window(pick, 2, dilated=True)
    shape = images.shape(
        lambda plane: window.places(plane) * window.taps,
        window.reach,
        length=Dim("length", 1, usual=255),
        channels=Minor("channels"),
    )
    geometry = [list(x) for x in (window.kernel, window.dilation, window.padding, window.stride)]
    if op.name == "aten.im2col":
        return pick.call(images.held(ordinary(shape, dtype, draw)), *geometry)
    x = ordinary((*shape[:-3], shape[-3] * window.taps, window.places(shape[-2:])), dtype, draw)
    if pick.detail("values", ("ordinary", "whole")) == "whole":
        x = x.with_values(x.data.round())
    return pick.call(x, list(shape[-2:]), *geometry)
