"""A linear layer on a tiled matrix product with the bias added in its epilogue.

Domain: x (..., K), weight (N, K) and an optional bias (N,), finite, all float32 or all float16; any
strides, with offsets below 2**31; empty tensors. First derivatives only.
"""

import math

import torch
import triton
import triton.language as tl
from torch.autograd.function import once_differentiable


@triton.jit
def _product(A, B, BIAS, C, sa, sb, m, n, k, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    rows = (tl.program_id(0) * BM + tl.arange(0, BM))[:, None]
    cols = (tl.program_id(1) * BN + tl.arange(0, BN))[None, :]
    depth = tl.arange(0, BK)
    a_at = A + rows * sa[0] + depth[None, :] * sa[1]
    b_at = B + depth[:, None] * sb[0] + cols * sb[1]
    acc = tl.zeros((BM, BN), tl.float32)
    for step in range(tl.cdiv(k, BK)):
        inside = depth < k - step * BK
        a = tl.load(a_at, mask=(rows < m) & inside[None, :], other=0.0)
        b = tl.load(b_at, mask=inside[:, None] & (cols < n), other=0.0)
        acc += tl.dot(a, b, input_precision="ieee")
        a_at += BK * sa[1]
        b_at += BK * sb[0]
    if BIAS is not None:
        acc += tl.load(BIAS + cols, mask=cols < n, other=0.0).to(tl.float32)
    tl.store(C + rows * n + cols, acc, mask=(rows < m) & (cols < n))


@triton.jit
def _column_sums(DY, DB, strides, m, n, BM: tl.constexpr, BN: tl.constexpr):
    at = tl.program_id(0) * BN + tl.arange(0, BN)
    total = tl.zeros((BN,), tl.float32)
    for start in range(0, m, BM):
        lines = (start + tl.arange(0, BM))[:, None]
        mask = (lines < m) & (at[None, :] < n)
        dy = tl.load(DY + lines * strides[0] + at[None, :] * strides[1], mask=mask, other=0.0)
        total += tl.sum(dy.to(tl.float32), 0)
    tl.store(DB + at, total, mask=at < n)


def _matmul(a, b, bias=None):
    (m, k), n = a.shape, b.shape[1]
    c = a.new_empty((m, n))
    # Decoding has few rows, so it gets short, wide tiles.
    bm, bn, bk = (16, 128, 64) if m <= 16 else (64, 64, 32)
    if c.numel():
        grid = (triton.cdiv(m, bm), triton.cdiv(n, bn))
        _product[grid](a, b, bias, c, a.stride(), b.stride(), m, n, k, bm, bn, bk)
    return c


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, bias):
        ctx.save_for_backward(x, weight)
        return _matmul(x, weight.t(), bias)

    @staticmethod
    @once_differentiable
    def backward(ctx, dy):
        x, weight = ctx.saved_tensors
        m, n = dy.shape
        dx = _matmul(dy, weight) if ctx.needs_input_grad[0] else None
        dw = _matmul(dy.t(), x) if ctx.needs_input_grad[1] else None
        db = None
        if ctx.needs_input_grad[2]:
            db = dy.new_empty(n)
            if n:
                _column_sums[(triton.cdiv(n, 64),)](dy, db, dy.stride(), m, n, 32, 64)
        return dx, dw, db


def linear(x, weight, bias=None):
    """Like torch.nn.functional.linear."""
    others = [t for t in (weight, bias) if t is not None]
    if x.dtype not in (torch.float32, torch.float16) or any(t.dtype != x.dtype for t in others):
        raise NotImplementedError("linear takes tensors that are all float32 or all float16")
    if weight.ndim != 2 or (bias is not None and bias.shape != weight.shape[:1]):
        raise NotImplementedError("linear takes a 2-D weight and one bias for each of its rows")
    n, k = weight.shape
    if x.shape[-1:] != (k,):
        raise ValueError("x and weight must agree in their last dimension")
    rows = x.reshape(math.prod(x.shape[:-1]), k)
    if bias is not None:
        bias = bias.contiguous()
    return _Linear.apply(rows, weight, bias).view(*x.shape[:-1], n)
