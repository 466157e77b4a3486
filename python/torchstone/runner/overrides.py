"""Notices that a backend has replaced code with which PyTorch computes on the CPU.

To see too much costs only time, since references then come from another process.
"""

import re
import sys
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

import torch

_C: Any = torch._C
#: The lines of the dispatcher's table whose kernels a call on CPU tensors can reach.
_REACHED = re.compile(
    r"^(?:(?!Autocast)\w*CPU|Autograd|Composite\w+|BackendSelect|ADInplaceOrView|Conjugate|Negative|ZeroTensor"
    r"|FuncTorch\w+)\b.*",
    re.MULTILINE,
)
#: No reference calls these. Accelerators supply the fused recurrent cells as composite kernels, and scaled
#: products have their own oracle and no derivative.
_UNCALLED = ("aten::_thnn_fused_", "aten::_scaled_mm")
_CALLED = re.compile(
    r"torch(\.(_tensor|_C(\._\w+)?|_VF|functional|linalg|fft|special|func|masked|signal|sparse)"
    r"|\.(nn|optim|autograd|masked|signal)(\.\w+)*)?"
)
_ABSENT = object()


def _kernels() -> Iterator[tuple[str, str]]:
    for name in _C._dispatch_get_all_op_names():
        if name.startswith("aten::") and not name.startswith(_UNCALLED):
            yield name, _C._dispatch_dump(name)


def _replaces(before: str, after: str) -> bool:
    """A kernel for dense tensors replaces nothing where the CPU had none, since a call would have raised."""
    old, new = _REACHED.findall(before), _REACHED.findall(after)
    if not any(line.startswith(("CPU", "Composite")) for line in old):
        new = [line for line in new if not line.startswith("CPU")]
    return old != new


def _namespaces() -> Iterator[tuple[Any, Mapping[str, Any]]]:
    for name, module in list(sys.modules.items()):
        if _CALLED.fullmatch(name):
            yield module, vars(module)
            classes = (x for x in vars(module).values() if isinstance(x, type))
            yield from ((x, vars(x)) for x in classes if x.__module__ == name)


def _hooks() -> list[int]:
    """Those that see every module, every optimizer or every saved tensor."""
    owners = (sys.modules[name] for name in ("torch.nn.modules.module", "torch.optim.optimizer"))
    tables = [x for owner in owners for key, x in vars(owner).items() if key.startswith("_global_")]
    packs = _C._autograd._top_saved_tensors_default_hooks(True) is not None
    return [packs, *(len(table) for table in tables if isinstance(table, dict))]


def _is_pytorchs_wrapper(key: str, new: Any) -> bool:
    """PyTorch wraps some of its own functions as they are first used, to profile or to trace them."""
    if not key.startswith("_") and key not in ("step", "manual_seed"):
        return False
    while getattr(new, "__globals__", {}).get("__name__", "").startswith("torch."):
        if not hasattr(new, "__wrapped__"):
            return True
        new = new.__wrapped__
    return key in ("__repr__", "__str__")


class Stock:
    """PyTorch as it is before a backend loads."""

    def __init__(self) -> None:
        torch.vmap(lambda x: x)(torch.empty(1, device="cpu"))  # its first call registers batching rules
        self._kernels, self._hooks = dict(_kernels()), _hooks()
        self._spaces = [(owner, space, dict(space)) for owner, space in _namespaces()]

    def replaced(self) -> Iterator[str]:
        if _hooks() != self._hooks:
            yield "a global hook"
        for owner, now, before in self._spaces:
            bases = owner.__mro__[1:] if isinstance(owner, type) else ()
            for key, new in list(now.items()):
                if (old := before.get(key, _ABSENT)) is _ABSENT:  # it may hide what a class inherits
                    old = next((vars(base)[key] for base in bases if key in vars(base)), _ABSENT)
                if new is not old and callable(old) and not _is_pytorchs_wrapper(key, new):
                    yield f"{owner.__name__}.{key}"
        for name, table in _kernels():
            before_table = self._kernels.get(name, table)
            if table != before_table and _replaces(before_table, table):
                yield name


@cache
def stock() -> Stock:
    return Stock()


class Overrides:
    """Looking takes a tenth of a second, so it is done when asked, and again if more code has loaded."""

    def __init__(self) -> None:
        self._stock, self._found = stock(), False
        self._loaded: object = None

    def exist(self) -> bool:
        loaded = len(sys.modules), len(torch.library._impls), len(torch.ops.loaded_libraries)
        if not self._found and loaded != self._loaded:
            self._loaded, self._found = loaded, any(self._stock.replaced())
        return self._found
