"""Has glibc fill new memory with 0x7f, a huge number or NaN in every dtype, while a kernel runs.

A result that a CPU kernel leaves unwritten would otherwise often hold the right values, from the subcase
before. Filling the oracles' memory as well would only cost time.
"""

import ctypes
import platform
from collections.abc import Callable

from torchstone.device import instruments

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_PERTURB = -1, -3, -6

_mallopt: Callable[[int, int], object] = (
    ctypes.PyDLL(None).mallopt if platform.libc_ver()[0] == "glibc" else lambda option, value: None
)


def keep_freed_memory() -> None:
    """This spares the page faults that the filling would cause."""
    _mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
    _mallopt(_M_TRIM_THRESHOLD, 128 * 2**20)


class _Poisoned:
    def __enter__(self) -> None:
        if instruments.allowed.get():
            _mallopt(_M_PERTURB, 0x7F ^ 0xFF)

    def __exit__(self, *exception: object) -> None:
        _mallopt(_M_PERTURB, 0)


poisoned = _Poisoned()
