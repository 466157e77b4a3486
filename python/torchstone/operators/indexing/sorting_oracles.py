"""Sorting and searching. NaN of either sign is the greatest value, and the two zeros are equal."""

from collections.abc import Iterator
from itertools import compress
from typing import Any

import numpy as np
import torch

from torchstone.operators import (
    Array,
    Data,
    Expected,
    Mismatch,
    Satisfies,
    anything,
    check_close,
    check_true,
    dtypes,
    exact,
    oracle,
    result_type,
)

Checks = Iterator[Mismatch | None]


def _order(data: Data, dim: int, *, descending: bool) -> Data:
    """Equal elements keep their order, whichever the direction."""
    if not descending:
        return np.argsort(data, dim, kind="stable")
    return data.shape[dim] - 1 - np.flip(np.argsort(np.flip(data, dim), dim, kind="stable"), dim)


class _Sorted:
    def __init__(self, x: Array, dim: int, *, descending: bool, first: int | None = None) -> None:
        self._x, self._data, self._dim = x, np.atleast_1d(x.data), dim
        order = _order(self._data, dim, descending=descending)
        order = order if first is None or not x.ndim else np.take(order, np.arange(first), dim)
        shape = order.shape if x.ndim else ()
        self.indices = exact(order.reshape(shape), torch.int64)
        values = np.take_along_axis(self._data, order, dim).reshape(shape)
        self.values = exact(values, x.dtype, signed_zeros=False)
        self.any_indices = anything(shape, torch.int64)

    def check(self, values: Array | None, indices: Array) -> Checks:
        """`indices` name distinct elements, which are `values`, or else the sorted ones."""
        chosen = np.atleast_1d(indices.data)
        in_range = (chosen >= 0) & (chosen < self._data.shape[self._dim])
        if outside := check_true("indices are in range", in_range):
            yield outside
            return
        yield check_true("no index repeats", np.diff(np.sort(chosen, self._dim), axis=self._dim) != 0)
        named = np.take_along_axis(self._data, chosen, self._dim).reshape(indices.shape)
        want = self.values if values is None else exact(values.data, self._x.dtype, signed_zeros=False)
        yield check_close("the indices lead to the values", named, want)


@oracle("sort")
def sort(x: Array, dim: int = -1, descending: bool = False, *, stable: bool | None = False) -> Any:
    found = _Sorted(x, dim, descending=descending)
    if stable:
        return found.values, found.indices
    return Satisfies((found.values, found.any_indices), found.check)


@oracle("argsort")
def argsort(x: Array, dim: int = -1, descending: bool = False, *, stable: bool = False) -> Any:
    found = _Sorted(x, dim, descending=descending)
    return found.indices if stable else Satisfies(found.any_indices, lambda got: found.check(None, got))


@oracle("msort")
def msort(x: Array) -> Expected:
    return _Sorted(x, 0, descending=False).values


@oracle("topk")
def topk(x: Array, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    found = _Sorted(x, dim, descending=largest, first=k)
    if sorted and x.batched and (np.diff(np.sort(x.data, dim), axis=dim) > 0).all():
        return found.values, found.indices  # rows can be repeated only where the result is unique
    if sorted:
        return Satisfies((found.values, found.any_indices), found.check)

    def check(values: Array, indices: Array) -> Checks:
        ordered = _Sorted(values, dim, descending=largest).values.values
        yield check_close("they are the k extremes", ordered, found.values)
        yield from found.check(values, indices)

    return Satisfies((anything(found.values.shape, x.dtype), found.any_indices), check)


def _items(x: Array, dim: int | None) -> Data:
    """One row for each thing that `unique` compares."""
    if dim is None:
        return x.data.reshape(-1, 1)
    moved = np.moveaxis(x.data, dim, 0)
    return moved.reshape(len(moved), int(np.prod(moved.shape[1:])))


def _runs(x: Array, dim: int | None, order: Data, wanted: tuple[bool, bool]) -> Any:
    """The runs of equal items when they are taken in this order."""
    items = _items(x, dim)[order]
    starts = np.append(True, (items[1:] != items[:-1]).any(1))[: len(items)]
    inverse = np.empty(len(items), np.int64)
    inverse[order] = np.cumsum(starts) - 1
    values = exact(np.take(x.data, order[starts], dim), x.dtype, signed_zeros=False)
    extras = (inverse.reshape(x.shape) if dim is None else inverse, np.bincount(inverse))
    asked = [exact(extra, torch.int64) for extra in compress(extras, wanted)]
    return (values, *asked) if asked else values


@oracle("unique_consecutive")
def unique_consecutive(
    x: Array, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    return _runs(x, dim, np.arange(len(_items(x, dim))), (return_inverse, return_counts))


@oracle("unique")
def unique(
    x: Array,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    def in_order(of: Array) -> Data:
        items = _items(of, dim)
        return np.lexsort(items.T[::-1]) if items.size else np.arange(len(items))

    expected = _runs(x, dim, in_order(x), (return_inverse, return_counts))
    if sorted:
        return expected
    results = expected if isinstance(expected, tuple) else (expected,)

    def check(values: Array, *extras: Array) -> Checks:
        order = in_order(values)
        yield check_close("they are the distinct values", np.take(values.data, order, dim), results[0])
        if return_inverse:
            yield check_true("the inverse rebuilds the input", extras[0].data == order[results[1].values])
        if return_counts:
            yield check_close("each count goes with its value", extras[-1].data[order], results[-1])

    template = tuple(anything(result.shape, result.dtype) for result in results)
    return Satisfies(template if isinstance(expected, tuple) else template[0], check)


def _in_common_type(*operands: Any) -> list[Data]:
    dtype = result_type(*operands)
    return [dtypes.convert(x.data if isinstance(x, Array) else x, dtype) for x in operands]


@oracle("searchsorted")
def searchsorted(boundaries: Array, values: Any, *, sorter: Array | None = None, **options: Any) -> Expected:
    edges, sought = _in_common_type(boundaries, values)
    edges = edges if sorter is None else np.take_along_axis(edges, sorter.data, -1)
    found, right = np.empty(sought.shape, np.int64), options.get("right") or options.get("side") == "right"
    for row in np.ndindex(edges.shape[:-1]):
        found[row] = np.searchsorted(edges[row], sought[row], "right" if right else "left")
    return exact(found, torch.int32 if options.get("out_int32") else torch.int64)


@oracle("bucketize")
def bucketize(values: Any, boundaries: Array, **options: Any) -> Expected:
    return searchsorted(boundaries, values, **options)


@oracle("isin")
def isin(elements: Any, test_elements: Any, *, assume_unique: bool = False, invert: bool = False) -> Expected:
    """To seek one element among many, PyTorch joins and sorts them, which promotes without regard to rank."""
    sought, among = _in_common_type(elements, test_elements)
    expected = exact(np.isin(sought, among) != invert, torch.bool)
    if sought.ndim or not isinstance(test_elements, Array):
        return expected
    one = np.asarray(elements.data if isinstance(elements, Array) else elements)
    own = elements.dtype if isinstance(elements, Array) else torch.from_numpy(one).dtype
    joined = torch.promote_types(own, test_elements.dtype)
    found = np.isin(dtypes.convert(one, joined), dtypes.convert(test_elements.data, joined))
    return expected.or_else(exact(found != invert, torch.bool))
