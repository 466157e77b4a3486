"""Follows a backend that replaces PyTorch's Python functions."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch

from torchstone.operators.families import catalogue


def _look_up(path: str) -> Any:
    found: Any = torch
    for name in path.split("."):
        found = getattr(found, name, None)
    return found


@cache
def pytorch_functions() -> dict[str, Any]:
    """The operators' Python functions and methods by path, as they are before any backend loads."""
    names = {op.name for op in catalogue().values()}
    paths = [f"{owner}{name}{suffix}" for name in names for owner in ("", "Tensor.") for suffix in ("", "_")]
    return {path: found for path in paths if callable(found := _look_up(path))}


@contextmanager
def following_patches() -> Iterator[None]:
    """Some backends replace PyTorch's Python functions as they load. Users call those, and so must cases."""
    before = pytorch_functions()
    yield
    if replacements := {id(old): new for path, old in before.items() if (new := _look_up(path)) is not old}:
        for op in catalogue().values():
            op.follow(replacements)
