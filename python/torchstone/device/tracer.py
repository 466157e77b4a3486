"""Notes which ATen overloads reach the dispatcher's backend level."""

from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from torchstone.core.arrays import leaves


class Tracer(TorchDispatchMode):
    """Only a call that returns counts, and only if it has a tensor on the device."""

    def __init__(self, device_type: str) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._device_type = device_type
        self.reached: set[str] = set()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        tensors = (x for x in leaves((args, result)) if isinstance(x, torch.Tensor))
        if any(x.device.type == self._device_type for x in tensors):
            self.reached.add(func.name())
        return result


def aten_overloads() -> dict[str, str]:
    """The group of each overload that a backend can be asked for.

    Left out are those that PyTorch always decomposes first, and those with no dense CPU kernel.
    """
    dispatcher: Any = torch._C
    found = {}
    for name in sorted(dispatcher._dispatch_get_all_op_names()):
        namespace, _, rest = name.partition("::")
        if namespace != "aten":
            continue
        packet, _, overload = rest.partition(".")
        keys = ("CPU", "CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional")
        if any(dispatcher._dispatch_has_kernel_for_dispatch_key(name, key) for key in keys):
            tags = getattr(getattr(torch.ops.aten, packet), overload or "default").tags
            found[name] = "Core ATen" if torch.Tag.core in tags else "Other ATen"
    return found
