"""Softmax with one program for each row and an online normaliser.

Domain: float32 or float16; any rank, dim and strides; empty tensors; fewer than 2**31 elements.
Entries are finite or -inf, and a row of only -inf gives NaN as in PyTorch. First derivatives only.
"""

import torch
import triton
import triton.language as tl
from torch.autograd.function import once_differentiable

MAX_BLOCK = 1024


@triton.jit
def _forward(X, Y, row_stride, col_stride, n, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    X += row * row_stride
    Y += row * n
    top = tl.full((), float("-inf"), tl.float32)
    total = tl.zeros((), tl.float32)
    for start in range(0, n, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        x = tl.load(X + cols * col_stride, mask=cols < n, other=float("-inf")).to(tl.float32)
        new_top = tl.maximum(top, tl.max(x, 0))
        # While every entry so far is -inf, subtracting the maximum would give NaN.
        shift = tl.where(new_top == float("-inf"), 0.0, new_top)
        total = total * tl.exp(top - shift) + tl.sum(tl.exp(x - shift), 0)
        top = new_top
    for start in range(0, n, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        x = tl.load(X + cols * col_stride, mask=cols < n, other=0.0).to(tl.float32)
        tl.store(Y + cols, tl.exp(x - top) / total, mask=cols < n)


@triton.jit
def _backward(Y, DY, DX, n, BLOCK: tl.constexpr):
    base = tl.program_id(0).to(tl.int64) * n
    dot = tl.zeros((BLOCK,), tl.float32)
    for start in range(0, n, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        y = tl.load(Y + base + cols, mask=cols < n, other=0.0).to(tl.float32)
        dy = tl.load(DY + base + cols, mask=cols < n, other=0.0).to(tl.float32)
        dot += y * dy
    inner = tl.sum(dot, 0)
    for start in range(0, n, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        y = tl.load(Y + base + cols, mask=cols < n, other=0.0).to(tl.float32)
        dy = tl.load(DY + base + cols, mask=cols < n, other=0.0).to(tl.float32)
        tl.store(DX + base + cols, y * (dy - inner), mask=cols < n)


def _block(n):
    return min(MAX_BLOCK, triton.next_power_of_2(n))


class _Softmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        y = torch.empty(x.shape, dtype=x.dtype, device=x.device)
        if x.numel():
            n = x.shape[-1]
            rows = x.reshape(-1, n)
            _forward[(len(rows),)](rows, y, rows.stride(0), rows.stride(1), n, _block(n))
        ctx.save_for_backward(y)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx, dy):
        (y,) = ctx.saved_tensors
        dy = dy.contiguous()
        dx = torch.empty_like(y)
        if y.numel():
            n = y.shape[-1]
            _backward[(y.numel() // n,)](y, dy, dx, n, _block(n))
        return dx


def softmax(x, dim=-1):
    """Like torch.softmax."""
    if x.dtype not in (torch.float32, torch.float16):
        raise NotImplementedError(f"softmax takes float32 or float16, not {x.dtype}")
    moved = x.movedim(dim, -1)
    y = _Softmax.apply(torch.atleast_1d(moved)).view(moved.shape)
    return y.movedim(-1, dim).contiguous()
