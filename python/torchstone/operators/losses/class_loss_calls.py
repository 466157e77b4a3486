"""Losses over the scores of classes."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from torchstone.operators import (
    Array,
    Axis,
    Call,
    Calls,
    Draw,
    Generator,
    Operator,
    Shape,
    calls,
    old_describe,
)
from torchstone.operators.losses.loss_family import (
    LENGTHS,
    LONG,
    Keywords,
    Loss,
    Maker,
    full_names,
    matrix_shapes,
)

_ROWS = (13, 37)
_IMAGES = (3, 5, 2, 19)
_FEATURES = 11
_INDEXED = full_names("nll_loss", "cross_entropy")


def _classes(make: Maker) -> int:
    return make.shape[min(1, len(make.shape) - 1)]


def _labels(make: Maker) -> Array:
    """The last class and the class that `_general` ignores both occur, if there is room."""
    size = (make.shape[0], *make.shape[2:]) if len(make.shape) > 1 else ()
    labels = make.draw.indices(size, _classes(make))
    return make.draw.sprinkled(labels, [_classes(make) - 1, 1], 0.3) if _classes(make) > 1 else labels


def _scored(make: Maker) -> list[Array]:
    return [make.scores(), _labels(make)]


def _general(make: Maker) -> Keywords:
    return {"weight": make.weights(_classes(make)), "ignore_index": 1}


def _spatial_shapes() -> list[Shape]:
    images = [(2, 3, 1, length) for length in LENGTHS[3::3]]
    return [
        *matrix_shapes(),
        (7,),
        (2, 3, 5),
        (2, 3, 2, 3, 2),
        (0, 3, 2, 2),
        (2, 257, 3, 3),
        (130, 3, 2, 2),
        *images,
    ]


_NLL = Loss(
    _scored, _general, shapes=[_IMAGES, _ROWS], size_shapes=_spatial_shapes, special=("zero", "inf", "nan")
)
_NLL.register("nll_loss")
replace(
    _NLL,
    general=lambda make: {**_general(make), "label_smoothing": 0.2},
    others=lambda make: {"label_smoothing=1": {"label_smoothing": 1.0}},
    special=("zero", "tiny", "nan"),
).register("cross_entropy")


@calls("typical", *full_names("cross_entropy"))
def probabilities(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """The targets need not add up to 1."""
    make = Maker(draw, dtype, (3, 5, 19))
    keywords = {"weight": make.weights(5), "label_smoothing": 0.2}
    yield from _NLL.each_reduction("probabilities", [make.scores(), make.shares()], keywords)


@calls("arguments", *_INDEXED)
def ignored_rows(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    for shape in (_ROWS, _IMAGES):
        make = Maker(draw, dtype, shape)
        x, labels = _scored(make)
        for ignored in (-100, -1, 0, 255):
            keywords = {} if ignored == -100 else {"ignore_index": ignored}
            operands = [x, draw.sprinkled(labels, [ignored], 0.3)]
            yield from _NLL.each_reduction(f"{len(shape)}d/ignoring={ignored}", operands, keywords)
    make = Maker(draw, dtype, _ROWS)
    x, labels = _scored(make)
    yield from _NLL.each_reduction(
        "uint8-labels", [x, replace(labels, dtype=torch.uint8).with_values(labels.data)], {}
    )
    if op.name.endswith("cross_entropy"):
        yield from _NLL.each_reduction("probabilities", [x, make.shares()], {})


@calls("values", *_INDEXED)
def nothing_counts(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """The mean of no rows is NaN, and a NaN in an ignored row goes nowhere."""
    for shape in (_ROWS, _IMAGES):
        make, rank = Maker(draw, dtype, shape), f"{len(shape)}d"
        x, labels = _scored(make)
        spoilt = x.with_values(np.where(np.expand_dims(labels.data == 1, 1), math.nan, x.data))
        weight = draw.sprinkled(make.weights(shape[1]), [0], 0.5)
        yield from _NLL.each_reduction(
            f"{rank}/all-ignored", [x, labels.with_values(labels.data * 0 - 100)], {}
        )
        yield from _NLL.each_reduction(f"{rank}/nan-ignored", [spoilt, labels], {"ignore_index": 1})
        yield from _NLL.each_reduction(f"{rank}/zero-weights", [x, labels], {"weight": weight})


@calls("values", *full_names("cross_entropy"))
def extreme_logits(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """Exponentials that overflow or vanish unless the maximum is subtracted, and classes masked by −inf."""
    for shape in (_ROWS, _IMAGES):
        make, rank = Maker(draw, dtype, shape), f"{len(shape)}d"
        for low, high in ((97, 103), (997, 1003), (-1003, -997), (-300, 300)):
            yield from _NLL.each_reduction(
                f"{rank}/{low}..{high}", [make.scores(low, high), _labels(make)], {}
            )
        masked = make.scores().data.copy()
        masked[:, [0, 2]] = -math.inf
        labels = _labels(make)
        operands = [make.scores().with_values(masked), labels.with_values(np.maximum(labels.data, 3))]
        yield from _NLL.each_reduction(f"{rank}/masked", operands, {})


@calls("bounds", *_INDEXED, *full_names("multi_margin_loss"))
def labels_out_of_range(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    for shape in (_ROWS, _IMAGES) if op.name in _INDEXED else (_ROWS,):
        x, labels = _scored(Maker(draw, dtype, shape))
        for label in (-1, shape[1]):
            yield from _NLL.each_reduction(
                f"{len(shape)}d/label={label}", [x, draw.sprinkled(labels, [label], 0)], {}
            )


@calls("errors", *_INDEXED, *full_names("multi_margin_loss"))
def invalid_arguments(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    make = Maker(draw, dtype, _ROWS)
    x, labels = _scored(make)
    yield Call("short-weight", x, labels, weight=make.weights(_ROWS[1] - 1))
    yield Call("float-labels", x, make.scores(0, 1, _ROWS[0]))
    if op.name.endswith("cross_entropy"):
        yield Call("smoothing-above-one", x, labels, label_smoothing=1.5)


def _some_rows(most_columns: int) -> list[Shape]:
    """PyTorch's reduced margin loss of no rows is uninitialised memory, which no waiver could describe."""
    return [shape for shape in (*matrix_shapes(most_columns), (7,)) if shape[0]]


Loss(
    _scored,
    lambda make: {"p": 2, "margin": 1.75, "weight": make.weights(_classes(make))},
    shapes=[_ROWS],
    size_shapes=partial(_some_rows, LONG),
    special=("zero", "tiny"),
).register("multi_margin_loss")


def _label_lists(make: Maker) -> list[Array]:
    """Up to five distinct labels a row, then −1, then labels that do not count."""
    classes = make.shape[-1]
    order = np.argsort(make.draw.ordinary(make.shape, torch.float64).data, -1)
    counts = make.draw.indices((*make.shape[:-1], 1), min(classes, 5) + 1).data
    return [make.scores(), Array(np.where(np.arange(classes) == counts, -1, order), torch.int64)]


Loss(_label_lists, shapes=[_ROWS], size_shapes=partial(_some_rows, 4097), special=("zero", "tiny")).register(
    "multilabel_margin_loss"
)


@calls("sizes", *full_names("multi_margin_loss", "multilabel_margin_loss"))
def no_rows(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    labels = draw.indices((0, 3) if "multilabel" in op.name else 0, 3)
    yield Call("shape=0_3/none", draw.ordinary((0, 3), dtype), labels, reduction="none")


@calls("bounds", *full_names("multilabel_margin_loss"))
def listed_out_of_range(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    x = draw.ordinary((2, 3), dtype)
    yield Call("label=3", x, Array(np.array([[0, -1, 0], [1, 3, -1]]), torch.int64))


def _projected(make: Maker) -> list[Array]:
    rows, classes, *spatial = make.shape
    matrix = make.scores(-1, 1, (classes, *spatial, _FEATURES))
    return [make.scores(-1, 1, (rows, _FEATURES)), matrix, _labels(make)]


def _projection(make: Maker) -> Keywords:
    return {**_general(make), "linear_bias": make.scores(size=make.shape[1:])}


def _projection_shapes() -> list[Shape]:
    return [shape for shape in matrix_shapes(4097) if 0 < shape[0] <= 4097][::2]


_PROJECTED = Loss(
    _projected,
    _projection,
    lambda make: {"label_smoothing": {"label_smoothing": 0.2}},
    shapes=[_ROWS],
    size_shapes=_projection_shapes,
)


def _in_variant(generate: Generator, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """The variants work on chunks of rows: one without a reduction, and one with."""
    for call in generate(op, dtype, draw):
        if op.full_name == op.name:
            yield call
        elif (call.kwargs.get("reduction") == "none") == op.full_name.endswith("_none"):
            chunk = max(5, call.args[0].shape[0] // 3)
            options = vars(torch.nn)["LinearCrossEntropyOptions"](
                allow_retain_graph=True, batch_chunk_size=chunk
            )
            yield Call(call.label, *call.args, **call.kwargs, options=options)


_AXES: tuple[Axis, ...] = ("typical", "values", "sizes", "arguments")
for _axis in _AXES:
    calls(_axis, *full_names("linear_cross_entropy"))(partial(_in_variant, getattr(_PROJECTED, _axis)))
old_describe(
    *full_names("linear_cross_entropy.chunked_none"),
    without={"double-backward": "it is documented as unsupported in chunks"},
)
