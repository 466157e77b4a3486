"""The sentences that every kind of report has."""

from collections import Counter
from collections.abc import Iterator, Sequence

from torchstone.core.errors import printable
from torchstone.core.results import (
    EXTRA,
    FOREIGN_SUITES,
    LEFT_AT_IMPORT,
    UNWATCHED,
    Limit,
    Record,
    Results,
    Verdict,
)
from torchstone.core.vocabulary import OracleKind, Outcome
from torchstone.profile import reader
from torchstone.profile.model import release_of
from torchstone.profile.waivers import overrun
from torchstone.reports.assembly import profile_of
from torchstone.reports.causes import Cause
from torchstone.reports.exiting import EXIT

_MEANINGS = {
    Verdict.CONFORMANT: "conformant",
    Verdict.WITH_LIMITS: "conformant with {limits}",
    Verdict.PARTIAL: "partial: what was selected conforms, with {limits}",
    Verdict.NOT_CONFORMANT: "not conformant",
    Verdict.UNVERIFIED: "nothing was verified: no case passed or failed",
    Verdict.INCOMPLETE: "incomplete: the run was interrupted",
}


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def some(names: Sequence[str], most: int = 8) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def heading(results: Results) -> str:
    contract = results.contract
    what = "PyTorch's own tests" if contract.upstream else f"level {contract.selection.level}"
    torch = results.environment.get("torch", "unknown")
    names = "".join(f"; {how} {modules}" for how, modules in loaded(results).items())
    return f"Torchstone {contract.torchstone}: backend {contract.backend}, torch {torch}, {what}{names}"


def loaded(results: Results) -> dict[str, str]:
    """The modules that made the backend what it was, by how they came to be loaded."""
    imports, autoloaded = results.contract.imports, results.environment.get("autoloaded", "")
    if results.contract.backend.partition(":")[0] == "sim" and not imports and not autoloaded:
        imports = ("torchstone.sim",)
    found = {"imported": ", ".join(imports), "autoloaded": autoloaded}
    return {how: printable(modules) for how, modules in found.items() if modules}


def verdict(results: Results) -> str:
    text = _MEANINGS[results.verdict].format(limits=counted(len(results.limits), "declared limit"))
    if results.verdict is Verdict.UNVERIFIED and any(
        results.counts.get(x) for x in (Outcome.PASSED, Outcome.WAIVED)
    ):
        text = "nothing was verified: no case of an operator passed"
    if results.verdict in (Verdict.NOT_CONFORMANT, Verdict.INCOMPLETE) or not (share := claimed(results)):
        return text
    return f"{text}; {share}"


def claimed(results: Results) -> str | None:
    """The share of the cases that the profile claims. A profile's own tests are no part of the contract."""
    cases = [record for record in results.cases if record.suite != EXTRA]
    if not cases or results.not_run:
        return None
    inside = [record for record in cases if record.outcome is not Outcome.UNCLAIMED]
    parts = {
        "claimed in part": sum(bool(record.unclaimed) for record in inside),
        "waived": sum(record.outcome is Outcome.WAIVED for record in inside),
        "unverified": sum(record.outcome is Outcome.UNVERIFIED for record in inside),
    }
    details = ", ".join(f"{number:,} {what}" for what, number in parts.items() if number)
    numbers = f"{len(inside):,} of {counted(len(cases), 'case')}{'; ' if details else ''}{details}"
    whole = "selection" if results.contract.selection.is_partial or results.contract.upstream else "contract"
    return f"{percent(len(inside), len(cases))} of the {whole} claimed ({numbers})"


def percent(part: int, whole: int) -> str:
    """Rounded down, so that only all is 100%, and only none is 0%."""
    tenths = 1000 * part // whole
    return "under 0.1%" if part and not tenths else f"{tenths / 10:g}%"


def limits(results: Results) -> list[Limit]:
    """Waivers come last, and those of the most cases first among them, so that a broad one always shows."""
    return sorted(results.limits, key=lambda x: (x.kind == "waiver", -x.cases if x.kind == "waiver" else 0))


def limit(declared: Limit) -> str:
    return f"{declared.kind}: {declared.text}"


def reach(declared: Limit) -> str:
    return counted(declared.cases, "case") if declared.cases else "cases not counted"


def totals(results: Results) -> Iterator[str]:
    controls = [control for control in results.controls if control.id != EXIT]
    held = sum(control.outcome is Outcome.PASSED for control in controls)
    yield f"Negative controls: {held} of {len(controls)} held"
    yield from (
        f"Exit: {x.message}" for record in results.controls if record.id == EXIT for x in record.failures
    )
    counts = [f"{number:,} {outcome}" for outcome, number in results.counts.items() if number]
    if results.not_run:
        counts.append(f"{results.not_run:,} not run")
    checks = sum(record.checks for record in results.cases)
    yield f"Cases: {', '.join(counts) or 'none'}; {checks:,} results compared"
    if explore := results.contract.selection.explore:
        explored = sum(record.explored for record in results.cases)
        yield f"Explored: {counted(explored, 'further call')}, with --seed {explore.seed}"
    if kinds := Counter(record.oracle for record in results.cases if record.oracle):
        shares = (f"{kinds[kind] / kinds.total():.1%} {kind}" for kind in OracleKind if kinds[kind])
        yield f"Oracles: {', '.join(shares)}"


def notes(results: Results) -> Iterator[str]:
    """What neither fails the run nor was declared."""
    if changed := results.environment.get(LEFT_AT_IMPORT):
        yield f"Left changed by the backend's import: {changed}"
    if leaks := sorted({text for x in (*results.controls, *results.cases) for text in x.left_changed}):
        yield f"Left changed by kernels: {'; '.join(leaks)}"
    if fallbacks := sorted({name for record in results.cases for name in record.fallbacks}):
        yield f"Seen to fall back to the CPU: {some(fallbacks, 12)}"
    if unwatched := [x for x in results.cases if any(key.startswith(UNWATCHED) for key in x.unverified)]:
        names = some(sorted({record.op or record.id for record in unwatched}))
        yield f"Not watched for a fallback to the CPU: {counted(len(unwatched), 'case')} of {names}"
    reasons = Counter(record.reason for record in results.cases if record.outcome is Outcome.UNVERIFIED)
    for reason, number in reasons.most_common(8):
        yield f"Unverified: {reason} ({counted(number, 'case')})"
    if len(reasons) > 8:
        yield f"Unverified for {len(reasons) - 8:,} more reasons, all in results.json"
    passing = (x for x in results.cases if x.outcome in (Outcome.PASSED, Outcome.WAIVED))
    if inside := sum(n for x in passing for key, n in x.unverified.items() if not key.startswith(UNWATCHED)):
        yield f"Unverified inside passing cases: {counted(inside, 'subcase')}, with reasons in results.json"
    yield from newer_torch(results)


def newer_torch(results: Results) -> Iterator[str]:
    """A caution for failures of the suites on a release whose defects nobody has looked into."""
    records = (*results.controls, *results.cases)
    if not any(record.outcome.fails_run and record.suite not in FOREIGN_SUITES for record in records):
        return
    used = results.environment.get("torch", "")
    newest = reader.newest_torch(profile_of(results.contract), results.contract.backend)
    if (known := release_of(newest or "")) and (release_of(used) or ()) > known:
        yield (
            f"Failures may be PyTorch's own: torch {used} is newer than {newest}, "
            "the last release whose defects are known."
        )


def failure(record: Record) -> Iterator[str]:
    """The call, what went wrong in it, and what that depends on."""
    if found := record.explanation:
        yield from (found.call, found.message, *found.conditions)
        yield from overrun(record.failures)
        return
    for each in record.failures[:3]:
        yield f"{each.subcase or 'the case'} [{each.symptom}] {each.call}".rstrip()
        yield f"  {each.message}"


def spread(cause: Cause) -> Iterator[str]:
    if len(cause.records) > 1:
        where = [f"of {some(cause.operators)}"] if cause.operators else []
        if cause.dtypes:
            where.append(f"in {some(cause.dtypes)}")
        yield " ".join([f"{cause.title}: {counted(len(cause.records), 'case')}", *where])
        yield from (f"others: {text}" for text in cause.other_conditions)
