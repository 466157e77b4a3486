"""Tensors that PyTorch takes for the device's, and whose values are on the CPU. They may have any dtype."""

from typing import Any

import torch

_C: Any = torch._C
#: No memory stands behind it, so a phantom can be given any shape later.
_STORAGE_BYTES = 2**60


class Phantom(torch.Tensor):
    """Only a dispatch mode can compute with it."""

    host: torch.Tensor

    __torch_function__ = _C._disabled_torch_function_impl

    @staticmethod
    def of(host: torch.Tensor, device: torch.device) -> "Phantom":
        if host.layout is not torch.strided or host.is_nested or host.is_quantized:
            raise TypeError("only a dense tensor can have a phantom")
        if host._is_zerotensor():  # it has no memory
            host = torch.zeros(host.shape, dtype=host.dtype)
        phantom = Phantom._make_wrapper_subclass(
            Phantom,
            host.shape,
            host.stride(),
            host.storage_offset(),
            dtype=host.dtype,
            device=device,
            storage_size=_STORAGE_BYTES,
        )
        phantom.host = host
        if host.is_conj() or host.is_neg():
            _C._set_conj(phantom, host.is_conj())
            _C._set_neg(phantom, host.is_neg())
        return phantom

    def follow_host(self) -> None:
        """Take the shape and strides that a call has given to the values."""
        host = self.host
        geometry = host.shape, host.stride(), host.storage_offset()
        if geometry != (self.shape, self.stride(), self.storage_offset()):
            key = _C.DispatchKey.CompositeExplicitAutogradNonFunctional
            torch.ops.aten.as_strided_.default._op_dk(key, self, *geometry)

    def tolist(self) -> Any:
        return self.host.tolist()

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        raise RuntimeError("a phantom was used after its rehearsal")


def on_host(x: Any) -> Any:
    """An argument of a call on phantoms, as the CPU's kernel takes it."""
    if isinstance(x, Phantom):
        return x.host
    return torch.device("cpu") if isinstance(x, torch.device) else x
