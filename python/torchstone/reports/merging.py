"""Joins the shards of one run into the results that a single run would have given."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import msgspec

from torchstone.core.errors import UsageError
from torchstone.core.results import Contract, Record, Results, Verdict, seal_of
from torchstone.core.vocabulary import BETWEEN_FACTS, Outcome
from torchstone.reports import cut_short
from torchstone.reports.assembly import assemble

#: Builders may differ in these facts, and then the results list each value.
_MAY_DIFFER = ("cpu", "cpu_amx", "cpu_vendor", "driver", "device", "device_memory")


def differences(old: Contract, new: Contract) -> list[str]:
    # As JSON, in which a tuple that was written and the list that is read are one.
    first, second = (msgspec.json.decode(msgspec.json.encode(contract)) for contract in (old, new))
    return [key for key in first | second if first.get(key) != second.get(key)]


def reselected(contract: Contract, **changes: Any) -> Contract:
    return msgspec.structs.replace(contract, selection=msgspec.structs.replace(contract.selection, **changes))


def _whole(contract: Contract) -> Contract:
    """Shards may have had different times, since each can be resumed by itself."""
    return reselected(contract, shard=None, time_limit=msgspec.UNSET)


def _require_one_run(shards: Mapping[str, Results]) -> None:
    (first_name, first), seen = next(iter(shards.items())), dict[int, str]()
    for name, results in shards.items():
        if not (shard := results.contract.selection.shard):
            raise UsageError(f"{name} is not a shard: it was run without --shard")
        is_short = results.not_run and not results.contract.selection.time_limit
        if results.verdict is Verdict.INCOMPLETE or is_short or cut_short.stopped(results.controls):
            raise UsageError(f"{name} did not finish; complete it with --resume")
        if results.seal != seal_of(results):
            raise UsageError(f"{name} was changed after its run, or is from an earlier release")
        unlike = differences(_whole(first.contract), _whole(results.contract))
        facts = first.environment.keys() & results.environment.keys() - set(_MAY_DIFFER)
        unlike += sorted(key for key in facts if first.environment[key] != results.environment[key])
        if ("autoloaded" in first.environment) != ("autoloaded" in results.environment):
            unlike.append("autoloaded")
        if shard[1] != (first.contract.selection.shard or shard)[1]:
            unlike.append("number of shards")
        if unlike:
            raise UsageError(f"{name} does not match {first_name} in its {', '.join(unlike)}")
        if shard[0] in seen:
            raise UsageError(f"shard {shard[0]}/{shard[1]} is repeated: {seen[shard[0]]} and {name}")
        seen[shard[0]] = name
    assert shard is not None
    if len(seen) < shard[1]:
        missing = next(index for index in range(1, shard[1] + 1) if index not in seen)
        raise UsageError(f"shard {missing}/{shard[1]} is missing; {len(seen)} of {shard[1]} are there")


def merge(shards: Mapping[str, Results]) -> tuple[Results, dict[str, str]]:
    """The results, and for each record the name of the shard that it came from."""
    _require_one_run(shards)
    records: dict[str, Record] = {}
    origins: dict[str, str] = {}
    # In a fixed order, since shards may fail one control in different ways.
    for name, results in sorted(shards.items(), key=lambda item: item[1].contract.selection.shard or ()):
        # Every shard has the controls, and one that did not hold anywhere did not hold.
        controls = [x for x in results.controls if x.id not in records or x.outcome is not Outcome.PASSED]
        records |= {record.id: record for record in (*controls, *results.cases)}
        origins |= {record.id: name for record in (*controls, *results.cases)}
    times = Counter(record.id for results in shards.values() for record in results.cases)
    if repeated := [case_id for case_id, number in times.items() if number > 1]:
        raise UsageError(f"the shards do not match: more than one has {repeated[0]}")
    environments = [results.environment for results in shards.values()]
    facts = {
        key: BETWEEN_FACTS.join(sorted({each[key] for each in environments if key in each}))
        for environment in environments
        for key in environment
    }
    contract = _whole(next(iter(shards.values())).contract)
    if longest := max(results.contract.selection.time_limit or 0 for results in shards.values()):
        contract, facts[cut_short.SHARDS] = reselected(contract, time_limit=longest), str(len(shards))
    not_run = sum(results.not_run for results in shards.values())
    return assemble(contract, facts, records.values(), not_run=not_run), origins
