"""Turns the records of a run into its verdict."""

import hashlib
from collections import Counter
from collections.abc import Sequence

from torchstone.core.discovery import PACKAGE, SUITES
from torchstone.core.results import EXTRA, FOREIGN_SUITES, Contract, Limit, Record, Selection, Verdict
from torchstone.core.vocabulary import Outcome
from torchstone.profile.model import Profile, Waiver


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
) -> Verdict:
    if not complete:
        return Verdict.INCOMPLETE
    if not controls or any(control.outcome is not Outcome.PASSED for control in controls):
        return Verdict.NOT_CONFORMANT
    if any(record.outcome.fails_run for record in records):
        return Verdict.NOT_CONFORMANT
    if not any(record.outcome in (Outcome.PASSED, Outcome.WAIVED) for record in records):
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


def contract_digest() -> str:
    """A digest of the suites and the harness, with its cases, oracles, budgets, shipped waivers and models."""
    files = {f"suites/{path.relative_to(SUITES).as_posix()}": path for path in SUITES.rglob("*.py")}
    files |= {path.relative_to(PACKAGE).as_posix(): path for path in PACKAGE.rglob("*")}
    digest = hashlib.sha256()
    for name, path in sorted(files.items()):
        is_model = name.startswith("models/shipped/") and path.suffix == ".json"
        if is_model or (path.suffix in (".py", ".toml") and not name.startswith("sim/")):
            digest.update(name.encode() + b"\0" + hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()
