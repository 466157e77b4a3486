"""What the supervisor and its workers tell each other."""

import ctypes
import math
import time
from dataclasses import dataclass, field
from multiprocessing.sharedctypes import RawArray, RawValue

from torchstone.profile.model import Profile
from torchstone.reports.results import Explanation, Failure
from torchstone.vocabulary import OracleKind, Symptom


@dataclass(frozen=True)
class Setup:
    backend: str
    imports: tuple[str, ...]
    profile: Profile
    trace: bool = False
    #: Whether workers take turns on the device.
    lock: bool = False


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


@dataclass
class Findings:
    """All that a case found, before waivers are applied."""

    ran: list[str] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    checks: int = 0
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
    ulp: tuple[float, float] | None = None
    #: Its `script` is the script's text.
    explanation: Explanation | None = None

    @property
    def last_error(self) -> Failure | None:
        """What the latest subcase raised, if it did."""
        last = self.failures[-1] if self.failures else None
        return last if last and last.symptom is Symptom.RAISED and [last.subcase] == self.ran[-1:] else None


@dataclass(frozen=True)
class Ready:
    facts: dict[str, str]


@dataclass(frozen=True)
class Unavailable:
    message: str


class Heartbeat:
    """Shared memory in which a worker notes the subcase that it is in, to be read if it dies or hangs."""

    def __init__(self) -> None:
        self._name = RawArray(ctypes.c_char, 512)
        self._time = RawValue(ctypes.c_double, time.monotonic())

    def beat(self, subcase: str = "") -> None:
        self._name.value = subcase.encode()[:511]
        self._time.value = time.monotonic()

    def waiting(self, is_waiting: bool) -> None:
        """The wait for a lock is not the backend's time."""
        self._time.value = math.inf if is_waiting else time.monotonic()

    @property
    def subcase(self) -> str:
        return str(self._name.value.decode(errors="replace"))

    @property
    def silence(self) -> float:
        return float(time.monotonic() - self._time.value)
