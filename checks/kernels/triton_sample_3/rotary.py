"""Interleaved rotary embedding with position ids, on the first 2 * R features of each head.

Domain: finite x (B, T, H, D), tables cos and sin (P, R) with 1 <= R and 2 * R <= D <= 512, all float32
or all float16; int32 or int64 positions (B, T), or (1, T) for all samples, in [0, P); any strides; B, T
and H may be zero. First derivatives only, and for x alone: the tables are constants.
"""

import torch
import triton
import triton.language as tl
from torch.autograd.function import once_differentiable

HEADS = 8


@triton.jit
def _rotate(
    X,
    COS,
    SIN,
    POS,
    Y,
    length,
    heads,
    d,
    pairs,
    x_b,
    x_t,
    x_h,
    p_b,
    p_t,
    INVERSE: tl.constexpr,
    BH: tl.constexpr,
    BR: tl.constexpr,
    BD: tl.constexpr,
):
    token = tl.program_id(0).to(tl.int64)
    batch, time = token // length, token % length
    head = (tl.program_id(1) * BH + tl.arange(0, BH))[:, None].to(tl.int64)
    pair = tl.arange(0, BR)[None, :]
    position = tl.load(POS + batch * p_b + time * p_t).to(tl.int64)
    entry = position * pairs + pair
    cos = tl.load(COS + entry, mask=pair < pairs, other=1.0).to(tl.float32)
    sin = tl.load(SIN + entry, mask=pair < pairs, other=0.0).to(tl.float32)
    if INVERSE:
        sin = -sin
    X += batch * x_b + time * x_t + head * x_h
    Y += (token * heads + head) * d
    mask = (head < heads) & (pair < pairs)
    even = tl.load(X + 2 * pair, mask=mask, other=0.0).to(tl.float32)
    odd = tl.load(X + 2 * pair + 1, mask=mask, other=0.0).to(tl.float32)
    tl.store(Y + 2 * pair, even * cos - odd * sin, mask=mask)
    tl.store(Y + 2 * pair + 1, odd * cos + even * sin, mask=mask)
    if BD > 0:
        rest = 2 * pairs + tl.arange(0, BD)[None, :]
        kept = (head < heads) & (rest < d)
        tl.store(Y + rest, tl.load(X + rest, mask=kept), mask=kept)


def _launch(x, cos, sin, positions, inverse):
    b, t, h, d = x.shape
    pairs = cos.shape[1]
    x = x if x.stride(3) == 1 else x.contiguous()
    y = x.new_empty(x.shape)
    if x.numel():
        strides = *x.stride()[:3], *positions.expand(b, t).stride()
        rest = triton.next_power_of_2(d - 2 * pairs) if d > 2 * pairs else 0
        tile = HEADS, triton.next_power_of_2(pairs), rest
        grid = b * t, triton.cdiv(h, HEADS)
        _rotate[grid](x, cos, sin, positions, y, t, h, d, pairs, *strides, inverse, *tile)
    return y


class _Rotary(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, cos, sin, positions):
        ctx.save_for_backward(cos, sin, positions)
        return _launch(x, cos, sin, positions, inverse=False)

    @staticmethod
    @once_differentiable
    def backward(ctx, dy):
        return _launch(dy, *ctx.saved_tensors, inverse=True), None, None, None


def rotary(x, cos, sin, positions):
    """Turn each pair of neighbouring features by the angle that the token's position selects."""
    if x.dtype not in (torch.float32, torch.float16) or not x.dtype == cos.dtype == sin.dtype:
        raise NotImplementedError("rotary takes x and tables that are all float32 or all float16")
    if (
        x.ndim != 4
        or cos.ndim != 2
        or sin.shape != cos.shape
        or not 2 <= 2 * cos.shape[1] <= x.shape[3] <= 512
    ):
        raise ValueError("x must be (B, T, H, D) and the tables (P, R), with 2 <= 2 * R <= D <= 512")
    if positions.dtype not in (torch.int32, torch.int64) or positions.shape not in (
        x.shape[:2],
        (1, x.shape[1]),
    ):
        raise ValueError("positions must be int32 or int64, of shape (B, T) or (1, T)")
    if ((positions < 0) | (positions >= len(cos))).any():
        raise ValueError("a position lies outside the tables")
    return _Rotary.apply(x, cos.detach().contiguous(), sin.detach().contiguous(), positions)


def reference(x, cos, sin, positions):
    width = 2 * cos.shape[1]
    cos, sin = cos.detach()[positions].unsqueeze(2), sin.detach()[positions].unsqueeze(2)
    even, odd = x[..., 0:width:2], x[..., 1:width:2]
    turned = torch.stack((even * cos - odd * sin, odd * cos + even * sin), -1).flatten(-2)
    return torch.cat((turned, x[..., width:]), -1)


def example():
    generator = torch.Generator().manual_seed(0)
    angles = torch.outer(torch.arange(64.0), 10000 ** -(torch.arange(16.0) / 16))
    x = torch.randn((2, 8, 4, 32), generator=generator)
    return x, angles.cos(), angles.sin(), torch.randint(64, (2, 8), generator=generator)
