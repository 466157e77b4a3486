"""Root-mean-square normalisation with one program for each row.

Domain: finite float32 or float16 values whose squares sum within float32's range, one dtype for
both tensors; any rank and strides; empty tensors; at most 16384 normalised elements; weight
optional. The default eps is float32's machine epsilon for both dtypes. First derivatives only.
"""

import math

import torch
import triton
import triton.language as tl
from torch.autograd.function import once_differentiable

MAX_WIDTH = 16384
PROGRAMS = 48


@triton.jit
def _forward(X, W, Y, RSTD, x_stride, n, eps, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    cols = tl.arange(0, BLOCK)
    mask = cols < n
    x = tl.load(X + row * x_stride + cols, mask=mask, other=0.0)
    x = x.to(tl.float32)
    rstd = 1.0 / tl.sqrt(tl.sum(x * x, 0) / n + eps)
    tl.store(RSTD + row, rstd)
    y = x * rstd
    if W is not None:
        y *= tl.load(W + cols, mask=mask, other=0.0).to(tl.float32)
    tl.store(Y + row * n + cols, y, mask=mask)


@triton.jit
def _backward(X, W, DY, RSTD, DX, DW, x_stride, m, n, share, BLOCK: tl.constexpr):
    program = tl.program_id(0).to(tl.int64)
    cols = tl.arange(0, BLOCK)
    mask = cols < n
    first = program * share
    w = tl.full((BLOCK,), 1.0, tl.float32)
    if W is not None:
        w = tl.load(W + cols, mask=mask, other=0.0).to(tl.float32)
    dw = tl.zeros((BLOCK,), tl.float32)
    for row in range(first, tl.minimum(first + share, m)):
        rstd = tl.load(RSTD + row)
        xhat = tl.load(X + row * x_stride + cols, mask=mask, other=0.0).to(tl.float32) * rstd
        dy = tl.load(DY + row * n + cols, mask=mask, other=0.0).to(tl.float32)
        slope = tl.sum(dy * w * xhat, 0) / n
        tl.store(DX + row * n + cols, (dy * w - xhat * slope) * rstd, mask=mask)
        dw += dy * xhat
    tl.store(DW + program * n + cols, dw, mask=mask)


class _RMSNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, eps):
        m, n = x.shape
        y = x.new_empty((m, n))
        rstd = x.new_empty(m, dtype=torch.float32)
        if x.numel():
            _forward[(m,)](x, weight, y, rstd, x.stride(0), n, eps, triton.next_power_of_2(n))
        ctx.save_for_backward(x, weight, rstd)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx, dy):
        x, weight, rstd = ctx.saved_tensors
        m, n = x.shape
        dy = dy.contiguous()
        programs = min(m, PROGRAMS)
        dx = x.new_empty((m, n))
        partial = x.new_empty((programs, n), dtype=torch.float32)
        if x.numel():
            share = triton.cdiv(m, programs)
            block = triton.next_power_of_2(n)
            _backward[(programs,)](x, weight, dy, rstd, dx, partial, x.stride(0), m, n, share, block)
        return dx, partial.sum(0).to(x.dtype) if ctx.needs_input_grad[1] else None, None


def rms_norm(x, normalized_shape, weight=None, eps=None):
    """Like torch.nn.functional.rms_norm."""
    shape = (normalized_shape,) if isinstance(normalized_shape, int) else tuple(normalized_shape)
    if x.dtype not in (torch.float32, torch.float16) or (weight is not None and weight.dtype != x.dtype):
        raise NotImplementedError("rms_norm takes tensors that are all float32 or all float16")
    if not shape or x.shape[-len(shape) :] != shape or (weight is not None and weight.shape != shape):
        raise ValueError(f"input or weight does not match normalized_shape {shape}")
    n = math.prod(shape)
    if n > MAX_WIDTH:
        raise NotImplementedError(f"rms_norm normalises at most {MAX_WIDTH} elements")
    if eps is None:
        eps = torch.finfo(torch.float32).eps
    rows = x.reshape(math.prod(x.shape[: -len(shape)]), n)
    if rows.stride(1) != 1:
        rows = rows.contiguous()
    if weight is not None:
        weight = weight.contiguous().view(n)
    return _RMSNorm.apply(rows, weight, float(eps)).view(x.shape)
