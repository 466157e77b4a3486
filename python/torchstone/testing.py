"""Helpers for a backend's own tests. docs/pytest.md describes them, and the plugin that goes with them.

A probe says False only for what is absent. What is there and broken raises, so that it never becomes a skip.
"""

from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any

import torch

from torchstone.core.errors import AbsentError
from torchstone.device import gate
from torchstone.device.lock import DeviceLock, run_with_gpu_lock

if TYPE_CHECKING:
    from torchstone.models.recorder import record_calls
    from torchstone.support.kernel_check import KernelReport, check_kernel

__all__ = [
    "DeviceLock", "KernelReport", "check_kernel", "has_cuda", "has_cuda_capability", "has_cudnn",
    "has_device", "has_gpu", "has_mps", "has_nccl", "has_rocm", "has_several_gpus", "has_xpu",
    "record_calls", "run_with_gpu_lock",
]  # fmt: skip
#: These load much of Torchstone, which a test that only probes a device should not wait for.
_LAZY = {
    "KernelReport": "support.kernel_check",
    "check_kernel": "support.kernel_check",
    "record_calls": "models.recorder",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"torchstone.{_LAZY[name]}"), name)


@cache
def has_device(name: str) -> bool:
    """Whether there is such a device, as `cuda:1` or a PrivateUse1 backend that has been imported."""
    try:
        gate.require_device(name, torch.float32)
    except AbsentError:
        return False
    return True


@cache
def has_gpu() -> bool:
    """Whether there is an accelerator of any make."""
    accelerator = torch.accelerator.current_accelerator()
    return accelerator is not None and has_device(accelerator.type)


@cache
def has_several_gpus() -> bool:
    return has_gpu() and torch.accelerator.device_count() > 1


@cache
def has_cuda() -> bool:
    return torch.version.hip is None and has_device("cuda")


@cache
def has_rocm() -> bool:
    return torch.version.hip is not None and has_device("cuda")


@cache
def has_xpu() -> bool:
    return has_device("xpu")


@cache
def has_mps() -> bool:
    return has_device("mps")


@cache
def has_cuda_capability(major: int, minor: int = 0) -> bool:
    """Whether the current CUDA device has at least this compute capability."""
    return has_cuda() and torch.cuda.get_device_capability() >= (major, minor)


@cache
def has_cudnn() -> bool:
    return has_cuda() and torch.backends.cudnn.version() is not None


@cache
def has_nccl() -> bool:
    return has_cuda() and torch.distributed.is_available() and torch.distributed.is_nccl_available()
