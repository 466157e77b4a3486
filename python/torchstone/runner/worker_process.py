"""One worker as the supervisor sees it: its process, its output and its memory."""

import contextlib
import mmap
import os
import pickle
import shutil
import signal
import tempfile
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

from torchstone.device import scratch
from torchstone.runner.lifeline import Lifeline
from torchstone.runner.lifetime import live
from torchstone.runner.protocol import Heartbeat, Setup
from torchstone.runner.tasks import Task

#: What a case may print: more is cut from the middle.
MOST_OUTPUT = 64 * 2**10
#: A worker that prints so much is stopped.
_FLOOD = 256 * 2**20
FLOODED = f"stopped after printing {_FLOOD // 2**20} MiB"
GLANCE_SECONDS = 0.005
#: A worker that has grown by so much, as with a cache of compiled kernels, is replaced between two cases,
#: or the kernel would kill it during an innocent one. Not a young one, which is still loading libraries.
MOST_GROWTH, YOUTH_SECONDS = 2**30, 60
#: A GPU's libraries load piece by piece all through a run, and come to about so much.
_GPU_LIBRARIES = 3 * 2**30


def remove_openmp_record(pid: int) -> None:
    """LLVM's OpenMP leaves one for each fork. If it is half written, the next process with that id aborts."""
    with contextlib.suppress(OSError):
        Path(f"/dev/shm/__KMP_REGISTERED_LIB_{pid}_{os.getuid()}").unlink()


def _private_memory(pid: int) -> int:
    try:
        with open(f"/proc/{pid}/statm", "rb", buffering=0) as file:
            _, resident, shared, *_ = file.read(256).split()
    except OSError:
        return 0
    return (int(resident) - int(shared)) * mmap.PAGESIZE


class WorkerProcess:
    def __init__(self, setup: Setup, context: Any, serve: Callable[..., None]) -> None:
        descriptor, name = tempfile.mkstemp(prefix="torchstone-")
        self._output, self._path = os.fdopen(descriptor, "r+b", buffering=0), Path(name)
        self.device, self.heartbeat = setup.backend, Heartbeat()
        self._most_growth = MOST_GROWTH + _GPU_LIBRARIES * setup.is_gpu
        #: The last pack that it has compiled.
        self.pack: str | None = None
        self.connection, theirs = context.Pipe()
        self._lifeline = Lifeline()
        arguments = (setup, theirs, self.heartbeat, self._path, self._lifeline.far_end)
        is_fork = context.get_start_method() != "spawn"
        self.process = context.Process(target=live, args=(serve, is_fork, *arguments))
        try:
            self.process.start()
        except OSError:
            self._release()
            raise
        finally:
            theirs.close()
            self._lifeline.far_end.close()
        #: When it began to load, or got its task.
        self.since = time.monotonic()
        self.ready = False
        self.task: Task | None = None
        self.history: list[Task] = []
        self.following: deque[Task] = deque()

    def mark_ready(self) -> None:
        """The worker has its file open, which from now on even a SIGKILL cannot leave behind."""
        self.ready = True
        self._path.unlink(missing_ok=True)
        self._ready_at, self._first_size = time.monotonic(), _private_memory(self.process.pid)

    @property
    def is_bloated(self) -> bool:
        is_young = time.monotonic() - self._ready_at < YOUTH_SECONDS
        return not is_young and _private_memory(self.process.pid) - self._first_size > self._most_growth

    def assign(self, task: Task) -> None:
        self.task, self.since = task, time.monotonic()
        self.history.append(task)
        self.pack = task.pack or self.pack
        self.following.extend(task.then)
        self.heartbeat.beat()
        with contextlib.suppress(OSError):  # if it has just died, the next poll finds out
            self.connection.send_bytes(pickle.dumps(task.job))

    @property
    def output_size(self) -> int:
        return os.fstat(self._output.fileno()).st_size

    @property
    def has_flooded(self) -> bool:
        return self.output_size > _FLOOD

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

    def kill(self) -> None:
        """With all that it started. This does not wait, and a GPU's process can take a second to go."""
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.kill()

    def stop(self) -> str:
        """Kill the worker, and return its last output."""
        self.kill()
        self.process.join()
        remove_openmp_record(self.process.pid)
        output = self.take_output()
        self._release()
        return output

    def _release(self) -> None:
        self.connection.close()
        self._lifeline.close()
        self._output.close()
        self._path.unlink(missing_ok=True)
        shutil.rmtree(scratch.beside(self._path), ignore_errors=True)

    def cause_of_death(self) -> str:
        deadline = time.monotonic() + 5
        while self.process.is_alive() and time.monotonic() < deadline:  # `join` trusts a pipe to stay open
            time.sleep(GLANCE_SECONDS)
        code = self.process.exitcode
        if code is None:
            return "the process closed its connection"
        if code >= 0:
            return f"the process exited with status {code}"
        hint = ", as happens when memory runs out" if -code == signal.SIGKILL else ""
        return f"the process died of signal {-code} ({signal.strsignal(-code)}){hint}"
