"""Runs a call on the CPU in double precision."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from torchstone.catalogue.calls import DEVICE, Call
from torchstone.core import dtypes
from torchstone.core.arrays import Array, bits_of, decode, leaves, map_leaves, tensor_of
from torchstone.core.dtypes import Data
from torchstone.core.host import with_stock_kernels
from torchstone.core.layouts import PLAIN
from torchstone.core.placement import Placed

#: Other values for some operands. Integer operands are never moved.
Moved = Mapping[Array, Data]

_NOTHING: Moved = {}
_CPU = torch.device("cpu")
_NO_FORMULA = re.compile(r"not (been |yet )?(implemented|differentiable|support)|does not require grad", re.I)


def wide_type(dtype: torch.dtype) -> torch.dtype:
    return torch.complex128 if dtype.is_complex else torch.float64 if dtype.is_floating_point else dtype


def is_wide(call: Call) -> bool:
    types = (x.dtype if isinstance(x, Array) else x for x in leaves((call.args, call.kwargs)))
    return all(x == wide_type(x) for x in types if isinstance(x, torch.dtype))


def widened(call: Call, moved: Moved = _NOTHING) -> Call:
    """`call` in double precision, with other values for some of its operands."""

    def widen(x: Any) -> Any:
        if isinstance(x, Array) and dtypes.is_inexact(x.dtype):
            return x.like(np.asarray(moved.get(x, x.data)), wide_type(x.dtype))
        return wide_type(x) if isinstance(x, torch.dtype) else x

    return call.mapped("", widen)


def _wide_tensor(x: Array, moved: Data | None) -> torch.Tensor:
    dtype = wide_type(x.dtype)
    data = x.data if moved is None or not dtypes.is_inexact(dtype) else np.asarray(moved)
    if x.layout is not PLAIN:
        return Placed(x.like(data, dtype), x.layout, _CPU).tensor
    return tensor_of(data.astype(dtypes.numpy_type(dtype), order="C", copy=data is x.data), dtype)


def wide_arguments(call: Call, moved: Moved = _NOTHING) -> Any:
    """Its `args` and `kwargs` with CPU tensors in double precision, which may share memory with `moved`."""
    tensors = {x: _wide_tensor(x, moved.get(x)) for x in call.operands}

    def widen(x: Any) -> Any:
        if isinstance(x, Array):
            return tensors[x]
        return wide_type(x) if isinstance(x, torch.dtype) else _CPU if x is DEVICE else x

    return map_leaves(widen, (call.args, call.kwargs))


def wide_values(call: Call, moved: Moved = _NOTHING) -> list[Any]:
    """The leaves of its result. The operator may write to the arrays in `moved`."""
    return with_stock_kernels(_wide_values, call, moved)


def _wide_values(call: Call, moved: Moved) -> list[Any]:
    args, kwargs = wide_arguments(call, moved)
    results = leaves(call.function(*args, **kwargs))
    return [_values_of(x) if isinstance(x, torch.Tensor) else x for x in results]


def _values_of(tensor: torch.Tensor) -> Data:
    bits = bits_of(tensor if tensor.layout is torch.strided else tensor.to_dense())
    is_ready = tensor.dtype in (torch.float64, torch.complex128) and bits.flags.c_contiguous
    return bits if is_ready else decode(bits, tensor.dtype)


def lacks_formula(error: Exception) -> bool:
    """Whether PyTorch says that it has no such derivative, which no backend is then asked for."""
    return bool(_NO_FORMULA.search(str(error)))
