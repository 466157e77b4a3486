"""Distances and angles between vectors, and the losses made of them."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch

from torchstone.operators import Array, Call, Calls, Draw, Operator, calls, dtypes
from torchstone.operators.losses.loss_family import LENGTHS, Keywords, Loss, Maker, full_names, matrix_shapes

_ROWS = (13, 37)
_ORDERS = (0, 0.5, 1, 3, math.inf)
_MODES = ("use_mm_for_euclid_dist", "donot_use_mm_for_euclid_dist", "use_mm_for_euclid_dist_if_necessary")


def _pair(make: Maker) -> list[Array]:
    return [make.scores(), make.scores()]


def _short(x: Array) -> Array:
    """Backward divides by the product of the squared lengths, which would underflow in float16."""
    return x.with_values(x.data / 8) if x.dtype.is_floating_point else x


def _orders(make: Maker) -> Mapping[str, Keywords]:
    return {f"p={p}": {"p": p} for p in _ORDERS}


def _two_sets(make: Maker) -> list[Array]:
    return [make.scores(), make.scores(size=(*make.shape[:-2], 3, make.shape[-1]))]


def _triplets(make: Maker) -> list[Array]:
    """In each row one pair is much the nearest, so no rounding can carry it across the hinge or the swap."""
    anchor, first, second = (make.scores() for _ in range(3))
    if make.whole or not dtypes.is_inexact(make.dtype):
        return [anchor, first, second]
    turn = np.arange(make.shape[0])[:, None] % 3
    positive = np.where(turn == 0, anchor.data + first.data / 4, first.data)
    negative = np.where(
        turn == 0, second.data, np.where(turn == 1, anchor.data, first.data) + second.data / 4
    )
    return [anchor, first.with_values(positive), second.with_values(negative)]


_DISTANCE = Loss(_pair, shapes=[(2, 3, 5, 19)], size_shapes=matrix_shapes, reductions=())

replace(
    _DISTANCE,
    general=lambda make: {"p": 1.5, "eps": 0.25, "keepdim": True},
    others=_orders,
    special=("zero", "tiny", "inf", "nan"),
).register("pairwise_distance")
replace(
    _DISTANCE,
    general=lambda make: {"dim": -1, "eps": 1e-3},
    others=lambda make: {f"dim={dim}": {"dim": dim} for dim in (0, 2)},
).register("cosine_similarity")
replace(
    _DISTANCE,
    operands=_two_sets,
    general=lambda make: {"p": 1.5},
    others=lambda make: {**_orders(make), **{mode: {"compute_mode": mode} for mode in _MODES}},
    size_shapes=lambda: [*matrix_shapes(4097), (25, 3), (26, 3), (3, 0), (0, 2, 3), (257, 2, 3)],
).register("cdist")
replace(
    _DISTANCE,
    operands=lambda make: [make.scores()],
    general=lambda make: {"p": 1.5},
    others=_orders,
    shapes=[_ROWS],
    size_shapes=lambda: [*((3, n) for n in LENGTHS[2:]), *((n, 2) for n in (2, 17, 33, 65, 257))],
    has_rows=False,
).register("pdist")

Loss(
    lambda make: [*map(_short, _pair(make)), make.signs(make.shape[:-1])],
    lambda make: {"margin": -0.1},
    shapes=[_ROWS],
    size_shapes=lambda: [*matrix_shapes(), (7,)],
).register("cosine_embedding_loss")

_TRIPLET = Loss(
    _triplets,
    lambda make: {"margin": 1.75, "p": 3.0, "eps": 0.25, "swap": True},
    shapes=[_ROWS],
    size_shapes=lambda: [*matrix_shapes(4097)[::2], (7,), (2, 3, 5)],
)
_TRIPLET.register("triplet_margin_loss")
replace(
    _TRIPLET,
    general=lambda make: {"margin": 1.75, "swap": True},
    others=lambda make: {"distance_function": {"distance_function": torch.nn.PairwiseDistance(p=1)}},
).register("triplet_margin_with_distance_loss")


@calls("values", *full_names("cdist", "pdist", "pairwise_distance"), dtypes=dtypes.FLOATS)
def close_points(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """Far from the origin an expanded square cancels, and for equal points it may come out negative."""
    for rows in (7, 30):
        x, y = (draw.ordinary((rows, 19), dtype, 997, 1003) for _ in range(2))
        operands = [x] if op.name.endswith("pdist") else [x, y]
        yield Call(f"large-mean/rows={rows}", *operands)
        if op.name == "cdist":
            yield Call(f"same-points/rows={rows}", x, x)
            yield Call(f"large-mean/rows={rows}/no-product", x, y, compute_mode=_MODES[1])


@calls("values", *full_names("cosine_similarity", "cosine_embedding_loss"), dtypes=dtypes.FLOATS)
def degenerate_vectors(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    make = Maker(draw, dtype, _ROWS)
    x, y = _pair(make)
    rest = [make.signs(_ROWS[0])] if op.name.endswith("loss") else []
    for label, scale in (("parallel", 2), ("opposite", -1), ("zero", 0)):
        yield Call(label, x, x.with_values(x.data * scale), *rest)
    if not rest:
        yield Call("shorter-than-eps", x.with_values(x.data / 64), y, eps=1.0)


@calls("values", *full_names("pdist"))
def no_pairs(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """Not among the sizes, whose gradients are taken: the CPU's backward crashes, and it is the reference."""
    for shape in ((0, 2), (1, 2), (3, 0)):
        yield Call(f"shape={shape}", draw.ordinary(shape, dtype))


@calls("arguments", *full_names("cdist", "pairwise_distance", "cosine_similarity"))
def broadcasting(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    yield Call("broadcast", draw.ordinary((3, 2, 5, 7), dtype), draw.ordinary((2, 5, 7), dtype))


@calls("errors", *full_names("cdist", "pdist", "pairwise_distance", "cosine_similarity"))
def invalid_distances(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    x = draw.ordinary((3, 5), dtype)
    if op.name.endswith("pdist"):
        yield Call("three-dimensions", draw.ordinary((2, 3, 5), dtype))
        yield Call("negative-order", x, p=-1.0)
    else:
        yield Call("unlike-lengths", x, draw.ordinary((3, 4), dtype))
    if op.name == "cdist":
        yield Call("negative-order", x, x, p=-1.0)
