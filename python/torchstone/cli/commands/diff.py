"""`torchstone diff`: fails if a case got worse from one run to the next, or if a claim shrank."""

from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterable, Iterator

from torchstone.core.errors import Exit, printable
from torchstone.core.results import Results, Verdict, seal_of
from torchstone.core.vocabulary import Outcome
from torchstone.reports import changes, loading, shared_cases, wording
from torchstone.reports.assembly import profile_of
from torchstone.reports.exiting import EXIT
from torchstone.reports.shared_cases import Shared

_MOST_IDS = 20


def main(given: Namespace) -> Exit:
    old, new = loading.load(given.old), loading.load(given.new)
    shared = shared_cases.share(old, new) if given.shared else None
    worse = list(shared_cases.regressions(old, new, shared) if shared else changes.regressions(old, new))
    shrunk = list(changes.shrunken_claims(profile_of(old.contract), profile_of(new.contract)))
    if old.contract.strict_waivers and not new.contract.strict_waivers:
        shrunk.append("the waivers are no longer strict")
    if new.seal != seal_of(new) and (new.seal or old.seal):
        shrunk.append(f"{given.new} was changed after its run")
    better = changes.improvements(old, new)
    if shared:
        compared = {record.id for record, _ in shared.pairs}
        better = [case_id for case_id in better if case_id in compared]

    lines = [*_grouped(worse), *(f"Shrunk: {text}" for text in shrunk)]
    if better:
        lines += [f"Now passing, {wording.counted(len(better), 'case')}: {wording.some(better, 3)}"]
    lines += _other_changes(old, new)
    lines += _account(shared) if shared else ()
    if worse and not shared and (old.contract.selection.time_limit or new.contract.selection.time_limit):
        lines += ["A run had a time limit; --shared compares only the cases that both reached."]
    if doubt := shared and _doubt(new, shared):
        lines += [f"Nothing is shown: {doubt}"]
    regressed = wording.counted(len(worse), "regression")
    lines += [f"Verdict: {old.verdict}, then {new.verdict}; {regressed}, {len(shrunk)} claims shrank"]
    print(*map(printable, lines), sep="\n")
    if worse or shrunk:
        return Exit.NOT_CONFORMANT
    return Exit.UNVERIFIED if doubt else Exit.CONFORMANT


def _grouped(regressions: Iterable[tuple[str, str]]) -> Iterator[str]:
    worse = defaultdict(list)
    for how, case_id in regressions:
        worse[how].append(case_id)
    for how, names in worse.items():
        yield f"Regression, {wording.counted(len(names), 'case')}: {how}"
        yield from (f"  {name}" for name in names[:_MOST_IDS])
        if len(names) > _MOST_IDS:
            yield "  …"


def _other_changes(old: Results, new: Results) -> Iterator[str]:
    if old.contract.digest != new.contract.digest:
        yield "The two runs had different suites. `torchstone verify` tells whether one had the true ones."
    for key in sorted(old.environment.keys() | new.environment.keys()):
        if (before := old.environment.get(key)) != (after := new.environment.get(key)):
            yield f"{key} was {before}, is {after}"


def _account(shared: Shared) -> Iterator[str]:
    left = [record for records in shared.left_out.values() for record in records]
    why = ", ".join(f"{len(records):,} {reason}" for reason, records in sorted(shared.left_out.items()))
    compared = wording.counted(len(shared.pairs), "case")
    yield f"Compared {compared}, and left out {len(left):,}{': ' if why else ''}{why}"
    if failing := [record.id for record in left if record and record.outcome.fails_run]:
        yield f"Of those left out, the new run fails {len(failing):,}: {wording.some(failing, 3)}"


def _doubt(new: Results, shared: Shared) -> str | None:
    """Why the lack of regressions would mean nothing."""
    if not shared.judged:
        return "the runs share no case that passed or failed in both"
    if new.verdict is Verdict.INCOMPLETE:
        return "the new run was interrupted"
    controls = [control for control in new.controls if control.id != EXIT]
    if not controls or any(control.outcome is not Outcome.PASSED for control in controls):
        return "the new run's negative controls did not all hold"
    if new.verdict is Verdict.UNVERIFIED:
        return "the new run verified nothing"
    return None
