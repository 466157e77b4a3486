"""Valid calls that reorder, repeat, mask or embed elements."""

import math

import numpy as np
import torch

from torchstone.operators import DEVICE, Call, Dim, Draw, Operator, Pick, Shape, space, terms
from torchstone.operators.shape.frames import (
    ALONG,
    ANY_RANK,
    BRIEFLY_ALONG,
    MOVED_VALUES,
    Frame,
    elements,
    frames,
    pick_dim,
    pick_frame,
    pick_shape,
    pick_sizes,
    resized,
)

_MATRICES = frames(matrix="NxL", batched="2xNxL 1xNxL 3xNxL 2x2xNxL 1x3xNxL 2x1x2xNxL")


def _pick_axes(pick: Pick, draw: Draw, frame: Frame) -> list[int]:
    """The frame's own dimension, perhaps with others, in any order."""
    others = [dim for dim in draw.permutation(frame.rank).data.tolist() if dim != frame.axis]
    more = pick.among("dims", {"one": ["one"], "several": ["two", "all"] if others else []})
    axes = [*others[: {"one": 0, "two": 1}.get(more)], frame.axis]
    return [axis - frame.rank for axis in axes] if pick.detail("from-end", (False, True)) else axes


def _pick_small_shape(pick: Pick, ranks: tuple[int, ...], weight: float = 1) -> Shape:
    """With one size, for an operator that is made of others."""
    batch = pick.batch("shape", ranks)
    return batch.shape(*pick.sizes("length", cost=lambda n: weight * batch.numel(n)))


@space("flip", values=MOVED_VALUES, corners=16)
def flip(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    frame = pick_frame(pick)
    x = elements(draw, frame.shape(*pick_sizes(pick, frame)), dtype)
    return pick.call(x, tuple(_pick_axes(pick, draw, frame)))


@space("fliplr", "flipud", "rot90", values=("nan",))
def flip_by_name(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    x = elements(draw, _pick_small_shape(pick, (2, 3)), dtype)
    if op.name != "rot90":
        return pick.call(x)
    turns = pick.among("k", {"one": [1, -3, 5], "two": [2, -2], "three": [3, -1], "none": [0, 4]})
    return pick.call(x, turns, pick.detail("dims", [(0, 1), (1, 0), (-1, 0), (-2, -1)]))


@space("roll", values=MOVED_VALUES, corners=16)
def roll(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    frame = pick_frame(pick, ALONG)
    x = elements(draw, frame.shape(*pick_sizes(pick, frame)), dtype)
    kinds = {"within": ["one", "third", "half", "last"], "beyond": ["none", "whole", "past", "far"]}
    kind, sign = pick.among("shift", kinds), pick.detail("sign", (1, -1))

    def shift(n: int) -> int:
        within = {"one": 1, "third": n // 3 + 1, "half": n // 2, "last": n - 1}
        return sign * (within | {"none": 0, "whole": n, "past": n + 1, "far": 2**33 + n // 3})[kind]

    if pick.flag("flat"):
        return pick.call(x, shift(x.size))
    axes = _pick_axes(pick, draw, frame)
    return pick.call(x, tuple(shift(x.shape[axis]) for axis in axes), tuple(axes))


@space("repeat", values=MOVED_VALUES, corners=16)
def repeat(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    frame = pick_frame(pick, ALONG)
    rest = pick.among("also", {"none": ["none"], "more": ["others", "new", "new-ones"]})
    counts = [1] * frame.rank
    if rest == "others":
        counts[0] = counts[-1] = 2
    counts = {"new": [2, *counts], "new-ones": [1, 1, *counts]}.get(rest, counts)
    place = frame.axis - frame.rank
    counts[place] = 1
    length, others, counts[place] = pick.sizes(
        "length",
        frame.dim("others"),
        "times",
        cost=lambda length, others, times: length * frame.lines(others) * (times * math.prod(counts) + 1),
    )
    return pick.call(elements(draw, frame.shape(length, others), dtype), tuple(counts))


@space("tile", values=("nan",))
def tile(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    counts = pick.among("counts", {"fewer": [(2,), (3,), ()], "more": [(2, 1, 2), (1, 3, 1), (2, 1, 1, 2)]})
    return pick.call(elements(draw, _pick_small_shape(pick, (2, 1), 1 + math.prod(counts)), dtype), counts)


def _pick_diagonal(pick: Pick, rows: int, columns: int) -> int:
    classes = {
        "main": {"main": 0},
        "near": {"above": 1, "below": -1},
        "far": {"right": columns // 2, "left": -(rows // 2), "end": columns - rows},
        "edge": {"last": columns - 1, "first": 1 - rows, "past": columns, "before": -rows - 1},
    }
    return pick.among("diagonal", classes)


@space("tril", "triu", values=MOVED_VALUES, corners=12)
def triangle(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    shape = pick_shape(pick, {**_MATRICES, **frames(many="NxLx3 Nx2xL Nx2x4xL", square="LxL 2xLxL 1x2xLxL")})
    call = pick.call(elements(draw, shape, dtype), _pick_diagonal(pick, *shape[-2:]))
    call.takes_out = len(shape) < 4
    return call


@space("tril_indices", "triu_indices")
def triangle_indices(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    rows, columns = pick.sizes("rows", "columns", cost=lambda rows, columns: 2 * rows * columns)
    return pick.call(rows, columns, _pick_diagonal(pick, rows, columns), dtype=dtype, device=DEVICE)


@space("eye")
def eye(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    square = pick.flag("square")
    sides = pick.sizes("rows", cost=lambda n: n * n) if square else pick.sizes("rows", "columns")
    return pick.call(*sides, dtype=dtype, device=DEVICE)


@space("diag", "diagflat", "diag_embed", values=("nan",))
def onto_diagonal(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    offset = pick.among("offset", {"main": [0], "off": [1, -1, 5, -3]})
    batch = pick.batch("shape", (1, 3) if op.name == "diag_embed" else (1, 2))
    shape = batch.shape(*pick.sizes("length", cost=lambda n: (batch.numel(n) + 5) ** 2))
    dims = pick.detail("dims", [(-2, -1), (0, 1), (-1, 0)]) if op.name == "diag_embed" else ()
    return pick.call(elements(draw, shape, dtype), offset, *dims)


@space("diagonal_copy", "diagonal_scatter", values=("nan",))
def of_diagonal(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    batch, more = pick.detail("batch", [(), (2,)]), pick.detail("more-columns", (0, 3, 16))
    (side,) = pick.sizes("side", cost=lambda n: 2 * n * (n + more))
    x, offset = elements(draw, (side, *batch, side + more), dtype), _pick_diagonal(pick, side, side + more)
    where = pick.detail("dims", {"forwards": (offset, 0, -1), "backwards": (-offset, -1, 0)})
    source = [elements(draw, x.data.diagonal(*where).shape, dtype)] if op.name == "diagonal_scatter" else []
    return pick.call(x, *source, *where)


@space("select_scatter", "slice_scatter", "narrow_copy", values=("nan",))
def of_slice(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    frame = pick_frame(pick, BRIEFLY_ALONG)
    length, others = pick_sizes(pick, frame, 2)
    length, dim = max(length, op.name == "select_scatter"), pick_dim(pick, frame.axis, frame.rank)
    x = elements(draw, frame.shape(length, others), dtype)
    start = pick.detail("start", {"first": 0, "second": min(1, length // 2), "half": length // 2})
    if op.name == "select_scatter":
        return pick.call(x, elements(draw, x.data.take(start, dim).shape, dtype), dim, start)
    end = max(start, length - pick.detail("left-over", (0, 1)))
    if op.name == "narrow_copy":
        return pick.call(x, dim, start, end - start)
    step = pick.detail("step", (1, 2, 3))
    source = elements(draw, resized(x.shape, dim, len(range(start, end, step))), dtype)
    return pick.call(x, source, dim, start, end, step)


@space("nn.functional.pixel_shuffle", "nn.functional.pixel_unshuffle", values=MOVED_VALUES)
def pixel_shuffle(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    frame = pick_frame(pick, frames(images="2xNx3xL 1xNxLx2 2x3xNxL Nx1x2xL", other="Nx2xL 2x1x1xNxL"))
    factor = pick.among("factor", {"two": [2], "other": [3, 4, 1, 8]})
    *batch, channels, height, width = frame.shape(*pick_sizes(pick, frame, factor**2))
    if op.name.endswith("unshuffle"):
        return pick.call(elements(draw, (*batch, channels, height * factor, width * factor), dtype), factor)
    return pick.call(elements(draw, (*batch, channels * factor**2, height, width), dtype), factor)


@space("nn.functional.channel_shuffle", values=("nan",))
def channel_shuffle(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    frame = pick_frame(pick, frames(images="2xLxNx3 1xLx2xN NxLx1x1", other="2xLxN 1xLx2xNx2"))
    groups = pick.among("groups", {"two": [2], "other": [3, 4, 1, 16]})
    each, others = pick.sizes(Dim("each", 1), "others", cost=lambda n, m: groups * n * frame.lines(m))
    return pick.call(elements(draw, frame.shape(groups * each, others), dtype), groups)


@space("sum_to_size", values=("nan", "inf"))
def sum_to_size(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    shape = pick_shape(pick, ANY_RANK, 3)
    size = pick.broadcast("size", shape)
    return pick.call(terms(draw, shape, dtype, math.prod(shape) // max(math.prod(size), 1)), size)


@space("permute_copy", "transpose_copy", values=("nan",))
def permute_copy(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    shape = pick_shape(pick, frames(matrix="NxL", higher="2xNxL Nx2xL 2xNxLx3 1xNx2xL Nx2x1x2xL"))
    order = np.roll(draw.permutation(len(shape)).data, pick.detail("turn", range(5))).tolist()
    return pick.call(elements(draw, shape, dtype), *([order] if op.name == "permute_copy" else order[:2]))


@space("unfold_copy", "unfold", values=("nan",))
def unfold(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    """The view is here too, since its backward is a kernel that adds up the windows."""
    size, step = pick.among(
        "windows", {"overlapping": [(3, 1), (4, 2), (7, 3)], "apart": [(2, 2), (1, 3), (16, 16)]}
    )
    shape = _pick_small_shape(pick, (1, 3), 1 + size)
    dim = int(np.argmax(shape))
    return pick.call(elements(draw, shape, dtype), dim, min(size, shape[dim]), step)
