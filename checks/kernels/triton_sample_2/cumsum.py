"""Cumulative sum: each program scans a tile of lines block by block, carrying their totals.

Domain: float32 or float16, infinities and NaN included; any rank, dim and strides; scalars and empty
tensors; fewer than 2**31 elements. The result has the input's dtype. First derivatives only.
"""

import math

import torch
import triton
import triton.language as tl
from torch.autograd.function import once_differentiable

TILE = 1024
MAX_LINES = 16


@triton.jit
def _scan(X, Y, n, inner, REVERSE: tl.constexpr, BLOCK: tl.constexpr, LINES: tl.constexpr):
    lines = (tl.program_id(1) * LINES + tl.arange(0, LINES))[None, :]
    base = tl.program_id(0) * n * inner + lines
    carry = tl.zeros((LINES,), tl.float32)
    for start in range(0, n, BLOCK):
        steps = (start + tl.arange(0, BLOCK))[:, None]
        mask = (steps < n) & (lines < inner)
        if REVERSE:
            steps = n - 1 - steps
        x = tl.load(X + base + steps * inner, mask=mask, other=0.0).to(tl.float32)
        y = tl.cumsum(x, 0) + carry[None, :]
        tl.store(Y + base + steps * inner, y, mask=mask)
        carry += tl.sum(x, 0)


def _launch(x, dim, reverse):
    x = x.contiguous()
    y = x.new_empty(x.shape)
    if x.numel():
        shape = x.shape or (1,)
        outer, n, inner = math.prod(shape[:dim]), shape[dim], math.prod(shape[dim + 1 :])
        lines = min(MAX_LINES, triton.next_power_of_2(inner))
        block = min(TILE // lines, triton.next_power_of_2(n))
        _scan[(outer, triton.cdiv(inner, lines))](x, y, n, inner, reverse, block, lines)
    return y


class _Cumsum(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, dim):
        ctx.dim = dim
        return _launch(x, dim, False)

    @staticmethod
    @once_differentiable
    def backward(ctx, dy):
        return _launch(dy, ctx.dim, True), None


def cumsum(x, dim):
    """Like torch.cumsum."""
    if x.dtype not in (torch.float32, torch.float16) or x.numel() >= 2**31:
        raise NotImplementedError("cumsum takes fewer than 2**31 float32 or float16 elements")
    rank = max(x.ndim, 1)
    if not -rank <= dim < rank:
        raise ValueError(f"dim {dim} is out of range")
    return _Cumsum.apply(x, dim % rank)
