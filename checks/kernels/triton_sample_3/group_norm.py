"""Group normalisation, like torch.nn.functional.group_norm, with one program for each group.

Domain: finite x of shape (N, C, ...), N >= 0, with C a multiple of num_groups and from 2 to 2**30
elements in a group; weight and bias each (C,) or None; all float32 or all float16; any strides. The
result is contiguous. First derivatives only.
"""

import torch
import triton
import triton.language as tl
from torch.autograd.function import once_differentiable


@triton.jit
def _forward(X, W, B, Y, MEAN, RSTD, groups, width, area, eps, BLOCK: tl.constexpr):
    pid = tl.program_id(0)
    size = width * area
    X += pid.to(tl.int64) * size
    Y += pid.to(tl.int64) * size
    cols = tl.arange(0, BLOCK)
    acc = tl.zeros((BLOCK,), tl.float32)
    for start in range(0, size, BLOCK):
        acc += tl.load(X + start + cols, mask=start + cols < size, other=0.0).to(tl.float32)
    mean = tl.sum(acc, 0) / size
    squares = tl.zeros((BLOCK,), tl.float32)
    for start in range(0, size, BLOCK):
        mask = start + cols < size
        x = tl.load(X + start + cols, mask=mask, other=0.0).to(tl.float32)
        centred = tl.where(mask, x - mean, 0.0)
        squares += centred * centred
    var = tl.sum(squares, 0) / size
    rstd = 1.0 / tl.sqrt(var + eps)
    tl.store(MEAN + pid, mean)
    tl.store(RSTD + pid, rstd)
    for start in range(0, size, BLOCK):
        at = start + cols
        mask = at < size
        channel = pid % groups * width + at // area
        y = (tl.load(X + at, mask=mask, other=0.0).to(tl.float32) - mean) * rstd
        if W is not None:
            y *= tl.load(W + channel, mask=mask, other=0.0).to(tl.float32)
        if B is not None:
            y += tl.load(B + channel, mask=mask, other=0.0).to(tl.float32)
        tl.store(Y + at, y, mask=mask)


@triton.jit
def _backward(X, W, DY, MEAN, RSTD, DX, DW, DB, groups, width, area, BLOCK: tl.constexpr):
    pid = tl.program_id(0).to(tl.int64)
    first = pid % groups * width
    size = width * area
    cols = tl.arange(0, BLOCK)
    mean = tl.load(MEAN + pid)
    rstd = tl.load(RSTD + pid)
    along = 0.0
    level = 0.0
    for c in range(width):
        dw = 0.0
        db = 0.0
        for start in range(0, area, BLOCK):
            mask = start + cols < area
            at = pid * size + c * area + start + cols
            x = tl.load(X + at, mask=mask, other=0.0).to(tl.float32)
            dy = tl.load(DY + at, mask=mask, other=0.0).to(tl.float32)
            dw += tl.sum(dy * (x - mean) * rstd, 0)
            db += tl.sum(dy, 0)
        tl.store(DW + pid * width + c, dw)
        tl.store(DB + pid * width + c, db)
        if W is not None:
            w = tl.load(W + first + c).to(tl.float32)
            dw *= w
            db *= w
        along += dw
        level += db
    for start in range(0, size, BLOCK):
        mask = start + cols < size
        at = pid * size + start + cols
        xhat = (tl.load(X + at, mask=mask, other=0.0).to(tl.float32) - mean) * rstd
        g = tl.load(DY + at, mask=mask, other=0.0).to(tl.float32)
        if W is not None:
            g *= tl.load(W + first + (start + cols) // area, mask=mask, other=0.0).to(tl.float32)
        tl.store(DX + at, (g - (xhat * along + level) / size) * rstd, mask=mask)


class _GroupNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, groups, weight, bias, eps):
        n, width, area = x.shape[0], x.shape[1] // groups, x.shape[2:].numel()
        ctx.sizes = groups, width, area
        ctx.block = min(triton.next_power_of_2(width * area), 1024)
        y = x.new_empty(x.shape)
        mean = x.new_empty(n * groups, dtype=torch.float32)
        rstd = x.new_empty(n * groups, dtype=torch.float32)
        if n:
            _forward[(n * groups,)](x, weight, bias, y, mean, rstd, *ctx.sizes, eps, ctx.block)
        ctx.save_for_backward(x, weight, mean, rstd)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx, dy):
        x, weight, mean, rstd = ctx.saved_tensors
        dy = dy.contiguous()
        dx = x.new_empty(x.shape)
        dw = x.new_empty(x.shape[:2], dtype=torch.float32)
        db = x.new_empty(x.shape[:2], dtype=torch.float32)
        if x.numel():
            _backward[(len(mean),)](x, weight, dy, mean, rstd, dx, dw, db, *ctx.sizes, ctx.block)
        dw = dw.sum(0).to(x.dtype) if ctx.needs_input_grad[2] else None
        db = db.sum(0).to(x.dtype) if ctx.needs_input_grad[3] else None
        return dx, None, dw, db, None


def group_norm(x, num_groups, weight=None, bias=None, eps=1e-5):
    """Normalise each sample's groups of channels, then scale and shift each channel."""
    affine = [t for t in (weight, bias) if t is not None]
    if x.dtype not in (torch.float32, torch.float16) or any(t.dtype != x.dtype for t in affine):
        raise NotImplementedError("group_norm takes tensors that are all float32 or all float16")
    if x.ndim < 2 or num_groups < 1 or x.shape[1] % num_groups:
        raise ValueError("x must be (N, C, ...) with C a multiple of num_groups")
    if any(t.shape != x.shape[1:2] for t in affine):
        raise ValueError("weight and bias must have one entry for each channel")
    if not 2 <= x.shape[1:].numel() // num_groups <= 2**30:
        raise NotImplementedError("a group must have from 2 to 2**30 elements")
    weight, bias = (t if t is None else t.contiguous() for t in (weight, bias))
    return _GroupNorm.apply(x.contiguous(), num_groups, weight, bias, float(eps))
