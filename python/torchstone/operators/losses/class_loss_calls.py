"""Losses over the scores of classes."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import torch

from torchstone.operators import (
    Array,
    Call,
    Calls,
    Draw,
    Limitation,
    Operator,
    dtypes,
    extra_calls,
    leave_out,
    sizes,
)
from torchstone.operators.losses.loss_family import MATRICES, SHORT_MATRICES, Keywords, Loss, Maker

_ROWS = (13, 37)
_IMAGES = (3, 5, 2, 19)
_FEATURES = 11
_NLL_LOSS, _CROSS_ENTROPY = "nn.functional.nll_loss", "nn.functional.cross_entropy"
_INDEXED = (_NLL_LOSS, _CROSS_ENTROPY)
_MARGIN, _MULTILABEL = "nn.functional.multi_margin_loss", "nn.functional.multilabel_margin_loss"


def _classes(make: Maker) -> int:
    return make.shape[min(1, len(make.shape) - 1)]


def _labels(make: Maker) -> Array:
    """The last class and the class that `_general` ignores both occur, if there is room."""
    size = (make.shape[0], *make.shape[2:]) if len(make.shape) > 1 else ()
    labels = make.draw.indices(size, _classes(make))
    return make.draw.sprinkled(labels, [_classes(make) - 1, 1], 0.3) if _classes(make) > 1 else labels


def scored(make: Maker) -> list[Array]:
    return [make.scores(), _labels(make)]


def _general(make: Maker) -> Keywords:
    return {"weight": make.weights(_classes(make)), "ignore_index": 1}


_SIZES = [*MATRICES, (7,), (2, 3, 5), (2, 3, 2, 3, 2), (0, 3, 2, 2), (2, 257, 3, 3), (130, 3, 2, 2)]
_SIZES += [(2, 3, 1, length) for length in sizes.REDUCED[3::3]]
_NLL = Loss(scored, _general, shapes=[_IMAGES, _ROWS], size_shapes=_SIZES)
replace(_NLL, special=("zero", "inf", "nan")).register(_NLL_LOSS)
replace(
    _NLL,
    general=lambda make: {**_general(make), "label_smoothing": 0.2},
    others=lambda make: {"label_smoothing=1": {"label_smoothing": 1.0}},
).register(_CROSS_ENTROPY)
_each = _NLL.each_reduction
_reduced = replace(_NLL, reductions=("mean", "sum")).each_reduction


@extra_calls("typical", _CROSS_ENTROPY)
def probabilities(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """The targets need not add up to 1."""
    make = Maker(draw, dtype, (3, 5, 19))
    weight, operands = make.weights(5), [make.scores(), make.probabilities()]
    yield from _each("probabilities", operands, weight=weight, label_smoothing=0.2)


@extra_calls("arguments", *_INDEXED)
def ignored_rows(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    for shape in (_ROWS, _IMAGES):
        make = Maker(draw, dtype, shape)
        x, labels = scored(make)
        for ignored in (-100, -1, 0, 255):
            keywords = {} if ignored == -100 else {"ignore_index": ignored}
            operands = [x, draw.sprinkled(labels, [ignored], 0.3)]
            yield from _each(f"{len(shape)}d/ignoring={ignored}", operands, **keywords)
    make = Maker(draw, dtype, _ROWS)
    x, labels = scored(make)
    yield from _each("uint8-labels", [x, replace(labels, dtype=torch.uint8).with_values(labels.data)])
    if op.name == _CROSS_ENTROPY:
        yield from _each("probabilities", [x, make.probabilities()])


@extra_calls("arguments", _NLL_LOSS)
def exact_totals(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """Scores of either sign cancel to less than 16-bit partial sums may round. These add up exactly."""
    if dtype in dtypes.HALVES:
        for shape in (_ROWS, _IMAGES):
            make, rank = Maker(draw, dtype, shape, whole=True), f"whole/{len(shape)}d"
            x, labels = make.scores(-2, -1), _labels(make)
            for ignored in (-100, -1, 0, 255):
                operands = [x, draw.sprinkled(labels, [ignored], 0.3)]
                yield from _reduced(f"{rank}/ignoring={ignored}", operands, ignore_index=ignored)
        make = Maker(draw, dtype, _ROWS, whole=True)
        labels = replace(_labels(make), dtype=torch.uint8)
        yield from _reduced("whole/uint8-labels", [make.scores(-4, -1), labels.with_values(labels.data)])


@extra_calls("sizes", *_INDEXED)
def few_rows_count(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """Each row that counts may round a 16-bit total, so of many rows only twelve do, the last among them."""
    if dtype in dtypes.HALVES:
        for shape in ((257, 3), (4097, 3), (16385, 3), (130, 3, 2, 2), (2, 3, 1, 1025)):
            make = Maker(draw, dtype, shape, whole=True)
            x, labels = make.scores(-4, -1), _labels(make)
            places = np.linspace(0, labels.size - 1, 12).round()
            counts = np.isin(np.arange(labels.size), places).reshape(labels.shape)
            yield from _reduced(
                f"few-count/shape={shape}", [x, labels.with_values(np.where(counts, labels.data, -100))]
            )


@extra_calls("values", *_INDEXED)
def nothing_counts(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """The mean of no rows is NaN, and a NaN in an ignored row goes nowhere."""
    for shape in (_ROWS, _IMAGES):
        make, rank = Maker(draw, dtype, shape), f"{len(shape)}d"
        x, labels = scored(make)
        spoilt = x.with_values(np.where(np.expand_dims(labels.data == 1, 1), math.nan, x.data))
        weight = draw.sprinkled(make.weights(shape[1]), [0], 0.5)
        yield from _each(f"{rank}/all-ignored", [x, labels.with_values(labels.data * 0 - 100)])
        yield from _each(f"{rank}/nan-ignored", [spoilt, labels], ignore_index=1)
        yield from _each(f"{rank}/zero-weights", [x, labels], weight=weight)


@extra_calls("values", _CROSS_ENTROPY)
def extreme_logits(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """Exponentials that overflow or vanish unless the maximum is subtracted, and classes masked by −inf."""
    for shape in (_ROWS, _IMAGES):
        make, rank = Maker(draw, dtype, shape), f"{len(shape)}d"
        for low, high in ((97, 103), (997, 1003), (-1003, -997), (-300, 300)):
            yield from _each(f"{rank}/{low}..{high}", [make.scores(low, high), _labels(make)])
        masked = make.scores().data.copy()
        masked[:, [0, 2]] = -math.inf
        labels = _labels(make)
        operands = [make.scores().with_values(masked), labels.with_values(np.maximum(labels.data, 3))]
        yield from _each(f"{rank}/masked", operands)


@extra_calls("bounds", *_INDEXED, _MARGIN)
def labels_out_of_range(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    shapes = [_ROWS] if op.name == _MARGIN else [_ROWS, _IMAGES]
    for shape in shapes:
        x, labels = scored(Maker(draw, dtype, shape))
        for label in (-1, shape[1]):
            yield from _each(f"{len(shape)}d/label={label}", [x, draw.sprinkled(labels, [label], 0)])


@extra_calls("errors", *_INDEXED)
def invalid_arguments(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    make = Maker(draw, dtype, _ROWS)
    x, labels = scored(make)
    yield Call("short-weight", x, labels, weight=make.weights(_ROWS[1] - 1))
    yield Call("float-labels", x, make.scores(0, 1, _ROWS[0]))
    if op.name == _CROSS_ENTROPY:
        yield Call("smoothing-above-one", x, labels, label_smoothing=1.5)


class MultiMargin(Loss):
    def errors(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield from invalid_arguments(op, dtype, draw)
        yield from super().errors(op, dtype, draw)


MultiMargin(
    scored,
    lambda make: {"p": 2, "margin": 1.75, "weight": make.weights(_classes(make))},
    shapes=[_ROWS],
    size_shapes=[shape for shape in (*MATRICES, (7,)) if shape[0]],
    special=("zero", "tiny"),
).register(_MARGIN)


def label_lists(make: Maker) -> list[Array]:
    """Up to five distinct labels a row, then −1, then labels that do not count."""
    classes = make.shape[-1]
    order = np.argsort(make.draw.ordinary(make.shape, torch.float64).data, -1)
    counts = make.draw.indices((*make.shape[:-1], 1), min(classes, 5) + 1).data
    return [make.scores(), Array(np.where(np.arange(classes) == counts, -1, order), torch.int64)]


_SOME_ROWS = [shape for shape in (*SHORT_MATRICES, (7,)) if shape[0]]
Loss(label_lists, shapes=[_ROWS], size_shapes=_SOME_ROWS, special=("zero", "tiny")).register(_MULTILABEL)
_UNINITIALISED = "PyTorch returns uninitialised memory, which no waiver could describe"
leave_out(
    Limitation(("sizes", "combinations"), _UNINITIALISED, part="the mean and sum of no rows"),
    _MARGIN,
    _MULTILABEL,
)


@extra_calls("sizes", _MARGIN, _MULTILABEL)
def no_rows(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    labels = draw.indices((0, 3) if op.name == _MULTILABEL else 0, 3)
    yield Call("shape=0_3/none", draw.ordinary((0, 3), dtype), labels, reduction="none")


@extra_calls("bounds", _MULTILABEL)
def listed_out_of_range(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    x = draw.ordinary((2, 3), dtype)
    yield Call("label=3", x, Array(np.array([[0, -1, 0], [1, 3, -1]]), torch.int64))


def _projected(make: Maker) -> list[Array]:
    rows, classes, *spatial = make.shape
    matrix = make.scores(-1, 1, (classes, *spatial, _FEATURES))
    return [make.scores(-1, 1, (rows, _FEATURES)), matrix, _labels(make)]


def _in_variant(op: Operator, calls: Iterable[Call], least_chunk: int = 5) -> Calls:
    """The variants work on chunks of rows: one without a reduction, and one with."""
    for call in calls:
        if op.full_name == op.name:
            yield call
        elif (call.kwargs.get("reduction") == "none") == op.full_name.endswith("_none"):
            chunk = max(least_chunk, call.args[0].shape[0] // 3)
            make_options = vars(torch.nn)["LinearCrossEntropyOptions"]
            options = make_options(allow_retain_graph=True, batch_chunk_size=chunk)
            yield Call(call.label, *call.args, **call.kwargs, options=options)


class LinearCrossEntropy(Loss):
    def limitations(self, op: Operator) -> Iterator[Limitation]:
        yield from super().limitations(op)
        if op.full_name.endswith("chunked"):
            yield Limitation("batched", "this variant always reduces its rows")
        if op.full_name.endswith("chunked_none"):
            yield Limitation("double-backward", "it is documented as unsupported in chunks")

    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        return _in_variant(op, super().typical(op, dtype, draw))

    def values(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        return _in_variant(op, super().values(op, dtype, draw))

    def sizes(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        return _in_variant(op, super().sizes(op, dtype, draw))

    def arguments(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        return _in_variant(op, super().arguments(op, dtype, draw))

    def batched(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        """In long chunks, since the rows are repeated up to millions of times."""
        x, matrix, labels = _projected(Maker(draw, dtype, (13, 7)))
        call = Call("rows", x.as_batch(), matrix, labels.as_batch(), reduction="none")
        return _in_variant(op, [call], least_chunk=4099)

    def errors(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        make = Maker(draw, dtype, _ROWS)
        (x, matrix, labels), short = _projected(make), make.weights(_ROWS[1] - 1)
        calls = [
            *self.each_reduction("unlike-features", [x, matrix.with_values(matrix.data[:, 1:]), labels]),
            *self.each_reduction("short-bias", [x, matrix, labels], linear_bias=short),
        ]
        if op.full_name == op.name:  # in chunks, only an index out of range would give these away
            calls += self.each_reduction("too-few-labels", [x, matrix, labels.with_values(labels.data[1:])])
            calls += self.each_reduction("short-weight", [x, matrix, labels], weight=short)
        return _in_variant(op, calls)


LinearCrossEntropy(
    _projected,
    lambda make: {**_general(make), "linear_bias": make.scores(size=make.shape[1:])},
    lambda make: {"label_smoothing": {"label_smoothing": 0.2}},
    shapes=[_ROWS],
    size_shapes=[shape for shape in SHORT_MATRICES if 0 < shape[0] <= 4097][::2],
).register("nn.functional.linear_cross_entropy")
