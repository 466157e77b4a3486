"""Factors that the spaces of spatial operators share: a batch of images, and values for each dimension."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from random import Random
from typing import Any

from torchstone.operators import Array, Dim, Kind, Pick, Shape, layouts
from torchstone.operators.spatial.geometry import per_dim

BATCHED, UNBATCHED, CHANNELS_LAST = "batched", "unbatched", "channels-last"

#: What the minor sizes of an ordinary call may cost before the others grow.
_MINOR_COST = 8000

#: A number for all spatial dimensions, or three of which a lower rank takes the last.
PerDim = int | Shape


@dataclass(frozen=True)
class Minor(Dim):
    """A size that grows only in large calls. In others it is one of the `members`, at random."""

    least: int = 1
    members: tuple[int, ...] = (2, 1, 3, 4, 5, 8, 16, 17)


def loosely(pick: Pick, factor: str, classes: Mapping[str, Any]) -> Any:
    """`pick.among`, but the class too is left to chance, so that it adds no calls.

    A convolution has a dozen factors. The calls that cover the main ones have most triples of the rest too.
    """
    groups = [x if isinstance(x, Mapping) else {str(y): y for y in x} for x in classes.values() if x]
    members = {name: member for group in groups for name, member in group.items()}

    def invent(_: str, rng: Random) -> str:
        names = list(groups[int(rng.random() * len(groups))])
        return names[int(rng.random() * len(names))]

    return members[pick.invented(factor, ("any",), next(iter(members)), invent, members.__contains__)]


def perhaps(pick: Pick, factor: str) -> bool:
    return pick.detail(factor, (False, True))


@cache
def _named(rank: int, *classes: tuple[Any, ...]) -> dict[str, dict[str, Shape | str]]:
    """Of members that are equal at this rank, the first is kept."""
    named: dict[str, dict[str, Shape | str]] = {}
    for name, *members in classes:
        own = named[name] = {}
        for member in members:
            value = member if isinstance(member, str) else per_dim(member, rank)[-rank:]
            text = value if isinstance(value, str) else "x".join(map(str, shortest(value)))
            if not any(text in other for other in named.values()):
                own[text] = value
    return named


def pick_per_dim(
    pick: Pick, factor: str, rank: int, classes: Mapping[str, Sequence[PerDim | str]], *, loose: bool = False
) -> Any:
    """A tuple of `rank` numbers, or a word."""
    named = _named(rank, *((name, *members) for name, members in classes.items()))
    return loosely(pick, factor, named) if loose else pick.among(factor, named)


def shortest(values: Shape) -> Shape:
    return values[:1] if len(set(values)) == 1 else values


def spelled(pick: Pick, options: Mapping[str, Any], *, lists_of_one: bool = True) -> dict[str, Any]:
    """Equal numbers for all dimensions may be given once, bare or in a list."""
    spelling = pick.detail("spelling", ("number", "tuple", "list")[: 2 + lists_of_one])

    def spell(value: Any) -> Any:
        if spelling == "tuple" or not isinstance(value, tuple) or len(shortest(value)) > 1:
            return value
        return value[0] if spelling == "number" else [value[0]]

    return {name: spell(value) for name, value in options.items()}


def spans(kernel: Shape, dilation: Shape) -> Shape:
    return tuple(step * (size - 1) + 1 for size, step in zip(kernel, dilation, strict=True))


def _sizes(pick: Pick, dims: Sequence[Dim], cost: Callable[..., float]) -> list[int]:
    """Minor sizes come first in a name, however they are chosen. Only the last of them may be empty."""
    known: dict[str, int] = {}
    ordered = sorted(dims, key=lambda dim: not isinstance(dim, Minor))

    def every(sizes: Mapping[str, int]) -> list[int]:
        return [sizes.get(dim.name, dim.clipped(1)) for dim in dims]

    def invent(dim: Minor, _: str, rng: Random) -> str:
        size = dim.clipped(dim.members[int(rng.random() * len(dim.members))])
        while size > 1 and cost(*every(known | {dim.name: size})) > _MINOR_COST:
            size //= 2
        return str(size)

    for dim in ordered if pick.kind not in (None, Kind.LARGE) else ():
        if isinstance(dim, Minor) and (dim.least or pick.kind is not Kind.EMPTY):
            text = pick.invented(dim.name, ("any",), str(dim.plain), partial(invent, dim), str.isdecimal)
            known[dim.name] = int(text)
    rest = [dim for dim in ordered if dim.name not in known]

    def completed(*sizes: int) -> list[int]:
        return every(known | {dim.name: size for dim, size in zip(rest, sizes, strict=True)})

    return completed(*pick.sizes(*rest, cost=lambda *sizes: cost(*completed(*sizes))))


@dataclass(frozen=True)
class Images:
    """How a call's images are held. Models pass channels-last ones too often to leave that to the layouts."""

    pick: Pick
    rank: int
    form: str

    @classmethod
    def picked(cls, pick: Pick, rank: int, *, unbatched: bool = True) -> "Images":
        forms = (BATCHED, CHANNELS_LAST, UNBATCHED)[: 2 + unbatched]
        return cls(pick, rank, pick.choice("input", forms))

    def sizes(
        self,
        *others: Dim,
        cost: Callable[..., float],
        least: Sequence[int] = (1,),
        length: Dim | None = None,
        least_batch: int = 0,
    ) -> tuple[Any, ...]:
        """The batch size, the plane and the `others`, which `cost` takes in that order too.

        The plane's dimension `long` has the `length`, and the next ones the `breadth` and `depth`. Each is
        raised to what the `least` plane has. Most large images are square, as those of models are.
        """
        pick, rank, least = self.pick, self.rank, per_dim(least, self.rank)
        long = pick.detail("long", range(rank)[::-1])
        length = length or Dim("length", 1)
        may_be_square = rank > 1 and pick.kind in (None, Kind.LARGE)
        is_square = may_be_square and loosely(pick, "square", {"some": (False, True), "most": (True,)})
        dims = [
            Minor("depth", 1, min(length.most, 8) if rank == 3 else 1, members=(2, 1, 3, 4, 5)),
            Minor(
                "breadth", 1, length.most if rank > 1 and not is_square else 1, members=(2, 1, 3, 4, 5, 7, 8)
            ),
            length,
            *others,
            Minor("batch", 1, 1)
            if self.form == UNBATCHED
            else Minor("batch", least_batch, members=(2, 1, 3)),
        ]

        def arranged(depth: int, breadth: int, length: int, *rest: int) -> tuple[Any, ...]:
            sides = (length, length if is_square else breadth, depth)
            plane = tuple(max(sides[(long - dim) % rank], least[dim]) for dim in range(rank))
            return rest[-1], plane, *rest[:-1]

        return arranged(*_sizes(pick, dims, lambda *sizes: cost(*arranged(*sizes))))

    def shape(
        self,
        work: Callable[[Shape], float],
        least: Sequence[int] = (1,),
        *,
        length: Dim | None = None,
        channels: Dim | None = None,
    ) -> Shape:
        """For an operator that treats each plane alone, with this much `work`."""
        batch, plane, count = self.sizes(
            channels or Dim("channels", 1),
            cost=lambda batch, plane, count: (batch * count + 1 / 2) * max(work(plane), math.prod(plane)),
            least=least,
            length=length,
        )
        return self.shape_of(batch, count, plane)

    def shape_of(self, batch: int, channels: int, plane: Shape) -> Shape:
        return (channels, *plane) if self.form == UNBATCHED else (batch, channels, *plane)

    def held(self, x: Array) -> Array:
        if self.form != CHANNELS_LAST:
            return x
        return x.laid_out(layouts.CHANNELS_LAST if self.rank > 1 else layouts.TRANSPOSED)


def without_defaults(options: Mapping[str, Any], **defaults: Any) -> dict[str, Any]:
    """A default number stands for a tuple of it too."""

    def is_default(name: str, value: Any) -> bool:
        return name in defaults and set(per_dim(value, 1)) == {defaults[name]}

    return {name: value for name, value in options.items() if not is_default(name, value)}
