"""What the names of `--op` select, in every suite."""

from collections.abc import Sequence

from torchstone.catalogue.operator import Operator
from torchstone.models.replay.model_cases import ModelCase, cases_of
from torchstone.operators import aten_names
from torchstone.operators.aten_names import Named, function_of
from torchstone.runner.kernel_trees import trees_of


class OpFilter:
    def __init__(self, names: Sequence[str]) -> None:
        self._named = {name: aten_names.selected_by(name) for name in names}
        self.operators: set[Operator] = {op for x in self._named.values() for op in x.operators}
        #: The ids of the cases that have no operator.
        self.cases = {case for x in self._named.values() for case in x.cases}

    def recorded(self, sources: Sequence[str], *, beneath: bool) -> set[str]:
        """The ids of these models' cases.

        With `beneath`, an overload that they never call selects the calls that PyTorch makes of it.
        """
        cases = [case for source in sources for case in cases_of(source).values()]
        chosen: set[str] = set()
        for name, named in self._named.items():
            found = {case.id for case in cases if _is_about(case, named)}
            if beneath and named.packet and not found:
                found = {case.id for case in cases if _reaches(case, named.packet)}
            if not (found or named.operators or named.cases):
                raise aten_names.unreached(name)
            chosen |= found
        return chosen

    @property
    def needs_models(self) -> bool:
        """Whether a name selects nothing, unless a model calls it."""
        return not all(x.operators or x.cases for x in self._named.values())


def _is_about(case: ModelCase, named: Named) -> bool:
    """One operator judges the recorded calls of all its variants, such as those of `div`."""
    if case.op and any(op.name == case.op.name for op in named.operators):
        return True
    packet = named.packet and function_of(named.packet)
    return any(call and call.packet == packet for call in case.calls.values())


def _reaches(case: ModelCase, packet: str) -> bool:
    return any(node.packet == packet for tree in trees_of(case) for node in tree.walk())
