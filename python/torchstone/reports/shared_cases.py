"""Compares two runs that did not get to the same cases, as under a time limit or with another selection."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import msgspec

from torchstone.core import absence, ids
from torchstone.core.results import EXPLORED, UNWATCHED, Record, Results
from torchstone.core.vocabulary import Outcome
from torchstone.reports import changes
from torchstone.reports.cut_short import is_stopped
from torchstone.reports.wording import some

#: The kinds of regression, in the order in which to tell them.
WRONG, WAS_MISSING, MISSING = "newly wrong", "was missing, is now wrong", "newly missing"


@dataclass
class Shared:
    #: The cases that can be compared, each with its old and its new record.
    pairs: list[tuple[Record, Record]] = field(default_factory=list)
    #: By reason, the others, each with its new record if there is one.
    left_out: defaultdict[str, list[Record | None]] = field(default_factory=lambda: defaultdict(list))

    @property
    def judged(self) -> int:
        """How many cases passed or failed in both runs."""
        return sum(all(x.checks or x.failures or x.waived for x in pair) for pair in self.pairs)


def _subcases(results: Results) -> Callable[[str], frozenset[str | None]]:
    """The patterns of the subcases that were selected in a case; none if it ran whole."""
    patterns = ids.Patterns(x for text in results.contract.selection.cases for x in ids.parse(text))

    def named(case_id: str) -> frozenset[str | None]:
        found = frozenset(pattern.subcase for pattern in patterns.about(case_id))
        return frozenset() if found & {None, "*"} else found

    return named


def share(old: Results, new: Results) -> Shared:
    """A case that neither run claims is neither compared nor left out."""
    before, after = ({x.id: x for x in run.cases if not is_stopped(x)} for run in (old, new))
    named_before, named_after = _subcases(old), _subcases(new)
    explores = old.contract.selection.explore or new.contract.selection.explore
    found = Shared()
    for case_id in sorted(before.keys() | after.keys()):
        was, now = before.get(case_id), after.get(case_id)
        if all(x.outcome is Outcome.UNCLAIMED for x in (was, now) if x):
            continue
        if not was or not now:
            found.left_out[f"only in the {'old' if was else 'new'} run"].append(now)
        elif named_before(case_id) != named_after(case_id):
            found.left_out["with other subcases selected"].append(now)
        elif explores and case_id.endswith(EXPLORED):
            found.left_out["with calls drawn at random"].append(now)
        else:
            found.pairs.append((was, now))
    return found


def _lacking(record: Record) -> str:
    names = sorted(
        {" in ".join(filter(None, (x.overload, x.dtype))) for x in absence.missing_kernels(record)}
    )
    return f"{record.id}: {some(names, 4)}" if names else record.id


def _regression(old: Record, new: Record, same_contract: bool) -> tuple[str, str] | None:
    known = {(x.subcase, x.symptom, absence.is_absent(x)) for x in old.failures}
    fresh = [x for x in new.failures if (x.subcase, x.symptom, absence.is_absent(x)) not in known]
    was_absent = {x.subcase for x in old.failures if absence.is_absent(x)}
    wrong = [x for x in fresh if not absence.is_absent(x)]
    shown = next((x for x in wrong if x.subcase not in was_absent), wrong[0]) if wrong else None
    line = f"{new.id}:{shown.subcase} [{shown.symptom}] {shown.message[:160]}" if shown else ""

    if shown and (shown.subcase in was_absent or ("" in was_absent and not old.checks)):
        return WAS_MISSING, line
    if absence.is_only_missing(old) and not old.checks and not shown and new.outcome is not Outcome.UNCLAIMED:
        return None  # nothing of it worked before
    if absence.is_only_missing(old) and new.outcome is Outcome.WAIVED:
        failing = was_absent | {x.subcase for x in old.waived}
        if all(x.subcase in failing for x in new.waived):
            return None  # a new kernel has a defect that the profile declared, or inherits
    if any(reason.startswith(UNWATCHED) for reason in old.unverified):
        new = msgspec.structs.replace(new, fallbacks=[])
    if not (found := changes.worsening(old, new, same_contract=same_contract)):
        return None
    if shown:
        return WRONG, line
    return (MISSING, _lacking(new)) if fresh else found


def regressions(old: Results, new: Results, shared: Shared) -> Iterator[tuple[str, str]]:
    """How each case or control got worse, and a line on it. The wrong come first, and the missing last."""
    same_contract = old.contract.digest == new.contract.digest
    found = [x for was, now in shared.pairs if (x := _regression(was, now, same_contract))]
    controls = {x.id: x for x in old.controls}
    for control in (x for x in new.controls if not is_stopped(x)):
        if worse := changes.worsening(controls.get(control.id), control, same_contract=same_contract):
            found.append(worse)
    order = {WRONG: 0, WAS_MISSING: 1, MISSING: 3}
    return iter(sorted(found, key=lambda pair: order.get(pair[0], 2)))
