"""Asks a device whether it has a dtype or a kernel, by trying it on copies of a call's phantoms."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import torch

from torchstone.core import absence, dtypes
from torchstone.core.arrays import leaves, map_leaves
from torchstone.core.errors import describe_exception
from torchstone.core.results import Missing
from torchstone.device.device import Device
from torchstone.device.phantom import Phantom

#: A kernel that exists is likely to take one of these.
_USUAL = (torch.float32, torch.int64, torch.float16)

Casts = Mapping[torch.dtype, torch.dtype]


class Availability:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._holds: dict[torch.dtype, bool] = {}
        #: A trial raised something other than "not implemented", and may have left the device unusable.
        self.has_erred = False

    def holds(self, dtype: torch.dtype) -> bool:
        if dtype not in self._holds:
            error = self._error(lambda: torch.zeros(2, dtype=dtype).to(self._device.torch))
            self._holds[dtype] = not (error and absence.says_absent(error))
        return self._holds[dtype]

    def lacks(self, func: Any, args: Any, kwargs: Any, result: Any) -> Missing | None:
        """What keeps this call from running, apart from dtypes that the device cannot hold."""
        given = _dtypes((args, kwargs), torch.Tensor)
        casts = {x: self._nearest(x) for x in _dtypes((args, kwargs), Phantom) if not self.holds(x)}
        error = self.error_of(func, args, kwargs, casts)
        if not error or not absence.says_absent(error):
            return None
        named = absence.overload_in(error)
        if named and absence.is_from_dispatcher(error):
            return Missing(named)
        # Then it may be the result's dtype that was refused, or real numbers in the place of complex ones.
        is_unfair = any(x not in given and not self.holds(x) for x in _dtypes(result, Phantom))
        if not named and (is_unfair or any(x.is_complex for x in casts)):
            return None
        for dtype in given:
            others = (x for x in _USUAL if x != casts.get(dtype, dtype) and self.holds(x))
            if any(self.error_of(func, args, kwargs, {**casts, dtype: x}) is None for x in others):
                return None if dtype in casts else Missing(func.name(), dtypes.name_of(dtype))
        return Missing(func.name())

    def error_of(self, function: Callable[..., Any], args: Any, kwargs: Any, casts: Casts) -> str | None:
        """What it raises on the device, if anything; empty if its arguments cannot be put there."""
        try:
            args, kwargs = map_leaves(lambda x: self.real(x, casts), (args, kwargs))
        except Exception:
            return ""
        return self._error(lambda: function(*args, **kwargs))

    def real(self, x: Any, casts: Casts) -> Any:
        """For a phantom, a copy on the device with its strides."""
        if isinstance(x, torch.dtype):
            return casts.get(x, x)
        if not isinstance(x, Phantom):
            return _cast(x, casts) if isinstance(x, torch.Tensor) else x
        host = x.host
        storage = torch.empty(0, dtype=host.dtype).set_(host.untyped_storage())
        is_whole = host.is_contiguous() and host.numel() == storage.numel()
        source = _cast(storage.view(host.shape) if is_whole else storage, casts)
        copy = source.to(x.device)
        with suppress(NotImplementedError):  # placing the operand has shown that
            return copy if is_whole else copy.as_strided(host.shape, host.stride(), host.storage_offset())
        return host.to(source.dtype).contiguous().to(x.device)

    def _nearest(self, dtype: torch.dtype) -> torch.dtype:
        held = [x for x in _USUAL if self.holds(x)]
        alike = (x for x in held if dtypes.is_inexact(x) == dtypes.is_inexact(dtype))
        return next(alike, held[0] if held else dtype)

    def _error(self, attempt: Callable[[], object]) -> str | None:
        try:
            result = attempt()
            self._device.barrier()  # a lazy device computes only what is still referred to
            del result
        except BaseException as error:  # a kernel may exit, or skip
            message = describe_exception(error)
            self.has_erred |= not absence.says_absent(message)
            return message
        return None


def _cast(x: torch.Tensor, casts: Casts) -> torch.Tensor:
    return torch.real(x).to(casts[x.dtype]) if x.dtype in casts else x


def _dtypes(tree: Any, kind: type[torch.Tensor]) -> list[torch.dtype]:
    """Those that are arguments themselves, and those of tensors of this kind."""
    found = (x.dtype if isinstance(x, kind) else x for x in leaves(tree))
    return list(dict.fromkeys(x for x in found if isinstance(x, torch.dtype)))
