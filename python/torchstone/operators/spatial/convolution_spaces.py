"""What a valid convolution, transposed convolution or `unfold` is."""

import math
from dataclasses import dataclass
from typing import Any

import torch

from torchstone.operators import Array, Call, Dim, Draw, Operator, Pick, Shape, dtypes, space, terms, tiled
from torchstone.operators.spatial.convolution_calls import NARROW_PLANES, Unfold
from torchstone.operators.spatial.geometry import OUTSIDE, Sliding, per_dim
from torchstone.operators.spatial.spatial_factors import (
    CHANNELS_LAST,
    Images,
    Minor,
    PerDim,
    loosely,
    perhaps,
    pick_per_dim,
    spans,
    spelled,
    without_defaults,
)

_SMALL_KERNELS: list[PerDim] = [2, 4, 5, (3, 1, 2), (1, 3, 1), (1, 1, 3), (1, 2, 3), (1, 3, 3), (3, 1, 1)]
#: By rank: those of speech encoders, of stems and patch embeddings, and of video models.
_LARGE_KERNELS: dict[int, list[PerDim]] = {
    1: [7, 8, 10, 11, 16, 31, 33, 128],
    2: [7, 8, 9, 11, 14, 16, (1, 7), (7, 1), (3, 17)],
    3: [(1, 7, 7), (3, 7, 7), (7, 1, 1), (2, 8, 8), (1, 2, 9)],
}
#: A transposed convolution spreads its input out, which makes the widest kernels too costly.
_MOST_SPREAD_TAPS = 64
#: Beyond these, even the smallest call is too costly.
_MOST_DILATED_TAPS, _MOST_FULL_SPAN = {1: 128, 2: 49, 3: 27}, 125
_STRIDES: list[PerDim] = [3, 4, 5, (1, 2, 2), (2, 1, 1), (1, 2, 1), (1, 1, 2), (2, 3, 2)]
_PADDINGS: list[PerDim] = [1, 2, 3, (0, 0, 1), (0, 1, 0), (1, 0, 2), (2, 1, 0)]
_DILATIONS: list[PerDim] = [2, 3, (1, 1, 2), (1, 2, 1), (2, 1, 4)]
#: Each product of a transposed convolution may be rounded, so in 16 bits a longer sum could lose one unseen.
_MOST_STORED_TERMS = 96
#: In some dtypes, the CPU calls a kernel for each group.
_GROUP_COST, _MOST_GROUPS = 20, 1025


@dataclass(frozen=True)
class ConvolutionWindow:
    kernel: Shape
    stride: Shape
    dilation: Shape
    #: As it is passed, and on both sides together.
    padding: Shape | str
    padded: Shape

    @property
    def taps(self) -> int:
        return math.prod(self.kernel)

    @property
    def reach(self) -> Shape:
        """What the window needs of the input, beyond the padding."""
        return tuple(a - b for a, b in zip(spans(self.kernel, self.dilation), self.padded, strict=True))

    @property
    def least(self) -> Shape:
        """The smallest plane in whose width some window meets the input: else the CPU's kernel may crash."""
        *others, width = self.reach
        kernel, stride, step, pad = self.kernel[-1], self.stride[-1], self.dilation[-1], self.padded[-1] // 2
        width = max(width, 1)
        while True:
            taps = Sliding(width, kernel, stride, pad, step, ceil_mode=False).taps()
            if self.padding == "same" or (taps != OUTSIDE).any():
                return (*others, width)
            width += 1

    def places(self, plane: Shape) -> int:
        return math.prod((n - r) // s + 1 for n, r, s in zip(plane, self.reach, self.stride, strict=True))

    def spread(self, plane: Shape) -> int:
        """The places of the transposed convolution, at most."""
        return math.prod(n * s + max(r, 0) for n, r, s in zip(plane, self.reach, self.stride, strict=True))

    @property
    def options(self) -> dict[str, Any]:
        given = {"stride": self.stride, "padding": self.padding, "dilation": self.dilation}
        return without_defaults(given, stride=1, padding=0, dilation=1)


def _window(
    pick: Pick, rank: int, *, is_main: bool, words: bool = False, spread: bool = False
) -> ConvolutionWindow:
    """Without `is_main`, the members are the same, and fewer classes of them are covered."""
    large = [
        x for x in _LARGE_KERNELS[rank] if not spread or math.prod(per_dim(x, rank)) <= _MOST_SPREAD_TAPS
    ]
    kernels = {"small": _SMALL_KERNELS, "large": large} if is_main else {"other": [*_SMALL_KERNELS, *large]}
    kernel = pick_per_dim(pick, "kernel", rank, {"3": [3], "1": [1], **kernels})
    stride = pick_per_dim(
        pick, "stride", rank, {"1": [1], "2": [2], "other": ["kernel", *_STRIDES]}, loose=not is_main
    )
    dilated = _DILATIONS if math.prod(kernel) <= _MOST_DILATED_TAPS[rank] else []
    dilation = pick_per_dim(pick, "dilation", rank, {"1": [1], "dilated": dilated}, loose=True)
    whole = tuple(span - 1 for span in spans(kernel, dilation))
    paddings: dict[str, list[PerDim | str]] = {
        "0": [0, "valid"] if words else [0],
        "centred": ["half", "same"] if words and stride == (1,) * rank else ["half"],
        "other": ["full", *_PADDINGS]
        if math.prod(spans(kernel, dilation)) <= _MOST_FULL_SPAN
        else [*_PADDINGS],
    }
    padding: Any = pick_per_dim(pick, "padding", rank, paddings, loose=True)
    if padding in ("half", "full"):
        padding = whole if padding == "full" else tuple(n // 2 for n in whole)
    padded = {"same": whole, "valid": (0,) * rank}.get(padding) or tuple(2 * n for n in padding)
    return ConvolutionWindow(kernel, kernel if stride == "kernel" else stride, dilation, padding, padded)


def pick_output_padding(pick: Pick, window: ConvolutionWindow) -> Shape:
    """It must be below the stride or the dilation."""
    most = [max(steps) - 1 for steps in zip(window.stride, window.dilation, strict=True)]
    amount = loosely(pick, "output_padding", {"0": ["0"], "some": ["most", "1", "last"]})
    if amount == "last":
        return (*(0 for _ in most[1:]), most[-1])
    return tuple(n if amount == "most" else min(n, int(amount)) for n in most)


def _thinned(x: Array, count: int, draw: Draw) -> Array:
    return x.with_values(
        x.data * tiled(x.shape, lambda shape: draw.mask(shape, _MOST_STORED_TERMS / count)).data
    )


def least_plane(window: ConvolutionWindow, dtype: torch.dtype, *, transposed: bool) -> Shape:
    """A transposed convolution's input is the other's output."""
    is_roomy = NARROW_PLANES.covers(dtype) and window.taps > 1
    sizes = spans(window.kernel, window.dilation) if is_roomy else (1,) * len(window.kernel)
    places = (*(1 for _ in sizes[1:]), 3 if is_roomy else 1)
    sizes = tuple(map(max, sizes, window.least))
    rows = zip(sizes, places, window.reach, window.stride, strict=True)
    if transposed:
        return tuple(max(count, 1 - (reach - size) // step) for size, count, reach, step in rows)
    return tuple(max(size, reach + (count - 1) * step) for size, count, reach, step in rows)


def _dims(rank: int, *, is_main: bool, depthwise: bool) -> tuple[Dim, Dim, Dim]:
    """The length, and the input and output channels of one group. A depthwise one has a group for each."""

    def covered(name: str, most: int = Dim.most) -> Dim:
        """An ordinary call can seldom afford more than 255."""
        return Dim(name, 1, most, usual=255)

    length = covered("length") if is_main else Minor("length")
    if depthwise:
        return length, covered("channels", _MOST_GROUPS), Minor("outputs", 1, 3, members=(2, 1))
    return length, covered("channels"), covered("outputs") if is_main and rank == 2 else Minor("outputs")


def _convolution(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    family: Any = op.family
    rank, transposed = family.rank, family.transposed
    groupings: dict[str, list[Any]] = {
        "1": [1],
        "depthwise": ["depthwise"],
        "several": [2, 3, 4, 8][: 6 - rank],
    }
    grouping = pick.among("groups", groupings)
    images = Images.picked(pick, rank)
    is_main = rank < 3 and not transposed
    window = _window(pick, rank, is_main=is_main, words=not transposed, spread=transposed)
    options = window.options
    if transposed:
        options |= without_defaults({"output_padding": pick_output_padding(pick, window)}, output_padding=0)
    least = least_plane(window, dtype, transposed=transposed)

    def groups_of(channels: int) -> tuple[int, int]:
        """Their number, and the inputs of each."""
        return (channels, 1) if grouping == "depthwise" else (int(grouping), channels)

    def cost(batch: int, plane: Shape, channels: int, outputs: int) -> float:
        groups, inputs = groups_of(channels)
        count, places = inputs * window.taps, window.spread(plane) if transposed else window.places(plane)
        products = places * (count / 4 + outputs * (3 + count / 48))
        return groups * (batch * (inputs * math.prod(plane) + products) + outputs * count + _GROUP_COST)

    length, *widths = _dims(rank, is_main=is_main, depthwise=grouping == "depthwise")
    batch, plane, channels, outputs = images.sizes(*widths, cost=cost, least=least, length=length)
    groups, inputs = groups_of(channels)
    count = inputs * window.taps
    x = terms(draw, images.shape_of(batch, groups * inputs, plane), dtype, count)
    if transposed and dtypes.compute_type(dtype) != dtype and count > _MOST_STORED_TERMS:
        x = _thinned(x, count, draw)
    filters = (groups * inputs, outputs) if transposed else (groups * outputs, inputs)
    weight = terms(draw, (*filters, *window.kernel), dtype, count)
    # A model in channels-last has such weights; a contiguous one may be given such an image.
    if images.form == CHANNELS_LAST and pick.choice("weight", ("alike", "apart")) == "alike":
        weight = images.held(weight)
    bias = [draw.integers(groups * outputs, dtype, -9, 9)] if perhaps(pick, "bias") else []
    options |= without_defaults({"groups": groups}, groups=1)
    return pick.call(images.held(x), weight, *bias, **spelled(pick, options))


_CORNERS = {"conv2d": 96, "conv1d": 28, "conv3d": 20, "conv_transpose2d": 20}
for _name in (f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3)):
    space(f"nn.functional.{_name}", values=("nan", "inf"), corners=_CORNERS.get(_name, 14))(_convolution)


@space(Unfold, values=("nan", "inf", "zero"))
def unfold(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    images, window = Images.picked(pick, 2), _window(pick, 2, is_main=False)
    shape = images.shape(
        lambda plane: window.places(plane) * window.taps, window.reach, channels=Minor("channels")
    )
    x = tiled(shape, lambda shape: draw.ordinary(shape, dtype))
    options = {"kernel_size": window.kernel} | window.options
    return pick.call(images.held(x), **spelled(pick, options, lists_of_one=False))
