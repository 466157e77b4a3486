"""Repeats each ATen call on the CPU in double precision, from the same operands, to find the first wrong one.

It says where to look once something has failed. It decides no outcome, so its bound is a rough one.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from torchstone.core import dtypes
from torchstone.core.arrays import leaves, map_leaves
from torchstone.core.host import with_stock_kernels
from torchstone.device import instruments
from torchstone.device.device import Device

#: So many roundings of the largest element, by the bytes in a real number.
_ROUNDINGS = {1: 2, 2: 4, 4: 128, 8: 4096}
_UNJUDGED = ("empty", "new_empty", "resize", "set_", "_local_scalar_dense", "_efficientzerotensor")


@dataclass(frozen=True)
class Difference:
    #: An overload, such as `aten::add.Tensor`.
    operator: str
    #: Among the calls that compute, from 1.
    position: int
    detail: str

    def __str__(self) -> str:
        return f"the first operator that differs is {self.operator}, call {self.position}: {self.detail}"


def _wide(dtype: torch.dtype) -> torch.dtype:
    return torch.complex128 if dtype.is_complex else torch.float64 if dtype.is_floating_point else dtype


def _on_host(x: Any) -> Any:
    if isinstance(x, torch.Tensor):
        return x.detach().cpu().to(_wide(x.dtype), copy=True, memory_format=torch.contiguous_format)
    return (
        _wide(x) if isinstance(x, torch.dtype) else torch.device("cpu") if isinstance(x, torch.device) else x
    )


def _tensors(tree: Any) -> list[torch.Tensor | None]:
    return [leaf for leaf in leaves(tree) if leaf is None or isinstance(leaf, torch.Tensor)]


def _can_be_read(result: Any) -> bool:
    try:
        for tensor in _tensors(result):
            if tensor is not None and not tensor.is_meta:
                tensor.cpu()
    except Exception:
        return False
    return True


def _largest(tensor: torch.Tensor) -> float:
    return float(tensor.abs().nan_to_num(0, 0, 0).max()) if tensor.numel() else 0


def _how_it_differs(got: torch.Tensor, want: torch.Tensor, floor: float) -> str | None:
    if got.shape != want.shape:
        return f"it has the shape {list(got.shape)}, not {list(want.shape)}"
    found = _on_host(got)
    if not dtypes.is_inexact(got.dtype):
        return None if torch.equal(found, want.to(got.dtype)) else "it has other values"
    want = want.to(got.dtype).to(found.dtype)
    roundings = _ROUNDINGS[dtypes.real_of(got.dtype).itemsize] * dtypes.format_of(got.dtype).eps
    bound = roundings * max(_largest(want), floor)
    if bool(torch.isclose(found, want, 0, bound, equal_nan=True).all()):
        return None
    if not torch.equal(found.isfinite(), want.isfinite()):
        return "it has NaN or an infinity in other places"
    return f"it is off by {_largest(found - want):.3g} where elements reach {_largest(want):.3g}"


class Lockstep(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        #: The overloads that computed, in order.
        self.calls: list[str] = []
        self.difference: Difference | None = None
        self._unreadable: str | None = None

    @property
    def raiser(self) -> str | None:
        """The call behind an error. A lazy or asynchronous device raises at a read, or in a later call."""
        return self._unreadable or (self.calls[-1] if self.calls else None)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func.is_view or func._opname.startswith(_UNJUDGED) or func.namespace != "aten":
            return func(*args, **kwargs)
        self.calls.append(func.name())
        copies = None
        if not self.difference and torch.Tag.nondeterministic_seeded not in func.tags:
            with suppress(Exception):
                copies = map_leaves(_on_host, (args, kwargs))
        result = func(*args, **kwargs)
        if not self._unreadable and not _can_be_read(result):
            self._unreadable = func.name()
        if copies:
            with suppress(Exception):  # the CPU need not have the kernel
                self._compare(func, (args, kwargs), copies, result)
        return result

    def _compare(self, func: Any, given: Any, copies: Any, result: Any) -> None:
        # A sum that cancels is still off by roundings of its terms.
        read = [x for x in _tensors(copies[0]) if x is not None and dtypes.is_inexact(x.dtype)]
        floor = min(map(_largest, read), default=0) / 16
        wanted, copies = with_stock_kernels(lambda: (func(*copies[0], **copies[1]), copies))
        # Later results of a forward kernel are often its own business, such as a workspace.
        count = None if "backward" in func._opname or isinstance(result, list) else 1
        results = zip(_tensors(result)[:count], _tensors(wanted), strict=False)
        operands = zip(_tensors(given), _tensors(copies), strict=True)
        for what, pairs in (("its result", results), ("an operand afterwards", operands)):
            for got, want in pairs:
                if got is not None and want is not None and (how := _how_it_differs(got, want, floor)):
                    self.difference = Difference(func.name(), len(self.calls), what + how.removeprefix("it"))
                    return


def first_difference(function: Callable[[], object], device: Device) -> Difference | None:
    """`function` computes on `device`. If it raises, the calls up to there still count."""
    lockstep = Lockstep()
    if instruments.allowed.get():
        with device.lock, instruments.running(), suppress(Exception), lockstep:
            function()
    return lockstep.difference
