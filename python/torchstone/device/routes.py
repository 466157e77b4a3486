"""Where the dispatcher sends an overload on a type of device."""

from enum import Enum, auto
from functools import cache
from typing import Any

import torch

_C: Any = torch._C
#: In the dispatcher's order of preference.
_COMPOSITES = (
    "CompositeExplicitAutogradNonFunctional",
    "CompositeExplicitAutograd",
    "CompositeImplicitAutograd",
)
#: Like views, their composites work on a tensor's memory or metadata without asking the dispatcher.
_DIRECT = frozenset({"copy_", "_to_copy", "_unsafe_view", "_lazy_clone", "lift_fresh", "detach_"})
#: These composites add a mask or a bias with `add_`, but with `add` while any dispatch mode looks on.
ADDING_IN_PLACE = frozenset({"scaled_dot_product_attention", "linear"})


class Route(Enum):
    #: The backend has registered a kernel for it.
    OWN = auto()
    #: PyTorch makes it of other operators, or wraps the `out=` kernel of its structured group.
    COMPOSITE = auto()
    #: The backend's fallback has it, or a composite that cannot be watched. Only a trial shows more.
    OPAQUE = auto()
    NONE = auto()


def route_of(overload: Any, device_type: str) -> tuple[Route, Any]:
    """With the kernel's dispatch key, for `OWN` and `COMPOSITE`. A backend may register one at any time."""
    own = _key_of(device_type)
    if _C._dispatch_has_kernel_for_dispatch_key(overload.name(), own):
        return Route.OWN, own
    if key := composite_key(overload):
        return (Route.OPAQUE, None) if is_direct(overload) else (Route.COMPOSITE, key)
    return Route.OPAQUE if _C._dispatch_has_backend_fallback(own) else Route.NONE, None


@cache
def _key_of(device_type: str) -> Any:
    return getattr(_C.DispatchKey, _C._dispatch_key_for_device(device_type))


@cache
def composite_key(overload: Any) -> Any:
    """That of PyTorch's kernel for every device, if it has one."""
    keys = (getattr(_C.DispatchKey, key) for key in _COMPOSITES)
    return next((x for x in keys if _C._dispatch_has_kernel_for_dispatch_key(overload.name(), x)), None)


@cache
def is_direct(overload: Any) -> bool:
    return overload.is_view or overload._opname in _DIRECT or torch.Tag.inplace_view in overload.tags
