"""Runs a function in a fork, since a fault may crash, hang or leave the device changed."""

import os
import pickle
import signal
import tempfile
import traceback
from collections.abc import Iterator

from torchstone.runner.worker_process import remove_openmp_record

CRASHED = "crashed"


def in_fork(function, seconds=600):
    """All that the generator function yields, then `CRASHED` if the process died before its end."""
    with tempfile.TemporaryFile(buffering=0) as channel:
        if not (pid := os.fork()):
            _serve(function, channel, seconds)
        _, status = os.waitpid(pid, 0)
        remove_openmp_record(pid)
        channel.seek(0)
        found = list(_unpickled(channel))
    if found and isinstance(found[-1], _Accident):
        raise RuntimeError(found[-1])
    return [*found, CRASHED] if status else found


class _Accident(str):
    pass


def _serve(function, channel, seconds):
    try:
        signal.alarm(seconds)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        for item in function():
            channel.write(pickle.dumps(item))
    except Exception:
        channel.write(pickle.dumps(_Accident(traceback.format_exc())))
    finally:
        os._exit(0)


def _unpickled(channel) -> Iterator[object]:
    while True:
        try:
            yield pickle.load(channel)
        except EOFError:
            return
