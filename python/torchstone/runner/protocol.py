"""What the supervisor and its workers tell each other."""

import ctypes
import math
import time
from dataclasses import dataclass
from multiprocessing.sharedctypes import RawArray, RawValue

from torchstone.core.kernel import Kernel
from torchstone.profile.model import Profile

#: In the message of `Unavailable`, what precedes a fault in the arguments of `check`.
BAD_KERNEL = "cannot check the kernel: "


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


@dataclass(frozen=True)
class Ready:
    facts: dict[str, str]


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
