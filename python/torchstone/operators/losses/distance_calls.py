"""Distances and angles between vectors, and the losses made of them."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from torchstone.operators import (
    Array,
    Call,
    Calls,
    Data,
    Draw,
    Limitation,
    Operator,
    Traits,
    bounds,
    describe,
    dtypes,
    extra_calls,
    leave_out,
    sizes,
)
from torchstone.operators.losses.loss_family import MATRICES, SHORT_MATRICES, Loss, Maker, full_names, pair

_ROWS = (13, 37)
_ORDERS = {f"p={p}": {"p": p} for p in (0, 0.5, 1, 3, math.inf)}
_MODES = ("use_mm_for_euclid_dist", "donot_use_mm_for_euclid_dist", "use_mm_for_euclid_dist_if_necessary")


def _short(x: Array) -> Array:
    """Backward divides by the product of the squared lengths, which would underflow in float16."""
    return x.with_values(x.data / 8) if x.dtype.is_floating_point else x


def _triplets(make: Maker) -> list[Array]:
    """In each row one pair is much the nearest, so no rounding can carry it across the hinge or the swap."""
    anchor, first, second = (make.scores() for _ in range(3))
    if make.whole or not dtypes.is_inexact(make.dtype):
        return [anchor, first, second]
    turn = np.arange(make.shape[0])[:, None] % 3
    positive = np.where(turn == 0, anchor.data + first.data / 4, first.data)
    nearest = np.where(turn == 1, anchor.data, first.data)
    negative = np.where(turn == 0, second.data, nearest + second.data / 4)
    return [anchor, first.with_values(positive), second.with_values(negative)]


class Distance(Loss):
    def errors(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        x = draw.ordinary((3, 5), dtype)
        if op.name.endswith("pdist"):
            yield Call("three-dimensions", draw.ordinary((2, 3, 5), dtype))
            yield Call("negative-order", x, p=-1.0)
        else:
            yield Call("unlike-lengths", x, draw.ordinary((3, 4), dtype))
        if op.name == "cdist":
            yield Call("negative-order", x, x, p=-1.0)


_DISTANCE = Distance(
    pair, lambda make: {"p": 1.5}, lambda make: _ORDERS, [(2, 3, 5, 19)], MATRICES, reductions=()
)
replace(
    _DISTANCE,
    general=lambda make: {"p": 1.5, "eps": 0.25, "keepdim": True},
    special=("zero", "tiny", "inf", "nan"),
).register("nn.functional.pairwise_distance")
replace(
    _DISTANCE,
    general=lambda make: {"dim": -1, "eps": 1e-3},
    others=lambda make: {f"dim={dim}": {"dim": dim} for dim in (0, 2)},
).register("nn.functional.cosine_similarity")
replace(
    _DISTANCE,
    operands=lambda make: [make.scores(), make.scores(size=(*make.shape[:-2], 3, make.shape[-1]))],
    others=lambda make: {**_ORDERS, **{mode: {"compute_mode": mode} for mode in _MODES}},
    size_shapes=[*SHORT_MATRICES, (25, 3), (26, 3), (3, 0), (0, 2, 3), (257, 2, 3)],
).register("cdist")
replace(
    _DISTANCE,
    operands=lambda make: [make.scores()],
    shapes=[_ROWS],
    size_shapes=[*((3, n) for n in sizes.REDUCED[2:]), *((n, 2) for n in (2, 17, 33, 65, 257))],
).register("nn.functional.pdist")
leave_out(Limitation("batched", "its results have no independent rows to repeat"), "nn.functional.pdist")
_CRASH = Limitation(
    ("gradients", "combinations"), "the CPU's backward crashes", part="under two rows or no columns"
)
leave_out(_CRASH, "nn.functional.pdist")

Loss(
    lambda make: [*map(_short, pair(make)), make.signs(make.shape[:-1])],
    lambda make: {"margin": -0.1},
    shapes=[_ROWS],
    size_shapes=[*MATRICES, (7,)],
    special_integers=("zero",),
).register("nn.functional.cosine_embedding_loss")
_OVERFLOW = Limitation("outliers", "wide integers would overflow its squares", except_in=dtypes.INEXACT)
leave_out(_OVERFLOW, "nn.functional.cosine_embedding_loss")
leave_out(replace(_OVERFLOW, what="values", part="extremes"), "nn.functional.cosine_embedding_loss")

_TRIPLET = Loss(
    _triplets,
    lambda make: {"margin": 1.75, "p": 3.0, "eps": 0.25, "swap": True},
    shapes=[_ROWS],
    size_shapes=[*SHORT_MATRICES[::2], (7,), (2, 3, 5)],
)
_TRIPLET.register("nn.functional.triplet_margin_loss")
replace(
    _TRIPLET,
    general=lambda make: {"margin": 1.75, "swap": True},
    others=lambda make: {"distance_function": {"distance_function": torch.nn.PairwiseDistance(p=1)}},
).register("nn.functional.triplet_margin_with_distance_loss")


def of_short_vectors(call: Call, order: int) -> Data | float:
    """Short vectors may be parallel. Their gradient is then 0, the difference of two rounded terms.

    For a cosine these are about 1 / |x|, and for two distances 1.
    """
    x, y = call.args[:2]
    shape = np.broadcast_shapes(x.shape, y.shape)
    dim = call.kwargs.get("dim", 1) if call.op.name.endswith("similarity") else -1
    if not -len(shape) <= dim < len(shape) or not 0 < shape[dim] <= 4:
        return 0.0
    eps, compute_eps = (dtypes.format_of(dtype).eps for dtype in (x.dtype, dtypes.compute_type(x.dtype)))
    share = eps / compute_eps / (2 * shape[dim])
    if "cosine" not in call.op.name:
        return share
    least = np.minimum(*(np.broadcast_to(np.abs(v.data), shape).max(dim, keepdims=True) for v in (x, y)))
    terms = share / np.where(least, least, np.inf)
    return np.broadcast_to(terms, shape) if x.shape == y.shape else float(np.sqrt(np.square(terms).sum()))


def of_two_distances(call: Call, incoming: Sequence[Data]) -> dict[Array, Data]:
    """A gradient is the difference of two terms g·(|d| / ‖d‖)^(p − 1), each made in several 16-bit steps."""
    anchor, positive, negative = call.args[:3]
    p = getattr(call.kwargs.get("distance_function"), "norm", call.kwargs.get("p", 2.0))
    is_broadcast = not anchor.shape == positive.shape == negative.shape
    if (
        anchor.dtype not in dtypes.HALVES
        or is_broadcast
        or not (anchor.size and anchor.ndim and 1 < p < math.inf)
    ):
        return {}

    def term(x: Array, y: Array) -> Data:
        sizes = np.abs(x.data - y.data)
        return np.nan_to_num((sizes / np.linalg.norm(sizes, p, -1, keepdims=True)) ** (p - 1))

    rows = anchor.size // anchor.shape[-1] if call.kwargs.get("reduction", "mean") == "mean" else 1
    lost = (4 + 3 * (p - 1)) * bounds.store_error(anchor.dtype) * np.abs(incoming[0])[..., None] / rows
    errors = {anchor: lost * (term(anchor, positive) + term(anchor, negative))}
    if call.kwargs.get("swap"):
        errors[positive] = lost * (term(anchor, positive) + term(positive, negative))
    return errors


def of_triplets(call: Call, incoming: Sequence[Data]) -> dict[Array, Data]:
    """Either side of a jump that is within a rounding is right. Both distances have slopes of up to 1."""
    from torchstone.operators.losses.distance_oracles import undecided_triplets

    errors, triplet, given = of_two_distances(call, incoming), call.args[:3], call.kwargs
    distance = given.get("distance_function")
    if not (
        all(x.ndim and x.size for x in triplet) and isinstance(distance, torch.nn.PairwiseDistance | None)
    ):
        return errors
    p, eps = (distance.norm, distance.eps) if distance else (given.get("p", 2.0), given.get("eps", 1e-6))
    anchor, positive, negative = triplet
    rows = undecided_triplets(
        anchor, positive, negative, given.get("margin", 1.0), p, eps, swap=given.get("swap", False)
    )
    share = np.abs(incoming[0]) / (rows.size if given.get("reduction", "mean") == "mean" else 1)
    jumps = (2 * rows * share)[..., None]
    for x in triplet:
        shared = tuple(dim for dim in range(x.ndim) if x.shape[dim] == 1)
        errors[x] = errors.get(x, 0) + jumps.sum(shared, keepdims=True)
    return errors


describe(
    Traits(gradient_error=of_triplets),
    *full_names("triplet_margin_loss", "triplet_margin_with_distance_loss"),
)
describe(
    Traits(cancelling=of_short_vectors),
    *full_names("cosine_similarity", "cosine_embedding_loss"),
    *full_names("triplet_margin_loss", "triplet_margin_with_distance_loss"),
)


@extra_calls("values", "cdist", *full_names("pdist", "pairwise_distance"))
def close_points(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """Far from the origin an expanded square cancels, and for equal points it may come out negative."""
    for rows in (7, 30):
        x, y = (draw.ordinary((rows, 19), dtype, 997, 1003) for _ in range(2))
        operands = [x] if op.name.endswith("pdist") else [x, y]
        yield Call(f"large-mean/rows={rows}", *operands)
        if op.name == "cdist":
            yield Call(f"same-points/rows={rows}", x, x)
            yield Call(f"large-mean/rows={rows}/no-product", x, y, compute_mode=_MODES[1])


@extra_calls("values", *full_names("cosine_similarity", "cosine_embedding_loss"))
def degenerate_vectors(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    make = Maker(draw, dtype, _ROWS)
    x, y = pair(make)
    rest = [make.signs(_ROWS[0])] if op.name.endswith("loss") else []
    for label, scale in (("parallel", 2), ("opposite", -1), ("zero", 0)):
        yield Call(label, x, x.with_values(x.data * np.int64(scale)), *rest)
    if not rest:
        yield Call("shorter-than-eps", x.with_values(x.data / 64), y, eps=1.0)


@extra_calls("values", "nn.functional.pdist")
def no_pairs(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """Not among the sizes, whose gradients are taken: the CPU's backward crashes, and it is the reference."""
    for shape in ((0, 2), (1, 2), (3, 0)):
        yield Call(f"shape={shape}", draw.ordinary(shape, dtype))


@extra_calls("arguments", "cdist", *full_names("pairwise_distance", "cosine_similarity"))
def broadcasting(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    yield Call("broadcast", draw.ordinary((3, 2, 5, 7), dtype), draw.ordinary((2, 5, 7), dtype))


@extra_calls("sizes", *full_names("cosine_similarity"))
def long_and_correlated(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """Long random vectors are so nearly orthogonal that their cosine is less than its rounding error."""
    if dtype in (torch.float32, torch.bfloat16):
        for shape in ((2, 1023), (1, 2**16 + 1)):
            x, noise = pair(Maker(draw, dtype, shape, whole=True))
            signs = np.array([[1], [-1]])[: shape[0]]
            yield Call(f"correlated/shape={shape}", x, x.with_values(signs * x.data + noise.data))


@extra_calls("sizes", *full_names("triplet_margin_loss", "triplet_margin_with_distance_loss"))
def long_triplets(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """The distances between long random vectors agree in all the digits that 16 bits have."""
    if dtype in dtypes.HALVES:
        yield from _TRIPLET.each_reduction(
            "one-pair-near/shape=3_4097", _triplets(Maker(draw, dtype, (3, 4097)))
        )
