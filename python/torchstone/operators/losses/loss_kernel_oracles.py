"""The losses' own overloads. Backward kernels may round each step, and each constant, to the dtype."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
import torch

from torchstone.operators import Array, Expected, Step, anything, bounds, dtypes, exact, gamma, oracle
from torchstone.operators.given_outputs import filling_out
from torchstone.operators.losses import class_loss_oracles as by_class
from torchstone.operators.losses import pointwise_loss_oracles as by_element
from torchstone.operators.losses.loss_kernel_calls import REDUCTIONS
from torchstone.operators.losses.loss_terms import SOURCE, margin_plus, step_of, weighted

_NONE, _MEAN = 0, 1
#: The least divisor in the gradient of binary cross-entropy. The kernels hold it in single precision.
_LEAST_VARIANCE = 1e-12


def _numbered(public: Callable[..., Expected]) -> Callable[..., Expected]:
    def kernel(*operands: Array, reduction: int = _MEAN, **keywords: Any) -> Expected:
        return public(*operands, reduction=REDUCTIONS[reduction], **keywords)

    return kernel


for _name in ("mse_loss", "smooth_l1_loss", "huber_loss", "binary_cross_entropy"):
    oracle(f"aten.{_name}")(_numbered(getattr(by_element, _name)))
oracle("aten.multi_margin_loss")(filling_out(_numbered(by_class.multi_margin_loss)))


def _share(count: int, dtype: torch.dtype, of: float = 1.0) -> Step:
    """`of / count`. A kernel may divide by the count instead."""
    return (Step.of(of, dtypes.compute_type(dtype)) / max(count, 1)).to(dtype)


def _product(*factors: Step, then: float = 1.0) -> Step:
    """In any order: a partial product may underflow before the larger factors, and `then`, multiply it."""
    growth = math.prod(np.maximum(np.abs(x.value), 1) for x in factors) * max(then, 1)
    return reduce(Step.__mul__, factors).plus_error(bounds.store_underflow(factors[0].dtype) * growth)


def _clamped(x: Step, limit: float) -> Step:
    return -(-x.at_least(-limit)).at_least(-limit)


def _mean_of(x: Array, reduction: int, of: float = 1.0) -> Step:
    return _share(x.size if reduction == _MEAN else 1, x.dtype, of)


@oracle("aten.mse_loss_backward")
def mse_loss_backward(grad: Array, x: Array, target: Array, reduction: int) -> Expected:
    return _product(_mean_of(x, reduction, 2), step_of(x) - step_of(target), step_of(grad)).expected(SOURCE)


@oracle("aten.huber_loss_backward")
def huber_loss_backward(grad: Array, x: Array, target: Array, reduction: int, delta: float) -> Expected:
    slope = _clamped(step_of(x) - step_of(target), delta)
    slope = slope.plus_error(bounds.store_error(x.dtype) * np.abs(slope.value))  # however delta is rounded
    return _product(_mean_of(x, reduction), slope, step_of(grad)).expected(SOURCE)


@oracle("aten.smooth_l1_loss_backward")
def smooth_l1_loss_backward(grad: Array, x: Array, target: Array, reduction: int, beta: float) -> Expected:
    """With a beta of 0, the kernels disagree where the distance is 0."""
    distance = step_of(x) - step_of(target)
    slope = _clamped(distance / beta, 1) if beta else Step.of(np.sign(distance.value), x.dtype)
    result = _product(_mean_of(x, reduction), slope, step_of(grad), then=1 / beta if beta else 1)
    return result.expected(SOURCE).unspecified_where((distance.value == 0) & (not beta))


@oracle("aten.binary_cross_entropy_backward")
def binary_cross_entropy_backward(
    grad: Array, x: Array, target: Array, weight: Array | None = None, reduction: int = _MEAN
) -> Expected:
    p = step_of(x)
    least = p.constant(_LEAST_VARIANCE).plus_error(_LEAST_VARIANCE * bounds.roundoff(torch.float32))
    slope = step_of(grad) * (p - step_of(target)) / ((1 - p) * p).at_least(least)
    return _product(weighted(slope, weight), _mean_of(x, reduction)).expected(SOURCE)


def _class_weights(x: Array, target: Array, weight: Array | None, ignore_index: int) -> tuple[Step, Any]:
    """That of each row's label, and which rows are not ignored."""
    labels = target.data.astype(np.int64)
    kept = labels != ignore_index
    return Step.of(kept if weight is None else np.where(kept, weight.data[labels * kept], 0), x.dtype), kept


@oracle("aten.nll_loss_forward", "aten.nll_loss2d_forward")
@filling_out
def nll_loss_forward(
    x: Array, target: Array, weight: Array | None, reduction: int, ignore_index: int
) -> tuple[Expected, Expected]:
    """Of unreduced rows the total weight is of no use, and CUDA may leave it unwritten."""
    loss = by_class.nll_loss(x, target, weight, ignore_index, REDUCTIONS[reduction])
    if reduction == _NONE and x.ndim > 1:
        return loss, anything((), x.dtype)
    shares, kept = _class_weights(x, target, weight, ignore_index)
    roundings = min(by_class.row_roundings(target), int(kept.sum()))
    return loss, by_class.partial_sums(shares, roundings).expected(SOURCE)


@oracle("aten.nll_loss_backward", "aten.nll_loss2d_backward")
@filling_out
def nll_loss_backward(
    grad: Array,
    x: Array,
    target: Array,
    weight: Array | None,
    reduction: int,
    ignore_index: int,
    total_weight: Array,
) -> Expected:
    """Other classes get 0. PyTorch's decomposition multiplies that by the row's gradient and their weight."""
    shares, kept = _class_weights(x, target, weight, ignore_index)
    rows = -(step_of(grad) / step_of(total_weight) if reduction == _MEAN else step_of(grad)) * shares
    axis = min(1, x.ndim - 1)
    classes = np.arange(x.shape[axis]).reshape(-1, *[1] * (x.ndim - 1 - axis))
    labels, kept = np.expand_dims(target.data, axis), np.expand_dims(kept, axis)
    rows = rows.moved(lambda data: np.expand_dims(data, axis))
    is_label = (labels == classes) & kept
    expected = rows.where(is_label, 0).expected(SOURCE)
    is_finite = np.isfinite(rows.value) & (weight is None or np.isfinite(weight.data).reshape(classes.shape))
    return expected.overflowing_where(kept & ~is_label & ~is_finite)


def _violated(hinge: Step) -> Step:
    """1 where a margin is not met. Rounding may decide one that is nearly met."""
    return Step(np.where(hinge.value > 0, 1, 0 * hinge.value), hinge.dtype, 1.0 * hinge.may_be_zero)


def _per_class(x: Array, reduction: int) -> Step:
    return _share(x.size if reduction == _MEAN else x.shape[-1], x.dtype)


def _by_row(grad: Array) -> Step:
    return step_of(grad).moved(lambda data: data[..., None])


@oracle("aten.multi_margin_loss_backward")
@filling_out
def multi_margin_loss_backward(
    grad: Array,
    x: Array,
    target: Array,
    p: int,
    margin: float,
    weight: Array | None = None,
    reduction: int = _MEAN,
) -> Expected:
    """The label gets the negated sum of what the other classes get. A margin that is met may be skipped."""
    scores, labels = step_of(x), target.data[..., None]
    is_other = np.arange(x.shape[-1]) != labels
    hinge = margin_plus(margin, scores, by_class.picked(scores, labels)).where(is_other, 0)
    terms = (2 * hinge if p == 2 else _violated(hinge)) * _per_class(x, reduction)
    terms = weighted(terms, weight and weight.with_values(weight.data[labels]))

    def gradient(terms: Step) -> Expected:
        return (terms.where(is_other, -terms.sum(-1, keepdims=True)) * _by_row(grad)).expected(SOURCE)

    if weight is None or np.isfinite(weight.data).all():
        return gradient(terms)
    return gradient(terms).or_else(gradient(terms.where(hinge.value != 0, 0)))


@oracle("aten.multilabel_margin_loss_forward")
@filling_out
def multilabel_margin_loss_forward(x: Array, target: Array, reduction: int) -> tuple[Expected, Expected]:
    loss = by_class.multilabel_margin_loss(x, target, REDUCTIONS[reduction])
    return loss, exact(by_class.label_margins(x, target)[1].any(-2), x.dtype)


@oracle("aten.multilabel_margin_loss_backward")
@filling_out
def multilabel_margin_loss_backward(
    grad: Array, x: Array, target: Array, reduction: int, is_target: Array
) -> Expected:
    """Each margin that is not met moves one share from its label to its class.

    The shares may be added one by one, and the total may be stored after each label.
    """
    hinge, same = by_class.label_margins(x, target)
    violated = _violated(hinge)

    def counted(pairs: Any, sign: int) -> Any:
        pairs = np.broadcast_to(pairs, same.shape)
        return pairs.sum(-2) + sign * (pairs.sum(-1, keepdims=True) * same).sum(-2)

    count, doubt = counted(violated.value, -1), counted(violated.error, 1)
    most = np.abs(count) + doubt
    error = doubt + most * (gamma(most, x.dtype) + same.shape[-2] * bounds.store_error(x.dtype))
    return (Step(count, x.dtype, error) * _per_class(x, reduction) * _by_row(grad)).expected(SOURCE)
