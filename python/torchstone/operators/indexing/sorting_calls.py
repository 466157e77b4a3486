"""Sorting, distinct values, searching and histograms."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from torchstone.operators import RANKS, Array, Call, Calls, Draw, Operator, array, calls, old_describe
from torchstone.operators.indexing.index_data import lengths, shapes, special, varied

SORTS = ("sort", "argsort", "msort", "topk")
UNIQUES = ("unique", "unique_consecutive")
SEARCHES = ("searchsorted", "bucketize", "isin")
HISTOGRAMS = ("histc", "histogram", "histogramdd", "bincount")


def _sorts(op: Operator, label: str, x: Array, dim: int) -> list[Call]:
    """One call for each way to sort `x` along `dim`."""
    if op.name == "msort":
        return [Call(label, x.with_values(np.moveaxis(x.data, dim, 0)) if x.ndim else x)]
    if op.name == "topk":
        length = x.shape[dim] if x.ndim else 1
        ways = {
            "largest": (min(length, 5), True),
            "smallest": (-(-length // 2), False),
            "all": (length, True),
        }
        return [Call(f"{name}/{label}", x, k, dim, largest) for name, (k, largest) in ways.items()]
    return [
        Call(
            f"{'stable-' * stable}{'down' if down else 'up'}/{label}",
            x,
            dim=dim,
            descending=down,
            stable=stable,
        )
        for stable in (False, True)
        for down in (False, True)
    ]


@calls("typical", *SORTS)
def sort_typical(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    yield from _sorts(op, "inner", varied(draw, dtype)((2, 3, 2, 37)), -1)
    yield from _sorts(op, "outer", varied(draw, dtype)((19, 5)), 0)[1:2]
    if op.name in ("sort", "argsort"):
        yield Call("without-stable", varied(draw, dtype)((5, 19)), 1, True)


@calls("values", *SORTS)
def sort_values(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """At three lengths, since short, middling and long rows have kernels of their own."""
    for length in (19, 301, 4099):
        shape = (2, length)
        ascending = np.sort(varied(draw, dtype)(shape).data)
        kinds = {"special": special(draw, dtype)(shape), "ties": draw.integers(shape, dtype, -2, 2)}
        kinds |= {"ordered": array([ascending[0], ascending[1, ::-1]], dtype)}
        for name in ("nan", "inf", "zero") if dtype.is_floating_point else ():
            kinds[name] = special(draw, dtype, [name])(shape)
        for name, x in kinds.items():
            yield from _sorts(op, f"{name}/n={length}", x, -1)
        if op.name == "topk":
            yield Call(f"unsorted/n={length}", kinds["special"], length // 3, sorted=False)


@calls("sizes", *SORTS)
def sort_sizes(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    sized = [
        (label, shape, -1) for label, shape in shapes() if shape[-1:] < (5000,) or shape[-1] % 2**13 == 1
    ]
    sized += [(f"rows={n}", (n, 3), 1) for n in lengths(0, 3) if n < 20000]
    sized += [(f"columns={n}", (3, n), 0) for n in lengths(1, 3) if n < 20000]
    for turn, (label, shape, dim) in enumerate(sized):
        ways = _sorts(op, label, varied(draw, dtype)(shape), dim)
        yield ways[turn % len(ways)]


@calls("batched", "sort", "argsort")
def sort_batched(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    yield Call("rows", varied(draw, dtype)((7, 13)).as_batch(), dim=1, stable=True)


@calls("long", "sort", "topk", dtypes=[torch.float32])
def sort_long(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    yield _sorts(op, "n=2^24+43", draw.ordinary(2**24 + 43, dtype), 0)[0]


@calls("errors", "sort", "argsort", "topk")
def sort_errors(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    x = draw.ordinary((3, 5), dtype)
    yield Call("dim=2", x, *([2] if op.name == "topk" else []), dim=2)
    yield from (Call(f"k={k}", x, k) for k in ((6, -1) if op.name == "topk" else ()))


_EXTRAS = {"return_inverse": True, "return_counts": True}


@calls("typical", *UNIQUES)
def unique_typical(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    x, rows = draw.integers((2, 3, 5, 7), dtype), draw.integers((2, 37, 2), dtype, 0, 1)
    yield Call("all", x, **_EXTRAS)
    yield Call("values", x)
    yield Call("counts", x, return_counts=True)
    yield Call("dim=1", rows, dim=1, **_EXTRAS)
    if op.name == "unique":
        yield Call("unsorted", x, sorted=False, **_EXTRAS)


@calls("values", *UNIQUES)
def unique_values(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """Where NaNs go, and whether they are distinct, is not documented."""
    x = special(draw, dtype)((301,))
    yield Call("special", x.with_values(np.repeat(x.data[x.data == x.data], 2)), **_EXTRAS)
    yield Call("one-value", array(np.ones(301), dtype), **_EXTRAS)


@calls("sizes", *UNIQUES)
def unique_sizes(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    for label, shape in shapes():
        if shape[-1:] < (5000,) or shape[-1] % 2**14 == 1:
            yield Call(label, draw.integers(shape, dtype, -9, 9), **_EXTRAS)


def _search(op: Operator, label: str, sought: Any, among: Array, **options: Any) -> Call:
    if op.name == "isin":
        return Call(label, sought, among, **options)
    ordered = array(
        np.sort(among.data[among.data == among.data] if among.ndim == 1 else among.data), among.dtype
    )
    return Call(label, *((ordered, sought) if op.name == "searchsorted" else (sought, ordered)), **options)


def _search_options(op: Operator) -> Mapping[str, Mapping[str, Any]]:
    if op.name == "isin":
        return {"plain": {}, "invert": {"invert": True}}
    return {"left": {}, "right": {"right": True}, "int32": {"out_int32": True}}


@calls("typical", *SEARCHES)
def search_typical(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    sought, among = draw.integers((2, 3, 5, 7), dtype, -20, 20), draw.integers(19, dtype, -15, 15)
    yield from (_search(op, name, sought, among, **options) for name, options in _search_options(op).items())


@calls("values", *SEARCHES)
def search_values(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    sought = special(draw, dtype)((301,))
    for count in (5, 150):
        among = sought.with_values(sought.data[:count])
        for name, options in _search_options(op).items():
            yield _search(op, f"{name}/among={count}", sought, among, **options)


@calls("sizes", *SEARCHES)
def search_sizes(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    fill = varied(draw, dtype)
    for label, shape in shapes():
        if shape[-1:] < (5000,) or shape[-1] % 2**14 == 1:
            yield _search(op, label, draw.integers(shape, dtype, -9, 9), draw.integers(7, dtype, -9, 9))
    for n in (0, *lengths(0, 3)):
        among = fill((n,))
        yield _search(op, f"among={n}", among.with_values(np.append(fill((9,)).data, among.data[-5:])), among)


@calls("arguments", *SEARCHES)
def search_arguments(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    among, sought = draw.integers(19, dtype, -9, 9), draw.integers((3, 7), dtype, -9, 9)
    number = _search(op, "number", among.data[3].item(), among)
    number.takes_out = False
    yield number
    yield _search(op, "float64", draw.integers((3, 7), torch.float64, -9, 9), among)
    if op.name == "isin":
        yield Call("among-number", sought, sought.data[1, 1].item())
        yield Call(
            "unique", draw.permutation(99, dtype), array(np.arange(40, 120), dtype), assume_unique=True
        )
    if op.name == "searchsorted":
        rows = draw.integers((3, 19), dtype, -9, 9)
        yield _search(op, "rows", sought, rows, side="right")
        fixed = array(rows.data, dtype)
        yield Call("sorter", fixed, sought, sorter=array(np.argsort(rows.data, kind="stable"), torch.int64))


@calls("batched", *SEARCHES)
def search_batched(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    yield _search(op, "rows", draw.integers((7, 37), dtype, -9, 9).as_batch(), draw.integers(3, dtype, -9, 9))


def _histogram(op: Operator, label: str, x: Array, bins: int, limits: Any = None, **options: Any) -> Call:
    if op.name == "bincount":
        counted = x.with_values(np.abs(x.data.ravel()))
        return Call(label, counted, *options.values(), minlength=bins)
    if op.name == "histc":
        return Call(label, x, bins, *(limits or ()))
    if op.name == "histogram":
        return Call(label, x, bins, **({"range": limits} if limits else {}), **options)
    points = x.with_values(np.stack([x.data.ravel(), np.roll(x.data.ravel(), 1)], 1))
    flat = {name: y.with_values(y.data.ravel()) if isinstance(y, Array) else y for name, y in options.items()}
    return Call(label, points, [bins, 2], **({"range": [*limits, *limits]} if limits else {}), **flat)


@calls("typical", *HISTOGRAMS)
def histogram_typical(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    x = draw.ordinary((2, 3, 5, 7), dtype)
    yield _histogram(op, "range", x, 7, (-3, 3))
    yield _histogram(op, "inferred", x, 3)
    yield _histogram(op, "on-edges", draw.integers(301, dtype, -5, 5), 8, (-4, 4))
    if op.name == "bincount":
        for kind in (torch.float32, torch.float64, dtype):
            yield _histogram(op, f"weights={kind}", x, 0, weights=draw.ordinary(x.size, kind))
    elif op.name != "histc":
        weight = draw.ordinary(x.shape, dtype, 0.5, 2)
        yield _histogram(op, "weight", x, 7, (-3, 3), weight=weight)
        yield _histogram(op, "density", x, 7, (-3, 3), weight=weight, density=True)
    if op.name == "histogram":
        yield Call("edges", draw.integers(301, dtype, -5, 5), array([-4, -3, 0, 0.5, 4], dtype))
    if op.name == "histogramdd":
        edges = [array(x, dtype) for x in ([-4, -3, -1, 0, 0.5, 2, 3, 4], [-4, -2, -1.5, 0, 1, 4])]
        for density in (False, True):
            yield Call(
                f"edges/density={density}", draw.integers((301, 2), dtype, -5, 5), edges, density=density
            )


@calls("values", "histc", "histogram")
def histogram_values(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    for name in ("inf", "nan") if dtype.is_floating_point else ():
        yield _histogram(op, name, special(draw, dtype, [name])((301,)), 4, (-4, 4))
    yield _histogram(op, "one-value", array(np.full(99, 3), dtype), 3)
    yield _histogram(op, "one-bin", array(np.ones(4099), dtype), 2, (0, 4))


@calls("values", "histogram", "histogramdd", "bincount")
def special_weights(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    x = draw.integers(301, dtype, 0, 4)
    if op.name == "bincount":
        yield _histogram(op, "wide-weights", x, 0, weights=draw.integers(301, torch.int32, 0, 2**30))
    else:
        weight = draw.sprinkled(draw.integers(301, dtype), [np.nan], share=0)
        yield _histogram(op, "nan-weight", x, 4, (-4, 4), weight=weight)


@calls("sizes", *HISTOGRAMS)
def histogram_sizes(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """Counts stay small enough for 16-bit dtypes, since `values` has a large one."""
    for shape in (*RANKS[2:], *((n,) for n in (0, *lengths(0, 2)))):
        x = draw.integers(shape, dtype, -32, 31 + shape[0] // 64 * dtype.is_floating_point)
        yield _histogram(op, f"shape={'x'.join(map(str, shape))}", x, 64, (-32, 32))
    if op.name == "histogram":
        yield Call("edges", draw.integers(2**16 + 99, dtype, -5, 5), array([-4, -3, 0, 0.5, 4], dtype))
    for bins in lengths(1, 2) if dtype.itemsize > 2 else ():
        yield _histogram(op, f"bins={bins}", draw.ordinary(99, dtype), bins, (-4, 4))


@calls("bounds", "bincount", dtypes=[torch.int64])
def negative_bin(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    yield Call("negative", array([2, -1], dtype))


old_describe("histogramdd", without={"out": "OpInfo lists it, but no overload has it"})
