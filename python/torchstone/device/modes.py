"""Some backends work by a torch function mode or dispatch mode that they leave on for the whole process.

Those see every call, the oracles' too. So `ProcessState` has them on only while the device is in use.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import overrides
from torch.utils import _python_dispatch

#: Each with the module that keeps its stack, innermost first.
Modes = list[tuple[Any, Any]]

_KINDS: tuple[tuple[Any, Any], ...] = (
    (overrides, overrides._get_current_function_mode_stack),
    (_python_dispatch, _python_dispatch._get_current_dispatch_mode_stack),
)


def count() -> tuple[int, int]:
    return torch._C._len_torch_function_stack(), torch._C._len_torch_dispatch_stack()


def trim(counts: tuple[int, int]) -> None:
    """Turn off those that came after `count` gave this."""
    for (kind, stack), most in zip(_KINDS, counts, strict=True):
        for _ in stack()[most:]:
            kind._pop_mode()


def take_off() -> Modes:
    return [(kind, kind._pop_mode()) for kind, stack in _KINDS for _ in stack()]


def put_on(modes: Modes) -> None:
    for kind, mode in reversed(modes):
        kind._push_mode(mode)


@contextmanager
def without_modes() -> Iterator[None]:
    """For work on the host in the midst of using the device."""
    modes = take_off()
    try:
        yield
    finally:
        put_on(modes)
