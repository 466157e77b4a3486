"""Kernels that accelerators have and the CPU lacks. Every module here is loaded with the device."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch

_F = TypeVar("_F", bound=Callable[..., Any])
_library = torch.library.Library("aten", "IMPL")


def kernel(overload: str) -> Callable[[_F], _F]:
    """Registers one under the CPU's key, where the device looks for all of its kernels.

    It gets CPU tensors. Nothing happens in a torch that lacks the overload, or whose CPU has it.
    """

    def register(function: _F) -> _F:
        dispatcher: Any = torch._C
        name = f"aten::{overload}"
        is_known = dispatcher._dispatch_has_kernel(name)
        if is_known and not dispatcher._dispatch_has_kernel_for_dispatch_key(name, "CPU"):
            _library.impl(overload, function, "CPU")
        return function

    return register
