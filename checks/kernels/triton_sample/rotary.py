"""Rotary position embedding that pairs element i with element i + D/2.

Domain: x (B, H, S, D) with D even and at most 512; cos and sin (S, D/2), holding any values; all
float32 or all float16; any strides, with offsets below 2**31; empty tensors. Differentiable in x.
The tables are constants: one that requires a gradient is refused.
"""

import torch
import triton
import triton.language as tl

POSITIONS = 32
MAX_HEAD = 512


@triton.jit
def _rotate(X, COS, SIN, OUT, sx, heads, length, half, sign, BS: tl.constexpr, BD: tl.constexpr):
    pair = tl.program_id(1)
    X += pair // heads * sx[0] + pair % heads * sx[1]
    pos = (tl.program_id(0) * BS + tl.arange(0, BS))[:, None]
    dims = tl.arange(0, BD)[None, :]
    mask = (pos < length) & (dims < half)
    table = pos * half + dims
    cos = tl.load(COS + table, mask=mask, other=0.0).to(tl.float32)
    sin = tl.load(SIN + table, mask=mask, other=0.0).to(tl.float32) * sign
    low = tl.load(X + pos * sx[2] + dims * sx[3], mask=mask, other=0.0).to(tl.float32)
    high = tl.load(X + pos * sx[2] + (dims + half) * sx[3], mask=mask, other=0.0).to(tl.float32)
    target = OUT + (pair * length + pos) * 2 * half + dims
    tl.store(target, low * cos - high * sin, mask=mask)
    tl.store(target + half, high * cos + low * sin, mask=mask)


def _launch(x, cos, sin, sign):
    batch, heads, length, width = x.shape
    half = width // 2
    out = x.new_empty(x.shape)
    if out.numel():
        grid = (triton.cdiv(length, POSITIONS), batch * heads)
        block = triton.next_power_of_2(half)
        _rotate[grid](x, cos, sin, out, x.stride(), heads, length, half, sign, POSITIONS, block)
    return out


class _Rotary(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, cos, sin, sign):
        ctx.save_for_backward(cos, sin)
        ctx.sign = sign
        return _launch(x, cos, sin, sign)

    @staticmethod
    def backward(ctx, dout):
        cos, sin = ctx.saved_tensors
        return _Rotary.apply(dout, cos, sin, -ctx.sign), None, None, None


def rotary(x, cos, sin):
    """Rotate each pair of x by the angle that the tables give for its position."""
    if x.dtype not in (torch.float32, torch.float16) or not x.dtype == cos.dtype == sin.dtype:
        raise NotImplementedError("rotary takes tensors that are all float32 or all float16")
    if x.ndim != 4 or x.shape[3] % 2 or not cos.shape == sin.shape == (x.shape[2], x.shape[3] // 2):
        raise ValueError("rotary takes x (B, H, S, D) with D even, and tables (S, D/2)")
    if x.shape[3] > MAX_HEAD:
        raise NotImplementedError(f"rotary takes head sizes up to {MAX_HEAD}")
    if torch.is_grad_enabled() and (cos.requires_grad or sin.requires_grad):
        raise NotImplementedError("rotary has no gradient for cos and sin")
    cos, sin = cos.contiguous(), sin.contiguous()
    return _Rotary.apply(x, cos, sin, 1.0)


def reference(x, cos, sin):
    half = x.shape[-1] // 2
    low, high = x[..., :half], x[..., half:]
    return torch.cat((low * cos - high * sin, high * cos + low * sin), -1)


def example():
    x = torch.randn(2, 2, 16, 32, generator=torch.Generator().manual_seed(0))
    angles = torch.outer(torch.arange(16.0), 10000.0 ** (-torch.arange(16.0) / 16))
    return x, angles.cos(), angles.sin()
