"""Counts the calls that reach each kernel which an import puts in the place of one of PyTorch's."""

import inspect
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any
from unittest import mock

import torch

#: Other devices have no kernels of PyTorch's to override: all of theirs are the backend's.
_STOCK_DEVICES = ("cpu", "cuda", "xpu", "mps")


def _is_pytorchs_import() -> bool:
    """PyTorch registers some kernels of its own in Python, as its modules are first needed."""
    frame = inspect.currentframe()
    while frame and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    return frame is not None and frame.f_globals.get("__name__", "").startswith("torch.")


class OverrideCounts:
    def __init__(self, device_type: str) -> None:
        key = device_type.upper()
        keys = (
            key,
            f"Autograd{key}",
            "Autograd",
            "CompositeImplicitAutograd",
            "CompositeExplicitAutograd",
            "",
        )
        self._keys = keys if device_type in _STOCK_DEVICES else ()
        #: The overloads that were overridden from Python.
        self.names: set[str] = set()
        self._calls = Counter[str]()

    def _counting(self, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def counted(*args: Any, **kwargs: Any) -> Any:
            self._calls[name] += 1
            return function(*args, **kwargs)

        self.names.add(name)
        return counted

    @contextmanager
    def watching(self) -> Iterator[None]:
        """For the imports. Every way to register a kernel from Python ends in `Library.impl`."""
        register: Any = torch.library.Library.impl

        def impl(library: Any, op_name: Any, fn: Any, dispatch_key: str = "", **options: Any) -> Any:
            name = op_name if isinstance(op_name, str) else op_name.name()
            name = (name if "::" in name else f"{library.ns}::{name}").removesuffix(".default")
            is_override = name.startswith("aten::") and (dispatch_key or library.dispatch_key) in self._keys
            is_kernel = callable(fn) and fn is not torch.library.fallthrough_kernel
            if is_override and is_kernel and not _is_pytorchs_import():
                fn = self._counting(name, fn)
            return register(library, op_name, fn, dispatch_key, **options)

        with mock.patch.object(torch.library.Library, "impl", impl):
            yield

    def take(self) -> dict[str, int]:
        """The calls since it was last asked."""
        calls, self._calls = self._calls, Counter()
        return dict(sorted(calls.items()))
