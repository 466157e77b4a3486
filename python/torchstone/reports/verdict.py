"""Turns the records of a run into its verdict."""

import hashlib
from collections import Counter
from collections.abc import Sequence

from torchstone.core.discovery import PACKAGE, SUITES
from torchstone.core.results import EXTRA, FOREIGN_SUITES, MODELS, Contract, Limit, Record, Selection, Verdict
from torchstone.core.vocabulary import Hardware, Outcome
from torchstone.profile.model import Profile, Waiver
from torchstone.reports.cut_short import is_stopped

_OPERATOR_SUITES = ("ops", "gradients", MODELS)


def declared_limits(profile: Profile, known: Sequence[Waiver], records: Sequence[Record]) -> list[Limit]:
    unclaimed = Counter(record.reason or "" for record in records if record.outcome is Outcome.UNCLAIMED)
    unclaimed.update(
        r for record in records if record.outcome is not Outcome.UNCLAIMED for r in record.unclaimed
    )
    waivers = Counter(number for record in records for number in {waived.waiver for waived in record.waived})
    ran = sum(record.checks > 0 for record in records)
    numerics = [name for name in profile.numerics.__struct_fields__ if getattr(profile.numerics, name)]
    tolerances = Counter(record.tolerance for record in records if record.tolerance is not None)
    return [
        *(Limit("numerics", name, ran) for name in numerics),
        *([Limit("unclaimed", "only the compiler is judged", 0)] if profile.compiler_only else []),
        *(Limit("tolerance", profile.tolerances[n].text, cases) for n, cases in sorted(tolerances.items())),
        *(Limit("unclaimed", reason, cases) for reason, cases in sorted(unclaimed.items())),
        *(Limit("waiver", known[number].text, cases) for number, cases in sorted(waivers.items())),
    ]


def upstream_limits(profile: Profile) -> list[Limit]:
    """PyTorch applies these as it makes its tests, so how many they reach is not known."""
    allowed = (
        [f"only {len(profile.operators)} operators are claimed"] if profile.operators is not None else []
    )
    excluded = [f"{x.test_class} {x.text}" for x in profile.exclusions if x.test_class]
    return [
        *(Limit("tolerance", tolerance.text, 0) for tolerance in profile.tolerances),
        *(Limit("unclaimed", text, 0) for text in allowed + excluded),
    ]


def decide(
    controls: Sequence[Record],
    records: Sequence[Record],
    limits: Sequence[Limit],
    contract: Contract,
    *,
    complete: bool,
    not_run: int = 0,
) -> Verdict:
    if not complete:
        return Verdict.INCOMPLETE
    if not controls or any(x.outcome is not Outcome.PASSED and not is_stopped(x) for x in controls):
        return Verdict.NOT_CONFORMANT
    if any(record.outcome.fails_run for record in records):
        return Verdict.NOT_CONFORMANT
    if not any(record.outcome in (Outcome.PASSED, Outcome.WAIVED) for record in records):
        return Verdict.UNVERIFIED
    if any(map(is_stopped, controls)):
        return Verdict.UNVERIFIED
    if (not_run or any(map(is_stopped, records))) and _ended_before_an_operator(records, contract.selection):
        return Verdict.UNVERIFIED
    if checked_no_operator(records, contract.selection):
        return Verdict.UNVERIFIED
    only_own = all(x.suite == EXTRA for x in records if x.outcome in (Outcome.PASSED, Outcome.WAIVED))
    if contract.selection.is_partial or contract.upstream or only_own:
        return Verdict.PARTIAL
    return Verdict.WITH_LIMITS if limits else Verdict.CONFORMANT


def checked_no_operator(records: Sequence[Record], selection: Selection) -> bool:
    """Whether operators were selected, and nothing shows that one works.

    One of several shards may have only unclaimed operators by chance, so that is left to `merge`.
    In a narrower selection a waived case counts, since someone asked whether it still fails as declared.
    """
    if selection.shard and selection.shard[1] > 1:
        return False
    outcomes = {record.outcome for record in records if record.op and record.suite not in FOREIGN_SUITES}
    is_narrowed = selection.suites or selection.ops or selection.dtypes or selection.cases
    enough = {Outcome.PASSED, Outcome.WAIVED} if is_narrowed else {Outcome.PASSED}
    return bool(outcomes) and outcomes.isdisjoint(enough)


def _ended_before_an_operator(records: Sequence[Record], selection: Selection) -> bool:
    """Of a run or a shard that was cut short, unless it asked only for suites about other things."""
    named = selection.suites or [text.strip().partition("/")[0] for text in selection.cases]
    if named and all(name.isidentifier() and name not in _OPERATOR_SUITES for name in named):
        return False
    if selection.hardware and Hardware.ACCELERATOR not in selection.hardware:
        return False
    return not any(x.op and x.suite not in FOREIGN_SUITES and x.outcome is Outcome.PASSED for x in records)


def contract_digest() -> str:
    """A digest of the suites and the harness, with its cases, oracles, budgets, waivers and models."""
    files = {f"suites/{path.relative_to(SUITES).as_posix()}": path for path in SUITES.rglob("*.py")}
    files |= {path.relative_to(PACKAGE).as_posix(): path for path in PACKAGE.rglob("*")}
    digest = hashlib.sha256()
    for name, path in sorted(files.items()):
        is_model = name.startswith("models/shipped/") and path.suffix == ".json"
        if is_model or (path.suffix in (".py", ".toml", ".tsv") and not name.startswith("sim/")):
            digest.update(name.encode() + b"\0" + hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()
