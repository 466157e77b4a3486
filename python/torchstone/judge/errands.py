"""What a job may do with the call of one subcase, instead of judging its case."""

from dataclasses import dataclass
from enum import Enum, auto


class Finding(Enum):
    """How a trial of a simpler call went."""

    FAILS = auto()
    PASSES = auto()
    #: The call is not valid, fails in another way, or is past the budget. Nothing follows from it.
    NOTHING = auto()


class Purpose(Enum):
    #: Repeat it, shrink it if it always fails, and write its script.
    SHRINK = auto()
    #: Make only the call to which `Errand.trail` leads, and explain it if it fails.
    CONFIRM = auto()
    #: Repeat it and write its script, as it is.
    KEEP = auto()
    #: Only write its script. A call that does not take the worker down runs once for that.
    SCRIPT = auto()
    #: Repeat it, to see whether it takes the worker down.
    REPEAT = auto()
    #: Write the source of the calls in `Job.only`, as the `prelude` of another's script.
    TRANSCRIBE = auto()
    #: See whether it falls back to the CPU.
    WATCH = auto()


@dataclass(frozen=True)
class Errand:
    purpose: Purpose = Purpose.SHRINK
    #: The subcases that passed when the case was judged.
    passed: frozenset[str] = frozenset()
    #: Source that the script runs first.
    prelude: str = ""
    #: What is known of the failure, for the script's heading.
    conditions: tuple[str, ...] = ()
    #: Whether the script makes its call many times.
    is_intermittent: bool = False
    trail: tuple[Finding, ...] = ()
