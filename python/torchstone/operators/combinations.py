"""Chooses calls from an operator's space: those that cover it, some at random, or the one with a name.

Each call is first made plainly, as kernels' fast paths want it, and then in a few other forms and layouts,
which share its reference. docs/combinations.md has the method.
"""

import itertools
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from random import Random

import torch

from torchstone.catalogue.calls import Call, Place, Point
from torchstone.catalogue.covering import AtRandom, Choice, Covering, index_below
from torchstone.catalogue.draw import Draw
from torchstone.catalogue.operand_factors import with_a_special_value, with_repeats
from torchstone.catalogue.operator import Operator
from torchstone.catalogue.passing import Passing
from torchstone.catalogue.picking import PLAINEST, Kind, Pick, TooCostlyError, levels_in, name_of
from torchstone.catalogue.spaces import Space, declared_space, typical_calls
from torchstone.core import dtypes, ids
from torchstone.operators.families import load_oracles
from torchstone.operators.gradients.gradient_factors import GradientPassing, gradient_passing
from torchstone.operators.model_operators import MODEL_DTYPES, MODEL_OPERATORS
from torchstone.operators.outliers import keeping_nan
from torchstone.operators.references import reference

#: What a call may cost, in elements: among pairs, among triples, and at a corner. A gradient costs more.
_BUDGETS = {False: (4000, 16_000, 1_400_000), True: (1500, 6000, 150_000)}
#: Outside models, an operator gets so many corners in float32, at this share of their cost.
_FEW_CORNERS, _CORNER_SHARE = 6, 1 / 3
#: The most variants of a call. One is made only while it has a new tuple.
_VARIANTS, _LARGE_VARIANTS = 3, 1
#: A kind that none of so many calls could be does not apply to the operator. Empty ones are few anyway.
_TRIES = 3
_PLACES = {Kind.OTHER_DEVICE: Place.OTHER_DEVICE, Kind.SIDE_STREAM: Place.SIDE_STREAM}


@dataclass(frozen=True)
class _Base:
    """A call's arguments, with their reference."""

    pick: Pick
    passing: Passing | GradientPassing


@dataclass(frozen=True)
class Combinations:
    op: Operator
    dtype: torch.dtype
    gradients: bool = False
    #: Those that the device has, besides the current one.
    places: Collection[Place] = ()

    @cached_property
    def _space(self) -> Space:
        load_oracles()
        return declared_space(self.op) or Space(typical_calls)

    @property
    def _is_in_models(self) -> bool:
        return self.op.aten.in_models if self.op.aten else self.op.full_name in MODEL_OPERATORS

    @property
    def _has_few_corners(self) -> bool:
        """An elementwise operator needs none: it has one size, which other axes make large."""
        is_spared = self._is_in_models or self.op.traits.elementwise or self.op.aten
        return self.dtype == torch.float32 and not is_spared and self._space.build is not typical_calls

    @property
    def strength(self) -> int:
        return 3 if self._is_in_models and self.dtype in MODEL_DTYPES else 2

    @cached_property
    def _values(self) -> tuple[str, ...]:
        if self.gradients or self.op.traits.random or self.op.leaves_out("outliers", self.dtype):
            return ()
        wide = ("wide",) if self.dtype in (torch.int32, torch.int64) else ()
        return tuple(self._space.values) if dtypes.is_inexact(self.dtype) else wide

    @cached_property
    def _kinds(self) -> list[Kind]:
        applies = {Kind.SPECIAL: bool(self._values), Kind.LARGE: self._is_in_models or self._has_few_corners}
        applies |= {kind: place in self.places for kind, place in _PLACES.items()}
        return [kind for kind in Kind if applies.get(kind, True)]

    def _budget(self, kind: Kind) -> float:
        pairs, triples, corner = _BUDGETS[self.gradients]
        return corner if kind is Kind.LARGE else triples if self.strength == 3 else pairs

    def covering(self) -> Iterator[Call]:
        """The same calls in every run."""
        seen = set[str]()
        for kind in self._kinds:
            for call, _ in self._of_kind(kind):
                if call.label not in seen:
                    seen.add(call.label)
                    yield call

    def _of_kind(self, kind: Kind) -> Iterator[tuple[Call, list[Choice]]]:
        """A kind counts as one level of each of its tuples."""
        strength = {Kind.ORDINARY: self.strength, Kind.LARGE: 3, Kind.EMPTY: 1}.get(kind, self.strength - 1)
        seed = ids.seed(self.op, self.dtype, self.gradients, kind)
        rows, budget = Covering(1 if kind in _PLACES else strength, seed).rows(), self._budget(kind)
        if kind is Kind.LARGE and self._has_few_corners:
            rows, budget = itertools.islice(Covering(1, seed).rows(), _FEW_CORNERS), budget * _CORNER_SHARE
        elif kind is Kind.LARGE:
            share = (1 if self.strength == 3 else 1 / 8) * (1 / 2 if self.gradients else 1)
            rows = itertools.islice(rows, max(2, round(share * self._space.corners)))
        applies = False
        for number, row in enumerate(rows, 1):
            if not (base := self._base(Pick(row, budget, kind))):
                if number == _TRIES and not applies and kind not in (Kind.ORDINARY, Kind.EMPTY):
                    return
                continue
            applies = True
            yield self._call(base, Pick({}, 0)), row.choices
            for variant in range(_LARGE_VARIANTS if kind is Kind.LARGE else _VARIANTS):
                branch = row.branch(first=not variant)
                call = self._call(base, Pick(branch, 0))
                if not branch.gain:
                    break
                yield call, branch.choices

    def tally(self) -> Counter[tuple[int, bool]]:
        """By strength, how many tuples `covering` has (True) and lacks."""
        found = Counter[tuple[int, bool]]()
        for kind in self._kinds:
            observers = {n: Covering(n - (kind is not Kind.ORDINARY)) for n in (2, 3)}
            for (_, choices), observer in itertools.product(self._of_kind(kind), observers.values()):
                observer.observe(choices)
            for strength, observer in observers.items():
                met, possible = observer.tally()
                found.update({(strength, True): met, (strength, False): possible - met})
        return found

    def drawn(self, seed: int, number: int) -> Iterator[Call]:
        """One call at random, on data of its own, and its variants."""
        chooser = AtRandom(Random(ids.seed(self.op, self.dtype, self.gradients, seed, number)))
        others = [*self._kinds[1:], *[Kind.LARGE] * (Kind.LARGE not in self._kinds)]
        is_ordinary = chooser.details.random() < 2 / 3
        kind = Kind.ORDINARY if is_ordinary else others[index_below(len(others), chooser.details)]
        least, most = _BUDGETS[self.gradients][1] / 8, self._budget(Kind.LARGE)
        share = chooser.details.random() ** (1 / 2 if kind is Kind.LARGE else 3)
        pick = Pick(chooser, least * (most / least) ** share, kind)
        if base := self._base(pick, data=f"{seed}-{number}"):
            picks = (Pick({}, 0), *(Pick(chooser, 0) for _ in range(_VARIANTS)))
            yield from {call.label: call for call in (self._call(base, x) for x in picks)}.values()

    def sampled(self, key: str, budget: float, kind: Kind = Kind.ORDINARY) -> Call | None:
        """One call at random, in a form and layouts at random. None if it is not of this kind."""
        chooser = AtRandom(Random(ids.seed(self.op, self.dtype, self.gradients, key)))
        base = self._base(Pick(chooser, budget, kind)) if kind in (Kind.LARGE, *self._kinds) else None
        passing = Pick(chooser if chooser.details.random() < 2 / 3 else {}, 0)
        return self._call(base, passing) if base else None

    def resized(self, call: Call) -> Call | None:
        """One of its calls at other sizes. Equal ones stay equal, and 0 and 1 stay."""
        assert call.point is not None
        levels = {
            name: str(int(x.level) + 3) if x.is_size and int(x.level) > 1 else x.level
            for name, x in {**call.point.arguments, **call.point.passing}.items()
        }
        return self.at(levels)

    def named(self, name: str) -> Call | None:
        call = self.at(levels_in(name))
        return call if call and call.label == name else None

    def at(self, levels: Mapping[str, str]) -> Call | None:
        """The call with these levels, as far as they go together, and otherwise the plainest."""
        try:
            base = self._base(Pick(levels, 2 * self._budget(Kind.LARGE)), levels.get("data", ""))
        except TooCostlyError:
            return None
        return self._call(base, Pick(levels, 0)) if base else None

    def _base(self, pick: Pick, data: str = "") -> _Base | None:
        """None if the call is not of the pick's kind, or has no derivative."""
        op, draw = self.op, Draw(f"{self.op}/{dtypes.name_of(self.dtype)}/combinations/{data}")
        call = op.bind(self._space.build(op, self.dtype, pick, draw))
        ordinary = call
        call = with_a_special_value(call, self._values, pick, draw)
        has_outliers = call is not ordinary and not op.traits.elementwise
        call, repeats = with_repeats(call, pick, surely=not self.gradients)
        call.place = self._place(pick)
        pick.note("data", data)
        call.label = name_of(pick.levels) or PLAINEST
        if self.gradients:
            passing = gradient_passing(call, repeats, pick)
            return _Base(pick, passing) if passing else None
        if not pick.is_of_kind:
            return None
        call.expected = keeping_nan(call) if has_outliers else call.expected
        return _Base(pick, Passing(call, reference(call), repeats, finely=self.strength == 3))

    def _place(self, pick: Pick) -> Place:
        if pick.kind is None:
            return pick.choice("place", (Place.CURRENT, *self.places))
        if pick.kind in _PLACES:
            pick.note("place", _PLACES[pick.kind], plain=Place.CURRENT)
            pick.is_of_kind = True
        return _PLACES.get(pick.kind, Place.CURRENT)

    def _call(self, base: _Base, pick: Pick) -> Call:
        call, own = base.passing.picked(pick), name_of(pick.levels)
        call.label = (name_of(base.pick.levels) or PLAINEST) + (f"@{own}" if own else "")
        call.point = Point(self.dtype, base.pick.factors, pick.factors)
        return call
