"""Runs a failing case again in new workers, after chosen earlier work, within a budget."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple, TypeVar

from torchstone.core.results import Failure
from torchstone.core.vocabulary import Symptom
from torchstone.explain.bisection import Search
from torchstone.runner.followups import Apart, Steps
from torchstone.runner.tasks import Done, Task

#: For one failure's searches: new workers, earlier cases run in them, and timeouts waited for.
_MOST_WORKERS, _MOST_CASES, _MOST_HANGS = 60, 30_000, 8
#: A finding has to hold so many more times, so that chance does not pass for a cause.
_CONFIRMATIONS = 3

_T = TypeVar("_T")


class Subcase(NamedTuple):
    task: Task
    name: str

    def __str__(self) -> str:
        return f"{self.task.job.id}:{self.name}"


def changed(task: Task, **fields: object) -> Task:
    """`task` with these fields of its job changed."""
    return replace(task, job=replace(task.job, **fields))  # type: ignore[arg-type]


def tasks_of(subcases: Sequence[Subcase]) -> list[Task]:
    groups = groupby(subcases, key=lambda subcase: subcase.task)
    return [changed(task, only=tuple(x.name for x in group), earlier=None) for task, group in groups]


def recurs(failure: Failure, done: Done) -> bool:
    """A crash counts in whatever subcase, since one from corrupted memory moves about."""
    result = done.result
    if isinstance(result, Failure):
        return result.symptom is failure.symptom
    if not failure.subcase and result.device_lost:
        return True
    return any((x.subcase, x.symptom) == (failure.subcase, failure.symptom) for x in result.failures)


class Replays:
    def __init__(self, failure: Failure) -> None:
        self._failure = failure
        self._workers, self._cases, self._hangs = _MOST_WORKERS, _MOST_CASES, _MOST_HANGS
        #: What the tasks gave in the last replay that failed.
        self.last: list[Done] = []

    def fails(self, earlier: Sequence[Task], victim: Task) -> Steps[bool]:
        done = yield Apart([*earlier, victim])
        self._hangs -= isinstance(last := done[-1].result, Failure) and last.symptom is Symptom.TIMEOUT
        if failed := len(done) > len(earlier) and recurs(self._failure, done[-1]):
            self.last = done
        return failed

    def search(
        self, search: Search[_T], tasks: Callable[[list[_T]], list[Task]], victim: Task
    ) -> Steps[list[_T] | None]:
        answer = None
        while True:
            try:
                earlier = tasks(search.send(answer))
            except StopIteration as end:
                return end.value
            self._workers, self._cases = self._workers - 1, self._cases - len(earlier)
            affordable = min(self._workers, self._cases) >= 0 and self._hangs > 0
            answer = (yield from self.fails(earlier, victim)) if affordable else None

    def confirm(self, earlier: Sequence[Task], victim: Task, alone: Task) -> Steps[bool]:
        """Whether, by turns, `victim` keeps failing after `earlier` and `alone` keeps passing."""
        for number in range(1 if self._failure.symptom is Symptom.TIMEOUT else _CONFIRMATIONS):
            if number and (yield from self.fails([], alone)):
                return False
            if not (yield from self.fails(earlier, victim)):
                return False
        return True
