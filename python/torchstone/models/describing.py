"""Turns the arguments of a call into what a recording holds. Nothing else reads the user's tensors."""

import math
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import torch
from msgspec.structs import replace
from torch._ops import OpOverload
from torch.utils._python_dispatch import _disable_current_modes

from torchstone.models.format import (
    ALIGNMENT,
    CONSTANTS,
    INDEX_DTYPES,
    MOST_ITEMS,
    MOST_RANK,
    Argument,
    Complex,
    Constant,
    Leaf,
    RecordedCall,
    Tensor,
)

#: The range of fewer indices would say too much of them: that of one token is the token.
LEAST_INDICES = 16

_INDICES = ("index", "indices", "offsets")
#: The losses whose targets are class indices. Those of others are data, even if they are integers.
_CLASSIFYING = ("aten::nll_loss", "aten::multi_margin_loss", "aten::multilabel_margin_loss")
#: The strings that ATen accepts only from a list of its own. Others are messages and file names.
_OPTIONS = (
    "approximate", "driver", "indexing", "interpolation", "mode", "norm", "ord", "p", "padding",
    "padding_side", "reduce", "rounding_mode", "side", "UPLO",
)  # fmt: skip


class InexpressibleError(Exception):
    """The format cannot hold an argument. The message says which kind, and nothing of its value."""


def flattened(args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    arguments = (*args, *kwargs.values())
    return [leaf for x in arguments for leaf in (x if isinstance(x, list | tuple) else (x,))]


def device_of(arguments: Sequence[Any]) -> str:
    """The type of device whose backend gets a call with these flattened arguments."""
    for x in arguments:
        device = x.device if isinstance(x, torch.Tensor) else x
        if isinstance(device, torch.device) and device.type != "cpu":
            return device.type
    return "cpu"


@cache
def argument_names(op: OpOverload) -> tuple[str, ...]:
    return tuple(argument.name for argument in op._schema.arguments)


def describe(
    op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any], device: str, *, gradients: bool = False
) -> RecordedCall:
    """With `gradients`, the call as it is noted once its backward pass has run."""
    describer = _Describer(op.name(), device, gradients)
    positional = tuple(map(describer.argument, argument_names(op), args))
    keywords = {name: describer.argument(name, x) for name, x in kwargs.items()}
    return RecordedCall(op.name(), positional, keywords, backward=gradients)


class _Describer:
    def __init__(self, op: str, device: str, gradients: bool) -> None:
        self.op, self.device, self.gradients = op, device, gradients
        self.seen: dict[int, tuple[int, Tensor]] = {}
        self.tensors = 0

    def argument(self, name: str, x: object) -> Argument:
        if not isinstance(x, list | tuple):
            return self.leaf(name, x)
        if len(x) > MOST_ITEMS:
            raise InexpressibleError(f"a list of more than {MOST_ITEMS:,} items")
        return tuple(self.leaf(name, item) for item in x)

    def leaf(self, name: str, x: object) -> Leaf:
        match x:
            case torch.Tensor():
                return self.occurrence(name, x)
            case float() if not math.isfinite(x):
                return Constant(str(x))
            case None | int() | float():
                return x
            case complex():
                return Complex(x.real, x.imag)
            case str() if name in _OPTIONS:
                return x
            case torch.device():
                return Constant("device" if x.type == self.device else "cpu")
            case torch.dtype() | torch.layout() | torch.memory_format():
                return Constant(_constant(x))
            case torch.Generator():
                return None
        raise InexpressibleError(f"an argument of type {type(x).__name__}")

    def occurrence(self, name: str, x: torch.Tensor) -> Tensor:
        position, self.tensors = self.tensors, self.tensors + 1
        if id(x) in self.seen:
            first, tensor = self.seen[id(x)]
            return replace(tensor, same_as=first)
        self.seen[id(x)] = position, self.tensor(name, x)
        return self.seen[id(x)][1]

    def tensor(self, name: str, x: torch.Tensor) -> Tensor:
        if x.is_nested:
            raise InexpressibleError("a nested tensor")
        _constant(x.layout)
        if x.dim() > MOST_RANK:
            raise InexpressibleError(f"more than {MOST_RANK} dimensions")
        dtype, shape, strides = _constant(x.dtype), tuple(x.shape), x.stride()
        if any(type(size) is not int for size in shape):
            raise InexpressibleError("a symbolic size")
        is_index = name in _INDICES or (name == "target" and self.op.startswith(_CLASSIFYING))
        return Tensor(
            dtype,
            shape,
            None if strides == _contiguous_strides(shape) else strides,
            int(x.storage_offset()) % ALIGNMENT,
            host=x.is_cpu and self.device != "cpu",
            range=_range(x) if is_index and dtype in INDEX_DTYPES else None,
            requires_grad=self.gradients and x.requires_grad,
        )


def _constant(x: object) -> str:
    if (name := str(x).removeprefix("torch.")) not in CONSTANTS:
        raise InexpressibleError(str(x))
    return name


def _contiguous_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    """`is_contiguous` overlooks the strides of dimensions of size 1, by which kernels choose a layout."""
    strides, step = [], 1
    for size in reversed(shape):
        strides.append(step)
        step *= max(size, 1)
    return tuple(reversed(strides))


def _range(x: torch.Tensor) -> tuple[int, int] | None:
    if x.numel() < LEAST_INDICES or x.is_meta or type(x) not in (torch.Tensor, torch.nn.Parameter):
        return None
    with _disable_current_modes():
        least, greatest = map(int, x.cpu().aminmax())  # a young backend can copy, and little else
    return (least, greatest) if least < greatest else None
