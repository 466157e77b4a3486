"""What got worse from one run to another: cases, and what the profile claims."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import product

import msgspec

from torchstone.core.extent import Extent, total
from torchstone.core.results import Record, Results
from torchstone.core.vocabulary import Outcome, Symptom
from torchstone.profile.model import Exclusion, Profile, parse_size
from torchstone.profile.widening import wider_exclusions, wider_tolerances, wider_waivers
from torchstone.reports.exiting import EXIT
from torchstone.reports.wording import some

_STANDING = {Outcome.PASSED: 2, Outcome.WAIVED: 1}


def _failing(record: Record) -> set[tuple[str, str]]:
    return {(x.subcase, x.symptom) for x in record.failures} | {(x.subcase, x.symptom) for x in record.waived}


def _extents(record: Record) -> dict[tuple[str, Symptom], Extent]:
    """Of each symptom of each subcase, waived or not. Results of the first release have only `excess`."""
    found = defaultdict(list)
    for failure in record.failures:
        found[failure.subcase, failure.symptom].append(failure.extent or Extent(excess=failure.excess))
    for waived in record.waived:
        found[waived.subcase, waived.symptom].append(waived.extent or Extent())
    return {key: total(extents) for key, extents in found.items()}


def _further_wrong(old: Record, new: Record) -> Iterator[str]:
    """The subcases that waivers from `baseline` of the old run would not cover."""
    before = _extents(old)
    for (subcase, symptom), extent in _extents(new).items():
        if ways := list(extent.beyond(before.get((subcase, symptom), Extent()).with_headroom())):
            yield f"{new.id}:{subcase} [{symptom}] {'; '.join(ways)}"


def _regression(old: Record | None, new: Record | None, same_contract: bool) -> str | None:
    if new is None:
        return "no longer run" if old and old.outcome is not Outcome.UNCLAIMED and old.id != EXIT else None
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


def worsening(old: Record | None, new: Record | None, *, same_contract: bool) -> tuple[str, str] | None:
    """How a case got worse, and its id, followed by the subcase if one is further wrong."""
    how = _regression(old, new, same_contract)
    if old and new and (further := next(_further_wrong(old, new), None)):
        return how or "more elements are wrong, or by more", further
    return (how, record.id) if how and (record := new or old) else None


def regressions(old: Results, new: Results) -> Iterator[tuple[str, str]]:
    before, after = ({x.id: x for x in (*results.controls, *results.cases)} for results in (old, new))
    same_contract = old.contract.digest == new.contract.digest
    for case_id in sorted(before.keys() | after.keys()):
        if found := worsening(before.get(case_id), after.get(case_id), same_contract=same_contract):
            yield found


def improvements(old: Results, new: Results) -> list[str]:
    passed = {record.id for record in old.cases if record.outcome is Outcome.PASSED}
    return [x.id for x in new.cases if x.outcome is Outcome.PASSED and x.id not in passed]


def _within(new: tuple[str, ...] | None, old: tuple[str, ...] | None) -> bool:
    """Whether a list names no more than another. None names everything."""
    return old is None or (new is not None and set(new) <= set(old))


def _claimed_parts(exclusion: Exclusion, profile: Profile) -> Iterator[Exclusion]:
    """One for each of its operators and dtypes that the profile claims."""

    def choices(key: str) -> list[tuple[str] | None]:
        named, claimed = getattr(exclusion, key), getattr(profile, key)
        return [None] if named is None else [(x,) for x in named if claimed is None or x in claimed]

    for operators, dtypes in product(choices("operators"), choices("dtypes")):
        yield msgspec.structs.replace(exclusion, operators=operators, dtypes=dtypes)


def _excluded_claims(old: Profile, new: Profile) -> Iterator[Exclusion]:
    """To exclude what was not claimed, such as a new operator's missing dtypes, takes nothing away."""
    suspects = {x: list(_claimed_parts(x, old)) for x in wider_exclusions(old, new)}
    every_part = tuple(part for parts in suspects.values() for part in parts)
    wider = set(wider_exclusions(old, msgspec.structs.replace(new, exclusions=every_part)))
    return (x for x, parts in suspects.items() if not wider.isdisjoint(parts))


_LAXER = {
    "inherit_waivers": "cpu",
    "cpu_fallback": "allow",
    "fatal_index_checks": True,
    "compiler_only": True,
    "strict_waivers": False,
}


def shrunken_claims(old: Profile, new: Profile) -> Iterator[str]:
    for key in ("dtypes", "operators"):
        before, after = getattr(old, key), getattr(new, key)
        if not _within(before, after):
            lost = some(sorted(set(before) - set(after))) if before else f"all but {some(after) or 'none'}"
            yield f"{key} no longer claimed: {lost}"
    if withdrawn := sorted(set(old.batch_invariant) - set(new.batch_invariant)):
        yield f"batch invariance is no longer claimed of: {some(withdrawn)}"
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
    for key, laxer in _LAXER.items():
        if getattr(new, key) == laxer != getattr(old, key):
            yield f"{key} is now {str(laxer).lower()}"
    for key in ("compiler", "export_compiler"):
        if (before := getattr(old, key)) and getattr(new, key) != before:
            yield f"the compiler is no longer {before}"
    if lost_directories := sorted(set(old.test_directories) - set(new.test_directories)):
        yield f"test directories no longer run: {some(lost_directories)}"
    yield from (f"a new or wider exclusion: {x.reason}" for x in _excluded_claims(old, new))
    yield from (f"a new or wider tolerance: {x.text}" for x in wider_tolerances(old, new))
    if added := wider_waivers(old, new):
        yield f"new or changed waivers: {some(added, 4)}"
