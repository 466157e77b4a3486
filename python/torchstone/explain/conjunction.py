"""Moves the factors of a failing combination to their plainest levels, and names those that must stay."""

from collections.abc import Iterator, Mapping

from torchstone.catalogue.calls import Place, Point
from torchstone.catalogue.picking import Factor
from torchstone.device.modes import without_modes
from torchstone.explain.bisection import least_failing
from torchstone.explain.trials import Retrace, Trials
from torchstone.judge.errands import Finding
from torchstone.operators.combinations import Combinations

FAILS, PASSES = Finding.FAILS, Finding.PASSES
_PLACE_WORDS = {Place.OTHER_DEVICE: "while another device is current", Place.SIDE_STREAM: "on a side stream"}
#: The shrinker of calls finds these again, and has better words for them.
_SAID_ELSEWHERE = ("layout", "repeat", "form", "out", "special", "value", "in", "data")


class Conjunction:
    def __init__(self, trials: Trials | Retrace) -> None:
        call = trials.best.call
        self._trials = trials
        self._calls = Combinations(call.op, self._point.dtype, bool(call.derived_from), tuple(_PLACE_WORDS))

    @property
    def _point(self) -> Point:
        point = self._trials.best.call.point
        assert point is not None
        return point

    @property
    def _factors(self) -> Mapping[str, Factor]:
        return {**self._point.arguments, **self._point.passing}

    def _try(self, name: str, level: str) -> Finding:
        levels = {key: factor.level for key, factor in self._factors.items()} | {name: level}
        with without_modes():
            call = self._calls.at(levels)
        factors = {**call.point.arguments, **call.point.passing} if call and call.point else {}
        if not call or name not in factors or factors[name].level != level:
            return Finding.NOTHING
        return self._trials.other_arguments(call, is_valid=True)

    def shrink(self) -> list[str]:
        """Sizes come last, since a smaller one can take the meaning from a layout or an argument."""
        needed = [name for name in list(self._factors)[::-1] if self._stays(name, is_size=False)][::-1]
        sizes = sorted((-int(x.level), name) for name, x in self._factors.items() if x.is_size)
        found = [text for _, name in sizes for text in self._size(name)]
        needed = [name for name in needed if self._stays(name, is_size=False)]
        needed += [name for name in list(self._point.arguments) if self._must_be_plain(name)]
        return [*(self._words(name) for name in needed if self._is_said_here(name)), *found]

    def _stays(self, name: str, *, is_size: bool) -> bool:
        factor = self._factors.get(name)
        if not factor or factor.level == factor.plain or factor.is_size != is_size:
            return False
        found = self._try(name, factor.plain)
        if found is PASSES and name.startswith(("layout", "out")):
            for part in factor.level.split(".")[::-1]:
                if len(parts := self._factors[name].level.split(".")) > 1:
                    self._try(name, ".".join(x for x in parts if x != part))
        return found is PASSES

    def _must_be_plain(self, name: str) -> bool:
        """As in `no bias`. A level that fails too takes its place for a moment."""
        factor = self._factors.get(name)
        if not factor or factor.level != factor.plain or not 0 < len(factor.others) < 3 or name == "place":
            return False
        for other in factor.others:
            if (found := self._try(name, other)) is not PASSES:
                if found is FAILS:
                    self._try(name, factor.plain)
                return False
        return True

    def _size(self, name: str) -> Iterator[str]:
        if not self._stays(name, is_size=True):
            return
        plain, size = int(self._factors[name].plain), int(self._factors[name].level)
        if size < plain:
            yield f"only with {name}={size}"
            return
        passing = least_failing(plain, size, lambda n: self._try(name, str(n)))
        least = int(self._factors[name].level)
        # Bisection takes the failure for monotone. One that needs a certain remainder is not.
        is_threshold = self._try(name, str(least + 1)) is not PASSES
        if int(self._factors[name].level) != least:
            self._try(name, str(least))
        others = f"{passing:,} passes" if is_threshold else f"{passing:,} and {least + 1:,} pass"
        yield f"{'from' if is_threshold else 'with'} {name}={least:,}; {others}"

    def _is_said_here(self, name: str) -> bool:
        return (
            name in self._factors
            and name.rstrip("0123456789").removesuffix("-incoming") not in _SAID_ELSEWHERE
        )

    def _words(self, name: str) -> str:
        level = self._factors[name].level
        return f"only {_PLACE_WORDS[Place(level)]}" if name == "place" else f"only with {name}={level}"
