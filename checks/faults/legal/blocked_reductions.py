"""Reductions, scans and sorts as GPUs compute long ones: in blocks, whose results are then combined."""

import math
from functools import partial, reduce

import torch
from torch.nn import functional as F

from faults.effects import gives
from faults.kit import *
from faults.legal.arithmetic import in_lanes, is_float, opmath
from faults.legal.tiled_products import FLOATS, finite_peak, merged, tiles
from faults.registry import declare

#: A line of no more elements than this is left to the CPU's kernel.
BLOCK = 256


def lines(x, dims):
    """With the reduced dimensions as the last one."""
    dims = sorted(dim % x.ndim for dim in dims or range(x.ndim))
    return opmath(x).movedim(dims, list(range(-len(dims), 0))).flatten(-len(dims))


def reduces_many(k):
    return is_float(k) and k.self.ndim and math.prod(map(k.self.size, k.dim or range(k.self.ndim))) > BLOCK


def has_long_lines(k):
    return k.self.numel() and k.self.ndim and k.self.size(k.dim) > BLOCK


def writes_floats(k):
    return is_float(k) and all(y.is_floating_point() for y in k.written)


def gives_each(compute):
    """The results are `compute(kernel)`, in any shape with their elements' order."""

    def effect(k):
        values, result = compute(k), k.run()
        for output, value in zip(k.outputs(result), values, strict=True):
            output.copy_(value.reshape(output.shape))
        return result

    return effect


def two_level_sum(x):
    x = F.pad(x, (0, -x.size(-1) % BLOCK))
    return in_lanes(in_lanes(x.unflatten(-1, (-1, BLOCK))).squeeze(-1))


def operand(k):
    return lines(k.self.to(k.out.dtype), k.dim)


legal = partial(declare, "blocked", legal=True, dtypes=FLOATS)
legal(
    "sum-in-two-levels",
    "sum.IntList_out",
    lambda k: writes_floats(k) and reduces_many(k),
    gives_each(lambda k: [two_level_sum(operand(k))]),
    lambda: t(9, 9999).sum(1),
)
legal(
    "mean-in-two-levels",
    "mean.out",
    lambda k: writes_floats(k) and reduces_many(k),
    gives_each(lambda k: [two_level_sum(x := operand(k)) * (1 / x.size(-1))]),
    lambda: t(9, 9999).mean(1),
    ops="mean nn.functional.rms_norm",
)
legal(
    "vector-norm-in-two-levels",
    "linalg_vector_norm.out",
    lambda k: k.ord == 2 and writes_floats(k) and reduces_many(k),
    gives_each(lambda k: [two_level_sum(operand(k).square()).sqrt()]),
    lambda: torch.linalg.vector_norm(t(9, 9999), dim=1),
    ops="linalg.vector_norm",
)


def welford(x):
    """The mean and the sum of squared deviations. A lane takes up to eight elements; lanes pair off."""
    lanes = math.ceil(x.size(-1) / 8)
    mean = x[..., :lanes].clone()
    count, squares = x.new_ones(lanes), mean - mean

    def absorb(other_count, other_mean, other_squares):
        width = len(other_count)
        total, delta = count[:width] + other_count, other_mean - mean[..., :width]
        share = other_count / total
        squares[..., :width] += other_squares + delta * (delta * share) * count[:width]
        mean[..., :width] += delta * share
        count[:width] = total

    for step in x[..., lanes:].split(lanes, -1):
        absorb(x.new_ones(step.size(-1)), step, 0)
    while lanes > 1:
        upper = slice(math.ceil(lanes / 2), lanes)
        absorb(count[upper], mean[..., upper], squares[..., upper])
        lanes = upper.start
    return mean[..., :1], squares[..., :1]


def variance(k):
    x = lines(k.self, k.dim)
    mean, squares = welford(x)
    spread = squares / max(x.size(-1) - (1 if k.correction is None else k.correction), 0)
    spread = spread.sqrt() if k.signature.name.startswith("std") else spread
    return [spread, mean] if "_mean" in k.signature.name else [spread]


def normalised(x, k, restore, shape):
    """The result of a norm over the rows of `x`, and the mean and reciprocal deviation of each."""
    mean, squares = welford(opmath(x))
    scale = (squares / x.size(-1) + k.eps).rsqrt()
    y = restore((x - mean) * scale)
    y = y if k.weight is None else y * k.weight.reshape(shape)
    return y if k.bias is None else y + k.bias.reshape(shape), mean, scale


def layer_norm(k):
    return normalised(k.input.flatten(-len(k.normalized_shape)), k, lambda y: y, (-1,))


def group_norm(k):
    return normalised(k.input.reshape(k.N, k.group, -1), k, lambda y: y.reshape(k.N, k.C, -1), (-1, 1))


def batch_norm(k):
    batch, channels = k.input.shape[:2]
    x = k.input.transpose(0, 1).reshape(channels, -1)
    return normalised(x, k, lambda y: y.reshape(channels, batch, -1).transpose(0, 1), (-1, 1))


legal(
    "variance-by-welford",
    "var.correction std.correction var_mean.correction std_mean.correction",
    reduces_many,
    gives_each(variance),
    lambda: (9 + t(9, 999)).var(1),
    ops="var std var_mean std_mean",
)
legal(
    "layer-norm-by-welford",
    "native_layer_norm.default",
    lambda k: is_float(k) and math.prod(k.normalized_shape) > BLOCK,
    gives_each(layer_norm),
    lambda: F.layer_norm(t(9, 999), [999], t(999), t(999)),
    ops="nn.functional.layer_norm native_layer_norm",
)
legal(
    "group-norm-by-welford",
    "native_group_norm.default",
    lambda k: is_float(k) and k.C // k.group * k.HxW > BLOCK,
    gives_each(group_norm),
    lambda: F.group_norm(t(2, 6, 199), 2, t(6), t(6)),
    ops="nn.functional.group_norm native_group_norm",
)
legal(
    "batch-norm-by-welford",
    "native_batch_norm.default",
    lambda k: is_float(k) and k.training and k.input.numel() // k.input.size(1) > BLOCK,
    gives_each(batch_norm),
    lambda: F.batch_norm(t(4, 3, 199), None, None, t(3), t(3), True),
    ops="nn.functional.batch_norm native_batch_norm",
)


def online(finish):
    """One pass finds the largest element and the sum of exponentials, which it rescales as it goes."""

    def compute(k):
        def part(tile):
            peak = x[..., tile].amax(-1, True)
            return peak, (x[..., tile] - finite_peak(peak)).exp().sum(-1, True)

        x = opmath(k.self).movedim(k.dim, -1)
        peak, total = reduce(merged, map(part, tiles(x.size(-1), 128, 16)))
        return finish(x - peak, total).movedim(-1, k.dim)

    return gives(compute)


legal(
    "online-softmax",
    "_softmax",
    lambda k: is_float(k) and has_long_lines(k),
    online(lambda shifted, total: shifted.exp() * (1 / total)),
    lambda: t(9, 999).softmax(1),
    ops="softmax",
)
legal(
    "online-log-softmax",
    "_log_softmax",
    lambda k: is_float(k) and has_long_lines(k),
    online(lambda shifted, total: shifted - total.log()),
    lambda: t(99, 999).log_softmax(1),
    ops="log_softmax nn.functional.cross_entropy",
)


def scanned(x, combine, identity):
    """Blocks are scanned by doubling, and each then takes in the scan of the totals before it."""
    count = x.size(-1)
    if count > BLOCK:
        blocks = F.pad(x, (0, -count % BLOCK), value=identity).unflatten(-1, (-1, BLOCK))
        blocks = scanned(blocks, combine, identity)
        carries = scanned(blocks[..., -1], combine, identity)
        blocks[..., 1:, :] = combine(carries[..., :-1, None], blocks[..., 1:, :])
        return blocks.flatten(-2)[..., :count]
    x = x.clone()
    for step in (2**n for n in range((count - 1).bit_length())):
        x[..., step:] = combine(x[..., :-step], x[..., step:])
    return x


def scans(combine, identity):
    def compute(k):
        x = opmath(k.self.to(k.written[0].dtype) if k.written else k.self)
        return scanned(x.movedim(k.dim, -1), combine, identity).movedim(-1, k.dim)

    return gives(compute)


legal(
    "cumsum-in-blocks",
    "cumsum.out",
    lambda k: writes_floats(k) and has_long_lines(k),
    scans(torch.add, 0),
    lambda: t(999).cumsum(0),
)
legal(
    "logcumsumexp-in-blocks",
    "_logcumsumexp",
    lambda k: writes_floats(k) and has_long_lines(k),
    scans(torch.logaddexp, -INF),
    lambda: t(999).logcumsumexp(0),
    ops="logcumsumexp",
)


def bit_reversed(count):
    order = torch.zeros(1, dtype=i64)
    while len(order) < count:
        order = torch.cat([2 * order, 2 * order + 1])
    return order[order < count]


def ranking(k, descending):
    """Like a sorting network, it leaves equal elements neither in their order nor in its reverse."""
    order = bit_reversed(k.self.size(k.dim))
    return order[k.self.index_select(k.dim, order).argsort(dim=k.dim, descending=descending, stable=True)]


def sort(k):
    indices = ranking(k, k.descending)
    return k.self.gather(k.dim, indices), indices


def select(k):
    """Radix selection finds the k elements in the order of their places, and sorts them only if asked."""
    indices = ranking(k, k.largest).narrow(k.dim, 0, k.k)
    indices = indices if k.sorted else indices.sort(k.dim).values
    return k.self.gather(k.dim, indices), indices


legal = partial(declare, "blocked", legal=True)
legal(
    "sort-with-network-ties",
    "sort.values_stable",
    lambda k: not k.stable and has_long_lines(k),
    gives_each(sort),
    lambda: t(999, dtype=i32).sort(),
    ops="sort argsort",
)
legal("topk-by-selection", "topk", has_long_lines, gives_each(select), lambda: t(999, dtype=i32).topk(50))
