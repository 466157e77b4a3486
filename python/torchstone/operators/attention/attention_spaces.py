"""What a valid call of attention is."""

import math
from typing import Any

import numpy as np
import torch

from torchstone.operators import (
    Array,
    Call,
    Data,
    Dim,
    Draw,
    Operator,
    Pick,
    Shape,
    array,
    dtypes,
    space,
    tiled,
)
from torchstone.operators.attention.attention_calls import ATTENTION, MULTI_HEAD, layer_call
from torchstone.operators.attention.attention_operands import heavy_values, kept_keys, stored, with_scores


def _named(*shapes: Shape) -> dict[str, Shape]:
    return {"x".join(map(str, shape)) or "none": shape for shape in shapes}


#: The dimensions before the last two, ending in the heads of keys and values. Fused kernels take only two.
_PLANES = {
    "one-row": _named((1, 2), (1, 1), (1, 3), (1, 4), (1, 8)),
    "batch": _named((2, 2), (2, 1), (2, 3), (3, 1), (3, 2), (9, 1)),
    "unfused": _named((2,), (3,), (), (2, 1, 2)),
}
#: Kernels are compiled for a few widths, and pad or refuse the others.
_WIDTHS = {
    "narrow": (8, 16, 32),
    "usual": (64, 128),
    "aligned": (24, 40, 48, 72, 80, 96, 112, 160, 192, 256),
    "other": (1, 2, 3, 4, 7, 12, 20, 33, 63, 100, 130, 264, 512),
}
#: How keys and values serve several queries' heads, or rows of the batch, and the size of a group.
_SHARING = {
    "own": {"own": ("own", 1)},
    "grouped": {f"grouped{group}": ("grouped", group) for group in (2, 1, 3, 4, 8)},
    "expanded": {f"expanded{group}": ("expanded", group) for group in (2, 3, 4)},
    "other": {
        "one-head": ("one-head", 2),
        "broadcast-heads": ("broadcast-heads", 2),
        "broadcast-batch": ("broadcast-batch", 1),
        "expanded-batch": ("expanded-batch", 1),
    },
}
_MASKS = {
    "none": ["none"],
    "causal": ["causal"],
    "bool": ["bool"],
    "float": ["bias", "minus-inf", "lowest", "low-rows"],
}
#: A mask's dimensions, from the batch to the keys. One that is broadcast is a 1.
_MASK_SHAPES = {
    "planes": ("nn", "nnnn", "n1nn", "11nn", "1nnn", "nnn"),
    "lines": ("n11n", "111n", "nn1n", "1n1n", "1n", "nnn1"),
}
_SCALES = (0.125, 0.01, 0.05, 0.09, 0.2, 0.3, 0.5, 1.0, -0.2, 0.0)


def _mask(kind: str, full: Shape, dtype: torch.dtype, pick: Pick, draw: Draw) -> Array:
    signs = pick.among("mask-shape", _MASK_SHAPES)[-len(full) :]
    shape = tuple(size if sign == "n" else 1 for sign, size in zip(signs, full[-len(signs) :], strict=True))
    if kind in ("bias", "low-rows"):
        bias = tiled(shape, lambda shape: draw.ordinary(shape, dtype, -2, 2))
        # There, exp(-logsumexp) overflows in the padding of a tile.
        return (
            bias if kind == "bias" else bias.with_values(bias.data - 128 * draw.mask((*shape[:-1], 1)).data)
        )
    pattern = pick.detail("kept", ("random", "right-padding", "left-padding", "window"))
    kept = kept_keys(shape, pattern, draw)
    if kind == "lowest":  # it would absorb the scores of a row that keeps nothing, so no axis may repeat it
        return array(np.where(kept, 0, -dtypes.format_of(dtype).max), dtype)
    if pick.detail("masked-rows", (False, True)):
        kept = kept & draw.mask((*shape[:-1], 1), 0.8).data
    if kind == "bool":
        return array(kept, torch.bool, broadcastable=True)
    return array(np.where(kept, 0, -np.inf), dtype, broadcastable=True)


@space(ATTENTION, corners=80)
def attention(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    planes, mask = pick.among("planes", _PLANES), pick.among("mask", _MASKS)
    sharing, group = pick.among("kv", _SHARING)
    width = pick.among("width", _WIDTHS)
    others = {str(other): other for other in (8, 16, 32, 64, 128, 5, 72) if other != width}
    value_width = pick.among("value-width", {"same": {"same": width}, "other": others})

    def cost(queries: int, keys: int) -> float:
        features = width + value_width
        work = queries * keys * (6 + features / 64) + (2 * queries + keys) * features
        # The power lets ordinary calls have real heads, which cost no more than a call's overhead.
        return float((math.prod(planes) * group * work) ** 1.25 / 84)

    queries, keys = pick.sizes("queries", "keys", cost=cost)
    own = shared = planes
    if own:
        own = (*own[:-1], own[-1] * group)
        shared = {
            "expanded": own,
            "one-head": (*own[:-1], 1),
            "broadcast-heads": (*own[:-1], 1),
            "broadcast-batch": (1, *own[1:]),
        }.get(sharing, shared)
    options: dict[str, Any] = {"is_causal": True} if mask == "causal" else {}
    if own and sharing in ("grouped", "one-head"):
        options["enable_gqa"] = True
    if (scale := pick.among("scale", {"default": [None], "given": _SCALES})) is not None:
        options["scale"] = scale

    query, key = (
        tiled((*shape, width), lambda shape: draw.ordinary(shape, dtype, -1.5, 1.5))
        for shape in ((*own, queries), (*shared, keys))
    )
    scores = pick.among(
        "scores", {"ordinary": ["ordinary"], "far": ("peaked", "negative", "rising", "falling", "huge")}
    )
    query, key = with_scores(query, key, scores, 1 / math.sqrt(width) if scale is None else scale)
    value = heavy_values((*shared, keys, value_width), dtype, draw)
    storage = pick.among(
        "storage",
        {
            "any": ["any"],
            "projected": ("split", "packed", "positions-first"),
            "cache": ("cache", "split-cache"),
        },
    )
    expanded = {"expanded": -3, "expanded-batch": 0}.get(sharing)
    query = stored(query, "any" if storage.endswith("cache") else storage)
    key, value = (stored(x, storage, expanded) for x in (key, value))
    if mask not in ("none", "causal"):
        given = _mask(mask, (*own, queries, keys), dtype, pick, draw)
        if given.dtype in dtypes.HALVES and pick.detail("float32-mask", (False, True)):
            given = given.like(given.data, torch.float32)
        options["attn_mask"] = given
    return pick.call(query, key, value, **options)


@space(MULTI_HEAD)
def multi_head_attention(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    batch = pick.among("batch", {"one": _named((1,)), "several": _named((2,), (3,)), "none": _named(())})
    heads = pick.among("heads", {"several": (2, 3, 4), "one": (1,)})
    head_width = pick.among("head-width", {"aligned": (8, 16), "other": (1, 3, 5)})
    sources = pick.choice("sources", ("three", "one", "two", "separate", "static"))
    mask = pick.choice("mask", ("none", "shared", "by-head", "causal"))
    planes, width = math.prod(batch) * heads, heads * head_width

    def cost(queries: int, keys: int) -> float:
        keys = queries if sources == "one" else keys
        return planes * (2 * queries * keys + (queries + keys) * head_width)

    queries, keys = pick.sizes(Dim("queries", 1), Dim("keys", 1, *[1] * (sources == "one")), cost=cost)
    keys = queries if sources == "one" else keys
    is_bool = pick.flag("bool-masks")

    def masking(kept: Data) -> Array:
        """The first key always takes part: a row without any gives NaN on one path, and zeros on another."""
        kept = kept | (np.arange(keys) == 0)
        if is_bool:
            return array(~kept, torch.bool)
        bias = 0 if mask == "causal" else draw.ordinary(kept.shape, dtype, -1, 1).data
        return array(np.where(kept, bias, -np.inf), dtype)

    results = {"mean": {}, "none": {"need_weights": False}, "each": {"average_attn_weights": False}}
    options: dict[str, Any] = dict(pick.choice("weights", results))
    if mask == "causal":
        options |= {"attn_mask": masking(np.tri(queries, keys, dtype=np.bool_)), "is_causal": True}
    elif mask != "none":
        options["attn_mask"] = masking(draw.mask((*[planes] * (mask == "by-head"), queries, keys)).data)
    if pick.flag("padding"):
        options["key_padding_mask"] = masking(kept_keys((*batch, keys), "right-padding", draw))
    if sources == "separate":
        options["use_separate_proj_weight"] = True
    if sources == "static":
        options |= {f"static_{x}": draw.ordinary((planes, keys, head_width), dtype, -1, 1) for x in "kv"}
    if mask != "causal":  # with a further key, the mask is not causal
        options["zero_key"] = pick.flag("zero-key")
        options["extra_keys"] = sources != "static" and pick.flag("bias-key")
    options |= {"batch": batch, "queries": queries, "keys": keys, "width": width, "heads": heads}
    count = {"one": 1, "two": 2}.get(sources, 3)
    return layer_call("", dtype, draw, sources=count, biases=pick.flag("biases"), **options)
