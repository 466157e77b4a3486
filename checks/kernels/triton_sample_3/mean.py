"""Mean along one dimension, like torch.mean(x, dim, keepdim): partial sums, then their sum.

Domain: float32 or float16 with at least one dimension; dim is one integer; any shape, strides and
values whose sums fit float32. The mean of no elements is NaN. First derivatives only.
"""

import torch
import triton
import triton.language as tl
from torch.autograd.function import once_differentiable

MAX_PARTS = 16


@triton.jit
def _partial(X, P, lines, n, inner, share, s_outer, s_n, s_inner, BL: tl.constexpr, BN: tl.constexpr):
    line = tl.program_id(0).to(tl.int64) * BL + tl.arange(0, BL)
    part = tl.program_id(1).to(tl.int64)
    live = line < lines
    X += (line // inner * s_outer + line % inner * s_inner)[:, None]
    begin = part * share
    end = tl.minimum(begin + share, n)
    acc = tl.zeros((BL, BN), tl.float32)
    for start in range(begin, end, BN):
        at = (start + tl.arange(0, BN))[None, :].to(tl.int64)
        acc += tl.load(X + at * s_n, mask=live[:, None] & (at < end), other=0.0).to(tl.float32)
    tl.store(P + part * lines + line, tl.sum(acc, 1), mask=live)


@triton.jit
def _finish(P, Y, lines, n, parts, BL: tl.constexpr, BP: tl.constexpr):
    line = tl.program_id(0).to(tl.int64) * BL + tl.arange(0, BL)
    part = tl.arange(0, BP)[:, None].to(tl.int64)
    mask = (part < parts) & (line[None, :] < lines)
    sums = tl.load(P + part * lines + line[None, :], mask=mask, other=0.0).to(tl.float32)
    tl.store(Y + line, tl.sum(sums, 0) / n, mask=line < lines)


@triton.jit
def _spread(DY, DX, count, n, inner, BLOCK: tl.constexpr):
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    line = at // inner // n * inner + at % inner
    dy = tl.load(DY + line, mask=at < count, other=0.0).to(tl.float32)
    tl.store(DX + at, dy / n, mask=at < count)


class _Mean(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, dim, keepdim):
        before, n, after = x.shape[:dim], x.shape[dim], x.shape[dim + 1 :]
        inner = after.numel()
        lines = before.numel() * inner
        ctx.shape, ctx.sizes = x.shape, (n, inner)
        y = x.new_empty((*before, 1, *after) if keepdim else (*before, *after))
        if not x.numel():
            return y.fill_(float("nan"))
        x = x.reshape(-1, n, inner)
        parts = min(triton.cdiv(n, 1024), MAX_PARTS)
        share = triton.cdiv(n, parts)
        sums = x.new_empty((parts, lines), dtype=torch.float32)
        height = 32 if inner > 1 else 8
        blocks = triton.cdiv(lines, height)
        _partial[blocks, parts](x, sums, lines, n, inner, share, *x.stride(), height, 2048 // height)
        _finish[(blocks,)](sums, y, lines, n, parts, height, triton.next_power_of_2(parts))
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx, dy):
        dx = dy.new_empty(ctx.shape)
        if count := dx.numel():
            _spread[(triton.cdiv(count, 2048),)](dy.contiguous(), dx, count, *ctx.sizes, 2048)
        return dx, None, None


def mean(x, dim, keepdim=False):
    """Return the mean of x along dim."""
    if x.dtype not in (torch.float32, torch.float16) or not x.ndim or not isinstance(dim, int):
        raise NotImplementedError("mean reduces one dimension of a float32 or float16 tensor")
    if not -x.ndim <= dim < x.ndim:
        raise ValueError(f"dim {dim} is out of range")
    return _Mean.apply(x, dim % x.ndim, keepdim)
