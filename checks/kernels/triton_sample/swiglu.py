"""SwiGLU: silu(gate) * up.

Domain: two finite tensors of one shape, both float32 or both float16; any rank and strides; empty
tensors; fewer than 2**31 elements. No broadcasting. First derivatives only.
"""

import torch
import triton
import triton.language as tl
from torch.autograd.function import once_differentiable

BLOCK = 1024


@triton.jit
def _sigmoid(x):
    return 1.0 / (1.0 + tl.exp(-x))


@triton.jit
def _forward(GATE, UP, OUT, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    gate = tl.load(GATE + at, mask=at < n, other=0.0).to(tl.float32)
    up = tl.load(UP + at, mask=at < n, other=0.0).to(tl.float32)
    tl.store(OUT + at, gate * _sigmoid(gate) * up, mask=at < n)


@triton.jit
def _backward(GATE, UP, DOUT, DGATE, DUP, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    g = tl.load(GATE + at, mask=at < n, other=0.0).to(tl.float32)
    u = tl.load(UP + at, mask=at < n, other=0.0).to(tl.float32)
    dout = tl.load(DOUT + at, mask=at < n, other=0.0).to(tl.float32)
    s = _sigmoid(g)
    tl.store(DGATE + at, dout * u * (s * (1.0 + g * (1.0 - s))), mask=at < n)
    tl.store(DUP + at, dout * (g * s), mask=at < n)


class _SwiGLU(torch.autograd.Function):
    @staticmethod
    def forward(ctx, gate, up):
        out = gate.new_empty(gate.shape)
        if n := gate.numel():
            _forward[(triton.cdiv(n, BLOCK),)](gate, up, out, n, BLOCK)
        ctx.save_for_backward(gate, up)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx, dout):
        gate, up = ctx.saved_tensors
        dgate, dup = gate.new_empty(gate.shape), up.new_empty(up.shape)
        if n := gate.numel():
            _backward[(triton.cdiv(n, BLOCK),)](gate, up, dout.contiguous(), dgate, dup, n, BLOCK)
        return dgate, dup


def swiglu(gate, up):
    """Return silu(gate) * up."""
    if gate.dtype not in (torch.float32, torch.float16) or up.dtype != gate.dtype:
        raise NotImplementedError("swiglu takes two float32 or two float16 tensors")
    if gate.shape != up.shape:
        raise ValueError("gate and up must have the same shape")
    return _SwiGLU.apply(gate.contiguous(), up.contiguous())


def reference(gate, up):
    return torch.nn.functional.silu(gate) * up


def example():
    generator = torch.Generator().manual_seed(0)
    return tuple(torch.randn(2, 8, 256, generator=generator) for _ in range(2))
