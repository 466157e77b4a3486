"""The declarations of families that are no `Family` yet."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from torchstone.catalogue.family import Generator
from torchstone.catalogue.limitations import Limitation, leave_out
from torchstone.catalogue.traits import TRAITS, Traits

SOURCES: Any = defaultdict(list)


def calls(
    axis: str, *names: str, dtypes: Any = None, variants: bool = True
) -> Callable[[Generator], Generator]:
    def register(generate: Any) -> Any:
        for name in names:
            SOURCES[name, axis].append((generate, dtypes, variants))
        return generate

    return register


def old_describe(*names: str, without: Any = None, only: Any = None, **traits: Any) -> None:
    for axis, reason in (without or {}).items():
        leave_out(Limitation(axis, reason), *names)
    for axis, kept in (only or {}).items():
        leave_out(Limitation(axis, "?", except_in=kept), *names)
    for name in names:
        TRAITS[name] = Traits(**vars(TRAITS[name]) | traits)
