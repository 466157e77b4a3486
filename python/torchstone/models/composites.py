"""Takes apart the composite operators that reach a dispatch mode whole, as all do under `inference_mode`."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import torch
from torch._C import DispatchKey
from torch._ops import OpOverload
from torch.overrides import enable_reentrant_dispatch

#: PyTorch turns these off around a dispatch mode, and the parts of a composite need them.
_NEEDED = [
    key
    for name, key in DispatchKey.__members__.items()
    if name.startswith("Autocast")
    or name in ("ADInplaceOrView", "Conjugate", "Negative", "ZeroTensor", "PythonTLSSnapshot")
]


def _has_kernel(op: OpOverload, key: str) -> bool:
    return torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key)


@cache
def is_composite(op: OpOverload, device: str) -> bool:
    """Whether this device's backend gets only the parts of the operator."""
    if not torch._C._dispatch_has_kernel(op.name()):
        return False
    kernels = (torch._C._dispatch_key_for_device(device), "CompositeExplicitAutograd")
    return _has_kernel(op, "CompositeImplicitAutograd") and not any(_has_kernel(op, key) for key in kernels)


@cache
def _still_to_apply(op: OpOverload) -> list[DispatchKey]:
    """A kernel that the operator itself has for a key, such as autocast's, has done that key's work."""
    is_fallthrough = torch._C._dispatch_kernel_for_dispatch_key_is_fallthrough
    return [key for key in _NEEDED if not _has_kernel(op, key.name) or is_fallthrough(op.name(), key)]


def call_parts(op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """From within `__torch_dispatch__`, runs a composite's kernel as it would run without the mode."""
    included, excluded = (
        torch._C._dispatch_tls_local_include_set(),
        torch._C._dispatch_tls_local_exclude_set(),
    )
    with enable_reentrant_dispatch():
        for key in _still_to_apply(op):
            if not torch._C._dispatch_tls_is_dispatch_key_excluded(key):
                excluded = excluded.remove(key)
        with torch._C._ForceDispatchKeyGuard(included, excluded):
            return op._op_dk(DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
