"""The plain-text summary of a run: failures first, and the verdict last, where a log's tail shows it."""

import shlex
import textwrap
from collections.abc import Iterator, Sequence

from torchstone.core.errors import printable
from torchstone.core.results import EXTRA, Record, Results
from torchstone.core.vocabulary import Level, Outcome
from torchstone.reports import wording
from torchstone.reports.causes import Cause

_MOST_CAUSES = 40
_MOST_WAIVERS = 12
_MOST_LIMITS = 60


def summarize(
    results: Results, causes: Sequence[Cause], options: Sequence[str] = (), diagnosis: str | None = None
) -> str:
    """`options` are those that a rerun needs and the results do not hold, such as the profile's path."""
    contract = results.contract
    command = ["torchstone", "upstream" if contract.upstream else "run", "--backend", contract.backend]
    command += [word for module in contract.imports for word in ("--import", module)]
    command += [*options, "--level", "full"] if contract.selection.level is Level.FULL else options

    lines = [wording.heading(results), ""]
    for control in results.controls:
        if control.outcome is not Outcome.PASSED:
            lines += [*_failure(control), ""]
    for cause in causes[:_MOST_CAUSES]:
        lines += [*_failure(cause.example), *(f"  {line}" for line in wording.spread(cause))]
        which = ["--suite", EXTRA] if cause.example.suite == EXTRA else cause.selection
        lines += [f"  rerun: {shlex.join(command + which)}", ""]
    if len(causes) > _MOST_CAUSES:
        lines += [f"… and {len(causes) - _MOST_CAUSES:,} more causes, all in report.html", ""]
    if known := sum(len(cause.records) for cause in causes if cause.is_known):
        lines += [
            f"Of the failing cases, the last {known:,} fail as PyTorch's CPU is known to.",
            'A profile with inherit_waivers = "cpu" waives those.',
            "",
        ]
    lines += [*_limits(results), *(line[:600] for line in wording.notes(results)), *wording.totals(results)]
    if diagnosis:
        lines += f"Given up: {diagnosis}".split("\n")
    lines += [f"Verdict: {wording.verdict(results)}"]
    return "".join(printable(line) + "\n" for line in lines)


def _failure(record: Record) -> Iterator[str]:
    yield f"{record.outcome.upper()} {record.id}"
    yield from (f"  {line}" for line in wording.failure(record))
    if len(subcases := dict.fromkeys(f"{x.subcase}[{x.symptom}]" for x in record.failures)) > 1:
        yield textwrap.shorten(f"subcases: {' '.join(subcases)}", 160, initial_indent="  ", placeholder=" …")
    if record.log:
        yield f"  output: {record.log}"
    if record.script:
        yield f"  script: {record.script}"


def _limits(results: Results) -> Iterator[str]:
    if not results.limits:
        return
    yield "Declared limits that took effect:"
    ordered = wording.limits(results)
    waivers = [limit for limit in ordered if limit.kind == "waiver"]
    others = sorted(ordered[: len(ordered) - len(waivers)], key=lambda x: (x.kind == "unclaimed", -x.cases))
    for limits, most, noun in ((others, _MOST_LIMITS, "limits"), (waivers, _MOST_WAIVERS, "waivers")):
        for limit in limits[:most]:
            text = wording.limit(limit)
            yield f"  {text if len(text) < 120 else text[:118] + '…'} ({wording.reach(limit)})"
        if len(limits) > most:
            yield f"  … and {len(limits) - most} more {noun}, all in results.json"
    if waivers and not results.contract.strict_waivers:
        yield "  The waivers were recorded in another environment, so here their subcases may also pass."
    yield ""
