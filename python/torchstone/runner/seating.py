"""Decides which device each worker gets, and how many workers a device can hold.

The first worker on a device reports on it. If the workers are to share the device, the supervisor then takes
its lock for all of them, so that other runs wait. A run that has to wait does so without a worker, and so
holds none of the device's memory.
"""

import math
import time
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from torchstone.device import lock
from torchstone.reports import progress
from torchstone.reports.wording import counted
from torchstone.runner.protocol import Ready, Setup

#: A CUDA context with PyTorch's libraries loaded takes about half of this, and a case the rest.
WORKER_BYTES = 3 * 2**30
#: Devices that agree in these give the same results.
_ALIKE = ("device_name", "capability")


class Seating:
    def __init__(self, setup: Setup, wanted: int) -> None:
        self._setup, self._wanted = setup, wanted
        #: By device, how many workers it may have.
        self._seats: dict[str, float] = {setup.backend: 1 if setup.surveys else math.inf}
        self._surveyed: dict[str, Ready] = {}
        self._held: list[Path] = []
        #: By device, the lock that another process has.
        self._awaited: dict[str, Path] = {}
        self._since = time.monotonic()

    def vacancy(self, taken: Iterable[str]) -> str | None:
        """The device for one more worker, if there is room on any."""
        counts = Counter(taken)
        free = (device for device, seats in self._seats.items() if counts[device] < seats)
        return min(free, key=counts.__getitem__, default=None)

    def admits(self, device: str, ready: Ready) -> bool:
        """Whether this worker, which has just opened its device, may use it."""
        if not self._setup.surveys or device in self._surveyed:
            return True
        if not self.is_first(device) and (difference := self._difference(ready)):
            self.leave_out(device, difference)
            return False
        if ready.lock and not self._take(ready.lock):
            self._seats[device], self._awaited[device], self._since = 0, ready.lock, time.monotonic()
            return False
        self._surveyed[device] = ready
        self._seats |= {name: 1 for name in ready.others if self.is_first(device)}
        self._seats[device] = self._room(device, ready.free_memory)
        return True

    def is_first(self, device: str) -> bool:
        return device == self._setup.backend

    def is_untried(self, device: str) -> bool:
        """Whether it is a further device, and no worker has opened it yet."""
        return not self.is_first(device) and device not in self._surveyed

    def leave_out(self, device: str, reason: str) -> None:
        self._seats[device] = 0
        progress.say(f"Going on without {device}: {reason}")

    def attend(self) -> None:
        for device, path in list(self._awaited.items()):
            if self._take(path):
                del self._awaited[device]
                self._seats[device] = 1
            elif not self._surveyed:
                progress.pulse(f"waiting for another process to release {path}", self._since)

    def release(self) -> None:
        while self._held:
            lock.release(self._held.pop())

    def _take(self, path: Path) -> bool:
        if path not in self._held and lock.try_acquire(path):
            self._held.append(path)
        return path in self._held

    def _difference(self, ready: Ready) -> str | None:
        first = self._surveyed[self._setup.backend].facts
        unlike = (key for key in _ALIKE if ready.facts.get(key) != first.get(key))
        return next((f"its {key} is {ready.facts.get(key)}, not {first.get(key)}" for key in unlike), None)

    def _room(self, device: str, free_memory: int | None) -> float:
        if free_memory is None:
            return math.inf
        seats = max(1, round(free_memory / WORKER_BYTES))
        if seats * len(self._seats) < self._wanted:
            progress.say(
                f"{device} has {free_memory / 2**30:.1f} GiB free: room for {counted(seats, 'worker')}"
            )
        return seats
