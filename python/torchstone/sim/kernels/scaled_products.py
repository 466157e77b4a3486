"""Products of 8-bit matrices in groups, and with a scale for each block."""

import warnings
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from torchstone.sim.kernels import kernel

#: Members of PyTorch's `ScalingType`.
_MX, _LINES, _SQUARES = 3, 4, 5
_overrides = torch.library.Library("aten", "IMPL")


@kernel("_scaled_grouped_mm")
def _grouped(
    a: Tensor, b: Tensor, scale_a: Tensor, scale_b: Tensor, offs: Tensor | None = None, *_: Any
) -> Tensor:
    a, b = a.float(), b.float()
    if offs is None:
        return (a @ b * scale_a[:, :, None] * scale_b[:, None]).bfloat16()
    m, n = a.shape[-2], b.shape[-1]
    result = a.new_empty((len(offs), m, n) if a.ndim == b.ndim else (m, n), dtype=torch.bfloat16)
    for group, ends in enumerate(pairwise([0, *offs.tolist()])):
        cut = slice(*ends)
        if b.ndim == 3:
            result[cut] = a[cut] @ b[group] * scale_a[cut, None] * scale_b[group]
        elif a.ndim == 3:
            result[:, cut] = a[group] @ b[:, cut] * scale_a[group, :, None] * scale_b[cut]
        else:
            result[group] = a[:, cut] @ b[cut] * scale_a.view(-1, m, 1)[group] * scale_b.view(-1, n)[group]
    return result


@kernel("_scaled_grouped_mm_v2")
def _grouped_v2(a: Tensor, b: Tensor, *args: Any) -> Tensor:
    (scale_a,), _, _, (scale_b,), _, _, *others = args
    return _grouped(a, b, scale_a, scale_b, *others[:1])


def _beside_the_cpus(name: str) -> Callable[[Callable[..., Tensor | None]], None]:
    """Registers a kernel for calls that the CPU's refuses. It returns None to leave a call to that one."""

    def register(function: Callable[..., Tensor | None]) -> None:
        dispatcher: Any = torch._C
        full = f"aten::{name}"
        if not (
            dispatcher._dispatch_has_kernel(full)
            and dispatcher._dispatch_has_kernel_for_dispatch_key(full, "CPU")
        ):
            return
        original: Any = torch.library.get_kernel(full, "CPU")

        def either(keys: Any, *args: Any) -> Any:
            result = function(*args)
            return original.call_boxed(keys, *args) if result is None else result

        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that a kernel is overridden
            _overrides.impl(name, either, "CPU", with_keyset=True)

    return register


def _scaled(x: Tensor, scales: Tensor) -> Tensor:
    for dim in (0, 1):
        scales = scales.repeat_interleave(x.shape[dim] // scales.shape[dim], dim)
    return x.float() * scales


def _has_blocks(x: Tensor, scales: Tensor) -> bool:
    if x.ndim != 2 or scales.ndim != 2:
        return False
    return x.shape[1] == 128 * scales.shape[1] and len(x) in (len(scales), 128 * len(scales))


@_beside_the_cpus("_scaled_mm")
def _blockwise(
    a: Tensor,
    b: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    bias: Any = None,
    scale: Any = None,
    dtype: Any = None,
    *_: Any,
) -> Tensor | None:
    if bias is not None or scale is not None or scale_a.ndim != 2 or scale_a.shape[1] < 2:
        return None
    if not (_has_blocks(a, scale_a) and _has_blocks(b.t(), scale_b.t())):
        return None
    return (_scaled(a, scale_a) @ _scaled(b, scale_b)).to(dtype or a.dtype)


def _by_line(x: Tensor, scales: Tensor, recipe: int) -> Tensor:
    if recipe != _MX:
        return _scaled(x, scales if recipe == _LINES else scales[: x.shape[1] // 128].T)
    tiles = scales.float().reshape(-(-len(x) // 128), -1, 32, 4, 4)
    return _scaled(x, tiles.permute(0, 3, 2, 1, 4).flatten(0, 2).flatten(1)[: len(x), : x.shape[1] // 32])


@_beside_the_cpus("_scaled_mm_v2")
def _blockwise_v2(a: Tensor, b: Tensor, *args: Any) -> Tensor | None:
    scale_a, recipe_a, _, scale_b, recipe_b, _, bias, dtype, *_ = args
    if bias is not None or not {*recipe_a, *recipe_b} <= {_MX, _LINES, _SQUARES}:
        return None
    return (_by_line(a, scale_a[0], recipe_a[0]) @ _by_line(b.T, scale_b[0], recipe_b[0]).T).to(
        dtype or a.dtype
    )
