"""Turns the records of a run into its verdict."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from torchstone.profile.model import Profile, Waiver
from torchstone.reports.results import Limit, Record, Selection, Verdict
from torchstone.vocabulary import Outcome


def declared_limits(profile: Profile, known: Sequence[Waiver], records: Sequence[Record]) -> list[Limit]:
    unclaimed = Counter(record.reason or "" for record in records if record.outcome is Outcome.UNCLAIMED)
    unclaimed.update(
        r for record in records if record.outcome is not Outcome.UNCLAIMED for r in record.unclaimed
    )
    waivers = Counter(number for record in records for number in {waived.waiver for waived in record.waived})
    ran = sum(record.checks > 0 for record in records)
    numerics = [name for name in profile.numerics.__struct_fields__ if getattr(profile.numerics, name)]
    return [
        *(Limit("numerics", name, ran) for name in numerics),
        *(Limit("unclaimed", reason, cases) for reason, cases in sorted(unclaimed.items())),
        *(Limit("waiver", known[number].text, cases) for number, cases in sorted(waivers.items())),
    ]


def decide(
    controls: Sequence[Record],
    records: Sequence[Record],
    limits: Sequence[Limit],
    selection: Selection,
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
    if selection.is_partial:
        return Verdict.PARTIAL
    return Verdict.WITH_LIMITS if limits else Verdict.CONFORMANT


def contract_digest(suites: Path) -> str:
    """A digest of the suites and of the harness, which holds the cases, oracles and budgets."""
    package = Path(__file__).parents[1]
    files = {f"suites/{path.relative_to(suites).as_posix()}": path for path in suites.rglob("*.py")}
    files |= {path.relative_to(package).as_posix(): path for path in package.rglob("*")}
    digest = hashlib.sha256()
    for name, path in sorted(files.items()):
        if path.suffix in (".py", ".toml") and not name.startswith(("profile/shipped/", "sim/")):
            digest.update(name.encode() + b"\0" + hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()
