"""Valid offsets of rows, with the coordinates or values that they divide."""

import math
from typing import Any

import numpy as np
import torch

from torchstone.operators import DENSE, Array, Call, Data, Dim, Draw, Operator, Pick, Shape, array, space
from torchstone.operators.given_outputs import blank
from torchstone.operators.indexing.index_patterns import pick_places
from torchstone.operators.private_kernels import pick_contiguous
from torchstone.operators.shape.frames import MOVED_VALUES, elements

_COMPRESS, _EXPAND = "aten._convert_indices_from_coo_to_csr", "aten._convert_indices_from_csr_to_coo"


def _pick_rows(pick: Pick, draw: Draw, batch: Shape) -> tuple[Data, int]:
    """The ascending rows of each matrix's entries, and how many rows there are."""
    rows, entries = pick.sizes(Dim("rows", 1), "entries", cost=lambda m, n: math.prod(batch) * (m + n) / 2)
    return np.sort(pick_places(pick, draw, (*batch, entries), len(batch), rows)), rows


def _pick_result(op: Operator, pick: Pick, shape: Shape) -> dict[str, bool | Array]:
    is_int32 = pick.flag("int32")
    if not op.name.endswith(".out"):
        return {"out_int32": is_int32}
    out = blank(shape, torch.int32 if is_int32 else torch.int64)
    return {"out_int32": is_int32, "out": pick_contiguous(pick, "into", out)}


@space(_COMPRESS, f"{_COMPRESS}.out")
def compress(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    places, rows = _pick_rows(pick, draw, ())
    x = pick_contiguous(pick, "start", array(places, dtype))
    return pick.call(x, rows, **_pick_result(op, pick, (rows + 1,)))


@space(_EXPAND, f"{_EXPAND}.out")
def expand(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    batches: dict[str, Any] = {"none": {"none": ()}, "some": {"3": (3,), "1": (1,), "2x3": (2, 3)}}
    batch = pick.among("batch", batches)
    places, rows = _pick_rows(pick, draw, batch)
    offsets = np.empty((*batch, rows + 1), np.int64)
    for matrix in np.ndindex(batch):
        offsets[matrix] = np.searchsorted(places[matrix], np.arange(rows + 1))
    columns = array(draw.indices(places.shape, 2**31 - 1).data, dtype)
    options = _pick_result(op, pick, (len(batch) + 2, places.size))
    return pick.call(array(offsets, dtype), columns, transpose=pick.flag("transpose"), **options)


def _pick_sequences(pick: Pick, draw: Draw) -> tuple[Array, int, int]:
    """Their offsets, the length of the longest, and the width of each step."""
    count, longest, width = pick.sizes(
        Dim("sequences", 1, usual=255),
        Dim("longest", 1, usual=255),
        Dim("width", 1),
        cost=lambda count, longest, width: count * (longest + 3) * width + 12 * count,
    )
    lengths = draw.indices(count, longest + 1).data.copy()
    if pick.detail("empty-ends", (False, True)):
        lengths[[0, -1]] = 0
    lengths[count // 2] = longest
    offsets = array(np.append(0, np.cumsum(lengths)), pick.choice("index", (torch.int64, torch.int32)))
    return offsets.laid_out(DENSE), longest, width


@space("aten._jagged_to_padded_dense_forward", values=MOVED_VALUES)
def pad(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    offsets, longest, width = _pick_sequences(pick, draw)
    room = pick.choice("room", {"exact": longest, "more": longest + 3, "less": (longest + 1) // 2})
    values = pick_contiguous(pick, "start", elements(draw, (int(offsets.data[-1]), width), dtype))
    padding = pick.detail("padding", (0.0, -7.0, -math.inf) if dtype.is_floating_point else (0.0, -7.0))
    return pick.call(values, [offsets], [room], padding)


@space("aten._padded_dense_to_jagged_forward", values=MOVED_VALUES)
def unpad(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    offsets, longest, width = _pick_sequences(pick, draw)
    room = pick.choice("room", {"exact": longest, "more": longest + 3})
    dense = pick_contiguous(pick, "start", elements(draw, (offsets.size - 1, room, width), dtype))
    return pick.call(dense, [offsets], int(offsets.data[-1]) if pick.flag("total") else None)
