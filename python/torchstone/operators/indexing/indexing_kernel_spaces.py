"""Valid calls of the kernels beneath subscripts, `unique`, searches and embeddings."""

from typing import Any

import numpy as np
import torch

from torchstone.operators import DENSE, Array, Call, Data, Dim, Draw, Operator, Pick, array, dtypes, space
from torchstone.operators.indexing.advanced_spaces import Subscript
from torchstone.operators.indexing.embedding_spaces import pick_offsets, pick_padding
from torchstone.operators.indexing.index_op_spaces import COMBINED_VALUES
from torchstone.operators.indexing.index_patterns import combinable, crowding, pick_mask, pick_places
from torchstone.operators.indexing.places import indexed_by
from torchstone.operators.indexing.sorting_spaces import pick_duplicates
from torchstone.operators.shape.frames import (
    BRIEFLY_ALONG,
    MOVED_VALUES,
    elements,
    pick_dim,
    pick_frame,
    pick_shape,
)

#: As in `Subscript`. A whole dimension before an index is None, which `torch.index_put` cannot pass.
_KEYS = {
    "later": ["wi", "wiw", "wwi", "wii", "wiiw"],
    "apart": ["iwi", "wiwi", "iwiw", "iwwi"],
    "mask": ["wm", "wmm", "wmw"],
}
_MODES = {"sum": 0, "weighted": 0, "mean": 1, "max": 2}
#: Up to so many terms of one sum have all their bits in use.
_MOST_ROUNDED = 12


def _indices(at: Subscript) -> list[Array | None]:
    items = [item if isinstance(item, Array) else None for item in at.key]
    while items[-1] is None:
        items.pop()
    return items


@space("aten.index.Tensor", values=MOVED_VALUES)
def index(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    at = Subscript(pick, draw, pick.among("key", _KEYS | {"later": ["iw", "i", "ii", *_KEYS["later"]]}), 12)
    return pick.call(elements(draw, at.shape, dtype), _indices(at))


@space("aten._index_put_impl", values=COMBINED_VALUES)
def index_put(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    letters, accumulate = pick.among("key", _KEYS), pick.flag("accumulate")
    at = Subscript(pick, draw, letters, 8, distinct=not accumulate)
    places = indexed_by(Array(np.empty(at.shape), dtype), _indices(at))
    shape = pick.choice("values", {"all": places.shape, "row": places.shape[-1:], "0d": ()})
    crowd = crowding(places) if shape == places.shape else crowding(places).max(initial=0)
    x, values = combinable(draw, at.shape, shape, dtype, "sum" if accumulate else "any", crowd)
    return pick.call(x, _indices(at), values, accumulate, pick.detail("unsafe", (False, True)))


def _pick_sought(pick: Pick, draw: Draw, dtype: torch.dtype) -> tuple[Array, Any]:
    """Even numbers with duplicates, and a number to look for."""
    (length,) = pick.sizes("length", cost=lambda n: n / 2)
    halves = draw.integers(length, dtype, -45, 45).data
    member = 2 * halves[draw.indices((), length).data].item() if length else 0
    numbers = {"member": member, "absent": member + 1, "fraction": member + 0.5, "above": 99, "below": -99}
    return array(2 * halves, dtype), pick.choice("sought", numbers)


@space("aten.isin.Scalar_Tensor")
def isin(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    (among, number), is_unique = _pick_sought(pick, draw, dtype), pick.flag("unique")
    among = among.with_values(np.unique(among.data)[::-1]) if is_unique else among
    return pick.call(number, among, assume_unique=is_unique, invert=pick.flag("invert"))


@space("aten.searchsorted.Scalar")
def searchsorted(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    edges, number = _pick_sought(pick, draw, dtype)
    sides: dict[str, Any] = {"left": {}, "right": {"side": "right"}, "flag": {"right": True}}
    options = pick.choice("side", sides) | {"out_int32": pick.flag("int32")}
    if pick.flag("sorter"):
        return pick.call(
            edges, number, **options, sorter=array(np.argsort(edges.data, kind="stable"), torch.int64)
        )
    return pick.call(edges.with_values(np.sort(edges.data)), number, **options)


@space("aten.nonzero_static", values=MOVED_VALUES)
def nonzero_static(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    mask = pick_mask(pick, draw, pick_shape(pick, weight=8)).data
    found = int(mask.sum())
    size = pick.choice("size", {"exact": found, "fewer": found // 2, "more": 2 * found + 3})
    x = array(mask, dtype, broadcastable=True)
    return pick.call(x, size=size, fill_value=pick.detail("fill", (-1, 0, 2**33)))


@space("aten._unique", "aten.unique_dim_consecutive")
def unique(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    frame, by_slices = pick_frame(pick, BRIEFLY_ALONG), op.name != "aten._unique"
    x, inverse = pick_duplicates(pick, draw, dtype, frame, by_slices=by_slices), pick.flag("inverse")
    if not by_slices:
        return pick.call(x, sorted=not pick.flag("unsorted"), return_inverse=inverse)
    dim = pick_dim(pick, frame.axis, frame.rank)
    return pick.call(x, dim=dim, return_inverse=inverse, return_counts=pick.flag("counts"))


def _incoming(draw: Draw, crowd: Data, width: int, dtype: torch.dtype, *, scaled: bool) -> Array:
    """Rows that meet `crowd` others are ±1 or 0: so few that a sum in the dtype itself still shows each."""
    shape, crowd, digits = (len(crowd), width), crowd[:, None], dtypes.format_of(dtype).digits
    most = 2 ** (digits // 2 - 1 if scaled else digits - 1)
    rng = draw.rng("incoming", shape)
    signs = (2 * rng.integers(2, size=shape) - 1) * (rng.random(shape) * crowd < most)
    data = signs if crowd.max(initial=0) > _MOST_ROUNDED else draw.ordinary(shape, dtype).data
    return array(data, dtype, broadcastable=True)


@space("aten.embedding_dense_backward", values=("nan", "inf"))
def embedding_backward(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    batch, by_frequency = pick.batch("batch", (1, 2, 0)), pick.flag("by-frequency")
    count, rows, width = pick.sizes(
        batch.dim("indices", least=int(by_frequency)),
        Dim("rows", 1, usual=255),
        Dim("width", 1),
        cost=lambda count, rows, width: (batch.numel(count) + rows) * (width + 1) / 4,
    )
    places = pick_places(pick, draw, (batch.numel(count),), 0, rows)
    padding = pick_padding(pick, draw, places, rows)
    grad = _incoming(draw, crowding(places), width, dtype, scaled=by_frequency)
    indices = array(places.reshape(batch.shape(count)), pick.detail("index", (torch.int64, torch.int32)))
    grad = grad.with_values(grad.data.reshape(*indices.shape, width))
    return pick.call(grad, indices, rows, padding["padding_idx"] % rows if padding else -1, by_frequency)


def _winners(draw: Draw, places: Data, sizes: Data, width: int) -> Data:
    """For each bag and column, one of the bag's rows. An empty bag has −1, as CUDA's forward leaves it."""
    within = draw.indices((len(sizes), width), 2**20).data % np.maximum(sizes, 1)[:, None]
    starts = (np.cumsum(sizes) - sizes)[:, None]
    return np.where(sizes[:, None] > 0, np.append(places, -1)[starts + within], -1)


@space("aten._embedding_bag_dense_backward", values=("nan",))
def bag_backward(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    mode, rows = pick.choice("mode", tuple(_MODES)), pick.detail("rows", (11, 1, 3, 50))
    by_frequency = mode != "max" and pick.flag("by-frequency")
    bags, length, width = pick.sizes(
        Dim("bags", 1),
        Dim("length", usual=15),
        Dim("width", 1),
        cost=lambda bags, length, width: (bags * (length + 1) + rows / 4) * (width + 1),
    )
    places = pick_places(pick, draw, (bags * length,), 0, rows)
    padding = pick_padding(pick, draw, places, rows)
    skipped = padding["padding_idx"] % rows if padding else -1
    owners = np.repeat(np.arange(bags), np.diff(pick_offsets(pick, draw, bags, length)))
    sizes = np.bincount(owners[places != skipped], minlength=bags)
    winners = _winners(draw, places[places != skipped], sizes, width) if mode == "max" else np.zeros(bags)
    crowd = np.full(bags, crowding(places).max(initial=0))
    grad = _incoming(draw, crowd, width, dtype, scaled=by_frequency or mode in ("weighted", "mean"))
    kind = pick.detail("index", (torch.int64, torch.int32))
    saved = (array(x, kind).laid_out(DENSE) for x in (places, owners, sizes, winners))
    weights = draw.ordinary(places.shape, dtype, -2, 2) if mode == "weighted" else None
    return pick.call(grad, *saved, rows, by_frequency, _MODES[mode], weights, skipped)
