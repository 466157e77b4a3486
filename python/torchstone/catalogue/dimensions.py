"""The sizes that a space's dimensions take: by class in ordinary calls, and at the corners of the cost."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random

from torchstone.catalogue.covering import Chooser, index_below

#: The work of a call with these sizes, in elements. It must not fall as a size grows.
Cost = Callable[..., float]

_TILES = (16, 24, 32, 48, 64, 80, 96, 128, 160, 192)
_TAILS = (17, 31, 33, 63, 65, 97, 127, 129, 193, 255)
#: A class has the sizes at which kernels are known to change, and the step between all that it may take.
_CLASSES = {
    "few": ((2, 3, 4, 5, 7, 8, 9, 12, 15), 1),
    "one": ((1,), 1),
    "tail": (_TAILS, 2),
    "tile": (_TILES, 8),
    "wide": (
        (256, 257, 352, 384, 385, 512, 513, 768, 897, 1000, 1024, 1025, 1536, 2048, 2049, 4096, 4097),
        1,
    ),
}
#: A long dimension ends at one of these, or a little past it.
_STEPS = (32, 64, 128, 256, 384, 512, 768, 1024, 1536, 2048, 3072, *(2**power for power in range(12, 18)))
_PAST = 64
LONGEST = _STEPS[-1] + _PAST


@dataclass(frozen=True)
class Dim:
    """A size, or a number of groups, heads or tensors. A plain name stands for one without limits."""

    name: str
    #: With 0, some calls are empty along it.
    least: int = 0
    most: int = LONGEST
    #: A lower `most`, of at least 2, for all but large calls. It spares a minor size some classes.
    usual: int | None = None

    @property
    def plain(self) -> int:
        return self.clipped(2)

    def clipped(self, size: int) -> int:
        return min(max(size, self.least), self.most)

    def ladder(self, sizes: Sequence[int]) -> list[int]:
        """Those that it may take, and its own limits where they lie among them."""
        limits = [size for size in (self.least, self.most) if sizes[0] <= size <= sizes[-1]]
        return sorted({*limits, *(size for size in sizes if self.least <= size <= self.most)})


def _any_of(options: Sequence[int], rng: Random) -> int:
    return options[index_below(len(options), rng)]


class Sizing:
    """Chooses `sizes` for one call, within a budget."""

    def __init__(self, dims: Sequence[Dim], cost: Cost, budget: float, chooser: Chooser) -> None:
        self._dims, self._cost, self._budget, self._chooser = dims, cost, budget, chooser
        self._rng = chooser.details
        self.sizes = [dim.clipped(1) for dim in dims]

    def _cost_with(self, position: int, size: int) -> float:
        return self._cost(*self.sizes[:position], size, *self.sizes[position + 1 :])

    def _affordable(self, position: int, ladder: Sequence[int]) -> Sequence[int]:
        """At least the first."""
        return ladder[: bisect_right(ladder, self._budget, key=lambda n: self._cost_with(position, n)) or 1]

    def _shuffled(self, positions: Sequence[int]) -> list[int]:
        return sorted(positions, key=lambda _: self._rng.random())

    def by_class(self, empty: Dim | None = None) -> None:
        """Every class is chosen before any grows, so that an early dimension leaves room for later ones."""
        chosen = {}
        for position, dim in enumerate(self._dims):
            if dim is not empty:
                ladders = {name: x for name, (sizes, _) in _CLASSES.items() if (x := dim.ladder(sizes))}
                least = min(ladders, key=lambda name: ladders[name][0])
                offered = tuple(
                    name
                    for name, ladder in ladders.items()
                    if name == least or self._cost_with(position, ladder[0]) <= self._budget
                )
                name = self._chooser.choose(dim.name, offered)
                chosen[position], self.sizes[position] = (ladders[name], _CLASSES[name][1]), ladders[name][0]
        for position in self._shuffled(list(chosen)):
            ladder, step = chosen[position]
            ladder = list(self._affordable(position, ladder))
            between = self._rng.random() < 1 / 4
            self.sizes[position] = _any_of(
                range(ladder[0], ladder[-1] + 1, step) if between else ladder, self._rng
            )
        if empty:
            self.sizes[self._dims.index(empty)] = 0

    def at_a_corner(self) -> None:
        """Thresholds are monotone, so the largest calls pass all that smaller ones do.

        One dimension is long, beside tiny ones or beside whole tiles; or one is tiny; or all are large.
        """
        growing = [position for position, dim in enumerate(self._dims) if dim.most > _STEPS[1]]
        kinds = ("alone", "long", "tiny") if len(growing) > 2 else ("alone", "long") * (len(growing) > 1)
        corners = {f"{self._dims[n].name} {kind}": (n, kind) for n in growing for kind in kinds}
        own, kind = corners.get(self._chooser.choose("corner", ("all", *corners)), (None, "all"))
        tiled = [n for n in growing if n != own] if kind == "long" else []
        long = [n for n in growing if (n == own) == (kind in ("alone", "long"))]
        if len(long) > 2 and kind == "tiny":
            long = self._shuffled(long)[: 2 + index_below(len(long) - 1, self._rng)]
        for position, dim in enumerate(self._dims):
            small = (1, 1, 2, 3) if position in growing else (1, 2, 3, 4, 8)
            self.sizes[position] = dim.clipped(_any_of(small, self._rng))
        for position in self._shuffled(tiled):
            self.sizes[position] = self._dims[position].clipped(_TILES[0])
        self._make_affordable(self._shuffled(range(len(self._dims))))
        self._lengthen(long)
        for position in self._shuffled(tiled):
            ladder = self._dims[position].ladder(_TILES if self._rng.random() < 1 / 2 else _TAILS)
            if ladder and self._cost_with(position, ladder[0]) <= self._budget:
                self.sizes[position] = _any_of(self._affordable(position, ladder), self._rng)

    def _make_affordable(self, positions: Sequence[int]) -> None:
        """Leaves room for a long dimension."""
        for position in positions:
            if self._cost(*self.sizes) * _STEPS[0] > self._budget:
                self.sizes[position] = self._dims[position].clipped(1)

    def _lengthen(self, positions: list[int]) -> None:
        """In turns at random, until none can grow. Regular sizes take other paths than odd ones."""
        ladders = {}
        for position in positions:
            past = _any_of((0, 1, 3, _PAST), self._rng)
            steps = [step + (past or _PAST * (step > 4096)) for step in _STEPS]
            ladders[position] = [n for n in self._dims[position].ladder(steps) if n > self.sizes[position]]
        while ladders:
            position = _any_of(list(ladders), self._rng)
            if ladders[position] and self._cost_with(position, ladders[position][0]) <= self._budget:
                self.sizes[position] = ladders[position].pop(0)
            else:
                del ladders[position]
