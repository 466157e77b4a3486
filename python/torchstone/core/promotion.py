"""PyTorch's documented rules for the dtype of a result."""

from functools import lru_cache, reduce
from types import NoneType
from typing import Any

import torch

from torchstone.core import dtypes
from torchstone.core.arrays import Array

_SCALARS = {bool: torch.bool, int: torch.int64, float: torch.float32, complex: torch.complex64}
_COMPLEX_OF = {torch.float16: torch.complex32, torch.float64: torch.complex128}
#: What bfloat16 and a complex scalar promote to. Torch 2.14 brought bcomplex32, which has no arithmetic.
BFLOAT16_WITH_COMPLEX: torch.dtype = getattr(torch, "bcomplex32", torch.complex64)


def category(dtype: torch.dtype) -> int:
    """0 for bool, 1 for integers, 2 for floats, 3 for complex."""
    return 3 if dtype.is_complex else 2 if dtype.is_floating_point else int(dtype != torch.bool)


def complex_of(dtype: torch.dtype) -> torch.dtype:
    return dtype if dtype.is_complex else _COMPLEX_OF.get(dtype, torch.complex64)


def to_float(dtype: torch.dtype) -> torch.dtype:
    """Functions such as `sin` take integers and bool to the default float dtype."""
    return dtype if dtypes.is_inexact(dtype) else torch.float32


def _combine(strong: torch.dtype, weak: torch.dtype) -> torch.dtype:
    if category(weak) <= category(strong):
        return strong
    if strong == torch.bfloat16:
        return BFLOAT16_WITH_COMPLEX
    return complex_of(strong) if strong.is_floating_point else weak


def result_type(*operands: Any) -> torch.dtype:
    """Tensors with dimensions decide; 0-dim tensors, and then Python numbers, can only raise the category."""
    kinds: list[Any] = [(x.dtype, x.data.ndim > 0) if isinstance(x, Array) else type(x) for x in operands]
    return _promoted(*kinds)


@lru_cache(maxsize=4096)
def _promoted(*kinds: Any) -> torch.dtype:
    """Each is a Python type, or a tensor's dtype and whether it has dimensions."""
    tensors = [x for x in kinds if isinstance(x, tuple)]
    groups = (
        [_SCALARS[x] for x in kinds if x is not NoneType and not isinstance(x, tuple)],
        [dtype for dtype, has_dimensions in tensors if not has_dimensions],
        [dtype for dtype, has_dimensions in tensors if has_dimensions],
    )
    weakest_first = [reduce(torch.promote_types, group) for group in groups if group]
    return reduce(lambda weak, strong: _combine(strong, weak), weakest_first)
