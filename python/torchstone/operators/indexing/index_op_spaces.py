"""Valid calls of the operators that read or write where one index tensor says."""

import math
from typing import Any

import numpy as np
import torch

from torchstone.operators import (
    Array,
    Call,
    Data,
    Draw,
    Operator,
    Pick,
    Shape,
    array,
    dtypes,
    explicit,
    space,
)
from torchstone.operators.indexing.index_op_calls import NO_REDUCE, IndexOpSpec
from torchstone.operators.indexing.index_patterns import (
    combinable,
    crowding,
    partly_negative,
    pick_distinct_places,
    pick_places,
)
from torchstone.operators.shape.frames import (
    ALONG,
    ANY_RANK,
    BRIEFLY_ALONG,
    MOVED_VALUES,
    Frames,
    elements,
    pick_dim,
    pick_frame,
    pick_number,
    resized,
)

COMBINED_VALUES = ("nan", "inf", "-inf", "zero")


class _Indexing:
    """The tensor's `shape`, and `count` indices along its dimension `axis`, which the call names `dim`."""

    def __init__(self, pick: Pick, weight: float, classes: Frames = ALONG, *, distinct: bool = False) -> None:
        frame = pick_frame(pick, classes)
        self.length, others, count = pick.sizes(
            "length",
            frame.dim("others"),
            "indices",
            cost=lambda length, others, count: weight * (length + count) * (frame.lines(others) + 1),
        )
        if distinct and self.length:  # so that many indices occur in a tensor of any size
            self.length = max(self.length, count)
        self.count = count if self.length else 0
        self.shape, self.axis = frame.shape(self.length, others), frame.axis
        self.taken = resized(self.shape, self.axis, self.count)
        self.dim = pick_dim(pick, self.axis, frame.rank)
        self._pick, self._distinct = pick, distinct

    def _places(self, draw: Draw, shape: Shape, axis: int) -> Data:
        choose = pick_distinct_places if self._distinct else pick_places
        return choose(self._pick, draw, shape, axis, self.length)

    def slices(self, op: Operator, draw: Draw) -> tuple[Array, Data]:
        """An index of whole slices, and its crowding."""
        assert isinstance(op.family, IndexOpSpec)
        places = self._places(draw, (self.count,), 0)
        crowd = crowding(places).reshape(resized((1,) * len(self.shape), self.axis, self.count))
        kind = self._pick.choice("index", (torch.int64, torch.int32)) if op.family.int32_indices else None
        if op.family.negative_indices and self._pick.flag("negative"):
            places = partly_negative(draw, places, self.length)
        if self.count == 1 and self._pick.detail("0d-index", (False, True)):
            places = places.reshape(())
        return array(places, kind or torch.int64, broadcastable=not self._distinct), crowd

    def elements(self, draw: Draw) -> tuple[Array, Data]:
        """An index of single elements, and its crowding. Models often expand one over their features."""
        shape, rank = self.taken, len(self.taken)
        extent = self._pick.choice("index", ("whole", "expanded", "smaller") if rank > 1 else ("whole",))
        if extent == "smaller":
            shape = tuple(n if dim == self.axis else n - (n + 1) // 3 for dim, n in enumerate(shape))
        own = shape
        if extent == "expanded":
            own = tuple(
                n if dim <= self.axis < rank - 1 or dim == self.axis else 1 for dim, n in enumerate(shape)
            )
        places = self._places(draw, own, self.axis)
        crowd = crowding(places, math.prod(resized(own, self.axis, 1)))
        kind = self._pick.detail("index-dtype", (torch.int64, torch.int32))
        index = array(np.broadcast_to(places, shape), kind, broadcastable=not self._distinct)
        if own != shape and index.size:
            strides = [math.prod(own[dim + 1 :]) * (n == shape[dim]) for dim, n in enumerate(own)]
            index = index.laid_out(explicit(tuple(strides)))
        return index, crowd


@space("index_select", values=MOVED_VALUES, corners=24)
def index_select(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    at = _Indexing(pick, 1)
    return pick.call(elements(draw, at.shape, dtype), at.dim, at.slices(op, draw)[0])


@space("gather", values=MOVED_VALUES, corners=20)
def gather(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    at = _Indexing(pick, 2)
    return pick.call(elements(draw, at.shape, dtype), at.dim, at.elements(draw)[0])


@space("take_along_dim", values=MOVED_VALUES)
def take_along_dim(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    at = _Indexing(pick, 2, BRIEFLY_ALONG)
    way = pick.among("way", {"dim": ["dim"], "broadcast": ["one-index", "one-line"], "flat": ["flat"]})
    line = (1,) * len(at.shape)
    x = elements(draw, resized(line, at.axis, at.length) if way == "one-line" else at.shape, dtype)
    shape = resized(line, at.axis, at.count) if way == "one-index" else at.taken
    places = pick_places(pick, draw, shape, at.axis, x.size if way == "flat" else at.length)
    return pick.call(x, array(places, torch.int64, broadcastable=True), *([] if way == "flat" else [at.dim]))


@space("index_copy", values=MOVED_VALUES)
def index_copy(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    at = _Indexing(pick, 3, distinct=True)
    index, _ = at.slices(op, draw)
    return pick.call(elements(draw, at.shape, dtype), at.dim, index, elements(draw, at.taken, dtype))


@space("index_fill", values=MOVED_VALUES)
def index_fill(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    at = _Indexing(pick, 3, BRIEFLY_ALONG)
    index, _ = at.slices(op, draw)
    value = elements(draw, (), dtype) if pick.flag("tensor") else pick_number(pick, draw, dtype)
    return pick.call(elements(draw, at.shape, dtype), at.dim, index, value)


def _alphas(dtype: torch.dtype) -> dict[str, list[Any]]:
    if dtype == torch.bool:
        return {"one": [1]}
    return {"one": [1], "other": [2, -1, 0.5, -0.3, 0] if dtypes.is_inexact(dtype) else [2, 3, 0]}


@space("index_add", values=COMBINED_VALUES, corners=16)
def index_add(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    at = _Indexing(pick, 5)
    index, crowd = at.slices(op, draw)
    x, source = combinable(draw, at.shape, at.taken, dtype, "sum", crowd)
    alpha = pick.among("alpha", _alphas(dtype))
    return pick.call(x, at.dim, index, source, **({} if alpha == 1 else {"alpha": alpha}))


def _reduction(op: Operator, pick: Pick) -> tuple[str, dict[str, bool]]:
    return op.full_name.partition(".")[2], {"include_self": False} if pick.flag("without-self") else {}


@space("index_reduce", values=COMBINED_VALUES)
def index_reduce(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    at = _Indexing(pick, 5, BRIEFLY_ALONG)
    (index, crowd), (how, options) = at.slices(op, draw), _reduction(op, pick)
    x, source = combinable(draw, at.shape, at.taken, dtype, how, crowd)
    return pick.call(x, at.dim, index, source, how, **options)


def _scattered(at: _Indexing, dtype: torch.dtype, pick: Pick, draw: Draw, how: str) -> list[Any]:
    """The arguments of a scatter. The source may be larger than the index."""
    index, crowd = at.elements(draw)
    x, source = combinable(draw, at.shape, index.shape, dtype, how, crowd)
    if index.shape != at.taken:
        padding = [(0, n - size + 1) for n, size in zip(at.taken, index.shape, strict=True)]
        larger = source.like(np.pad(source.data, padding, constant_values=1), dtype)
        source = pick.detail("larger-source", {"False": source, "True": larger})
    return [x, at.dim, index, source]


@space("scatter_add", values=COMBINED_VALUES, corners=20)
def scatter_add(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    return pick.call(*_scattered(_Indexing(pick, 6), dtype, pick, draw, "sum"))


@space("scatter_reduce", values=COMBINED_VALUES)
def scatter_reduce(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    how, options = _reduction(op, pick)
    return pick.call(*_scattered(_Indexing(pick, 6), dtype, pick, draw, how), how, **options)


@space("scatter", values=COMBINED_VALUES, corners=16)
def scatter(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    reducing = [] if NO_REDUCE.covers(dtype) else ["add", "multiply", "add-number", "multiply-number"]
    source = pick.among("source", {"tensor": ["tensor"], "number": ["number"], "reduced": reducing})
    at, reduce = _Indexing(pick, 5, distinct=source == "tensor"), source.partition("-")[0]
    how = {"add": "sum", "multiply": "prod"}.get(reduce, "any")
    *operands, values = _scattered(at, dtype, pick, draw, how)
    if source == "number":
        values = elements(draw, (), dtype).data.item()
    elif source.endswith("number"):
        values = -1 if dtype.is_signed else 1
    return pick.call(*operands, values, **({} if how == "any" else {"reduce": reduce}))


@space("take", "put", values=COMBINED_VALUES)
def flattened(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    way = "take" if op.name == "take" else pick.choice("way", ("assign", "accumulate"))
    frame, batch = pick_frame(pick, ANY_RANK), pick.batch("index", (1, 0, 2))
    length, count = pick.sizes(
        "length", batch.dim("indices"), cost=lambda n, count: 4 * (n * frame.lines(3) + batch.numel(count))
    )
    shape, index_shape = frame.shape(length if batch.frame else max(length, 1), 3), batch.shape(count)
    size = math.prod(shape)
    if math.prod(index_shape) > size and (way == "assign" or not size):
        index_shape = batch.shape(size // batch.numel(1))
    choose = pick_distinct_places if way == "assign" else pick_places
    places = choose(pick, draw, (math.prod(index_shape),), 0, size).reshape(index_shape)
    signed = partly_negative(draw, places, size) if pick.detail("negative", (False, True)) else places
    index = array(signed, torch.int64, broadcastable=way != "assign")
    if way == "take":
        return pick.call(elements(draw, shape, dtype), index)
    how, crowd = "sum" if way == "accumulate" else "any", crowding(places)
    x, source = combinable(draw, shape, index_shape, dtype, how, crowd)
    return pick.call(x, index, source, way == "accumulate")
