"""Puts an operand on the device in a given layout, and finds out afterwards what happened to its memory.

The whole storage is filled on the host and copied over as one dense block. The view is made on the device,
since a copy between devices drops offsets and gaps.
"""

import math
from collections.abc import Callable
from functools import cache, lru_cache
from operator import itemgetter, methodcaller

import numpy as np
import torch

from torchstone.core import dtypes
from torchstone.core.arrays import Array, array, bits_of, decode, encode, tensor_of
from torchstone.core.dtypes import Data
from torchstone.core.layouts import PLAIN, Layout, Shape
from torchstone.core.pieces import Piece
from torchstone.core.slicing import slicing
from torchstone.core.tiling import Tiled, fill

# Finite, so that arithmetic on it shows; of both signs and not whole, so that abs and rounding do.
_FILLER = np.array([77.25, -91.5, 0.0, 53.75, -29.25, 101.5, -0.375])

_HOST = torch.device("cpu")
#: Larger storages are compared in parts of so many bytes.
_MOST_COPIED = 2**18
#: Needs no data pointer, which some devices lack. It is false of tensors that have no storage.
shares_storage = vars(torch._C)["_is_alias_of"]
_has_storage = vars(torch._C)["_has_storage"]


def has_storage(tensor: torch.Tensor) -> bool:
    """A subclass's storage, if it has one, need not be where its values are."""
    return type(tensor) is torch.Tensor and _has_storage(tensor)


@cache
def _filler(dtype: torch.dtype) -> Data:
    values = _FILLER + 1j * _FILLER[::-1] if dtype.is_complex else _FILLER
    if not dtypes.is_inexact(dtype):
        values = values > 0 if dtype == torch.bool else values.astype(np.int64)
    return np.tile(array(values, dtype).bits, 1024)


def filler(count: int, dtype: torch.dtype) -> Data:
    pattern = _filler(dtype)
    return (
        pattern[:count].copy()
        if count <= pattern.size
        else np.tile(pattern, -(-count // pattern.size))[:count]
    )


def poison(shape: Shape, dtype: torch.dtype) -> Array:
    """What an `out=` tensor holds before the call: any use of it spoils the result."""
    if dtypes.is_inexact(dtype):
        return Array(np.full(shape, np.nan, dtypes.numpy_type(dtype)), dtype)
    return Array(filler(math.prod(shape), dtype).reshape(shape), dtype)


@lru_cache(maxsize=1024)
def _geometry(shape: Shape, layout: Layout, itemsize: int) -> tuple[int, int, Shape]:
    """The storage's number of elements, and the view's offset and strides in bytes."""
    strides = tuple(stride * itemsize for stride in layout.strides(shape))
    return layout.extent(shape), layout.offset * itemsize, strides


def _view(storage: Data, shape: Shape, layout: Layout) -> Data:
    _, offset, strides = _geometry(shape, layout, storage.itemsize)
    return np.ndarray(shape, storage.dtype, storage, offset, strides)


def storage_of(operand: Array, layout: Layout) -> Data:
    """The bytes of the storage in which `operand` has this layout."""
    if layout is PLAIN:
        return operand.bits
    if isinstance(operand, Tiled):
        storage = filler(layout.extent(operand.shape), operand.dtype)
        fill(_view(storage, operand.shape, layout), operand.period.bits)
        return storage
    bits = operand.bits
    if layout.lazy:
        bits = encode(
            np.asarray(operand.data.conj() if layout.lazy == "conj" else -operand.data), operand.dtype
        )
    shape = operand.shape
    extent, offset, strides = _geometry(shape, layout, bits.itemsize)
    storage = filler(extent, operand.dtype)
    np.ndarray(shape, storage.dtype, storage, offset, strides)[...] = bits
    return storage.reshape(layout.parent) if isinstance(layout, Piece) else storage


def same_bytes(first: Data, second: Data) -> bool:
    if first.nbytes != second.nbytes or first.nbytes <= _MOST_COPIED:
        return first.tobytes() == second.tobytes()
    a, b = (x.reshape(-1).view(np.uint8) for x in (np.ascontiguousarray(first), np.ascontiguousarray(second)))
    parts = (slice(start, start + _MOST_COPIED) for start in range(0, a.size, _MOST_COPIED))
    return all(a[part].tobytes() == b[part].tobytes() for part in parts)


def _viewer(shape: Shape, layout: Layout, *, sliced: bool) -> Callable[[torch.Tensor], torch.Tensor] | None:
    """What makes the view from its base, if it is not the base itself."""
    if layout is PLAIN:
        return None
    view: Callable[[torch.Tensor], torch.Tensor]
    if isinstance(layout, Piece):
        view = itemgetter(layout.index)
    elif sliced and (steps := slicing(shape, layout)):
        view = steps.apply
    else:
        view = methodcaller("as_strided", shape, layout.strides(shape), layout.offset)
    if layout.lazy == "conj":
        return lambda base: view(base).conj()
    return (lambda base: torch._neg_view(view(base))) if layout.lazy else view


class Placed:
    def __init__(
        self,
        operand: Array,
        layout: Layout,
        device: torch.device,
        repeats: int = 1,
        *,
        sliced: bool = False,
        later: bool = False,
    ) -> None:
        """`sliced` makes the view without `as_strided`, if the layout allows.

        With `later`, only the host's part is done, and `upload` does the device's.
        """
        self.operand, self.layout = operand, layout
        self._device, self._repeats = _HOST if operand.host else device, repeats
        self._before = storage_of(operand, layout)
        self._source = tensor_of(self._before, operand.dtype)
        self._make_view = _viewer(operand.shape, layout, sliced=sliced)
        if not later:
            self.upload()

    def upload(self) -> None:
        if self._repeats == 1:
            base = self._source.to(self._device, copy=True)
        else:  # a private copy already, and perhaps too large to copy again, or to keep on the host
            rows = np.tile(self._before, (self._repeats, *[1] * (self._before.ndim - 1)))
            base = tensor_of(rows, self.operand.dtype).to(self._device)
        self.base = base
        self.tensor = self._make_view(base) if self._make_view else base

    @property
    def is_strided_view(self) -> bool:
        """Whether the tensor is the intended strides over the base's storage, as views are on the CPU."""
        tensor, layout = self.tensor, self.layout
        if layout is PLAIN or not has_storage(tensor) or not shares_storage(tensor, self.base):
            return False
        return (tensor.stride(), tensor.storage_offset()) == (
            layout.strides(self.operand.shape),
            layout.offset,
        )

    def changes_outside(self, read: Callable[[torch.Tensor], Data] = bits_of) -> int:
        """The second of `changes`, for a view that the call writes to."""
        if self.layout is PLAIN:
            return 0
        before, after = self._before, read(self.base).copy()
        if after.dtype == before.dtype and after.shape == before.shape:
            shape = self.operand.shape
            _view(after, shape, self.layout)[...] = _view(before, shape, self.layout)
        return 0 if same_bytes(after, before) else self.changes(read)[1]

    def changes(self, read: Callable[[torch.Tensor], Data] = bits_of) -> tuple[int, int]:
        """How many elements of the storage differ from before: inside the view, and outside it."""
        before, after = self._before, read(self.base)
        if same_bytes(after, before):
            return 0, 0
        if self.layout is PLAIN and after.shape != before.shape:
            return max(before.size, 1), 0
        size = f"{'u' if before.itemsize <= 8 else 'V'}{before.itemsize}"
        changed = np.asarray(after.flatten().view(size) != before.reshape(-1).view(size))
        if dtypes.is_inexact(
            dtype := self.operand.dtype
        ):  # the copy to the device may change a NaN's payload
            changed &= ~(np.isnan(decode(before, dtype)) & np.isnan(decode(after, dtype))).reshape(-1)
        total = int(np.count_nonzero(changed))
        if self.layout is PLAIN:
            return total, 0
        _view(changed, self.operand.shape, self.layout)[...] = False
        outside = int(np.count_nonzero(changed))
        return total - outside, outside
