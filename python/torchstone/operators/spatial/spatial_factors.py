"""Factors that the spaces of spatial operators share: a batch of images, and values for each dimension."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torchstone.operators import Array, Dim, Pick, Shape, layouts
from torchstone.operators.spatial.geometry import per_dim

BATCHED, UNBATCHED, CHANNELS_LAST = "batched", "unbatched", "channels-last"
#: The largest size of the class of a few.
FEW = 15

#: A number for all spatial dimensions, or three of which a lower rank takes the last.
PerDim = int | Shape


def minor(pick: Pick, name: str, least: int = 1) -> Dim:
    """A size that is long only in large calls. Each further size with five classes would double the calls."""
    return Dim(name, least) if pick.kind in (None, "large") else Dim(name, least, FEW)


def pick_per_dim(pick: Pick, factor: str, rank: int, classes: Mapping[str, Sequence[PerDim | str]]) -> Any:
    """A tuple of `rank` numbers, or a word. Of members that are equal at this rank, the first is kept."""
    named: dict[str, dict[str, Shape | str]] = {}
    for name, members in classes.items():
        own = named[name] = {}
        for member in members:
            value = member if isinstance(member, str) else per_dim(member, rank)[-rank:]
            text = value if isinstance(value, str) else "x".join(map(str, shortest(value)))
            if not any(text in other for other in named.values()):
                own[text] = value
    return pick.among(factor, named)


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
    ) -> tuple[Any, ...]:
        """The batch size, the plane and the `others`, which `cost` takes in that order too.

        The plane's dimension `long` has the `length`, and the next ones the `breadth` and `depth`. Each is
        raised to what the `least` plane has.
        """
        pick, rank, least = self.pick, self.rank, per_dim(least, self.rank)
        long = pick.detail("long", range(rank)[::-1])
        depth = pick.detail("depth", (2, 1, 3, 4, 5)) if rank == 3 else 1
        length = length or Dim("length", 1)
        breadth = minor(pick, "breadth")
        dims = (
            Dim("batch", 1, 1) if self.form == UNBATCHED else minor(pick, "batch", 0),
            length,
            Dim("breadth", 1, min(breadth.most, length.most) if rank > 1 else 1),
        )

        def plane(*sides: int) -> Shape:
            return tuple(max((*sides, depth)[(long - dim) % rank], least[dim]) for dim in range(rank))

        sizes = pick.sizes(*dims, *others, cost=lambda n, a, b, *rest: cost(n, plane(a, b), *rest))
        return (sizes[0], plane(*sizes[1:3]), *sizes[3:])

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
