"""A simulated accelerator. Importing this registers the PrivateUse1 device `sim`.

The module is also `torch.sim`, so most of its functions are those that PyTorch asks of a backend.
"""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch.utils.backend_registration import rename_privateuse1_backend

from torchstone.core.discovery import import_all
from torchstone.sim import autocast, compiler
from torchstone.sim.build import library

torch.ops.load_library(library())
_native = torch.ops.sim
_substitutes = torch.library.Library("aten", "IMPL")

Which = int | str | torch.device | None
Stream, Event = torch.Stream, torch.Event
#: Without this, a checkpoint silently does not restore the device's random state.
_initialized = True


def _index(which: Which) -> int:
    index = torch.device(which).index if isinstance(which, str | torch.device) else which
    return current_device() if index is None else index


def _generator(which: Which) -> torch.Generator:
    return _native.default_generator(_index(which))


def is_available() -> bool:
    return True


def is_initialized() -> bool:
    return True


def _is_in_bad_fork() -> bool:
    return False


def device_count() -> int:
    return _native.device_count()


def current_device() -> int:
    return _native.current_device()


def set_device(device: Which) -> None:
    torch.accelerator.set_device_index(_index(device))


def device(which: Which) -> AbstractContextManager[None]:
    return torch.accelerator.device_index(_index(which))


def get_device_name(device: Which = None) -> str:
    return "Torchstone's simulated accelerator"


def synchronize(device: Which = None) -> None:
    torch.accelerator.synchronize(_index(device))


def current_stream(device: Which = None) -> torch.Stream:
    return torch.accelerator.current_stream(_index(device))


def mem_get_info(device: Which = None) -> tuple[int, int]:
    return _native.capacity() - torch.accelerator.memory_allocated(_index(device)), _native.capacity()


def set_per_process_memory_fraction(fraction: float, device: Which = None) -> None:
    _native.allow(_index(device), int(fraction * _native.capacity()))


def manual_seed(seed: int) -> None:
    _generator(None).manual_seed(seed)


def manual_seed_all(seed: int) -> None:
    for index in range(device_count()):
        _generator(index).manual_seed(seed)


def initial_seed() -> int:
    return _generator(None).initial_seed()


def get_rng_state(device: Which = None) -> torch.Tensor:
    return _generator(device).get_state()


def set_rng_state(new_state: torch.Tensor, device: Which = None) -> None:
    _generator(device).set_state(new_state)


def get_amp_supported_dtype() -> list[torch.dtype]:
    return [torch.float16, torch.bfloat16]


def substitute(overload: str, kernel: Callable[..., Any]) -> None:
    """Run `kernel` in the place of the CPU's for an ATen overload such as `add.Tensor`.

    It gets CPU tensors over the device's memory, and returns CPU tensors.
    """
    if not torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{overload}", "PrivateUse1"):
        _native.claim(overload)
    _substitutes.impl(overload, kernel, "PrivateUse2")


def neglect(duty: str) -> None:
    """From now on the runtime leaves out the step that its source guards with `does(duty)`."""
    _native.neglect(duty)


rename_privateuse1_backend("sim")
_register: Any = torch._register_device_module
_register("sim", sys.modules[__name__])
autocast.register()
compiler.register()
import_all("torchstone.sim.kernels")
