"""Residual add fused with layer normalisation: returns (layer_norm(h), h) for h = x + residual.

Domain: x and residual of one shape (..., N), weight and bias (N,), with 1 <= N <= 16384; all float32
or all float16, finite, with a finite h; any strides; no rows at all is allowed. The sum is rounded to
the inputs' dtype before it is normalised. First derivatives only, through either result.
"""

import torch
import triton
import triton.language as tl
from torch.autograd.function import once_differentiable

MAX_WIDTH = 16384
ROWS = 16


@triton.jit
def _forward(X, R, W, B, Y, H, MEAN, RSTD, x_stride, r_stride, n, eps, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    cols = tl.arange(0, BLOCK)
    mask = cols < n
    x = tl.load(X + row * x_stride + cols, mask=mask, other=0.0)
    h = x + tl.load(R + row * r_stride + cols, mask=mask, other=0.0)
    tl.store(H + row * n + cols, h, mask=mask)
    h = h.to(tl.float32)
    mean = tl.sum(h, 0) / n
    centred = tl.where(mask, h - mean, 0.0)
    var = tl.sum(centred * centred, 0) / n
    rstd = 1.0 / tl.sqrt(var + eps)
    tl.store(MEAN + row, mean)
    tl.store(RSTD + row, rstd)
    w = tl.load(W + cols, mask=mask, other=0.0).to(tl.float32)
    b = tl.load(B + cols, mask=mask, other=0.0).to(tl.float32)
    tl.store(Y + row * n + cols, centred * rstd * w + b, mask=mask)


@triton.jit
def _backward(H, W, DY, DH, MEAN, RSTD, DX, DW, DB, m, n, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    first = tl.program_id(0).to(tl.int64) * ROWS
    cols = tl.arange(0, BLOCK)
    mask = cols < n
    w = tl.load(W + cols, mask=mask, other=0.0).to(tl.float32)
    dw = tl.zeros((BLOCK,), tl.float32)
    db = tl.zeros((BLOCK,), tl.float32)
    for row in range(first, tl.minimum(first + ROWS, m)):
        at = row * n + cols
        rstd = tl.load(RSTD + row)
        h = tl.load(H + at, mask=mask, other=0.0).to(tl.float32)
        hhat = tl.where(mask, (h - tl.load(MEAN + row)) * rstd, 0.0)
        dy = tl.load(DY + at, mask=mask, other=0.0).to(tl.float32)
        g = dy * w
        dx = (g - hhat * (tl.sum(g * hhat, 0) / n) - tl.sum(g, 0) / n) * rstd
        dx += tl.load(DH + at, mask=mask, other=0.0).to(tl.float32)
        tl.store(DX + at, dx, mask=mask)
        dw += dy * hhat
        db += dy
    tl.atomic_add(DW + cols, dw, mask=mask)
    tl.atomic_add(DB + cols, db, mask=mask)


class _AddLayerNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, residual, weight, bias, eps):
        m, n = x.shape
        y = x.new_empty((m, n))
        h = x.new_empty((m, n))
        mean = x.new_empty(m, dtype=torch.float32)
        rstd = x.new_empty(m, dtype=torch.float32)
        ctx.block = triton.next_power_of_2(n)
        if m:
            strides = x.stride(0), residual.stride(0)
            _forward[(m,)](x, residual, weight, bias, y, h, mean, rstd, *strides, n, eps, ctx.block)
        ctx.save_for_backward(h, weight, mean, rstd)
        return y, h

    @staticmethod
    @once_differentiable
    def backward(ctx, dy, dh):
        h, weight, mean, rstd = ctx.saved_tensors
        m, n = h.shape
        dy, dh = dy.contiguous(), dh.contiguous()
        dx = h.new_empty((m, n))
        dw = h.new_zeros(n, dtype=torch.float32)
        db = h.new_zeros(n, dtype=torch.float32)
        if m:
            grid = (triton.cdiv(m, ROWS),)
            _backward[grid](h, weight, dy, dh, mean, rstd, dx, dw, db, m, n, ROWS, ctx.block)
        return dx, dx.clone(), dw.to(h.dtype), db.to(h.dtype), None


def _rows(t):
    t = t.reshape(-1, t.shape[-1])
    return t if t.stride(1) == 1 else t.contiguous()


def add_layer_norm(x, residual, weight, bias, eps=1e-5):
    """Return the normalised sum of x and residual, and the sum itself."""
    others = residual, weight, bias
    if x.dtype not in (torch.float32, torch.float16) or any(t.dtype != x.dtype for t in others):
        raise NotImplementedError("add_layer_norm takes tensors that are all float32 or all float16")
    if not x.ndim or residual.shape != x.shape or not weight.shape == bias.shape == x.shape[-1:]:
        raise ValueError("residual must have the shape of x, and weight and bias that of its rows")
    if not 1 <= x.shape[-1] <= MAX_WIDTH:
        raise NotImplementedError(f"add_layer_norm normalises from 1 to {MAX_WIDTH} elements")
    y, h = _AddLayerNorm.apply(_rows(x), _rows(residual), weight.contiguous(), bias.contiguous(), float(eps))
    return y.view(x.shape), h.view(x.shape)


def reference(x, residual, weight, bias, eps=1e-5):
    h = x + residual
    return torch.nn.functional.layer_norm(h, h.shape[-1:], weight, bias, eps), h


def example():
    generator = torch.Generator().manual_seed(0)
    shapes = (2, 8, 128), (2, 8, 128), (128,), (128,)
    return tuple(torch.randn(shape, generator=generator) for shape in shapes)
