"""When a run with `--time-limit` has to stop."""

import math
from dataclasses import dataclass
from time import monotonic

#: In this last part of the time, a failure does not wait for others to be explained with.
_CLOSING_SHARE = 0.1


@dataclass(frozen=True)
class Deadline:
    started: float = 0
    seconds: float = math.inf

    @classmethod
    def after(cls, seconds: float | None) -> "Deadline":
        return cls(monotonic(), seconds) if seconds else cls()

    @property
    def is_near(self) -> bool:
        return monotonic() - self.started >= self.seconds * (1 - _CLOSING_SHARE)

    @property
    def has_passed(self) -> bool:
        return monotonic() - self.started >= self.seconds
