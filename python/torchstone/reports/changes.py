"""What got worse from one run to another: cases, and what the profile claims."""

from collections.abc import Iterator

from torchstone.core import ids
from torchstone.core.results import Record, Results
from torchstone.core.vocabulary import Outcome
from torchstone.profile.model import Profile, parse_size
from torchstone.reports.wording import some

_STANDING = {Outcome.PASSED: 2, Outcome.WAIVED: 1}


def _failing(record: Record) -> set[tuple[str, str]]:
    return {(x.subcase, x.symptom) for x in record.failures} | {(x.subcase, x.symptom) for x in record.waived}


def _regression(old: Record | None, new: Record | None, same_contract: bool) -> str | None:
    if new is None:
        return "no longer run" if old and old.outcome is not Outcome.UNCLAIMED else None
    if old is None:
        return f"new and {new.outcome}" if new.outcome.fails_run else None
    if old.outcome.fails_run and new.outcome in (Outcome.WAIVED, Outcome.UNCLAIMED, Outcome.UNVERIFIED):
        return f"{old.outcome}, and is now {new.outcome} but not fixed"
    newly_failing = new.outcome.fails_run and not old.outcome.fails_run
    if newly_failing or _STANDING.get(new.outcome, 0) < _STANDING.get(old.outcome, 0):
        return f"was {old.outcome}, is {new.outcome}"
    if old.outcome in (Outcome.UNCLAIMED, Outcome.CRASHED, Outcome.TIMEOUT):
        return None
    if _failing(new) - _failing(old) and sum(new.unclaimed.values()) >= sum(old.unclaimed.values()):
        return "more subcases go wrong"
    if new.tolerance is not None and old.tolerance is None:
        return "now needs a tolerance"
    if set(new.fallbacks) - set(old.fallbacks):
        return "now falls back to the CPU"
    if same_contract and new.outcome is Outcome.PASSED and new.checks < old.checks:
        return "compares fewer results"
    return None


def regressions(old: Results, new: Results) -> Iterator[tuple[str, str]]:
    """How each case got worse, and its id."""
    before, after = ({x.id: x for x in (*results.controls, *results.cases)} for results in (old, new))
    same_contract = old.contract.digest == new.contract.digest
    for case_id in sorted(before.keys() | after.keys()):
        if how := _regression(before.get(case_id), after.get(case_id), same_contract):
            yield how, case_id


def improvements(old: Results, new: Results) -> list[str]:
    passed = {record.id for record in old.cases if record.outcome is Outcome.PASSED}
    return [x.id for x in new.cases if x.outcome is Outcome.PASSED and x.id not in passed]


def _waived(profile: Profile) -> set[tuple[object, ...]]:
    return {
        (str(pattern), symptom, x.magnitudes, x.max_excess, x.environments, x.torch, x.unconfirmed)
        for x in profile.waivers
        for text in x.ids
        for pattern in ids.parse(text)
        for symptom in x.symptoms
    }


def _within(new: tuple[str, ...] | None, old: tuple[str, ...] | None) -> bool:
    """Whether a list names no more than another. None names everything."""
    return old is None or (new is not None and set(new) <= set(old))


def shrunken_claims(old: Profile, new: Profile) -> Iterator[str]:
    for key in ("dtypes", "operators"):
        before, after = getattr(old, key), getattr(new, key)
        if not _within(before, after):
            lost = some(sorted(set(before) - set(after))) if before else f"all but {some(after) or 'none'}"
            yield f"{key} no longer claimed: {lost}"
    for capability, claimed in new.capabilities.items():
        if not claimed and old.capabilities.get(capability, True):
            yield f"the capability {capability} is no longer claimed"
    if new.memory_limit and (
        not old.memory_limit or parse_size(new.memory_limit) < parse_size(old.memory_limit)
    ):
        yield f"the memory limit fell to {new.memory_limit}"
    for name in new.numerics.__struct_fields__:
        if getattr(new.numerics, name) and not getattr(old.numerics, name):
            yield f"{name} is now declared"
    for key, laxer in (("inherit_waivers", "cpu"), ("cpu_fallback", "allow"), ("fatal_index_checks", True)):
        if getattr(new, key) == laxer != getattr(old, key):
            yield f"{key} is now {str(laxer).lower()}"
    if old.compiler and new.compiler != old.compiler:
        yield f"the compiler is no longer {old.compiler}"
    if lost_directories := sorted(set(old.test_directories) - set(new.test_directories)):
        yield f"test directories no longer run: {some(lost_directories)}"
    yield from _wider_entries(old, new)


def _wider_entries(old: Profile, new: Profile) -> Iterator[str]:
    for x in new.exclusions:
        lists = ("tests", "operators", "dtypes")
        alike = (y for y in old.exclusions if y.test_class == x.test_class and y.suite in (None, x.suite))
        if not any(all(_within(getattr(x, key), getattr(y, key)) for key in lists) for y in alike):
            yield f"a new or wider exclusion: {x.reason}"
    for tolerance in new.tolerances:
        wider = [
            y for y in old.tolerances if y.factor >= tolerance.factor and _within(tolerance.dtypes, y.dtypes)
        ]
        if not all(any(name in y.operators for y in wider) for name in tolerance.operators):
            yield f"a new or wider tolerance: {tolerance.text}"
    if added := sorted({str(entry[0]) for entry in _waived(new) - _waived(old)}):
        yield f"new or changed waivers: {some(added, 4)}"
