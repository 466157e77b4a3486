"""Notices a backend that replaces the harness's functions or tables, when it loads or at any time later."""

import importlib
import sys
from collections.abc import Iterator, Mapping
from operator import is_
from types import FunctionType
from typing import Any

from torchstone.accuracy.budgets import budgets
from torchstone.core import numerics
from torchstone.core.errors import TorchstoneError
from torchstone.operators.families import load_oracles
from torchstone.runner.writes import Writes

#: Modules, and packages with all their modules.
_GUARDED = (
    "core", "accuracy", "catalogue", "operators.references", "device",
    "profile.claims", "models.replay", "judge", "explain", "runner", "support",
)  # fmt: skip


def guarded_modules() -> list[str]:
    """A path that matches nothing is an error, or a module that moved would go unguarded."""
    found = []
    for path in _GUARDED:
        try:
            importlib.import_module(f"torchstone.{path}")
        except ModuleNotFoundError as error:
            raise TorchstoneError(f"cannot guard {path} against backends: {error}") from error
        found += [name for name in sys.modules if f"{name}.".startswith(f"torchstone.{path}.")]
    return sorted(found)


def _namespaces() -> Iterator[tuple[str, Mapping[str, Any]]]:
    yield "budgets", budgets()
    for name in guarded_modules():
        yield name, vars(sys.modules[name])
        for key, value in vars(sys.modules[name]).items():
            if isinstance(value, type) and value.__module__ == name:
                yield f"{name}.{key}", vars(value)
            elif isinstance(value, dict) and key.isupper():
                yield f"{name}.{key}", value


class Fingerprint:
    """It stops a patch that was the short way to green. It cannot stop one that is made to get past it."""

    def __init__(self) -> None:
        load_oracles()
        self._spaces = [(name, space, dict(space)) for name, space in _namespaces()]
        self._code = {
            f"{name}.{key}": (value, value.__code__)
            for name, space, _ in self._spaces
            for key, value in space.items()
            if isinstance(value, FunctionType)
        }
        self._writes = Writes(space for _, space, _ in self._spaces)
        self._found: list[str] = []

    def changes(self, declared: numerics.Numerics) -> list[str]:
        if self._writes.any_new():  # looking takes longer than most cases
            self._found = self._replaced()
        return self._found if numerics.declared.get() == declared else [*self._found, "numerics"]

    def _replaced(self) -> list[str]:
        found = [name for name, (function, code) in self._code.items() if function.__code__ is not code]
        for name, now, before in self._spaces:
            if not all(map(is_, map(now.get, before), before.values())):
                found += [f"{name}.{key}" for key, value in before.items() if now.get(key) is not value]
        return found
