"""`torchstone list`: what would run, and what the profile and the families leave out. It opens no device."""

import sys
from argparse import Namespace
from collections.abc import Iterator
from typing import TYPE_CHECKING

from torchstone.cli.options import options_of
from torchstone.core.errors import Exit, printable

if TYPE_CHECKING:
    from torchstone.catalogue.operator import Operator


def main(given: Namespace) -> Exit:
    """One line for each case and each gap: a name, a word and a reason, separated by tabs."""
    options = options_of(given)
    from torchstone.operators.families import catalogue
    from torchstone.operators.references import oracle_of
    from torchstone.runner.execution import Execution
    from torchstone.runner.op_filter import OpFilter

    execution, selection = Execution(options), options.selection
    for case in execution.cases:
        reason = execution.unclaimed.get(case.id)
        print(f"{case.id}\tunclaimed\t{printable(reason)}" if reason else f"{case.id}\truns")

    narrowed = (
        selection.suites or selection.dtypes or selection.cases or selection.shard or selection.hardware
    )
    asked = OpFilter(selection.ops).operators or (() if narrowed else catalogue().values())
    selected = {case.op for case in execution.cases}
    operators = [op for op in catalogue().values() if op in selected or op in asked]
    for op in operators:
        for word, reason in _gaps(op, options.backend.partition(":")[0], oracle_of(op) is not None):
            print(f"{op.full_name}\t{word}\t{reason}")

    execution.require_cases()
    tested = [op for op in operators if op in selected]
    unclaimed, judged = len(execution.unclaimed), sum(oracle_of(op) is not None for op in tested)
    print(
        f"{len(execution.cases) - unclaimed:,} cases would run and {unclaimed:,} are unclaimed; "
        f"{judged} of their {len(tested)} operators have an oracle",
        file=sys.stderr,
    )
    return Exit.CONFORMANT


def _gaps(op: "Operator", device_type: str, has_oracle: bool) -> Iterator[tuple[str, str]]:
    if reason := op.exclusion_reason(device_type):
        yield "absent", reason
        return
    if not has_oracle:
        yield "no-oracle", "it is compared with the CPU in double precision"
    supported = op.dtypes(device_type)
    for limitation in op.limitations:
        if any(map(limitation.covers, supported)):
            word = "fewer" if limitation.part else "without"
            yield from ((f"{word}-{axis}", limitation.text(supported)) for axis in limitation.axes)
