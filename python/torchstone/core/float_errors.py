"""NumPy's handling of floating-point errors. A worker ignores them all, and can tell so at little cost."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from importlib import import_module
from typing import Any

import numpy as np

try:
    # It holds an immutable object, and each change makes a new one.
    _state: ContextVar[object] = import_module("numpy._core.umath")._extobj_contextvar
except (ImportError, AttributeError):  # as in NumPy 1, which is then asked each time
    _state = ContextVar("absent", default=None)
with np.errstate(all="ignore"):
    _IGNORING, _IGNORED = _state.get() or object(), np.geterr()
_NO_CHANGE = nullcontext()


def ignore() -> None:
    """From now on, in this thread."""
    np.seterr(all="ignore")
    if _state.get():
        _state.set(_IGNORING)


def ignoring() -> AbstractContextManager[object]:
    """`np.errstate(all="ignore")`."""
    return _NO_CHANGE if _state.get() is _IGNORING else np.errstate(all="ignore")


def handling() -> Mapping[str, Any]:
    """`np.geterr()`."""
    return _IGNORED if _state.get() is _IGNORING else np.geterr()
