"""Losses that compare each element with its target."""

import math
import operator

import numpy as np

from torchstone.operators import Array, Expected, Step
from torchstone.operators.losses.loss_terms import combined, functional, reduced, step_of, steps, weighted


def _weighted_mean(loss: Step, weight: Array | None, reduction: str) -> Expected:
    if weight is None or reduction != "mean":
        return reduced(weighted(loss, weight), reduction)
    return reduced(weighted(loss, weight).sum() / step_of(weight).sum(), "none")


def _distance(x: Array, target: Array) -> Step:
    return abs(combined(operator.sub, x, target))


@functional("l1_loss")
def l1_loss(x: Array, target: Array, reduction: str = "mean", weight: Array | None = None) -> Expected:
    return _weighted_mean(_distance(x, target), weight, reduction)


@functional("mse_loss")
def mse_loss(x: Array, target: Array, reduction: str = "mean", weight: Array | None = None) -> Expected:
    distance = _distance(x, target)
    return _weighted_mean(distance * distance, weight, reduction)


@functional("smooth_l1_loss")
def smooth_l1_loss(x: Array, target: Array, reduction: str = "mean", beta: float = 1.0) -> Expected:
    z = _distance(x, target)
    return reduced((0.5 * z * z / beta).where(z.value < beta, z - 0.5 * beta) if beta else z, reduction)


@functional("huber_loss")
def huber_loss(
    x: Array, target: Array, reduction: str = "mean", delta: float = 1.0, weight: Array | None = None
) -> Expected:
    z = _distance(x, target)
    loss = (0.5 * z * z).where(z.value < delta, delta * (z - 0.5 * delta))
    return reduced(weighted(loss, weight), reduction)


@functional("binary_cross_entropy")
def binary_cross_entropy(
    x: Array, target: Array, weight: Array | None = None, reduction: str = "mean"
) -> Expected:
    """Each logarithm is at least −100, as documented."""
    p, t = steps(x, target)
    loss = (t - 1) * (1 - p).log().at_least(-100) - t * p.log().at_least(-100)
    return reduced(weighted(loss, weight), reduction)


def _log_sigmoid(x: Step) -> Step:
    return -(-x).at_least(0) - (1 + (-abs(x)).exp()).log()


@functional("binary_cross_entropy_with_logits")
def binary_cross_entropy_with_logits(
    x: Array,
    target: Array,
    weight: Array | None = None,
    reduction: str = "mean",
    pos_weight: Array | None = None,
) -> Expected:
    z, t = steps(x, target)
    log = _log_sigmoid(z)
    if pos_weight is not None:
        log = log * ((step_of(pos_weight) - 1) * t + 1)
    return reduced(weighted((1 - t) * z - log, weight), reduction)


@functional("multilabel_soft_margin_loss")
def multilabel_soft_margin_loss(
    x: Array, target: Array, weight: Array | None = None, reduction: str = "mean"
) -> Expected:
    z, t = steps(x, target)
    loss = weighted(-(t * _log_sigmoid(z) + (1 - t) * _log_sigmoid(-z)), weight)
    return reduced(loss.sum(x.ndim - 1) / x.shape[-1], reduction)


@functional("soft_margin_loss")
def soft_margin_loss(x: Array, target: Array, reduction: str = "mean") -> Expected:
    z, t = steps(x, target)
    return reduced((1 + (-z * t).exp()).log(), reduction)


@functional("hinge_embedding_loss")
def hinge_embedding_loss(x: Array, target: Array, margin: float = 1.0, reduction: str = "mean") -> Expected:
    """A target that is neither 1 nor −1 takes both terms."""
    z = step_of(x)
    loss = z.where(target.data != -1, 0) + (margin - z).at_least(0).where(target.data != 1, 0)
    return reduced(loss, reduction)


@functional("margin_ranking_loss")
def margin_ranking_loss(
    first: Array, second: Array, target: Array, margin: float = 0.0, reduction: str = "mean"
) -> Expected:
    if first.dtype.is_floating_point:
        term = -step_of(target, first.dtype) * combined(operator.sub, first, second)
    else:
        term = step_of(first.with_values(-target.data * (first.data - second.data)))
    return reduced((term + margin).at_least(0), reduction)


@functional("kl_div")
def kl_div(x: Array, target: Array, reduction: str = "mean", log_target: bool = False) -> Expected:
    z, t = steps(x, target)
    loss = t.exp() * (t - z) if log_target else (t * t.log()).where(t.value != 0, 0) - t * z
    if reduction == "batchmean":
        return reduced(loss.sum() / (x.shape[0] if x.ndim else 1), "none")
    return reduced(loss, reduction)


@functional("poisson_nll_loss")
def poisson_nll_loss(
    x: Array,
    target: Array,
    log_input: bool = True,
    full: bool = False,
    eps: float = 1e-8,
    reduction: str = "mean",
) -> Expected:
    z, t = steps(x, target)
    loss = z.exp() - combined(operator.mul, target, x) if log_input else z - t * (z + eps).log()
    if full:
        stirling = t * t.log() - t + 0.5 * (2 * math.pi * t).log()
        loss = loss + stirling.where(~(t.value <= 1), 0)
    return reduced(loss, reduction)


@functional("gaussian_nll_loss")
def gaussian_nll_loss(
    x: Array,
    target: Array,
    var: Array | float,
    full: bool = False,
    eps: float = 1e-6,
    reduction: str = "mean",
) -> Expected:
    distance = _distance(x, target)
    variance = step_of(var) if isinstance(var, Array) else distance.constant(np.full(x.shape, var))
    if variance.value.ndim < x.ndim:
        variance = variance.moved(lambda data: data[..., None])
    variance = variance.at_least(eps)
    loss = 0.5 * (variance.log() + distance * distance / variance)
    return reduced(loss + 0.5 * math.log(2 * math.pi) if full else loss, reduction)
