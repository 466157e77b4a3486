"""Valid calls of embeddings and of bags of them."""

from typing import Any

import numpy as np
import torch

from torchstone.operators import (
    DENSE,
    MISALIGNED,
    STRIDED,
    Array,
    Call,
    Data,
    Dim,
    Draw,
    Operator,
    Pick,
    array,
    space,
    terms,
    tiled,
)
from torchstone.operators.indexing.index_patterns import pick_places
from torchstone.operators.shape.frames import elements

_OPTIONS = {"none": ["none"], "by-frequency": ["by-frequency"], "max-norm": ["norm2", "norm1", "norm3"]}


def pick_padding(pick: Pick, draw: Draw, places: Data, rows: int) -> dict[str, int]:
    """Puts the padding index among `places`: here and there, and all through their end."""
    where = pick.among("padding", {"none": ["none"], "some": ["first", "last", "middle"]})
    if where == "none":
        return {}
    padding = {"first": 0, "last": -1, "middle": rows // 2}[where]
    places[draw.mask(places.size, 1 / 8).data] = places[places.size - places.size // 4 :] = padding % rows
    return {"padding_idx": padding}


def _with_option(option: str, weight: Array) -> tuple[Array, dict[str, Any]]:
    if not option.startswith("norm"):
        return weight, {} if option == "none" else {"scale_grad_by_freq": True}
    # Every other row is halved, so that some are above the limit and some below.
    order, scales = float(option[-1]), 0.5 ** (np.arange(weight.shape[0])[:, None] % 2)
    limit = round(0.7 * float(np.abs(weight.data[0]).mean()) * weight.shape[1] ** (1 / order), 2) + 0.01
    return weight.with_values(weight.data * scales).as_written(), {"max_norm": limit, "norm_type": order}


@space("nn.functional.embedding", values=("nan", "-inf", "zero"), corners=36)
def embedding(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    batch, option = pick.batch("batch", (1, 2, 0, 3)), pick.among("option", _OPTIONS)
    each = 6 if option.startswith("norm") else 1
    count, rows, width = pick.sizes(
        batch.dim("indices"),
        Dim("rows", 1),
        Dim("width", 1),
        cost=lambda count, rows, width: each * (batch.numel(count) + rows) * (width + 1),
    )
    places = pick_places(pick, draw, (batch.numel(count),), 0, rows)
    padding = pick_padding(pick, draw, places, rows)
    kind = pick.choice("index", (torch.int64, torch.int32))
    weight, options = _with_option(option, elements(draw, (rows, width), dtype))
    indices = array(places.reshape(batch.shape(count)), kind, broadcastable=True)
    return pick.call(weight, indices, **padding, **options)


def pick_offsets(pick: Pick, draw: Draw, bags: int, length: int) -> Data:
    """With the end of the last bag."""
    cuts = np.arange(bags + 1) * length
    if (spread := pick.detail("spread", ("uneven", "even", "empty-ends"))) != "even" and bags > 1:
        cuts[1:-1] = np.sort(draw.indices(bags - 1, bags * length + 1).data)
        if spread == "empty-ends":
            cuts[1], cuts[-2] = 0, cuts[-1]
    return cuts


@space("nn.functional.embedding_bag", values=("nan", "inf", "-inf"), corners=32)
def embedding_bag(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    mode = pick.choice("mode", ("sum", "weighted", "mean", "max"))
    # The mode max has no scaling by frequency.
    option = pick.among("option", _OPTIONS | ({"by-frequency": []} if mode == "max" else {}))
    rows = pick.detail("rows", (11, 1, 3, 50))
    each = 8 if option.startswith("norm") else 4
    bags, length, width = pick.sizes(
        Dim("bags", 1),
        "length",
        Dim("width", 1),
        cost=lambda bags, length, width: each * (bags * (length + 2) + rows / 4) * (width + 1),
    )
    places = pick_places(pick, draw, (bags * length,), 0, rows)
    options: dict[str, Any] = {"mode": "sum" if mode == "weighted" else mode}
    options |= pick_padding(pick, draw, places, rows)
    kind = pick.detail("index", (torch.int64, torch.int32))
    given = pick.among("given", {"offsets": ["offsets", "last-offset"], "matrix": ["matrix"] * (length > 0)})
    places = places.reshape(bags, length) if given == "matrix" else places
    if mode == "weighted":
        options["per_sample_weights"] = terms(draw, places.shape, dtype, length)
    if given != "matrix":
        cuts = pick_offsets(pick, draw, bags, length)
        layout = pick.detail("offsets", {"dense": DENSE, "offset": MISALIGNED, "strided": STRIDED})
        options["offsets"] = array(cuts if given == "last-offset" else cuts[:-1], kind).laid_out(layout)
        options["include_last_offset"] = given == "last-offset"
    if mode == "max":
        high = pick.detail("values", {"any": 4, "negative": -1})
        weight = tiled((rows, width), lambda shape: draw.ordinary(shape, dtype, -4, high))
    else:
        weight = terms(draw, (rows, width), dtype, length)
    weight, more = _with_option(option, weight)
    return pick.call(weight, array(places, kind, broadcastable=True), **options, **more)
