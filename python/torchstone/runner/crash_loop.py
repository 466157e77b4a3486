"""Tells a backend that dies on everything from one that dies on much, so that the first costs little time."""

from collections import deque

from torchstone.core.results import Record
from torchstone.core.vocabulary import Outcome
from torchstone.runner.tasks import Task

#: After so many losses and nothing else, so many other operators get a turn before the run is given up.
_LOSSES, _OTHERS = 8, 8


class CrashLoopDetector:
    def __init__(self, queue: deque[Task]) -> None:
        self._queue = queue
        self._losses = 0
        self._alive = False
        self._trials: set[str] = set()

    def note(self, record: Record) -> str | None:
        """The diagnosis, if with this record the backend has proved dead. The queue is then emptied."""
        if self._alive or record.is_control:
            return None
        if record.outcome not in (Outcome.CRASHED, Outcome.TIMEOUT):
            self._alive = True
            return None
        self._losses += 1
        if self._losses == _LOSSES:
            self._bring_others_forward()
        if record.id not in self._trials:
            return None
        self._trials.remove(record.id)
        if self._trials:
            return None
        self._keep([task for task in self._queue if task.job.explain])
        return (
            f"Every one of {self._losses} cases, of more than {_OTHERS} operators, took its process down: "
            f"{record.failures[0].message}. What they share is at fault, such as allocation, copies or the "
            "launch of a kernel. See a case's output, and try `torchstone doctor`."
        )

    def _bring_others_forward(self) -> None:
        cases = (task for task in reversed(self._queue) if not task.job.explain and not task.fresh)
        firsts = list({task.job.op: task for task in cases}.values())
        if len(firsts) > _OTHERS:
            chosen = firsts[:: len(firsts) // _OTHERS][:_OTHERS]
            self._trials = {task.job.id for task in chosen}
            self._keep(chosen + [task for task in self._queue if task.job.id not in self._trials])

    def _keep(self, tasks: list[Task]) -> None:
        self._queue.clear()
        self._queue.extend(tasks)
