"""Batched matrix product, like torch.bmm: tiled in grouped order, and split along a long depth.

Domain: finite a (B, M, K) and b (B, K, N), both float32 or both float16, with B <= 65535; any size may
be zero; any strides. First derivatives only.
"""

import torch
import triton
import triton.language as tl
from torch.autograd.function import once_differentiable

TILE = 32
DEPTH = 32
GROUP = 4


@triton.jit
def _product(
    A,
    B,
    C,
    m,
    n,
    k,
    a_b,
    a_m,
    a_k,
    b_b,
    b_k,
    b_n,
    SPLITS: tl.constexpr,
    TILE: tl.constexpr,
    DEPTH: tl.constexpr,
    GROUP: tl.constexpr,
):
    pid = tl.program_id(0)
    batch = tl.program_id(1).to(tl.int64)
    in_group = GROUP * tl.cdiv(n, TILE)
    first = pid // in_group * GROUP
    height = tl.minimum(tl.cdiv(m, TILE) - first, GROUP)
    rows = ((first + pid % in_group % height) * TILE + tl.arange(0, TILE))[:, None].to(tl.int64)
    cols = (pid % in_group // height * TILE + tl.arange(0, TILE))[None, :].to(tl.int64)
    A += batch * a_b + rows * a_m
    B += batch * b_b + cols * b_n
    share = tl.cdiv(tl.cdiv(k, DEPTH), SPLITS) * DEPTH
    begin = tl.program_id(2) * share
    end = tl.minimum(begin + share, k)
    acc = tl.zeros((TILE, TILE), tl.float32)
    for start in range(begin, end, DEPTH):
        at = (start + tl.arange(0, DEPTH)).to(tl.int64)
        a = tl.load(A + at[None, :] * a_k, mask=(rows < m) & (at[None, :] < k), other=0.0)
        b = tl.load(B + at[:, None] * b_k, mask=(cols < n) & (at[:, None] < k), other=0.0)
        acc += tl.dot(a, b, input_precision="ieee")
    C += (batch * m + rows) * n + cols
    inside = (rows < m) & (cols < n)
    if SPLITS == 1:
        tl.store(C, acc, mask=inside)
    else:
        tl.atomic_add(C, acc, mask=inside)


def _multiply(a, b):
    (batch, m, k), n = a.shape, b.shape[2]
    shape = batch, m, n
    tiles = triton.cdiv(m, TILE) * triton.cdiv(n, TILE)
    splits = 4 if k >= 512 and batch * tiles < 64 else 1
    c = a.new_zeros(shape, dtype=torch.float32) if splits > 1 else a.new_empty(shape)
    if c.numel():
        strides = *a.stride(), *b.stride()
        _product[tiles, batch, splits](a, b, c, m, n, k, *strides, splits, TILE, DEPTH, GROUP)
    return c.to(a.dtype)


class _Bmm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, a, b):
        ctx.save_for_backward(a, b)
        return _multiply(a, b)

    @staticmethod
    @once_differentiable
    def backward(ctx, dc):
        a, b = ctx.saved_tensors
        da = _multiply(dc, b.mT) if ctx.needs_input_grad[0] else None
        db = _multiply(a.mT, dc) if ctx.needs_input_grad[1] else None
        return da, db


def bmm(a, b):
    """Multiply each matrix of a by the matching one of b."""
    if a.dtype not in (torch.float32, torch.float16) or b.dtype != a.dtype:
        raise NotImplementedError("bmm takes tensors that are both float32 or both float16")
    if a.ndim != 3 or b.ndim != 3 or b.shape[:2] != (a.shape[0], a.shape[2]):
        raise ValueError("a must be (B, M, K) and b (B, K, N)")
    if a.shape[0] > 65535:
        raise NotImplementedError("bmm takes at most 65535 matrices")
    return _Bmm.apply(a, b)
