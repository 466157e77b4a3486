"""How a space asks for the level of each factor. The answers make the subcase's name.

A name is `factor=level+factor=level`, without the factors at their plainest level. So a subcase keeps its
name and its data when a space gains a factor or a level, and can be run again from its name alone.
"""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cache, lru_cache
from random import Random
from typing import Any, NamedTuple, TypeVar

from torchstone.catalogue.calls import Call
from torchstone.catalogue.covering import Chooser, index_below
from torchstone.catalogue.dimensions import Cost, Dim, Sizing
from torchstone.core import ids
from torchstone.core.layouts import Shape

_T = TypeVar("_T")
_SEPARATORS = str.maketrans("+@", "&&")
#: The name of the call whose factors are all at their plainest.
PLAINEST = "plain"


class Kind(StrEnum):
    """Levels that would hide others, as an empty operand does, are kept to calls of their own."""

    ORDINARY = "ordinary"
    EXPANDED = "expanded"
    SPECIAL = "special"
    EMPTY = "empty"
    LARGE = "large"
    OTHER_DEVICE = "other-device"
    SIDE_STREAM = "side-stream"


class TooCostlyError(Exception):
    """A name asks for a larger call than any that is drawn."""


class Factor(NamedTuple):
    """What shrinking needs to know of one."""

    plain: str
    level: str
    #: One level of each other class, if they are known.
    others: tuple[str, ...] = ()
    is_size: bool = False


def name_of(levels: Mapping[str, str]) -> str:
    return "+".join(f"{factor}={level}" for factor, level in levels.items())


def levels_in(name: str) -> dict[str, str]:
    parts = (part.partition("=") for part in name.replace("@", "+").split("+"))
    return {factor: level for factor, equals, level in parts if equals}


def _text(level: object) -> str:
    return _spelled(str(level))


@lru_cache(maxsize=4096)
def _spelled(text: str) -> str:
    return ids.label(text).translate(_SEPARATORS)


@dataclass(frozen=True)
class Batch:
    """Dimensions that an operator treats alike. One of them, None here, takes any size."""

    frame: tuple[int | None, ...]

    def __str__(self) -> str:
        return "x".join(str(size or "N") for size in self.frame) or "none"

    def dim(self, name: str, **limits: int) -> Dim:
        return Dim(name, **limits) if self.frame else Dim(name, 1, 1)

    def shape(self, size: int) -> Shape:
        return tuple(size if fixed is None else fixed for fixed in self.frame)

    def numel(self, size: int) -> int:
        return math.prod(self.shape(size))


@cache
def _batches(ranks: tuple[int, ...], *, large: bool) -> dict[str, dict[str, Batch]]:
    """By rank. In a large call, the place of the long dimension matters as well."""
    classes: dict[str, dict[str, Batch]] = {}
    for rank in ranks:
        if not rank:
            classes["0"] = {"none": Batch(())}
        for place, fixed in itertools.product(
            range(rank), itertools.product((2, 1, 3), repeat=max(rank - 1, 0))
        ):
            if math.prod(fixed) <= (2 if large else 6 if rank < 5 else 12):
                batch = Batch((*fixed[:place], None, *fixed[place:]))
                name = f"{rank}:{max(place, rank - 3) if place else 0}" if large else str(rank)
                classes.setdefault(name, {})[str(batch)] = batch
    return classes


class Pick:
    """The first level of a factor is its plainest. A factor may depend on the classes of earlier ones."""

    def __init__(self, source: Chooser | Mapping[str, str], budget: float, kind: Kind | None = None) -> None:
        """Levels come from a chooser, or are given by factor. A given one that is not offered is ignored."""
        self._chooser: Chooser | None = None if isinstance(source, Mapping) else source
        self._given: Mapping[str, str] = source if isinstance(source, Mapping) else {}
        self._budget, self.kind = budget, kind
        self.factors: dict[str, Factor] = {}
        #: Whether the call has become one of its kind.
        self.is_of_kind = kind in (None, Kind.ORDINARY)

    @property
    def levels(self) -> dict[str, str]:
        """Those that are not the plainest."""
        return {name: factor.level for name, factor in self.factors.items() if factor.level != factor.plain}

    def call(self, *args: Any, **kwargs: Any) -> Call:
        return Call("", *args, **kwargs)

    def flag(self, factor: str) -> bool:
        return self.choice(factor, (False, True))

    def choice(self, factor: str, levels: Sequence[_T] | Mapping[str, _T]) -> _T:
        """Each level meets each level of every other factor. Keep to five; `among` takes more values."""
        named = levels if isinstance(levels, Mapping) else {_text(level): level for level in levels}
        return self._member(factor, {name: {_text(name): level} for name, level in named.items()})

    def among(self, factor: str, classes: Mapping[str, Sequence[_T] | Mapping[str, _T]]) -> _T:
        """Each class meets each level of every other factor, with a member at random."""
        named: dict[str, dict[str, _T]] = {}
        for name, members in classes.items():
            pairs = members.items() if isinstance(members, Mapping) else zip(members, members, strict=True)
            if members:
                named[name] = {_text(key): member for key, member in pairs}
        return self._member(factor, named)

    def detail(self, factor: str, values: Sequence[_T] | Mapping[str, _T]) -> _T:
        """One at random. It adds no calls, and which factors and classes follow must not depend on it."""
        return self.among(factor, {"any": values})

    def batch(self, factor: str, ranks: Sequence[int]) -> Batch:
        """The first rank is the plainest."""
        classes = _batches(tuple(ranks), large=False)
        plain = next(iter(next(iter(classes.values()))))
        return self._member(
            factor, _batches(tuple(ranks), large=True) if self.kind is Kind.LARGE else classes, plain
        )

    def broadcast(self, factor: str, shape: Shape, *, scalar: bool = True) -> Shape:
        """A shape that broadcasts to `shape`: the same, one with some sizes of 1, or one of lower rank."""
        rank = len(shape)

        def invent(name: str, rng: Random) -> str:
            dropped = 1 + index_below(rank - 1, rng) if name == "fewer" else 0
            ones = [name == "ones" and dim == index_below(rank, rng) for dim in range(dropped, rank)]
            if name == "ones":
                ones[index_below(rank, rng)] = True
            elif name == "fewer":
                ones = [rng.random() < 1 / 4 for _ in ones]
            return name if name in ("same", "scalar") else "".join("1" if one else "n" for one in ones)

        def is_valid(text: str) -> bool:
            return (
                (scalar and rank > 0) if text == "scalar" else 0 < len(text) <= rank and not text.strip("1n")
            )

        classes = (
            "same",
            *["ones"] * (rank > 0),
            *["fewer"] * (rank > 1),
            *["scalar"] * (scalar and rank > 0),
        )
        text = self.invented(factor, classes, "same", invent, is_valid)
        if text in ("same", "scalar"):
            return shape if text == "same" else ()
        return tuple(1 if sign == "1" else size for sign, size in zip(text, shape[-len(text) :], strict=True))

    def sizes(self, *named: str | Dim, cost: Cost = lambda *sizes: math.prod(sizes)) -> list[int]:
        """All the sizes of a call at once, since `cost` limits them together."""
        dims = [Dim(dim) if isinstance(dim, str) else dim for dim in named]
        sizes = (
            self._chosen_sizes(dims, cost, self._chooser) if self._chooser else self._given_sizes(dims, cost)
        )
        for dim, size in zip(dims, sizes, strict=True):
            self._note(dim.name, Factor(str(dim.plain), str(size), is_size=True))
        return sizes

    def _chosen_sizes(self, dims: Sequence[Dim], cost: Cost, chooser: Chooser) -> list[int]:
        if self.kind is not Kind.LARGE:
            dims = [replace(dim, most=dim.usual) if dim.usual else dim for dim in dims]
        sizing, empty = Sizing(dims, cost, self._budget, chooser), None
        if self.kind is Kind.LARGE:
            sizing.at_a_corner()
            self.is_of_kind = True
            return sizing.sizes
        if self.kind is Kind.EMPTY and (candidates := {dim.name: dim for dim in dims if not dim.least}):
            empty, self.is_of_kind = candidates[chooser.choose("empty", tuple(candidates))], True
        sizing.by_class(empty)
        return sizing.sizes

    def _given_sizes(self, dims: Sequence[Dim], cost: Cost) -> list[int]:
        texts = [self._given.get(dim.name, "") for dim in dims]
        sizes = [
            dim.clipped(int(text)) if text.isdecimal() and len(text) < 10 else dim.plain
            for dim, text in zip(dims, texts, strict=True)
        ]
        if cost(*(size or 1 for size in sizes)) > self._budget:
            raise TooCostlyError
        return sizes

    def _member(self, factor: str, classes: Mapping[str, Mapping[str, _T]], plain: str | None = None) -> _T:
        firsts = [next(iter(members)) for members in classes.values()]
        plain = firsts[0] if plain is None else plain
        if self._chooser:
            members = classes[self._chooser.choose(factor, tuple(classes))]
            text = list(members)[index_below(len(members), self._chooser.details)]
        else:
            text = self._given.get(factor, plain)
            members = next((x for x in classes.values() if text in x), next(iter(classes.values())))
            text = text if text in members else plain
        self._note(factor, Factor(plain, text, tuple(firsts[1:])))
        return members[text]

    def invented(
        self,
        factor: str,
        classes: tuple[str, ...],
        plain: str,
        invent: Callable[[str, Random], str],
        is_valid: Callable[[str], bool],
    ) -> str:
        """For levels too many to list: `invent` spells one of a class."""
        if self._chooser:
            text = invent(self._chooser.choose(factor, classes), self._chooser.details)
        elif not is_valid(text := self._given.get(factor, plain)):
            text = plain
        self._note(factor, Factor(plain, text))
        return text

    def note(self, factor: str, level: str, plain: str = "") -> None:
        """For a level that was settled elsewhere."""
        self._note(factor, Factor(plain, level))

    def _note(self, name: str, factor: Factor) -> None:
        if self.factors.setdefault(name, factor) is not factor:
            raise ValueError(f"a space has two factors named {name}")
