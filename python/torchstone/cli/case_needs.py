"""What each failed case needs of the backend, and the order in which to supply it."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from typing import NamedTuple

from torchstone.core import absence
from torchstone.core.results import COMPILE, MODELS, Record
from torchstone.models.format import DTYPES
from torchstone.reports.missing_table import without_boilerplate


class Need(NamedTuple):
    """An overload, an overload in one dtype, a dtype, or else what the backend said."""

    overload: str = ""
    dtype: str = ""
    #: The dispatch key, if it is not the one for dense tensors.
    key: str = ""
    words: str = ""

    @property
    def is_dtype(self) -> bool:
        return bool(self.dtype) and not self.overload

    def __str__(self) -> str:
        if self.is_dtype:
            return f"{self.dtype} tensors"
        where = f" in {self.dtype}" if self.dtype else f" for {self.key}" if self.key else ""
        return self.overload + where if self.overload else f'"{self.words}"'


class Step(NamedTuple):
    need: Need
    #: The cases that lack nothing more, once the backend has this and what the earlier steps name.
    unlocks: list[str]
    needed_by: list[str]


def needs_by_case(records: Sequence[Record]) -> dict[str, set[Need]]:
    """Of the cases that lack something."""
    unheld = set(DTYPES) - {x.dtype for x in records if x.checks and is_ordinary(x)}
    return {record.id: needs for record in records if (needs := _needs(record, unheld))}


def is_ordinary(record: Record) -> bool:
    """Whether its calls are valid and usual, so that it shows whether the backend has the operator."""
    usual = {"ops": "/typical", COMPILE: "/call"}
    return record.suite == MODELS or (record.suite in usual and record.id.endswith(usual[record.suite]))


def _needs(record: Record, unheld: Set[str]) -> set[Need]:
    found = {Need(x.overload, x.dtype) for x in absence.missing_kernels(record)}
    said = {x.own_message for x in record.failures if absence.is_absent(x)}
    found |= {Need(entry[0], key=entry[1]) for entry in map(absence.other_layout, said) if entry}
    if not record.missing:  # so only its errors can say that a dtype was refused
        words = {word for x in said if "aten::" not in x for word in re.findall(r"\w+", x)}
        found |= {Need(dtype=name) for name in words & unheld}
    return found or {Need(words=without_boilerplate(x.partition(": ")[2] or x)) for x in said}


def ranked(cases: Mapping[str, Set[Need]], wanted: Callable[[Need], bool] = bool) -> Iterator[Step]:
    """Each step does most for the cases that are left. One that lacks three things counts a third for each.

    A need that is not `wanted` is never met, so its cases stay locked, and only break ties.
    """
    left = {case: set(needs) for case, needs in cases.items()}
    needing = defaultdict(list)
    for case, needs in cases.items():
        for need in filter(wanted, needs):
            needing[need].append(case)
    within_reach = {case for case, needs in cases.items() if all(map(wanted, needs))}
    #: For each need, how many of its cases lack one thing, two things, and so on.
    tallies = {need: Counter(len(left[x]) for x in ids if x in within_reach) for need, ids in needing.items()}

    def priority(need: Need) -> tuple[float, int, Need]:
        return -round(sum(n / size for size, n in tallies[need].items()), 6), -len(needing[need]), need

    priorities = {need: priority(need) for need in tallies}
    while priorities:
        best = min(priorities.values())[-1]
        del priorities[best]
        changed = set()
        for case in within_reach.intersection(needing[best]):
            left[case].remove(best)
            for other in left[case]:
                tallies[other].update({len(left[case]) + 1: -1, len(left[case]): 1})
                changed.add(other)
        priorities.update((need, priority(need)) for need in changed)
        yield Step(best, [case for case in needing[best] if not left[case]], needing[best])
