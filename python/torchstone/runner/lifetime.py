"""Makes a worker begin and end as a Python process of its own would."""

import atexit
import ctypes
import os
import weakref
from collections.abc import Callable
from multiprocessing import util
from typing import Any


def live(serve: Callable[..., None], is_fork: bool, *arguments: Any) -> None:
    """`multiprocessing` would end a fork with `os._exit`, which hides what a backend does at exit."""
    _close_input()
    inherited = _disown_exit_handlers() if is_fork else None
    serve(*arguments)
    if inherited is not None:
        # Joins threads, calls `atexit` functions, tears down modules and runs the destructors of libraries.
        ctypes.pythonapi.Py_Exit(0)


def _close_input() -> None:
    """The caller's standard input may hold the rest of its script."""
    descriptor = os.open(os.devnull, os.O_RDONLY)
    if descriptor != 0:
        os.dup2(descriptor, 0)
        os.close(descriptor)


def _disown_exit_handlers() -> dict[object, object]:
    """They are the parent's to run. What the result holds must stay alive, or it would be destroyed here."""
    finalize: Any = weakref.finalize
    inherited = dict(finalize._registry)
    finalize._registry.clear()
    finalize._registered_with_atexit = False
    atexit._clear()
    atexit.register(util._exit_function)  # type: ignore[attr-defined]
    return inherited
