"""A device `bare` with memory on the host, no fallback, and only the kernels that it is given."""

import torch
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from torchstone.catalogue.aten import overload_named
from torchstone.core.arrays import leaves, map_leaves
from torchstone.device.fallback import with_tensors

_setup_privateuseone_for_python_backend("bare")
aten, library = torch.ops.aten, torch.library.Library("aten", "IMPL")
DEVICE, CPU = torch.device("bare", 0), torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
DTYPES = {torch.float32, torch.float16, torch.int64, torch.bool}
ON_CPU = {
    "convolution_overrideable": aten.convolution.default,
    "convolution_backward_overrideable": lambda grad, x, weight, *rest: aten.convolution_backward(
        grad, x, weight, [grad.shape[1]], *rest
    ),
}


def point(tensor, host):
    """Make a tensor of the device an alias of one on the host."""
    memory = host.untyped_storage()
    storage = tensor.untyped_storage()
    if getattr(storage, "memory", None) is not memory or storage.data_ptr() != memory.data_ptr():
        storage = torch._C._construct_storage_from_data_pointer(memory.data_ptr(), DEVICE, memory.nbytes())
        storage.memory = memory
    geometry = host.storage_offset(), host.shape, host.stride()
    return aten.set_.source_Storage_storage_offset.redispatch(CPU, tensor, storage, *geometry)


def to_device(x):
    if not isinstance(x, torch.Tensor):
        return x
    if x.dtype not in DTYPES:
        raise NotImplementedError(f"there is no {x.dtype} here")
    return point(torch._C._acc.create_empty_tensor((0,), x.dtype), x)


def to_host(x):
    if isinstance(x, torch.device):
        return torch.device("cpu")
    if not isinstance(x, torch.Tensor) or x.is_cpu:
        return x
    memory = x.untyped_storage().memory
    return torch.empty(0, dtype=x.dtype).set_(memory, x.storage_offset(), x.shape, x.stride())


def implement(name, refusing=()):
    """Register the CPU's kernel for an overload, in all dtypes but these."""
    name = name.removeprefix("aten::")
    overload = overload_named(name)

    def kernel(*args, **kwargs):
        given = list(leaves(arguments := (with_tensors(overload, args), kwargs)))
        if refused := [x.dtype for x in given if isinstance(x, torch.Tensor) and x.dtype in refusing]:
            raise RuntimeError(f"\"{name}\" not implemented for '{refused[0]}'")
        hosts = map_leaves(to_host, arguments)
        result = ON_CPU.get(name, overload)(*hosts[0], **hosts[1])
        own = {}
        for x, host in zip(given, leaves(hosts), strict=True):
            if isinstance(x, torch.Tensor) and overload._schema.is_mutable:
                own[id(host)] = x if x is host else point(x, host)
        return map_leaves(lambda x: own[id(x)] if id(x) in own else to_device(x), result)

    library.impl(name, kernel, "PrivateUse1")


def copy_from(source, target, non_blocking=False):
    to_host(target).copy_(to_host(source))
    return target


library.impl("_copy_from", copy_from, "PrivateUse1")
for view in ("as_strided", "view", "_reshape_alias"):
    library.impl(view, lambda *args, view=view: overload_named(view).redispatch(CPU, *args), "PrivateUse1")
for plumbing in ("empty.memory_format", "empty_strided"):
    implement(plumbing)
