"""Sees which operators a compiled function hands back to PyTorch's eager kernels."""

import re
from collections.abc import Callable
from functools import cache

import torch

#: These allocate, copy or ask, as the glue around any compiled function does.
_GLUE = re.compile(
    r"(new_)?empty.*|_?to(_copy)?|copy_?|clone|contiguous|item|_local_scalar_dense|lift_fresh(_copy)?"
    r"|set_|resize_|is_.*|sym_.*|_assert.*|_unsafe_view|result_type"
)


@cache
def _computes(name: str) -> bool:
    packet = getattr(torch.ops.aten, name.removeprefix("aten::"), None)
    if packet is None or _GLUE.fullmatch(name.removeprefix("aten::")):
        return False
    return not any(getattr(packet, overload).is_view for overload in packet.overloads())


def kernels_of(function: Callable[[], object], *, nested: bool = False) -> set[str]:
    """The ATen operators that it computes with; if `nested`, also those that these call.

    The profiler sees them without changing how they are dispatched, which would switch Dynamo off.
    """
    with torch.autograd.profiler.profile() as profile:
        function()
    found = set()
    for event in profile.function_events:
        parent = event.cpu_parent
        while parent and not parent.name.startswith("aten::"):
            parent = parent.cpu_parent
        if event.name.startswith("aten::") and (nested or not parent) and _computes(event.name):
            found.add(event.name)
    return found
