"""Some backends work by a torch function mode or dispatch mode that they leave on for the whole process.

Those see every call, the oracles' too. So they are on only while the device is in use.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from torch import overrides
from torch.utils import _python_dispatch

_KINDS: tuple[tuple[Any, Any], ...] = (
    (overrides, overrides._get_current_function_mode_stack),
    (_python_dispatch, _python_dispatch._get_current_dispatch_mode_stack),
)


def _take_off() -> list[tuple[Any, Any]]:
    return [(kind, kind._pop_mode()) for kind, stack in _KINDS for _ in stack()]


def _put_on(modes: list[tuple[Any, Any]]) -> None:
    for kind, mode in reversed(modes):
        kind._push_mode(mode)


@contextmanager
def without_modes() -> Iterator[None]:
    """For work on the host in the midst of using the device."""
    modes = _take_off()
    try:
        yield
    finally:
        _put_on(modes)


class _InUse:
    def __init__(self, lock: AbstractContextManager[object], modes: list[tuple[Any, Any]]) -> None:
        self._lock, self._modes, self._depth = lock, modes, 0

    def __enter__(self) -> None:
        self._lock.__enter__()
        if not self._depth:
            _put_on(self._modes)
        self._depth += 1

    def __exit__(self, *exception: object) -> None:
        self._depth -= 1
        if not self._depth:
            _take_off()
        self._lock.__exit__(None, None, None)


def confine_modes(lock: AbstractContextManager[object]) -> AbstractContextManager[object]:
    """Turns off the modes that are on now, and gives a `lock` that has them on while it is held."""
    modes = _take_off()
    return _InUse(lock, modes) if modes else lock
