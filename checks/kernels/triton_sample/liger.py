"""Thin wrappers over Liger's RMS norm, softmax and RoPE kernels.

Domain: finite, non-empty tensors, all float32 or all float16; any strides; rows of at most 16384
elements. First derivatives only. Each function states its shapes.
"""

import math

import torch
import triton
import triton.language as tl
from liger_kernel.ops import rms_norm as liger_rms_norm
from liger_kernel.ops.rope import LigerRopeFunction
from liger_kernel.ops.softmax import LigerSoftmaxFunction

MAX_WIDTH = 16384


@triton.jit
def _rsqrt(x):
    return tl.rsqrt(x)


if triton.knobs.runtime.interpret:
    # Liger takes rsqrt from libdevice, whose functions return None in the interpreter.
    liger_rms_norm.rsqrt = _rsqrt


def _check(width, x, *others):
    if x.dtype not in (torch.float32, torch.float16) or any(t.dtype != x.dtype for t in others):
        raise NotImplementedError("tensors must be all float32 or all float16")
    if width > MAX_WIDTH or not all(t.numel() for t in (x, *others)):
        raise NotImplementedError(f"tensors must be non-empty, with rows of at most {MAX_WIDTH} elements")


def rms_norm(x, normalized_shape, weight=None, eps=None):
    """Like torch.nn.functional.rms_norm, at any rank."""
    shape = (normalized_shape,) if isinstance(normalized_shape, int) else tuple(normalized_shape)
    weight = x.new_ones(shape) if weight is None else weight
    if not shape or x.shape[-len(shape) :] != shape or weight.shape != shape:
        raise ValueError(f"input or weight does not match normalized_shape {shape}")
    n = math.prod(shape)
    _check(n, x, weight)
    eps = torch.finfo(torch.float32).eps if eps is None else float(eps)
    # "gemma" computes in float32 throughout; False keeps the backward pass from reusing its gradient.
    y = liger_rms_norm.LigerRMSNormFunction.apply(
        x.reshape(-1, n), weight.reshape(n), eps, 0.0, "gemma", False
    )
    return y.view(x.shape)


def softmax(x, dim=-1):
    """Like torch.softmax, at any rank and dim."""
    moved = x.movedim(dim, -1)
    rows = torch.atleast_1d(moved)
    _check(rows.shape[-1], x)
    # Liger computes in the dtype it is given, and Triton's exp needs float32.
    y = LigerSoftmaxFunction.apply(rows.reshape(-1, rows.shape[-1]).float()).to(x.dtype)
    return y.view(moved.shape).movedim(-1, dim).contiguous()


class _Copy(torch.autograd.Function):
    """Copy a gradient, because Liger's RoPE rotates the one it receives in place."""

    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, grad):
        return grad.clone()


def rope(q, k, cos, sin):
    """Rotate q (B, Hq, S, D) and k (B, Hk, S, D) by constant tables (S, D/2), and return both."""
    if not q.ndim == k.ndim == 4 or (q.shape[0], *q.shape[2:]) != (k.shape[0], *k.shape[2:]):
        raise ValueError("q and k must be 4-D and differ only in their head counts")
    if q.shape[3] % 2 or not cos.shape == sin.shape == (q.shape[2], q.shape[3] // 2):
        raise ValueError("the head size D must be even and the tables (S, D/2)")
    _check(max(q.shape[1], k.shape[1]) * q.shape[3], q, k, cos, sin)
    if torch.is_grad_enabled() and (cos.requires_grad or sin.requires_grad):
        raise NotImplementedError("rope has no gradient for cos and sin")
    cos, sin = (torch.cat((t, t), -1)[None] for t in (cos, sin))
    # Liger may rotate q and k in place.
    q, k = LigerRopeFunction.apply(q.clone(), k.clone(), cos, sin)
    return _Copy.apply(q), _Copy.apply(k)


def rope_reference(q, k, cos, sin):
    halves = (t.chunk(2, -1) for t in (q, k))
    return tuple(torch.cat((low * cos - high * sin, high * cos + low * sin), -1) for low, high in halves)


def rope_example():
    generator = torch.Generator().manual_seed(0)
    q, k = (torch.randn(2, heads, 8, 32, generator=generator) for heads in (4, 2))
    angles = torch.outer(torch.arange(8.0), 10000.0 ** (-torch.arange(16.0) / 16))
    return q, k, angles.cos(), angles.sin()
