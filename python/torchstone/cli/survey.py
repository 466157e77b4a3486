"""What `init` has learnt of a backend so far. Whatever has not been seen to be absent is claimed."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import msgspec

from torchstone.core import absence, dtypes
from torchstone.core.numerics import Numerics
from torchstone.core.results import Record, Selection
from torchstone.core.vocabulary import Capability, Level
from torchstone.profile.model import Profile
from torchstone.reports.progress import ProgressReport
from torchstone.runner.execution import Execution, Options
from torchstone.runner.plan import Case

#: An operator and a dtype.
Pair = tuple[str, str]
#: The keys of a profile without which the backend may not work.
_SETTINGS = (
    "start_method",
    "barrier",
    "seed",
    "views_from",
    "compiler",
    "export_compiler",
    "compiler_only",
    "fatal_index_checks",
    "memory_limit",
)


@dataclass
class Survey:
    options: Options
    #: The `typical` cases to probe.
    asked: list[Pair] = field(default_factory=list)
    #: Their records, and without an operator those of a plain copy in each dtype.
    typical: dict[Pair, Record] = field(default_factory=dict)
    #: Each capability that it lacks, and how that showed.
    lacking: dict[Capability, str] = field(default_factory=dict)
    #: Each capability that stays claimed though it never worked, and how it failed.
    failing: dict[Capability, str] = field(default_factory=dict)
    #: The capabilities that have had their turn, and those of them for which some subcase ran.
    settled: set[Capability] = field(default_factory=set)
    tried: set[Capability] = field(default_factory=set)
    #: Those for which a case passed.
    working: set[Capability] = field(default_factory=set)
    #: How it showed that subnormals are flushed; empty if they are not, and None until that is probed.
    flushes: str | None = None
    #: What ended the survey early.
    stopped: BaseException | None = None
    #: The profile that is to be widened, which says how to load and to call the backend.
    known: Profile = field(default_factory=Profile)

    def execution(
        self, profile: Profile, *patterns: str, ops: Sequence[str] = (), level: Level = Level.STANDARD
    ) -> Execution:
        selection = Selection(level, ops=tuple(ops), cases=patterns)
        profile = msgspec.structs.replace(profile, **{key: getattr(self.known, key) for key in _SETTINGS})
        return Execution(replace(self.options, selection=selection, explain=False), profile)

    def profile(self, *, flush_to_zero: bool = False) -> Profile:
        """For further probes. It lists no operators, since a missing kernel would then go unreported."""
        flushes = flush_to_zero or bool(self.flushes) or self.known.numerics.flush_to_zero
        return Profile(
            dtypes=tuple(self.dtypes),
            capabilities=dict.fromkeys(self.lacking, False),
            numerics=Numerics(flush_to_zero=flushes, tf32=self.known.numerics.tf32),
            inherit_waivers="cpu",
        )

    def is_absent(self, pair: Pair) -> bool:
        record = self.typical.get(pair)
        failures = record.failures if record and not record.checks else []
        return bool(failures) and all(map(absence.is_absent, failures))

    @property
    def dtypes(self) -> list[str]:
        """All but those that each operator refuses, though one of these runs in another dtype."""
        running = {op for (op, _), record in self.typical.items() if record.checks}
        held, refused = set[str](), set[str]()
        for (op, dtype), record in self.typical.items():
            if record.checks or not all(map(absence.refuses_dtype, record.failures)):
                held.add(dtype)
            elif record.failures and op in running:
                refused.add(dtype)
        return [name for name in map(dtypes.name_of, dtypes.ALL) if name in held or name not in refused]

    @property
    def claimed(self) -> list[Pair]:
        held = set(self.dtypes)
        return [pair for pair in self.asked if pair[1] in held and not self.is_absent(pair)]

    @property
    def operators(self) -> list[str]:
        return sorted({op for op, _ in self.claimed})

    @property
    def lacks_operators(self) -> bool:
        return bool(self.options.selection.ops) or len(self.operators) < len({op for op, _ in self.asked})

    @property
    def gaps(self) -> dict[tuple[str, ...], list[str]]:
        """The claimed operators that lack each set of claimed dtypes."""
        found, held = defaultdict(list), self.dtypes
        for op in self.operators:
            if missing := tuple(dtype for dtype in held if self.is_absent((op, dtype))):
                found[missing].append(op)
        return found

    @property
    def wrong(self) -> list[Record]:
        """The claimed cases that failed."""
        records = (self.typical[pair] for pair in self.claimed if pair in self.typical)
        return [record for record in records if record.outcome.fails_run]

    @property
    def unprobed_operators(self) -> list[str]:
        return sorted({pair[0] for pair in self.claimed if pair not in self.typical})


def pair_of(case: Case) -> Pair:
    return case.op_name or "", str(case.dtype_name)


def probe(execution: Execution, cases: Sequence[Case] | None = None) -> Iterator[tuple[Case, Record]]:
    """These cases, or all that are selected, as they finish."""
    by_id = {case.id: case for case in (execution.cases if cases is None else cases)}
    with ProgressReport(len(by_id), count_failures=False, doing="probing") as progress:
        for record, _ in execution.records(list(by_id.values())):
            progress.advance(record)
            yield by_id[record.id], record
