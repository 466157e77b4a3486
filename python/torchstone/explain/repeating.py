"""Repeats a failing call, to tell a steady failure from an intermittent one."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from torchstone.core.vocabulary import Symptom

#: The symptoms that a call shows by being run and inspected, and that are the operator's.
REPEATABLE = frozenset({
    Symptom.VALUE, Symptom.NAN, Symptom.INF, Symptom.FINITE, Symptom.ZERO_SIGN, Symptom.PROPERTY,
    Symptom.DTYPE, Symptom.SHAPE, Symptom.DEVICE, Symptom.STRIDES, Symptom.ALIASING, Symptom.STRUCTURE,
    Symptom.RAISED, Symptom.NOT_RAISED, Symptom.INPUT_CHANGED, Symptom.OUTSIDE_VIEW,
})  # fmt: skip
#: The symptoms that cost a worker.
LOSSES = frozenset({Symptom.CRASHED, Symptom.TIMEOUT})
#: With its number, this stands in the heartbeat during a repeat.
REPEAT = "repeat "

#: So many failures in a row are steady. After a single pass, the rate is measured on more.
_STEADY, _MOST = 8, 200
#: Large or slow calls are repeated less, but at least twice.
_LEAST, _MOST_ELEMENTS, _MOST_SECONDS = 2, 2**26, 15


@dataclass(frozen=True)
class Rate:
    failures: int
    repeats: int

    @property
    def is_steady(self) -> bool:
        return self.failures == self.repeats

    def __str__(self) -> str:
        if not self.failures:
            return (
                f"intermittent: did not fail again in {self.repeats} repeats "
                f"(failed 1 of {self.repeats + 1} times, {1 / (self.repeats + 1):.1%})"
            )
        return (
            f"intermittent: did not fail again in {self.repeats - self.failures} of {self.repeats} repeats "
            f"(fails {self.failures / self.repeats:.1%} of the time)"
        )


def measure(
    fails: Callable[[int], bool],
    elements: int,
    *,
    can_go_on: Callable[[], bool] = lambda: True,
    thorough: bool = False,
) -> Rate:
    """`fails` makes the call, given the repeat's number. `thorough` does not stop for failures in a row."""
    most = min(_MOST, max(_LEAST, _MOST_ELEMENTS // max(elements, 1)))
    failures, deadline = 0, time.monotonic() + _MOST_SECONDS
    for number in range(1, most + 1):
        failures += fails(number)
        is_late = number >= _LEAST and time.monotonic() > deadline
        if (failures == number == _STEADY and not thorough) or is_late or not can_go_on():
            break
    return Rate(failures, number)
