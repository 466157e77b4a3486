"""Sorting, distinct values and searching."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from torchstone.operators import (
    SAVES_TIME,
    Array,
    Call,
    Calls,
    Data,
    Draw,
    Family,
    Limitation,
    Operator,
    Traits,
    array,
    describe,
    dtypes,
    extra_calls,
    leave_out,
)
from torchstone.operators.indexing.index_data import NO_ROWS, lengths, shapes, special, varied

_ALL_RESULTS = {"return_inverse": True, "return_counts": True}
_FEWER_LENGTHS = Limitation("sizes", SAVES_TIME, part="most lengths above 4097")
_LONG_IN_FLOAT32 = Limitation("long", SAVES_TIME, except_in=[torch.float32])
_UNDOCUMENTED = "PyTorch does not document what it does with NaN"
_NO_NAN = Limitation(
    ("values", "combinations"), _UNDOCUMENTED, part="NaN among the ordered values", only_in=dtypes.FLOATS
)


def _sorts(op: Operator, label: str, x: Array, dim: int) -> list[Call]:
    """One call for each way to sort `x` along `dim`."""
    if op.name == "msort":
        return [Call(label, x.with_values(np.moveaxis(x.data, dim, 0)) if x.ndim else x)]
    if op.name == "topk":
        n = x.shape[dim] if x.ndim else 1
        ways = [("largest", min(n, 5), True), ("smallest", -(-n // 2), False), ("all", n, True)]
        return [Call(f"{name}/{label}", x, k, dim, largest) for name, k, largest in ways]
    return [
        Call(f"{kind}{direction}/{label}", x, dim=dim, descending=direction == "down", stable=bool(kind))
        for kind in ("", "stable-")
        for direction in ("up", "down")
    ]


class Sort(Family):
    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield from _sorts(op, "inner", varied(draw, dtype)((2, 3, 2, 37)), -1)
        yield from _sorts(op, "outer", varied(draw, dtype)((19, 5)), 0)[1:2]
        if op.name in ("sort", "argsort"):
            yield Call("without-stable", varied(draw, dtype)((5, 19)), 1, True)

    def values(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        """At three lengths, since short, middling and long rows have kernels of their own."""
        for length in (19, 301, 4099):
            shape = (2, length)
            ascending = np.sort(varied(draw, dtype)(shape).data)
            kinds = {"special": special(draw, dtype)(shape), "ties": draw.integers(shape, dtype, -2, 2)}
            kinds |= {"ordered": array([ascending[0], ascending[1, ::-1]], dtype)}
            if dtype.is_floating_point:
                kinds |= {name: special(draw, dtype, [name])(shape) for name in ("nan", "inf", "zero")}
            for name, x in kinds.items():
                yield from _sorts(op, f"{name}/n={length}", x, -1)
            if op.name == "topk":
                yield Call(f"unsorted/n={length}", kinds["special"], length // 3, sorted=False)

    def sizes(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        sized = [(label, shape, -1) for label, shape in shapes(2**13)]
        sized += [(f"rows={n}", (n, 3), 1) for n in lengths(0, 3) if n < 20000]
        sized += [(f"columns={n}", (3, n), 0) for n in lengths(1, 3) if n < 20000]
        for turn, (label, shape, dim) in enumerate(sized):
            ways = _sorts(op, label, varied(draw, dtype)(shape), dim)
            yield ways[turn % len(ways)]


def _in_order(call: Call) -> Call:
    """Which element an incoming gradient belongs to is open while the order of the results is."""
    if call.args[4:] != (False,):
        return call.without("sorted") if call.kwargs.get("sorted") is False else call
    return call.op.bind(Call(call.label, *call.args[:4])).variant("", layouts=call.layouts)


def error_among_ties(call: Call, incoming: Sequence[Data]) -> dict[Array, Data]:
    """Central differences find the middle of an odd tie smooth, but any of them may get its gradient."""
    x, place = call.args[0], 2 if call.op.name == "topk" else 1
    given = call.args[place] if len(call.args) > place else call.kwargs.get("dim", -1)
    dim = 0 if call.op.name == "msort" else given
    lines = np.moveaxis(np.atleast_1d(x.data), dim, -1)
    order = np.argsort(lines)
    ordered, in_order = np.take_along_axis(lines, order, -1), np.zeros(lines.shape, np.bool_)
    for part in (slice(-2), slice(1, -1), slice(2, None)):
        in_order[..., part] |= ordered[..., :-2] == ordered[..., 2:]
    tied = np.empty_like(in_order)
    np.put_along_axis(tied, order, in_order, -1)
    return {x: np.moveaxis(tied, -1, dim).reshape(x.shape) * np.abs(incoming[0]).max(initial=0)}


Sort().register("sort", "argsort", "msort", "topk")
describe(Traits(gradient_error=error_among_ties), "sort", "msort", "topk")
describe(Traits(differentiated=_in_order), "topk")
leave_out(_FEWER_LENGTHS, "sort", "argsort", "msort", "topk")
leave_out(_LONG_IN_FLOAT32, "sort", "msort", "topk")
_ANY_ORDER = "the results may come in any order, so the sorted call is differentiated instead"
leave_out(Limitation("gradients", _ANY_ORDER, part="sorted=False"), "topk")
leave_out(NO_ROWS, "msort")


@extra_calls("batched", "sort", "argsort")
def sort_batched(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    yield Call("rows", varied(draw, dtype)((7, 13)).as_batch(), dim=1, stable=True)


@extra_calls("batched", "topk")
def topk_batched(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """Without ties, so that every copy of a row has the same indices."""
    rows = array([draw.permutation(37).data for _ in range(7)], dtype, broadcastable=True)
    yield Call("rows", rows.as_batch(), 5, 1)


@extra_calls("long", "sort", "msort", "topk")
def sort_long(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    yield _sorts(op, "n=2^24+43", draw.ordinary(2**24 + 43, dtype), 0)[0]


@extra_calls("errors", "sort", "argsort", "msort", "topk")
def sort_errors(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    x = draw.ordinary((3, 5), dtype)
    if op.name == "topk":
        yield from (Call("dim=2", x, 2, dim=2), Call("k=6", x, 6), Call("k=-1", x, -1))
    elif op.name == "msort":
        yield Call("out-dtype", x, out=array(np.zeros(x.shape), torch.int32).as_written())
    else:
        yield Call("dim=2", x, dim=2)


class Unique(Family):
    def limitations(self, op: Operator) -> list[Limitation]:
        return [_LONG_IN_FLOAT32, NO_ROWS, _FEWER_LENGTHS, _NO_NAN]

    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        x, rows = draw.integers((2, 3, 5, 7), dtype), draw.integers((2, 37, 2), dtype, 0, 1)
        yield Call("all", x, **_ALL_RESULTS)
        yield Call("values", x)
        yield Call("counts", x, return_counts=True)
        yield Call("dim=1", rows, dim=1, **_ALL_RESULTS)
        if op.name == "unique":
            yield Call("unsorted", x, sorted=False, **_ALL_RESULTS)

    def values(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        x = special(draw, dtype)((301,))
        yield Call("special", x.with_values(np.repeat(x.data[x.data == x.data], 2)), **_ALL_RESULTS)
        yield Call("one-value", array(np.ones(301), dtype), **_ALL_RESULTS)

    def sizes(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        for label, shape in shapes(2**14):
            yield Call(label, draw.integers(shape, dtype, -9, 9), **_ALL_RESULTS)

    def long(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        """One run is longer than a float32 can count."""
        data = np.full(2**24 + 43, 2.0)
        data[:9], data[-9:] = draw.integers((2, 9), dtype, -9, 1).data
        yield Call("n=2^24+43", array(data, dtype), **_ALL_RESULTS)

    def errors(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield from (Call(f"dim={dim}", draw.integers((3, 5), dtype), dim=dim) for dim in (2, -3))


Unique().register("unique", "unique_consecutive")
leave_out(Limitation("outliers", _UNDOCUMENTED, except_in=dtypes.INTEGERS), "unique")


def _search(op: Operator, label: str, sought: Any, among: Array, **options: Any) -> Call:
    if op.name == "isin":
        return Call(label, sought, among, **options)
    members = among.data[among.data == among.data] if among.ndim == 1 else among.data
    ordered = array(np.sort(members), among.dtype)
    return Call(label, *((ordered, sought) if op.name == "searchsorted" else (sought, ordered)), **options)


def _search_options(op: Operator) -> dict[str, dict[str, Any]]:
    if op.name == "isin":
        return {"plain": {}, "invert": {"invert": True}}
    return {"left": {}, "right": {"right": True}, "int32": {"out_int32": True}}


class Search(Family):
    def limitations(self, op: Operator) -> list[Limitation]:
        return [_FEWER_LENGTHS]

    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        sought, among = draw.integers((2, 3, 5, 7), dtype, -20, 20), draw.integers(19, dtype, -15, 15)
        for name, options in _search_options(op).items():
            yield _search(op, name, sought, among, **options)

    def values(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        sought = special(draw, dtype)((301,))
        for count in (5, 150):
            among = sought.with_values(sought.data[:count])
            for name, options in _search_options(op).items():
                yield _search(op, f"{name}/among={count}", sought, among, **options)

    def sizes(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        fill = varied(draw, dtype)
        for label, shape in shapes(2**14):
            yield _search(op, label, draw.integers(shape, dtype, -9, 9), draw.integers(7, dtype, -9, 9))
        for n in (0, *lengths(0, 3)):
            among = fill((n,))
            sought = among.with_values(np.append(fill((9,)).data, among.data[-5:]))
            yield _search(op, f"among={n}", sought, among)

    def arguments(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        among, sought = draw.integers(19, dtype, -9, 9), draw.integers((3, 7), dtype, -9, 9)
        number = _search(op, "number", among.data[3].item(), among)
        number.takes_out = False
        yield number
        yield _search(op, "float64", draw.integers((3, 7), torch.float64, -9, 9), among)
        if op.name == "isin":
            yield Call("among-number", sought, sought.data[1, 1].item())
            distinct = draw.permutation(99, dtype), array(np.arange(40, 120), dtype)
            yield Call("unique", *distinct, assume_unique=True)
        if op.name == "searchsorted":
            rows = draw.integers((3, 19), dtype, -9, 9)
            yield _search(op, "rows", sought, rows, side="right")
            sorter = array(np.argsort(rows.data, kind="stable"), torch.int64)
            yield Call("sorter", array(rows.data, dtype), sought, sorter=sorter)

    def batched(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        sought = draw.integers((7, 37), dtype, -9, 9).as_batch()
        yield _search(op, "rows", sought, draw.integers(3, dtype, -9, 9))

    def errors(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        sought, among = draw.integers((3, 7), dtype), draw.integers(5, dtype)
        out = array(np.zeros(sought.shape), torch.float32).as_written()
        yield _search(op, "out-dtype", sought, among, out=out)
        if op.name != "isin":
            yield _search(op, "boundaries-shape", sought, draw.integers((2, 5), dtype))
        if op.name == "searchsorted":
            yield _search(op, "unknown-side", sought, among, side="middle")
            yield _search(op, "both-sides", sought, among, side="left", right=True)
            yield _search(op, "short-sorter", sought, among, sorter=array(range(4), torch.int64))
            yield _search(op, "float-sorter", sought, among, sorter=array(range(5), torch.float32))


Search().register("searchsorted", "bucketize", "isin")
leave_out(_NO_NAN, "searchsorted", "bucketize")
_UNSORTED = Limitation("outliers", "wide integers would unsort its sequence", except_in=dtypes.INEXACT)
leave_out(_UNSORTED, "searchsorted")
