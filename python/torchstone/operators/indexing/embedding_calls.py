"""Embeddings and bags of them. OpInfo puts the weight before the indices."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from torchstone.operators import (
    Array,
    Call,
    Calls,
    Draw,
    Family,
    Limitation,
    Operator,
    Traits,
    array,
    describe,
    dtypes,
    leave_out,
)
from torchstone.operators.indexing.crowded_gradients import of_embedding
from torchstone.operators.indexing.index_data import lengths, special

MODES = ("sum", "mean", "max")
_NARROW_SUM = "PyTorch adds up the weight's gradient in 16 bits, and there is no other gradient"


def _bags(label: str, draw: Draw, weight: Array, count: int, bags: int = 5, **options: Any) -> Call:
    """Bags of uneven sizes, the second of them empty."""
    cuts = np.sort(draw.indices(bags, count + 1).data)
    cuts[0], cuts[2:3] = 0, cuts[1:2] if bags > 2 else 0
    offsets = array(np.append(cuts, count) if options.get("include_last_offset") else cuts, torch.int64)
    return Call(label, weight, draw.indices(count, weight.shape[0]), offsets=offsets, **options)


def _tables(draw: Draw, dtype: torch.dtype) -> Iterator[tuple[str, Array, int]]:
    """A label, a weight and a number of indices, for each size."""
    for count in (0, 769, 3073, *lengths(0, 2)):
        yield f"indices={count}", draw.ordinary((count // 4 + 3, 2), dtype), count
    for width in lengths(1, 2):
        yield f"width={width}", draw.ordinary((3, width), dtype), 2


class Embedding(Family):
    def limitations(self, op: Operator) -> list[Limitation]:
        return [Limitation("backward-rows", _NARROW_SUM, only_in=dtypes.HALVES)]

    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        weight, indices = draw.ordinary((11, 37), dtype), draw.indices((3, 7), 11)
        yield Call("plain", weight, indices)
        yield Call("padding", weight, indices, padding_idx=int(indices.data[0, 0]))
        yield Call("by-frequency", weight, indices, scale_grad_by_freq=True)

    def arguments(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        weight, indices = draw.ordinary((11, 19), dtype), draw.indices((3, 4), 11)
        yield Call("int32", weight, array(indices.data, torch.int32))
        padded = indices.with_values(np.where(indices.data == 0, 10, indices.data))
        yield Call("last-is-padding", weight, padded, padding_idx=-1)
        for order, limit in ((2.0, 10.0), (1.0, 5.0)):
            yield Call(f"max-norm/{order}", weight.as_written(), indices, max_norm=limit, norm_type=order)
        if op.name.endswith("bag"):
            for mode in MODES:
                yield Call(f"{mode}/2d", weight, indices, mode=mode)
                yield _bags(f"{mode}/last-offset", draw, weight, 17, mode=mode, include_last_offset=True)

    def values(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield Call("special", special(draw, dtype)((11, 37)), draw.indices(29, 11))

    def sizes(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        for label, weight, count in _tables(draw, dtype):
            yield Call(label, weight, draw.indices(count, weight.shape[0]), padding_idx=1)
        yield Call("0d", draw.ordinary((5, 3), dtype), draw.indices((), 5))

    def batched(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield Call("rows", draw.ordinary((11, 67), dtype), draw.indices((7, 2), 11).as_batch())

    def bounds(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        for wrong in (11, -1):
            yield Call(f"{wrong}", draw.ordinary((11, 5), dtype), array([[0, wrong]], torch.int64))

    def errors(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        weight, indices = draw.ordinary((11, 5), dtype), draw.indices((2, 3), 11)
        yield Call("float-indices", weight, array(indices.data, torch.float32))
        yield Call("weight-rank", draw.ordinary((11, 5, 2), dtype), indices)
        yield Call("padding-past-the-end", weight, indices, padding_idx=11)


class EmbeddingBag(Embedding):
    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        weight = draw.ordinary((11, 37), dtype)
        yield _bags("weighted", draw, weight, 23, mode="sum", per_sample_weights=draw.ordinary(23, dtype))
        for mode in MODES:
            yield _bags(mode, draw, weight, 23, mode=mode)
            yield _bags(f"{mode}/padding", draw, weight, 29, mode=mode, padding_idx=-2)
        each = draw.ordinary(29, dtype)
        yield _bags("weighted/padding", draw, weight, 29, mode="sum", per_sample_weights=each, padding_idx=3)
        yield _bags("by-frequency", draw, weight, 23, mode="sum", scale_grad_by_freq=True)

    def values(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        for mode in MODES:
            yield _bags(f"{mode}/negative", draw, draw.ordinary((11, 37), dtype, -4, -1), 23, mode=mode)
            yield _bags(f"{mode}/inf", draw, special(draw, dtype, ["inf"])((11, 37)), 23, mode=mode)
        yield _bags("sum/nan", draw, special(draw, dtype, ["nan"])((11, 37)), 23, mode="sum")
        yield _bags("sum/ones", draw, array(np.ones((3, 9)), dtype), 4099, bags=1, mode="sum")

    def sizes(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        for turn, (label, weight, count) in enumerate(_tables(draw, dtype)):
            yield _bags(label, draw, weight, count, count // 8 + 1, mode=MODES[turn % 3])
        wide = draw.ordinary((5, 2**14 + 3), dtype).as_written()
        yield Call("max-norm", wide, array([[4, 1]], torch.int64), max_norm=100.0)

    def bounds(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        for mode in MODES:
            for call in super().bounds(op, dtype, draw):
                yield Call(f"{mode}{call.label}", *call.args, mode=mode)

    def errors(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield from super().errors(op, dtype, draw)
        weight, each = draw.ordinary((11, 5), dtype), draw.ordinary(7, dtype)
        yield Call("no-offsets", weight, draw.indices(7, 11))
        yield Call("float-offsets", weight, draw.indices(7, 11), offsets=array([0, 3], torch.float32))
        yield _bags("unknown-mode", draw, weight, 7, mode="median")
        yield _bags("weighted-mean", draw, weight, 7, mode="mean", per_sample_weights=each)
        yield _bags("too-few-weights", draw, weight, 9, mode="sum", per_sample_weights=each)


Embedding().register("nn.functional.embedding")
EmbeddingBag().register("nn.functional.embedding_bag")
describe(Traits(gradient_error=of_embedding), "nn.functional.embedding", "nn.functional.embedding_bag")
leave_out(
    Limitation("combinations", "a sparse gradient has no dense layout to check", part="the keyword sparse"),
    *("nn.functional.embedding", "nn.functional.embedding_bag"),
)
