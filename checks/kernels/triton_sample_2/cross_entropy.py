"""Cross entropy with an online log-sum-exp, one program for each row.

Domain: float32 or float16 logits (N, C) with N >= 0 and C >= 1; int64 targets (N,), each a class or
ignore_index; any strides. Logits are finite, except that without label smoothing those of classes
other than the target may be -inf, as long as each row keeps a finite one. No class weights or
probability targets. First derivatives only.
"""

import torch
import triton
import triton.language as tl
from torch.autograd.function import once_differentiable

MAX_BLOCK = 2048


@triton.jit
def _forward(X, T, LOSS, LSE, stride, n, ignore, smoothing, SMOOTH: tl.constexpr, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    X += row * stride
    target = tl.load(T + row)
    if target == ignore:
        tl.store(LOSS + row, 0.0)
        return
    top = tl.full((), float("-inf"), tl.float32)
    total = tl.zeros((), tl.float32)
    logit_sum = tl.zeros((), tl.float32)
    for start in range(0, n, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        x = tl.load(X + cols, mask=cols < n, other=float("-inf")).to(tl.float32)
        new_top = tl.maximum(top, tl.max(x, 0))
        shift = tl.where(new_top == float("-inf"), 0.0, new_top)
        total = total * tl.exp(top - shift) + tl.sum(tl.exp(x - shift), 0)
        top = new_top
        if SMOOTH:
            logit_sum += tl.sum(tl.where(cols < n, x, 0.0), 0)
    log_total = tl.log(total)
    loss = top - tl.load(X + target).to(tl.float32) + log_total
    if SMOOTH:
        loss = (1.0 - smoothing) * loss + smoothing * (top - logit_sum / n + log_total)
    tl.store(LOSS + row, loss)
    tl.store(LSE + 2 * row, top)
    tl.store(LSE + 2 * row + 1, log_total)


@triton.jit
def _backward(X, T, LSE, DLOSS, DX, stride, dloss_stride, n, ignore, smoothing, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    cols = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    label = tl.load(T + row)
    if label == ignore:
        tl.store(DX + row * n + cols, 0.0, mask=cols < n)
        return
    x = tl.load(X + row * stride + cols, mask=cols < n, other=float("-inf")).to(tl.float32)
    p = tl.exp(x - tl.load(LSE + 2 * row) - tl.load(LSE + 2 * row + 1))
    wanted = tl.where(cols == label, 1.0 - smoothing, 0.0) + smoothing / n
    tl.store(DX + row * n + cols, (p - wanted) * tl.load(DLOSS + row * dloss_stride), mask=cols < n)


class _RowLosses(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, target, ignore, smoothing):
        m, n = x.shape
        losses = x.new_empty(m, dtype=torch.float32)
        lse = x.new_empty((m, 2), dtype=torch.float32)
        block = min(MAX_BLOCK, triton.next_power_of_2(n))
        if m:
            _forward[(m,)](x, target, losses, lse, x.stride(0), n, ignore, smoothing, smoothing > 0, block)
        ctx.save_for_backward(x, target, lse)
        ctx.settings = ignore, smoothing, block
        return losses

    @staticmethod
    @once_differentiable
    def backward(ctx, dloss):
        x, target, lse = ctx.saved_tensors
        m, n = x.shape
        block = ctx.settings[-1]
        dx = x.new_empty((m, n))
        if m:
            grid = (m, triton.cdiv(n, block))
            _backward[grid](x, target, lse, dloss, dx, x.stride(0), dloss.stride(0), n, *ctx.settings)
        return dx, None, None, None


def cross_entropy(logits, target, *, ignore_index=-100, reduction="mean", label_smoothing=0.0):
    """Like torch.nn.functional.cross_entropy."""
    if logits.dtype not in (torch.float32, torch.float16) or target.dtype != torch.int64:
        raise NotImplementedError("cross_entropy takes float32 or float16 logits and int64 targets")
    if logits.ndim != 2 or not logits.shape[1]:
        raise NotImplementedError("cross_entropy takes 2-D logits with at least one class")
    if target.shape != logits.shape[:1]:
        raise ValueError("there must be one target for each row of logits")
    if reduction not in ("none", "mean", "sum") or not 0 <= label_smoothing <= 1:
        raise ValueError("reduction must be none, mean or sum, and label_smoothing from 0 to 1")
    counted = target != ignore_index
    if (counted & ((target < 0) | (target >= logits.shape[1]))).any():
        raise ValueError("a target is out of bounds")
    if logits.stride(1) != 1:
        logits = logits.contiguous()
    loss = _RowLosses.apply(logits, target.contiguous(), ignore_index, float(label_smoothing))
    if reduction == "sum":
        loss = loss.sum()
    elif reduction == "mean":
        loss = loss.sum() / counted.sum()
    return loss.to(logits.dtype)
