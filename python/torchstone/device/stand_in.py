"""Runs code that is meant for the device on phantoms, and notes each kernel and dtype that the device lacks.

The CPU computes every result. Where the device would take one of PyTorch's composites, so does this, and so
it comes to the overloads that the dispatcher would ask the backend for. The backend's own kernels are only
tried on copies, to see whether they refuse.
"""

from collections.abc import Hashable
from contextlib import suppress
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from torchstone.core import absence, dtypes
from torchstone.core.arrays import leaves, map_leaves
from torchstone.core.errors import describe_exception
from torchstone.core.results import Missing
from torchstone.device.availability import Availability
from torchstone.device.device import Device
from torchstone.device.fallback import with_tensors
from torchstone.device.phantom import Phantom, on_host
from torchstone.device.routes import Route, route_of

_aten: Any = torch.ops.aten
#: With a backend written in Python, an error that leaves a mode in a backward pass aborts the process.
#: A mode returns this instead, and PyTorch raises an error of its own, since it is no tensor.
_FAILED = object()


def _convolution_backward(grad: Any, x: Any, weight: Any, *rest: Any) -> Any:
    return _aten.convolution_backward(grad, x, weight, [grad.shape[1]], *rest)


#: The CPU has these under other names.
_ON_CPU = {
    _aten.convolution_overrideable.default: _aten.convolution.default,
    _aten.convolution_backward_overrideable.default: _convolution_backward,
}


class _Mode(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Nothing is compiled here, and the guard against it costs more than a small kernel."""
        return False


class StandIn(_Mode):
    """One for each case: what it remembers must not depend on the cases that its worker ran before."""

    def __init__(self, device: Device) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.missing: set[Missing] = set()
        self.availability = Availability(device)
        self._device, self._type = device.torch, device.torch.type
        self._tried: set[Hashable] = set()
        #: The code would call `add_` for each `add`, if this were no mode.
        self.adds_in_place = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        try:
            if self.adds_in_place and func is _aten.add.Tensor and isinstance(args[0], Phantom):
                func, args = _aten.add_.Tensor, (Phantom.of(args[0].host.clone(), args[0].device), *args[1:])
            return self.call(func, args, kwargs or {})
        except Exception:
            return _FAILED

    def call(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if func is _aten._to_copy.default and self._is_upload(args[0], kwargs):
            return self._phantom(args[0].clone(), kwargs["device"])
        if not torch._C._should_allow_numbers_as_tensors(func._opname):
            args = with_tensors(func, args)
        given = list(leaves((args, kwargs)))
        places = [x.device if isinstance(x, torch.Tensor) else x for x in given]
        if not any(isinstance(x, torch.device) and x.type == self._type for x in places):
            return func(*args, **kwargs)
        if any(map(self._is_real, given)):
            args, kwargs = map_leaves(self._adopted, (args, kwargs))
            given = list(leaves((args, kwargs)))
        route, key = route_of(func, self._type)
        if route is Route.COMPOSITE:
            try:
                with self:
                    return func._op_dk(key, *args, **kwargs)
            except Exception as error:
                # The default of `convolution_overrideable` only raises.
                if absence.says_absent(describe_exception(error)) and self._refuses(func, args, kwargs):
                    self.missing.add(Missing(func.name()))
        elif route is Route.NONE:
            self.missing.add(Missing(func.name()))
        result = self._computed(func, args, kwargs, given)
        if route in (Route.OWN, Route.OPAQUE):
            self._try(func, args, kwargs, result, key)
        return result

    def _is_upload(self, x: torch.Tensor, options: dict[str, Any]) -> bool:
        """Most calls are, and they need nothing but the dtype."""
        is_plain = x.is_cpu and options.get("dtype") in (None, x.dtype) and not options.get("memory_format")
        return is_plain and options.get("device", x.device).type == self._type

    def _phantom(self, x: torch.Tensor, device: torch.device) -> Phantom:
        if not self.availability.holds(x.dtype):
            self.missing.add(Missing("", dtypes.name_of(x.dtype)))
        return Phantom.of(x, self._device if device.index is None else device)

    def _is_real(self, x: Any) -> bool:
        return isinstance(x, torch.Tensor) and not isinstance(x, Phantom) and x.device.type == self._type

    def _adopted(self, x: Any) -> Any:
        """`torch.tensor` goes past every mode, and so makes a real tensor."""
        return Phantom.of(x.cpu(), x.device) if self._is_real(x) else x

    def _refuses(self, func: Any, args: Any, kwargs: Any) -> bool:
        """Whether a composite refuses the device, and not the arguments."""
        try:
            copies = map_leaves(
                lambda x: x.host.clone() if isinstance(x, Phantom) else on_host(x), (args, kwargs)
            )
            _ON_CPU.get(func, func)(*copies[0], **copies[1])
        except Exception:
            return False
        return True

    def _computed(self, func: Any, args: Any, kwargs: dict[str, Any], given: list[Any]) -> Any:
        result = _on_cpu(func, *map_leaves(on_host, (args, kwargs)))
        tensors = [x for x in given if isinstance(x, torch.Tensor)]
        phantoms = [x for x in tensors if isinstance(x, Phantom)]
        written = {}
        if func._schema.is_mutable:
            written = {id(on_host(x)): x for x in tensors}
            for phantom in phantoms:
                is_resized = phantom.shape != phantom.host.shape
                phantom.follow_host()
                if is_resized and any(phantom is x for x in leaves(kwargs)):  # so must the kernel, its `out=`
                    self.call(_aten.resize_.default, (phantom, phantom.shape), {})
        device = next((x for x in given if isinstance(x, torch.device)), None) or phantoms[0].device

        def placed(x: Any) -> Any:
            if not isinstance(x, torch.Tensor) or id(x) in written or device.type != self._type:
                return written.get(id(x), x)
            return self._phantom(x, device)

        return map_leaves(placed, result)

    def _try(self, func: Any, args: Any, kwargs: Any, result: Any, own_key: Any) -> None:
        if (kind := (func, *map(_kind, (*args, *kwargs.values())))) in self._tried:
            return
        self._tried.add(kind)
        if not (found := self.availability.lacks(func, args, kwargs, result)):
            return
        self.missing.add(found)
        if own_key and found.overload != func.name():  # the kernel calls other operators, and perhaps more

            def watched(*args: Any, **kwargs: Any) -> Any:
                with _InsideKernel(self):
                    return func._op_dk(own_key, *args, **kwargs)

            self.availability.error_of(watched, args, kwargs, {})


class _InsideKernel(_Mode):
    """A backend's kernel must see no phantom, since it may read its memory, or keep it."""

    def __init__(self, stand_in: StandIn) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._stand_in = stand_in

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with suppress(Exception):
            return func(*args, **(kwargs or {}))
        with suppress(Exception):
            result = self._stand_in.call(func, args, kwargs or {})
            return map_leaves(lambda x: self._stand_in.availability.real(x, {}), result)
        return _FAILED


def _on_cpu(func: Any, args: Any, kwargs: Any) -> Any:
    """Zeros of the right shapes, if the CPU lacks the kernel too."""
    try:
        return _ON_CPU.get(func, func)(*args, **kwargs)
    except NotImplementedError:
        args, kwargs = map_leaves(
            lambda x: x.to("meta") if isinstance(x, torch.Tensor) else x, (args, kwargs)
        )
        return map_leaves(
            lambda x: torch.zeros_like(x, device="cpu") if isinstance(x, torch.Tensor) else x,
            func(*args, **kwargs),
        )


def _kind(x: Any) -> object:
    """What about an argument may make a kernel refuse it."""
    if isinstance(x, torch.Tensor):
        return x.dtype, x.ndim, x.is_cpu, x.is_contiguous()
    if isinstance(x, list | tuple):
        return frozenset(map(_kind, x))
    if isinstance(x, int | float) and x not in (0, 1):
        return type(x)
    return x if isinstance(x, int | float | str | torch.dtype | torch.memory_format) else type(x)
