"""Finds out what a backend lacks, from cases that it runs. What it gets wrong, it does not lack."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import msgspec

from torchstone.core import dtypes
from torchstone.core.results import Failure, Record, Selection
from torchstone.core.vocabulary import Capability, Outcome, Symptom
from torchstone.profile.model import Profile
from torchstone.reports.progress import ProgressReport
from torchstone.runner.execution import Execution, Options
from torchstone.runner.plan import Case

_ABSENT = re.compile(
    r"NotImplemented|not (yet |currently )?(implement|support)|unsupported|Could not run|NotFound", re.I
)
#: The capabilities that only subcases need, and those subcases.
_SUBCASES = {
    Capability.OUT: "forms:*@out",
    Capability.INPLACE: "forms:*@inplace",
    Capability.LAZY_VIEWS: "layouts:*@neg",
}
_TRIES = 4
#: A capability is tried on the first of these that the backend has.
_PLAINEST = ("add", "mul", "neg", "abs", "sum", "index_select", "gather", "rand_like", "uniform")


@dataclass(frozen=True)
class Survey:
    dtypes: list[str]
    operators: list[str]
    #: The claimed operators that lack each set of claimed dtypes.
    gaps: dict[tuple[str, ...], list[str]]
    #: Each capability that it lacks, and how that showed.
    lacking: dict[Capability, str]
    lacks_operators: bool
    wrong: int


def _is_absent(failure: Failure) -> bool:
    return failure.symptom is Symptom.RAISED and bool(_ABSENT.search(failure.message))


def _run(execution: Execution, cases: Sequence[Case]) -> list[tuple[Case, Record]]:
    by_id, found = {case.id: case for case in cases}, []
    with ProgressReport(len(cases), count_failures=False, doing="probing") as progress:
        for record, _ in execution.records(cases):
            found.append((by_id[record.id], record))
            progress.advance(record)
    return found


def _execution(options: Options, profile: Profile, *patterns: str, ops: tuple[str, ...] = ()) -> Execution:
    return Execution(replace(options, selection=Selection(ops=ops, cases=patterns), explain=False), profile)


def survey(options: Options) -> Survey:
    profile = Profile(inherit_waivers="cpu")
    execution = _execution(options, profile, "ops/*/typical", ops=options.selection.ops)
    works, lacks, wrong = defaultdict[str, set[str]](set), defaultdict[str, set[str]](set), 0
    for case, record in _run(execution, execution.cases):
        absent = not record.checks and bool(record.failures) and all(map(_is_absent, record.failures))
        (lacks if absent else works)[str(case.op_name)].add(str(case.dtype_name))
        wrong += record.outcome.fails_run and not absent
    held = [name for name in map(dtypes.name_of, dtypes.ALL) if any(name in own for own in works.values())]
    gaps = defaultdict(list)
    for name in sorted(works):
        if missing := tuple(dtype for dtype in held if dtype in lacks[name]):
            gaps[missing].append(name)
    some_absent = bool(options.selection.ops) or any(name not in works for name in lacks)
    profile = msgspec.structs.replace(profile, dtypes=tuple(held))
    return Survey(held, sorted(works), gaps, _lacking(options, profile, works), some_absent, wrong)


def _lacking(options: Options, profile: Profile, works: dict[str, set[str]]) -> dict[Capability, str]:
    def is_usable(case: Case) -> bool:
        return case.op is None or (
            case.dtype_name == "float32" and "float32" in works.get(str(case.op_name), ())
        )

    def rank(case: Case) -> tuple[int, int]:
        plain = _PLAINEST.index(case.op_name) if case.op_name in _PLAINEST else len(_PLAINEST)
        return len(case.test.scope.needs), plain

    execution = _execution(options, profile)
    usable = sorted(
        (x for x in execution.cases if x.id not in execution.unclaimed and is_usable(x)), key=rank
    )
    trials = {name: _some([x for x in usable if name in x.test.scope.needs]) for name in Capability}
    records = {
        x.id: record for x, record in _run(execution, list({x for own in trials.values() for x in own}))
    }
    found = {name: [records[x.id] for x in own if x.id in records] for name, own in trials.items()}

    names = list(dict.fromkeys(case.op_name for case in usable if case.op))[:_TRIES]
    patterns = [f"ops/{name}/float32/{tail}" for name in names for tail in _SUBCASES.values()]
    for name, tail in _SUBCASES.items():
        if chosen := [pattern for pattern in patterns if pattern.endswith(tail)]:
            execution = _execution(options, profile, *chosen)
            found[name] = [record for _, record in _run(execution, execution.cases)]
    return {name: how for name, own in found.items() if (how := _sign_of_absence(own))}


def _some(cases: list[Case]) -> list[Case]:
    """The plainest operators; or of modules and the like, which come in order of name, some from all over."""
    return cases[:: max(1, len(cases) // _TRIES) if cases and cases[0].subject else 1][:_TRIES]


def _sign_of_absence(records: Sequence[Record]) -> str | None:
    """A capability is lacking if nothing that needs it works, and nothing gives a wrong result either."""
    failures = [failure for record in records for failure in record.failures]
    refused = all(x.symptom in (Symptom.RAISED, Symptom.CRASHED, Symptom.TIMEOUT) for x in failures)
    working = any(record.outcome in (Outcome.PASSED, Outcome.WAIVED) for record in records)
    return failures[0].message if failures and refused and not working else None
