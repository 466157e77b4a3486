"""Products with a wider result, as CUDA and XPU have them, and the backward of `linear`, as MPS has."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from torchstone.sim.kernels import kernel


def _widened(product: Callable[..., Tensor], *args: Any, out: Tensor | None = None, **scalars: Any) -> Tensor:
    *operands, out_dtype = args
    if out_dtype not in (operands[-1].dtype, torch.float32):
        raise RuntimeError("out_dtype must be that of the factors, or float32")
    result = product(*(x.float() for x in operands), **scalars)
    return result.to(out_dtype) if out is None else out.copy_(result)


for _name in ("mm", "addmm", "bmm", "baddbmm"):
    for _overload in ("dtype", "dtype_out"):
        kernel(f"{_name}.{_overload}")(partial(_widened, getattr(torch, _name)))


@kernel("linear_backward")
def _linear_backward(
    x: Tensor, grad: Tensor, weight: Tensor, mask: Sequence[bool]
) -> tuple[Tensor | None, ...]:
    rows, incoming = (z.float().reshape(-1, z.shape[-1]) for z in (x, grad))
    results = (incoming @ weight.float()).reshape(x.shape), incoming.T @ rows, incoming.sum(0)
    return tuple(z.to(grad.dtype) if is_wanted else None for z, is_wanted in zip(results, mask, strict=True))
