"""The sentences that every kind of report has."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from torchstone.core.errors import printable
from torchstone.core.results import (
    EXTRA,
    FOREIGN_SUITES,
    LEFT_AT_IMPORT,
    UNWATCHED,
    Failure,
    Limit,
    Record,
    Results,
    Verdict,
)
from torchstone.core.vocabulary import OracleKind, Outcome
from torchstone.profile import reader
from torchstone.profile.model import release_of
from torchstone.profile.waivers import overrun
from torchstone.reports import missing_table, severity
from torchstone.reports.assembly import profile_of
from torchstone.reports.causes import Cause
from torchstone.reports.exiting import EXIT
from torchstone.reports.missing_table import without_boilerplate
from torchstone.reports.model_verdicts import ModelVerdict, Scope
from torchstone.reports.severity import Fault, Severity

LIMITS = "Declared limits that took effect"
MISSING_KERNELS = "Missing kernels, by the cases that need them:"

_MEANINGS = {
    Verdict.CONFORMANT: "conformant",
    Verdict.WITH_LIMITS: "conformant with {limits}",
    Verdict.PARTIAL: "partial: what was selected conforms, with {limits}",
    Verdict.NOT_CONFORMANT: "not conformant",
    Verdict.UNVERIFIED: "nothing was verified: no case passed or failed",
    Verdict.INCOMPLETE: "incomplete: the run was interrupted",
}
_FAULTS = {
    Fault.WRONG: "wrong",
    Fault.REFUSED: "refused",
    Fault.OTHER: "with a stale waiver or an error in Torchstone",
    Fault.MISSING: "missing a kernel",
}
_SCOPES = {
    Scope.ALL: "all calls",
    Scope.SLICE: "only a slice of the calls; --model replays all",
    Scope.SELECTED: "only the selected calls that ran",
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
    if results.verdict is Verdict.PARTIAL and results.contract.selection.time_limit:
        text = text.replace("what was selected", "what ran within the time limit")
    found = severity.faults(results)
    if results.verdict is Verdict.NOT_CONFORMANT and sum(found.values()) > found[Fault.WRONG]:
        text = f"{text}: {faults(found)}"
    if results.not_run and results.contract.selection.time_limit:
        return (
            f"{text}; {results.not_run:,} of {counted(len(results.cases) + results.not_run, 'case')} not run"
        )
    if results.verdict in (Verdict.NOT_CONFORMANT, Verdict.INCOMPLETE) or not (share := claimed(results)):
        return text
    return f"{text}; {share}"


def faults(found: Mapping[Fault, int]) -> str:
    """Such as `3 cases wrong, 545 missing a kernel`. That none is wrong is said too."""
    others = (f"{found[x]:,} {_FAULTS[x]}" for x in Fault if found.get(x) and x is not Fault.WRONG)
    return ", ".join([f"{counted(found.get(Fault.WRONG, 0), 'case')} wrong", *others])


def kernel_calls(results: Results) -> int:
    return sum(record.kernel_calls for record in results.cases)


def kernel(results: Results) -> Iterator[str]:
    """What stands beside the verdict of `torchstone check`."""
    if judged := results.contract.kernel:
        yield from judged.lines()
        yield f"The kernel was called {counted(kernel_calls(results), 'time')}"
        if reached := sum((Counter(record.overrides) for record in results.cases), Counter[str]()):
            yield "Overrides that were reached: " + ", ".join(f"{x} ({n:,})" for x, n in reached.items())


def replayed(scope: Scope, cut_down: int) -> str:
    return _SCOPES[scope] + (f"; {counted(cut_down, 'call')} cut down" if cut_down else "")


def model_cases(found: ModelVerdict) -> str:
    return ", ".join(f"{number:,} {result}" for result, number in found.cases.items())


def model(found: ModelVerdict) -> str:
    basis = f"{replayed(found.scope, found.cut_down)}; cases: {model_cases(found)}"
    return f"Model {found.model}: {found.verdict} ({basis})"


def claimed(results: Results) -> str | None:
    """The share of the cases that the profile claims. A profile's own tests are no part of the contract."""
    cases = [record for record in results.cases if record.suite != EXTRA]
    if not cases or results.not_run or results.contract.kernel:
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


def lenience(results: Results) -> Iterator[str]:
    if any(x.kind == "waiver" for x in results.limits) and not results.contract.strict_waivers:
        if results.contract.profile.get("strict_waivers", True):
            yield "The waivers were recorded in another environment, so here their subcases may also pass."
        else:
            yield "The profile sets strict_waivers = false, so waived subcases may also pass."


def known(causes: Sequence[Cause]) -> Iterator[str]:
    wrong = [cause for cause in causes if not cause.is_missing and not cause.is_known]
    if foreseen := sum(len(cause.records) for cause in wrong if cause.is_foreseen):
        new = sum(len(cause.records) for cause in wrong) - foreseen
        yield f"New failures: {counted(new, 'case')}, listed first."
        yield f"Foreseen by PyTorch's marks or the shipped waivers: {counted(foreseen, 'case')}."
    if number := sum(len(cause.records) for cause in causes if cause.is_known and not cause.is_missing):
        last = "one fails" if number == 1 else f"{number:,} fail"
        yield f"Of the failing cases, the last {last} as PyTorch's CPU is known to."
        yield 'A profile with inherit_waivers = "cpu" waives those.'


def totals(results: Results) -> Iterator[str]:
    controls = [control for control in results.controls if control.id != EXIT]
    held = sum(control.outcome is Outcome.PASSED for control in controls)
    yield f"Negative controls: {held} of {len(controls)} held"
    found = severity.faults(results)
    apart = " and ".join(f"{found[x]:,} {_FAULTS[x]}" for x in (Fault.REFUSED, Fault.MISSING) if found[x])
    counts = [
        f"{number:,} {outcome}" + (f" ({apart})" if apart and outcome is Outcome.FAILED else "")
        for outcome, number in results.counts.items()
        if number
    ]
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
    yield from (
        f"Exit: {x.message}" for record in results.controls if record.id == EXIT for x in record.failures
    )


def notes(results: Results) -> Iterator[str]:
    """What neither fails the run nor was declared."""
    yield from newer_torch(results)
    if changed := results.environment.get(LEFT_AT_IMPORT):
        yield f"Left changed by the backend's import: {changed}"
    if leaks := sorted({text for x in (*results.controls, *results.cases) for text in x.left_changed}):
        yield f"Left changed by kernels: {'; '.join(leaks)}"
    if fallbacks := sorted({name for record in results.cases for name in record.fallbacks}):
        is_hosted = results.contract.backend.partition(":")[0] == "cpu"  # so only a compiler has any
        what = "Handed back to eager" if is_hosted else "Seen to fall back to the CPU"
        yield f"{what}: {some(fallbacks, 12)}"
    if unwatched := [x for x in results.cases if any(key.startswith(UNWATCHED) for key in x.unverified)]:
        names = some(sorted({record.op or record.id for record in unwatched}), 4)
        yield f"Not watched for a fallback to the CPU: {counted(len(unwatched), 'case')} of {names}"
    given = (record.reason or "" for record in results.cases if record.outcome is Outcome.UNVERIFIED)
    reasons = Counter(UNWATCHED.rstrip(": ") if x.startswith(UNWATCHED) else x for x in given)
    for reason, number in reasons.most_common(8):
        yield f"Unverified: {reason} ({counted(number, 'case')})"
    if len(reasons) > 8:
        yield f"Unverified for {len(reasons) - 8:,} more reasons, all in results.json"
    passing = (x for x in results.cases if x.outcome in (Outcome.PASSED, Outcome.WAIVED))
    if inside := sum(n for x in passing for key, n in x.unverified.items() if not key.startswith(UNWATCHED)):
        yield f"Unverified inside passing cases: {counted(inside, 'subcase')}, with reasons in results.json"


def newer_torch(results: Results) -> Iterator[str]:
    """A caution for failures of the suites on a release whose defects nobody has looked into."""
    records = (*results.controls, *results.cases)
    if not any(record.outcome.fails_run and record.suite not in FOREIGN_SUITES for record in records):
        return
    used = results.environment.get("torch", "")
    newest = reader.newest_torch(profile_of(results.contract), results.contract.backend)
    if (last := release_of(newest or "")) and (release_of(used) or ()) > last:
        yield (
            f"Failures may be PyTorch's own: torch {used} is newer than {newest}, "
            "the last release whose defects are known."
        )


def headline(record: Record) -> str:
    is_refusal = severity.fault(record) is Fault.REFUSED
    return f"{'REFUSED' if is_refusal else record.outcome.upper()} {record.id}"


def message(record: Record) -> str:
    """That of the worst failure of a case, or else its reason."""
    return without_boilerplate(worst.message if (worst := severity.worst(record)) else record.reason or "")


def gist(record: Record) -> str:
    """Its message, or the kernels that it lacks."""
    is_missing = severity.fault(record) is Fault.MISSING
    return f"missing: {some(missing_table.names(record))}" if is_missing else message(record)


def failure(record: Record, most: int = 3) -> Iterator[str]:
    """The worst call, what went wrong in it, and what that depends on."""
    ordered = sorted(record.failures, key=severity.rank)
    found = record.explanation
    is_explained = found and severity.explains_worst(record)
    shown = ordered[: 1 if found else most]
    for each in () if is_explained else shown:
        yield f"{each.subcase or 'the case'} [{each.symptom}] {each.call}".rstrip()
        yield f"  {without_boilerplate(each.message)}"
    if found:
        yield found.call if is_explained else f"also: {found.call}"
        yield from (without_boilerplate(found.message), *found.conditions)
        yield from overrun(record.failures)
    if found and (explained := severity.explained(record)):
        shown = [explained] if is_explained else [*shown, explained]
    if others := [x for x in _symptoms(ordered) if x not in _symptoms(shown)]:
        yield f"other symptoms: {', '.join(others)}"


def _symptoms(failures: Sequence[Failure]) -> list[str]:
    names = ("missing" if severity.of_failure(x) is Severity.MISSING else x.symptom.value for x in failures)
    return list(dict.fromkeys(names))


def files(record: Record) -> Iterator[str]:
    if record.log:
        yield f"output: {record.log}"
    if record.script:
        yield f"script: {record.script}"


def spread(cause: Cause, most: int = 8) -> Iterator[str]:
    if len(cause.records) > 1:
        where = [f"of {some(cause.operators, most)}"] if cause.operators else []
        if cause.dtypes:
            where.append(f"in {some(cause.dtypes, most)}")
        yield " ".join([f"{cause.title}: {counted(len(cause.records), 'case')}", *where])
        yield from (f"others: {text}" for text in cause.other_conditions)
