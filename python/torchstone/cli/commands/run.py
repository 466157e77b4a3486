"""`torchstone run`: judges a backend."""

from argparse import Namespace

import msgspec

from torchstone.cli.options import options_of
from torchstone.cli.recording import Recording, Records, contract_of, narrow_to_last_failures
from torchstone.core.errors import Exit


def main(given: Namespace) -> Exit:
    narrow_to_last_failures(given)
    options = options_of(given)
    from torchstone.runner import plan
    from torchstone.runner.execution import Execution
    from torchstone.runner.external import extra

    execution = Execution(options)
    directories = extra.directories(options, execution)
    contract = contract_of(
        options.backend, options.imports, options.selection, execution.profile, execution.waivers.strict
    )
    with Recording(given, contract, execution.facts, [case.id for case in execution.cases]) as recording:
        # A shard that gets none of the cases verifies nothing, but has results for `merge`.
        whole = msgspec.structs.replace(options.selection, shard=None)
        if not (execution.cases or directories or execution.select(whole)):
            execution.require_cases()
        execution.on_open = recording.begin

        def records() -> Records:
            waiting = [case for case in execution.cases if case.id not in recording.records]
            yield from execution.records([*plan.controls(), *waiting])
            if not execution.diagnosis:
                yield from extra.extra_records(directories, options, execution, recording.records)

        rerun = ["--profile", given.profile] if given.profile else []
        return recording.finish(records(), rerun, lambda: execution.diagnosis)
