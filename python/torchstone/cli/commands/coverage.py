"""`torchstone coverage`: which ATen overloads the selected cases really send to a backend."""

from argparse import Namespace
from collections import defaultdict

from torchstone.cli.options import options_of
from torchstone.core.errors import Exit
from torchstone.reports.progress import ProgressReport


def main(given: Namespace) -> Exit:
    """Outcomes are not reported, since tracing makes PyTorch take other paths in some operators."""
    options = options_of(given)
    from torchstone.device.tracer import aten_overloads
    from torchstone.runner.execution import Execution

    execution = Execution(options)
    execution.require_cases()
    with ProgressReport(len(execution.cases), count_failures=False) as progress:
        for record, _ in execution.records(trace=True):
            progress.advance(record)

    groups = defaultdict(list)
    for name, group in aten_overloads().items():
        groups[group].append(name)
    for group, names in sorted(groups.items(), reverse=True):
        for name in names:
            if name not in execution.reached:
                print(f"{name}\tnot reached\t{group}")
    for group, names in sorted(groups.items(), reverse=True):
        reached = len(execution.reached.intersection(names))
        print(f"{group}: {reached:,} of {len(names):,} overloads reached ({reached / len(names):.1%})")
    return Exit.CONFORMANT
