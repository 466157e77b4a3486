"""The plain-text summary of a run: failures first, and the verdict last, where a log's tail shows it."""

import shlex
import textwrap
from collections import Counter
from collections.abc import Collection, Iterator

from torchstone.errors import printable
from torchstone.reports.results import Record, Results, Verdict
from torchstone.vocabulary import Level, OracleKind, Outcome

_MOST_CASES = 40
_MOST_FAILURES = 3
_MOST_LIMITS = 12

_MEANINGS = {
    Verdict.CONFORMANT: "conformant",
    Verdict.WITH_LIMITS: "conformant with {limits} declared limits",
    Verdict.PARTIAL: "partial: what was selected conforms, with {limits} declared limits",
    Verdict.NOT_CONFORMANT: "not conformant",
    Verdict.UNVERIFIED: "nothing was verified: no case passed or failed",
    Verdict.INCOMPLETE: "incomplete: the run was interrupted",
}


def summarize(results: Results, profile_option: str | None, known_defects: Collection[str]) -> str:
    contract, facts = results.contract, results.environment
    lines = [
        f"Torchstone {contract.torchstone}: backend {contract.backend}, torch {facts['torch']}, "
        f"level {contract.selection.level}",
        "",
    ]
    command = ["torchstone", "run", "--backend", contract.backend]
    command += [word for module in contract.imports for word in ("--import", module)]
    command += ["--profile", profile_option] if profile_option else []
    command += ["--level", "full"] if contract.selection.level is Level.FULL else []

    broken = [control for control in results.controls if control.outcome is not Outcome.PASSED]
    failing = [record for record in results.cases if record.outcome.fails_run]
    failing.sort(key=lambda record: record.id in known_defects)
    for record in (*broken, *failing[:_MOST_CASES]):
        lines += _failure(record, command)
    if len(failing) > _MOST_CASES:
        lines += [f"… and {len(failing) - _MOST_CASES:,} more failing cases, all in results.json", ""]
    if known_defects:
        lines += [
            f"Of the failing cases, the last {len(known_defects):,} fail as PyTorch's CPU is known to.",
            'A profile with inherit_waivers = "cpu" waives those.',
            "",
        ]
    lines += _limits(results)

    counts = ", ".join(f"{number:,} {outcome}" for outcome, number in results.counts.items() if number)
    checks = sum(record.checks for record in results.cases)
    kinds = Counter(record.oracle for record in results.cases if record.oracle)
    shares = ", ".join(f"{kinds[kind] / kinds.total():.1%} {kind}" for kind in OracleKind if kinds[kind])
    lines += [
        f"Negative controls: {len(results.controls) - len(broken)} of {len(results.controls)} held",
        f"Cases: {counts or 'none'}; {checks:,} results compared",
        f"Oracles: {shares or 'none'}",
        f"Verdict: {_MEANINGS[results.verdict].format(limits=len(results.limits))}",
    ]
    return "".join(printable(line) + "\n" for line in lines)


def _failure(record: Record, command: list[str]) -> Iterator[str]:
    yield f"{record.outcome.upper()} {record.id}"
    for failure in record.failures[:_MOST_FAILURES]:
        yield f"  {failure.subcase or 'the case'} [{failure.symptom}] {failure.call}".rstrip()
        yield f"    {failure.message}"
    if rest := dict.fromkeys(failure.subcase for failure in record.failures[_MOST_FAILURES:]):
        yield textwrap.shorten(
            f"and {len(rest)} more: {' '.join(rest)}", 160, initial_indent="  ", placeholder=" …"
        )
    if record.log:
        yield f"  output: {record.log}"
    if not record.is_control:
        yield f"  rerun: {shlex.join([*command, '--case', record.id])}"
    yield ""


def _limits(results: Results) -> Iterator[str]:
    if not results.limits:
        return
    yield "Declared limits that took effect:"
    waivers = [limit for limit in results.limits if limit.kind == "waiver"]
    for limit in [limit for limit in results.limits if limit.kind != "waiver"] + waivers[:_MOST_LIMITS]:
        text = textwrap.shorten(limit.text, 100, placeholder=" …")
        yield f"  {limit.kind}: {text} ({limit.cases:,} case{'s' * (limit.cases != 1)})"
    if len(waivers) > _MOST_LIMITS:
        yield f"  … and {len(waivers) - _MOST_LIMITS} more waivers, all in results.json"
    if waivers and not results.contract.strict_waivers:
        yield "  The waivers were recorded in another environment, so here their subcases may also pass."
    yield ""
