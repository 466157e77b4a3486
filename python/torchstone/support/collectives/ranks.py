"""The processes of a `torch.distributed` group on this machine, one for each device."""

import ctypes
import multiprocessing
import os
import signal
import sys
import tempfile
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from torchstone.core.arrays import Array, read
from torchstone.core.errors import describe_exception
from torchstone.device import gate
from torchstone.device.device import Device
from torchstone.support.child_processes import kill_and_join

Collective = Callable[[torch.Tensor], torch.Tensor | None]

_PR_SET_PDEATHSIG = 1
#: After one rank has raised, the seconds for the others to answer. They may be waiting for it.
_GRACE = 5
_LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
_ENVIRONMENT = {
    "GLOO_SOCKET_IFNAME": _LOOPBACK,
    "NCCL_SOCKET_IFNAME": _LOOPBACK,
    "NCCL_IB_DISABLE": "1",
    "NCCL_RAS_ENABLE": "0",  # it listens on a fixed port
}


def backend_of(device: torch.device) -> str | None:
    """The device's default `torch.distributed` backend, if this build has one."""
    if not dist.is_available():
        return None
    name = dist.Backend.default_device_backend_map.get(device.type)
    # PyTorch lists gloo for MPS, whose tensors gloo refuses.
    usable = name not in (None, "fake") and device.type != "mps" and dist.is_backend_available(str(name))
    return name if usable else None


def unavailable_reason(device: torch.device) -> str | None:
    """Why no group can be formed here."""
    if (backend := backend_of(device)) is None:
        return f"torch.distributed has no backend for {device.type}"
    if backend == "nccl" and not Path("/sys/class/pci_bus").exists():
        return "NCCL reads the topology from /sys, which this sandbox lacks"
    return None


class RankProcesses:
    """The group starts when it is first used, and again after a failure that left a rank waiting."""

    def __init__(self, devices: Sequence[torch.device], *, fork: bool) -> None:
        self.count = len(devices)
        self._devices = devices
        self._context: Any = multiprocessing.get_context("fork" if fork else "spawn")
        self._processes: list[Any] = []
        self._connections: list[Connection] = []
        self._directory: tempfile.TemporaryDirectory[str] | None = None
        self._failed_start: RuntimeError | None = None

    def __enter__(self) -> "RankProcesses":
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop()

    def run(self, collective: Collective, operands: Sequence[Array]) -> list[Array | None]:
        """Each rank's result, from its own operand."""
        if not self._processes:
            self._start()
        for connection, operand in zip(self._connections, operands, strict=True):
            connection.send((collective, operand.data, operand.dtype))
        return [answer and Array(*answer) for answer in self._answers()]

    def _start(self) -> None:
        if self._failed_start:
            raise self._failed_start
        self._directory = tempfile.TemporaryDirectory(prefix="torchstone-")
        store = os.path.join(self._directory.name, "store")
        for rank, device in enumerate(self._devices):
            ours, theirs = self._context.Pipe()
            arguments = rank, self.count, str(device), tuple(gate.imported), store, theirs, os.getpid()
            self._processes.append(self._context.Process(target=_serve, args=arguments))
            self._processes[-1].start()
            self._connections.append(ours)
            theirs.close()
        try:
            self._answers()
        except RuntimeError as error:
            self._stop()
            self._failed_start = error
            raise

    def _answers(self) -> list[Any]:
        """It waits without limit while all is well: the supervisor's timeout deals with a hang."""
        answers: dict[int, Any] = {}
        errors: list[str] = []
        pending, lost = list(self._connections), False
        while pending and not lost and (ready := wait(pending, _GRACE if errors else None)):
            for rank, connection in enumerate(self._connections):
                if connection in ready:
                    pending.remove(connection)
                    try:
                        error, answers[rank] = connection.recv()
                    except (EOFError, OSError):
                        self._processes[rank].join(_GRACE)
                        error, lost = f"it ended with status {self._processes[rank].exitcode}", True
                    if error:
                        errors.append(f"rank {rank}: {error}")
        if pending or lost or 0 < len(errors) < self.count:
            self._stop()
        if errors:
            raise RuntimeError("; ".join(errors))
        return [answers[rank] for rank in range(self.count)]

    def _stop(self) -> None:
        kill_and_join(self._processes)
        for connection in self._connections:
            connection.close()
        self._processes, self._connections = [], []
        if self._directory:
            self._directory.cleanup()


def _serve(
    rank: int,
    count: int,
    name: str,
    modules: Sequence[str],
    store: str,
    connection: Connection,
    parent: int,
) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        return
    os.environ.update(_ENVIRONMENT)
    try:
        gate.import_backend([module for module in modules if module not in gate.imported])
        device = Device(name)
        if not device.is_cpu:
            torch.accelerator.set_device_index(device.torch.index)
        backend = backend_of(device.torch)
        dist.init_process_group(
            backend, store=torch._C._distributed_c10d.FileStore(store, count), rank=rank, world_size=count
        )
    except Exception as error:
        connection.send((describe_exception(error), None))
        return
    connection.send((None, None))
    while True:
        collective, values, dtype = connection.recv()
        try:
            # Kernels write the operand and read the result, so the collective must keep to their stream.
            result = collective(device.tensor(values, dtype).clone())
            if result is not None and not device.holds(result):
                raise RuntimeError(f"the result is on {result.device}")
            answer = None if result is None else (read(result.clone()).data, result.dtype)
        except Exception as error:
            connection.send((describe_exception(error), None))
        else:
            connection.send((None, answer))
