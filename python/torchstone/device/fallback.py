"""Sees which of a device's kernels send their operand to the host, and bring a result back."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from torchstone.core.arrays import leaves

_COPIES = {"copy_", "_to_copy", "_to_cpu", "_copy_from", "_copy_from_and_resize", "to", "copy"}
_C: Any = torch._C


def _tensors(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in leaves(tree) if isinstance(leaf, torch.Tensor)]


class _Watcher(TorchDispatchMode):
    """Stays on inside each kernel, and so sees the ATen calls that the kernel makes."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.found: set[str] = set()
        self._type = device.type
        #: For each running kernel: the most elements in one copy to the host, and whether any came back.
        self._open: list[list[int]] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        operands = _tensors((args, kwargs))
        there = [x for x in operands if x.device.type == self._type]
        if func._opname in _COPIES:
            result = func(*args, **kwargs)
            self._note_copy(func._opname, operands, _tensors(result))
            return result
        if not there or func.is_view:
            return func(*args, **kwargs)
        self._open.append([0, False])
        try:
            with self:
                keys = _C.DispatchKeySet(getattr(_C.DispatchKey, _C._dispatch_key_for_device(self._type)))
                result = func.redispatch(keys, *args, **kwargs)
        finally:
            taken, returned = self._open.pop()
        # Kernels may read a count or a status on the host, and that is less than their first operand.
        if returned and taken >= max(there[0].numel(), 2):
            self.found.add(func.name())
        return result

    def _note_copy(self, name: str, operands: list[torch.Tensor], results: list[torch.Tensor]) -> None:
        if not self._open or not operands:
            return
        kernel = self._open[-1]
        sources = (
            operands if name == "_to_cpu" else operands[-1:] if name in ("copy_", "copy") else operands[:1]
        )
        for source, target in zip(sources, results, strict=False):
            if source.device.type == self._type and target.is_cpu:
                kernel[0] = max(kernel[0], source.numel())
            elif source.is_cpu and target.device.type == self._type and kernel[0]:
                kernel[1] = True


def fallbacks(function: Callable[[], object], device: torch.device) -> set[str]:
    """The ATen overloads that fall back while `function` runs. If it cannot be watched, none are found."""
    watcher = _Watcher(device)
    with suppress(Exception), watcher:
        function()
    return watcher.found
