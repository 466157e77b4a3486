"""What a valid call of sliding, adaptive or fractional pooling is."""

import math
from dataclasses import dataclass
from typing import Any

import torch

from torchstone.operators import Array, Call, Dim, Draw, Operator, Pick, Shape, array, dtypes, space, tiled
from torchstone.operators.spatial.pooling_calls import AdaptivePooling, FractionalPooling, SlidingPooling
from torchstone.operators.spatial.spatial_factors import (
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

_SMALL_KERNELS: list[PerDim] = [1, 4, (1, 2, 2), (1, 3, 3), (2, 1, 3), (1, 3, 1), (3, 1, 2), (2, 2, 3)]
_LARGE_KERNELS: dict[int, list[PerDim]] = {
    1: [5, 7, 8, 9, 16, 33],
    2: [5, 7, 8, 9, 13, (1, 17), (6, 2)],
    3: [(1, 7, 7), (5, 1, 2), (2, 5, 6), (1, 1, 9)],
}
_STRIDES: list[PerDim] = [2, 3, 5, (1, 2, 2), (1, 1, 2), (2, 3, 1)]
#: In a longer window, the bound on a mean's rounding would hide the loss of a term.
_MOST_DENSE_TERMS, _SPARSE_TERMS = 1024, 32
_VALUES = ("nan", "-inf", "inf")


@dataclass(frozen=True)
class Windows:
    """The arguments of sliding pooling. A `kernel` of None is as large as the plane."""

    kernel: Shape | None
    stride: Shape | None
    padding: str
    dilation: Shape
    ceil_mode: bool

    @classmethod
    def picked(cls, pick: Pick, rank: int, *, dilated: bool, ceiled: bool = True) -> "Windows":
        kernels: dict[str, list[Any]] = {
            "2": [2],
            "3": [3],
            "other": [*_SMALL_KERNELS, *_LARGE_KERNELS[rank]],
        }
        kernel = pick_per_dim(pick, "kernel", rank, kernels | {"plane": ["plane"]})
        if kernel == "plane":
            return cls(None, None, "0", (1,) * rank, ceiled and perhaps(pick, "ceil_mode"))
        stride = pick_per_dim(
            pick, "stride", rank, {"default": ["default"], "1": [1], "other": _STRIDES}, loose=rank != 2
        )
        padding = loosely(pick, "padding", {"0": ["0"], "some": ["half", "1", "first", "last"]})
        dilations: dict[str, list[PerDim]] = {"1": [1], "dilated": [2, 3, (2, 1, 3), (1, 2, 1)]}
        dilation = pick_per_dim(pick, "dilation", rank, dilations, loose=True) if dilated else (1,) * rank
        ceil_mode = ceiled and perhaps(pick, "ceil_mode")
        return cls(kernel, None if stride == "default" else stride, padding, dilation, ceil_mode)

    def _pads(self, kernel: Shape) -> Shape:
        padded = {"0": (), "first": (0,), "last": (len(kernel) - 1,)}.get(self.padding, range(len(kernel)))
        most = 1 if self.padding == "1" else max(kernel)
        return tuple(min(size // 2, most) if dim in padded else 0 for dim, size in enumerate(kernel))

    @property
    def least(self) -> Shape:
        """The smallest plane that has a window, and no window that steps over all of it."""
        if not self.kernel:
            return (1,)
        strides, pads = self.stride or self.kernel, self._pads(self.kernel)
        return tuple(
            max(span - 2 * pad - (stride - 1) * self.ceil_mode, step if pad else 1)
            for span, pad, stride, step in zip(
                spans(self.kernel, self.dilation), pads, strides, self.dilation, strict=True
            )
        )

    def arguments(self, plane: Shape) -> dict[str, Any]:
        kernel = self.kernel or plane
        given = {"stride": self.stride, "padding": self._pads(kernel), "dilation": self.dilation}
        given = without_defaults(given | {"ceil_mode": self.ceil_mode}, **_DEFAULTS)
        return {"kernel_size": kernel} | given

    def work(self, plane: Shape) -> float:
        """In the elements that all windows hold."""
        if not self.kernel:
            return 2 * math.prod(plane)
        places = math.prod(
            size / step + 1 for size, step in zip(plane, self.stride or self.kernel, strict=True)
        )
        return math.prod(plane) + places * (1 + math.prod(self.kernel) / 2)


_DEFAULTS = {"stride": None, "padding": 0, "dilation": 1, "ceil_mode": False}


def for_maxima(pick: Pick, shape: Shape, dtype: torch.dtype, draw: Draw) -> Array:
    """Negative values show padding that counts as 0, and close ones a comparison in a narrower type."""
    data = loosely(pick, "values", {"ordinary": ["ordinary"], "hard": ["negative", "ties", "close"]})
    if data == "ties":
        return tiled(shape, lambda shape: draw.integers(shape, dtype, -1, 1))
    if not dtype.is_floating_point:
        least, most = dtypes.range_of(dtype)
        ranges = {"negative": (least, -1 if least else 9), "close": (most - 99, most)}
        return draw.integers(shape, dtype, *ranges.get(data, (least, most)))
    if data == "close":
        return draw.ordinary(shape, dtype, 1, 1 + 64 * dtypes.format_of(dtype).eps)
    return draw.ordinary(shape, dtype, -4, -1 if data == "negative" else 4)


def for_means(pick: Pick, shape: Shape, dtype: torch.dtype, draw: Draw, terms: float) -> Array:
    """Positive terms stall a narrow accumulator. Of the terms of a long window, few are not zero."""
    low, high = (1, 4) if pick.detail("values", ("ordinary", "positive")) == "positive" else (-4, 4)
    scale = 1 if dtype.is_floating_point else 25
    x = tiled(shape, lambda shape: draw.ordinary(shape, dtype, scale * low, scale * high))
    if terms <= _MOST_DENSE_TERMS or low > 0 or not x.size:
        return x
    kept = draw.mask(shape, _SPARSE_TERMS / terms).data
    kept[..., [0, -1]] |= draw.mask((*shape[:-1], 2), min(_SPARSE_TERMS * shape[-1] / terms, 1) / 4).data
    kept.flat[[0, -1]] = True
    return x.with_values(64 * x.data * kept)


def _channels(rank: int) -> Dim:
    """In one dimension, pooling has no kernels of its own for channels-last."""
    return Minor("channels") if rank == 1 else Dim("channels", 1)


def _length(op: Operator, rank: int) -> Dim:
    is_main = rank == 1 or (rank == 2 and op.name != "nn.functional.adaptive_max_pool2d")
    return Dim("length", 1) if is_main else Minor("length", members=(2, 1, 3, 5, 7, 8, 12, 16, 17, 33))


def _pooled(op: Operator, pick: Pick, x: Array, options: dict[str, Any]) -> Call:
    family: Any = op.family
    return pick.call(
        x, **options, **({"return_indices": True} if family.is_max and perhaps(pick, "indices") else {})
    )


def sliding_pool(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    family: Any = op.family
    rank = family.rank
    images, windows = Images.picked(pick, rank), Windows.picked(pick, rank, dilated=family.is_max)
    least = windows.least
    if rank == 3 and not family.is_max:  # it alone wants the kernel to fit without the padding
        least = windows.kernel or least
    shape = images.shape(windows.work, least, length=_length(op, rank), channels=_channels(rank))
    options = windows.arguments(shape[-rank:])
    if family.is_max:
        x = for_maxima(pick, shape, dtype, draw)
    else:
        x = for_means(pick, shape, dtype, draw, math.prod(options["kernel_size"]))
        divisors: dict[str, list[Any]] = {"padded": ["padded"], "unpadded": ["unpadded"]}
        divisor = loosely(pick, "divisor", divisors | {"given": [1, 3, 7, -2] if rank > 1 else []})
        if divisor != "padded":
            options |= (
                {"count_include_pad": False} if divisor == "unpadded" else {"divisor_override": divisor}
            )
    return _pooled(op, pick, images.held(x), spelled(pick, options))


#: How many outputs a dimension gets, by its size. None keeps it.
OUTPUTS: dict[str, Any] = {
    "1": {"1": lambda dim, size: 1},
    "fixed": {str(count): lambda dim, size, count=count: count for count in (2, 3, 6, 7)},
    "fewer": {
        "half": lambda dim, size: max(size // 2, 1),
        "quarter": lambda dim, size: max(size // 4, 1),
        "two-thirds": lambda dim, size: 2 * size // 3 + 1,
        "one-less": lambda dim, size: max(size - 1, 1),
    },
    "other": {
        "same": lambda dim, size: size,
        "double": lambda dim, size: 2 * size,
        "more": lambda dim, size: size + size // 2 + 1,
        "keep-last": lambda dim, size: None if dim == -1 else 1,
        "keep-others": lambda dim, size: 1 if dim == -1 else None,
        "mixed": lambda dim, size: size + 2 if dim == -1 else size // 2 + 1,
    },
}


def adaptive_pool(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    family: Any = op.family
    rank = family.rank
    images, rule = Images.picked(pick, rank), pick.among("output", OUTPUTS)

    def counts(plane: Shape) -> Shape:
        return tuple(rule(dim, size) or size for dim, size in enumerate(plane, -rank))

    def work(plane: Shape) -> float:
        held = math.prod(size + count for size, count in zip(plane, counts(plane), strict=True))
        return math.prod(plane) + math.prod(counts(plane)) + (held if family.is_max else held / 8)

    shape = images.shape(work, length=_length(op, rank), channels=_channels(rank))
    plane = shape[-rank:]
    if family.is_max:
        x = for_maxima(pick, shape, dtype, draw)
    else:
        x = for_means(pick, shape, dtype, draw, math.prod(plane) / math.prod(counts(plane)))
    size = tuple(rule(dim, n) for dim, n in enumerate(plane, -rank)) if rank > 1 else counts(plane)
    return _pooled(op, pick, images.held(x), spelled(pick, {"output_size": size}, lists_of_one=False))


space(SlidingPooling, values=_VALUES)(sliding_pool)
space(AdaptivePooling, values=_VALUES)(adaptive_pool)
space("nn.functional.max_pool2d", "nn.functional.avg_pool2d", values=_VALUES, corners=24)(sliding_pool)
space("nn.functional.adaptive_avg_pool2d", values=_VALUES, corners=20)(adaptive_pool)


@space(FractionalPooling, values=_VALUES)
def fractional_pool(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    family: Any = op.family
    rank = family.rank
    images = Images.picked(pick, rank)
    kernel = pick_per_dim(pick, "kernel", rank, {"2": [2], "other": [1, 3, (1, 2, 3), (2, 4, 1)]})
    share = pick.among("share", {"half": [0.5], "other": [0.0, 0.3, 0.71, 1.0]})
    # Far along a plane, rounding in the dtype could move any window.
    length = Dim("length", 2, min(2 ** (dtypes.format_of(dtype).digits - 3) - 1, 4097))
    least = tuple(max(size + (rank == 3), 2) for size in kernel)
    shape = images.shape(lambda plane: math.prod(plane) * (2 + math.prod(kernel)), least, length=length)
    plane = shape[-rank:]
    counts = tuple(min(max(int(share * n), 1), n - low + 1) for n, low in zip(plane, least, strict=True))
    options = spelled(pick, {"kernel_size": kernel, "output_size": counts}, lists_of_one=False)
    if perhaps(pick, "ratio"):  # each must be below 1
        ratios = tuple(min(count + 0.5, size - 0.5) / size for count, size in zip(counts, plane, strict=True))
        options = {"kernel_size": options["kernel_size"], "output_ratio": ratios}
    x = images.held(for_maxima(pick, shape, dtype, draw))
    sixteenths = draw.indices((math.prod(shape[: -rank - 1]), shape[-rank - 1], rank), 16).data
    options["_random_samples"] = array(sixteenths / 16, dtype)
    return _pooled(op, pick, x, options)
