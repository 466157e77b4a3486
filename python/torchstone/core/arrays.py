"""A tensor's values on the host, and their exact encoding as the bytes that a device holds."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any

import numpy as np
import torch

from torchstone.core import dtypes
from torchstone.core.dtypes import Data, Values
from torchstone.core.immutable import altered, cached, immutable
from torchstone.core.layouts import PLAIN, Layout
from torchstone.core.literals import literal


@immutable
class Array:
    """An operand or a result. `data` holds exactly the dtype's values, in its `dtypes.numpy_type`."""

    data: Data
    dtype: torch.dtype
    layout: Layout = PLAIN
    #: Stays on the CPU whatever the device, as PyTorch wants of some arguments.
    host: bool = False
    #: The call stays valid when elements are repeated, so an axis may broadcast this operand.
    broadcastable: bool = False
    #: Its rows are independent, so an axis may repeat it along dimension 0.
    batched: bool = False
    #: The operator's schema lets it write here, so no axis may broadcast it or make it a lazy view.
    written: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.shape

    @property
    def ndim(self) -> int:
        return self.data.ndim

    @property
    def size(self) -> int:
        return self.data.size

    @cached
    def bits(self) -> Data:
        return encode(self.data, self.dtype)

    def like(self, data: Data, dtype: torch.dtype) -> "Array":
        """An operand in the same role."""
        return Array(data, dtype, self.layout, self.host, self.broadcastable, self.batched, self.written)

    def with_values(self, values: Values) -> "Array":
        return self.like(dtypes.convert(values, self.dtype), self.dtype)

    def laid_out(self, layout: Layout) -> "Array":
        return altered(self, layout=layout)

    def on_host(self) -> "Array":
        return altered(self, host=True)

    def as_written(self) -> "Array":
        return altered(self, written=True)

    def as_batch(self) -> "Array":
        return altered(self, batched=True)

    def __repr__(self) -> str:
        kind = dtypes.name_of(self.dtype) + ("" if self.layout is PLAIN else f", {self.layout.name}")
        if self.size == self.data.size <= 4:
            return f"tensor({literal(self.data.tolist())}, {kind})"
        return f"tensor(shape={list(self.shape)}, {kind})"


def array(values: Values, dtype: torch.dtype, *, broadcastable: bool = False) -> Array:
    """An operand with these values, rounded or wrapped into `dtype`."""
    return Array(dtypes.convert(values, dtype), dtype, broadcastable=broadcastable)


#: For each dtype that NumPy lacks, an integer dtype of its width.
_CARRIERS = {torch.bfloat16: torch.int16, torch.complex32: torch.int32} | dict.fromkeys(
    dtypes.FLOAT8, torch.uint8
)


@cache
def _float8_values(dtype: torch.dtype) -> Data:
    return torch.arange(256, dtype=torch.uint8).view(dtype).double().numpy()


@cache
def _native_type(dtype: torch.dtype) -> np.dtype[Any]:
    return np.dtype(dtypes.name_of(dtype))


def encode(data: Data, dtype: torch.dtype) -> Data:
    """A C-contiguous array with the bytes of `data` in `dtype`."""
    if dtype not in _CARRIERS:
        return data.astype(_native_type(dtype), order="C")
    if dtype == torch.bfloat16:
        return np.asarray(data.astype(np.float32, order="C").view(np.int32) >> 16).astype(np.int16)
    if dtype == torch.complex32:
        parts = np.stack([data.real, data.imag], axis=-1).astype(np.float16, order="C")
        return parts.view(np.int32).reshape(data.shape)
    return bits_of(torch.from_numpy(data.astype(np.float32, order="C")).to(dtype))


def decode(bits: Data, dtype: torch.dtype) -> Data:
    if dtype == torch.bool:
        return bits.view(np.uint8).astype(np.bool_)
    if dtype not in _CARRIERS:
        return bits.astype(dtypes.numpy_type(dtype))
    if dtype == torch.bfloat16:
        return np.asarray(bits.astype(np.int32) << 16).view(np.float32).astype(np.float64)
    if dtype == torch.complex32:
        parts = bits.flatten().view(np.float16).astype(np.float64)
        return parts.view(np.complex128).reshape(bits.shape)
    return np.asarray(_float8_values(dtype)[bits])


def tensor_of(bits: Data, dtype: torch.dtype) -> torch.Tensor:
    """A CPU tensor over the memory of `bits`."""
    if not bits.size:  # NumPy's strides for an empty array are not PyTorch's
        return torch.empty(bits.shape, dtype=dtype)
    tensor = torch.from_numpy(bits)
    return tensor.view(dtype) if dtype in _CARRIERS else tensor


def on_host(tensor: torch.Tensor) -> torch.Tensor:
    """The device's part of `bits_of`."""
    if tensor.requires_grad:
        tensor = tensor.detach()
    return tensor if tensor.is_cpu else tensor.cpu()


def bits_of(tensor: torch.Tensor) -> Data:
    """The bytes of a tensor on any device; for a CPU tensor, a view of its memory."""
    tensor = on_host(tensor)
    if tensor.is_conj() or tensor.is_neg() or tensor._is_zerotensor():
        tensor = tensor.clone()
    carrier = _CARRIERS.get(tensor.dtype)
    return (tensor.view(carrier) if carrier else tensor).numpy()


def read(tensor: torch.Tensor) -> Array:
    return Array(decode(bits_of(tensor), tensor.dtype), tensor.dtype)


_BRANCHES = (list, tuple, dict)
#: `torch.Size` is a leaf though it is a tuple. The others are here since `isinstance` is slow to say no.
_LEAVES = frozenset({torch.Size, Array, torch.Tensor, int, float, bool, str, type(None), torch.dtype})


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """Apply `function` throughout nested lists, tuples and dicts. Named tuples become plain ones."""
    if type(tree) in _LEAVES or not isinstance(tree, _BRANCHES):
        return function(tree)
    if isinstance(tree, dict):
        return {key: map_leaves(function, item) for key, item in tree.items()} if tree else {}
    items = [function(item) if type(item) in _LEAVES else map_leaves(function, item) for item in tree]
    return items if isinstance(tree, list) else tuple(items)


def leaves(tree: Any) -> Iterator[Any]:
    return iter(_gather((tree,), []))


def _gather(items: Iterable[Any], found: list[Any]) -> list[Any]:
    for item in items:
        if type(item) in _LEAVES or not isinstance(item, _BRANCHES):
            found.append(item)
        elif item:
            _gather(item.values() if isinstance(item, dict) else item, found)
    return found
