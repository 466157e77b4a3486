"""The kernels that a run found missing, each once."""

import re
from collections import Counter, defaultdict
from typing import NamedTuple

from torchstone.core import absence
from torchstone.core.results import Missing, Record, Results
from torchstone.reports import severity
from torchstone.reports.ordering import dtype_key
from torchstone.reports.severity import Fault

#: The advice that PyTorch appends to the name of a kernel that it lacks. A waiver's objection may follow.
_BOILERPLATE = re.compile(
    r" (This could be because the operator doesn't exist|If you want this op to be (added|considered)"
    r"|You are likely triggering this with tensor backend|Please open a feature on).*?(?=; worse than|$)"
)


class MissingKernel(NamedTuple):
    #: An ATen overload; `tensors`, for the dtypes that the device cannot hold; or the backend's own words.
    name: str
    #: The dtypes that it lacks, if it exists for others.
    dtypes: list[str]
    #: How many cases need it.
    cases: int

    @property
    def text(self) -> str:
        return f"{self.name} in {', '.join(self.dtypes)}" if self.dtypes else self.name


def without_boilerplate(message: str) -> str:
    return _BOILERPLATE.sub("", message)


def _needs(record: Record) -> list[Missing]:
    if named := absence.missing_kernels(record):
        return [x if x.overload else Missing("tensors", x.dtype) for x in named]
    said = (without_boilerplate(x.own_message) for x in record.failures if absence.is_absent(x))
    return [Missing(text) for text in sorted({text.partition(": ")[2] or text for text in said})]


def names(record: Record) -> list[str]:
    """What one case needs."""
    return [f"{x.overload} in {x.dtype}" if x.dtype else x.overload for x in _needs(record)]


def missing_table(results: Results) -> list[MissingKernel]:
    """Those that the most cases need come first. A case that is also wrong counts too."""
    cases, dtypes = Counter[str](), defaultdict(set)
    for record in results.cases:
        kind = severity.fault(record)
        if kind is Fault.MISSING or (kind and not results.contract.kernel):
            needs = _needs(record)
            cases.update({x.overload for x in needs})
            for each in needs:
                dtypes[each.overload].add(each.dtype)
    rows = (
        MissingKernel(x, [] if "" in dtypes[x] else sorted(dtypes[x], key=dtype_key), n)
        for x, n in cases.items()
    )
    return sorted(rows, key=lambda row: (-row.cases, row.name))
