"""Judges one tensor, for a subcase that drives the device itself."""

import torch

from torchstone.accuracy.compare import compare
from torchstone.accuracy.expected import Expected, Mismatch
from torchstone.core.arrays import read
from torchstone.core.vocabulary import Symptom
from torchstone.device.device import Device


def check_tensor(
    device: Device, what: str, tensor: torch.Tensor, expected: Expected
) -> list[Mismatch | None]:
    """What a subcase yields for the place, dtype, shape and values of `tensor`."""
    if not (tensor.is_cpu if expected.host else device.holds(tensor)):
        wanted = "cpu" if expected.host else device.torch
        return [Mismatch(Symptom.DEVICE, f"{what} is on {tensor.device}, not on {wanted}")]
    return [mismatch.at(f"{what}: ") for mismatch in compare(read(tensor), expected)] or [None]
