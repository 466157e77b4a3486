"""What a valid call of a loss between elements is."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from torchstone.operators import Array, Batch, Call, Draw, Operator, Pick, space
from torchstone.operators.losses.loss_family import Loss, Maker, full_names

#: In a longer sum of ordinary values, the bound would hide a lost term.
_MOST_ROUNDED_TERMS = 256
#: Below so many elements a call costs little more than its overhead, whatever the operator.
_SMALL = 1100


def work_of(count: float, work: float) -> float:
    """The cost of so many elements, each of which takes `work` in a large call."""
    return count + max(count - _SMALL, 0) * (work - 1)


def _batches(*frames: tuple[int | None, ...]) -> dict[str, Batch]:
    return {str(Batch(frame)): Batch(frame) for frame in frames}


#: One size varies: that of the last dimension, or of another.
SHAPES = {
    "long": _batches((2, None), (None,), (1, None), (2, 1, None), (1, 2, 2, None)),
    "many": _batches((None, 3), (None, 1), (2, None, 2), (None, 2, 1, 2)),
}
MATRICES = {
    "long": _batches((2, None), (None,), (1, None)),
    "many": _batches((None, 5), (None, 1), (None, 2)),
}


def pick_maker(
    dtype: torch.dtype, pick: Pick, draw: Draw, work: float, shapes: dict[str, dict[str, Batch]] = SHAPES
) -> Maker:
    frame = pick.among("shape", shapes)
    (size,) = pick.sizes("size", cost=lambda size: work_of(size, work * frame.numel(1)))
    return Maker(draw, dtype, frame.shape(size), whole=frame.numel(size) > _MOST_ROUNDED_TERMS)


def pick_reduction(op: Operator, pick: Pick) -> str:
    assert isinstance(op.family, Loss)
    return pick.choice("reduction", op.family.reductions)


def _shapes(make: Maker) -> dict[str, dict[str, tuple[int, ...]]]:
    shape = make.shape
    return {
        "same": {"same": shape},
        "broadcast": {"row": shape[-1:], "column": (*shape[:-1], 1), "scalar": ()},
    }


def pick_weight(name: str, make: Maker, pick: Pick) -> Array | None:
    """Under a sparse one, a lost term shows in a long sum."""
    shapes = _shapes(make)
    some: dict[str, Any] = {**shapes["same"], **shapes["broadcast"], "sparse": "sparse"}
    shape = pick.among(name, {"none": {"none": None}, "some": some})
    if shape == "sparse":
        return (weight := make.weights()).with_values(weight.data * _few_places(make))
    return None if shape is None else make.weights(shape)


def _few_places(make: Maker) -> Any:
    """True in about twelve elements, the last among them."""
    few = make.draw.mask(make.shape, 12 / max(math.prod(make.shape), 1)).data.copy()
    few.reshape(-1)[-1:] = True
    return few


@space(*full_names("l1_loss", "smooth_l1_loss", "huber_loss"), values=("nan", "inf"))
@space("nn.functional.mse_loss", values=("nan", "inf"))
def difference(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    make = pick_maker(dtype, pick, draw, work=6)
    keywords: dict[str, Any] = {"reduction": pick_reduction(op, pick)}
    x = make.scores()
    targets: dict[str, Any] = {**_shapes(make), "near": {"near": None}}
    shape = pick.among("target", targets)
    target = make.scores(size=shape)
    if shape is None:  # so that one lost term shows in a long sum, in 16 bits too
        target = target.with_values(np.where(_few_places(make), x.data + 2, x.data))
    if op.name.endswith("smooth_l1_loss"):
        keywords["beta"] = pick.among("beta", {"1": [1.0], "other": [2.0, 0.11, 100.0], "0": [0.0]})
    elif not dtype.is_complex and pick.flag("weight"):
        keywords["weight"] = make.weights()
    if op.name.endswith("huber_loss"):
        keywords["delta"] = pick.among("delta", {"1": [1.0], "other": [2.0, 0.11, 100.0]})
    return pick.call(x, target, **keywords)


@space("nn.functional.binary_cross_entropy_with_logits")
@space(*full_names("binary_cross_entropy", "multilabel_soft_margin_loss"))
def binary(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    make = replace(pick_maker(dtype, pick, draw, work=24), whole=False)
    keywords = {"reduction": pick_reduction(op, pick), "weight": pick_weight("weight", make, pick)}
    if op.name.endswith("with_logits"):
        keywords["pos_weight"] = pick_weight("pos_weight", make, pick)
    x = make.probabilities() if op.name.endswith("entropy") else make.scores()
    target = (
        draw.integers(make.shape, dtype, 0, 1) if pick.detail("hard", (False, True)) else make.probabilities()
    )
    return pick.call(x, target, **keywords)


@space(*full_names("soft_margin_loss", "hinge_embedding_loss", "margin_ranking_loss"))
@space(*full_names("kl_div", "poisson_nll_loss", "gaussian_nll_loss"))
def with_own_keywords(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    """Each keyword is at its default or away, and the last operand may be shared by rows or columns."""
    assert isinstance(op.family, Loss)
    make = pick_maker(dtype, pick, draw, work=24)
    *operands, last = op.family.operands(make)
    keywords = {name: value for name, value in op.family.general(make).items() if pick.flag(name)}
    if pick.flag("shared"):
        last = op.family.operands(replace(make, shape=(*make.shape[:-1], 1)))[-1]
    return pick.call(*operands, last, reduction=pick_reduction(op, pick), **keywords)
