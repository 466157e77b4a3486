"""Grouped products: each group is a product of its own. What lies past the last group is unspecified."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch

from torchstone.operators import Array, Expected, Shape, oracle
from torchstone.operators.products.product_oracles import matmul
from torchstone.operators.products.scaled_mm_oracles import scaled_mm


class _Group(NamedTuple):
    """Its index in each operand, and in the result."""

    number: int
    a: Any
    b: Any
    result: Any


def _part(x: Array, index: Any) -> Array:
    return Array(x.data[index], x.dtype)


def _groups(a: Array, b: Array, offs: Array | None) -> Iterator[_Group]:
    if offs is None:
        yield from (_Group(n, n, n, n) for n in range(a.shape[0]))
        return
    for n, (start, end) in enumerate(pairwise([0, *offs.data.tolist()])):
        rows, columns = np.s_[start:end], np.s_[:, start:end]
        if b.ndim == 3:
            yield _Group(n, rows, n, rows)
        elif a.ndim == 3:
            yield _Group(n, n, columns, columns)
        else:
            yield _Group(n, columns, rows, n)


def _joined(
    a: Array, b: Array, offs: Array | None, dtype: torch.dtype, product: Callable[[_Group], Expected]
) -> Expected:
    groups = list(_groups(a, b, offs))
    shape: Shape = (*([len(groups)] if a.ndim == b.ndim else []), a.shape[-2], b.shape[-1])
    values, bound, unwritten = np.zeros(shape), np.zeros(shape), np.ones(shape, np.bool_)
    for group in groups:
        part = product(group)
        values[group.result], bound[group.result], unwritten[group.result] = part.values, part.bound, False
    return Expected(values, dtype, bound, "each group's products summed in any order", unspecified=unwritten)


@oracle("aten._grouped_mm")
def grouped_mm(a: Array, b: Array, offs: Array | None, *, out_dtype: torch.dtype | None = None) -> Expected:
    return _joined(a, b, offs, a.dtype, lambda group: matmul(_part(a, group.a), _part(b, group.b)))


@oracle("aten._scaled_grouped_mm")
def scaled_grouped_mm(
    a: Array, b: Array, scale_a: Array, scale_b: Array, offs: Array | None, **_: Any
) -> Expected:
    """A scale for each row of `a` and column of `b`. If both are cut, each group has a full set."""

    def product(group: _Group) -> Expected:
        left, right = _part(a, group.a), _part(b, group.b)
        if a.ndim == b.ndim == 2:
            rows = scale_a.data.reshape(-1, a.shape[0])[group.number]
            columns = scale_b.data.reshape(-1, b.shape[1])[group.number]
        else:
            rows, columns = scale_a.data[group.a], scale_b.data[..., None, :][group.b]
        scales = Array(rows[:, None], scale_a.dtype), Array(columns, scale_b.dtype)
        return scaled_mm(left, right, *scales, out_dtype=torch.bfloat16)

    return _joined(a, b, offs, torch.bfloat16, product)


@oracle("aten._scaled_grouped_mm_v2")
def scaled_grouped_mm_v2(a: Array, b: Array, *arguments: Any, **_: Any) -> Expected:
    (scale_a,), _recipe, _swizzle, (scale_b,), _recipe, _swizzle, offs = arguments
    return scaled_grouped_mm(a, b, scale_a, scale_b, offs)
