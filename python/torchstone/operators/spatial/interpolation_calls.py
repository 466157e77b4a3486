"""`interpolate` in each mode, and the older operators that stand for one."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from torchstone.operators import (
    SAVES_TIME,
    Array,
    Call,
    Calls,
    Draw,
    Limitation,
    Operator,
    Shape,
    Traits,
    describe,
    dtypes,
)
from torchstone.operators.spatial.spatial_family import (
    PLANES,
    SAME_KERNEL,
    Options,
    Spatial,
    gradient_error,
    pick,
    random_ints,
    size_series,
)

INTERPOLATE, _ANTIALIASED = "nn.functional.interpolate", "_upsample_bilinear2d_aa"
_OLDER = ("nn.functional.upsample_nearest", "nn.functional.upsample_bilinear")
_FILTER_RANKS = {"linear": (1,), "bilinear": (2,), "bicubic": (2,), "trilinear": (3,)}
_PLANES = {1: (19,), 2: (5, 7), 3: (3, 5, 7)}
_ANTIALIASING = Limitation(
    ("typical", "values", "sizes", "arguments", "samples", "combinations"),
    "PyTorch's CPU lacks it, so a backend need not have it",
    part="antialiasing",
    only_in=dtypes.HALVES,
)
_UNSETTLED = Limitation(
    "combinations",
    "either neighbour is right, so the gradient is open",
    part="sizes at which float32 coordinates find other neighbours than exact ones",
)


def _supported(call: Call) -> Call | None:
    return None if call.kwargs.get("antialias") and _ANTIALIASING.covers(call.args[0].dtype) else call


def image(shape: Shape, dtype: torch.dtype, draw: Draw) -> Array:
    return draw.any_integers(shape, dtype) if dtype == torch.uint8 else draw.ordinary(shape, dtype)


def _nearby(plane: Shape, dtype: torch.dtype, style: Options) -> Shape:
    """In float32, whose gradients are tested too, long dimensions double: their coordinates stay exact."""
    near = (*(length - 1 for length in plane[:-1]), plane[-1] + 3)
    doubled = [2 * length - style.get("align_corners", False) for length in plane]
    options = zip(near, doubled, strict=True)
    return tuple(twice if dtype == torch.float32 and twice > 128 else size for size, twice in options)


class Interpolation(Spatial):
    def __init__(self, mode: str) -> None:
        super().__init__(*_FILTER_RANKS.get(mode, (2, 1, 3)))
        self.mode = mode

    def traits(self) -> Traits:
        error = None
        if self.mode == "area" or self.mode in _FILTER_RANKS:
            error = gradient_error("of_means" if self.mode == "area" else "of_interpolation")
        return Traits(keeps_format=self.mode != "area", gradient_error=error)

    def limitations(self, op: Operator) -> Iterator[Limitation]:
        if self.mode.startswith("nearest"):
            yield _UNSETTLED
        if op.name in _OLDER:
            yield Limitation(("sizes", "batched"), SAME_KERNEL)
            return
        yield from super().limitations(op)
        if len(self.ranks) > 1:
            yield Limitation("sizes", SAVES_TIME, part="each size in two of three ranks")
        if op.name == INTERPOLATE and self.ranks == (2,):
            yield _ANTIALIASING

    def styles(self, op: Operator, dtype: torch.dtype) -> dict[str, Options]:
        """The keywords that choose among the operator's kernels."""
        styles: dict[str, Options] = {"": {}}
        if op.name not in _OLDER and self.mode in _FILTER_RANKS:
            styles["-aligned"] = {"align_corners": True}
        if op.name == INTERPOLATE and self.ranks == (2,) and not _ANTIALIASING.covers(dtype):
            styles["-antialiased"] = {"antialias": True}
        return styles

    def call(self, op: Operator, label: str, x: Array, **options: Any) -> Call:
        if op.name == _ANTIALIASED:
            size, factor = options.get("size"), options.get("scale_factor")
            factors = [factor] * 2 if isinstance(factor, float) else factor
            return Call(label, x, size, options.get("align_corners", False), factors)
        return Call(label, x, **options) if op.name in _OLDER else Call(label, x, mode=self.mode, **options)

    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        for rank in self.ranks:
            x, factors = image((2, 3, *_PLANES[rank]), dtype, draw), (1.57, 1.73, 0.61)[-rank:]
            for name, style in self.styles(op, dtype).items():
                yield self.call(op, f"{rank}d-size{name}", x, size=(4, 3, 12)[-rank:], **style)
                yield self.call(op, f"{rank}d-factor{name}", x, scale_factor=factors, **style)

    def values(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        exponent = 12 if dtype == torch.float16 else 60
        for rank in self.ranks:
            x = image((2, 3, *PLANES[rank]), dtype, draw)
            if dtype == torch.uint8:
                inputs = {"black-and-white": x.with_values(255 * (x.data > 127))}
                inputs["white"] = x.with_values(np.full(x.shape, 255))
            else:
                inputs = {
                    "nan": draw.sprinkled(x, [math.nan], share=0.005),
                    "inf": draw.sprinkled(x, [math.inf, -math.inf], share=0.005),
                    "large-mean": x.with_values(x.data + 1000),
                    "magnitudes": draw.magnitudes(x.shape, dtype, -exponent, exponent),
                }
            row = image((1, 1, *(2,) * (rank - 1), 4099), dtype, draw)
            yield self.call(op, f"{rank}d-long-row", row, size=(*row.shape[2:-1], 3001))
            for label, x in inputs.items():
                for name, style in self.styles(op, dtype).items():
                    yield self.call(op, f"{rank}d-{label}{name}", x, size=(4, 14, 11)[-rank:], **style)

    def sizes(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        for rank in self.ranks:
            for label, shape in size_series(rank, dtype):
                if pick(self.ranks, label, dtype) == rank or label == "large-plane":
                    style = pick(list(self.styles(op, dtype).values()), label, dtype)
                    x, size = image(shape, dtype, draw), _nearby(shape[2:], dtype, style)
                    yield self.call(op, f"{rank}d-{label}", x, size=size, **style)

    def arguments(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        for rank in self.ranks:
            plane = (4, 6, 8)[-rank:]
            x = image((2, 3, *plane), dtype, draw)
            resizes: dict[str, Options] = {
                "same": {"size": plane},
                "width-only": {"size": (*plane[:-1], 11)},
                "first-only": {"size": (7, *plane[1:])},
                "to-one": {"size": (1,) * rank},
                **{f"x{factor}": {"scale_factor": factor} for factor in (0.25, 0.5, 1.5, 2.0, 3.0)},
            }
            if op.name == INTERPOLATE:
                resizes["recomputed"] = {"scale_factor": 1.7, "recompute_scale_factor": True}
            for name, style in self.styles(op, dtype).items():
                for label, resize in resizes.items():
                    yield self.call(op, f"{rank}d-{label}{name}", x, **resize, **style)
                point = image((2, 3, *(1,) * rank), dtype, draw)
                yield self.call(op, f"{rank}d-from-one{name}", point, size=(3,) * rank, **style)
                wide = image((1, 2, *plane[:-1], 101), dtype, draw)
                yield self.call(op, f"{rank}d-shrunk{name}", wide, size=(3,) * rank, **style)
                for index in range(4):
                    rng = draw.rng("geometry", rank, name, index)
                    old, new = (random_ints(rng, rank, 2, (60, 20, 8)[rank - 1]) for _ in range(2))
                    picture = image((1, 4, *old), dtype, draw)
                    yield self.call(op, f"{rank}d-geometry-{index}{name}", picture, size=new, **style)

    def errors(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        x, size = image((2, 3, *(4,) * self.rank), dtype, draw), (3,) * self.rank
        yield self.call(op, "no-size", x)
        yield self.call(op, "size-and-factor", x, size=size, scale_factor=2.0)
        yield self.call(op, "too-many-sizes", x, size=(*size, 3))
        yield self.call(op, "negative-size", x, size=(*size[1:], -1))
        yield self.call(op, "empty-plane", image((*x.shape[:-1], 0), dtype, draw), size=size)
        if self.mode != "area":
            yield self.call(op, "output-too-small", x, scale_factor=0.2)

    def batched(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        x = image((3, 2, *_PLANES[self.rank]), dtype, draw)
        yield self.call(op, "rows", x.as_batch(), size=(4, 8, 11)[-self.rank :])


# A mode that is new in a later torch has other rules, and gets none of these calls.
for _mode in ("nearest", "nearest-exact", "area", *_FILTER_RANKS):
    Interpolation(_mode).register(f"{INTERPOLATE}.{_mode}")
Interpolation("nearest").register("nn.functional.upsample_nearest")
Interpolation("bilinear").register("nn.functional.upsample_bilinear", _ANTIALIASED)
describe(Traits(adapt_sample=_supported), INTERPOLATE)
