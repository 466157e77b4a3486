"""Refuses a backend that is not really there. Nothing ever falls back to the CPU."""

import importlib
from collections.abc import Sequence
from functools import reduce
from typing import Any

import torch

from torchstone.core.errors import AbsentError, UnverifiedError, describe_exception
from torchstone.device.cuda import probe
from torchstone.device.device import Device
from torchstone.device.settings import use_full_precision

#: What `import_backend` has loaded, for a process that this one starts to load as well.
imported: list[str] = []


def open_device(name: str, modules: Sequence[str], dtype: torch.dtype) -> Device:
    """Import the backend, prove that its device works, and set it to compute in full precision."""
    device = load_device(name, modules, dtype)
    use_full_precision()
    return device


def load_device(name: str, modules: Sequence[str], dtype: torch.dtype) -> Device:
    import_backend(modules)
    import_backend(bundled_modules(name))
    return require_device(name, dtype)


def bundled_modules(name: str) -> list[str]:
    """`sim` is Torchstone's own device, unless a module has registered that name already."""
    return ["torchstone.sim"] if name.partition(":")[0] == "sim" and not hasattr(torch, "sim") else []


def import_backend(modules: Sequence[str]) -> None:
    """Each is `module`, or `module:function` for a function to call after the import."""
    for text in modules:
        name, colon, function = text.partition(":")
        try:
            module: Any = importlib.import_module(name)
        except (Exception, SystemExit) as error:
            raise UnverifiedError(f"cannot import {name!r}: {describe_exception(error)}") from error
        try:
            if colon:
                reduce(getattr, function.split("."), module)()
        except (Exception, SystemExit) as error:
            raise UnverifiedError(f"cannot call {text!r}: {describe_exception(error)}") from error
        imported.append(text)


def require_device(name: str, dtype: torch.dtype, *, import_option: str = "--import") -> Device:
    """Prove that values of `dtype` reach the device and come back."""
    try:
        wanted = torch.device(name)
    except RuntimeError:
        raise AbsentError(
            f"unknown backend {name!r}: PyTorch has no such device. "
            f"If a module registers it, name that module with {import_option}."
        ) from None
    try:
        _require_present(wanted)
        device = Device(name)
        device.round_trip(dtype)
    except UnverifiedError as error:
        raise type(error)(f"backend {name!r} is unavailable: {error}") from error
    except Exception as error:
        raise UnverifiedError(f"backend {name!r} is unavailable: {describe_exception(error)}") from error
    return device


def _is_nvidia(device: torch.device) -> bool:
    """ROCm's devices are called `cuda` too."""
    return device.type == "cuda" and torch.version.hip is None


def _require_present(device: torch.device) -> None:
    if device.type == "meta":
        raise UnverifiedError("it computes no values")
    if _is_nvidia(device):
        probe.require(device)
    module: Any = getattr(torch, device.type, None)
    if hasattr(module, "is_available") and not module.is_available():
        raise AbsentError(f"torch.{device.type}.is_available() is False")
    if device.index and hasattr(module, "device_count") and device.index >= (count := module.device_count()):
        raise AbsentError(f"there is no device {device.index}; torch.{device.type} counts {count}")


def device_facts(device: Device) -> dict[str, str]:
    facts = {"device": str(device.torch)}
    module = device.module
    if _is_nvidia(device.torch):
        facts |= probe.facts(device.torch)
    elif hasattr(module, "get_device_name"):
        try:
            facts["device_name"] = str(module.get_device_name(device.torch.index))
        except Exception as error:
            facts["device_name"] = f"unknown ({describe_exception(error)})"
    return facts
