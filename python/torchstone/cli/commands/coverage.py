"""`torchstone coverage`: the ATen overloads, and the pairs and triples, that the selected cases reach."""

from argparse import Namespace
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from torchstone.cli.options import options_of
from torchstone.core.errors import Exit
from torchstone.core.results import COMBINATIONS, COMPILE
from torchstone.reports.progress import ProgressReport
from torchstone.reports.wording import percent

if TYPE_CHECKING:
    from torchstone.runner.plan import Case

_ACCELERATED = "With a kernel on CUDA, MPS or XPU"


def main(given: Namespace) -> Exit:
    """Outcomes are not reported, since tracing makes PyTorch take other paths in some operators."""
    options = options_of(given)
    from torchstone.catalogue.accelerator_kernels import accelerator_overloads, reason_for
    from torchstone.catalogue.aten import OVERLOADS
    from torchstone.device.tracer import aten_overloads
    from torchstone.runner import plan
    from torchstone.runner.execution import Execution

    execution = Execution(options)
    execution.require_cases()
    # Compiled calls reach no kernel that the operator's other cases do not.
    cases = [case for case in execution.cases if not (case.op and case.test.suite == COMPILE)]
    with ProgressReport(len(cases), count_failures=False) as progress:
        for record, _ in execution.records([*plan.controls(), *cases], trace=True):
            progress.advance(record)
            # One that this device composes of others never gets to the tracer.
            if record.checks and record.op in OVERLOADS:
                execution.reached.add(f"aten::{OVERLOADS[record.op].overload}")

    groups = defaultdict(list)
    for name, group in aten_overloads().items():
        groups[group].append(name)
    groups[_ACCELERATED] = [f"aten::{name}" for name in accelerator_overloads()]
    for group, names in sorted(groups.items(), reverse=True):
        for name in (name for name in names if name not in execution.reached):
            reason = reason_for(name.removeprefix("aten::")) if group == _ACCELERATED else None
            print(f"{name}\tleft out\t{reason}" if reason else f"{name}\tnot reached\t{group}")
    for group, names in sorted(groups.items(), reverse=True):
        reached = len(execution.reached.intersection(names))
        print(f"{group}: {reached:,} of {len(names):,} overloads reached ({reached / len(names):.1%})")
    for line in _tuples([case for case in execution.cases if case.id not in execution.unclaimed]):
        print(line)
    return Exit.CONFORMANT


def _tuples(cases: "Sequence[Case]") -> Iterator[str]:
    """The share of the pairs and triples of levels that can occur together, and do."""
    from torchstone.operators.combinations import Combinations

    tallies: defaultdict[str, Counter[tuple[int, bool]]] = defaultdict(Counter)
    for case in cases:
        if case.op and case.dtype and case.test.axis == COMBINATIONS:
            calls = Combinations(case.op, case.dtype, case.test.suite == "gradients")
            whose = "operators and dtypes of models" if calls.strength == 3 else "others"
            tallies[f"{case.test.suite}, {whose}"].update(calls.tally())
    if not tallies:
        yield f"Combinations: 0% of pairs and of triples; no `{COMBINATIONS}` case is selected"
    for name, tally in sorted(tallies.items()):
        shares = []
        for strength, word in ((2, "pairs"), (3, "triples")):
            met, possible = tally[strength, True], tally[strength, True] + tally[strength, False]
            shares.append(f"{met:,} of {possible:,} {word} ({percent(met, possible or 1)})")
        yield f"Combinations in {name}: {', '.join(shares)}"
