"""What the supervisor and its workers tell each other."""

import ctypes
import math
import time
from dataclasses import dataclass
from multiprocessing.sharedctypes import RawArray, RawValue
from pathlib import Path

from torchstone.core.kernel import Kernel
from torchstone.profile.model import Profile

#: In the message of `Unavailable`, what precedes a fault in the arguments of `check`.
BAD_KERNEL = "cannot check the kernel: "
#: The devices whose vendors' runtimes PyTorch links to.
_GPUS = ("cuda", "xpu", "mps")


def is_gpu(backend: str) -> bool:
    return backend.partition(":")[0] in _GPUS


@dataclass(frozen=True)
class Setup:
    backend: str
    imports: tuple[str, ...]
    profile: Profile
    trace: bool = False
    #: Whether workers take turns on the device.
    lock: bool = False
    #: The seconds for an ordinary subcase.
    timeout: float = 60
    #: What to call in the place of the operator.
    kernel: Kernel | None = None
    #: Whether the supervisor holds the device's lock, so that its workers use the device together.
    shares: bool = False
    #: Whether workers also go to the other devices of this type, and whether this one has.
    all_devices: bool = False
    is_further: bool = False

    @property
    def is_gpu(self) -> bool:
        return is_gpu(self.backend)

    @property
    def surveys(self) -> bool:
        """Whether a device's first worker reports on it before others start."""
        return self.is_gpu or self.shares or self.all_devices


@dataclass(frozen=True)
class Ready:
    facts: dict[str, str]
    #: The device's lock, if the supervisor is to hold it.
    lock: Path | None = None
    free_memory: int | None = None
    #: The other devices that the run may use.
    others: tuple[str, ...] = ()


@dataclass(frozen=True)
class Unavailable:
    message: str


class Heartbeat:
    """Shared memory in which a worker notes the subcase that it is in, to be read if it dies or hangs."""

    def __init__(self) -> None:
        self._name = RawArray(ctypes.c_char, 512)
        self._time = RawValue(ctypes.c_double, time.monotonic())

    def beat(self, subcase: str = "") -> None:
        self._name.value = subcase.encode()[:511]
        self._time.value = time.monotonic()

    def waiting(self, is_waiting: bool) -> None:
        """The wait for a lock is not the backend's time."""
        self._time.value = math.inf if is_waiting else time.monotonic()

    @property
    def subcase(self) -> str:
        return str(self._name.value.decode(errors="replace"))

    @property
    def silence(self) -> float:
        return float(time.monotonic() - self._time.value)
