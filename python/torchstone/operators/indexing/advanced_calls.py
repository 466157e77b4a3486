"""Indexing with several tensors or with masks, and operators whose results have a size of their own."""

from typing import Any

import numpy as np
import torch

from torchstone.operators import (
    Array,
    Call,
    Calls,
    Draw,
    Operator,
    array,
    calls,
    dtypes,
    old_describe,
    special_values,
)
from torchstone.operators.indexing.index_data import Fill, Shape, lengths, shapes, special, varied

ALL = slice(None)


@calls("arguments", "__getitem__")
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


@calls("typical", "index_put")
def put_typical(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    for accumulate in (False, True):
        yield _put(
            f"accumulate={accumulate}", draw, varied(draw, dtype), (4, 5, 3, 7), 13, accumulate=accumulate
        )


@calls("values", "index_put")
def put_values(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    yield _put("special", draw, special(draw, dtype), (4, 5, 7), 17, accumulate=False)
    yield _put(
        "accumulate/special",
        draw,
        special(draw, dtype, ["inf", "nan", "wide"]),
        (4, 5, 7),
        17,
        accumulate=True,
    )
    crowded = _put(
        "accumulate/duplicates",
        draw,
        lambda s: draw.integers(s, dtype, -1, 1),
        (2, 2, 7),
        200,
        accumulate=True,
    )
    yield crowded
    yield Call("duplicates", *crowded.args)


@calls("sizes", "index_put")
def put_sizes(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    fill = varied(draw, dtype)
    for turn, n in enumerate((0, *lengths(0, 2))):
        yield _put(f"indices={n}", draw, fill, (n // 2 + 1, 3), n, accumulate=turn % 2 == 1)
    for turn, n in enumerate((0, *lengths(1, 2))):
        yield _put(f"inner={n}", draw, fill, (2, 1, n), 2, accumulate=turn % 2 == 1)


@calls("arguments", "index_put")
def put_arguments(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    fill, rows, mask = varied(draw, dtype), array([3, 0, 4], torch.int64), draw.mask((5, 7))
    x = fill((5, 7))
    for accumulate in (False, True):
        variants: dict[str, tuple[Any, Array]] = {
            "0d-value": ((array([1, 1 if accumulate else 2, 3], torch.int64),), fill(())),
            "broadcast-value": ((rows,), fill((7,))),
            "negative": ((rows.with_values(rows.data - 5),), fill((3, 7))),
            "int32": ((array(rows.data, torch.int32),), fill((3, 7))),
            "crosswise": ((rows.with_values(rows.data[:, None]), array([6, 1], torch.int64)), fill((3, 2))),
            "mask": ((mask,), fill((int(mask.data.sum()),))),
            "mask-0d-value": ((mask,), fill(())),
        }
        for label, (indices, values) in variants.items():
            yield Call(f"accumulate={accumulate}/{label}", x, indices, values, accumulate=accumulate)


@calls("bounds", "index_put")
def put_bounds(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    x, values = draw.ordinary((5, 7), dtype), draw.ordinary((2, 7), dtype)
    for accumulate in (False, True):
        for wrong in (5, -6):
            indices = (array([0, wrong], torch.int64),)
            yield Call(f"accumulate={accumulate}/{wrong}", x, indices, values, accumulate=accumulate)


def _by_shape(op: Operator, label: str, draw: Draw, fill: Fill, shape: Shape, share: float = 0.5) -> Call:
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


_UNSAFE = ("_unsafe_masked_index", "_unsafe_masked_index_put_accumulate")
_FINDING = ("nonzero", "argwhere", "nonzero_static")
_BY_SHAPE = ("masked_select", "masked_scatter", "repeat_interleave", *_FINDING, *_UNSAFE)


@calls("typical", *_BY_SHAPE)
def typical(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    yield _by_shape(op, "4d", draw, varied(draw, dtype), (2, 3, 5, 7))


@calls("values", *_BY_SHAPE)
def values(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    for label, share in (("none", 0), ("all", 1), ("few", 0.02)):
        yield _by_shape(op, label, draw, varied(draw, dtype), (7, 37), share)
    if op.name != _UNSAFE[1]:
        for name in (
            special_values(dtype) if op.name in _FINDING and dtypes.is_inexact(dtype) else ["special"]
        ):
            fill = special(draw, dtype, None if name == "special" else [name])
            yield _by_shape(op, name, draw, fill, (7, 37), 0.9)


@calls("sizes", *_BY_SHAPE)
def sizes(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    for label, shape in shapes():
        if op.name not in _UNSAFE or (shape and all(shape) and shape[0] < 5000):
            yield _by_shape(op, label, draw, varied(draw, dtype), shape)


@calls("long", "masked_select", "nonzero", dtypes=[torch.float32])
def long(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    yield _by_shape(op, "n=2^24+43", draw, varied(draw, dtype), (2**24 + 43,), 0.999)


@calls("arguments", "masked_select", "masked_scatter")
def broadcast_masks(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    fill = varied(draw, dtype)
    source = [fill((4, 50))] if op.name == "masked_scatter" else []
    for label, shape, masked in (
        ("row", (5, 37), (37,)),
        ("column", (5, 37), (5, 1)),
        ("input", (37,), (5, 37)),
    ):
        yield Call(label, fill(shape), draw.mask(masked), *source)


@calls("arguments", "nonzero", "nonzero_static", "repeat_interleave")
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


@calls("typical", "nn.functional.one_hot")
def one_hot(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    yield Call("classes=11", draw.indices((2, 3, 5, 7), 9), 11)
    yield Call("inferred", draw.indices((5, 7), 9))


@calls("sizes", "nn.functional.one_hot")
def one_hot_sizes(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    yield from (Call(label, draw.indices(shape, 2), 2) for label, shape in shapes())
    yield from (Call(f"classes={n}", array([0, n - 1], dtype), n) for n in lengths())


@calls("bounds", "nn.functional.one_hot")
def one_hot_bounds(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    yield from (Call(f"class={wrong}", array([0, wrong], dtype), 5) for wrong in (5, -1))


@calls("typical", "unravel_index")
def unravel(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    yield Call("small", draw.indices((2, 3, 5, 7), 105, dtype), (3, 5, 7))
    yield Call("large", draw.indices(37, 2**62, dtype), (2**21 + 1, 2**21 + 3, 2**20 + 7))


old_describe("__getitem__", without={"method": "the function is the method"})
