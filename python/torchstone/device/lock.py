"""A machine-wide lock for each physical device: `flock` on a file that is never deleted.

The kernel releases the lock when its holder dies, so a file that is left over means nothing. To delete one
would let two processes lock different files of the same name.
"""

import contextlib
import fcntl
import os
import re
import stat
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import torch

from torchstone.core.errors import UnverifiedError, UsageError

_T = TypeVar("_T")

VARIABLE = "TORCHSTONE_LOCK_DIR"
#: Not $TMPDIR, which differs between users and jobs.
_DEFAULT_DIRECTORY = "/tmp"
#: flock needs no right to write. O_NONBLOCK keeps a FIFO of that name from hanging the call.
_FLAGS = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK


def lock_path(device: torch.device) -> Path:
    """The file is named after the device's UUID where it has one, since indices differ between processes."""
    module: Any = getattr(torch, device.type, None)
    index = device.index
    if index is None:
        index = module.current_device() if hasattr(module, "current_device") else 0
    properties = module.get_device_properties(index) if hasattr(module, "get_device_properties") else None
    identity = re.sub(r"[^\w-]", "_", str(getattr(properties, "uuid", index)))
    directory = Path(os.environ.get(VARIABLE) or _DEFAULT_DIRECTORY).absolute()
    return directory / f"torchstone-{device.type}-{identity}.lock"


def _create(path: Path) -> None:
    """The file appears already readable by all, whatever the umask."""
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".torchstone-") as draft:
        os.fchmod(draft.fileno(), 0o444)
        with contextlib.suppress(FileExistsError):
            os.link(draft.name, path)


def _open(path: Path) -> int:
    try:
        try:
            # Without O_CREAT, which Linux refuses for another user's file in a directory like /tmp.
            descriptor = os.open(path, _FLAGS)
        except FileNotFoundError:
            _create(path)
            descriptor = os.open(path, _FLAGS)
    except OSError as error:
        cause = error.strerror
    else:
        if stat.S_ISREG(os.fstat(descriptor).st_mode):
            return descriptor
        os.close(descriptor)
        cause = "it is not a regular file"
    raise UsageError(
        f"cannot use the device lock {path}: {cause}. "
        f"Set {VARIABLE} to an existing directory that all users of the device can write."
    )


class _Hold:
    """This process's hold on one file. Its threads share it, so none can wait for another for ever."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._mutex = threading.Lock()
        self._depth = 0
        self._descriptor: int | None = None

    def acquire(self, waiting: Callable[[bool], None]) -> None:
        with self._mutex:
            if not self._depth:
                self._descriptor = _open(self._path)
                try:
                    _flock(self._descriptor, waiting)
                except BaseException:
                    self._close()
                    raise
            self._depth += 1

    def inherit(self) -> None:
        self._depth += 1

    def release(self) -> None:
        with self._mutex:
            if self._depth == 1 and self._descriptor is not None:
                fcntl.flock(self._descriptor, fcntl.LOCK_UN)  # a fork from C may share the descriptor
                self._close()
            self._depth = max(self._depth - 1, 0)

    def disown(self) -> None:
        """After a fork: a child that kept the descriptor would hold the lock after its parent's death."""
        self._mutex, self._depth = threading.Lock(), 0
        self._close()

    def _close(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)


def _flock(descriptor: int, waiting: Callable[[bool], None]) -> None:
    with contextlib.suppress(BlockingIOError):
        return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    waiting(True)
    try:
        return fcntl.flock(descriptor, fcntl.LOCK_EX)
    finally:
        waiting(False)


_holds: dict[Path, _Hold] = {}


def _disown_all() -> None:
    for hold in _holds.values():
        hold.disown()


os.register_at_fork(after_in_child=_disown_all)


def usable_path(device: torch.device) -> Path:
    """Raises if the directory is bad."""
    path = lock_path(device)
    os.close(_open(path))
    return path


def _hold_on(path: Path) -> _Hold:
    return _holds.setdefault(path.parent.resolve() / path.name, _Hold(path))


def try_acquire(path: Path) -> bool:
    def give_up(_: bool) -> None:
        raise BlockingIOError

    try:
        _hold_on(path).acquire(give_up)
    except BlockingIOError:
        return False
    return True


def release(path: Path) -> None:
    _hold_on(path).release()


def inherit(path: Path) -> None:
    """The process that directs this one holds the lock for it, so to wait would be to wait for ever."""
    _hold_on(path).inherit()


class DeviceLock:
    """Keeps other processes off a device. It is re-entrant, and for the CPU it does nothing.

    `waiting(True)` is called before it blocks, and `waiting(False)` afterwards.
    """

    def __init__(self, device: torch.device, waiting: Callable[[bool], None] | None = None) -> None:
        self._waiting = waiting or (lambda _: None)
        self._hold = None if device.type == "cpu" else _hold_on(usable_path(device))

    def __enter__(self) -> None:
        if self._hold:
            self._hold.acquire(self._waiting)

    def __exit__(self, *exception: object) -> None:
        if self._hold:
            self._hold.release()


def run_with_gpu_lock(
    function: Callable[..., _T], /, *args: Any, device: torch.device | str | None = None, **kwargs: Any
) -> _T:
    """`function(*args, **kwargs)`, with the device to itself until all the work that it queued is done.

    The default device is the current accelerator.
    """
    if device is None and (device := torch.accelerator.current_accelerator(check_available=True)) is None:
        raise UnverifiedError("run_with_gpu_lock was given no device, and there is no accelerator")
    device = torch.device(device)
    with DeviceLock(device):
        try:
            return function(*args, **kwargs)
        finally:
            if synchronize := getattr(getattr(torch, device.type, None), "synchronize", None):
                arguments = [] if device.type == "mps" else [device]  # that of MPS takes no device
                synchronize(*arguments)
