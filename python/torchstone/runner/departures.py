"""Sees workers out without holding up the others: to release a GPU takes a process seconds."""

import contextlib
import time

from torchstone.core.results import Failure
from torchstone.core.vocabulary import Symptom
from torchstone.reports import progress
from torchstone.runner.worker_process import FLOODED, GLANCE_SECONDS, WorkerProcess


class Departures:
    def __init__(self, seconds: float) -> None:
        """A worker has so long to exit."""
        self._seconds = seconds
        self._leaving: list[WorkerProcess] = []
        #: How each worker that ended badly outside a case did so, and its last output.
        self.bad: list[tuple[Failure, str]] = []

    def __len__(self) -> int:
        return len(self._leaving)

    @property
    def devices(self) -> list[str]:
        return [worker.device for worker in self._leaving]

    def dismiss(self, worker: WorkerProcess) -> None:
        with contextlib.suppress(OSError):
            worker.connection.send(None)
        worker.since = time.monotonic()
        self._leaving.append(worker)

    def attend(self) -> None:
        for worker in list(self._leaving):
            failure: Failure | None
            if worker.has_flooded:
                failure = Failure("", Symptom.CRASHED, FLOODED)
            elif not worker.process.is_alive():
                failure = (
                    Failure("", Symptom.CRASHED, worker.cause_of_death()) if worker.process.exitcode else None
                )
            elif time.monotonic() - worker.since >= self._seconds:
                worker.ask_for_stack()
                failure = Failure("", Symptom.TIMEOUT, f"the process had not ended after {self._seconds:g} s")
            else:
                progress.pulse(f"waiting up to {self._seconds:g} s for a worker to exit", worker.since)
                continue
            self._leaving.remove(worker)
            output = worker.stop()
            if failure:
                self.bad.append((failure, output))

    def wait(self) -> None:
        while self._leaving:
            time.sleep(GLANCE_SECONDS)
            self.attend()

    def stop(self) -> None:
        while self._leaving:
            self._leaving.pop().stop()
