"""What a valid distance between vectors is, or a loss made of such."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from torchstone.operators import Array, Call, Dim, Draw, Operator, Pick, dtypes, space
from torchstone.operators.losses.loss_family import Maker, full_names
from torchstone.operators.losses.pointwise_loss_spaces import MATRICES, pick_maker, pick_reduction, work_of

_ORDERS = {"2": [2.0], "1": [1.0], "inf": [math.inf], "other": [1.5, 3.0, 0.5, 0.0]}
_MODES = {
    "default": "use_mm_for_euclid_dist_if_necessary",
    "product": "use_mm_for_euclid_dist",
    "direct": "donot_use_mm_for_euclid_dist",
}


def _pick_pair(make: Maker, pick: Pick) -> list[Array]:
    """Long random vectors are nearly orthogonal, so these have a part in common. None is zero."""
    other = pick.among("other", {"same": ["same"], "row": ["second-row", "first-row"]})
    shared = make.scores(size=make.shape if other == "same" else make.shape[-1:])
    signs = 1 - 2 * make.draw.mask((*make.shape[:-1], 1)).data
    values = make.scores().data + shared.data * signs, shared.data
    pair = [shared.with_values(np.where(data == 0, 1, data)) for data in values]
    return pair[::-1] if other == "first-row" else pair


@space("nn.functional.pairwise_distance", values=("nan", "inf"))
def pairwise_distance(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    make = pick_maker(dtype, pick, draw, work=12)
    pair, p = _pick_pair(make, pick), pick.among("p", _ORDERS)
    if math.isinf(p) and all(make.shape):  # or rounded differences would tie for the gradient
        full = int(pair[1].size > pair[0].size or pair[1].ndim > pair[0].ndim)
        peaks = np.arange(make.shape[-1]) == draw.indices((*make.shape[:-1], 1), make.shape[-1]).data
        pair[full] = pair[full].with_values(np.where(peaks, 30, pair[full].data))
    eps = pick.choice("eps", (1e-6, 0.25))
    return pick.call(*pair, p=p if all(make.shape) else 2.0, eps=eps, keepdim=pick.flag("keepdim"))


@space("nn.functional.cosine_similarity")
def cosine_similarity(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    make = pick_maker(dtype, pick, draw, work=20)
    pair, rank = _pick_pair(make, pick), len(make.shape)
    dim = pick.choice("dim", {"last": -1, "first": 0, "second": min(1, rank - 1)})
    full = (x.like(x.data.reshape((1,) * (rank - x.ndim) + x.shape), dtype) for x in pair)
    moved = [x.like(np.moveaxis(x.data, -1, dim).copy(), dtype) for x in full]
    return pick.call(*(pair if dim == -1 else moved), dim=dim, eps=pick.choice("eps", (1e-8, 1e-3, 5.0)))


@space("nn.functional.cosine_embedding_loss")
def cosine_embedding_loss(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    """Backward divides by the product of the squared lengths, which must stay within float16."""
    make = replace(pick_maker(dtype, pick, draw, work=12, shapes=MATRICES), whole=False)
    limits = (0.25, 0.5) if dtype.is_floating_point else (1, 4)
    x, y = (make.scores(*limits) for _ in range(2))
    signs, flips = make.signs().data, make.signs(make.shape[:-1]).data[..., None]
    agreeing = np.where(draw.mask(make.shape, 0.8).data, signs, make.signs().data) * flips
    if dtype.is_signed:
        x, y = x.with_values(x.data * signs), y.with_values(y.data * agreeing)
    margin = pick.choice("margin", (0.0, -0.1, 0.4))
    return pick.call(x, y, make.signs(make.shape[:-1]), margin=margin, reduction=pick_reduction(op, pick))


@space(*full_names("triplet_margin_loss", "triplet_margin_with_distance_loss"))
def triplet_margin_loss(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    """In each row one pair is much the nearest, which keeps most rows away from the hinge and the swap."""
    make = replace(pick_maker(dtype, pick, draw, work=30), whole=False)
    anchor, positive, negative = (make.scores() for _ in range(3))
    if dtypes.is_inexact(dtype):
        turn = draw.indices((*make.shape[:-1], 1), 3).data
        signs = 1 - 2 * draw.mask(make.shape).data
        near, far = (signs * make.scores(*limits).data for limits in ((0.5, 0.75), (3.5, 4.5)))
        positive = anchor.with_values(anchor.data + np.where(turn == 0, near, far))
        negative = anchor.with_values(anchor.data + np.choose(turn, [-far, -near, far - near]))
    distance = {"p": pick.choice("p", (2.0, 1.0, 3.0)), "eps": pick.detail("eps", (1e-6, 0.25))}
    keywords: dict[str, Any] = distance
    if op.name.endswith("distance_loss"):
        is_default = distance == {"p": 2.0, "eps": 1e-6}
        keywords = (
            {}
            if is_default
            else {"distance_function": torch.nn.PairwiseDistance(distance["p"], distance["eps"])}
        )
    keywords |= {"margin": pick.detail("margin", (1.0, 1.75)), "swap": pick.flag("swap")}
    return pick.call(anchor, positive, negative, reduction=pick_reduction(op, pick), **keywords)


@space("cdist")
def cdist(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    """Beyond 25 points, the default is a matrix product."""
    batches: dict[str, Any] = {
        "none": {"none": ((), ())},
        "same": {"2": ((2,), (2,)), "1x2": ((1, 2), (1, 2))},
        "broadcast": {"first": ((2,), ()), "second": ((1,), (2,)), "both": ((2, 1), (2,))},
    }
    first, second = pick.among("batch", batches)
    rows, others, features = pick.sizes(
        "rows", "others", "features", cost=lambda *sizes: work_of(math.prod(sizes), 20)
    )
    make = Maker(draw, dtype, (), whole=features > 256)
    x, y = make.scores(size=(*first, rows, features)), make.scores(size=(*second, others, features))
    # The gradient of a distance that a product has cancelled to nothing has no bound.
    y = y.with_values(y.data + 10 * (np.arange(features) == 0))
    return pick.call(x, y, pick.among("p", _ORDERS), pick.choice("compute_mode", _MODES))


@space("nn.functional.pdist")
def pdist(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    """The CPU's backward crashes under two rows, and without columns."""
    rows, features = pick.sizes(
        Dim("rows", 2), Dim("features", 1), cost=lambda rows, features: work_of(rows**2 * features / 2, 10)
    )
    return pick.call(Maker(draw, dtype, (rows, features), features > 256).scores(), pick.among("p", _ORDERS))
