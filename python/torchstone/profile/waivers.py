"""Holds a case's failures against the profile's waivers."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Generic, TypeVar

import msgspec

from torchstone.core import globs, ids
from torchstone.core.errors import NoMatchError, suggestion
from torchstone.core.extent import Extent, total
from torchstone.core.results import EXPLORED, FOREIGN_SUITES, MODELS, PACKED, Failure, Waived
from torchstone.core.vocabulary import BETWEEN_FACTS, Symptom
from torchstone.profile.model import Profile, Waiver

#: Follows the message of a failure that a waiver names but does not cover, and comes before the reason.
WORSE = "; worse than its waiver allows: "
#: Of the waived subcases that a case does not have, so many are reported.
_MOST_MISSING = 100

_Value = TypeVar("_Value")


class _ById(Generic[_Value]):
    """Values by the pattern of their case, and then by that of their subcase."""

    def __init__(self, pairs: Iterable[tuple[ids.Pattern, _Value]]) -> None:
        nested: defaultdict[str, dict[str, list[_Value]]] = defaultdict(dict)
        for pattern, value in pairs:
            nested[pattern.case].setdefault(pattern.subcase or "*", []).append(value)
        self.cases = globs.GlobTable({case: globs.GlobTable(own) for case, own in nested.items()})

    def find(self, case_id: str, subcase: str) -> list[_Value]:
        return [
            x for own in self.cases.values_for(case_id) for found in own.values_for(subcase) for x in found
        ]


class Limits:
    """A waiver's `extents`."""

    def __init__(self, waiver: Waiver) -> None:
        self._extents = waiver.extents

    @cached_property
    def _table(self) -> _ById[Extent]:
        return _ById((pattern, x) for text, x in (self._extents or {}).items() for pattern in ids.parse(text))

    def of(self, case_id: str, subcase: str) -> list[Extent]:
        """The subcase must keep within each of these. If there is none, it is not covered."""
        return self._table.find(case_id, subcase) if self._extents else [Extent()]


@dataclass(frozen=True, eq=False)
class _Rule:
    number: int
    waiver: Waiver
    symptoms: tuple[Symptom, ...]
    limits: Limits
    strict: bool

    def terms(self) -> object:
        """Rules with equal terms cover the same failures of a subcase."""
        waiver = self.waiver
        return (
            self.number
            if waiver.extents
            else (frozenset(self.symptoms), waiver.magnitudes, waiver.max_excess)
        )

    def objections(self, failure: Failure) -> Iterator[str]:
        """Why it does not cover one failure that it names, whatever the subcase's others are."""
        if self.waiver.magnitudes:
            (low, high), found = self.waiver.magnitudes, failure.magnitudes
            if found is None or not low <= found[0] <= found[1] <= high:
                seen = "from {:g} to {:g}".format(*found) if found else "that are unknown or not finite"
                yield f"magnitudes {seen}, not within [{low:g}, {high:g}]"
        if (most := self.waiver.max_excess) is not None and failure.symptom is Symptom.VALUE:
            if failure.excess is None:
                yield "an error that is no multiple of a bound, as max_excess needs"
            yield from Extent(excess=failure.excess).beyond(Extent(excess=most))

    def overruns(self, case_id: str, subcase: str, extent: Extent) -> list[str]:
        if not (limits := self.limits.of(case_id, subcase)):
            return ["its extents have no entry for this subcase"]
        return [text for limit in limits for text in extent.beyond(limit)]


class Waivers:
    """The waivers that hold in one environment.

    In an environment that the profile names, those recorded there hold strictly and no others hold.
    In any other, all hold, and a waived subcase may pass. A profile that names none is strict, unless it
    has `strict_waivers = false`. Inherited and unconfirmed waivers never are, nor are those of a `borrowed`
    profile, which was written for another backend than the one that runs.
    """

    def __init__(
        self,
        profile: Profile,
        facts: Mapping[str, str],
        inherited: Profile | None = None,
        *,
        borrowed: bool = False,
    ) -> None:
        self._profile, self._inherited, self._borrowed = profile, inherited, borrowed
        self._current: set[str] | None = None
        self.move_to(facts)

    def move_to(self, facts: Mapping[str, str]) -> None:
        """A device's facts are known only once it is open, and an environment may name them."""
        profile = self._profile
        if (current := _environments(profile, facts)) == self._current:
            return
        self._current = current
        #: The profile's own, then the inherited ones.
        self.all: list[Waiver] = []
        #: Whether the environment makes the profile's own waivers strict.
        self.strict = are_strict(profile, facts)
        self._rules: list[_Rule] = []
        self._add(profile, facts, strict=self.strict and not self._borrowed)
        if self._inherited:
            self._add(self._inherited, facts, strict=False)
        for table in ("_every", "_required"):
            vars(self).pop(table, None)

    def _add(self, profile: Profile, facts: Mapping[str, str], *, strict: bool) -> None:
        current = _environments(profile, facts)
        for number, waiver in enumerate(profile.waivers, len(self.all)):
            self.all.append(waiver)
            if current and waiver.environments and current.isdisjoint(waiver.environments):
                continue
            if waiver.torch and not any(_is_release(facts.get("torch", ""), glob) for glob in waiver.torch):
                continue
            symptoms = tuple(dict.fromkeys(waiver.symptoms))
            self._rules.append(
                _Rule(number, waiver, symptoms, Limits(waiver), strict and not waiver.unconfirmed)
            )

    @cached_property
    def _every(self) -> _ById[_Rule]:
        return _table(self._rules, _Rule.terms)

    @cached_property
    def _required(self) -> _ById[_Rule]:
        return _table((rule for rule in self._rules if rule.strict), lambda rule: frozenset(rule.symptoms))

    def require_matches(self, catalogue: Collection[str]) -> None:
        """Refuse a waiver for cases that do not exist, whatever was selected. Any model may be recorded."""
        tables = self._required.cases.values
        own = [text for text in tables if text.partition("/")[0] not in (*FOREIGN_SUITES, MODELS)]
        unmatched = [text for text in own if "*" not in text and text not in catalogue]
        if unmatched := unmatched or globs.unmatched((text for text in own if "*" in text), catalogue):
            first, rule = unmatched[0], next(iter(tables[unmatched[0]].values.values()))[0]
            text = next(text for text in rule.waiver.ids if any(x.case == first for x in ids.parse(text)))
            shown = first[:200]
            parts = set(shown.split("/"))
            alike = [x for x in catalogue if sum(part in parts for part in x.split("/")) >= 3]
            problem = f"the waiver for {shown!r} matches no case{suggestion(shown, alike)}"
            raise NoMatchError(problem, text, ("waivers", rule.number))

    def covers(self, case_id: str, waived: Waived) -> bool:
        """Whether the waiver that a record names is one for this subcase, symptom and extent."""
        return any(
            rule.number == waived.waiver
            and not rule.overruns(case_id, waived.subcase, total([waived.extent]))
            for rule in self._naming(case_id, waived.subcase, waived.symptom)
        )

    def _naming(self, case_id: str, subcase: str, symptom: Symptom) -> list[_Rule]:
        found = {rule for rule in self._every.find(case_id, subcase) if symptom in rule.symptoms}
        return sorted(found, key=lambda rule: rule.number)

    def names(self, case_id: str) -> bool:
        """Whether some subcase of this case is expected to fail by itself."""
        tables = self._every.cases.values_for(case_id)
        return any(not subcase.startswith(PACKED) for table in tables for subcase in table.values)

    def crashes(self, case_id: str) -> tuple[str, ...]:
        """The patterns of this case's subcases that may crash."""
        tables = self._every.cases.values_for(case_id)
        named = (pair for table in tables for pair in table.values.items())
        return tuple(x for x, rules in named if any(Symptom.CRASHED in rule.symptoms for rule in rules))

    def expects(self, case_id: str, failure: Failure) -> bool:
        return isinstance(self._judge(case_id, [failure])[0], Waived)

    def _judge(self, case_id: str, alike: Sequence[Failure]) -> list[Failure | Waived]:
        """What becomes of each failure of one subcase with one symptom. A waiver limits their total."""
        subcase, symptom = alike[0].subcase, alike[0].symptom
        left, judged = dict(enumerate(alike)), list[Failure | Waived](alike)
        for rule in self._naming(case_id, subcase, symptom):
            against = {n: list(rule.objections(failure)) for n, failure in left.items()}
            extent = total(left[n].extent for n in left if not against[n])
            overruns = rule.overruns(case_id, subcase, extent)
            for n, objections in against.items():
                if reasons := objections or overruns:
                    message = f"{alike[n].message}{WORSE}{'; '.join(reasons[:4])}"
                    judged[n] = msgspec.structs.replace(alike[n], message=message)
                else:
                    judged[n] = Waived(subcase, symptom, rule.number, left.pop(n).extent)
            if not left:
                break
        return judged

    def apply(
        self, case_id: str, ran: Sequence[str], failures: Sequence[Failure], *, whole: bool
    ) -> tuple[list[Failure], list[Waived]]:
        """Split `failures` into those that stand and those waived, adding those of stale waivers.

        `ran` names the subcases that ran; `whole` says that no other exists.
        """
        groups = defaultdict(list)
        for failure in failures:
            groups[failure.subcase, failure.symptom].append(failure)
        fates = {key: iter(self._judge(case_id, alike)) for key, alike in groups.items()}
        judged = [next(fates[failure.subcase, failure.symptom]) for failure in failures]
        standing = [x for x in judged if isinstance(x, Failure)]
        standing += self._stale(case_id, ran, groups.keys(), whole=whole)
        return standing, [x for x in judged if isinstance(x, Waived)]

    def _stale(
        self, case_id: str, ran: Sequence[str], failed: Collection[tuple[str, Symptom]], *, whole: bool
    ) -> list[Failure]:
        """One for each subcase that does not fail as a waiver says, however many waivers say so.

        Combinations, programs and models' calls are samples. There a pattern says where a defect may show,
        and only a subcase that is named in full, and has run, must fail. What is in a pack depends on the
        selection, so a waiver for that is never stale.
        """
        passing, missing = dict[str, str](), dict[str, str]()
        is_sample = case_id.endswith(EXPLORED) or case_id.startswith(f"{MODELS}/")

        def told(rule: _Rule, case: str, subcase: str) -> str:
            return f"a waiver expects {' or '.join(rule.symptoms)} of {case}:{subcase}"

        for case in self._required.cases.keys_for(case_id):
            table, seen = self._required.cases.values[case], set()
            for name, subcase in ((x, key) for x in ran for key in table.keys_for(x)):
                seen.add(subcase)
                may_pass = subcase.startswith(PACKED) or (is_sample and "*" in subcase)
                for rule in () if may_pass else table.values[subcase]:
                    if name not in passing and not any((name, x) in failed for x in rule.symptoms):
                        advice = "but it does not fail that way: remove or narrow the waiver"
                        passing[name] = f"{told(rule, case, subcase)}, {advice}"
            absent = (x for x in table.values if x not in seen and not x.startswith(PACKED))
            for subcase in islice(absent, _MOST_MISSING - len(missing) if whole and not is_sample else 0):
                rule = table.values[subcase][0]
                missing[subcase] = f"{told(rule, case, subcase)}, but the case has no such subcase"
        return [Failure(name, Symptom.STALE_WAIVER, text) for name, text in (passing | missing).items()]


def are_strict(profile: Profile, facts: Mapping[str, str]) -> bool:
    return profile.strict_waivers and (not profile.environments or bool(_environments(profile, facts)))


def overrun(failures: Iterable[Failure]) -> list[str]:
    """A line about the first failure that is worse than its waiver allows, if one is."""
    return [
        f"{x.subcase} is{WORSE[1:]}{x.message.rpartition(WORSE)[2]}" for x in failures if WORSE in x.message
    ][:1]


def _table(rules: Iterable[_Rule], terms: Callable[[_Rule], object]) -> _ById[_Rule]:
    """Of the rules with the same terms for a pattern, only the first can matter."""
    first: dict[tuple[ids.Pattern, object], _Rule] = {}
    for rule in rules:
        kind = terms(rule)
        for text in rule.waiver.ids:
            for pattern in ids.parse(text):
                first.setdefault((pattern, kind), rule)
    return _ById((pattern, rule) for (pattern, _), rule in first.items())


def _is_release(version: str, glob: str) -> bool:
    """`2.13.0` also stands for `2.13.0+cpu`."""
    return ids.glob_matches(glob, version) or ids.glob_matches(glob, version.partition("+")[0])


def _environments(profile: Profile, facts: Mapping[str, str]) -> set[str]:
    """Those of the profile's environments that have these facts, or those of any merged shard."""

    def has(key: str, glob: str) -> bool:
        return any(ids.glob_matches(glob, value) for value in facts.get(key, "").split(BETWEEN_FACTS))

    return {
        name
        for name, wanted in profile.environments.items()
        if all(has(key, glob) for key, glob in wanted.items())
    }
