"""Where references are computed. A worker sets this, to keep them out of its backend's reach."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from operator import call
from typing import Any, TypeVar

_T = TypeVar("_T")


class NoStockKernelsError(Exception):
    """The backend has replaced some of PyTorch's own code, and the work cannot be done elsewhere."""


@dataclass(frozen=True)
class Host:
    #: Inside, the backend's modes and settings are off, even while the device is held.
    aside: Callable[[], AbstractContextManager[object]] = nullcontext
    #: Takes a function and its arguments, and calls it where PyTorch is as it was shipped.
    stock: Callable[..., Any] = call


current: ContextVar[Host] = ContextVar("host", default=Host())  # noqa: B039 (it is frozen)


def with_stock_kernels(function: Callable[..., _T], *args: Any) -> _T:
    """For a reference that PyTorch computes. It may run in another process, so only its result counts."""
    host = current.get()
    with host.aside():
        return host.stock(function, *args)
