"""Distances and angles between vectors, and the losses made of them."""

import math
import operator
from typing import Any

import numpy as np
import torch

from torchstone.operators import Array, Data, Expected, Step, dot_error, oracle
from torchstone.operators.losses.loss_terms import SOURCE, combined, functional, margin_plus, reduced, steps

#: With more rows than this, `cdist` is documented to use a matrix product by default.
_FEW_ROWS = 25


def _norm(vectors: Step, p: float, axis: int = -1, *, keepdims: bool = False) -> Step:
    """One kernel, which sums the powers in at least single precision and does not rescale them."""
    size = abs(vectors.widened())
    if math.isinf(p):
        choose, initial = (np.max, 0) if p > 0 else (np.min, np.inf)
        value = choose(size.value, axis, keepdims=keepdims, initial=initial)
        error, lost = (
            np.max(np.broadcast_to(x, size.value.shape), axis, keepdims=keepdims, initial=0)
            for x in (size.error, size.unknown)
        )
        result = Step(np.asarray(value), size.dtype, error, lost)
    elif p == 0:
        counted = Step(1.0 * (size.value != 0), size.dtype, 1.0 * size.may_be_zero, np.isnan(size.value))
        result = counted.sum(axis, keepdims=keepdims)
    elif p == 1:
        result = size.sum(axis, keepdims=keepdims)
    elif p == 2:
        result = (size * size).sum(axis, keepdims=keepdims).sqrt()
    else:
        result = size.power(p).sum(axis, keepdims=keepdims).power(1 / p)
    return result.to(vectors.dtype.to_real())


def _pairwise(x: Array, y: Array, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False) -> Step:
    return _norm(combined(operator.sub, x, y) + eps, p, keepdims=keepdim)


@functional("pairwise_distance")
def pairwise_distance(*args: Any, **kwargs: Any) -> Expected:
    return _pairwise(*args, **kwargs).expected(SOURCE)


@functional("pdist")
def pdist(x: Array, p: float = 2.0) -> Expected:
    first, second = (Step.of(x.data[rows], x.dtype) for rows in np.triu_indices(x.shape[0], 1))
    return _norm(first - second, p).expected(SOURCE)


@oracle("cdist")
def cdist(
    x: Array, y: Array, p: float = 2.0, compute_mode: str = "use_mm_for_euclid_dist_if_necessary"
) -> Expected:
    """A matrix product gives |x|² − 2x·y + |y|², whose error is in proportion to (|x| + |y|)²."""
    left, right = x.data[..., :, None, :], y.data[..., None, :, :]
    difference = Step.of(left, x.dtype) - Step.of(right, x.dtype)
    many = compute_mode.endswith("if_necessary") and max(x.shape[-2], y.shape[-2]) > _FEW_ROWS
    if p != 2 or not (many or compute_mode == "use_mm_for_euclid_dist"):
        return _norm(difference, p).expected(SOURCE)
    magnitude = np.square(np.abs(left) + np.abs(right)).sum(-1)
    squares = (difference * difference).sum(-1).plus_error(dot_error(magnitude, 2 * x.shape[-1] + 2, x.dtype))
    return squares.sqrt().expected(SOURCE).unspecified_where(np.isinf(magnitude))


@functional("cosine_similarity")
def cosine_similarity(x: Array, y: Array, dim: int = 1, eps: float = 1e-8) -> Expected:
    """Each vector is divided by its own norm, which is at least `eps`."""
    shape = np.broadcast_shapes(x.shape, y.shape)
    vectors = (v.moved(lambda data: np.atleast_1d(np.broadcast_to(data, shape))) for v in steps(x, y))
    first, second = (v / _norm(v, 2, dim, keepdims=True).at_least(eps) for v in vectors)
    return (first * second).sum(dim).expected(SOURCE)


@functional("cosine_embedding_loss")
def cosine_embedding_loss(
    x: Array, y: Array, target: Array, margin: float = 0.0, reduction: str = "mean"
) -> Expected:
    product, *squares = (combined(operator.mul, *pair).sum(-1) for pair in ((x, y), (x, x), (y, y)))
    cosine = product / ((squares[0] + 1e-12) * (squares[1] + 1e-12)).sqrt()
    sign = target.data if target.dtype != torch.uint8 else target.data.astype(np.int8)
    apart = (cosine - margin).at_least(0).where(sign == -1, 0)
    return reduced((1 - cosine).where(sign == 1, apart), reduction)


@functional("triplet_margin_loss")
def triplet_margin_loss(
    anchor: Array,
    positive: Array,
    negative: Array,
    margin: float = 1.0,
    p: float = 2.0,
    eps: float = 1e-6,
    swap: bool = False,
    reduction: str = "mean",
) -> Expected:
    far = _pairwise(anchor, negative, p, eps)
    if swap:
        far = -(-far).at_least(-_pairwise(positive, negative, p, eps))
    return reduced(margin_plus(margin, _pairwise(anchor, positive, p, eps), far), reduction)


def undecided_triplets(
    anchor: Array, positive: Array, negative: Array, margin: float, p: float, eps: float, *, swap: bool
) -> Data:
    """The rows that rounding may carry across the hinge or the swap, where the gradient jumps."""
    far = _pairwise(anchor, negative, p, eps)
    other = _pairwise(positive, negative, p, eps) if swap else far
    hinge = margin_plus(margin, _pairwise(anchor, positive, p, eps), -(-far).at_least(-other))
    return np.asarray(hinge.may_be_zero | (swap & (hinge.value > 0) & (far - other).may_be_zero))


@functional("triplet_margin_with_distance_loss")
def triplet_margin_with_distance_loss(*triplet: Array, distance_function: Any = None, **keywords: Any) -> Any:
    distance = distance_function or torch.nn.PairwiseDistance()
    if not isinstance(distance, torch.nn.PairwiseDistance):
        return NotImplemented
    return triplet_margin_loss(*triplet, p=distance.norm, eps=distance.eps, **keywords)
