"""What a valid call of a loss between elements is."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from torchstone.operators import Array, Call, Draw, Operator, Pick, dtypes, space
from torchstone.operators.losses.loss_family import Loss, Maker, full_names

#: In a longer sum of ordinary values, the bound would hide a lost term.
_MOST_ROUNDED_TERMS = 256
#: Below so many elements a call costs little more than its overhead, whatever the operator.
_SMALL = 16_000


def work_of(count: float, work: float) -> float:
    """The cost of so many elements, each of which takes `work` in a large call."""
    return count + max(count - _SMALL, 0) * (work - 1)


def pick_maker(
    dtype: torch.dtype, pick: Pick, draw: Draw, work: float, ranks: tuple[int, ...] = (1, 0, 2, 3)
) -> Maker:
    """Rows in a batch of any rank, and their columns."""
    batch = pick.batch("batch", ranks)
    rows, columns = pick.sizes(
        batch.dim("rows"), "columns", cost=lambda rows, columns: work_of(batch.numel(rows) * columns, work)
    )
    shape = (*batch.shape(rows), columns)
    return Maker(draw, dtype, shape, whole=math.prod(shape) > _MOST_ROUNDED_TERMS)


def pick_reduction(op: Operator, pick: Pick) -> str:
    assert isinstance(op.family, Loss)
    return pick.choice("reduction", op.family.reductions)


def _shapes(make: Maker) -> dict[str, dict[str, tuple[int, ...]]]:
    shape = make.shape
    return {
        "same": {"same": shape},
        "broadcast": {"row": shape[-1:], "column": (*shape[:-1], 1), "scalar": ()},
    }


def _pick_weight(name: str, make: Maker, pick: Pick) -> Array | None:
    classes: dict[str, Any] = {"none": {"none": None}, **_shapes(make)}
    shape = pick.among(name, classes)
    return None if shape is None else make.weights(shape)


def _few_places(make: Maker) -> Any:
    """True in about twelve elements, the last among them."""
    few = make.draw.mask(make.shape, 12 / max(math.prod(make.shape), 1)).data.copy()
    few.reshape(-1)[-1:] = True
    return few


@space(*full_names("l1_loss", "smooth_l1_loss", "huber_loss"), values=("nan", "inf"))
@space("nn.functional.mse_loss", values=("nan", "inf"), corners=24)
def difference(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    make = pick_maker(dtype, pick, draw, work=6)
    keywords: dict[str, Any] = {"reduction": pick_reduction(op, pick)}
    x = make.scores()
    shape = pick.among("target", {**_shapes(make), "near": {"near": None}})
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


@space("nn.functional.binary_cross_entropy_with_logits", corners=24)
@space(*full_names("binary_cross_entropy", "multilabel_soft_margin_loss"))
def binary(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    make = replace(pick_maker(dtype, pick, draw, work=16), whole=False)
    keywords = {"reduction": pick_reduction(op, pick), "weight": _pick_weight("weight", make, pick)}
    if op.name.endswith("with_logits"):
        keywords["pos_weight"] = _pick_weight("pos_weight", make, pick)
    x = make.probabilities() if op.name.endswith("entropy") else make.scores()
    targets = pick.choice("targets", ("soft", "hard", "learnt"))
    target = make.probabilities() if targets == "soft" else draw.integers(make.shape, dtype, 0, 1)
    if targets == "learnt" and dtype not in dtypes.HALVES:  # a few terms outweigh all others
        few = _few_places(make)
        sure = 1 - 2.0**-20 if op.name.endswith("entropy") else 16
        x, target = (
            x.with_values(np.where(few, x.data, sure)),
            target.with_values(np.where(few, target.data, 1)),
        )
    return pick.call(x, target, **keywords)


@space(*full_names("soft_margin_loss", "hinge_embedding_loss", "margin_ranking_loss"))
@space(*full_names("kl_div", "poisson_nll_loss", "gaussian_nll_loss"))
def with_own_keywords(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    """Each keyword is at its default or away, and the last operand may be shared by rows or columns."""
    assert isinstance(op.family, Loss)
    make = pick_maker(dtype, pick, draw, work=16)
    *operands, last = op.family.operands(make)
    keywords = {name: value for name, value in op.family.general(make).items() if pick.flag(name)}
    if pick.flag("shared"):
        last = op.family.operands(replace(make, shape=(*make.shape[:-1], 1)))[-1]
    return pick.call(*operands, last, reduction=pick_reduction(op, pick), **keywords)
