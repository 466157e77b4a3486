"""`grid_sample`, and the native operators behind it."""

import itertools
import math

import numpy as np
import torch

from torchstone.operators import (
    TAILS,
    Array,
    Call,
    Calls,
    Draw,
    Operator,
    Shape,
    array,
    calls,
    dtypes,
    old_describe,
)
from torchstone.operators.spatial.grid_sample_oracles import EXACT_STEP, MODES, PADDINGS
from torchstone.operators.spatial.spatial_shapes import pick, size_series

_FUNCTIONAL = "nn.functional.grid_sample"
_RANKS = {_FUNCTIONAL: (2, 3), "grid_sampler_2d": (2,), "grid_sampler_3d": (3,)}
_PLANES = {2: (5, 7), 3: (3, 5, 7)}
#: Whether this release has `bicubic` for volumes, as 2.16 does. Earlier ones refuse it.
_TRICUBIC = "tricubic" in (torch.nn.functional.grid_sample.__doc__ or "")

#: A mode, a padding and whether corners align.
Style = tuple[str, str, bool]


def _cropped(call: Call) -> Call:
    """Some of OpInfo's volumes have millions of elements. Of those, two channels of one sample will do."""
    x, grid, *options = call.args
    if x.size < 2**14:
        return call
    return Call(
        call.label, x.with_values(x.data[:1, :2].copy()), grid.with_values(grid.data[:1, :4].copy()), *options
    )


def _addressable(call: Call) -> Call:
    """A 16-bit grid cannot tell the elements of OpInfo's largest images apart, so it gets a part of each."""
    x, grid, *options = call.args
    if x.dtype not in dtypes.HALVES or x.size < 2**14:
        return call
    return Call(call.label, x.with_values(x.data[..., :16, :16].copy()), grid, *options)


old_describe("grid_sampler_3d", adapt_sample=_cropped)
old_describe(_FUNCTIONAL, adapt_sample=_addressable)


def _styles(rank: int, *, tricubic: bool = False) -> list[Style]:
    return list(itertools.product(MODES if rank == 2 or tricubic else MODES[:2], PADDINGS, (False, True)))


def _call(op: Operator, label: str, x: Array, grid: Array, style: Style) -> Call:
    mode, padding, aligned = style
    if op.name == _FUNCTIONAL:
        return Call(label, x, grid, mode=mode, padding_mode=padding, align_corners=aligned)
    return Call(label, x, grid, MODES.index(mode), PADDINGS.index(padding), aligned)


def _name(rank: int, style: Style) -> str:
    return f"{rank}d-{style[0]}-{style[1]}" + "-aligned" * style[2]


def _grid(points: Shape, dtype: torch.dtype, draw: Draw) -> Array:
    """Points in the plane and a little outside. In 16 bits they are exact, and never on an element."""
    shape = (*points, len(points) - 1)
    if dtype in dtypes.HALVES:
        return array(
            (2 * draw.integers(shape, dtype, -10, 9).data + 1) * EXACT_STEP, dtype, broadcastable=True
        )
    return draw.ordinary(shape, dtype, -1.3, 1.3)


def _operands(rank: int, dtype: torch.dtype, draw: Draw) -> tuple[Array, Array]:
    return draw.ordinary((2, 3, *_PLANES[rank]), dtype), _grid((2, *(2, 3, 5)[-rank:]), dtype, draw)


@calls("typical", *_RANKS)
def typical(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    for rank in _RANKS[op.name]:
        for index, (mode, padding) in enumerate(dict.fromkeys(style[:2] for style in _styles(rank))):
            style = (mode, padding, (index + (op.name == _FUNCTIONAL)) % 2 == 0)
            yield _call(op, _name(rank, style), *_operands(rank, dtype, draw), style)


@calls("values", *_RANKS)
def values(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    for rank in _RANKS[op.name]:
        x, grid = _operands(rank, dtype, draw)
        far = draw.sprinkled(
            grid, [6e4, -6e4] if dtype == torch.float16 else [3e9, -3e9, 1e20, -1e20], share=0.2
        )
        # Clamping makes these coordinates exact in any dtype. The element's offset is past 2^16.
        large = draw.ordinary((1, 1, *(1, 255, 259)[-rank:]), dtype)
        corner = array(np.full((1, *(1,) * rank, rank), 2), dtype)
        yield _call(op, f"{rank}d-corner-of-large-plane", large, corner, ("nearest", "border", True))
        for style in _styles(rank):
            name = _name(rank, style)
            if style[1] != "reflection":
                yield _call(op, f"{name}-far", x, far, style)
            if style[2]:
                yield _call(op, f"{name}-nan", draw.sprinkled(x, [math.nan, math.inf], 0.01), grid, style)


@calls("arguments", *_RANKS)
def arguments(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    for rank in _RANKS[op.name]:
        points = (2, *(2, 5, 7)[-rank:], rank)
        x, thin = (draw.ordinary((2, 2, *plane[-rank:]), dtype) for plane in ((2, 5, 4), (2, 1, 3)))
        # Eighths fall on corners, on elements and halfway between them.
        eighths = array(draw.integers(points, dtype, -12, 12).data / 8, dtype)
        for style in _styles(rank, tricubic=_TRICUBIC):
            yield _call(op, f"{_name(rank, style)}-eighths", x, eighths, style)
            yield _call(op, f"{_name(rank, style)}-outside", thin, draw.ordinary(points, dtype, -5, 5), style)


@calls("sizes", *_RANKS)
def sizes(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    rank = _RANKS[op.name][0]
    ones = (1,) * (rank - 1)
    for label, shape in size_series(rank, dtype):
        # A 16-bit coordinate cannot name an inner element of a large plane. `values` has its corner.
        if label != "many-planes" and (dtype not in dtypes.HALVES or math.prod(shape[2:]) < 2**15):
            grid = _grid((shape[0], *ones, 3 if shape[0] * shape[1] > 4 else 37), dtype, draw)
            yield _call(op, label, draw.ordinary(shape, dtype), grid, pick(_styles(rank), label, dtype))
    x = draw.ordinary((1, 2, *_PLANES[rank]), dtype)
    for count in (0, *TAILS, 257, 1025):
        style = pick(_styles(rank), str(count), dtype)
        yield _call(op, f"points={count}", x, _grid((1, *ones, count), dtype, draw), style)
    if dtype == torch.float32:
        yield _call(op, "large-grid", x, _grid((1, *ones[1:], 255, 259), dtype, draw), _styles(rank)[0])


@calls("errors", *_RANKS)
def errors(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    rank = _RANKS[op.name][0]
    (x, grid), style = _operands(rank, dtype, draw), _styles(rank)[0]
    yield _call(op, "batch", x, grid.with_values(grid.data[:1]), style)
    yield _call(op, "coordinates", x, grid.with_values(np.tile(grid.data, 2)), style)
    yield _call(op, "empty-plane", x.with_values(x.data[..., :0]), grid, style)
    if 3 in _RANKS[op.name] and not _TRICUBIC:
        yield _call(op, "bicubic-volume", *_operands(3, dtype, draw), ("bicubic", "zeros", False))


@calls("batched", *_RANKS)
def batched(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    rank = _RANKS[op.name][0]
    x, grid = _operands(rank, dtype, draw)
    yield _call(op, "rows", x.as_batch(), grid.as_batch(), _styles(rank)[0])
