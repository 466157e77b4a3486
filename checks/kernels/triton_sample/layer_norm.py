"""Layer normalisation with one program for each row.

Domain: finite float32 or float16 values, one dtype for all tensors; any rank and strides; empty
tensors; at most 16384 normalised elements; weight and bias each optional. First derivatives only.
"""

import math

import torch
import triton
import triton.language as tl
from torch.autograd.function import once_differentiable

MAX_WIDTH = 16384
MAX_GROUPS = 32


@triton.jit
def _forward(X, W, B, Y, MEAN, RSTD, stride, n, eps, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    cols = tl.arange(0, BLOCK)
    mask = cols < n
    x = tl.load(X + row * stride + cols, mask=mask, other=0.0).to(tl.float32)
    mean = tl.sum(x, 0) / n
    centred = tl.where(mask, x - mean, 0.0)
    var = tl.sum(centred * centred, 0) / n
    rstd = 1.0 / tl.sqrt(var + eps)
    tl.store(MEAN + row, mean)
    tl.store(RSTD + row, rstd)
    y = centred * rstd
    if W is not None:
        y *= tl.load(W + cols, mask=mask, other=0.0).to(tl.float32)
    if B is not None:
        y += tl.load(B + cols, mask=mask, other=0.0).to(tl.float32)
    tl.store(Y + row * n + cols, y, mask=mask)


@triton.jit
def _backward(X, W, DY, MEAN, RSTD, DX, DW, DB, stride, m, n, share, BLOCK: tl.constexpr):
    group = tl.program_id(0).to(tl.int64)
    cols = tl.arange(0, BLOCK)
    mask = cols < n
    dw = tl.zeros((BLOCK,), tl.float32)
    db = tl.zeros((BLOCK,), tl.float32)
    for row in range(group * share, tl.minimum((group + 1) * share, m)):
        x = tl.load(X + row * stride + cols, mask=mask, other=0.0).to(tl.float32)
        dy = tl.load(DY + row * n + cols, mask=mask, other=0.0).to(tl.float32)
        rstd = tl.load(RSTD + row)
        xhat = tl.where(mask, (x - tl.load(MEAN + row)) * rstd, 0.0)
        g = dy
        if W is not None:
            g = dy * tl.load(W + cols, mask=mask, other=0.0).to(tl.float32)
        slope = tl.sum(g * xhat, 0) / n
        level = tl.sum(g, 0) / n
        tl.store(DX + row * n + cols, (g - xhat * slope - level) * rstd, mask=mask)
        dw += dy * xhat
        db += dy
    tl.store(DW + group * n + cols, dw, mask=mask)
    tl.store(DB + group * n + cols, db, mask=mask)


class _LayerNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, bias, eps):
        m, n = x.shape
        y = x.new_empty((m, n))
        mean = x.new_empty(m, dtype=torch.float32)
        rstd = x.new_empty(m, dtype=torch.float32)
        if x.numel():
            _forward[(m,)](x, weight, bias, y, mean, rstd, x.stride(0), n, eps, triton.next_power_of_2(n))
        ctx.save_for_backward(x, weight, mean, rstd)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx, dy):
        x, weight, mean, rstd = ctx.saved_tensors
        m, n = x.shape
        groups = min(m, MAX_GROUPS)
        dx = x.new_empty((m, n))
        dw = x.new_empty((groups, n), dtype=torch.float32)
        db = x.new_empty((groups, n), dtype=torch.float32)
        if x.numel():
            share = triton.cdiv(m, groups)
            block = triton.next_power_of_2(n)
            dy = dy.contiguous()
            _backward[(groups,)](x, weight, dy, mean, rstd, dx, dw, db, x.stride(0), m, n, share, block)
        dw = dw.sum(0).to(x.dtype) if ctx.needs_input_grad[1] else None
        db = db.sum(0).to(x.dtype) if ctx.needs_input_grad[2] else None
        return dx, dw, db, None


def layer_norm(x, normalized_shape, weight=None, bias=None, eps=1e-5):
    """Like torch.nn.functional.layer_norm."""
    shape = (normalized_shape,) if isinstance(normalized_shape, int) else tuple(normalized_shape)
    affine = [t for t in (weight, bias) if t is not None]
    if x.dtype not in (torch.float32, torch.float16) or any(t.dtype != x.dtype for t in affine):
        raise NotImplementedError("layer_norm takes tensors that are all float32 or all float16")
    if not shape or x.shape[-len(shape) :] != shape or any(t.shape != shape for t in affine):
        raise ValueError(f"input, weight or bias does not match normalized_shape {shape}")
    n = math.prod(shape)
    if n > MAX_WIDTH:
        raise NotImplementedError(f"layer_norm normalises at most {MAX_WIDTH} elements")
    rows = x.reshape(math.prod(x.shape[: -len(shape)]), n)
    if rows.stride(1) != 1:
        rows = rows.contiguous()
    weight = None if weight is None else weight.contiguous().view(n)
    bias = None if bias is None else bias.contiguous().view(n)
    return _LayerNorm.apply(rows, weight, bias, float(eps)).view(x.shape)
