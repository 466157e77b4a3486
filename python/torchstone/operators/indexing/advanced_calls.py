"""Indexing with several tensors or with masks, and operators whose results have a size of their own."""

from functools import partial
from typing import Any

import numpy as np
import torch

from torchstone.operators import (
    SAVES_TIME,
    Array,
    Call,
    Calls,
    Draw,
    Family,
    Limitation,
    Operator,
    Shape,
    array,
    dtypes,
    extra_calls,
    leave_out,
    special_values,
)
from torchstone.operators.indexing import index_data
from torchstone.operators.indexing.index_data import Fill, lengths, shapes, special, varied

ALL = slice(None)
_UNSAFE = ("_unsafe_masked_index", "_unsafe_masked_index_put_accumulate")
_NONZERO = ("nonzero", "argwhere", "nonzero_static")


@extra_calls("arguments", "__getitem__")
def subscripts(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    x = varied(draw, dtype)((3, 5, 4, 7))
    first, second, third = draw.indices((6, 1), 3), draw.indices(2, 5), draw.indices((6, 2), 4)
    keys = {
        "adjacent": (first, second),
        "apart": (first, ALL, third),
        "middle": (ALL, second, third),
        "all": (first, second, third, draw.indices(2, 7)),
        "mask": draw.mask((3, 5)),
        "inner-mask": (..., draw.mask(7)),
        "host-index": (ALL, second.on_host()),
        "with-slices": (slice(1, None), second, None, slice(None, None, 2)),
        "basic": (-1, slice(1, 4), ..., slice(1, None, 3)),
    }
    for label, key in keys.items():
        yield Call(label, x, key)


def _put(label: str, draw: Draw, fill: Fill, shape: Shape, count: int, *, accumulate: bool) -> Call:
    """Rows and columns of the first two dimensions; without `accumulate`, no pair is there twice."""
    cells = shape[0] * shape[1]
    chosen = draw.indices(count, cells) if accumulate else draw.permutation(cells)
    pair = tuple(array(part[:count], torch.int64) for part in np.divmod(chosen.data, max(shape[1], 1)))
    return Call(label, fill(shape), pair, fill((pair[0].size, *shape[2:])), accumulate=accumulate)


class IndexPut(Family):
    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        fill = varied(draw, dtype)
        for accumulate in (False, True):
            yield _put(f"accumulate={accumulate}", draw, fill, (4, 5, 3, 7), 13, accumulate=accumulate)

    def values(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield _put("special", draw, special(draw, dtype), (4, 5, 7), 17, accumulate=False)
        fill = special(draw, dtype, ["inf", "nan", "wide"])
        yield _put("accumulate/special", draw, fill, (4, 5, 7), 17, accumulate=True)
        whole = partial(draw.integers, dtype=dtype, low=-1, high=1)
        crowded = _put("accumulate/duplicates", draw, whole, (2, 2, 7), 200, accumulate=True)
        yield crowded
        yield Call("duplicates", *crowded.args)

    def sizes(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        fill = varied(draw, dtype)
        for turn, n in enumerate((0, *lengths(0, 2))):
            yield _put(f"indices={n}", draw, fill, (n // 2 + 1, 3), n, accumulate=turn % 2 == 1)
        for turn, n in enumerate((0, *lengths(1, 2))):
            yield _put(f"inner={n}", draw, fill, (2, 1, n), 2, accumulate=turn % 2 == 1)

    def arguments(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        fill, rows, mask = varied(draw, dtype), array([3, 0, 4], torch.int64), draw.mask((5, 7))
        x, columns = fill((5, 7)), array([6, 1], torch.int64)
        for accumulate in (False, True):
            variants: dict[str, tuple[Any, Array]] = {
                "0d-value": ((array([1, 1 if accumulate else 2, 3], torch.int64),), fill(())),
                "broadcast-value": ((rows,), fill((7,))),
                "negative": ((rows.with_values(rows.data - 5),), fill((3, 7))),
                "int32": ((array(rows.data, torch.int32),), fill((3, 7))),
                "crosswise": ((rows.with_values(rows.data[:, None]), columns), fill((3, 2))),
                "mask": ((mask,), fill((int(mask.data.sum()),))),
                "mask-0d-value": ((mask,), fill(())),
            }
            for label, (indices, values) in variants.items():
                yield Call(f"accumulate={accumulate}/{label}", x, indices, values, accumulate=accumulate)

    def bounds(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        x, values = draw.ordinary((5, 7), dtype), draw.ordinary((2, 7), dtype)
        for accumulate in (False, True):
            for wrong in (5, -6):
                indices = (array([0, wrong], torch.int64),)
                yield Call(f"accumulate={accumulate}/{wrong}", x, indices, values, accumulate=accumulate)

    def errors(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        x, rows, values = (
            draw.ordinary((5, 7), dtype),
            array([3, 0], torch.int64),
            draw.ordinary((2, 7), dtype),
        )
        one = draw.ordinary((), dtype)
        invalid = {
            "too-many-indices": ((rows, rows, rows), one),
            "unlike-indices": ((rows, array([1, 2, 3], torch.int64)), one),
            "float-index": ((array(rows.data, torch.float32),), values),
            "mask-shape": ((draw.mask((5, 6)),), one),
            "values-shape": ((rows,), draw.ordinary((3, 7), dtype)),
        }
        for accumulate in (False, True):
            for label, operands in invalid.items():
                yield Call(f"accumulate={accumulate}/{label}", x, *operands, accumulate=accumulate)
        yield Call("values-dtype", x, (rows,), array(values.data, torch.int32))

    def batched(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        fill, rows = varied(draw, dtype), array([1, 0, 0, 1, 1, 0, 1], torch.bool)
        yield Call("rows", fill((7, 37)).as_batch(), (rows.as_batch(),), fill((37,)))


IndexPut().register("index_put")
leave_out(
    Limitation(
        "combinations",
        "torch.index_put takes no None; the axis arguments assigns to them",
        part="whole dimensions before an index",
    ),
    "index_put",
)
leave_out(Limitation("method", "the function is the method"), "__getitem__")


def _masked(op: Operator, label: str, draw: Draw, fill: Fill, shape: Shape, share: float = 0.5) -> Call:
    """A call of any operator that is described by one shape and a mask over it."""
    x, mask = fill(shape), draw.mask(shape, share)
    sparse = x.with_values(np.where(mask.data, x.data, np.zeros((), x.data.dtype)))
    match op.name:
        case "masked_select":
            return Call(label, x, mask)
        case "masked_scatter":
            return Call(label, x, mask, fill(shape))
        case "nonzero_static":
            return Call(label, sparse, size=x.size // 2 + 1)
        case "repeat_interleave":
            return Call(label, x, draw.integers(shape[-1:], torch.int64, 0, 2), -1 if shape else None)
        case "nonzero" | "argwhere":
            return Call(label, sparse)
    indices = [draw.indices([1] * dim + [n] + [1] * (len(shape) - dim - 1), n) for dim, n in enumerate(shape)]
    return Call(label, x, mask, indices, 1 if op.name == "_unsafe_masked_index" else fill(shape))


class ByMask(Family):
    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield _masked(op, "4d", draw, varied(draw, dtype), (2, 3, 5, 7))

    def values(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        for label, share in (("none", 0), ("all", 1), ("few", 0.02)):
            yield _masked(op, label, draw, varied(draw, dtype), (7, 37), share)
        if op.name in _NONZERO and dtypes.is_inexact(dtype):
            for name in special_values(dtype):
                yield _masked(op, name, draw, special(draw, dtype, [name]), (7, 37), 0.9)
        elif op.name == _UNSAFE[1]:
            yield _masked(op, "special", draw, special(draw, dtype, ["inf", "nan", "wide"]), (7, 37), 0.9)
        else:
            yield _masked(op, "special", draw, special(draw, dtype), (7, 37), 0.9)

    def sizes(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        for label, shape in shapes():
            if op.name not in _UNSAFE or (shape and all(shape) and shape[0] <= 4097):
                yield _masked(op, label, draw, varied(draw, dtype), shape)
        if op.name in _UNSAFE:
            for label, shape in shapes(2**15):
                if shape and (not all(shape) or shape[0] > 4097):
                    yield _masked(op, label, draw, varied(draw, dtype), shape)


ByMask().register("masked_select", "masked_scatter", "repeat_interleave", *_NONZERO, *_UNSAFE)
leave_out(Limitation("errors", "it takes any tensor, and nothing else"), "argwhere")
leave_out(index_data.NO_ROWS, "masked_select", "masked_scatter", *_NONZERO, _UNSAFE[1])
leave_out(index_data.NARROW_SUM, _UNSAFE[0])
leave_out(
    Limitation("long", SAVES_TIME, except_in=[torch.float32]), "masked_select", "masked_scatter", *_NONZERO
)
leave_out(index_data.UNCHECKED, *_UNSAFE)
leave_out(Limitation("sizes", "they have no dimension to index", part="0-dim tensors"), *_UNSAFE)
leave_out(Limitation("sizes", SAVES_TIME, part="most lengths above 4097"), *_UNSAFE)


@extra_calls("long", "masked_select", "masked_scatter", *_NONZERO)
def long(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    yield _masked(op, "n=2^24+43", draw, varied(draw, dtype), (2**24 + 43,), 0.999)


@extra_calls("batched", "repeat_interleave", _UNSAFE[0])
def independent_rows(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    x = varied(draw, dtype)((7, 13))
    if op.name == "repeat_interleave":
        yield Call("rows", x.as_batch(), array(np.arange(13) % 4, torch.int64), 1)
    else:
        yield Call("rows", x, draw.mask((5, 13)).as_batch(), [draw.indices(5, 7).as_batch()], 1)


@extra_calls("errors", "masked_select", "masked_scatter", *_UNSAFE)
def invalid_masks(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    x, mask, *rest = _masked(op, "", draw, varied(draw, dtype), (3, 5)).args
    yield Call("mask-shape", x, draw.mask((3, 4)), *rest)
    if op.name not in _UNSAFE:
        yield Call("float-mask", x, array(mask.data, torch.float32), *rest)
    if op.name == "masked_select":
        yield Call("out-dtype", x, mask, out=array([], torch.int32).as_written())
    elif op.name == "masked_scatter":
        yield Call("source-dtype", x, mask, array(rest[0].data, torch.int32))
    else:
        yield Call("float-index", x, mask, [array(index.data, torch.float32) for index in rest[0]], rest[1])


@extra_calls("errors", "nonzero", "nonzero_static", "repeat_interleave")
def invalid_keywords(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    options: dict[str, dict[str, dict[str, Any]]] = {
        "nonzero": {"out-dtype": {"out": array([], torch.float32).as_written()}},
        "nonzero_static": {"size=-1": {"size": -1}},
        "repeat_interleave": {
            "negative": {"repeats": -1},
            "dim=2": {"repeats": 2, "dim": 2},
            "too-few-counts": {"repeats": array([1, 2], torch.int64), "dim": 1},
            "matrix-of-counts": {"repeats": array(np.ones((3, 5)), torch.int64)},
        },
    }
    for label, chosen in options[op.name].items():
        yield Call(label, draw.ordinary((3, 5), dtype), **chosen)


@extra_calls("arguments", "masked_select", "masked_scatter")
def broadcast_masks(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    fill = varied(draw, dtype)
    source = [fill((4, 50))] if op.name == "masked_scatter" else []
    yield Call("row", fill((5, 37)), draw.mask(37), *source)
    yield Call("column", fill((5, 37)), draw.mask((5, 1)), *source)
    yield Call("input", fill((37,)), draw.mask((5, 37)), *source)


@extra_calls("arguments", "nonzero", "nonzero_static", "repeat_interleave")
def keywords(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    x, counts = draw.integers((3, 5, 7), dtype, -1, 1), draw.integers(5, torch.int32, 0, 3)
    options: dict[str, dict[str, dict[str, Any]]] = {
        "nonzero": {"as-tuple": {"as_tuple": True}},
        "nonzero_static": {"padded": {"size": 120, "fill_value": -7}, "size=0": {"size": 0}},
        "repeat_interleave": {
            "number": {"repeats": 3, "dim": 0},
            "flat": {"repeats": 2},
            "one-count": {"repeats": array([2], torch.int64), "dim": 2},
            "output-size": {"repeats": counts, "dim": 1, "output_size": int(counts.data.sum())},
        },
    }
    for label, chosen in options[op.name].items():
        call = Call(label, x, **chosen)
        call.takes_out = "as_tuple" not in chosen
        yield call
