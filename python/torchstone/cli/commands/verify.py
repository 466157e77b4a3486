"""`torchstone verify`: checks results against this installation, which is the one that is trusted."""

from argparse import Namespace
from collections.abc import Iterator

from torchstone.cli.options import import_torch
from torchstone.core.errors import Exit, UnverifiedError, UsageError, printable
from torchstone.core.results import Results, Verdict
from torchstone.profile import reader
from torchstone.reports import changes, cut_short, loading, wording
from torchstone.reports.assembly import profile_of


def main(given: Namespace) -> Exit:
    results = loading.load(given.results)
    if results.contract.upstream:
        raise UsageError(
            f"{given.results} is a run of PyTorch's own tests, which are no part of the contract"
        )
    if results.contract.kernel:
        raise UsageError(
            f"{given.results} is a `torchstone check` of one kernel, which is no part of the contract"
        )
    import_torch()
    from torchstone.cli.audit import objections
    from torchstone.device.environment import host_facts

    theirs, ours = (facts.get("torch", "").partition("+")[0] for facts in (results.environment, host_facts()))
    if theirs != ours:
        raise UnverifiedError(
            f"the run had torch {theirs}, whose cases torch {ours} cannot list; install that"
        )
    found = list(objections(results))
    if given.profile:
        agreed = reader.load(given.profile, results.contract.backend)
        shrunk = changes.shrunken_claims(agreed, profile_of(results.contract))
        found += [f"it claims less than {given.profile}: {text}" for text in shrunk]
        if agreed.waivers and agreed.environments != profile_of(results.contract).environments:
            found.append(f"its waivers are bound to other environments than in {given.profile}")
        if agreed.waivers and agreed.strict_waivers and not profile_of(results.contract).strict_waivers:
            found.append(f"its waivers are not strict, as those of {given.profile} are")
    if not found and results.verdict is Verdict.PARTIAL and not given.partial:
        is_timed = results.contract.selection.time_limit
        why = "it had a time limit" if is_timed else "it is `smoke`, a selection or a shard"
        found.append(f"the run is partial: {why}; --partial accepts that")

    lines = [wording.heading(results), *(f"Rejected: {text}" for text in found)]
    if not found:
        lines += [f"Limit: {wording.limit(x)} ({wording.reach(x)})" for x in wording.limits(results)]
        lines += [*_proved(results), f"Verdict: {wording.verdict(results)}"]
    print(*map(printable, lines), sep="\n")
    return Exit.NOT_CONFORMANT if found else results.verdict.status


def _proved(results: Results) -> Iterator[str]:
    stopped = cut_short.stopped(results.cases)
    if not (stopped or results.not_run):
        yield f"Verified: all {len(results.cases):,} cases that had to run are there, and add up"
        return
    shards = results.environment.get(cut_short.SHARDS)
    where = f" in each of {shards} shards" if shards else ""
    yield f"Verified: no case is missing before the time limit{where}, and the records add up"
    if stopped:
        number = wording.counted(len(stopped), "case")
        yield f"Not verified: {number} stopped at the limit: {wording.some(stopped)}"
    if results.not_run:
        total = len(results.cases) + results.not_run
        yield f"Not verified: {results.not_run:,} of {total:,} cases were not reached, and may fail"
