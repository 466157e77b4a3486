"""Runs the further work that a finished case needs, without holding up the other cases.

That work is written as a generator, which yields a request and is sent the `Done` of each task that ran.
"""

from collections import deque
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Generic, TypeVar

from torchstone.judge.findings import Findings
from torchstone.runner.tasks import Done, Task

#: So many shared tasks get a worker each. Then each worker takes twice as many, up to a limit.
_SINGLE, _LARGEST_BATCH = 8, 64
#: A shared task waits for others while at most so many cases finish.
_LONGEST_WAIT = 1000


@dataclass(frozen=True)
class Apart:
    """Tasks for a new worker that runs nothing else. Those after the loss of it or its device do not run."""

    tasks: Sequence[Task]


@dataclass(frozen=True)
class Shared:
    """A task for a new worker that runs only such tasks. A worker can take seconds to start."""

    task: Task


_T = TypeVar("_T")
#: A plain task is for any worker.
Steps = Generator[Task | Apart | Shared, list[Done], _T]


class AbandonedError(Exception):
    """The run was given up, so the request will not be served."""


def ends_worker(done: Done) -> bool:
    return not isinstance(done.result, Findings) or done.result.device_lost


@dataclass(eq=False)
class _Request(Generic[_T]):
    steps: Steps[_T]
    tasks: list[Task]
    done: list[Done] = field(default_factory=list)
    #: The requests that follow it in the same worker.
    behind: list["_Request[_T]"] = field(default_factory=list)


class Followups(Generic[_T]):
    """Each method yields the results of the generators that it brings to their end."""

    def __init__(self, queue: deque[Task]) -> None:
        self._queue = queue
        #: By the id of the task that is to finish next.
        self._waiting: dict[int, _Request[_T]] = {}
        self._batch: list[_Request[_T]] = []
        self._batches = self._waited = 0

    def start(self, steps: Steps[_T]) -> Iterator[_T]:
        self._waited += bool(self._batch)
        yield from self._advance(steps, None)

    def awaits(self, done: Done) -> bool:
        return id(done.task) in self._waiting

    def take(self, done: Done) -> Iterator[_T]:
        request = self._waiting.pop(id(done.task))
        request.done.append(done)
        if not ends_worker(done) and len(request.done) < len(request.tasks):
            self._waiting[id(request.tasks[len(request.done)])] = request
            return
        if request.behind and ends_worker(done):
            for other in request.behind:
                del self._waiting[id(other.tasks[0])]
            self._send(request.behind)
        yield from self._advance(request.steps, request.done)

    def flush(self) -> bool:
        """Whether shared tasks were waiting for others."""
        batch, self._batch, self._waited = self._batch, [], 0
        if batch:
            self._batches += 1
            self._send(batch)
        return bool(batch)

    def abandon(self) -> Iterator[_T]:
        requests, self._waiting, self._batch = [*self._waiting.values(), *self._batch], {}, []
        for request in requests:
            try:
                request.steps.throw(AbandonedError())
            except StopIteration as end:
                yield end.value

    def _advance(self, steps: Steps[_T], answer: list[Done] | None) -> Iterator[_T]:
        try:
            asked = next(steps) if answer is None else steps.send(answer)
        except StopIteration as end:
            yield end.value
        else:
            if isinstance(asked, Task):
                self._waiting[id(asked)] = _Request(steps, [asked])
                self._queue.appendleft(asked)
            elif isinstance(asked, Apart):
                self._send([_Request(steps, list(asked.tasks))])
            else:
                self._batch.append(_Request(steps, [asked.task]))
        size = min(_LARGEST_BATCH, 2 ** max(0, self._batches + 1 - _SINGLE))
        if len(self._batch) >= size or self._waited >= _LONGEST_WAIT:
            self.flush()

    def _send(self, requests: list[_Request[_T]]) -> None:
        alone = any(task.alone for request in requests for task in request.tasks)
        for request in requests:
            request.tasks = [replace(task, alone=alone, fresh=True, then=()) for task in request.tasks]
        first, *rest = (task for request in requests for task in request.tasks)
        requests[0].tasks[0] = replace(first, then=tuple(rest))
        for position, request in enumerate(requests, 1):
            request.behind = requests[position:]
            self._waiting[id(request.tasks[0])] = request
        self._queue.appendleft(requests[0].tasks[0])
