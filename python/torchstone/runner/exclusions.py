"""Holds a profile's exclusions against the catalogue. Those of a class are for `torchstone upstream`."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import reduce
from operator import or_

from torchstone.core.errors import NoMatchError, unknown
from torchstone.profile.model import Exclusion, Profile
from torchstone.runner.plan import Case


class _Cases:
    """The cases that have each name. A set of cases is an integer with a bit for each, for speed."""

    def __init__(self, catalogue: Sequence[Case]) -> None:
        self.all = (1 << len(catalogue)) - 1
        self.suites, self.tests, self.operators, self.dtypes = (defaultdict[str, int](int) for _ in range(4))
        for position, case in enumerate(catalogue):
            bit = 1 << position
            for table, name in (
                (self.suites, case.test.suite),
                (self.tests, case.test.axis),
                (self.tests, case.subject),
                (self.operators, case.op_name),
                (self.dtypes, case.dtype_name),
            ):
                if name:
                    table[name] |= bit

    def _with_any(self, table: dict[str, int], names: Iterable[str] | None) -> int:
        return self.all if names is None else reduce(or_, (table.get(name, 0) for name in set(names)), 0)

    def meeting(self, exclusion: Exclusion, entry: tuple[str, int]) -> int:
        suite = exclusion.suite
        if suite and suite not in self.suites:
            raise NoMatchError(str(unknown("suite", suite, self.suites)), suite, entry)
        inside = self.suites[suite] if suite else self.all
        for name in dict.fromkeys(exclusion.tests or ()):
            if not self.tests.get(name, 0) & inside:
                known = [test for test, cases in self.tests.items() if cases & inside]
                raise NoMatchError(str(unknown("test", name, known)), name, entry)
        return (
            inside
            & self._with_any(self.tests, exclusion.tests)
            & self._with_any(self.operators, exclusion.operators)
            & self._with_any(self.dtypes, exclusion.dtypes)
        )


def excluded(profile: Profile, catalogue: Sequence[Case]) -> dict[str, str]:
    """The reason for each case that is left out. An exclusion that leaves out none is an error."""
    cases, reasons = _Cases(catalogue), dict[str, str]()
    left = cases.all
    for number, exclusion in enumerate(profile.exclusions):
        if exclusion.test_class:
            continue
        entry = ("exclusions", number)
        if not (met := cases.meeting(exclusion, entry)):
            raise NoMatchError("this exclusion matches no case", "exclusions", entry)
        new, left, text = met & left, left & ~met, exclusion.text
        while new:
            position = new.bit_length() - 1
            reasons[catalogue[position].id] = text
            new ^= 1 << position
    return reasons
