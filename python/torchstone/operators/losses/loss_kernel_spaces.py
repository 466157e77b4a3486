"""What a valid call of a loss's own overload is. Forward and backward share a space."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from torchstone.operators import Array, Call, Dim, Draw, Operator, Pick, Shape, array, space, tiled
from torchstone.operators.losses.class_loss_calls import label_lists
from torchstone.operators.losses.class_loss_spaces import (
    ignored_shares,
    labels_to_both_ends,
    pick_class_weight,
    pick_ignored,
    pick_rows,
)
from torchstone.operators.losses.loss_family import Maker
from torchstone.operators.losses.loss_kernel_calls import (
    BINARY,
    MARGINS,
    MULTILABEL,
    REDUCTIONS,
    ClassLossKernel,
    LossKernel,
)
from torchstone.operators.losses.pointwise_loss_spaces import pick_maker, pick_weight, work_of

#: `C` classes, and `N` images or pixels.
_IMAGES = {"images": ("NxCx1x3", "NxCx2x1"), "pixels": ("2xCx1xN", "1xCxNx2", "2xCxNx1")}
_SCALES = {"smooth_l1_loss": ("beta", [0.0]), "huber_loss": ("delta", [])}


def _call(op: Operator, pick: Pick, make: Maker, x: Array, target: Array, **keywords: Any) -> Call:
    family = op.family
    assert isinstance(family, LossKernel)
    reduction = pick.choice("reduction", {name: number for number, name in enumerate(REDUCTIONS)})
    if isinstance(family, ClassLossKernel):
        keywords["into"] = pick.flag("into")
    elif family.is_backward:  # a second derivative passes a whole tensor whatever the reduction
        keywords["incoming"] = pick.choice("incoming", {"whole": x.shape, "0d": ()})
    return family.call("", make, x, target, **keywords, reduction=reduction)


@space(LossKernel, values=("nan", "inf"))
def difference(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    make = pick_maker(dtype, pick, draw, work=12)
    smaller = {"row": make.shape[-1:], "column": (*make.shape[:-1], 1), "scalar": ()}
    shape = pick.among("target", {"same": {"same": make.shape}, "broadcast": smaller})
    keywords = {}
    for loss, (name, edge) in _SCALES.items():
        if loss in op.name:
            keywords[name] = pick.among(name, {"usual": [1.0, 2.0, 0.11, 100.0], "0": edge})
    return _call(op, pick, make, make.scores(), make.scores(size=shape), **keywords)


@space(*BINARY)
def binary(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    make = replace(pick_maker(dtype, pick, draw, work=24), whole=False)
    weight, is_hard = pick_weight("weight", make, pick), pick.detail("hard", (False, True))
    target = draw.integers(make.shape, dtype, 0, 1) if is_hard else make.probabilities()
    return _call(op, pick, make, make.probabilities(), target, weight=weight)


def _pick_scores(pick: Pick, *, spatial: bool) -> Shape:
    frame = pick.among("shape", _IMAGES if spatial else {"matrix": ("NxC",), "row": ("C",)}).split("x")
    fixed = math.prod(int(size) for size in frame if size.isdecimal())
    rows, classes = pick.sizes(
        Dim("rows") if "N" in frame else Dim("rows", 1, 1),
        Dim("classes", 1, usual=255 if not spatial else 15),
        cost=lambda rows, classes: work_of(fixed * rows * classes, 4),
    )
    return tuple(int({"N": rows, "C": classes}.get(size, size)) for size in frame)


@space(ClassLossKernel, values=("nan", "-inf"))
def nll_loss(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    shape = _pick_scores(pick, spatial="2d" in op.name)
    classes, rest = shape[len(shape) > 1], (*shape[: len(shape) > 1], *shape[2:])
    share = pick.choice("ignored", ignored_shares(math.prod(rest)))
    labels, keywords = pick_ignored(labels_to_both_ends(rest, classes, draw), classes, share, pick, draw)
    if len(shape) < 3 and pick.detail("uint8", (False, True)):
        labels = array(np.where(labels.data < 0, 0, labels.data % min(classes, 256)), torch.uint8)
    make = Maker(draw, dtype, shape, whole=labels.size > 12)
    keywords = {"weight": pick_class_weight(classes, dtype, pick, draw), "ignore_index": -100} | keywords
    return _call(op, pick, make, tiled(shape, lambda size: make.scores(-4, -1, size)), labels, **keywords)


@space(*MARGINS)
def multi_margin_loss(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    make = pick_rows(dtype, pick, draw, work=12)
    *rows, classes = make.shape
    keywords = {
        "p": pick.choice("p", (1, 2)),
        "margin": pick.among("margin", {"1": [1.0], "other": [1.75, 0.25, 0.0]}),
        "weight": pick_class_weight(classes, dtype, pick, draw),
    }
    return _call(op, pick, make, make.scores(), labels_to_both_ends(tuple(rows), classes, draw), **keywords)


@space(*MULTILABEL)
def multilabel_margin_loss(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    make = pick_rows(dtype, pick, draw, work=100)
    x, labels = label_lists(make)
    if pick.flag("duplicates"):
        labels = labels.with_values(np.where(labels.data < 0, -1, labels.data // 2))
    return _call(op, pick, make, x, labels)
