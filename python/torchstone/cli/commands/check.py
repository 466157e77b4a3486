"""`torchstone check`: judges one kernel."""

from argparse import Namespace

import msgspec

from torchstone.cli.options import options_of
from torchstone.cli.recording import Recording, contract_of, narrow_to_last_failures
from torchstone.core.errors import Exit, UsageError
from torchstone.core.kernel import Kernel, parse_domain
from torchstone.profile import reader


def main(given: Namespace) -> Exit:
    if bool(given.reference) != bool(given.example):
        raise UsageError("--reference and --example go together")
    domain = parse_domain(given.domain)
    given.backend = given.backend or reader.load(given.profile or "none", "", names=False).device or "cpu"
    narrow_to_last_failures(given)
    options = options_of(given)
    from torchstone.kernels.opening import is_interpreted, operator_named
    from torchstone.runner import plan
    from torchstone.runner.kernel_execution import KernelExecution

    like = None if given.like is None else operator_named(given.like)
    kernel = Kernel(
        given.function, like, given.reference, given.example, domain, given.fail_on_refusal, is_interpreted()
    )
    execution = KernelExecution(options, kernel)
    if not execution.select(msgspec.structs.replace(options.selection, shard=None)):
        execution.require_cases()
    contract = contract_of(
        options.backend, options.imports, options.selection, execution.profile, execution.waivers.strict
    )
    contract = msgspec.structs.replace(contract, kernel=kernel)
    with Recording(given, contract, execution.facts, [case.id for case in execution.cases]) as recording:
        execution.on_open = recording.begin
        waiting = [case for case in execution.cases if case.id not in recording.records]
        rerun = ["--profile", given.profile] if given.profile else []
        records = execution.records([*plan.controls(), *waiting])
        return recording.finish(records, rerun, lambda: execution.diagnosis)
