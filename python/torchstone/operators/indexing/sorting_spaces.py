"""Valid calls that sort, select, find distinct values or search."""

import math
from typing import Any

import numpy as np
import torch

from torchstone.operators import Array, Call, Dim, Draw, Operator, Pick, Shape, array, dtypes, space
from torchstone.operators.shape.frames import (
    ALONG,
    BRIEFLY_ALONG,
    Frame,
    Frames,
    elements,
    frames,
    pick_dim,
    pick_frame,
    pick_sizes,
    resized,
)

_ORDERED_VALUES = ("nan", "inf", "-inf", "zero")
_KEYS = {
    "random": ["random", "negative", "ascending", "descending"],
    "ties": ["ties", "close"],
    "masked": ["masked"],
}
_K: dict[str, list[Any]] = {
    "few": [2, 3, 4, 5, 8],
    "one": [1],
    "many": [16, 17, 32, 50, 64, 100, 128, 256, 257, 1024, 2049],
    "most": ["half", "all-but-one", "all", "none"],
}


def _extremes(dtype: torch.dtype) -> tuple[Any, Any]:
    return (-np.inf, np.inf) if dtype.is_floating_point else dtypes.range_of(dtype)


def _pick_keys(pick: Pick, draw: Draw, shape: Shape, axis: int, dtype: torch.dtype, *, down: bool) -> Array:
    """Masked keys are those that sort last, which is also what kernels pad their tiles with."""
    kind = pick.among("keys", _KEYS | {"nan": ["nan"] * dtype.is_floating_point})
    if kind == "ties":
        return draw.integers(shape, dtype, -2, 2)
    if kind == "close" and dtype != torch.bool:  # only their last bits differ, which a radix sort meets last
        steps = draw.integers(shape, torch.int64, 0, 99).data
        near = 1 + steps * dtypes.format_of(dtype).eps if dtype.is_floating_point else None
        top = near if near is not None else np.array(_extremes(dtype)[1], dtypes.numpy_type(dtype)) - steps
        return array(top, dtype, broadcastable=True)
    if kind == "negative":
        return draw.ordinary(shape, dtype, -100, -1) if dtype.is_signed else draw.any_integers(shape, dtype)
    x = draw.ordinary(shape, dtype) if dtype.is_floating_point else draw.any_integers(shape, dtype)
    if kind.endswith("scending"):
        ordered = np.sort(x.data, axis)
        return x.like(ordered if kind == "ascending" else np.flip(ordered, axis).copy(), dtype)
    if kind not in ("masked", "nan"):
        return x
    rng = draw.rng("hidden")
    shares = np.array([0, 0.1, 0.9, 1])[rng.integers(4, size=resized(shape, axis, 1))]
    chance = rng.random(shape)
    hidden = _extremes(dtype)[not down] if kind == "masked" else np.copysign(np.nan, chance - shares / 2)
    return x.like(np.where(chance < shares, np.asarray(hidden, x.data.dtype), x.data), dtype)


def _pick_lines(pick: Pick, classes: Frames, weight: float) -> tuple[Shape, int, int]:
    """A shape, the dimension to sort, and that as the call names it."""
    frame = pick_frame(pick, classes)
    shape = frame.shape(*pick_sizes(pick, frame, weight))
    return shape, frame.axis, pick_dim(pick, frame.axis, frame.rank)


@space("sort", "argsort", values=_ORDERED_VALUES, corners=24)
def sort(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    shape, axis, dim = _pick_lines(pick, ALONG if op.name == "sort" else BRIEFLY_ALONG, 8)
    down, stable = pick.flag("descending"), pick.flag("stable")
    x = _pick_keys(pick, draw, shape, axis, dtype, down=down)
    return pick.call(x, dim=dim, descending=down, stable=True) if stable else pick.call(x, dim, down)


@space("msort", values=_ORDERED_VALUES)
def msort(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    shape, axis, _ = _pick_lines(pick, frames(columns="LxN Lx2xN LxNx3", vector="L"), 8)
    return pick.call(_pick_keys(pick, draw, shape, axis, dtype, down=False))


@space("topk", values=_ORDERED_VALUES, corners=48)
def topk(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    shape, axis, dim = _pick_lines(pick, ALONG, 8)
    length, k = shape[axis], pick.among("k", _K)
    k = {"half": length // 2, "all-but-one": length - 1, "all": length, "none": 0}.get(str(k), k)
    largest, is_sorted = not pick.flag("smallest"), not pick.flag("unsorted")
    x = _pick_keys(pick, draw, shape, axis, dtype, down=largest)
    return pick.call(x, max(min(k, length), 0), dim, largest, is_sorted)


def pick_duplicates(pick: Pick, draw: Draw, dtype: torch.dtype, frame: Frame, *, by_slices: bool) -> Array:
    """Runs of equal elements, or of equal slices along the frame's axis."""

    def cost(length: int, others: int) -> float:
        return length * (12 * frame.lines(others) + 200 * by_slices) + 40 * by_slices * frame.lines(others)

    # With `dim`, PyTorch refuses an operand that is empty along another dimension.
    others = Dim("others", int(by_slices)) if "N" in frame.parts else frame.dim("others")
    shape = frame.shape(*pick.sizes("length", others, cost=cost))
    count = shape[frame.axis] if by_slices else math.prod(shape)
    kinds = max(1, {"few": 5, "many": count, "one": 1}[pick.choice("distinct", ("few", "many", "one"))])
    pool = elements(draw, resized(shape, frame.axis, kinds) if by_slices else (kinds,), dtype)
    if by_slices and pool.size:  # they differ only in their last elements
        lines = np.moveaxis(pool.data, frame.axis, 0).copy()
        flat = lines.reshape(kinds, -1)
        flat[:, :-2] = flat[:1, :-2]
        pool = pool.like(np.moveaxis(lines, 0, frame.axis), dtype)
    chosen = draw.indices(count, kinds).data[np.cumsum(draw.mask(count).data) % max(count, 1)]
    return pool.like(pool.data.take(chosen, frame.axis if by_slices else 0).reshape(shape), dtype)


@space("unique", "unique_consecutive", values=("inf", "-inf", "zero"))
def unique(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    frame, by_slices = pick_frame(pick, BRIEFLY_ALONG), pick.flag("slices")
    x = pick_duplicates(pick, draw, dtype, frame, by_slices=by_slices)
    options: dict[str, Any] = {f"return_{name}": pick.flag(name) for name in ("inverse", "counts")}
    if by_slices:
        options["dim"] = pick_dim(pick, frame.axis, frame.rank)
    if op.name == "unique" and pick.detail("unsorted", (False, True)):
        options["sorted"] = False
    return pick.call(x, **options)


def _sought(draw: Draw, among: Array, shape: Shape, dtype: torch.dtype) -> Array:
    """Half of them are among the others, in the same row."""
    x = draw.ordinary(shape, dtype, -100, 100)
    if not among.size:
        return x
    rows = among.data.reshape(-1, among.shape[-1])
    places = draw.indices((len(rows), x.size // len(rows)), rows.shape[1]).data
    members = np.take_along_axis(rows, places, 1).reshape(shape)
    return x.with_values(np.where(draw.mask(shape).data, members, x.data))


def _pick_sought_type(pick: Pick, dtype: torch.dtype) -> torch.dtype | None:
    """None for a Python number."""
    others = [x for x in (torch.float32, torch.float64, torch.int64) if x != dtype]
    kinds: dict[str, Any] = {"same": {"same": dtype}, "other": others, "number": {"number": None}}
    return pick.among("sought", kinds)


@space("searchsorted", "bucketize", values=_ORDERED_VALUES)
def search(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    kind, batch = _pick_sought_type(pick, dtype), pick.batch("batch", (1, 0, 2, 3))
    count, length = pick.sizes(batch.dim("count"), "length", cost=lambda n, m: 8 * batch.numel(n + m))
    shape = batch.shape(count) if kind else ()
    by_rows = op.name == "searchsorted" and len(shape) > 1 and pick.flag("by-rows")
    if by_rows:
        shape = (*batch.shape(2)[:-1], count)
    edges = draw.ordinary((*shape[:-1], length) if by_rows else (length,), dtype, -90, 90)
    sought = _sought(draw, edges, shape, kind or dtype)
    options: dict[str, Any] = {"right": pick.flag("right"), "out_int32": pick.detail("int32", (False, True))}
    if op.name == "searchsorted" and pick.detail("side", (False, True)):
        options["side"] = "right" if options.pop("right") else "left"
    if op.name == "searchsorted" and pick.flag("sorter"):
        options["sorter"] = array(np.argsort(edges.data, kind="stable"), torch.int64)
    edges = array(edges.data if "sorter" in options else np.sort(edges.data), dtype)
    operands = edges, sought if kind else sought.data.item()
    call = pick.call(*(operands if op.name == "searchsorted" else reversed(operands)), **options)
    call.takes_out = kind is not None
    return call


@space("isin", values=_ORDERED_VALUES)
def isin(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    """Few test elements are compared one by one, and many are sorted."""
    kind, batch = _pick_sought_type(pick, dtype), pick.batch("batch", (1, 0, 3))
    count, length = pick.sizes(batch.dim("count"), "length", cost=lambda n, m: 8 * (batch.numel(n) + m))
    among = draw.ordinary(length, dtype, -90, 90)
    sought, invert = (
        _sought(draw, among, batch.shape(count) if kind else (), kind or dtype),
        pick.flag("invert"),
    )
    if not kind:
        number = sought.data.item()
        return pick.call(
            *pick.detail("order", {"first": (number, among), "last": (among, number)}), invert=invert
        )
    if kind == dtype and pick.flag("unique"):
        distinct = [array(x.data.ravel()[np.unique(x.data, True)[1]][::-1], dtype) for x in (sought, among)]
        return pick.call(*distinct, assume_unique=True, invert=invert)
    return pick.call(sought, among, invert=invert)
