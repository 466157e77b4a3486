"""How a family of operators declares its calls. docs/extending.md has an example.

A name is that of an OpInfo. Without a variant (`div`), it also stands for its variants.

The generators of one axis share a `Draw`, so their order decides their data. It never depends on the order of
imports: an operator has one family, whose calls come first, and one module adds to them.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Literal, final

import torch

from torchstone.catalogue.calls import Call
from torchstone.catalogue.draw import Draw
from torchstone.catalogue.limitations import Limitation
from torchstone.catalogue.traits import Traits

if TYPE_CHECKING:
    from torchstone.catalogue.operator import Operator

Calls = Iterator[Call]
Generator = Callable[["Operator", torch.dtype, Draw], Iterable[Call]]

#: What a family can supply. docs/extending.md says what belongs in each.
Axis = Literal[
    "typical", "values", "every-value", "sizes", "arguments", "layouts",
    "errors", "bounds", "overlap", "long-lists", "batched", "long", "large-matrices", "model-sizes",
]  # fmt: skip


class Family:
    """A subclass has a `Generator` method for each axis that it supplies: `typical`, `every_value`, …"""

    #: False where `var` is to stand for that OpInfo alone, and not for `var.unbiased`.
    variants: bool = True

    def traits(self) -> Traits:
        return Traits()

    def limitations(self, op: "Operator") -> Iterable[Limitation]:
        return ()

    def supplies(self, axis: Axis, op: "Operator", dtype: torch.dtype) -> bool:
        """False where an axis has no meaning. Whatever could be there and is not is a limitation instead."""
        return True

    @final
    def register(self, *names: str) -> None:
        for name in names:
            if name in FAMILIES:
                raise ValueError(f"{name} has two families")
            FAMILIES[name] = self


FAMILIES: dict[str, Family] = {}
EXTRA_CALLS: defaultdict[tuple[str, str], list[Generator]] = defaultdict(list)


def extra_calls(axis: Axis, *names: str) -> Callable[[Generator], Generator]:
    """Adds calls that only these operators have, after those of their family."""

    def register(generate: Generator) -> Generator:
        for name in names:
            if any(other.__module__ != generate.__module__ for other in EXTRA_CALLS[name, axis]):
                raise ValueError(f"two modules add to the axis {axis} of {name}")
            EXTRA_CALLS[name, axis].append(generate)
        return generate

    return register
