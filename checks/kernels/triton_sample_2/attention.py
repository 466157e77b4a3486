"""Flash-style attention with grouped key heads, forward only.

Domain: q (B, H, L, E), k and v (B, Hk, S, E), finite, all float32 or all float16; Hk equals H or,
with enable_gqa, divides it; any strides, with offsets below 2**31; 1 <= E <= 128; Hk, S >= 1; L need
not equal S. The causal mask is aligned top left, as in PyTorch. No broadcasting, masks or dropout.
The result carries no gradient.
"""

import torch
import triton
import triton.language as tl

LOG2_E = 1.4426950408889634
MAX_HEAD = 128


@triton.jit
def _attend(
    Q,
    K,
    V,
    OUT,
    sq,
    sk,
    sv,
    heads,
    group,
    n_q,
    n_k,
    e,
    scale,
    CAUSAL: tl.constexpr,
    BQ: tl.constexpr,
    BK: tl.constexpr,
    BE: tl.constexpr,
):
    first = tl.program_id(0) * BQ
    batch = tl.program_id(1) // heads
    head = tl.program_id(1) % heads
    kv_head = head // group
    Q += batch * sq[0] + head * sq[1]
    K += batch * sk[0] + kv_head * sk[1]
    V += batch * sv[0] + kv_head * sv[1]
    OUT += (batch * heads + head) * n_q * e
    rows = (first + tl.arange(0, BQ))[:, None]
    dims = tl.arange(0, BE)[None, :]
    q_mask = (rows < n_q) & (dims < e)
    q = tl.load(Q + rows * sq[2] + dims * sq[3], mask=q_mask, other=0.0)
    top = tl.full((BQ,), float("-inf"), tl.float32)
    total = tl.zeros((BQ,), tl.float32)
    acc = tl.zeros((BQ, BE), tl.float32)
    # Blocks before `clear` are whole and visible to every row of the tile, so they need no mask.
    stop = n_k
    clear = n_k // BK * BK
    if CAUSAL:
        stop = tl.minimum(n_k, first + BQ)
        clear = tl.minimum(clear, first // BK * BK)
    for start in range(0, stop, BK):
        keys = start + tl.arange(0, BK)
        kv_mask = (keys[:, None] < n_k) & (dims < e)
        k = tl.load(K + keys[:, None] * sk[2] + dims * sk[3], mask=kv_mask, other=0.0)
        v = tl.load(V + keys[:, None] * sv[2] + dims * sv[3], mask=kv_mask, other=0.0)
        scores = tl.dot(q, tl.trans(k), input_precision="ieee") * scale
        if start >= clear:
            visible = keys[None, :] < n_k
            if CAUSAL:
                visible = visible & (keys[None, :] <= rows)
            scores = tl.where(visible, scores, float("-inf"))
        new_top = tl.maximum(top, tl.max(scores, 1))
        decay = tl.exp2(top - new_top)
        p = tl.exp2(scores - new_top[:, None])
        total = total * decay + tl.sum(p, 1)
        acc = acc * decay[:, None] + tl.dot(p.to(v.dtype), v, input_precision="ieee")
        top = new_top
    tl.store(OUT + rows * e + dims, acc / total[:, None], mask=q_mask)


def attention(q, k, v, *, is_causal=False, scale=None, enable_gqa=False):
    """Like torch.nn.functional.scaled_dot_product_attention."""
    if q.dtype not in (torch.float32, torch.float16) or not q.dtype == k.dtype == v.dtype:
        raise NotImplementedError("attention takes tensors that are all float32 or all float16")
    if not q.ndim == k.ndim == 4 or k.shape != v.shape or q.shape[0] != k.shape[0]:
        raise NotImplementedError("attention takes 4-D tensors of one batch size, k and v of one shape")
    batch, heads, n_q, e = q.shape
    kv_heads, n_k = k.shape[1:3]
    if k.shape[3] != e:
        raise ValueError("q and k must have the same head size")
    if min(kv_heads, n_k, e) < 1 or e > MAX_HEAD:
        raise NotImplementedError(f"attention needs at least one key and a head size from 1 to {MAX_HEAD}")
    if heads % kv_heads or (heads != kv_heads and not enable_gqa):
        raise ValueError("key heads must equal query heads or, with enable_gqa, divide them")
    scale = (e**-0.5 if scale is None else float(scale)) * LOG2_E
    be = max(16, triton.next_power_of_2(e))
    bq, bk = (64, 64) if be <= 64 else (32, 64)
    out = q.new_empty(q.shape)
    if out.numel():
        strides = q.stride(), k.stride(), v.stride()
        sizes = heads, heads // kv_heads, n_q, n_k, e
        grid = (triton.cdiv(n_q, bq), batch * heads)
        _attend[grid](q, k, v, out, *strides, *sizes, scale, is_causal, bq, bk, be)
    return out
