"""Tells cheaply whether some dicts, or any function's code, may have been written to."""

import ctypes
import gc
import sys
from collections.abc import Iterable, Mapping
from operator import is_not
from types import MappingProxyType
from typing import Any

#: The audit event that Python raises when a function's `__code__`, among other things, is set.
_SETTING = "object.__setattr__"


def _version(of: Mapping[Any, Any]) -> ctypes.c_uint64:
    """Up to Python 3.13, each write changes the word after a dict's header and length (PEP 509)."""
    return ctypes.c_uint64.from_address(id(of) + object.__basicsize__ + ctypes.sizeof(ctypes.c_ssize_t))


def has_versions() -> bool:
    probe = {"key": 1}
    before = _version(probe).value
    probe["key"] = 2
    return _version(probe).value != before


class Writes:
    """It adds an audit hook, which lasts as long as the process."""

    def __init__(self, spaces: Iterable[Mapping[Any, Any]]) -> None:
        dicts = (gc.get_referents(x)[0] if isinstance(x, MappingProxyType) else x for x in spaces)
        self._dicts = list({id(x): x for x in dicts}.values())
        self._versions = list(map(_version, self._dicts)) if has_versions() else None
        self._before: list[Any] = []
        # An event pops its own name. A hook written in Python would slow `id()`, and Dynamo would see it.
        self._not_raised: dict[str, object] = {}
        sys.addaudithook(self._not_raised.pop)
        self.any_new()

    def any_new(self) -> bool:
        """Since this was last asked."""
        was_set = _SETTING not in self._not_raised
        self._not_raised[_SETTING] = None
        before = self._before
        if self._versions:
            self._before = [version.value for version in self._versions]
            return was_set or self._before != before
        self._before = gc.get_referents(*self._dicts)  # all their values, far sooner than a loop has them
        return was_set or len(self._before) != len(before) or any(map(is_not, self._before, before))
