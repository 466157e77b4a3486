"""Estimates what a model's calls need, from a run that did not replay them.

A call needs the kernels beneath it that the run found missing, unless the run shows that the backend has a
kernel of its own further up: one that has `add.Tensor` can add without `add.out`.
"""

from collections import defaultdict

from torchstone.cli.case_needs import Need, is_ordinary, needs_by_case
from torchstone.core import absence
from torchstone.core.results import Failure, Record, Results
from torchstone.core.vocabulary import Outcome
from torchstone.models.replay.model_cases import ModelCase
from torchstone.operators import aten_names
from torchstone.operators.families import catalogue
from torchstone.runner.kernel_trees import Node, trees_of


class Estimate:
    def __init__(self, results: Results) -> None:
        self._needs = needs_by_case(results.cases)
        #: By overload, or under the empty name for the dtypes that the device cannot hold.
        self._missing: dict[str, set[Need]] = defaultdict(set)
        #: By operator, the cases with ordinary calls that ran.
        self._records: dict[str | None, list[Record]] = defaultdict(list)
        #: The overloads that it lacks without failing, since only a model that calls them needs them.
        self._optional: set[str] = set()
        for record in results.cases:
            for need in self._needs.get(record.id, ()):
                if not need.key and not need.words:
                    self._missing[need.overload].add(need)
            if is_ordinary(record) and record.outcome is not Outcome.UNCLAIMED:
                self._records[record.op].append(record)
                op = catalogue().get(record.op or "")
                if op and op.aten and absence.NO_KERNEL in record.unverified and not record.checks:
                    self._optional.update(x.name() for x in op.aten.overloads.values())

    def needs(self, case: ModelCase) -> set[Need]:
        found = {need for tree in trees_of(case) for need in self._beneath(tree)}
        blocked = (x for x in self._alike(case) if not x.checks)
        return found or {need for record in blocked for need in self._needs.get(record.id, ()) if need.words}

    def was_tried(self, case: ModelCase) -> bool:
        """Whether the run called its operator in its dtype."""
        return bool(self._alike(case))

    def _alike(self, case: ModelCase) -> list[Record]:
        records = self._records[case.op.name] if case.op else []
        return [x for x in records if x.dtype == case.id.split("/")[2]]

    def _beneath(self, node: Node) -> set[Need]:
        own = {x for x in self._missing[node.overload] | self._missing[""] if x.dtype in ("", *node.dtypes)}
        if node.overload in self._optional and not node.parts:
            own.add(Need(node.overload))
        below = {need for part in node.parts for need in self._beneath(part)}
        return own if below and self._has_own_kernel(node, below) else own | below

    def _has_own_kernel(self, node: Node, below: set[Need]) -> bool:
        """Ordinary calls do not show that of a form in place."""
        names = {op.name for op in aten_names.about(node.packet)}
        records = [record for name in names for record in self._records[name]]
        if not any(x.checks for x in records) or aten_names.function_of(node.packet) != node.packet:
            return False
        refused = [(x, failure) for x in records for failure in x.failures if _refuses_function(failure)]
        lacked = {x.overload for x in below if x.overload}
        if lacked and lacked <= {x.overload for x in node.parts if x.packet == node.packet}:
            # It wraps its `out=` kernel, which is then the first to raise.
            return lacked.isdisjoint(absence.overload_in(failure.own_message) for _, failure in refused)
        return below.isdisjoint(need for record, _ in refused for need in self._needs.get(record.id, ()))


def _refuses_function(failure: Failure) -> bool:
    variants = {x.partition("=")[0] for x in failure.subcase.split("@")[1:]}
    return absence.is_absent(failure) and variants.isdisjoint(("inplace", "out"))
