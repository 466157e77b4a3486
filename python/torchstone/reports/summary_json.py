"""summary.json: what a program needs of a run, in a bounded size."""

from collections import Counter
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Literal

import msgspec

from torchstone.core.errors import Exit
from torchstone.core.results import Limit, Results, Verdict
from torchstone.core.vocabulary import Level, Outcome, Symptom
from torchstone.reports import limit_table, reruns, severity, wording
from torchstone.reports.causes import Cause, without_missing
from torchstone.reports.fitting import clip, size
from torchstone.reports.missing_table import missing_table
from torchstone.reports.model_verdicts import Scope, model_verdicts
from torchstone.reports.severity import Fault

SIGN = '{\n  "torchstone": "'
MOST_BYTES = 2**18

_MOST_CAUSES, _MOST_KERNELS, _MOST_MODELS, _MOST_LIMITS, _MOST_LINES = 20, 30, 100, 10, 8
_LONGEST_TEXT, _LONGEST_NAME, _LONGEST_COMMAND = 300, 100, 1500


class Counts(msgspec.Struct, frozen=True):
    """Cases. `failed` is the sum of `wrong`, `refused`, `other` and `missing`, and has crashes and hangs."""

    total: int
    passed: int
    failed: int
    wrong: int
    refused: int
    other: int
    missing: int
    waived: int
    unclaimed: int
    unverified: int
    not_run: int


class CauseSummary(msgspec.Struct, frozen=True):
    """One cause of failures, with the case that shows it best."""

    title: str
    fault: Fault
    symptom: Symptom | None
    cases: int
    known_on_cpu: bool
    foreseen_on_cuda: bool
    example: str
    lines: list[str]
    script: str | None
    rerun: list[str] | None


class KernelSummary(msgspec.Struct, frozen=True):
    """A missing kernel. `dtypes` is empty unless it exists for others."""

    name: str
    dtypes: list[str]
    cases: int


class ModelSummary(msgspec.Struct, frozen=True):
    model: str
    verdict: str
    scope: Scope
    cases: dict[str, int]
    cut_down: int


class Checked(msgspec.Struct, frozen=True):
    """The kernel that `torchstone check` judged, and how often it was called."""

    lines: list[str]
    calls: int


class NextCommand(msgspec.Struct, frozen=True):
    """To be run where Torchstone was, without a shell."""

    purpose: str
    command: list[str]


class FailedTest(msgspec.Struct, frozen=True):
    name: str
    classname: str
    message: str


class Relay(msgspec.Struct, frozen=True):
    """The inputs of the callback action of PyTorch's Cross-Repository CI Relay."""

    conclusion: Literal["success", "failure", "cancelled"]
    test_results: dict[str, int]
    failed_tests_detail: list[FailedTest]


class Summary(msgspec.Struct, frozen=True):
    """A run of Torchstone in short. `left_out` says how many entries each list lacks."""

    torchstone: str
    format: Literal[1]
    verdict: Verdict
    verdict_text: str
    exit_status: int
    backend: str
    torch: str
    level: Level
    counts: Counts
    failed_controls: list[str]
    given_up: str | None
    kernel: Checked | None
    next: list[NextCommand]
    causes: list[CauseSummary]
    missing_kernels: list[KernelSummary]
    models: list[ModelSummary]
    limit_counts: dict[str, int]
    limits: list[Limit]
    notes: list[str]
    left_out: dict[str, int]
    relay: Relay


def _text(text: str) -> str:
    return clip(text, _LONGEST_TEXT)


def _name(text: str) -> str:
    return clip(text, _LONGEST_NAME)


def _whole(command: list[str]) -> list[str] | None:
    """A command is given whole or not at all."""
    fits = size(command) + 12 * len(command) <= _LONGEST_COMMAND
    return command if fits and all(map(str.isprintable, command)) else None


def _counts(results: Results) -> Counts:
    faults = severity.faults(results)
    outcomes = Counter(record.outcome for record in results.cases)
    return Counts(
        total=len(results.cases) + results.not_run,
        failed=sum(faults.values()),
        not_run=results.not_run,
        **{kind.value: number for kind, number in faults.items()},
        **{outcome.value: outcomes[outcome] for outcome in Outcome if not outcome.fails_run},
    )


def _cause(results: Results, cause: Cause, options: Sequence[str]) -> CauseSummary:
    record, failure = cause.example, severity.worst(cause.example)
    return CauseSummary(
        _text(cause.title),
        severity.fault(record) or Fault.WRONG,
        failure.symptom if failure else None,
        len(cause.records),
        cause.is_known,
        cause.is_foreseen,
        _text(record.id),
        list(map(_text, islice(wording.failure(record, most=1), _MOST_LINES))),
        record.script and _text(record.script),
        _whole(reruns.rerun(results, cause, options)),
    )


def _relay(results: Results, counts: Counts, status: Exit, causes: Sequence[CauseSummary]) -> Relay:
    controls = [x for x in results.controls if x.outcome is not Outcome.PASSED]
    failed, total = counts.failed + len(controls), counts.total + len(controls)
    numbers = {"passed": counts.passed, "failed": failed, "skipped": total - counts.passed - failed}
    missing = (x for x in results.cases if severity.fault(x) is Fault.MISSING)
    shown = [(x.id, wording.gist(x)) for x in controls[:_MOST_LINES]]
    shown += [(x.example, "; ".join(x.lines)) for x in causes]
    shown += [(x.id, wording.gist(x)) for x in islice(missing, _MOST_CAUSES - len(causes))]
    details = [
        FailedTest(_name(name), _name(group), _text(message))
        for case_id, message in shown
        for group, _, name in [case_id.rpartition("/")]
    ]
    conclusion: Literal["success", "failure", "cancelled"] = "success"
    if status is not Exit.CONFORMANT:
        conclusion = "cancelled" if status is Exit.INTERRUPTED else "failure"
    return Relay(conclusion, numbers | {"total": total}, details)


def _summary(
    results: Results, causes: Sequence[Cause], location: Path, options: Sequence[str], diagnosis: str | None
) -> Summary:
    wrong, table, models = without_missing(causes), missing_table(results), model_verdicts(results)
    limits, notes = limit_table.broadest_first(results), list(wording.notes(results))
    shown = [_cause(results, cause, options) for cause in wrong[:_MOST_CAUSES]]
    commands = {
        "rerun the worst failure": shown[0].rerun if shown else None,
        "rank the missing kernels": _whole(reruns.todo(location)) if table else None,
    }
    # A run that ends because no worker can start has lost its backend; nobody interrupted it.
    is_stranded = diagnosis and results.verdict is Verdict.INCOMPLETE
    status, counts = Exit.UNVERIFIED if is_stranded else results.verdict.status, _counts(results)
    checked = list(map(_text, islice(wording.kernel(results), 2 * _MOST_LINES)))
    controls = [_name(x.id) for x in results.controls if x.outcome is not Outcome.PASSED]
    return Summary(
        torchstone=_name(results.contract.torchstone),
        format=1,
        verdict=results.verdict,
        verdict_text=wording.verdict(results),
        exit_status=int(status),
        backend=_name(results.contract.backend),
        torch=_name(results.environment.get("torch", "unknown")),
        level=results.contract.selection.level,
        counts=counts,
        failed_controls=controls[:_MOST_LINES],
        given_up=diagnosis and clip(diagnosis, 1000),
        kernel=Checked(checked, wording.kernel_calls(results)) if checked else None,
        next=[NextCommand(purpose, command) for purpose, command in commands.items() if command],
        causes=shown,
        missing_kernels=[
            KernelSummary(_name(x.name), [clip(name, 20) for name in x.dtypes[:24]], x.cases)
            for x in table[:_MOST_KERNELS]
        ],
        models=[
            ModelSummary(_name(x.model), x.verdict, x.scope, x.cases, x.cut_down)
            for x in models[:_MOST_MODELS]
        ],
        limit_counts=dict(Counter(_name(limit.kind) for limit in limits).most_common(_MOST_LINES)),
        limits=[Limit(_name(x.kind), clip(x.text, 200), x.cases) for x in limits[:_MOST_LIMITS]],
        notes=list(map(_text, notes[:_MOST_LINES])),
        left_out={
            "causes": max(len(wrong) - _MOST_CAUSES, 0),
            "missing_kernels": max(len(table) - _MOST_KERNELS, 0),
            "models": max(len(models) - _MOST_MODELS, 0),
            "limits": max(len(limits) - _MOST_LIMITS, 0),
            "notes": max(len(notes) - _MOST_LINES, 0),
        },
        relay=_relay(results, counts, status, shown),
    )


def render(
    results: Results, causes: Sequence[Cause], location: Path, options: Sequence[str], diagnosis: str | None
) -> str:
    """`location` has the results."""
    summary = _summary(results, causes, location, options, diagnosis)
    return msgspec.json.format(msgspec.json.encode(summary)).decode() + "\n"
