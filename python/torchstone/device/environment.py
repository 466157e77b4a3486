"""The facts that decide which kernels run. Finding them starts no device."""

import platform
from importlib import metadata

import torch

from torchstone.device import processor
from torchstone.device.autoload import autoload_facts


def _has_amx() -> bool:
    """As torch sees it, which picks some kernels by this whatever `cpu_capability` is."""
    if hasattr(torch.cpu, "get_capabilities"):
        return bool(torch.cpu.get_capabilities().get("amx_tile"))
    return torch.cpu._is_amx_tile_supported()


def host_facts() -> dict[str, str]:
    return {
        "torch": str(torch.__version__),
        "blas": "mkl" if torch.backends.mkl.is_available() else "generic",
        "cpu_capability": torch.backends.cpu.get_cpu_capability(),
        "cpu_amx": "yes" if _has_amx() else "no",
        "cpu_vendor": processor.describe("vendor_id"),
        "cpu": processor.describe("model name"),
        "machine": platform.machine(),
        "system": platform.system(),
        "libc": " ".join(platform.libc_ver()).strip(),
        "python": platform.python_version(),
        "numpy": metadata.version("numpy"),
        "scipy": metadata.version("scipy"),
        **autoload_facts(),
    }
