"""Log-softmax along one dimension, like torch.log_softmax, with a running maximum over blocks.

Domain: float32 or float16, at least one dimension, any shape and strides, empty tensors included.
Entries are finite or -inf, with a finite one in each line. First derivatives only.
"""

import torch
import triton
import triton.language as tl
from torch.autograd.function import once_differentiable


@triton.jit
def _forward(X, Y, n, inner, s_outer, s_n, s_inner, BN: tl.constexpr, BI: tl.constexpr):
    outer = tl.program_id(0).to(tl.int64)
    lanes = (tl.program_id(1) * BI + tl.arange(0, BI))[None, :].to(tl.int64)
    steps = tl.arange(0, BN)[:, None].to(tl.int64)
    X += outer * s_outer + lanes * s_inner
    Y += outer * n * inner + lanes
    top = tl.full((BI,), float("-inf"), tl.float32)
    total = tl.zeros((BI,), tl.float32)
    for start in range(0, n, BN):
        at = start + steps
        mask = (at < n) & (lanes < inner)
        x = tl.load(X + at * s_n, mask=mask, other=float("-inf")).to(tl.float32)
        new_top = tl.maximum(top, tl.max(x, 0))
        shift = tl.where(new_top == float("-inf"), 0.0, new_top)
        total = total * tl.exp(top - shift) + tl.sum(tl.exp(x - shift[None, :]), 0)
        top = new_top
    log_total = tl.log(total)
    for start in range(0, n, BN):
        at = start + steps
        mask = (at < n) & (lanes < inner)
        x = tl.load(X + at * s_n, mask=mask, other=0.0).to(tl.float32)
        tl.store(Y + at * inner, x - top[None, :] - log_total[None, :], mask=mask)


@triton.jit
def _backward(Y, DY, DX, n, inner, BN: tl.constexpr, BI: tl.constexpr):
    lanes = (tl.program_id(1) * BI + tl.arange(0, BI))[None, :]
    base = tl.program_id(0).to(tl.int64) * n * inner + lanes
    steps = tl.arange(0, BN)[:, None].to(tl.int64)
    acc = tl.zeros((BN, BI), tl.float32)
    for start in range(0, n, BN):
        mask = (start + steps < n) & (lanes < inner)
        acc += tl.load(DY + base + (start + steps) * inner, mask=mask, other=0.0).to(tl.float32)
    total = tl.sum(acc, 0)[None, :]
    for start in range(0, n, BN):
        mask = (start + steps < n) & (lanes < inner)
        at = base + (start + steps) * inner
        y = tl.load(Y + at, mask=mask, other=0.0).to(tl.float32)
        dy = tl.load(DY + at, mask=mask, other=0.0).to(tl.float32)
        tl.store(DX + at, dy - tl.exp(y) * total, mask=mask)


def _plan(outer, n, inner):
    lanes = min(triton.next_power_of_2(inner), 32)
    steps = min(triton.next_power_of_2(n), 2048 // lanes)
    return (outer, triton.cdiv(inner, lanes)), steps, lanes


class _LogSoftmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, dim):
        ctx.sizes = _, n, inner = x.shape[:dim].numel(), x.shape[dim], x.shape[dim + 1 :].numel()
        y = x.new_empty(x.shape)
        if x.numel():
            x = x.reshape(ctx.sizes)
            grid, *tile = _plan(*ctx.sizes)
            _forward[grid](x, y, n, inner, *x.stride(), *tile)
        ctx.save_for_backward(y)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx, dy):
        (y,) = ctx.saved_tensors
        dx = y.new_empty(y.shape)
        if y.numel():
            grid, *tile = _plan(*ctx.sizes)
            _backward[grid](y, dy.contiguous(), dx, *ctx.sizes[1:], *tile)
        return dx, None


def log_softmax(x, dim):
    """Return the logarithm of the softmax of x along dim."""
    if x.dtype not in (torch.float32, torch.float16) or not x.ndim:
        raise NotImplementedError("log_softmax takes float32 or float16 with at least one dimension")
    if not -x.ndim <= dim < x.ndim:
        raise ValueError(f"dim {dim} is out of range")
    return _LogSoftmax.apply(x, dim % x.ndim)
