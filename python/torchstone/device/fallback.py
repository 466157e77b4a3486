"""Sees which of a device's kernels send their operand to the host, and bring a result back."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from torchstone.core.arrays import leaves
from torchstone.core.errors import describe_exception

_COPIES = {"copy_", "_to_copy", "_to_cpu", "_copy_from", "_copy_from_and_resize", "to", "copy"}
_C: Any = torch._C


def _tensors(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in leaves(tree) if isinstance(leaf, torch.Tensor)]


def with_tensors(func: Any, args: Any) -> list[Any]:
    """A mode is given the 2 of `x * 2` as a number, but `redispatch` wants the tensor that the schema has."""
    pairs = zip(args, _takes_tensors(func), strict=False)
    return [torch.tensor(x) if takes and isinstance(x, int | float | complex) else x for x, takes in pairs]


@cache
def _takes_tensors(func: Any) -> list[bool]:
    return [formal.type == _C.TensorType.get() for formal in func._schema.arguments]


@dataclass
class Sighting:
    #: The ATen overloads that fell back.
    fallbacks: set[str] = field(default_factory=set)
    #: Why some kernel could not be watched, if one could not.
    obstacle: str | None = None


class _Watcher(TorchDispatchMode):
    """Stays on inside each kernel, and so sees the ATen calls that the kernel makes."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.seen = Sighting()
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
        if any(_C._dispatch_keys(x).has(_C.DispatchKey.Python) for x in operands):
            self.seen.obstacle = "its kernels are inside a tensor subclass"
            return func(*args, **kwargs)
        try:
            return self._watched(func, args, kwargs, there[0].numel())
        except Exception as error:
            if self._open:  # the kernel that made this call may expect the error
                raise
            # With a backend written in Python, an error that leaves a mode in a backward pass aborts.
            self.seen.obstacle = f"{func.name()} raises under the watcher: {describe_exception(error)}"
            return func(*args, **kwargs)

    def _watched(self, func: Any, args: Any, kwargs: dict[str, Any], size: int) -> Any:
        args = with_tensors(func, args)
        self._open.append([0, False])
        try:
            with self:
                keys = _C.DispatchKeySet(getattr(_C.DispatchKey, _C._dispatch_key_for_device(self._type)))
                result = func.redispatch(keys, *args, **kwargs)
        finally:
            taken, returned = self._open.pop()
        # Kernels may read a count or a status on the host, and that is less than their first operand.
        if returned and taken >= max(size, 2):
            self.seen.fallbacks.add(func.name())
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


def watch(function: Callable[[], object], device: torch.device) -> Sighting:
    """What falls back while `function` runs. The process may not survive this."""
    watcher = _Watcher(device)
    try:
        with watcher:
            function()
    except Exception as error:
        watcher.seen.obstacle = watcher.seen.obstacle or describe_exception(error)
    return watcher.seen
