"""What a worker finds out about its device, for the supervisor to seat the others."""

from contextlib import suppress

import torch

from torchstone.device import lock
from torchstone.device.device import Device
from torchstone.runner.protocol import Ready, Setup


def make_current(setup: Setup, device: Device) -> None:
    """On a further device, a worker should find all as it is on the first."""
    if setup.is_further:
        torch.accelerator.set_device_index(device.torch.index)


def ready(setup: Setup, device: Device, facts: dict[str, str]) -> Ready:
    if not setup.surveys or device.is_cpu:
        return Ready(facts)
    path = lock.usable_path(device.torch) if setup.shares else None
    if path:
        lock.inherit(path)
    count = torch.accelerator.device_count() if setup.all_devices and device.other else 0
    others = tuple(f"{device.torch.type}:{n}" for n in range(count) if n != device.torch.index)
    return Ready(facts, path, _free_memory(device), others)


def _free_memory(device: Device) -> int | None:
    with suppress(Exception):  # a backend need not tell
        return int(device.module.mem_get_info(device.torch.index)[0])
    return None
