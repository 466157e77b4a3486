"""Keeps workers busy and replaces those that die or hang, so that either costs one case."""

import gc
import multiprocessing
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from multiprocessing.connection import Connection, wait
from operator import attrgetter
from pathlib import Path
from typing import Any

from torchstone.core.results import Failure, Record
from torchstone.core.vocabulary import Symptom
from torchstone.judge.findings import Findings
from torchstone.reports import progress
from torchstone.reports.exiting import exit_record
from torchstone.runner.deadline import Deadline
from torchstone.runner.departures import Departures
from torchstone.runner.headcount import Headcount
from torchstone.runner.isolation import isolate
from torchstone.runner.last_words import last_words
from torchstone.runner.protocol import Heartbeat, Ready, Setup, Unavailable
from torchstone.runner.seating import Seating
from torchstone.runner.tasks import Done, Task
from torchstone.runner.worker_process import FLOODED, GLANCE_SECONDS, WorkerProcess

#: A worker has these to load and to exit, or a subcase's timeout if that is longer.
LEAST_START_SECONDS, LEAST_EXIT_SECONDS = 300, 20
_POLL_SECONDS = 0.25


def _serve_nothing(
    setup: Setup, connection: Connection, heartbeat: Heartbeat, output: Path, lifeline: Connection
) -> None:
    isolate(output, lifeline)


class Supervisor:
    """Add tasks to `queue`, before or while iterating over `run()`. Then take `exit_records()`."""

    def __init__(
        self,
        setup: Setup,
        workers: int,
        start_method: str,
        on_ready: Callable[[dict[str, str]], None],
        serve: Callable[..., None],
        preload: str,
        deadline: Deadline | None = None,
    ) -> None:
        """Each worker runs `serve`. A fork server imports the module `preload` first."""
        self._serve, self._deadline = serve, deadline or Deadline()
        self.queue: deque[Task] = deque()
        #: Whether the deadline left anything undone, and the tasks that were still in the queue.
        self.is_cut_short, self.not_begun = False, list[Task]()
        self._setup, self._headcount, self._on_ready = setup, Headcount(workers), on_ready
        self._start_seconds = max(LEAST_START_SECONDS, setup.timeout)
        self._exit_seconds = max(LEAST_EXIT_SECONDS, setup.timeout)
        self._departures = Departures(self._exit_seconds)
        self._seating = Seating(setup, workers)
        self._context: Any = multiprocessing.get_context(start_method)
        self._workers: list[WorkerProcess] = []
        if start_method == "forkserver":
            self._context.set_forkserver_preload([preload])

    def __enter__(self) -> "Supervisor":
        gc.enable()
        return self

    def __exit__(self, kind: type[BaseException] | None, *rest: object) -> None:
        try:
            if kind is None:  # a normal exit lets the backend release its device
                self._dismiss_all()
        finally:
            self._departures.stop()
            self._stop(list(self._workers))
            self._seating.release()
        if kind is None and self._headcount.stranded:
            raise self._headcount.stranded

    def run(self) -> Iterator[Done]:
        """If no worker is left and none can start, it drops the queue, and `__exit__` raises."""
        while not self._headcount.stranded and (self.queue or any(x.task for x in self._workers)):
            if self._deadline.has_passed:
                self._cut_short()
                break
            self._dispatch()
            finished = self._poll()
            # Before the caller spends time on the results, unless what follows from them should come first.
            if self.queue and not self.queue[0].alone:
                self._dispatch()
            yield from finished
        self.queue.clear()

    def _cut_short(self) -> None:
        """A case cannot be asked to end, so its worker is killed."""
        busy = [worker for worker in self._workers if worker.task]
        if not self.is_cut_short:
            doing = "".join(f"; {self._activity(x)} ({time.monotonic() - x.since:.0f} s)" for x in busy[:3])
            progress.say(f"Stopping at the time limit of {self._deadline.seconds:g} s{doing}")
        self.is_cut_short = True
        self.not_begun += self.queue
        self._stop(busy)

    def _stop(self, workers: list[WorkerProcess]) -> None:
        for worker in workers:
            worker.kill()
        for worker in workers:
            self._workers.remove(worker)
            worker.stop()

    def exit_records(self) -> Iterator[tuple[Record, str]]:
        """Have the workers exit. If any ended badly outside a case, one record says so for all."""
        # Whether the last case took the only worker down depends on their number, and the verdict must not.
        if self._headcount.has_loaded and not self._headcount.stranded:
            while not self._headcount.stranded and not any(worker.ready for worker in self._workers):
                self._hire(1)
                self._poll()
            self._headcount.stranded = None  # nothing was left to run
        self._dismiss_all()
        if self._departures.bad and self._can_exit_without_backend():
            failure, output = min(self._departures.bad, key=lambda pair: (pair[0].message, pair[1]))
            yield exit_record(failure), output

    def _can_exit_without_backend(self) -> bool:
        """A fork also destroys the libraries that it inherited, and one of those may not bear that."""
        if self._context.get_start_method() == "spawn":
            return True
        trial = Departures(self._exit_seconds)
        trial.dismiss(WorkerProcess(self._setup, self._context, _serve_nothing))
        try:
            trial.wait()
        finally:
            trial.stop()
        for failure, _ in trial.bad:
            advice = 'start_method = "spawn" in the profile'
            progress.say(
                f"The backend's exit is not judged: even without it, {failure.message}. Try {advice}."
            )
        return not trial.bad

    def _dismiss_all(self) -> None:
        self._headcount.tell()
        for worker in [worker for worker in self._workers if worker.ready]:
            self._dismiss(worker)
        self._departures.wait()

    def _dismiss(self, worker: WorkerProcess) -> None:
        self._workers.remove(worker)
        self._departures.dismiss(worker)

    def _poll(self) -> list[Done]:
        seconds = GLANCE_SECONDS if self._departures else _POLL_SECONDS
        readable = wait([worker.connection for worker in self._workers], seconds)
        self._departures.attend()
        self._seating.attend()
        finished = [
            self._attend(worker, worker.connection in readable)
            for worker in list(self._workers)
            if worker in self._workers
        ]
        if all(worker.ready for worker in self._workers) and self._workers:
            self._headcount.tell()
        if slowest := min(
            (x for x in self._workers if x.task or not x.ready), key=attrgetter("since"), default=None
        ):
            progress.pulse(self._activity(slowest), slowest.since)
        return list(filter(None, finished))

    def _activity(self, worker: WorkerProcess) -> str:
        if not worker.task:
            imports = f" ({', '.join(self._setup.imports)})" if self._setup.imports else ""
            return (
                f"waiting up to {self._start_seconds:g} s for backend {self._setup.backend}{imports} to load"
            )
        job, subcase = worker.task.job, worker.heartbeat.subcase
        return f"{'explaining' if job.explain else 'running'} {job.id}{':' if subcase else ''}{subcase}"

    def _hire(self, needed: int) -> None:
        """One that is leaving keeps its place, since it still has its memory and perhaps the device."""
        headcount, leaving = self._headcount, len(self._departures)
        while len(self._workers) < min(headcount.limit - leaving, needed) and not headcount.stranded:
            device = self._seating.vacancy([*(x.device for x in self._workers), *self._departures.devices])
            if device is None:
                return
            setup = replace(self._setup, backend=device, is_further=not self._seating.is_first(device))
            try:
                self._workers.append(WorkerProcess(setup, self._context, self._serve))
            except OSError as error:
                self._headcount.refused(f"cannot start a process: {error.strerror}", len(self._workers))

    def _dispatch(self) -> None:
        busy = [worker.task for worker in self._workers if worker.task]
        if not self._is_reserved(busy):
            self._hire(len(busy) + len(self.queue))
        for worker in self._workers:
            if worker.ready and not worker.task and self.queue:
                if self.queue[0].fresh and not self._departures and all(x.history for x in self._workers):
                    self._dismiss(worker)
                    self._dispatch()
                    return
                taken = {other.pack for other in self._workers if other.pack and other is not worker}
                free = (x for x in self.queue if not (x.fresh and worker.history) and x.pack not in taken)
                task = next(free, None)
                if task is None or (busy and busy[0].alone) or (task.alone and not self._is_quiet()):
                    continue
                del self.queue[next(n for n, x in enumerate(self.queue) if x is task)]
                busy.append(task)
                worker.assign(busy[-1])

    def _is_reserved(self, busy: list[Task]) -> bool:
        """Whether a task that runs alone has a worker. No other may then start, which uses the device."""
        if busy and busy[0].alone:
            return True
        if not (self.queue and self.queue[0].alone):
            return False
        return any(not (self.queue[0].fresh and worker.history) for worker in self._workers)

    def _is_quiet(self) -> bool:
        return not self._departures and all(worker.ready and not worker.task for worker in self._workers)

    def _attend(self, worker: WorkerProcess, readable: bool) -> Done | None:
        if readable or not worker.process.is_alive():
            try:
                message = worker.connection.recv() if readable or worker.connection.poll() else None
            except (EOFError, OSError):
                message = None
            if message is None:
                return self._lose(worker, Symptom.CRASHED, worker.cause_of_death())
            return self._receive(worker, message)
        if worker.has_flooded:
            return self._lose(worker, Symptom.CRASHED, FLOODED)
        if worker.task or not worker.ready:
            allowed = worker.task.timeout if worker.task else self._start_seconds
            if worker.heartbeat.silence > allowed and not worker.connection.poll():
                worker.ask_for_stack()
                return self._lose(worker, Symptom.TIMEOUT, f"no result after {allowed:g} s")
        return None

    def _receive(self, worker: WorkerProcess, message: Ready | Unavailable | Findings) -> Done | None:
        if isinstance(message, Unavailable):
            self._workers.remove(worker)
            worker.stop()
            is_hopeless = not self._workers and not self._headcount.has_loaded
            if self._seating.is_untried(worker.device):
                self._seating.leave_out(worker.device, message.message)
            elif is_hopeless and self._context.get_start_method() == "forkserver":
                # Something may have started the vendor's runtime before the fork. A new process will tell.
                self._context = multiprocessing.get_context("spawn")
                self._headcount.try_one()
            else:
                self._headcount.refused(message.message, len(self._workers))
            return None
        output = worker.take_output()
        if isinstance(message, Ready):
            worker.mark_ready()
            if not self._seating.admits(worker.device, message):
                self._dismiss(worker)
                return None
            self._headcount.loaded()
            if self._seating.is_first(worker.device):
                self._on_ready(message.facts)
            return None
        task, worker.task = worker.task, None
        assert task is not None
        has_failed = message.failures or message.device_lost or message.explanation
        history = tuple(worker.history[:-1]) if has_failed else ()
        if worker.following and not message.device_lost:
            worker.assign(worker.following.popleft())
        elif message.device_lost or task.fresh:
            self._workers.remove(worker)
            worker.stop()
        elif worker.is_bloated:
            self._dismiss(worker)
        return Done(task, message, output, history)

    def _lose(self, worker: WorkerProcess, symptom: Symptom, cause: str) -> Done | None:
        self._workers.remove(worker)
        output = worker.stop()
        if not worker.ready:
            details = "".join(f"\n  {line}" for line in last_words(output))
            reason = f"backend {self._setup.backend!r} is unavailable: while it loaded, {cause}{details}"
            if self._seating.is_untried(worker.device):
                self._seating.leave_out(worker.device, f"while it loaded, {cause}")
            else:
                self._headcount.refused(reason, len(self._workers), hung=symptom is Symptom.TIMEOUT)
        elif worker.task:
            failure = Failure(worker.heartbeat.subcase, symptom, cause)
            return Done(worker.task, failure, output, tuple(worker.history[:-1]))
        else:
            self._departures.bad.append((Failure("", symptom, cause), output))
        return None
