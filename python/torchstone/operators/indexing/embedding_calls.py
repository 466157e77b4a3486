"""Embeddings and bags of them. OpInfo puts the weight before the indices."""

from typing import Any

import numpy as np
import torch

from torchstone.operators import Array, Call, Calls, Draw, Operator, array, calls, old_describe
from torchstone.operators.indexing.index_data import lengths, special

EMBEDDING, BAG = "nn.functional.embedding", "nn.functional.embedding_bag"
MODES = ("sum", "mean", "max")


def _bags(label: str, draw: Draw, weight: Array, count: int, bags: int = 5, **options: Any) -> Call:
    """Bags of uneven sizes, the second of them empty."""
    cuts = np.sort(draw.indices(bags, count + 1).data)
    cuts[0], cuts[2:3] = 0, cuts[1:2] if bags > 2 else 0
    offsets = array(np.append(cuts, count) if options.get("include_last_offset") else cuts, torch.int64)
    return Call(label, weight, draw.indices(count, weight.shape[0]), offsets=offsets, **options)


@calls("typical", EMBEDDING)
def embedding(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    weight, indices = draw.ordinary((11, 37), dtype), draw.indices((3, 7), 11)
    yield Call("plain", weight, indices)
    yield Call("padding", weight, indices, padding_idx=int(indices.data[0, 0]))
    yield Call("by-frequency", weight, indices, scale_grad_by_freq=True)


@calls("typical", BAG)
def bag(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    weight = draw.ordinary((11, 37), dtype)
    yield _bags("weighted", draw, weight, 23, mode="sum", per_sample_weights=draw.ordinary(23, dtype))
    for mode in MODES:
        yield _bags(mode, draw, weight, 23, mode=mode)
        yield _bags(f"{mode}/padding", draw, weight, 29, mode=mode, padding_idx=-2)
    scales = draw.ordinary(29, dtype)
    yield _bags("weighted/padding", draw, weight, 29, mode="sum", per_sample_weights=scales, padding_idx=3)
    yield _bags("by-frequency", draw, weight, 23, mode="sum", scale_grad_by_freq=True)


@calls("arguments", EMBEDDING, BAG)
def arguments(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    weight, indices = draw.ordinary((11, 19), dtype), draw.indices((3, 4), 11)
    yield Call("int32", weight, array(indices.data, torch.int32))
    yield Call(
        "last-is-padding",
        weight,
        indices.with_values(indices.data | 10 * (indices.data == 0)),
        padding_idx=-1,
    )
    for order, limit in ((2.0, 10.0), (1.0, 5.0)):
        yield Call(f"max-norm/{order}", weight.as_written(), indices, max_norm=limit, norm_type=order)
    for mode in MODES if op.name == BAG else ():
        yield Call(f"{mode}/2d", weight, indices, mode=mode)
        yield _bags(f"{mode}/last-offset", draw, weight, 17, mode=mode, include_last_offset=True)


@calls("values", EMBEDDING, BAG)
def values(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    if op.name == EMBEDDING:
        yield Call("special", special(draw, dtype)((11, 37)), draw.indices(29, 11))
        return
    for mode in MODES:
        yield _bags(f"{mode}/negative", draw, draw.ordinary((11, 37), dtype, -4, -1), 23, mode=mode)
        yield _bags(f"{mode}/inf", draw, special(draw, dtype, ["inf"])((11, 37)), 23, mode=mode)
    yield _bags("sum/nan", draw, special(draw, dtype, ["nan"])((11, 37)), 23, mode="sum")
    yield _bags("sum/ones", draw, array(np.ones((3, 9)), dtype), 4099, bags=1, mode="sum")


@calls("sizes", EMBEDDING, BAG)
def sizes(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    sized = {f"indices={n}": (n // 4 + 3, 2, n) for n in (0, 769, 3073, *lengths(0, 2))}
    sized |= {f"width={n}": (3, n, 2) for n in lengths(1, 2)}
    for turn, (label, (rows, width, count)) in enumerate(sized.items()):
        weight = draw.ordinary((rows, width), dtype)
        if op.name == EMBEDDING:
            yield Call(label, weight, draw.indices(count, rows), padding_idx=1)
        else:
            yield _bags(label, draw, weight, count, count // 8 + 1, mode=MODES[turn % 3])
    if op.name == BAG:
        wide = draw.ordinary((5, 2**14 + 3), dtype).as_written()
        yield Call("max-norm", wide, array([[4, 1]], torch.int64), max_norm=100.0)
    if op.name == EMBEDDING:
        yield Call("0d", draw.ordinary((5, 3), dtype), draw.indices((), 5))


# In 16 bits PyTorch's own kernels add up the weight's gradient narrowly, and there is no other.
old_describe(EMBEDDING, BAG, only={"backward-rows": (torch.float32, torch.float64)})


@calls("batched", EMBEDDING, BAG)
def batched(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    yield Call("rows", draw.ordinary((11, 67), dtype), draw.indices((7, 2), 11).as_batch())


@calls("bounds", EMBEDDING, BAG)
def bounds(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    for mode in MODES if op.name == BAG else [""]:
        for wrong in (11, -1):
            options = {"mode": mode} if mode else {}
            yield Call(
                f"{mode}{wrong}", draw.ordinary((11, 5), dtype), array([[0, wrong]], torch.int64), **options
            )
