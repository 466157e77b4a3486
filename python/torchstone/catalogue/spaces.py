"""Where operators declare what a valid call is. docs/combinations.md has an example."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeVar

import torch

from torchstone.catalogue.calls import Call
from torchstone.catalogue.draw import Draw
from torchstone.catalogue.family import Family
from torchstone.catalogue.operator import Operator
from torchstone.catalogue.picking import Pick

Builder = Callable[[Operator, torch.dtype, Pick, Draw], Call]
_B = TypeVar("_B", bound=Builder)


@dataclass(frozen=True)
class Space:
    build: Builder
    #: The classes of `special_values`, and `-inf`, for which the result is defined in any element.
    values: Sequence[str] = ("nan",)
    #: For an operator that models call, how many large calls it gets in the dtypes that they use.
    corners: int = 12


SPACES: dict[str | type[Family], Space] = {}


def space(
    *subjects: str | type[Family], values: Sequence[str] = Space.values, corners: int = Space.corners
) -> Callable[[_B], _B]:
    """Register the space of these OpInfos, or of all whose family is of these classes. The nearest holds."""

    def register(build: _B) -> _B:
        for subject in subjects:
            if subject in SPACES:
                raise ValueError(f"{subject} has two spaces")
            SPACES[subject] = Space(build, values, corners)
        return build

    return register


def declared_space(op: Operator) -> Space | None:
    subjects = (op.full_name, op.name, *type(op.family).__mro__)
    return next((SPACES[subject] for subject in subjects if subject in SPACES), None)


@lru_cache(maxsize=1)
def _typical(op: Operator, dtype: torch.dtype, salt: str) -> list[tuple[str, Call]]:
    return [(call.label, call) for call in op.calls("typical", dtype, salt)]


def typical_calls(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    """The space of an operator that declares none: the generic factors, on its typical calls."""
    calls = _typical(op, dtype, draw.key)
    return pick.among("call", {str(n): dict(calls[n::5]) for n in range(5)}).variant("", oracle_cache={})
