"""Picks the device's own compiler, and keeps compilation apart from the host's caches and settings."""

import os
import shutil
import sys
import sysconfig
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch

from torchstone.device import scratch

INDUCTOR = "inductor"
_COMPILERS = {"CXX": ("g++", "c++", "clang++"), "CC": ("gcc", "cc", "clang")}
#: The device types for which Inductor writes Triton, whose launchers are C.
_TRITON = ("cuda", "xpu", "mtia")


def host_compiler(variable: str) -> str | None:
    """The one that `CXX` or `CC` names; else one on the path; else conda's, which has a longer name."""
    if named := os.environ.get(variable):
        return shutil.which(named)
    names = _COMPILERS[variable]
    candidates = [*names, *sorted(map(str, Path(sys.executable).parent.glob(f"*-conda-*-{names[0]}")))]
    return next(filter(None, map(shutil.which, candidates)), None)


def unavailable_reason(backend: str | None, device_type: str) -> str | None:
    """Why nothing can be compiled here. No `backend` stands for Inductor, if that supports the device."""
    from torch._inductor.codegen import common
    from torch.utils._triton import has_triton

    if not torch._dynamo.eval_frame.is_dynamo_supported():
        return "torch.compile does not support this Python"
    if backend is None:
        common.init_backend_registration()
        if common.get_scheduling_for_device(device_type) is None:
            return f"the profile names no compiler, and Inductor does not support {device_type}"
    if backend not in (None, INDUCTOR) or device_type not in ("cpu", *_TRITON):
        return None
    if not host_compiler("CXX"):
        return "Inductor needs a C++ compiler: install g++, or set CXX"
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        return "Inductor needs Python's header files"
    if device_type in _TRITON and not (has_triton() and host_compiler("CC")):
        return "Inductor needs a C compiler, and a Triton that supports this device"
    return None


def hardware_reason(backend: str | None, device: torch.device, used: Collection[torch.dtype]) -> str | None:
    """Why the compiler, though it is available, cannot compile these dtypes for this GPU."""
    if backend not in (None, INDUCTOR) or device.type != "cuda" or torch.version.hip:
        return None
    if torch.bfloat16 in used and torch.cuda.get_device_capability(device)[0] < 8:
        return "Inductor does not compile bfloat16 below compute capability 8.0"
    return None


def _settings() -> dict[Any, dict[str, Any]]:
    from torch._functorch import config as autograd
    from torch._inductor import config as inductor

    return {
        # An error must not turn into a quiet run of the eager function.
        torch._dynamo.config: {
            "suppress_errors": False,
            "automatic_dynamic_local_pgo": False,
            "automatic_dynamic_remote_pgo": False,
        },
        autograd: {"enable_autograd_cache": False, "enable_remote_autograd_cache": False},
        inductor: {
            "compile_threads": 1,
            "fx_graph_cache": False,
            "fx_graph_remote_cache": False,
            "autotune_remote_cache": False,
            # PyTorch takes the digest of a header with that program.
            "cpp_cache_precompile_headers": bool(shutil.which("openssl")),
        },
    }


@contextmanager
def isolated() -> Iterator[None]:
    """Inside, nothing has been compiled yet, and all files go to the worker's own directory."""
    from torch._inductor import codecache

    root = scratch.directory()
    variables = {
        "TORCHINDUCTOR_CACHE_DIR": root / "inductor",
        "TRITON_CACHE_DIR": root / "triton",
        "TMPDIR": root,
    }
    tools = {name: path for name in _COMPILERS if (path := host_compiler(name))}
    with ExitStack() as stack:
        stack.enter_context(
            patch.dict(os.environ, {name: str(path) for name, path in variables.items()} | tools)
        )
        for config, wanted in _settings().items():
            stack.enter_context(config.patch({key: wanted[key] for key in wanted if hasattr(config, key)}))
        # Precompiled headers would go to a directory that all runs share, whatever the cache's is.
        for name in ("_HEADER_DIR", "_HEADER_LOCK_DIR"):
            stack.enter_context(patch.object(codecache, name, str(root / "headers"), create=True))
        # Any C++ compiler has AVX2, and Inductor takes ten seconds to try each instruction set.
        if torch.backends.cpu.get_cpu_capability() == "AVX2":
            stack.enter_context(torch._inductor.config.patch({"cpp.vec_isa_ok": True}))
        if "CXX" in tools:
            stack.enter_context(torch._inductor.config.patch({"cpp.cxx": (tools["CXX"],)}))
        torch.compiler.reset()
        stack.callback(torch.compiler.reset)
        yield
