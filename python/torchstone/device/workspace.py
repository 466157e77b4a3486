"""The memory that a kernel takes besides its operands and results, which only running it reveals."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

_HOST_REFUSED = re.compile(r"DefaultCPUAllocator: (can't allocate|not enough) memory|std::bad_alloc")
#: CUDA's words for a size that has wrapped around, which is a defect and no lack of memory.
_WRAPPED = "more than 1EB"


def ran_out(error: BaseException) -> bool:
    if isinstance(error, torch.OutOfMemoryError | MemoryError):
        return _WRAPPED not in str(error)
    return isinstance(error, RuntimeError) and bool(_HOST_REFUSED.search(str(error)))


@contextmanager
def host_allows(more: int) -> Iterator[None]:
    """Refuse this process more than so many further bytes. Linux would grant them, and later kill it."""
    if sys.platform != "linux":
        yield
        return
    import resource

    status = Path("/proc/self/status").read_text()
    held = 1024 * int(status.partition("VmData:")[2].split()[0])
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    lower = held + more if soft == resource.RLIM_INFINITY else min(soft, held + more)
    resource.setrlimit(resource.RLIMIT_DATA, (lower, hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))
