"""Where families register their oracles."""

from collections.abc import Callable
from typing import Any, TypeVar

Oracle = Callable[..., Any]
_O = TypeVar("_O", bound=Oracle)

ORACLES: dict[str, Oracle] = {}


def oracle(*names: str) -> Callable[[_O], _O]:
    """Register the oracle of these OpInfos; a name without a variant stands for all variants.

    It takes the operator's arguments, with `Array`s for tensors, and must not change them. It returns a
    `Reference` or its `result`; or `NotImplemented` for a call that it cannot judge.
    """

    def register(function: _O) -> _O:
        for name in names:
            if ORACLES.setdefault(name, function) is not function:
                raise ValueError(f"{name} has two oracles")
        return function

    return register
