"""The host's processor. This needs no torch."""

import os
import re
from pathlib import Path


def describe(field: str) -> str:
    try:
        found = re.search(rf"^{field}\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    except OSError:
        found = None
    return found[1] if found else "unknown"


def keep_mkl_safe() -> None:
    """Some FFT kernels that MKL chooses on Intel's processors corrupt the heap. It comes before torch."""
    if describe("vendor_id") == "GenuineIntel":
        os.environ.setdefault("MKL_CBWR", "COMPATIBLE")
