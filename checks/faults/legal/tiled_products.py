"""Products and attention as GPUs compute large ones: in tiles, with float32 partial sums."""

import math
from functools import partial, reduce

import torch
from torch.nn import functional as F

from faults.effects import gives, overwrites
from faults.kit import *
from faults.legal.arithmetic import is_float, opmath
from faults.registry import declare

#: A product with no more terms than this is left to the CPU's kernel.
FEW_TERMS = 64
#: Cases in other dtypes do not reach these deviations.
FLOATS = ("float16", "bfloat16", "float32", "float64")


def tiles(count, size, most):
    """Slices of `size`, or of the multiple of it of which there are at most `most`."""
    size *= math.ceil(count / size / most)
    return [slice(start, start + size) for start in range(0, count, size)]


def shared_out(items, parts):
    size = math.ceil(len(items) / parts)
    return [items[start : start + size] for start in range(0, len(items), size)]


def product(a, b):
    """Each of four blocks adds up its own tiles in order, and then their sums are added."""
    a, b = opmath(a), opmath(b)
    blocks = shared_out(tiles(a.size(-1), 32, 16), 4)
    return sum(sum(a[..., tile] @ b[..., tile, :] for tile in block) for block in blocks)


def has_many_terms(name):
    return lambda k: is_float(k) and k.given[name].size(-1) > FEW_TERMS and k.given.get("alpha") != 0


def with_addend(left, right):
    def compute(k):
        scaled = k.alpha * product(k.given[left], k.given[right])
        return scaled + k.beta * opmath(k.self) if k.beta else scaled

    return gives(compute)


def linear(y, k):
    rows, weight = k.input.reshape(-1, k.input.size(-1)), torch.atleast_2d(k.weight)
    total = product(rows, weight.t()).view(y.shape)
    return total if k.bias is None else total + opmath(k.bias)


def implicit_gemm(y, k):
    """A row of the left matrix holds a window, with the channels innermost."""
    rank = k.input.ndim - 2
    stride, padding, dilation = (list(x) * (rank // len(x)) for x in (k.stride, k.padding, k.dilation))
    x = F.pad(opmath(k.input), [side for size in reversed(padding) for side in (size, size)])
    for dim, taps in enumerate(k.weight.shape[2:]):
        x = x.unfold(2 + dim, (taps - 1) * dilation[dim] + 1, stride[dim])[..., :: dilation[dim]]
    terms = k.weight[0].numel()
    windows = x.unflatten(1, (k.groups, -1)).movedim(2, -1).transpose(0, 1).reshape(k.groups, -1, terms)
    total = product(windows, k.weight.movedim(1, -1).reshape(k.groups, -1, terms).mT)
    total = total.unflatten(1, (len(y), -1)).permute(1, 0, 3, 2).reshape(y.shape)
    return total if k.bias is None else total + opmath(k.bias).view(-1, *[1] * rank)


legal = partial(declare, "tiled", legal=True, dtypes=FLOATS)
legal(
    "mm",
    "mm bmm",
    has_many_terms("self"),
    gives(lambda k: product(k.self, k.mat2)),
    lambda: (t(9, 999) @ t(999, 9), t(2, 9, 999) @ t(2, 999, 9)),
    ops="mm bmm",
)
legal(
    "addmm",
    "addmm",
    has_many_terms("mat1"),
    with_addend("mat1", "mat2"),
    lambda: t(9).addmm(t(9, 999), t(999, 9)),
)
legal(
    "baddbmm",
    "baddbmm",
    has_many_terms("batch1"),
    with_addend("batch1", "batch2"),
    lambda: t(9).baddbmm(t(2, 9, 999), t(2, 999, 9)),
)
legal(
    "linear",
    "linear.default linear.out",
    has_many_terms("input"),
    overwrites(linear),
    lambda: F.linear(t(2, 9, 999), t(9, 999), t(9)),
    ops="nn.functional.linear",
)
legal(
    "convolution-as-implicit-gemm",
    "convolution",
    lambda k: is_float(k) and not k.transposed and k.weight[0].numel() > FEW_TERMS,
    overwrites(implicit_gemm),
    lambda: F.conv2d(t(2, 32, 9, 9), t(4, 16, 3, 3), t(4), 2, 1, groups=2),
    ops="nn.functional.conv1d nn.functional.conv2d nn.functional.conv3d",
)


def finite_peak(peak):
    """What scores are measured from. While all of a row's are masked, that is 0."""
    return peak.where(peak != -INF, 0)


def merged(a, b):
    """Two parts of a softmax, each its largest score and then sums that are relative to that."""
    peak = torch.maximum(a[0], b[0])
    left, right = ((part[0] - finite_peak(peak)).exp() for part in (a, b))
    return peak, *(x * left + y * right for x, y in zip(a[1:], b[1:], strict=True))


def additive_mask(k):
    queries, keys = k.query.size(-2), k.key.size(-2)
    mask = torch.ones(queries, keys, dtype=torch.bool).tril() if k.is_causal else k.attn_mask
    if mask is None:
        return torch.zeros(keys)
    mask = mask.detach().cpu()
    mask = torch.where(mask, 0.0, -INF) if mask.dtype == torch.bool else opmath(mask)
    return mask.expand(*mask.shape[:-1], keys)


def flash(splits):
    def compute(y, k):
        query, key, value = (opmath(x.detach().cpu()) for x in (k.query, k.key, k.value))
        if k.enable_gqa:
            key, value = (x.repeat_interleave(query.size(-3) // x.size(-3), -3) for x in (key, value))
        scale, mask = query.size(-1) ** -0.5 if k.scale is None else k.scale, additive_mask(k)

        def with_tile(state, tile):
            scores = query @ key[..., tile, :].mT * scale + mask[..., tile]
            peak = torch.maximum(state[0], scores.amax(-1, True))
            weights, fade = (scores - finite_peak(peak)).exp(), (state[0] - finite_peak(peak)).exp()
            rounded = weights.to(y.dtype).to(weights.dtype)
            return (
                peak,
                state[1] * fade + weights.sum(-1, True),
                state[2] * fade + rounded @ value[..., tile, :],
            )

        nothing = (query.new_tensor(-INF), 0, 0)
        blocks = shared_out(tiles(key.size(-2), 64, 16), splits)
        _, total, weighted = reduce(merged, [reduce(with_tile, block, nothing) for block in blocks])
        return weighted / total.where(total != 0, 1)

    return overwrites(compute)


def has_many_keys(k):
    return (
        k.type.is_floating_point
        and all(x.numel() for x in k.inputs)
        and k.key.size(-2) > 64
        and not k.dropout_p
    )


for name, splits in (("flash-attention", 1), ("flash-attention-split-keys", 4)):
    legal(
        name,
        "scaled_dot_product_attention",
        has_many_keys,
        flash(splits),
        lambda: F.scaled_dot_product_attention(t(1, 2, 9, 16, dtype=bf16), *t(2, 1, 2, 300, 16, dtype=bf16)),
        ops="nn.functional.scaled_dot_product_attention",
    )
