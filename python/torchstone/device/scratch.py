"""A worker's private directory. The supervisor removes it, since a worker may be killed."""

from contextvars import ContextVar
from functools import cache
from pathlib import Path

assigned: ContextVar[Path] = ContextVar("scratch")


def beside(output: Path) -> Path:
    return output.with_name(f"{output.name}.scratch")


@cache
def directory() -> Path:
    """It is made when first asked for, and never taken over from someone else."""
    assigned.get().mkdir(mode=0o700)
    return assigned.get()
