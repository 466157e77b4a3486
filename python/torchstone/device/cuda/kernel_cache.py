"""PyTorch compiles about a thousand CUDA kernels with NVRTC as they are first called, in seconds each."""

import os
from contextlib import suppress
from pathlib import Path


def share() -> None:
    """PyTorch keeps them for other processes only if its directory's parent exists, as in no new home."""
    with suppress(OSError, RuntimeError):  # then each worker compiles its own
        base = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        Path(base, "torch", "kernels").mkdir(parents=True, exist_ok=True)
