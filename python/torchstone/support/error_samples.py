"""OpInfo's error inputs, built on the host and then put on the device.

OpInfo would build them on the device with `uniform_`, `arange` and the like, which a backend need not have.
It is still told the device's name, since its inputs differ by device, and some mix the device with the host.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from torchstone.catalogue import needs, opinfo
from torchstone.catalogue.operator import Operator
from torchstone.core import ids
from torchstone.core.arrays import leaves, map_leaves
from torchstone.core.layouts import dense_strides
from torchstone.core.vocabulary import Capability
from torchstone.device.device import Device
from torchstone.device.modes import without_modes

_MOST_DIMENSIONS = 64
#: The messages of the checks that must read a tensor's elements.
_ABOUT_ELEMENTS = re.compile(
    r"index \d+ is out of bounds|multinomial distribution|probability tensor|weights cannot"
)
_ABOUT_OVERLAP = re.compile(r"unsupported operation|single memory location")


def _tensors(tree: Any) -> list[torch.Tensor]:
    return [x for x in leaves(tree) if isinstance(x, torch.Tensor)]


def _memory(tensor: torch.Tensor) -> object:
    """Equal for tensors that share memory."""
    return tensor.untyped_storage() if tensor.layout is torch.strided else id(tensor)


class _OnHost(TorchFunctionMode):
    """Makes on the host what is asked for on the device, and remembers which memory that is."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self._device = device
        self._destined: dict[object, torch.Tensor] = {}

    def is_destined(self, tensor: torch.Tensor) -> bool:
        return self._device.type == "cpu" or _memory(tensor) in self._destined

    def _is_device(self, x: Any) -> bool:
        return isinstance(x, str | torch.device) and str(x).partition(":")[0] == self._device.type

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self._device.type == "cpu" or func is torch.device:
            return func(*args, **kwargs)
        given = list(leaves((args, kwargs)))
        follows = any(map(self.is_destined, _tensors(given)))
        if follows and getattr(func, "__self__", None) is torch.Tensor.device:
            return self._device
        named = any(map(self._is_device, given))
        to_host = func is torch.Tensor.cpu or any(
            isinstance(x, str | torch.device) and str(x) == "cpu" for x in given
        )
        args, kwargs = map_leaves(lambda x: "cpu" if self._is_device(x) else x, (args, kwargs))
        result, destined = func(*args, **kwargs), named or (follows and not to_host)
        if args and result is args[0] and (named or to_host) and self.is_destined(result) != destined:
            result = result.clone()
        if destined:
            self._destined.update((_memory(x), x) for x in _tensors(result) if x.is_cpu)
        return result


@dataclass(frozen=True)
class ErrorSample:
    name: str
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    #: Those of its tensors that belong on the device.
    operands: list[torch.Tensor]
    needs: set[Capability]
    #: It is invalid only because it writes to memory that overlaps.
    overlaps: bool

    @property
    def dtypes(self) -> list[torch.dtype]:
        return [x.dtype for x in self.operands]

    def is_refused(self, device: Device) -> bool:
        """A device may refuse a tensor of too many dimensions as soon as it is made."""
        if any(x.ndim > _MOST_DIMENSIONS for x in self.operands):
            return device.refuses(lambda: self.placed(device.torch)())
        return device.refuses(self.placed(device.torch))

    def placed(self, device: torch.device) -> Callable[[], Any]:
        """The call, with operands on the device that share memory as they do on the host."""
        bases: dict[tuple[object, torch.dtype], torch.Tensor] = {}

        def place(x: torch.Tensor) -> torch.Tensor:
            key = _memory(x), x.dtype
            shared = sum(_memory(other) == key[0] for other in self.operands) > 1
            plain = x.layout is not torch.strided or x.stride() == dense_strides(tuple(x.shape))
            if plain and not (shared or x.is_conj() or x.is_neg()):
                return x.detach().to(device).requires_grad_(x.requires_grad)
            if key not in bases:
                bases[key] = torch.empty(0, dtype=x.dtype).set_(x.untyped_storage()).to(device)
            view = bases[key].as_strided(x.shape, x.stride(), x.storage_offset())
            view = view.conj() if x.is_conj() else view
            return (torch._neg_view(view) if x.is_neg() else view).requires_grad_(x.requires_grad)

        moved = {} if device.type == "cpu" else {id(x): place(x) for x in self.operands}
        args, kwargs = map_leaves(lambda x: moved.get(id(x), x), (self.args, self.kwargs))
        return partial(self.function, *args, **kwargs)


def error_samples(op: Operator, device: torch.device) -> Iterator[ErrorSample]:
    """One at a time, since OpInfo may change a tensor for the next."""
    host, found = _OnHost(device), opinfo.error_inputs(op.info, device, ids.seed(op.full_name))
    while True:
        with without_modes(), host:
            name, args, kwargs, message = next(found, ("", (), {}, ""))
        if not name:
            return
        operands = list({id(x): x for x in _tensors((args, kwargs)) if host.is_destined(x)}.values())
        is_complex = any(x.is_complex() for x in operands)
        needed = set(needs.of_call(op.name, op.function, kwargs, is_complex=is_complex))
        if any(x.is_conj() or x.is_neg() for x in operands):
            needed.add(Capability.LAZY_VIEWS)
        if any(x.layout is not torch.strided for x in operands):
            needed.add(Capability.SPARSE)
        if _ABOUT_ELEMENTS.search(message):
            needed.add(Capability.INDEX_CHECKS)
        if op.traits.random:
            needed.add(Capability.RANDOM)
        yield ErrorSample(
            name, op.info.op, args, kwargs, operands, needed, bool(_ABOUT_OVERLAP.search(message))
        )
