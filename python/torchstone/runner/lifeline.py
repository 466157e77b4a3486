"""Has the kernel kill a child, and all that it started, when this process ends in whatever way."""

import fcntl
import os
import signal
import sys
from multiprocessing import Pipe
from multiprocessing.connection import Connection

_held: set[Connection] = set()


def _let_go() -> None:
    """A fork's copy of a near end would keep the line up."""
    while _held:
        _held.pop().close()


os.register_at_fork(after_in_child=_let_go)


class Lifeline:
    """A pipe to which nothing is ever written. The child gets `far_end`, and passes it to `hang_on`."""

    def __init__(self) -> None:
        self.far_end, self._near_end = Pipe(duplex=False)
        _held.add(self._near_end)

    def close(self) -> None:
        _held.discard(self._near_end)
        self._near_end.close()


def hang_on(far_end: Connection) -> None:
    """When the near end closes, this process's group gets SIGKILL, even if it is stuck in a kernel."""
    descriptor = os.dup(far_end.fileno())
    fcntl.fcntl(descriptor, fcntl.F_SETOWN, -os.getpgrp())
    if sys.platform == "linux":  # elsewhere the signal is SIGIO
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(descriptor, fcntl.F_SETFL, os.O_ASYNC)
    if far_end.poll():  # it closed before that
        os._exit(1)
