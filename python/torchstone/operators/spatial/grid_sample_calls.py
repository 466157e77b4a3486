"""`grid_sample`, and the native operators behind it."""

import itertools
import math
from collections.abc import Iterator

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
    array,
    describe,
    dtypes,
    sizes,
)
from torchstone.operators.spatial.spatial_family import (
    SAME_KERNEL,
    Spatial,
    gradient_error,
    pick,
    size_series,
)

#: In the order of the numbers that the native operators take.
MODES = ("bilinear", "nearest", "bicubic")
PADDINGS = ("zeros", "border", "reflection")
#: With a grid of multiples of this and a small plane, coordinates are exact even in 16 bits.
EXACT_STEP = 1 / 16

_FUNCTIONAL = "nn.functional.grid_sample"
_PLANES = {2: (5, 7), 3: (3, 5, 7)}
#: Whether this release has `bicubic` for volumes, as 2.16 does. Earlier ones refuse it.
TRICUBIC = "tricubic" in (torch.nn.functional.grid_sample.__doc__ or "")

_COARSE = "16-bit coordinates round too coarsely for a tight bound"
_INEXACT = Limitation(("typical", "sizes"), _COARSE, part="grids other than 16ths", only_in=dtypes.HALVES)
_LARGE_PLANES = Limitation("sizes", _COARSE, part="planes of 2^15 elements or more", only_in=dtypes.HALVES)
_LARGE_IMAGES = Limitation("samples", _COARSE, part="all but 16 × 16 of large images", only_in=dtypes.HALVES)
_FAR_REFLECTIONS = Limitation("values", _COARSE, part="points reflected many times", only_in=dtypes.HALVES)
_LARGE_GRID = Limitation("sizes", SAVES_TIME, part="grids above 1025 points", except_in=[torch.float32])
_WIDE_PLANES = Limitation(
    "combinations", _COARSE, part="planes wider than 7 in bfloat16, and 56 in float16", only_in=dtypes.HALVES
)
_LARGE_VIEWS = Limitation(
    "combinations",
    "the CPU's kernel computes offsets in 16 bits, and so reads and writes outside them",
    part="images and grids of 8192 elements or more that are not contiguous",
    only_in=dtypes.HALVES,
)

#: A mode, a padding and whether corners align.
Style = tuple[str, str, bool]


def _cropped_volume(call: Call) -> Call:
    """Some of OpInfo's volumes have millions of elements. Of those, two channels of one sample will do."""
    x, grid, *options = call.args
    if x.size < 2**14:
        return call
    x, grid = x.with_values(x.data[:1, :2].copy()), grid.with_values(grid.data[:1, :4].copy())
    return Call(call.label, x, grid, *options)


def _cropped_image(call: Call) -> Call:
    """A 16-bit grid cannot tell the elements of OpInfo's largest images apart, so it gets a part of each."""
    x, grid, *options = call.args
    if x.size < 2**14 or not _LARGE_IMAGES.covers(x.dtype):
        return call
    return Call(call.label, x.with_values(x.data[..., :16, :16].copy()), grid, *options)


def _styles(rank: int, *, tricubic: bool = False) -> list[Style]:
    return list(itertools.product(MODES if rank == 2 or tricubic else MODES[:2], PADDINGS, (False, True)))


def styled_call(op: Operator, label: str, x: Array, grid: Array, style: Style) -> Call:
    mode, padding, aligned = style
    if op.name == _FUNCTIONAL:
        return Call(label, x, grid, mode=mode, padding_mode=padding, align_corners=aligned)
    return Call(label, x, grid, MODES.index(mode), PADDINGS.index(padding), aligned)


def _name(rank: int, style: Style) -> str:
    return f"{rank}d-{style[0]}-{style[1]}{'-aligned' if style[2] else ''}"


def _grid(points: Shape, dtype: torch.dtype, draw: Draw) -> Array:
    """Points in the plane and a little outside. In 16 bits they are exact, and never on an element."""
    shape = (*points, len(points) - 1)
    if _INEXACT.covers(dtype):
        steps = draw.integers(shape, dtype, -10, 9)
        return steps.with_values((2 * steps.data + 1) * EXACT_STEP)
    return draw.ordinary(shape, dtype, -1.3, 1.3)


def _operands(rank: int, dtype: torch.dtype, draw: Draw) -> tuple[Array, Array]:
    return draw.ordinary((2, 3, *_PLANES[rank]), dtype), _grid((2, *(2, 3, 5)[-rank:]), dtype, draw)


class GridSample(Spatial):
    def traits(self) -> Traits:
        return Traits(gradient_error=gradient_error("of_grid_sampling"))

    def limitations(self, op: Operator) -> Iterator[Limitation]:
        yield from (*super().limitations(op), _INEXACT, _LARGE_PLANES, _LARGE_GRID, _WIDE_PLANES)
        if 2 in self.ranks:
            yield _LARGE_VIEWS
        yield Limitation("values", "the result is open", part="grid points that are not finite")
        yield Limitation(
            "values", "they round by more than a plane", part="reflected points near 2^31 and beyond"
        )
        yield _FAR_REFLECTIONS
        if op.name == _FUNCTIONAL:
            yield from (Limitation(("sizes", "batched"), SAME_KERNEL, part="volumes"), _LARGE_IMAGES)
        if op.name == "grid_sampler_3d":
            yield Limitation("samples", SAVES_TIME, part="all but two channels of large volumes")

    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        for rank in self.ranks:
            for index, (mode, padding, _) in enumerate(_styles(rank)[::2]):
                style = (mode, padding, (index + (op.name == _FUNCTIONAL)) % 2 == 0)
                yield styled_call(op, _name(rank, style), *_operands(rank, dtype, draw), style)

    def values(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        far_points = [6e4, -6e4] if dtype == torch.float16 else [3e9, -3e9, 1e20, -1e20]
        for rank in self.ranks:
            x, grid = _operands(rank, dtype, draw)
            far = draw.sprinkled(grid, far_points, share=0.2)
            # Clamping makes these coordinates exact in any dtype. The element's offset is past 2^16.
            large = draw.ordinary((1, 1, *(1, 255, 259)[-rank:]), dtype)
            corner = array(np.full((1, *(1,) * rank, rank), 2), dtype)
            yield styled_call(
                op, f"{rank}d-corner-of-large-plane", large, corner, ("nearest", "border", True)
            )
            for style in _styles(rank):
                name, (_, padding, aligned) = _name(rank, style), style
                if padding != "reflection":
                    yield styled_call(op, f"{name}-far", x, far, style)
                if aligned:
                    yield styled_call(
                        op, f"{name}-nan", draw.sprinkled(x, [math.nan, math.inf], 0.01), grid, style
                    )
        for rank in self.ranks:
            yield from self._unaligned_and_reflected(op, rank, dtype, draw)

    def _unaligned_and_reflected(self, op: Operator, rank: int, dtype: torch.dtype, draw: Draw) -> Calls:
        x, grid = _operands(rank, dtype, draw)
        spoilt, distant = (
            draw.sprinkled(x, [math.nan, math.inf], 0.01),
            draw.ordinary(grid.shape, dtype, -999, 999),
        )
        for style in _styles(rank):
            name, (_, padding, aligned) = _name(rank, style), style
            if not aligned:
                yield styled_call(op, f"{name}-nan", spoilt, grid, style)
            if padding == "reflection" and not _FAR_REFLECTIONS.covers(dtype):
                yield styled_call(op, f"{name}-far", x, distant, style)

    def arguments(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        for rank in self.ranks:
            points = (2, *(2, 5, 7)[-rank:], rank)
            x, thin = (draw.ordinary((2, 2, *plane[-rank:]), dtype) for plane in ((2, 5, 4), (2, 1, 3)))
            # Eighths fall on corners, on elements and halfway between them.
            eighths = array(draw.integers(points, dtype, -12, 12).data / 8, dtype)
            for style in _styles(rank, tricubic=TRICUBIC):
                name = _name(rank, style)
                yield styled_call(op, f"{name}-eighths", x, eighths, style)
                yield styled_call(op, f"{name}-outside", thin, draw.ordinary(points, dtype, -5, 5), style)

    def sizes(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        ones, styles = (1,) * (self.rank - 1), _styles(self.rank)
        for label, shape in size_series(self.rank, dtype):
            # In 16 bits, `values` has the corner of a large plane.
            if label != "many-planes" and (math.prod(shape[2:]) < 2**15 or not _LARGE_PLANES.covers(dtype)):
                grid = _grid((shape[0], *ones, 3 if shape[0] * shape[1] > 4 else 37), dtype, draw)
                yield styled_call(op, label, draw.ordinary(shape, dtype), grid, pick(styles, label, dtype))
        x = draw.ordinary((1, 2, *_PLANES[self.rank]), dtype)
        for count in (0, *sizes.TAILS, 257, 1025):
            style = pick(styles, str(count), dtype)
            yield styled_call(op, f"points={count}", x, _grid((1, *ones, count), dtype, draw), style)
        if not _LARGE_GRID.covers(dtype):
            yield styled_call(op, "large-grid", x, _grid((1, *ones[1:], 255, 259), dtype, draw), styles[0])
        if _INEXACT.covers(dtype):
            yield from self._ramps(op, dtype, draw)
        if shape := dict(size_series(self.rank, dtype)).get("many-planes", ()):
            grid = _grid((shape[0], *ones, 3), dtype, draw)
            yield styled_call(op, "many-planes", draw.ordinary(shape, dtype), grid, styles[0])

    def _ramps(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        """In a wide plane a 16-bit coordinate may be whole elements off, so only smooth values bite."""
        longest = 2 ** dtypes.format_of(dtype).digits - 1
        for dim, length in itertools.product((0, self.rank - 1), (33, 129, longest)):
            plane = [length if axis == dim else 3 for axis in range(self.rank)]
            ramp = np.tensordot([3 / size for size in plane], np.indices(plane), 1)
            x = array([[1 + ramp, -1 - ramp]], dtype)
            grid = _grid((1, *(1,) * (self.rank - 1), 37), dtype, draw)
            style = ("bilinear", "border" if dim else "reflection", length == 129)
            yield styled_call(op, f"ramp-dim{dim + 2}={length}", x, grid, style)

    def errors(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        (x, grid), style = _operands(self.rank, dtype, draw), _styles(self.rank)[0]
        yield styled_call(op, "batch", x, grid.with_values(grid.data[:1]), style)
        yield styled_call(op, "coordinates", x, grid.with_values(np.tile(grid.data, 2)), style)
        yield styled_call(op, "empty-plane", x.with_values(x.data[..., :0]), grid, style)
        if 3 in self.ranks and not TRICUBIC:
            yield styled_call(op, "bicubic-volume", *_operands(3, dtype, draw), ("bicubic", "zeros", False))

    def batched(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        x, grid = _operands(self.rank, dtype, draw)
        yield styled_call(op, "rows", x.as_batch(), grid.as_batch(), _styles(self.rank)[0])


GridSample(2, 3).register(_FUNCTIONAL)
GridSample(2).register("grid_sampler_2d")
GridSample(3).register("grid_sampler_3d")
describe(Traits(adapt_sample=_cropped_image), _FUNCTIONAL)
describe(Traits(adapt_sample=_cropped_volume), "grid_sampler_3d")
