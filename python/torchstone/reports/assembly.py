"""Makes results from records. All else in them follows from those and the contract."""

from collections.abc import Iterable

import msgspec

from torchstone.core.results import FORMAT, Contract, Record, Results, count, seal_of
from torchstone.profile import reader
from torchstone.profile.model import Profile, from_json
from torchstone.profile.waivers import Waivers
from torchstone.reports import verdict


def profile_of(contract: Contract) -> Profile:
    return from_json(contract.profile)


def assemble(
    contract: Contract,
    environment: dict[str, str],
    records: Iterable[Record],
    *,
    not_run: int = 0,
    interrupted: bool = False,
) -> Results:
    ordered = sorted(records, key=lambda record: record.id)
    controls = [record for record in ordered if record.is_control]
    cases = [record for record in ordered if not record.is_control]
    profile = profile_of(contract)
    waivers = Waivers(profile, environment, reader.inherited(profile)).all
    limits = verdict.declared_limits(profile, waivers, cases)
    if contract.upstream:
        limits = verdict.upstream_limits(profile) + limits
    may_end_early = bool(contract.selection.time_limit) or any(record.outcome.fails_run for record in ordered)
    complete = not interrupted and (not not_run or may_end_early)
    decided = verdict.decide(controls, cases, limits, contract, complete=complete, not_run=not_run)
    results = Results(FORMAT, decided, limits, contract, environment, count(cases), controls, cases, not_run)
    return msgspec.structs.replace(results, seal=seal_of(results))
