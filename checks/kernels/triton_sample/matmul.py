"""Tiled matrix product with grouped tile order and a float32 accumulator.

Domain: two 2-D tensors, both float32 or both float16; any strides; any sizes, zero included, with
offsets below 2**31. Differentiable in both arguments.
"""

import torch
import triton
import triton.language as tl

TILE = 64
DEPTH = 32
GROUP = 4


@triton.jit
def _product(A, B, C, m, n, k, sam, sak, sbk, sbn, T: tl.constexpr, D: tl.constexpr, G: tl.constexpr):
    pid = tl.program_id(0)
    band = G * tl.cdiv(n, T)
    first = pid // band * G
    height = tl.minimum(tl.cdiv(m, T) - first, G)
    rows = ((first + pid % band % height) * T + tl.arange(0, T))[:, None]
    cols = (pid % band // height * T + tl.arange(0, T))[None, :]
    acc = tl.zeros((T, T), tl.float32)
    for step in range(tl.cdiv(k, D)):
        ks = step * D + tl.arange(0, D)
        a = tl.load(A + rows * sam + ks[None, :] * sak, mask=(rows < m) & (ks[None, :] < k), other=0.0)
        b = tl.load(B + ks[:, None] * sbk + cols * sbn, mask=(ks[:, None] < k) & (cols < n), other=0.0)
        acc += tl.dot(a, b, input_precision="ieee")
    tl.store(C + rows * n + cols, acc, mask=(rows < m) & (cols < n))


def _launch(a, b):
    (m, k), n = a.shape, b.shape[1]
    c = a.new_empty((m, n))
    if c.numel():
        grid = (triton.cdiv(m, TILE) * triton.cdiv(n, TILE),)
        _product[grid](a, b, c, m, n, k, *a.stride(), *b.stride(), TILE, DEPTH, GROUP)
    return c


class _Matmul(torch.autograd.Function):
    @staticmethod
    def forward(ctx, a, b):
        ctx.save_for_backward(a, b)
        return _launch(a, b)

    @staticmethod
    def backward(ctx, dc):
        a, b = ctx.saved_tensors
        da = matmul(dc, b.t()) if ctx.needs_input_grad[0] else None
        db = matmul(a.t(), dc) if ctx.needs_input_grad[1] else None
        return da, db


def matmul(a, b):
    """Like torch.mm."""
    if a.dtype not in (torch.float32, torch.float16) or b.dtype != a.dtype:
        raise NotImplementedError("matmul takes two float32 or two float16 tensors")
    if a.ndim != 2 or b.ndim != 2 or a.shape[1] != b.shape[0]:
        raise ValueError(f"cannot multiply shapes {tuple(a.shape)} and {tuple(b.shape)}")
    return _Matmul.apply(a, b)
