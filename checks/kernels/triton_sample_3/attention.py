"""Flash attention, like scaled_dot_product_attention with is_causal and scale.

Domain: finite query (B, H, L, E), key and value (B, H, S, E), with S >= 1, 1 <= E <= 128 and fewer than
2**31 elements each; all float32 or all float16; any strides; no mask, dropout or grouped heads. The
causal mask is aligned to the top left. First derivatives only.
"""

import torch
import triton
import triton.language as tl
from torch.autograd.function import once_differentiable

QUERIES = 64
KEYS = 32


@triton.jit
def _tile(P, rows, count, e, BE: tl.constexpr):
    dims = tl.arange(0, BE)[None, :]
    return tl.load(P + rows[:, None] * e + dims, mask=(rows[:, None] < count) & (dims < e), other=0.0)


@triton.jit
def _put(P, tile, rows, count, e, BE: tl.constexpr):
    dims = tl.arange(0, BE)[None, :]
    tl.store(P + rows[:, None] * e + dims, tile, mask=(rows[:, None] < count) & (dims < e))


@triton.jit
def _scores(q, k, rows, cols, n_k, scale, CAUSAL: tl.constexpr):
    visible = cols[None, :] < n_k
    if CAUSAL:
        visible = visible & (cols[None, :] <= rows[:, None])
    s = tl.dot(q, tl.trans(k), input_precision="ieee")
    return tl.where(visible, s * scale, float("-inf"))


@triton.jit
def _forward(
    Q,
    K,
    V,
    OUT,
    LSE,
    n_q,
    n_k,
    e,
    scale,
    CAUSAL: tl.constexpr,
    BQ: tl.constexpr,
    BK: tl.constexpr,
    BE: tl.constexpr,
):
    head, block = tl.program_id(0), tl.program_id(1)
    rows = block * BQ + tl.arange(0, BQ)
    q = _tile(Q + head * n_q * e, rows, n_q, e, BE)
    top = tl.full((BQ,), float("-inf"), tl.float32)
    total = tl.zeros((BQ,), tl.float32)
    acc = tl.zeros((BQ, BE), tl.float32)
    end = n_k
    if CAUSAL:
        end = tl.minimum(n_k, (block + 1) * BQ)
    for start in range(0, end, BK):
        cols = start + tl.arange(0, BK)
        k = _tile(K + head * n_k * e, cols, n_k, e, BE)
        v = _tile(V + head * n_k * e, cols, n_k, e, BE)
        s = _scores(q, k, rows, cols, n_k, scale, CAUSAL)
        new_top = tl.maximum(top, tl.max(s, 1))
        decay = tl.exp(top - new_top)
        p = tl.exp(s - new_top[:, None])
        total = total * decay + tl.sum(p, 1)
        acc = acc * decay[:, None] + tl.dot(p.to(v.dtype), v, input_precision="ieee")
        top = new_top
    _put(OUT + head * n_q * e, acc / total[:, None], rows, n_q, e, BE)
    tl.store(LSE + head * n_q + rows, top + tl.log(total), mask=rows < n_q)


@triton.jit
def _backward(
    Q,
    K,
    V,
    DO,
    LSE,
    DELTA,
    DQ,
    DK,
    DV,
    n_q,
    n_k,
    e,
    scale,
    CAUSAL: tl.constexpr,
    BQ: tl.constexpr,
    BK: tl.constexpr,
    BE: tl.constexpr,
):
    head, block = tl.program_id(0), tl.program_id(1)
    q_base, k_base = head * n_q * e, head * n_k * e
    cols = block * BK + tl.arange(0, BK)
    dims = tl.arange(0, BE)[None, :]
    k = _tile(K + k_base, cols, n_k, e, BE)
    v = _tile(V + k_base, cols, n_k, e, BE)
    dk = tl.zeros((BK, BE), tl.float32)
    dv = tl.zeros((BK, BE), tl.float32)
    begin = 0
    if CAUSAL:
        begin = block * BK // BQ * BQ
    for start in range(begin, n_q, BQ):
        rows = start + tl.arange(0, BQ)
        q = _tile(Q + q_base, rows, n_q, e, BE)
        do = _tile(DO + q_base, rows, n_q, e, BE)
        stats = head * n_q + rows
        lse = tl.load(LSE + stats, mask=rows < n_q, other=0.0)
        delta = tl.load(DELTA + stats, mask=rows < n_q, other=0.0)
        p = tl.exp(_scores(q, k, rows, cols, n_k, scale, CAUSAL) - lse[:, None])
        dv += tl.dot(tl.trans(p.to(do.dtype)), do, input_precision="ieee")
        dp = tl.dot(do, tl.trans(v), input_precision="ieee")
        ds = (p * (dp - delta[:, None]) * scale).to(q.dtype)
        dk += tl.dot(tl.trans(ds), q, input_precision="ieee")
        dq = tl.dot(ds, k, input_precision="ieee")
        tl.atomic_add(DQ + q_base + rows[:, None] * e + dims, dq, mask=(rows[:, None] < n_q) & (dims < e))
    _put(DK + k_base, dk, cols, n_k, e, BE)
    _put(DV + k_base, dv, cols, n_k, e, BE)


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx, q, k, v, causal, scale):
        b, h, n_q, e = q.shape
        padded = max(16, triton.next_power_of_2(e))
        scale = e**-0.5 if scale is None else float(scale)
        ctx.sizes, ctx.scale = (n_q, k.shape[2], e), scale
        ctx.options = causal, QUERIES, KEYS, padded
        out = q.new_empty(q.shape)
        lse = q.new_empty((b, h, n_q), dtype=torch.float32)
        if q.numel():
            _forward[b * h, triton.cdiv(n_q, QUERIES)](q, k, v, out, lse, *ctx.sizes, scale, *ctx.options)
        ctx.save_for_backward(q, k, v, out, lse)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx, do):
        q, k, v, out, lse = ctx.saved_tensors
        do = do.contiguous()
        delta = (do.float() * out.float()).sum(-1)
        dq = q.new_zeros(q.shape, dtype=torch.float32)
        dk, dv = k.new_empty(k.shape), v.new_empty(v.shape)
        if k.numel():
            grid = k.shape[0] * k.shape[1], triton.cdiv(k.shape[2], KEYS)
            _backward[grid](q, k, v, do, lse, delta, dq, dk, dv, *ctx.sizes, ctx.scale, *ctx.options)
        return dq.to(q.dtype), dk, dv, None, None


def attention(
    query, key, value, attn_mask=None, dropout_p=0.0, is_causal=False, scale=None, enable_gqa=False
):
    """Return softmax(scale * query @ key.mT) @ value."""
    tensors = query, key, value
    if attn_mask is not None or dropout_p or enable_gqa:
        raise NotImplementedError("attention takes no mask, dropout or grouped heads")
    if query.dtype not in (torch.float32, torch.float16) or any(t.dtype != query.dtype for t in tensors):
        raise NotImplementedError("attention takes tensors that are all float32 or all float16")
    if any(t.ndim != 4 or t.numel() >= 2**31 for t in tensors):
        raise NotImplementedError("attention takes four dimensions and fewer than 2**31 elements")
    if key.shape != value.shape or key.shape[:2] != query.shape[:2] or key.shape[3] != query.shape[3]:
        raise NotImplementedError("query must be (B, H, L, E), and key and value (B, H, S, E)")
    if not key.shape[2] or not 1 <= key.shape[3] <= 128:
        raise NotImplementedError("attention needs a key, and a head size from 1 to 128")
    return _Attention.apply(*(t.contiguous() for t in tensors), bool(is_causal), scale)
