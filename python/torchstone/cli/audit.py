"""Holds results against what this installation says had to run, and against themselves."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import takewhile

import msgspec

from torchstone.core.errors import UsageError
from torchstone.core.results import EXTRA, Record, Results, Verdict, seal_of
from torchstone.core.vocabulary import Outcome
from torchstone.profile.model import MOST_FACTOR, Profile
from torchstone.reports import cut_short, verdict
from torchstone.reports.assembly import assemble, profile_of
from torchstone.reports.exiting import EXIT
from torchstone.reports.wording import counted, some
from torchstone.runner import plan, priority
from torchstone.runner.execution import Execution, Options


def objections(results: Results) -> Iterator[str]:
    contract = results.contract
    if contract.digest != (digest := verdict.contract_digest()):
        yield f"another contract: its digest is {contract.digest[:16]}, and this installation's {digest[:16]}"
        return
    if results.seal != seal_of(results):
        yield "the file was changed after its run"
    profile = profile_of(contract)
    try:
        options = Options(contract.backend, selection=contract.selection)
        execution = Execution(options, profile, results.environment)
    except UsageError as error:
        yield f"no run could have had this profile and selection: {error}"
        return
    if not all(1 < tolerance.factor <= MOST_FACTOR for tolerance in profile.tolerances):
        yield f"a tolerance is above the ceiling of {MOST_FACTOR}"
    if contract.strict_waivers != execution.waivers.strict:
        yield "it is wrong about whether its waivers were strict"
    yield from _wrong_cases(results, execution)
    records = (*results.controls, *results.cases)
    if impossible := [f"{x.id} ({why})" for x in records if (why := _contradiction(x, execution))]:
        yield f"{counted(len(impossible), 'record')} cannot be: {some(impossible, 3)}"
        return
    interrupted = results.verdict is Verdict.INCOMPLETE
    again = assemble(contract, results.environment, records, not_run=results.not_run, interrupted=interrupted)
    for key in ("counts", "limits", "verdict"):
        if msgspec.to_builtins(getattr(again, key)) != msgspec.to_builtins(getattr(results, key)):
            yield f"inconsistent {key}: the records give {'another' if key == 'verdict' else 'others'}"


def _wrong_cases(results: Results, execution: Execution) -> Iterator[str]:
    due = {case.id for case in (*plan.controls(), *execution.cases)}
    found = Counter(x.id for x in (*results.controls, *results.cases) if x.suite != EXTRA)
    missing = due - found.keys()
    if results.contract.selection.time_limit:
        not_reached = _not_reached(results, execution, found.keys())
        missing -= not_reached
        if not missing and results.not_run != len(not_reached):
            yield f"it counts {results.not_run:,} cases as not run, but {len(not_reached):,} have no record"
    for what, names in (
        ("missing", missing),
        ("not in the contract", found.keys() - due - {EXIT}),
        ("repeated", {name for name, times in found.items() if times > 1}),
    ):
        if names:
            yield f"{counted(len(names), 'case')} {what}: {some(sorted(names), 3)}"


def _not_reached(results: Results, execution: Execution, found: Collection[str]) -> set[str]:
    """The cases after the last that has a record, in the order of a time limit. No other is excused."""
    text = results.environment.get(cut_short.SHARDS, "")
    shards = min(int(text), len(execution.cases)) if re.fullmatch(r"[1-9][0-9]{0,8}", text) else 1
    not_reached = set[str]()
    for index in range(shards):
        claimed = (x for x in execution.cases[index::shards] if x.id not in execution.unclaimed)
        last_first = [case.id for case in reversed(priority.most_telling_first(claimed))]
        not_reached.update(takewhile(lambda case_id: case_id not in found, last_first))
    return not_reached


def _contradiction(record: Record, execution: Execution) -> str | None:
    outcome, profile = record.outcome, execution.profile
    if record.suite != record.id.partition("/")[0]:
        return "it is in another suite than its id"
    if record.id == EXIT and not outcome.fails_run:
        return "only a bad exit has a record"
    if cut_short.is_stopped(record) and not execution.options.selection.time_limit:
        return "the run had no time limit"
    if outcome.fails_run != bool(record.failures):
        return f"it is {outcome} with {counted(len(record.failures), 'failure')}"
    if (outcome is Outcome.PASSED and (not record.checks or record.waived)) or (
        outcome is Outcome.WAIVED and not record.waived
    ):
        return f"it is {outcome} with {record.checks} checks and {len(record.waived)} waived subcases"
    if outcome in (Outcome.UNCLAIMED, Outcome.UNVERIFIED) and record.checks:
        return f"it is {outcome}, but compared results"
    if (reason := execution.unclaimed.get(record.id)) and (outcome, record.reason) != (
        Outcome.UNCLAIMED,
        reason,
    ):
        return "the profile leaves it out"
    if outcome is Outcome.UNCLAIMED and not reason and record.reason not in record.unclaimed:
        return "the profile claims it"
    if record.unclaimed and profile == Profile():
        return "the profile claims all its subcases"
    if not all(execution.waivers.covers(record.id, waived) for waived in record.waived):
        return "no waiver covers it"
    if record.tolerance is not None and not 0 <= record.tolerance < len(profile.tolerances):
        return "the profile has no such tolerance"
    return None
