"""What a valid call of a loss over classes is."""

import math
from typing import Any

import numpy as np
import torch

from torchstone.operators import Array, Call, Dim, Draw, Operator, Pick, Shape, array, space, terms, tiled
from torchstone.operators.losses.class_loss_calls import label_lists
from torchstone.operators.losses.loss_family import Maker
from torchstone.operators.losses.pointwise_loss_spaces import pick_reduction, work_of

#: `C` classes, and `N` rows or pixels.
_FRAMES = {
    "images": ("NxCx2", "NxCx1x3", "NxCx2x1", "NxCx1x2x1"),
    "matrix": ("NxC",),
    "pixels": ("2xCxN", "2xCx1xN", "1xCxNx2", "1xCx2x1xN"),
}
#: Each row that counts may round a 16-bit total, and hides the loss of another.
_FEW_ROWS = 12


def _pick_shape(pick: Pick, work: float) -> Shape:
    frame = pick.among("shape", _FRAMES).split("x")
    work *= 1 if len(frame) == 2 else 2
    rows, classes = pick.sizes(
        "rows", Dim("classes", 1), cost=lambda rows, classes: work_of(rows * classes, work)
    )
    if pick.detail("squeezed", (False, True)) and len(frame) == 2 and rows == 1:
        return (classes,)
    return tuple({"N": rows, "C": classes}.get(token) or int(token.strip("NC") or 0) for token in frame)


def labels_to_both_ends(shape: Shape, classes: int, draw: Draw) -> Array:
    """They reach both ends."""
    labels = draw.indices(shape, classes).data.copy()
    labels.reshape(-1)[:1], labels.reshape(-1)[-1:] = 0, classes - 1
    return array(labels, torch.int64, broadcastable=True)


def ignored_shares(rows: int) -> dict[str, float]:
    """Of the rows that are ignored."""
    return {"none": 0, "some": 0.3, "most": 1 - _FEW_ROWS / max(rows, 2 * _FEW_ROWS)}


def pick_ignored(
    labels: Array, classes: int, share: float, pick: Pick, draw: Draw
) -> tuple[Array, dict[str, Any]]:
    index = pick.detail(
        "ignore_index", {"-100": -100, "first": 0, "last": classes - 1, "past": classes, "-1": -1}
    )
    ignored = draw.mask(labels.shape, share).data.copy()
    ignored.reshape(-1)[-1:] = False
    keywords = {} if index == -100 else {"ignore_index": index}
    return labels.with_values(np.where(ignored, index, labels.data)), keywords


def pick_class_weight(classes: int, dtype: torch.dtype, pick: Pick, draw: Draw) -> Array | None:
    return draw.integers(classes, dtype, 1, 3) if pick.flag("weight") else None


@space("nn.functional.nll_loss", values=("nan", "-inf"), corners=16)
def nll_loss(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    shape = _pick_shape(pick, work=2)
    classes, rest = shape[len(shape) > 1], (*shape[: len(shape) > 1], *shape[2:])
    share = pick.choice("ignored", ignored_shares(math.prod(rest)))
    labels, keywords = pick_ignored(labels_to_both_ends(rest, classes, draw), classes, share, pick, draw)
    if pick.detail("uint8", (False, True)) and len(shape) < 3:
        labels = array(np.where(labels.data < 0, 0, labels.data % min(classes, 256)), torch.uint8)
    make = Maker(draw, dtype, shape, whole=labels.size > _FEW_ROWS)
    x = tiled(shape, lambda size: make.scores(-4, -1, size))
    weight = pick_class_weight(classes, dtype, pick, draw)
    return pick.call(x, labels, weight, reduction=pick_reduction(op, pick), **keywords)


def _logits(shape: Shape, dtype: torch.dtype, draw: Draw, offset: float) -> Array:
    """One class in each line, the last in the first line, weighs about as much as all others together."""
    axis = int(len(shape) > 1)
    data = draw.ordinary(shape, torch.float64, -2, 2).data
    heavy = draw.indices([1 if n == axis else size for n, size in enumerate(shape)], shape[axis]).data.copy()
    heavy.reshape(-1)[:1] = shape[axis] - 1
    np.put_along_axis(data, heavy, shape[axis].bit_length() * 2 // 3 + 1, axis)
    return array(data + offset, dtype, broadcastable=True)


@space("nn.functional.cross_entropy", corners=24)
def cross_entropy(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    shape = _pick_shape(pick, work=16)
    classes, rest = shape[len(shape) > 1], (*shape[: len(shape) > 1], *shape[2:])
    share = pick.detail("ignored", ignored_shares(math.prod(rest)))
    target, keywords = pick_ignored(labels_to_both_ends(rest, classes, draw), classes, share, pick, draw)
    if pick.flag("probabilities"):
        scale = 2.0 ** -min(classes.bit_length(), 12)
        target, keywords = tiled(shape, lambda size: draw.ordinary(size, dtype, scale, 2 * scale)), {}
    keywords["label_smoothing"] = pick.among("label_smoothing", {"0": [0.0], "some": [0.1, 0.2, 1.0]})
    x = _logits(shape, dtype, draw, pick.detail("offset", {"0": 0, "3": 3, "-7": -7, "100": 100}))
    weight = pick_class_weight(classes, dtype, pick, draw)
    return pick.call(x, target, weight, reduction=pick_reduction(op, pick), **keywords)


@space("nn.functional.linear_cross_entropy")
def linear_cross_entropy(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    features = pick.detail("features", (5, 1, 16, 33))
    rows, classes = pick.sizes(
        Dim("rows", 1), Dim("classes", 2), cost=lambda rows, classes: work_of(2 * rows * classes, 24)
    )
    x, matrix = (terms(draw, (count, features), dtype, features) for count in (rows, classes))
    x = x.with_values(x.data / 2 ** (features.bit_length() // 2 + 1))  # keeps the logits near 1
    share = pick.detail("ignored", ignored_shares(rows))
    labels, keywords = pick_ignored(labels_to_both_ends((rows,), classes, draw), classes, share, pick, draw)
    keywords["weight"] = pick_class_weight(classes, dtype, pick, draw)
    keywords["linear_bias"] = draw.ordinary(classes, dtype, -1, 1) if pick.flag("bias") else None
    if op.full_name == op.name:
        keywords["label_smoothing"] = pick.choice("label_smoothing", (0.0, 0.2))
        return pick.call(x, matrix, labels, reduction=pick_reduction(op, pick), **keywords)
    chunk = pick.among(
        "chunks",
        {"one": {"one": rows, "past": rows + 1}, "more": {"two": -(-rows // 2), "ragged": rows // 3 + 1}},
    )
    options = vars(torch.nn)["LinearCrossEntropyOptions"](allow_retain_graph=True, batch_chunk_size=chunk)
    reduction = "none" if op.full_name.endswith("_none") else pick.choice("reduction", ("mean", "sum"))
    return pick.call(x, matrix, labels, reduction=reduction, options=options, **keywords)


def pick_rows(dtype: torch.dtype, pick: Pick, draw: Draw, work: float) -> Maker:
    """Of no rows, PyTorch returns uninitialised memory."""
    batch = pick.batch("batch", ranks=(1, 0))
    rows, classes = pick.sizes(
        batch.dim("rows", least=1),
        Dim("classes", 1),
        cost=lambda rows, classes: work_of(rows * classes, work),
    )
    return Maker(draw, dtype, (*batch.shape(rows), classes), whole=rows * classes > 256)


@space("nn.functional.multi_margin_loss")
def multi_margin_loss(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    make = pick_rows(dtype, pick, draw, work=8)
    *rows, classes = make.shape
    return pick.call(
        make.scores(),
        labels_to_both_ends(tuple(rows), classes, draw),
        p=pick.choice("p", (1, 2)),
        margin=pick.among("margin", {"1": [1.0], "other": [1.75, 0.25, 0.0]}),
        weight=pick_class_weight(classes, dtype, pick, draw),
        reduction=pick_reduction(op, pick),
    )


@space("nn.functional.multilabel_margin_loss")
def multilabel_margin_loss(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    make = pick_rows(dtype, pick, draw, work=100)
    x, labels = label_lists(make)
    if pick.flag("duplicates"):
        labels = labels.with_values(np.where(labels.data < 0, -1, labels.data // 2))
    return pick.call(x, labels, reduction=pick_reduction(op, pick))
