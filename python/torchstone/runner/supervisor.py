"""Keeps workers busy and replaces those that die or hang, so that either costs one case."""

import contextlib
import gc
import mmap
import multiprocessing
import os
import shutil
import signal
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

from torchstone.core.errors import UnverifiedError
from torchstone.core.results import Failure
from torchstone.core.vocabulary import Symptom
from torchstone.device import scratch
from torchstone.judge.findings import Findings, Job
from torchstone.runner.lifeline import Lifeline
from torchstone.runner.protocol import Heartbeat, Ready, Setup, Unavailable

#: What a case may print: more is cut from the middle, and a worker that floods its file is stopped.
MOST_OUTPUT = 64 * 2**10
_FLOOD = 256 * 2**20
_LEAST_START_SECONDS = 300
_POLL_SECONDS = 0.25
#: A worker that has grown by so much, as with a cache of compiled kernels, is replaced between two cases,
#: or the kernel would kill it during an innocent one. Not a young one, which is still loading libraries.
MOST_GROWTH, YOUTH_SECONDS = 2**30, 60


@dataclass(frozen=True)
class Task:
    job: Job
    #: The seconds that one subcase may take.
    timeout: float
    alone: bool = False


@dataclass(frozen=True)
class Done:
    task: Task
    #: A `Failure` if the worker died or hung.
    result: Findings | Failure
    output: str


def remove_openmp_record(pid: int) -> None:
    """LLVM's OpenMP leaves one for each fork. If it is half written, the next process with that id aborts."""
    with contextlib.suppress(OSError):
        Path(f"/dev/shm/__KMP_REGISTERED_LIB_{pid}_{os.getuid()}").unlink()


def _private_memory(pid: int) -> int:
    try:
        _, resident, shared, *_ = Path(f"/proc/{pid}/statm").read_bytes().split()
    except OSError:
        return 0
    return (int(resident) - int(shared)) * mmap.PAGESIZE


class _Worker:
    def __init__(self, setup: Setup, context: Any, serve: Callable[..., None]) -> None:
        descriptor, name = tempfile.mkstemp(prefix="torchstone-")
        self._output, self._path = os.fdopen(descriptor, "r+b", buffering=0), Path(name)
        self.heartbeat = Heartbeat()
        self.connection, theirs = context.Pipe()
        self._lifeline = Lifeline()
        arguments = (setup, theirs, self.heartbeat, self._path, self._lifeline.far_end)
        self.process = context.Process(target=serve, args=arguments)
        self.process.start()
        theirs.close()
        self._lifeline.far_end.close()
        self.ready = False
        self.task: Task | None = None

    def mark_ready(self) -> None:
        """The worker has its file open, which from now on even a SIGKILL cannot leave behind."""
        self.ready = True
        self._path.unlink(missing_ok=True)
        self._ready_at, self._first_size = time.monotonic(), _private_memory(self.process.pid)

    @property
    def is_bloated(self) -> bool:
        is_young = time.monotonic() - self._ready_at < YOUTH_SECONDS
        return not is_young and _private_memory(self.process.pid) - self._first_size > MOST_GROWTH

    def assign(self, task: Task) -> None:
        self.task = task
        self.heartbeat.beat()
        with contextlib.suppress(OSError):  # if it has just died, the next poll finds out
            self.connection.send(task.job)

    @property
    def output_size(self) -> int:
        return os.fstat(self._output.fileno()).st_size

    def take_output(self) -> str:
        size, half = self.output_size, MOST_OUTPUT // 2
        if not size:
            return ""
        self._output.seek(0)
        content = self._output.read(MOST_OUTPUT if size <= MOST_OUTPUT else half)
        if size > MOST_OUTPUT:
            self._output.seek(size - half)
            content += b"\n[%d bytes left out]\n" % (size - 2 * half) + self._output.read(half)
        self._output.truncate(0)
        return content.decode(errors="replace")

    def ask_for_stack(self) -> None:
        size = self.output_size
        with contextlib.suppress(ProcessLookupError):
            os.kill(self.process.pid, signal.SIGUSR1)
        for _ in range(20):
            grown = self.output_size > size
            time.sleep(0.05)
            if grown:
                return

    def stop(self) -> str:
        """Kill the worker and all that it started, and return its last output."""
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.kill()
        self.process.join()
        remove_openmp_record(self.process.pid)
        output = self.take_output()
        self.connection.close()
        self._lifeline.close()
        self._output.close()
        self._path.unlink(missing_ok=True)
        shutil.rmtree(scratch.beside(self._path), ignore_errors=True)
        return output

    def cause_of_death(self) -> str:
        self.process.join(5)
        code = self.process.exitcode
        if code is None:
            return "the process closed its connection"
        if code >= 0:
            return f"the process exited with status {code}"
        hint = ", as happens when memory runs out" if -code == signal.SIGKILL else ""
        return f"the process died of signal {-code} ({signal.strsignal(-code)}){hint}"


class Supervisor:
    """Add tasks to `queue`, before or while iterating over `run()`."""

    def __init__(
        self,
        setup: Setup,
        workers: int,
        start_method: str,
        on_ready: Callable[[dict[str, str]], None],
        serve: Callable[..., None],
        preload: str,
    ) -> None:
        """Each worker runs `serve`. A fork server imports the module `preload` first."""
        self._serve = serve
        self.queue: deque[Task] = deque()
        self._setup, self._count, self._on_ready = setup, workers, on_ready
        self._context: Any = multiprocessing.get_context(start_method)
        self._workers: list[_Worker] = []
        if start_method == "forkserver":
            self._context.set_forkserver_preload([preload])

    def __enter__(self) -> "Supervisor":
        gc.enable()
        return self

    def __exit__(self, kind: type[BaseException] | None, *rest: object) -> None:
        if kind is None:  # a normal exit lets the backend release its device
            for worker in self._workers:
                with contextlib.suppress(OSError):
                    worker.connection.send(None)
            for worker in self._workers:
                worker.process.join(2 if worker.ready else 0)
        while self._workers:
            self._workers.pop().stop()

    def run(self) -> Iterator[Done]:
        while self.queue or any(worker.task for worker in self._workers):
            self._dispatch()
            readable = wait([worker.connection for worker in self._workers], _POLL_SECONDS)
            finished = [
                self._attend(worker, worker.connection in readable)
                for worker in list(self._workers)
                if worker in self._workers
            ]
            self._dispatch()  # before the caller spends time on the results
            yield from filter(None, finished)

    def _dispatch(self) -> None:
        busy = [worker.task for worker in self._workers if worker.task]
        while len(self._workers) < min(self._count, len(busy) + len(self.queue)):
            self._workers.append(_Worker(self._setup, self._context, self._serve))
        for worker in self._workers:
            if worker.ready and not worker.task and self.queue:
                if busy and (self.queue[0].alone or busy[0].alone):
                    return
                busy.append(self.queue.popleft())
                worker.assign(busy[-1])

    def _attend(self, worker: _Worker, readable: bool) -> Done | None:
        if readable or not worker.process.is_alive():
            try:
                message = worker.connection.recv() if worker.connection.poll() else None
            except (EOFError, OSError):
                message = None
            if message is None:
                return self._lose(worker, Symptom.CRASHED, worker.cause_of_death())
            return self._receive(worker, message)
        if worker.output_size > _FLOOD:
            return self._lose(worker, Symptom.CRASHED, f"stopped after printing {_FLOOD // 2**20} MiB")
        if worker.task or not worker.ready:
            allowed = worker.task.timeout if worker.task else _LEAST_START_SECONDS
            if worker.heartbeat.silence > allowed and not worker.connection.poll():
                worker.ask_for_stack()
                return self._lose(worker, Symptom.TIMEOUT, f"no result after {allowed:g} s")
        return None

    def _receive(self, worker: _Worker, message: Ready | Unavailable | Findings) -> Done | None:
        if isinstance(message, Unavailable) and self._context.get_start_method() == "forkserver":
            # Something may have started the vendor's runtime before the fork. A new process will tell.
            self._context = multiprocessing.get_context("spawn")
            for other in [other for other in self._workers if not other.ready]:
                self._workers.remove(other)
                other.stop()
            return None
        if isinstance(message, Unavailable):
            raise UnverifiedError(message.message)
        output = worker.take_output()
        if isinstance(message, Ready):
            worker.mark_ready()
            self._on_ready(message.facts)
            return None
        task, worker.task = worker.task, None
        assert task is not None
        if message.device_lost or worker.is_bloated:
            self._workers.remove(worker)
            worker.stop()
        return Done(task, message, output)

    def _lose(self, worker: _Worker, symptom: Symptom, cause: str) -> Done | None:
        self._workers.remove(worker)
        output = worker.stop()
        if not worker.ready:
            printed, _, stack = output.partition("Fatal Python error")
            lines = [*printed.splitlines()[-10:], *stack.splitlines()[2:7]]
            details = "".join(f"\n  {line[:200]}" for line in lines)
            raise UnverifiedError(
                f"backend {self._setup.backend!r} is unavailable: while it loaded, {cause}{details}"
            )
        failure = Failure(worker.heartbeat.subcase, symptom, cause)
        return Done(worker.task, failure, output) if worker.task else None
