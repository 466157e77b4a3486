"""New tensors that hold one value, a fixed pattern, or nothing yet."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from torchstone.operators import Array, Expected, Shape, anything, dtypes, exact, layouts, oracle, result_type
from torchstone.operators.shape.cast_oracles import cast, spread
from torchstone.operators.shape.moved_results import Format, format_strides, formatted, is_host, moved


def _holding(shape: Shape, value: Any, dtype: torch.dtype) -> Expected:
    """`value` in every place, cast as `to` would; None for uninitialised memory."""
    if value is None:
        return anything(shape, dtype)
    return spread(cast(value.data if isinstance(value, Array) else value, dtype), tuple(shape))


def created(
    result: Expected, device: Any = None, memory_format: Format = None, requires_grad: bool = False
) -> Expected:
    """What a factory gives: contiguous, and on the host unless a device is named."""
    return replace(result, host=is_host(device, True), strides=format_strides(result.shape, memory_format))


def _new(size: Shape, fill_value: Any, dtype: torch.dtype = torch.float32, **options: Any) -> Expected:
    return created(_holding(size, fill_value, dtype), **options)


def _like(
    x: Array,
    fill_value: Any,
    *,
    dtype: torch.dtype | None = None,
    device: Any = None,
    memory_format: Format = None,
) -> Expected:
    result = replace(_holding(x.shape, fill_value, dtype or x.dtype), host=is_host(device, x.host))
    return formatted(result, x, memory_format)


def _new_from(
    x: Array, size: Shape, fill_value: Any, *, dtype: torch.dtype | None = None, device: Any = None
) -> Expected:
    return replace(_new(size, fill_value, dtype=dtype or x.dtype), host=is_host(device, x.host))


for _name, _value in {"empty": None, "zeros": 0, "ones": 1}.items():
    oracle(_name)(partial(_new, fill_value=_value))
    oracle(f"{_name}_like")(partial(_like, fill_value=_value))
    oracle(f"new_{_name}")(partial(_new_from, fill_value=_value))
oracle("full_like")(_like)
oracle("new_full")(_new_from)
oracle("scalar_tensor")(partial(_new, ()))


@oracle("full")
def full(size: Shape, fill_value: Any, **options: Any) -> Expected:
    return _new(size, fill_value, **{"dtype": result_type(fill_value), **options})


@oracle("fill", "zero_")
def fill(x: Array, value: Any = 0) -> Expected:
    return _holding(x.shape, value, x.dtype)


@oracle("empty_strided")
def empty_strided(size: Shape, stride: Shape, **options: Any) -> Expected:
    return _new(size, None, **options).with_strides(stride)


@oracle("new_empty_strided")
def new_empty_strided(x: Array, size: Shape, stride: Shape, **options: Any) -> Expected:
    return _new_from(x, size, None, **options).with_strides(stride)


@oracle("empty_permuted")
def empty_permuted(size: Shape, physical_layout: Shape, **options: Any) -> Expected:
    return empty_strided(size, layouts.dense_strides(tuple(size), tuple(physical_layout)), **options)


@oracle("eye")
def eye(n: int, m: int | None = None, *, dtype: torch.dtype = torch.float32, **options: Any) -> Expected:
    return created(moved(np.eye(n, m, dtype=dtypes.numpy_type(dtype)), dtype), **options)


def _triangle_indices(
    keeps: np.ufunc, row: int, col: int, offset: int = 0, dtype: torch.dtype = torch.int64, **options: Any
) -> Expected:
    above = np.arange(col) - np.arange(row)[:, None]
    return created(exact(np.nonzero(keeps(above, offset)), dtype), **options)


oracle("tril_indices")(partial(_triangle_indices, np.less_equal))
oracle("triu_indices")(partial(_triangle_indices, np.greater_equal))
