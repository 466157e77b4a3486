"""The ways in which a kernel is called. Scripts hold copies of these, so they use no Torchstone."""

import mmap
import tempfile
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only


def floats_in(tree: Any) -> list[torch.Tensor]:
    found = {id(x): x for x in tree_leaves(tree) if isinstance(x, torch.Tensor)}
    return [x for x in found.values() if x.is_floating_point() or x.is_complex()]


def overwrite(tensor: torch.Tensor, values: torch.Tensor) -> None:
    if 0 not in tensor.stride():
        tensor.detach().copy_(values)


def after_other_data(kernel: Any) -> Any:
    """Calls the kernel on other values at the same addresses first."""

    def call(*args: Any, **kwargs: Any) -> Any:
        saved = [(x, x.detach().clone()) for x in floats_in((args, kwargs))]
        for x, values in saved:
            overwrite(x, values * 0.5)
        kernel(*args, **kwargs)
        for x, values in saved:
            overwrite(x, values)
        return kernel(*args, **kwargs)

    return call


def after_other_scalars(kernel: Any) -> Any:
    """Calls the kernel with other floats as arguments first."""

    def call(*args: Any, **kwargs: Any) -> Any:
        other_args, other_kwargs = tree_map_only(float, lambda x: x * 0.5, (args, kwargs))
        kernel(*other_args, **other_kwargs)
        return kernel(*args, **kwargs)

    return call


def before_other_data(kernel: Any) -> Any:
    """Calls the kernel on other tensors afterwards, which must not spoil the first result."""

    def call(*args: Any, **kwargs: Any) -> Any:
        others = {id(x): x * 0.5 for x in floats_in((args, kwargs))}
        other_args, other_kwargs = tree_map_only(torch.Tensor, lambda x: others.get(id(x), x), (args, kwargs))
        result = kernel(*args, **kwargs)
        kernel(*other_args, **other_kwargs)
        return result

    return call


def far_apart(kernel: Any) -> Any:
    """Calls the kernel on views whose rows span over 2^31 elements. An offset that wraps finds zeros."""

    def call(*args: Any, **kwargs: Any) -> Any:
        first = floats_in((args, kwargs))[0]
        size = (2**32 + 2**26) * first.element_size()
        if first.is_cpu:  # only the pages that are touched take memory
            with tempfile.TemporaryFile() as file:
                file.truncate(size)
                storage = torch.frombuffer(
                    mmap.mmap(file.fileno(), size), dtype=torch.uint8
                ).untyped_storage()
        else:
            storage = torch.zeros(size, dtype=torch.uint8, device=first.device).untyped_storage()
        moved, offset = {}, 2**31
        for x in floats_in((args, kwargs)):
            if x.dtype == first.dtype and (dims := [d for d in range(x.ndim - 1) if x.shape[d] > 2]):
                strides = list(x.contiguous().stride())
                strides[dims[0]] = (2**25 // (x.shape[dims[0]] - 1) + 1) * 64
                moved[id(x)] = x.new_empty(0).set_(storage, offset, x.shape, strides).copy_(x)
                offset += (x.numel() // 64 + 1) * 64
        args, kwargs = tree_map_only(torch.Tensor, lambda x: moved.get(id(x), x), (args, kwargs))
        return kernel(*args, **kwargs)

    return call


def sparing_inputs(kernel: Any) -> Any:
    """For a kernel that may work in place: its inputs get their values back."""

    def call(*args: Any, **kwargs: Any) -> Any:
        saved = [(x, x.detach().clone()) for x in floats_in((args, kwargs))]
        if any(x.requires_grad for x, _ in saved):  # autograd lets nothing write to a leaf
            args, kwargs = tree_map_only(torch.Tensor, torch.clone, (args, kwargs))
            return kernel(*args, **kwargs)
        result = tree_map_only(torch.Tensor, torch.clone, kernel(*args, **kwargs))
        for x, values in saved:
            overwrite(x, values)
        return result

    return call


def gradients_of(outputs: Any, inputs: Any, incoming: Any, in_place: bool, spoiled: Any = None) -> Any:
    """For a kernel that may work in place, the incoming gradients get their values back.

    No kernel may overwrite an output, which the caller still has. That fails here, or is listed in `spoiled`.
    """
    before = [y.detach().cpu().clone() for y in outputs]
    saved = [(x, x.clone()) for x in incoming] if in_place else []
    pairs = [(y, seed) for y, seed in zip(outputs, incoming, strict=True) if y.requires_grad]
    found = torch.autograd.grad([y for y, _ in pairs], inputs, [x for _, x in pairs], materialize_grads=True)
    gradients = tuple(x.clone() for x in found)
    for x, values in saved:
        overwrite(x, values)
    for y, values in zip(outputs, before, strict=True):
        if not torch.allclose(y.detach().cpu(), values, rtol=0, atol=0, equal_nan=True):
            message = f"the backward pass overwrote the forward pass's result, of shape {list(y.shape)}"
            assert spoiled is not None, message
            spoiled.append(message)
    return gradients


def guard_bytes(tensor: torch.Tensor) -> int:
    row = tensor.shape[-1] if tensor.ndim else 1
    return min(max(128 * row, 2**14), 2**20) * tensor.element_size()


class GuardedAllocations(TorchDispatchMode):
    """Puts NaN behind the inputs and guard bytes behind new tensors. `empty` gives huge numbers or NaN."""

    def __init__(self, *inputs: torch.Tensor) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.guards: list[tuple[torch.Tensor, torch.Size, torch.Tensor, int]] = []
        for x in inputs:
            storage = x.untyped_storage()
            if x.is_floating_point() and storage.resizable():
                size = storage.nbytes()
                storage.resize_(size + guard_bytes(x))
                memory = torch.empty(0, dtype=torch.uint8, device=x.device).set_(storage)
                self.guards.append((x, x.shape, memory[size:].fill_(0xFF), 0xFF))

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Otherwise a compiled kernel would silently run uncompiled."""
        return True

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        made = func(*args, **kwargs)
        kind = func.name().removeprefix("aten::").removeprefix("new_").partition(".")[0].partition("_")[0]
        if kind not in ("empty", "zeros") or func._schema.is_mutable or type(made) is not torch.Tensor:
            return made
        if made.layout is not torch.strided or made.is_meta or not made.numel() or kwargs.get("pin_memory"):
            return made
        size = made.untyped_storage().nbytes()
        memory = torch.full((size + guard_bytes(made),), 0x7F, dtype=torch.uint8, device=made.device)
        if kind == "zeros":
            memory[:size] = 0
        made.set_(memory.untyped_storage(), 0, made.shape, made.stride())
        self.guards.append((made, made.shape, memory[size:], 0x7F))
        return made

    def overrun(self) -> str:
        """Says what was written past the end of a tensor, if anything was."""
        for tensor, shape, guard, byte in self.guards:
            if tensor.shape == shape and (count := int((guard.cpu().numpy() != byte).sum())):
                return f"{count} bytes were written past the end of a tensor of shape {list(shape)}"
        return ""
