"""Brings each line, the elements that an operator combines, into the last axis for the oracles."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch

from torchstone.operators import Array, Data, Expected, Values, array, dtypes

#: The values of `dim=` and `dtype=`.
Dim = int | Sequence[int] | None
Dtype = torch.dtype | None


def axes_of(dim: Dim, rank: int) -> tuple[int, ...]:
    """The axes that `dim` names. None and the empty tuple name all."""
    dims = (dim,) if isinstance(dim, int) else tuple(dim or ())
    return tuple(sorted(axis % rank for axis in dims)) if dims and rank else tuple(range(rank))


def lines(data: Data, dim: Dim, keepdim: bool = False) -> Data:
    """`data` in the shape of the reduction's result, with one more axis for the reduced elements."""
    axes = axes_of(dim, data.ndim)
    kept = [axis for axis in range(data.ndim) if axis not in axes]
    shape = [1 if axis in axes else size for axis, size in enumerate(data.shape) if keepdim or axis in kept]
    return data.transpose((*kept, *axes)).reshape(*shape, math.prod(data.shape[axis] for axis in axes))


def put_back(data: Values, x: Array, dim: int) -> Data:
    """The inverse of `lines(x.data, dim)`."""
    return np.moveaxis(data, -1, dim if x.ndim else 0).reshape(x.shape)


def map_lines(x: Array, dim: int, judge: Callable[[Data], Expected]) -> Expected:
    """What `judge` expects of the lines of `x`, for a result with the shape of `x`."""

    def restored(expected: Expected) -> Expected:
        def moved(field: Values) -> Values:
            return put_back(np.broadcast_to(field, expected.shape), x, dim) if np.ndim(field) else field

        names = ("values", "bound", "unspecified", "may_overflow")
        fields = {name: moved(getattr(expected, name)) for name in names}
        return replace(expected, alternatives=tuple(map(restored, expected.alternatives)), **fields)

    return restored(judge(lines(x.data, dim)))


def cast(x: Array, dtype: Dtype) -> Array:
    """`dtype=` converts the operand before anything is computed."""
    return x if dtype is None or dtype == x.dtype else array(x.data, dtype)


def widened(x: Array, dtype: Dtype) -> Array:
    """Without `dtype=`, sums and products take integers and bool to int64."""
    return cast(x, dtype or (x.dtype if dtypes.is_inexact(x.dtype) else torch.int64))
