"""Flash-style attention, forward only.

Domain: q (B, H, L, E), k (B, H, S, E) and v (B, H, S, Ev), finite, all float32 or all float16; any
strides, with offsets below 2**31; 1 <= E, Ev <= 128; S >= 1; L need not equal S. The causal mask is
aligned top left, as in PyTorch. No broadcasting, masks or dropout. The result carries no gradient.
"""

import torch
import triton
import triton.language as tl

QUERIES = 64
KEYS = 32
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
    n_q,
    n_k,
    e,
    ev,
    scale,
    CAUSAL: tl.constexpr,
    BQ: tl.constexpr,
    BK: tl.constexpr,
    BE: tl.constexpr,
):
    tile = tl.program_id(0)
    pair = tl.program_id(1)
    batch = pair // heads
    head = pair % heads
    Q += batch * sq[0] + head * sq[1]
    K += batch * sk[0] + head * sk[1]
    V += batch * sv[0] + head * sv[1]
    rows = (tile * BQ + tl.arange(0, BQ))[:, None]
    dims = tl.arange(0, BE)[None, :]
    q = tl.load(Q + rows * sq[2] + dims * sq[3], mask=(rows < n_q) & (dims < e), other=0.0)
    top = tl.full((BQ,), float("-inf"), tl.float32)
    total = tl.zeros((BQ,), tl.float32)
    acc = tl.zeros((BQ, BE), tl.float32)
    stop = n_k
    if CAUSAL:
        stop = tl.minimum(n_k, (tile + 1) * BQ)
    for start in range(0, stop, BK):
        keys = start + tl.arange(0, BK)
        at = keys[:, None]
        k = tl.load(K + at * sk[2] + dims * sk[3], mask=(at < n_k) & (dims < e), other=0.0)
        v = tl.load(V + at * sv[2] + dims * sv[3], mask=(at < n_k) & (dims < ev), other=0.0)
        scores = tl.dot(q, tl.trans(k), input_precision="ieee") * scale
        visible = keys[None, :] < n_k
        if CAUSAL:
            visible = visible & (keys[None, :] <= rows)
        scores = tl.where(visible, scores, float("-inf"))
        new_top = tl.maximum(top, tl.max(scores, 1))
        decay = tl.exp(top - new_top)
        p = tl.exp(scores - new_top[:, None])
        total = total * decay + tl.sum(p, 1)
        acc = acc * decay[:, None] + tl.dot(p.to(v.dtype), v, input_precision="ieee")
        top = new_top
    tl.store(OUT + (pair * n_q + rows) * ev + dims, acc / total[:, None], mask=(rows < n_q) & (dims < ev))


def attention(q, k, v, is_causal=False, scale=None):
    """Like torch.nn.functional.scaled_dot_product_attention."""
    if q.dtype not in (torch.float32, torch.float16) or not q.dtype == k.dtype == v.dtype:
        raise NotImplementedError("attention takes tensors that are all float32 or all float16")
    if not q.ndim == k.ndim == v.ndim == 4 or not q.shape[:2] == k.shape[:2] == v.shape[:2]:
        raise NotImplementedError("attention takes 4-D tensors with equal batch and head counts")
    batch, heads, n_q, e = q.shape
    n_k, ev = v.shape[2:]
    if k.shape[2:] != (n_k, e):
        raise ValueError("k must have the length of v and the head size of q")
    if min(n_k, e, ev) < 1 or max(e, ev) > MAX_HEAD:
        raise NotImplementedError(f"attention needs at least one key and head sizes from 1 to {MAX_HEAD}")
    scale = e**-0.5 if scale is None else float(scale)
    block = max(16, triton.next_power_of_2(max(e, ev)))
    out = q.new_empty((batch, heads, n_q, ev))
    if out.numel():
        strides = q.stride(), k.stride(), v.stride()
        grid = (triton.cdiv(n_q, QUERIES), batch * heads)
        _attend[grid](q, k, v, out, *strides, heads, n_q, n_k, e, ev, scale, is_causal, QUERIES, KEYS, block)
    return out
