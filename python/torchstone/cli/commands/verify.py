"""`torchstone verify`: checks results against this installation, which is the one that is trusted."""

from argparse import Namespace

from torchstone.cli.options import import_torch
from torchstone.core.errors import Exit, UnverifiedError, UsageError, printable
from torchstone.core.results import Verdict
from torchstone.profile import reader
from torchstone.reports import changes, loading, wording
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
    if not found and results.verdict is Verdict.PARTIAL and not given.partial:
        found.append("the run is partial: it is `smoke`, a selection or a shard; --partial accepts that")

    lines = [wording.heading(results), *(f"Rejected: {text}" for text in found)]
    if not found:
        lines += [f"Limit: {wording.limit(x)} ({wording.reach(x)})" for x in wording.limits(results)]
        lines += [f"Verified: all {len(results.cases):,} cases that had to run are there, and add up"]
        lines += [f"Verdict: {wording.verdict(results)}"]
    print(*map(printable, lines), sep="\n")
    return Exit.NOT_CONFORMANT if found else results.verdict.status
