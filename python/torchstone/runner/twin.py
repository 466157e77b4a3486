"""A fork of a worker from before it loaded the backend.

It sleeps, unless the backend replaces kernels of the CPU. Then it computes the references that need those.
"""

import os
import signal
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any

import torch

from torchstone.core import numerics
from torchstone.core.errors import describe_exception
from torchstone.core.host import NoStockKernelsError
from torchstone.device import scratch
from torchstone.runner.overrides import Overrides
from torchstone.runner.shipping import Shipper
from torchstone.runner.worker_process import remove_openmp_record

_REPLACED = "the backend replaces PyTorch's code for the CPU, and a process without the backend"


class Twin:
    def __init__(self, not_inherited: Iterable[Connection]) -> None:
        self._overrides = Overrides()
        self._connection, theirs = Pipe()
        self._pid = os.fork()
        if not self._pid:
            try:
                for connection in (self._connection, *not_inherited):
                    connection.close()
                _serve(theirs)
            finally:
                os._exit(0)
        theirs.close()

    @cached_property
    def _shipper(self) -> Shipper:
        return Shipper()

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        """`function(*args)`, with PyTorch's own kernels."""
        if not self._overrides.exist():
            return function(*args)
        scratch.directory()  # the twin's own lies inside
        context = numerics.declared.get(), torch.default_generator.initial_seed()
        try:
            self._connection.send_bytes(self._shipper.pack_request((*context, function, args)))
            error, result = self._shipper.unpack_answer(self._connection.recv_bytes())
        except (EOFError, OSError) as cause:
            raise NoStockKernelsError(f"{_REPLACED} has ended") from cause
        except Exception as cause:
            raise _cannot_take(cause) from cause
        if error:
            raise error
        return result

    def stop(self) -> None:
        """Otherwise it ends with the worker's process group."""
        self._connection.close()
        with suppress(OSError):  # a backend may have reaped it
            if not os.waitpid(self._pid, os.WNOHANG)[0]:
                os.kill(self._pid, signal.SIGKILL)
                os.waitpid(self._pid, 0)
        remove_openmp_record(self._pid)


def _cannot_take(cause: Exception) -> NoStockKernelsError:
    """The cause's own words may hold an address, and so go only to the log."""
    print(f"No reference: {describe_exception(cause)}", file=sys.stderr, flush=True)
    return NoStockKernelsError(f"{_REPLACED} cannot take this work")


def _serve(connection: Connection) -> None:
    remove_openmp_record(os.getpid())
    scratch.assigned.set(scratch.assigned.get() / "twin")
    data = connection.recv_bytes()
    shipper = Shipper()
    while True:
        try:
            answer = shipper.pack_answer(_answer(*shipper.unpack_request(data)))
        except Exception as error:
            answer = shipper.pack_answer((_cannot_take(error), None))
        remove_openmp_record(os.getpid())
        connection.send_bytes(answer)
        data = connection.recv_bytes()


def _answer(
    declared: numerics.Numerics, seed: int, function: Callable[..., Any], args: tuple[Any, ...]
) -> tuple[Exception | None, Any]:
    numerics.declared.set(declared)
    torch.default_generator.manual_seed(seed)
    try:
        return None, function(*args)
    except Exception as error:
        return error, None
