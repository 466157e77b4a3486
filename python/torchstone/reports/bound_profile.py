"""Turns a run into a profile that is strict on the machine that made it."""

from collections import defaultdict
from collections.abc import Iterator

import msgspec

from torchstone.core.errors import UsageError
from torchstone.core.results import Results, Verdict
from torchstone.core.vocabulary import BETWEEN_FACTS
from torchstone.profile import reader, writing
from torchstone.profile.model import Profile, Waiver
from torchstone.reports.assembly import profile_of
from torchstone.reports.cut_short import is_stopped
from torchstone.reports.verdict import contract_digest

_ENVIRONMENT = "builder"
_OF_A_DEVICE = ("torch", "device_name", "capability", "driver")
_OF_THE_CPU = ("torch", "blas", "machine", "libc", "cpu_capability", "cpu_vendor", "cpu_amx")
#: The keys that the new profile does without, since it names each waived subcase itself.
_REPLACED = ("waivers", "environments", "inherit_waivers", "strict_waivers")


def bound_profile(results: Results) -> Iterator[str]:
    """Its blocks, but for those of the run's failures. It claims what the run's own profile did."""
    _require_usable(results)
    profile, plain = profile_of(results.contract), msgspec.to_builtins(Profile())
    keys = {
        key: value
        for key, value in msgspec.to_builtins(profile).items()
        if key == "format" or (key not in _REPLACED and value != plain[key])
    }
    yield writing.comment("From `torchstone baseline --bind`. In this environment, every waiver is strict.")
    yield writing.pairs(keys)
    yield f"[environments.{_ENVIRONMENT}]\n{writing.pairs(_environment(results))}"
    inherited = reader.inherited(profile)
    waivers = (*profile.waivers, *(inherited.waivers if inherited else ()))
    fired = defaultdict[int, defaultdict[str, set[str]]](lambda: defaultdict(set))
    for record in results.cases:
        for waived in record.waived:
            fired[waived.waiver][record.id].add(waived.subcase)
    for number, subcases in sorted(fired.items()):
        patterns = (text for case in subcases.items() for text in writing.patterns(*case))
        yield _waiver(waivers[number], tuple(patterns))


def _require_usable(results: Results) -> None:
    if results.verdict is Verdict.INCOMPLETE or results.not_run or any(map(is_stopped, results.cases)):
        raise UsageError(
            "the run did not reach its end, so the profile would lack waivers; --resume it first"
        )
    if results.contract.digest != contract_digest():
        raise UsageError("the run had another Torchstone, whose waivers this one does not have; use that one")


def _environment(results: Results) -> dict[str, str]:
    names = _OF_THE_CPU if results.contract.backend == "cpu" else _OF_A_DEVICE
    facts = {name: results.environment[name] for name in names if name in results.environment}
    if mixed := [name for name, value in facts.items() if BETWEEN_FACTS in value]:
        raise UsageError(f"the run's shards differ in {', '.join(mixed)}, so it describes no one machine")
    return facts


def _waiver(waiver: Waiver, patterns: tuple[str, ...]) -> str:
    exact = msgspec.structs.replace(waiver, ids=patterns, environments=None, torch=None, unconfirmed=False)
    return f"[[waivers]]\n{writing.pairs(msgspec.to_builtins(exact))}"
