"""A program is many calls that can run anywhere: on the device, or on the CPU as its own reference."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor, nn

from torchstone.catalogue.draw import Draw, Size
from torchstone.core.arrays import Array, tensor_of
from torchstone.device.device import no_barrier
from torchstone.device.modes import without_modes

_M = TypeVar("_M", bound=nn.Module)


@dataclass(frozen=True)
class TensorOptions:
    """Where a program runs. Its data starts on the host in float32, and is copied here for each run."""

    device: torch.device
    dtype: torch.dtype
    #: Called after each optimizer's step, for a lazy device.
    barrier: Callable[[], object] = no_barrier
    #: For the reference of a run in 16 bits: that dtype, so that both start from the same numbers.
    rounded_to: torch.dtype | None = None

    def tensor(self, source: Tensor) -> Tensor:
        if self.rounded_to and source.is_floating_point():
            source = source.detach().to(self.rounded_to)
        dtype = self.dtype if source.is_floating_point() else source.dtype
        return source.detach().to(self.device, dtype, copy=True)

    def module(self, source: _M) -> _M:
        with without_modes():
            own = copy.deepcopy(source)
            if self.rounded_to:  # and kept from the noise, since the device has the very same weights
                return own.to(self.rounded_to).to(self.dtype)
        return own.to(self.device, self.dtype)


class Results(dict[str, Tensor]):
    """What a program computed, by name and in order."""

    def record(self, name: str, tensor: Tensor) -> None:
        self[name] = tensor.detach().clone()

    def record_gradient(self, name: str, leaf: Tensor) -> None:
        """For an operand without effect, autograd may give either zeros or no gradient."""
        self.record(name, torch.zeros_like(leaf) if leaf.grad is None else leaf.grad)


Program = Callable[[TensorOptions], Results]


def on_host(values: Array) -> Tensor:
    return tensor_of(values.bits, values.dtype)


def uniform(draw: Draw, size: Size, limit: float = 1) -> Tensor:
    return on_host(draw.ordinary(size, torch.float32, -limit, limit))


def initialize(module: _M, draw: Draw) -> _M:
    """Gives it weights that keep the size of their input, and no state that is all zeros or ones."""
    for name, x in module.state_dict().items():
        if x.ndim > 1:
            x.copy_(uniform(draw, x.shape, (3 / x[0].numel()) ** 0.5))
        elif x.ndim:
            x.copy_(uniform(draw, x.shape, 0.25) + name.endswith(("weight", "running_var")))
    return module
