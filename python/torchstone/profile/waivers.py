"""Holds a case's failures against the profile's waivers."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from torchstone.core import ids
from torchstone.core.errors import NoMatchError, suggestion
from torchstone.core.results import FOREIGN_SUITES, Failure, Waived
from torchstone.core.vocabulary import BETWEEN_FACTS, Symptom
from torchstone.profile.model import Profile, Waiver


@dataclass(frozen=True)
class _Rule:
    pattern: ids.Pattern
    number: int
    waiver: Waiver
    strict: bool


class Waivers:
    """The waivers that hold in one environment.

    In an environment that the profile names, those recorded there hold strictly and no others hold.
    In any other, all hold, and a waived subcase may pass. A profile that names none is always strict.
    Inherited and unconfirmed waivers never are.
    """

    def __init__(self, profile: Profile, facts: Mapping[str, str], inherited: Profile | None = None) -> None:
        #: The profile's own, then the inherited ones.
        self.all: list[Waiver] = []
        self.strict = bool(_environments(profile, facts)) or not profile.environments
        self._by_case: defaultdict[str, list[_Rule]] = defaultdict(list)
        self._globs: defaultdict[str, list[_Rule]] = defaultdict(list)
        self._add(profile, facts, strict=self.strict)
        if inherited:
            self._add(inherited, facts, strict=False)

    def _add(self, profile: Profile, facts: Mapping[str, str], *, strict: bool) -> None:
        current = _environments(profile, facts)
        for number, waiver in enumerate(profile.waivers, len(self.all)):
            self.all.append(waiver)
            if current and waiver.environments and current.isdisjoint(waiver.environments):
                continue
            if waiver.torch and not any(_is_release(facts.get("torch", ""), glob) for glob in waiver.torch):
                continue
            for pattern in (pattern for text in waiver.ids for pattern in ids.parse(text)):
                table = self._by_case if pattern.is_one_case else self._globs
                table[pattern.case].append(_Rule(pattern, number, waiver, strict and not waiver.unconfirmed))

    def require_matches(self, catalogue: Collection[str]) -> None:
        """Refuse a waiver for cases that do not exist, whatever was selected."""
        exact, globs = (
            [
                text
                for text, rules in table.items()
                if any(rule.strict for rule in rules) and text.partition("/")[0] not in FOREIGN_SUITES
            ]
            for table in (self._by_case, self._globs)
        )
        unmatched = [case for case in exact if case not in catalogue]
        unmatched += [glob for glob in globs if not any(ids.glob_matches(glob, x) for x in catalogue)]
        if unmatched:
            first = unmatched[0]
            alike = [x for x in catalogue if sum(part in first.split("/") for part in x.split("/")) >= 3]
            rule = (self._by_case.get(first) or self._globs[first])[0]
            text = next(text for text in rule.waiver.ids if rule.pattern in ids.parse(text))
            problem = f"the waiver for {first!r} matches no case{suggestion(first, alike)}"
            raise NoMatchError(problem, text, ("waivers", rule.number))

    def covers(self, case_id: str, waived: Waived) -> bool:
        """Whether the waiver that a record names is one for this subcase and symptom."""
        return any(
            rule.number == waived.waiver
            and waived.symptom in rule.waiver.symptoms
            and rule.pattern.matches_subcase(waived.subcase)
            for rule in self._rules(case_id)
        )

    def _rules(self, case_id: str) -> list[_Rule]:
        by_glob = (rules for glob, rules in self._globs.items() if ids.glob_matches(glob, case_id))
        return [*self._by_case.get(case_id, ()), *(rule for rules in by_glob for rule in rules)]

    def expects(self, case_id: str, failure: Failure) -> bool:
        return any(_covers(rule, failure) for rule in self._rules(case_id))

    def apply(
        self, case_id: str, ran: Sequence[str], failures: Sequence[Failure], *, whole: bool
    ) -> tuple[list[Failure], list[Waived]]:
        """Split `failures` into those that stand and those waived, adding one for each stale waiver.

        `ran` names the subcases that ran; `whole` says that no other exists.
        """
        rules = self._rules(case_id)
        standing, waived = [], []
        for failure in failures:
            rule = next((rule for rule in rules if _covers(rule, failure)), None)
            if rule:
                waived.append(Waived(failure.subcase, failure.symptom, rule.number))
            else:
                standing.append(failure)
        for rule in (rule for rule in rules if rule.strict):
            named = [name for name in ran if rule.pattern.matches_subcase(name)]
            failed = {failure.subcase for failure in failures if failure.symptom in rule.waiver.symptoms}
            told = f"a waiver expects {' or '.join(rule.waiver.symptoms)} of {rule.pattern}"
            for name in named:
                if name not in failed:
                    message = f"{told}, but it does not fail that way: remove or narrow the waiver"
                    standing.append(Failure(name, Symptom.STALE_WAIVER, message))
            if whole and not named:
                message = f"{told}, but the case has no such subcase"
                standing.append(Failure(rule.pattern.subcase or "", Symptom.STALE_WAIVER, message))
        return standing, waived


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


def _covers(rule: _Rule, failure: Failure) -> bool:
    waiver = rule.waiver
    if failure.symptom not in waiver.symptoms or not rule.pattern.matches_subcase(failure.subcase):
        return False
    if waiver.magnitudes:
        (low, high), found = waiver.magnitudes, failure.magnitudes
        if found is None or not low <= found[0] <= found[1] <= high:
            return False
    if waiver.max_excess is None or failure.symptom is not Symptom.VALUE:
        return True
    return failure.excess is not None and failure.excess <= waiver.max_excess
