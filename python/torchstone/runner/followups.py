"""Runs the further work that a finished case needs, without holding up the other cases.

That work is written as a generator, which yields a request and is sent the `Done` of each task that ran.
"""

from collections import deque
from collections.abc import Generator, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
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
    #: With one, it shares only with tasks that have other subjects.
    subject: Hashable = None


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


class _Batches(Generic[_T]):
    """The shared requests that wait for others. No batch has a subject twice."""

    def __init__(self) -> None:
        self._open: list[dict[Hashable, _Request[_T]]] = []
        self._taken = 0

    def __bool__(self) -> bool:
        return bool(self._open)

    def add(self, request: _Request[_T], subject: Hashable) -> None:
        if all(subject in batch for batch in self._open):
            self._open.append({})
        next(batch for batch in self._open if subject not in batch)[subject] = request

    def take(self, *, full_only: bool = False) -> list[list[_Request[_T]]]:
        size = min(_LARGEST_BATCH, 2 ** max(0, self._taken + 1 - _SINGLE)) if full_only else 0
        taken = [list(batch.values()) for batch in self._open if len(batch) >= size]
        self._open = [batch for batch in self._open if len(batch) < size]
        self._taken += len(taken)
        return taken


class Followups(Generic[_T]):
    """Each method yields the results of the generators that it brings to their end."""

    def __init__(self, queue: deque[Task]) -> None:
        self._queue = queue
        #: By the id of the task that is to finish next.
        self._waiting: dict[int, _Request[_T]] = {}
        self._plain, self._by_subject = _Batches[_T](), _Batches[_T]()
        self._waited = 0

    def start(self, steps: Steps[_T]) -> Iterator[_T]:
        self._waited += bool(self._plain or self._by_subject)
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

    def flush(self, *, full_only: bool = False) -> bool:
        """Sends off the shared tasks that were waiting for others, and says whether there were any."""
        batches = [*self._plain.take(full_only=full_only), *self._by_subject.take(full_only=full_only)]
        for batch in batches:
            self._send(batch)
        if not self._plain and not self._by_subject:
            self._waited = 0
        return bool(batches)

    def abandon(self) -> Iterator[_T]:
        requests = list(chain(self._waiting.values(), *self._plain.take(), *self._by_subject.take()))
        self._waiting = {}
        for request in requests:
            try:
                while True:  # it may go on to another request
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
            elif asked.subject is None:
                self._plain.add(_Request(steps, [asked.task]), object())
            else:
                self._by_subject.add(_Request(steps, [asked.task]), asked.subject)
        self.flush(full_only=self._waited < _LONGEST_WAIT)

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
