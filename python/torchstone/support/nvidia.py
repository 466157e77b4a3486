"""Steers a call through one of NVIDIA's libraries, kernels or mechanisms, for the suite `nvidia`."""

import ctypes
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, TypeVar

import msgspec
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from torchstone.catalogue.calls import Call
from torchstone.core import numerics
from torchstone.core.arrays import Array, leaves, map_leaves
from torchstone.device.device import Device

_T = TypeVar("_T")
Setting = Callable[[], AbstractContextManager[object]]


def with_settings(call: Call, *settings: Setting) -> Call:
    """The settings hold on the device alone: a reference that the CPU computes is not subject to them."""

    def steered(*args: Any, **kwargs: Any) -> Any:
        with ExitStack() as stack:
            for setting in settings:
                stack.enter_context(setting())
            return call.function(*args, **kwargs)

    return call.variant("", function=steered)


@contextmanager
def _flag(owner: object, name: str, value: bool) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


@contextmanager
def tf32() -> Iterator[None]:
    with _flag(torch.backends.cuda.matmul, "allow_tf32", True), cudnn("allow_tf32", True):
        yield


@contextmanager
def tf32_bounds() -> Iterator[None]:
    """Inside, the oracles allow for TF32."""
    token = numerics.declared.set(msgspec.structs.replace(numerics.declared.get(), tf32=True))
    try:
        yield
    finally:
        numerics.declared.reset(token)


def cudnn(name: str, value: bool) -> AbstractContextManager[None]:
    return _flag(torch.backends.cudnn, name, value)


@contextmanager
def blas(library: str) -> Iterator[None]:
    before = torch.backends.cuda.preferred_blas_library()
    torch.backends.cuda.preferred_blas_library(library)
    try:
        yield
    finally:
        torch.backends.cuda.preferred_blas_library(before)


def supports_attention(kernel: SDPBackend, call: Call, device: Device, *, backward: bool = False) -> bool:
    """Whether PyTorch offers this kernel on this device for the call, or for all its gradients."""

    def operand(x: Any) -> Any:
        if not isinstance(x, Array):
            return x
        return device.upload(x).requires_grad_(backward and x.dtype.is_floating_point)

    with device.lock, sdpa_kernel(kernel):
        args, kwargs = map_leaves(operand, (call.args, call.kwargs))
        try:
            return torch._fused_sdp_choice(*args, **kwargs) == kernel.value
        except RuntimeError as error:
            if "No available kernel" in str(error) or "No viable backend" in str(error):
                return False
            raise


def capture(step: Callable[[], _T], device: torch.device) -> tuple[_T, Callable[[], None]]:
    """The tensors that a graph of `step` writes to, and a function that replays it."""
    with torch.cuda.device(device):
        graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            step()  # libraries cannot load or choose their kernels during a capture
        torch.cuda.current_stream().wait_stream(side)
        with torch.cuda.graph(graph, stream=side):
            result = step()

    def replay() -> None:
        with torch.cuda.device(device):
            graph.replay()

    return result, replay


def replayed(call: Call) -> Call:
    """The call is captured on zeros, so only a replay that reads its operands anew gives its result."""

    def from_graph(*args: Any, **kwargs: Any) -> Any:
        given = {id(x): x for x in leaves((args, kwargs)) if isinstance(x, torch.Tensor)}
        fixed = {key: torch.zeros_like(x) for key, x in given.items()}
        new_args, new_kwargs = map_leaves(lambda x: fixed.get(id(x), x), (args, kwargs))
        device = next(iter(given.values())).device
        result, replay = capture(lambda: call.function(*new_args, **new_kwargs), device)
        replay()
        for key, x in given.items():
            fixed[key].copy_(x)
        replay()
        return map_leaves(torch.clone, result)

    return call.variant("", function=from_graph)


def jit_kernel(source: str, **scalars: float) -> Callable[..., torch.Tensor]:
    """An elementwise kernel that NVRTC compiles from a C++ template when it is first called."""
    return torch.cuda.jiterator._create_jit_fn(source, **scalars)


def nccl_versions() -> tuple[tuple[int, ...], tuple[int, ...]] | None:
    """That of the header that torch was compiled with, and that of the shared library, if it loaded one."""
    try:
        library = ctypes.CDLL("libnccl.so.2", mode=os.RTLD_NOLOAD)
    except OSError:
        return None
    code = ctypes.c_int()
    library.ncclGetVersion(ctypes.byref(code))
    header: Any = torch.cuda.nccl.version()
    return header[:3], (code.value // 10000, code.value // 100 % 100, code.value % 100)


def cudnn_versions() -> tuple[tuple[int, ...], tuple[int, ...]] | None:
    """That of the header that torch was compiled with, and that of the loaded library."""
    if not torch.backends.cudnn.is_available():
        return None
    return torch._C._cudnn.getCompileVersion(), torch._C._cudnn.getRuntimeVersion()
