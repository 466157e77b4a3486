"""Decides how many workers to keep when some cannot start, as on a GPU that admits one process."""

import time

from torchstone.core.errors import UnverifiedError
from torchstone.reports import progress
from torchstone.reports.wording import counted

#: The seconds to wait before each further try at replacing the last worker. A driver may need them to
#: release the device of one that was killed.
PAUSES: tuple[float, ...] = (1, 4)


class StrandedError(UnverifiedError):
    """Workers did run cases, but none is left and no other can start."""


class Headcount:
    def __init__(self, wanted: int) -> None:
        self._wanted = self.limit = wanted
        #: Whether any worker has opened the device.
        self.has_loaded = False
        #: Why the rest cannot be run, once that is so.
        self.stranded: StrandedError | None = None
        self._untold: str | None = None
        self._was_crowded = self._is_trial = False
        self._pauses = iter(PAUSES)

    def loaded(self) -> None:
        if self._is_trial:
            self.limit = self._wanted
        self.has_loaded, self._is_trial, self._pauses = True, False, iter(PAUSES)

    def try_one(self) -> None:
        """Start afresh with one worker, and with the others once that has loaded."""
        self.limit, self._is_trial, self._was_crowded, self._untold = 1, True, False, None

    def refused(self, reason: str, others: int, *, hung: bool = False) -> None:
        """A worker could not start. `others` have loaded or still may. A hang is too slow to try again."""
        self.limit = max(others, 1)
        if others:
            self._untold, self._was_crowded = reason, True
        elif self.has_loaded:
            if hung or (pause := next(self._pauses, None)) is None:
                self.stranded = StrandedError(f"no worker is left, and a new one cannot start: {reason}")
            else:
                self._untold = reason if self._wanted > 1 else None
                time.sleep(pause)
        elif self._was_crowded and not hung:  # they may have been in each other's way
            self._was_crowded = False
        else:
            raise UnverifiedError(reason)

    def tell(self) -> None:
        """Say once that there are fewer workers than were asked for, if there are."""
        if self._untold and self.has_loaded and not self.stranded:
            left = f"{self.limit} of {counted(self._wanted, 'worker')}"
            progress.say(f"Going on with {left}, since another could not start: {self._untold}")
            self._untold = None
