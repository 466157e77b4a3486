"""Valid calls that index with several tensors or with masks, or whose results have a size of their own."""

import math
from typing import Any

import numpy as np
import torch

from torchstone.operators import (
    DENSE,
    STRIDED,
    Array,
    Call,
    Data,
    Dim,
    Draw,
    Operator,
    Pick,
    Shape,
    array,
    space,
)
from torchstone.operators.indexing.index_op_spaces import COMBINED_VALUES
from torchstone.operators.indexing.index_patterns import (
    combinable,
    crowding,
    partly_negative,
    pick_distinct_places,
    pick_mask,
    pick_places,
)
from torchstone.operators.shape.frames import (
    ANY_RANK,
    BRIEFLY_ALONG,
    MOVED_VALUES,
    elements,
    frames,
    pick_dim,
    pick_frame,
    pick_shape,
    pick_sizes,
)

#: A letter for each dimension: `i` has an index, `m` is under the mask, `w` is whole, `s` is sliced, and `k`
#: has an integer. `n` adds one.
_LEADING = {
    "one": ["iw", "i", "iww"],
    "several": ["ii", "iiw", "iii", "iiww"],
    "mask": ["m", "mw", "mm", "mmw", "mmm"],
}
_ANYWHERE = _LEADING | {
    "later": ["wi", "wiw", "wwi", "wii", "wiiw", "wm", "wmm", "wmw"],
    "apart": ["iwi", "wiwi", "iwiw", "iwwi", "si", "isi", "kiw", "wki", "inw", "ini"],
}
#: Of the indices, when they are broadcast together.
_INDEX_SHAPES = frames(vector="L", higher="2xL Lx1 1xL Lx3 2x1xL")
_OTHER_ITEMS = {"w": slice(None), "s": slice(1, None, 2), "k": -1, "n": None}


def _indexed_shape(letters: str, length: int, others: int) -> Shape:
    """The first indexed dimension has `length`, and the last of the rest has `others`."""
    dims = letters.replace("n", "")
    shape, first = [2 + dim % 2 for dim in range(len(dims))], min(map((dims + "im").index, "im"))
    shape[first] = length
    if rest := [dim for dim, letter in enumerate(dims) if dim != first and letter != "k"]:
        shape[([dim for dim in rest if dims[dim] in "ws"] or rest)[-1]] = others
    return tuple(shape)


class Subscript:
    """A tensor's `shape` and a `key` into it. `places` count through the dimensions that tensors index."""

    def __init__(
        self, pick: Pick, draw: Draw, letters: str, weight: float, *, distinct: bool = False
    ) -> None:
        dims = letters.replace("n", "")
        frame = None if "m" in letters else pick.among("index-shape", _INDEX_SHAPES)

        def cost(length: int, others: int, count: int) -> float:
            shape = _indexed_shape(letters, length, others)
            kept = math.prod(n for n, letter in zip(shape, dims, strict=True) if letter in "ws")
            picked = count * frame.lines(1) * (kept + letters.count("i")) if frame else math.prod(shape)
            return weight * (math.prod(shape) + picked)

        length, others, count = pick.sizes(
            "length",
            Dim("others") if len(dims) > 1 else Dim("others", 1, 1),
            Dim("indices") if frame else Dim("indices", 1, 1),
            cost=cost,
        )
        self.shape = _indexed_shape(letters, length, others)
        extents = tuple(n for n, letter in zip(self.shape, dims, strict=True) if letter in "im")
        if frame:
            cells, choose = math.prod(extents), pick_distinct_places if distinct else pick_places
            count = min(count, cells // frame.lines(1)) if distinct or not cells else count
            places = choose(pick, draw, (count * frame.lines(1),), 0, cells)
            self.places = places.reshape(frame.shape(count, 1))
            tensors = self._indices(pick, draw, extents, distinct=distinct)
        else:
            mask = pick_mask(pick, draw, extents)
            self.places, tensors = np.flatnonzero(mask.data), [array(mask.data, torch.bool)]
        items = letters.replace("m" * max(letters.count("m"), 1), "i")
        self.key = tuple(tensors.pop(0) if letter == "i" else _OTHER_ITEMS[letter] for letter in items)

    def _indices(self, pick: Pick, draw: Draw, extents: Shape, *, distinct: bool) -> list[Array]:
        kind = pick.among("index", {"int64": ["int64"], "negative": ["negative"], "other": ["int32", "host"]})
        parts: list[Data] = list(np.unravel_index(self.places, [n or 1 for n in extents]))
        if len(parts) > 1 and not distinct and pick.detail("crosswise", (False, True)):
            parts[-1] = parts[-1][..., :1]
            self.places = np.ravel_multi_index(parts, [n or 1 for n in extents])
        if kind == "negative":
            parts = [partly_negative(draw, part, n) for part, n in zip(parts, extents, strict=True)]
        dtype = torch.int32 if kind == "int32" else torch.int64
        indices = [array(part, dtype, broadcastable=not distinct) for part in parts]
        if kind == "host":
            return [index.on_host() for index in indices]
        # Kernels ask whether all indices have the same strides, which varying the first is enough to answer.
        later = pick.detail("later-indices", {"dense": DENSE, "strided": STRIDED}) if indices[1:] else DENSE
        return [indices[0], *(index.laid_out(later) for index in indices[1:])]


@space("__getitem__", values=MOVED_VALUES, corners=24)
def getitem(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    at = Subscript(pick, draw, pick.among("key", _ANYWHERE), 1.5)
    return pick.call(elements(draw, at.shape, dtype), at.key)


@space("index_put", values=COMBINED_VALUES, corners=24)
def index_put(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    letters, accumulate = pick.among("key", _LEADING), pick.flag("accumulate")
    at = Subscript(pick, draw, letters, 5 if accumulate else 3, distinct=not accumulate)
    kept = at.shape[len(letters.rstrip("w")) :]
    shape = (*at.places.shape, *kept)
    spread = pick.among("values", {"all": ["all"], "broadcast": ["slice", "ones"], "0d": ["0d", "host"]})
    crowd = crowding(at.places).reshape(at.places.shape + (1,) * len(kept))
    if spread != "all":
        shape = {"slice": kept, "ones": (*shape[:-1], 1)}.get(spread, ())
        crowd = crowd.max(initial=0) if spread != "ones" or not kept else crowd
    x, values = combinable(draw, at.shape, shape, dtype, "sum" if accumulate else "any", crowd)
    indices = tuple(item for item in at.key if isinstance(item, Array))
    values = values.on_host() if spread == "host" else values
    return pick.call(x, values=values, indices=indices, accumulate=accumulate)


@space("_unsafe_masked_index", "_unsafe_masked_index_put_accumulate", values=("nan", "-inf"))
def masked_index(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    """Where the mask is off, an index may be out of range."""
    length, count = pick.sizes(Dim("length", 1), Dim("indices", 1), cost=lambda n, count: 20 * (n + count))
    shape = (length, 3)[: pick.choice("rank", (2, 1))]
    mask, places = pick_mask(pick, draw, (count,)).data, draw.indices(count, length).data
    wild = np.where(mask, places, draw.integers(count, torch.int64, -2 * length, 2 * length).data)
    column = (count, 1)[: len(shape)]
    indices = [array(wild.reshape(column), torch.int64), array([2, 0, 1], torch.int64)][: len(shape)]
    masked = array(mask.reshape(column), torch.bool)
    if op.name == "_unsafe_masked_index":
        return pick.call(elements(draw, shape, dtype), masked, indices, pick.detail("fill", (0, 1)))
    crowd = crowding(places).reshape(column)
    x, values = combinable(draw, shape, (count, *shape[1:]), dtype, "sum", crowd)
    return pick.call(x, masked, indices, values)


def _masked(dtype: torch.dtype, pick: Pick, draw: Draw) -> tuple[Array, Array]:
    shape = pick_shape(pick, weight=3)
    smaller = pick.broadcast("broadcast", shape)
    is_input = smaller != shape and pick.detail("of", ("mask", "input")) == "input"
    x = elements(draw, smaller if is_input else shape, dtype)
    return x, pick_mask(pick, draw, shape if is_input else smaller)


@space("masked_select", values=MOVED_VALUES)
def masked_select(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    return pick.call(*_masked(dtype, pick, draw))


@space("masked_scatter", values=MOVED_VALUES)
def masked_scatter(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    x, mask = _masked(dtype, pick, draw)
    shape = np.broadcast_shapes(x.shape, mask.shape)
    if pick.flag("just-enough"):  # so the mask must stay as it is
        mask, shape = array(mask.data, torch.bool), (int(np.broadcast_to(mask.data, shape).sum()),)
    return pick.call(x, mask, elements(draw, shape, dtype))


_OF_NONZERO = {**ANY_RANK, **frames(high="2xNx1x2xLx2 1x2x1x2x1xNxL", scalar="none")}


@space("nonzero", "argwhere", "nonzero_static", values=MOVED_VALUES, corners=16)
def nonzero(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    frame = pick_frame(pick, _OF_NONZERO if op.name == "nonzero" else ANY_RANK)
    shape = frame.shape(*pick_sizes(pick, frame, 2 + frame.rank))
    values, mask = elements(draw, shape, dtype).data, pick_mask(pick, draw, shape).data
    x = array(
        np.where(mask, np.where(values, values, 1).astype(values.dtype), False), dtype, broadcastable=True
    )
    if op.name == "nonzero_static":
        found = int(mask.sum())
        sizes = {"exact": found, "fewer": found // 2, "more": 2 * found + 3, "none": 0}
        return pick.call(x, size=pick.choice("size", sizes), fill_value=pick.detail("fill", (-1, 0, 2**33)))
    if op.name == "argwhere" or not pick.flag("as-tuple"):
        return pick.call(x)
    call = pick.call(x, as_tuple=True)
    call.takes_out = False
    return call


@space("repeat_interleave", values=MOVED_VALUES)
def repeat_interleave(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    frame = pick_frame(pick, BRIEFLY_ALONG)
    times = pick.among("times", {"few": [2, 1, 3, 4, 0], "many": [8, 33, 70]})
    x = elements(draw, frame.shape(*pick_sizes(pick, frame, 2 + times)), dtype)
    is_flat = pick.flag("flat")
    options: dict[str, Any] = {} if is_flat else {"dim": pick_dim(pick, frame.axis, frame.rank)}
    length = x.size if is_flat else x.shape[frame.axis]
    way = pick.among("repeats", {"number": ["number"], "each": ["int64", "int32"], "one": ["0d", "1d"]})
    counts = draw.integers(length, torch.int64, 0, times).data if way.startswith("int") else np.array(times)
    if pick.detail("output-size", (False, True)):
        options["output_size"] = int(np.broadcast_to(counts, length).sum())
    repeats = array(
        counts.reshape(1) if way == "1d" else counts, torch.int32 if way == "int32" else torch.int64
    )
    return pick.call(x, times if way == "number" else repeats, **options)


@space("nn.functional.one_hot", corners=64)
def one_hot(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    batch = pick.batch("batch", (1, 0, 2, 3))
    count, classes = pick.sizes(batch.dim("indices"), Dim("classes", 1), cost=lambda n, c: batch.numel(n) * c)
    places = pick_places(pick, draw, (batch.numel(count),), 0, classes).reshape(batch.shape(count))
    is_inferred = places.size and pick.flag("inferred")
    return pick.call(array(places, dtype, broadcastable=True), -1 if is_inferred else classes)


@space("unravel_index", values=())
def unravel_index(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    batch = pick.batch("batch", (1, 0, 3))
    (count,) = pick.sizes(batch.dim("indices"), cost=lambda n: 8 * batch.numel(n))
    extents = pick.among(
        "extents",
        {"small": [(3, 5, 7), (120,), (1, 16, 1, 8)], "wide": [(4097, 4099), (2**21 + 1, 2**21 + 3, 2**20)]},
    )
    return pick.call(draw.indices(batch.shape(count), math.prod(extents), dtype), extents)
