"""Notices a backend that replaces the harness's functions or tables, when it loads or at any time later."""

import sys
from collections.abc import Iterator, Mapping
from operator import is_
from types import FunctionType
from typing import Any

from torchstone.accuracy import numerics
from torchstone.accuracy.table import budgets
from torchstone.discovery import import_all

_GUARDED = (
    "accuracy",
    "arrays",
    "backends",
    "cases.calls",
    "dtypes",
    "oracles.registry",
    "profile.claims",
    "runner",
)


def _namespaces() -> Iterator[tuple[str, Mapping[str, Any]]]:
    yield "budgets", budgets()
    prefixes = tuple(f"torchstone.{name}" for name in _GUARDED)
    for name, module in sorted(sys.modules.items()):
        if name.startswith(prefixes):
            yield name, vars(module)
            for key, value in vars(module).items():
                if isinstance(value, type) and value.__module__ == name:
                    yield f"{name}.{key}", vars(value)
                elif isinstance(value, dict) and key.isupper():
                    yield f"{name}.{key}", value


class Fingerprint:
    """It stops a patch that was the short way to green. It cannot stop one that is made to get past it."""

    def __init__(self) -> None:
        import_all("torchstone.oracles")
        self._spaces = [(name, space, dict(space)) for name, space in _namespaces()]
        self._code = {
            f"{name}.{key}": (value, value.__code__)
            for name, space, _ in self._spaces
            for key, value in space.items()
            if isinstance(value, FunctionType)
        }

    def changes(self, declared: numerics.Numerics) -> list[str]:
        found = [name for name, (function, code) in self._code.items() if function.__code__ is not code]
        for name, now, before in self._spaces:
            if not all(map(is_, map(now.get, before), before.values())):
                found += [f"{name}.{key}" for key, value in before.items() if now.get(key) is not value]
        return found + ["numerics"] * (numerics.declared.get() != declared)
