"""CUDA's older dropout, whose mask is of bytes, and its backward. No public operator calls them."""

import torch
from torch import Tensor

from torchstone.sim.kernels import kernel


@kernel("_masked_scale")
def _masked_scale(x: Tensor, mask: Tensor, scale: float) -> Tensor:
    return (x.to(torch.promote_types(x.dtype, torch.float32)) * mask * scale).to(x.dtype)


@kernel("_fused_dropout")
def _fused_dropout(x: Tensor, p: float, generator: torch.Generator | None = None) -> tuple[Tensor, Tensor]:
    """`p` is the probability of keeping an element."""
    mask = torch.empty_like(x, dtype=torch.uint8).bernoulli_(p, generator=generator)
    return _masked_scale(x, mask, 1 / p), mask
