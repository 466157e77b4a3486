"""Chooses rows until every pair, or triple, of levels that can occur together has done so.

A space reveals its factors as it builds a call, and offers only the levels that suit the earlier ones. So the
factors and constraints are learned here row by row, which no library for covering arrays does.

A set of levels is a bit mask. A tuple belongs to its last level, as one bit for the levels before that.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import NamedTuple, Protocol

#: The most levels that a space may have, and so the stride of a pair's bit.
MOST_LEVELS = 256
#: Level 0 is in every row, so that the pairs are among the triples.
_ROOT = 1


class Choice(NamedTuple):
    factor: str
    offered: tuple[str, ...]
    level: str


class Chooser(Protocol):
    #: For whatever is left to chance. Only `random()` is the same in every Python.
    details: Random

    def choose(self, factor: str, offered: tuple[str, ...]) -> str: ...


def index_below(count: int, rng: Random) -> int:
    return int(rng.random() * count)


@dataclass
class AtRandom:
    details: Random

    def choose(self, factor: str, offered: tuple[str, ...]) -> str:
        return offered[index_below(len(offered), self.details)]


def _members(mask: int) -> Iterator[int]:
    while mask:
        yield (bit := mask.bit_length() - 1)
        mask ^= 1 << bit


class Covering:
    def __init__(self, strength: int, seed: int = 0) -> None:
        self.strength, self._rng = strength, Random(seed)
        self._names = [("", "")]
        self._numbers: dict[tuple[str, str], int] = {}
        self._offers: dict[tuple[str, tuple[str, ...]], list[int]] = {}
        self._of_factor: dict[str, int] = {}
        #: By level: the tuples that are known to be possible, and those that no row has had.
        self._possible, self._unmet = [0], [0]
        #: By level, those before it when it was offered.
        self._follows = [0]
        #: The levels that a row has had, and those that are chosen in branches.
        self._used = self._late = 0
        self._rows: list[Row] = []

    def _offer(self, factor: str, offered: tuple[str, ...]) -> list[int]:
        if (factor, offered) not in self._offers:
            for key in ((factor, level) for level in offered):
                if key not in self._numbers:
                    self._add(key)
            self._offers[factor, offered] = [self._numbers[factor, level] for level in offered]
        return self._offers[factor, offered]

    def _add(self, key: tuple[str, str]) -> None:
        if len(self._names) == MOST_LEVELS:
            raise ValueError(f"a space may have {MOST_LEVELS} levels; make those of {key[0]} details")
        number = self._numbers[key] = len(self._names)
        self._of_factor[key[0]] = self._of_factor.get(key[0], 0) | 1 << number
        self._names.append(key)
        self._possible.append(0)
        self._unmet.append(-1)
        self._follows.append(0)

    def rows(self) -> Iterator["Row"]:
        """Each must have made its choices, and those of its branches, before the next is taken."""
        yield self._row({})
        while target := self._open_tuple(~self._late, -1) or self._open_tuple(self._late, -1):
            last, bit = target
            yield self._row(self._levels(last, bit))
            if self._unmet[last] >> bit & 1:  # it depends on other levels, or on a detail
                yield self._as_when_offered(last, bit)
            if self._unmet[last] >> bit & 1:
                raise ValueError(f"the same choices did not offer {'='.join(self._names[last])} again")

    def _row(self, wanted: dict[str, int], seed: float | None = None) -> "Row":
        seed = self._rng.random() if seed is None else seed
        self._rows.append(Row(self, seed, Random(int(seed * 2**53)), wanted))
        return self._rows[-1]

    def _levels(self, last: int, bit: int) -> dict[str, int]:
        return {self._names[number][0]: number for number in (last, *divmod(bit, MOST_LEVELS)) if number}

    def _open_tuple(self, lasts: int, allowed: int) -> tuple[int, int] | None:
        """One of the level that has most, among `lasts`, whose earlier levels are `allowed`."""
        known, within = (1 << len(self._names)) - 1, allowed
        if self.strength == 3 and allowed != -1:
            within = sum((allowed & known) << MOST_LEVELS * number for number in _members(allowed & known))
        most, found, last = 0, 0, 0
        for number in _members(lasts & known):
            tuples = self._possible[number] & self._unmet[number] & within
            if (count := tuples.bit_count()) > most:
                most, found, last = count, tuples, number
        if not most:
            return None
        below = found & (2 << index_below(found.bit_length(), self._rng)) - 1
        return last, (below or found).bit_length() - 1

    def _as_when_offered(self, last: int, bit: int) -> "Row":
        factor, level = self._names[last]
        for row in self._rows:
            for position, choice in enumerate(row.choices):
                if choice.factor == factor and level in choice.offered:
                    before = {x.factor: self._numbers[x.factor, x.level] for x in row.choices[:position]}
                    if (wanted := before | {factor: last}).items() >= self._levels(last, bit).items():
                        return self._row(wanted, row.seed)
        raise AssertionError("a tuple is possible only once it has been offered")

    def observe(self, choices: Sequence[Choice]) -> None:
        """Count a row that another covering chose."""
        row = Row(self, 0, self._rng, {})
        for factor, offered, level in choices:
            self._offer(factor, offered)
            row.wanted[factor] = self._numbers[factor, level]
            row.choose(factor, offered)

    def tally(self) -> tuple[int, int]:
        """How many tuples of the full strength have occurred, and how many could."""
        shorter = {1: 0, 2: _ROOT, 3: sum(_ROOT << MOST_LEVELS * n for n in range(len(self._names)))}
        possible = [tuples & ~shorter[self.strength] for tuples in self._possible]
        missed = sum((a & b).bit_count() for a, b in zip(possible, self._unmet, strict=True))
        return (total := sum(x.bit_count() for x in possible)) - missed, total


@dataclass
class Row:
    covering: Covering
    seed: float
    details: Random
    #: The levels of the tuple that the row is for, by factor.
    wanted: dict[str, int]
    choices: list[Choice] = field(default_factory=list)
    chosen: int = _ROOT
    #: The tuples that the next level completes.
    context: int = _ROOT
    #: How many tuples it is the first to have.
    gain: int = 0
    is_branch: bool = False

    def branch(self, *, first: bool) -> "Row":
        """A row that has the choices so far, and makes further ones. Only the first keeps the aim."""
        covering, late = self.covering, self.covering._late
        wanted = {factor: number for factor, number in self.wanted.items() if first and late >> number & 1}
        if not wanted and (target := covering._open_tuple(late, self.chosen | late)):
            wanted = covering._levels(*target)
        row = Row(
            covering, self.seed, self.details, wanted, [*self.choices], self.chosen, self.context, 0, True
        )
        covering._rows.append(row)
        return row

    def choose(self, factor: str, offered: tuple[str, ...]) -> str:
        covering, context = self.covering, self.context
        numbers = covering._offer(factor, offered)
        for number in numbers:
            covering._possible[number] |= context
            covering._follows[number] |= self.chosen
        if self.is_branch:
            covering._late |= covering._of_factor[factor]
        if (best := self.wanted.get(factor)) not in numbers:
            best = max(self._compatible(factor, numbers), key=self._merit)
        assert best is not None
        self.gain += (context & covering._unmet[best]).bit_count()
        covering._unmet[best] &= ~context
        covering._used |= 1 << best
        if covering.strength == 3:
            self.context |= self.chosen << MOST_LEVELS * best
        self.chosen |= 1 << best
        if covering.strength == 2:
            self.context = self.chosen
        self.choices.append(Choice(factor, offered, covering._names[best][1]))
        return self.choices[-1].level

    def _compatible(self, factor: str, numbers: list[int]) -> list[int]:
        """Those after which the wanted levels have been offered, and those that no row has had."""
        allowed = own = self.covering._of_factor[factor]
        for number in self.wanted.values():
            allowed &= self.covering._follows[number] & own or own
        return [n for n in numbers if (allowed | ~self.covering._used) >> n & 1] or numbers

    def _merit(self, number: int) -> float:
        """The new tuples that it completes, and those that it would with the wanted levels."""
        covering = self.covering
        merit = (self.context & covering._unmet[number]).bit_count() + covering._rng.random()
        if covering.strength > 1:
            ahead = self.chosen << MOST_LEVELS * number if covering.strength == 3 else 1 << number
            for later in self.wanted.values():
                merit += (ahead & covering._possible[later] & covering._unmet[later]).bit_count()
        return merit
