"""A case as a worker gets it, and what the worker finds."""

from dataclasses import dataclass, field

from torchstone.core.globs import glob_matches
from torchstone.core.results import Explanation, Failure, Missing
from torchstone.core.vocabulary import OracleKind, Symptom
from torchstone.judge.errands import Errand, Finding


@dataclass(frozen=True)
class Exploration:
    """A case's share of `--explore`."""

    seconds: float
    seed: int
    #: At this level, the case has no other subcases.
    is_all: bool = False


#: Stands in the heartbeat while several subcases run as one graph. No subcase has a space in its name.
IN_A_PACK = "a pack of graphs"


@dataclass(frozen=True)
class Job:
    id: str
    suite: str
    axis: str
    op: str | None
    dtype: str | None
    #: Patterns for the subcases to run; None for all.
    only: tuple[str, ...] | None = None
    #: Subcases that took a worker down, as a waiver said they would. They are not run again.
    fatal: tuple[Failure, ...] = ()
    subject: str | None = None
    #: What the case found in a worker whose device a refused call left unusable. It goes on from there.
    earlier: "Findings | None" = None
    #: Instead of judging the case, explain this failure of it.
    explain: Failure | None = None
    errand: Errand = field(default_factory=Errand)
    instruments: bool = True
    #: Patterns for the subcases that a waiver expects to crash. They are first tried without instruments:
    #: a kernel that has corrupted its memory may ask for gigabytes, which take minutes to fill.
    may_crash: tuple[str, ...] = ()
    exploration: Exploration | None = None
    #: The later cases that are compiled in one graph with this one. None has each subcase compiled alone.
    pack: "tuple[Job, ...] | None" = ()

    def spares(self, subcase: str) -> bool:
        """Whether this subcase goes without the instruments that the others have."""
        return any(glob_matches(glob, subcase) for glob in self.may_crash)


@dataclass
class Findings:
    """All that a case found, before waivers are applied."""

    ran: list[str] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    checks: int = 0
    #: How many subcases `--explore` added. Those that passed are not in `ran`.
    explored: int = 0
    oracles: set[OracleKind] = field(default_factory=set)
    unclaimed: dict[str, int] = field(default_factory=dict)
    unverified: dict[str, int] = field(default_factory=dict)
    #: The ATen overloads that the calls reached, if they were traced.
    reached: set[str] = field(default_factory=set)
    #: The case ended early, so some of its subcases may be unknown.
    cut_short: bool = False
    #: The device no longer works, and the worker has stopped.
    device_lost: bool = False
    #: The device was lost in a way that the profile allows, so the case is to go on in another worker.
    unfinished: bool = False
    fallbacks: set[str] = field(default_factory=set)
    left_changed: list[str] = field(default_factory=list)
    missing: set[Missing] = field(default_factory=set)
    kernel_calls: int = 0
    overrides: dict[str, int] = field(default_factory=dict)
    cut_down: int = 0
    ulp: tuple[float, float] | None = None
    #: Its `script` is the script's text.
    explanation: Explanation | None = None
    #: How each trial went that shrank the explanation's call.
    trail: tuple[Finding, ...] = ()

    @property
    def last_error(self) -> Failure | None:
        """What the latest subcase raised, if it did."""
        last = self.failures[-1] if self.failures else None
        return last if last and last.symptom is Symptom.RAISED and [last.subcase] == self.ran[-1:] else None
