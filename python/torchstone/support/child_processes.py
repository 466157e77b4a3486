"""Ends the processes that a test has started: the ranks of a group, or a `DataLoader`'s workers."""

from collections.abc import Collection
from typing import Any

from torchstone.runner.worker_process import remove_openmp_record


def kill_and_join(processes: Collection[Any]) -> None:
    for process in processes:
        process.kill()
    for process in processes:
        process.join()
        remove_openmp_record(process.pid)
