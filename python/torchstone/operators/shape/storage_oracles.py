"""Operators whose results depend on where the operand's elements lie in its storage."""

from typing import Any

import numpy as np
import torch

from torchstone.operators import PLAIN, Array, Expected, Reference, Shape, decode, dtypes, oracle, storage_of
from torchstone.operators.shape.moved_results import as_shape, format_strides, formatted, moved, same_strides


def _stored(x: Array) -> dtypes.Data:
    """The whole storage, as read through the operand's lazy flag."""
    values = decode(storage_of(x, x.layout), x.dtype).ravel()
    if x.layout.lazy:
        return values.conj() if x.layout.lazy == "conj" else -values
    return values


def _places(x: Array, size: Shape, stride: Shape, storage_offset: int | None = None) -> dtypes.Data:
    """An offset counts from the start of the storage; without one, the operand's own holds."""
    places = np.asarray(x.layout.offset if storage_offset is None else storage_offset)
    for length, step in zip(size, stride, strict=True):
        places = np.add.outer(places, step * np.arange(length))
    return places


@oracle("view_as_real")
def view_as_real(x: Array) -> Expected:
    return moved(np.stack([x.data.real, x.data.imag], -1), dtypes.real_of(x.dtype)).viewing(x)


@oracle("view_as_complex")
def view_as_complex(x: Array) -> Expected:
    return moved(dtypes.make_complex(x.data[..., 0], x.data[..., 1]), x.dtype.to_complex()).viewing(x)


@oracle("view_copy")
def view_copy(x: Array, *size: Any) -> Expected:
    """With a dtype for a size, the bytes of the last dimension are read as that dtype."""
    if not isinstance(size[0], torch.dtype):
        return moved(x.data.reshape(as_shape(size)), x.dtype)
    carrier = Array(np.zeros(1, dtypes.numpy_type(size[0])), size[0]).bits.dtype
    return moved(decode(x.bits.view(carrier), size[0]), size[0])


@oracle("view")
def view(x: Array, *size: Any) -> Expected:
    return view_copy(x, *size).viewing(x)


@oracle("view_as")
def view_as(x: Array, other: Array) -> Expected:
    return view(x, other.shape)


@oracle("as_strided_copy")
def as_strided_copy(x: Array, size: Shape, stride: Shape, storage_offset: int | None = None) -> Expected:
    return moved(_stored(x)[_places(x, size, stride, storage_offset)], x.dtype)


@oracle("as_strided")
def as_strided(x: Array, size: Shape, stride: Shape, storage_offset: int | None = None) -> Expected:
    return as_strided_copy(x, size, stride, storage_offset).viewing(x).with_strides(stride)


@oracle("as_strided_scatter")
def as_strided_scatter(
    x: Array, src: Array, size: Shape, stride: Shape, storage_offset: int | None = None
) -> Expected:
    storage = _stored(x).copy()
    storage[_places(x, size, stride, storage_offset)] = src.data
    return moved(storage[_places(x, x.shape, x.layout.strides(x.shape))], x.dtype)


@oracle("resize_")
def resize(x: Array, size: Shape, memory_format: torch.memory_format | None = None) -> Reference:
    """The storage is read anew from the operand's offset. Elements that it had to gain are undefined."""
    shape, storage = tuple(size), _stored(x)
    unchanged = shape == x.shape and memory_format is None
    strides = x.layout.strides(shape) if unchanged else format_strides(shape, memory_format)
    places = _places(x, shape, strides)
    values = np.append(storage, np.zeros(1, storage.dtype))[np.minimum(places, storage.size)]
    result = moved(values, x.dtype).unspecified_where(places >= storage.size).with_strides(strides).viewing(x)
    return Reference(result, updates={x: result})


@oracle("resize_as_")
def resize_as(x: Array, other: Array, memory_format: torch.memory_format | None = None) -> Reference:
    return resize(x, other.shape, memory_format)


@oracle("clone")
def clone(x: Array, memory_format: torch.memory_format | None = None) -> Expected:
    return formatted(moved(x.data, x.dtype), x, memory_format)


@oracle("contiguous")
def contiguous(x: Array, memory_format: torch.memory_format = torch.contiguous_format) -> Expected:
    """An operand that has the format is itself the result. The suite may lay out a plain one otherwise."""
    result = clone(x, memory_format)
    if x.layout is PLAIN or not x.size:
        return result.maybe_viewing()
    has_format = same_strides(x.shape, x.layout.strides(x.shape), format_strides(x.shape, memory_format))
    return result.viewing(x) if has_format else result
