"""Losses over the scores of classes."""

from typing import Any

import numpy as np

from torchstone.operators import Array, Data, Expected, Step, dot_error, dtypes, exact, quantum, roundoff
from torchstone.operators.losses.loss_terms import SOURCE, functional, margin_plus, reduced, step_of, weighted

#: The CPU sums the rows of `nll_loss` in their own dtype, in levels of this many.
_CASCADE = 16


def classes_last(scores: Step) -> Step:
    return scores.moved(lambda data: np.moveaxis(data, min(1, data.ndim - 1), -1))


def picked(scores: Step, index: Data) -> Step:
    return scores.moved(lambda data: np.take_along_axis(data, index, -1))


def partial_sums(terms: Step, roundings: int) -> Step:
    """A sum whose partial results may be rounded to a 16-bit dtype, so many times in a row."""
    total = terms.sum()
    if terms.dtype not in dtypes.HALVES:
        return total
    form, magnitude = dtypes.format_of(terms.dtype), np.abs(terms.value).sum()
    if not np.any(terms.error) and magnitude <= quantum(terms.value) * 2.0**form.digits:
        return total
    return total.plus_error(np.expm1(roundings * form.eps / 2) * (magnitude + np.sum(terms.error)))


def row_roundings(target: Array) -> int:
    """The CPU's cascade of partial sums, or CUDA's one for each image of a spatial target."""
    cascade = min(target.size, _CASCADE * -(-target.size.bit_length() // 4))
    return max(cascade, target.shape[0]) if target.ndim > 1 else cascade


def _by_index(
    log_p: Step,
    target: Array,
    weight: Array | None,
    ignore_index: int | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    roundings: int = 0,
) -> Expected:
    """Ignored rows count for nothing, whatever they hold. The mean is over the weights of the others."""
    log_p = classes_last(log_p)
    labels = target.data.astype(np.int64).reshape(log_p.value.shape[:-1])
    kept, classes = labels != (-100 if ignore_index is None else ignore_index), log_p.value.shape[-1]
    labels = labels * kept
    shares = Step.of(kept if weight is None else np.where(kept, weight.data[labels], 0), log_p.dtype)
    loss = -picked(log_p, labels[..., None]).moved(lambda data: data[..., 0])
    loss = (loss if weight is None else loss * shares).where(kept, 0)
    roundings = roundings or min(row_roundings(target), int(kept.sum()))  # adding an ignored row's 0 is exact

    def reduce(rows: Step) -> Step:
        if reduction == "none":
            return rows
        total = partial_sums(rows, roundings)
        return total if reduction == "sum" else total / partial_sums(shares, roundings)

    result = reduce(loss)
    if label_smoothing:
        uniform = reduce(-weighted(log_p, weight).sum(-1).where(kept, 0))
        result = (1 - label_smoothing) * result + uniform * (label_smoothing / classes)
    if not labels.ndim and not kept:  # the mean of a lone row that is ignored is 0 on CUDA, by design
        return result.expected(SOURCE).or_else(exact(0, result.dtype, signed_zeros=False))
    return result.expected(SOURCE)


@functional("nll_loss")
def nll_loss(
    x: Array, target: Array, weight: Array | None = None, ignore_index: int = -100, reduction: str = "mean"
) -> Expected:
    return _by_index(step_of(x), target, weight, ignore_index, reduction)


def _log_softmax(logits: Step) -> Step:
    """Over dimension 1. The maximum is subtracted first, or as a part of the log-sum-exp."""
    axis = min(1, logits.value.ndim - 1)
    top = logits.value.max(axis, keepdims=True, initial=-np.inf)
    shifted = logits - Step.of(top, logits.dtype)
    log_sum = shifted.exp().sum(axis, keepdims=True).log()
    return (shifted - log_sum).plus_error(roundoff(logits.dtype) * np.abs(top + log_sum.value))


def _cross_entropy(log_p: Step, target: Array, weight: Array | None = None, **keywords: Any) -> Expected:
    if not target.dtype.is_floating_point:
        return _by_index(log_p, target, weight, **keywords)
    log_p, shares = classes_last(log_p), classes_last(step_of(target))
    if smoothing := keywords.get("label_smoothing"):
        shares = shares * (1 - smoothing) + smoothing / shares.value.shape[-1]
    terms, reduction = -weighted(log_p * shares, weight), keywords.get("reduction", "mean")
    if reduction == "none":
        return terms.sum(-1).expected(SOURCE)
    rows = np.prod(terms.value.shape[:-1])
    return (terms.sum() if reduction == "sum" else terms.sum() / rows).expected(SOURCE)


@functional("cross_entropy")
def cross_entropy(x: Array, target: Array, weight: Array | None = None, **keywords: Any) -> Expected:
    return _cross_entropy(_log_softmax(step_of(x).widened()).to(x.dtype), target, weight, **keywords)


@functional("linear_cross_entropy")
def linear_cross_entropy(
    x: Array, matrix: Array, target: Array, linear_bias: Array | None = None, options: Any = None, **rest: Any
) -> Expected:
    """In chunks, the softmax is separate operators, and each chunk adds two terms to the total."""
    rows, columns = step_of(x), step_of(matrix).value
    magnitude = np.tensordot(np.abs(x.data), np.abs(matrix.data), (-1, -1))
    error = dot_error(magnitude, x.shape[-1] + 1, x.dtype)
    logits = rows.rounded(np.tensordot(rows.value, columns, (-1, -1)), error, False)
    if linear_bias is not None:
        bias_error = dot_error(abs(linear_bias.data), x.shape[-1], x.dtype)
        logits = (logits + step_of(linear_bias)).plus_error(bias_error)
    if options is None:
        return _cross_entropy(_log_softmax(logits.widened()).to(x.dtype), target, **rest)
    chunks = -(-target.size // (options.batch_chunk_size or 1))
    return _cross_entropy(_log_softmax(logits), target, roundings=2 * chunks + row_roundings(target), **rest)


@functional("multi_margin_loss")
def multi_margin_loss(
    x: Array,
    target: Array,
    p: int = 1,
    margin: float = 1.0,
    weight: Array | None = None,
    reduction: str = "mean",
) -> Expected:
    labels = target.data[..., None]
    scores = step_of(x).moved(lambda data: data.reshape(*target.shape, x.shape[-1] if x.ndim else 1))
    classes = scores.value.shape[-1]
    hinge = margin_plus(margin, scores, picked(scores, labels)).where(np.arange(classes) != labels, 0)
    weight = weight and weight.with_values(weight.data.ravel()[labels])
    terms = weighted(hinge * hinge if p == 2 else hinge, weight)
    expected = _per_class(terms, -1, classes, reduction)
    if weight is None or np.isfinite(weight.data).all():
        return expected
    # A kernel may skip the margins that are met, and so never multiply their 0 by such a weight.
    return expected.or_else(_per_class(terms.where(hinge.value != 0, 0), -1, classes, reduction))


def label_margins(x: Array, target: Array) -> tuple[Step, Data]:
    """For each label of a row and each class: the hinge between them, and whether they are the same.

    The labels of a row are those before its first negative one.
    """
    scores, labels = step_of(x).moved(np.atleast_1d), np.atleast_1d(target.data)
    listed = np.logical_and.accumulate(labels >= 0, -1)
    most = listed.sum(-1).max(initial=0)
    labels, listed, classes = (labels * listed)[..., :most], listed[..., :most, None], labels.shape[-1]
    same = (labels[..., None] == np.arange(classes)) & listed
    others = scores.moved(lambda data: data[..., None, :])
    hinge = margin_plus(1, others, picked(scores, labels).moved(lambda data: data[..., None]))
    return hinge.where(listed & ~same.any(-2, keepdims=True), 0), same


@functional("multilabel_margin_loss")
def multilabel_margin_loss(x: Array, target: Array, reduction: str = "mean") -> Expected:
    hinge, same = label_margins(x, target)
    return _per_class(hinge, (-2, -1), same.shape[-1], reduction)


def _per_class(terms: Step, axes: int | tuple[int, ...], classes: int, reduction: str) -> Expected:
    return reduced((terms.widened().sum(axes) / classes).to(terms.dtype), reduction)
