"""Runs a call on the CPU in double precision."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from torchstone.catalogue.calls import DEVICE, Call
from torchstone.core import dtypes
from torchstone.core.arrays import Array, encode, leaves, map_leaves, read, tensor_of
from torchstone.core.dtypes import Data
from torchstone.core.host import with_stock_kernels
from torchstone.core.layouts import PLAIN
from torchstone.core.placement import Placed

_CPU = torch.device("cpu")
_NO_FORMULA = re.compile(r"not (been |yet )?(implemented|differentiable|support)|does not require grad", re.I)


def wide_type(dtype: torch.dtype) -> torch.dtype:
    return torch.complex128 if dtype.is_complex else torch.float64 if dtype.is_floating_point else dtype


def widened(call: Call, moved: Mapping[Array, Data] | None = None) -> Call:
    """`call` in double precision, with other values for some of its operands."""

    def widen(x: Any) -> Any:
        if isinstance(x, Array) and dtypes.is_inexact(x.dtype):
            return x.like(np.asarray((moved or {}).get(x, x.data)), wide_type(x.dtype))
        return wide_type(x) if isinstance(x, torch.dtype) else x

    return call.mapped("", widen)


def with_cpu_arguments(call: Call, function: Callable[[Any, Any], Any]) -> Any:
    """What `function` makes of the call's `args` and `kwargs` as CPU tensors.

    It may run in another process, so it must return all that it finds.
    """
    return with_stock_kernels(_with_cpu_arguments, call, function)


def _with_cpu_arguments(call: Call, function: Callable[[Any, Any], Any]) -> Any:
    tensors = {
        x: tensor_of(encode(x.data, x.dtype), x.dtype)
        if x.layout is PLAIN
        else Placed(x, x.layout, _CPU).tensor
        for x in call.operands
    }
    arguments = call.args, call.kwargs
    return function(
        *map_leaves(lambda x: tensors[x] if isinstance(x, Array) else _CPU if x is DEVICE else x, arguments)
    )


def cpu_values(call: Call) -> list[Any]:
    return with_stock_kernels(_cpu_values, call)


def _cpu_values(call: Call) -> list[Any]:
    results = _with_cpu_arguments(call, lambda args, kwargs: call.function(*args, **kwargs))
    return [read(x.to_dense()).data if isinstance(x, torch.Tensor) else x for x in leaves(results)]


def lacks_formula(error: Exception) -> bool:
    """Whether PyTorch says that it has no such derivative, which no backend is then asked for."""
    return bool(_NO_FORMULA.search(str(error)))
