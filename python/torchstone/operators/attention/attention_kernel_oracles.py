"""Fused attention kernels: the result, the logsumexp of each row, and the gradients."""

from functools import partial
from typing import Any

import numpy as np
import torch

from torchstone.operators import Array, Data, Expected, Reference, bounds, dtypes, gamma, oracle
from torchstone.operators.attention.attention_entries import ENTRIES, Entry
from torchstone.operators.attention.attention_problem import Problem
from torchstone.operators.attention.attention_steps import (
    PRODUCT,
    Bounded,
    attend,
    product,
    scaled_scores,
    softmax,
)

#: A tiled kernel rescales its sum whenever the greatest score rises, at most once in so many keys.
_LEAST_TILE = 16


def _scores(problem: Problem) -> Bounded:
    queries, keys = Bounded.of(problem.queries), Bounded.of(problem.keys)
    return scaled_scores(queries, keys, problem.scale, problem.bias, problem.dtype)


def _logsumexp(scores: Bounded, dtype: torch.dtype) -> tuple[Bounded, Data]:
    """Also how far the logarithm of each exponential may be off. A row without keys gives 0."""
    live = scores.values != -np.inf
    top = np.nan_to_num(scores.values.max(axis=-1, keepdims=True), neginf=0)
    terms = np.exp(scores.values - top)
    total = np.maximum(terms.sum(axis=-1, keepdims=True), 1)
    logarithm, count = np.log(total), live.sum(axis=-1, keepdims=True)
    exp = bounds.function_roundings("fast_exp", dtype)
    sizes = np.abs(scores.values) + np.abs(top) + logarithm
    play = np.where(live, scores.error + gamma(3, dtype) * sizes + gamma(exp, dtype), 0)
    # By convexity, scores that are all too high move the sum further than those that are all too low.
    error = np.log1p((terms * np.expm1(play)).sum(axis=-1, keepdims=True) / total)
    error += gamma(count + (exp + 1) * (count // _LEAST_TILE), dtype) + gamma(3, dtype) * np.abs(top)
    error += gamma(bounds.function_roundings("log", dtype) + 3, dtype) * (logarithm + 1)
    return Bounded(top + logarithm, error), play


def _statistic(problem: Problem, scores: Bounded) -> Expected:
    """Padding is open. So is a row without keys, for which kernels give 0, or either infinity."""
    dtype, (rows, _) = problem.dtype, _logsumexp(scores, problem.dtype)
    if dtype in dtypes.HALVES:  # as in `attend`, the exponentials that are summed may have only 16 bits
        lost = bounds.store_error(dtype) + problem.visible.sum(axis=-1)[:, None] * bounds.store_underflow(
            dtype
        )
        rows = Bounded(rows.values, rows.error - np.log1p(-lost))
    rows = rows.mapped(lambda x: problem.statistic(x[..., 0], 0))
    is_open = problem.statistic((scores.values == -np.inf).all(axis=-1), True)
    return rows.expected(dtypes.compute_type(dtype)).unspecified_where(is_open)


def forward(entry: Entry, query: Array, key: Array, value: Array, **others: Any) -> tuple[Any, ...]:
    """The result, the logsumexp, and the greatest lengths if the entry returns them."""
    problem, dtype = Problem(entry, query, key, value, others), query.dtype
    scores = _scores(problem)
    result = attend(softmax(scores, dtype), Bounded.of(problem.values), dtype)
    has_logsumexp = entry.kernel in ("cpu", "flash") or others.get("compute_log_sumexp")
    found = (
        result.mapped(problem.native).expected(dtype),
        _statistic(problem, scores) if has_logsumexp else None,
    )
    if (entry.kernel, entry.is_inner) not in (("flash", False), ("cudnn", False), ("efficient", True)):
        return found
    if problem.is_packed:
        return *found, others["max_seqlen_q"], others["max_seqlen_k"]
    return *found, *scores.values.shape[-2:]


def inplace(entry: Entry, out: Array, query: Array, key: Array, value: Array, **others: Any) -> Reference:
    result, logsumexp = forward(entry, query, key, value, **others)
    return Reference(logsumexp, updates={out: result})


def _as_factor(x: Bounded, dtype: torch.dtype, times: int = 1) -> Bounded:
    """Rounded to 16 bits so many times for the matrix unit. A zero that is certain stays one."""
    if dtype not in dtypes.HALVES:
        return x
    sizes = np.abs(x.values) + x.error
    rounding = bounds.store_error(dtype) * sizes + bounds.store_underflow(dtype) * (sizes > 0)
    return Bounded(x.values, x.error + times * rounding)


def _weights(scores: Bounded, dtype: torch.dtype) -> Bounded:
    """exp(score − logsumexp), whether the logsumexp is the saved one or is found again."""
    logsumexp, play = _logsumexp(scores, dtype)
    logsumexp = logsumexp.stored(dtypes.compute_type(dtype))
    weights = np.exp(scores.values - logsumexp.values)
    flushed = dtypes.format_of(dtypes.compute_type(dtype)).tiny * (play > 0)
    return Bounded(weights, weights * np.expm1(play + logsumexp.error) + flushed)


def _of_scores(weights: Bounded, grad: Data, values: Data, out: Data, dtype: torch.dtype) -> Bounded:
    """P·(dP − D), where D is Σ P·dP, or Σ dO·O with the result as it was stored."""
    of_weights = product(Bounded.of(grad), Bounded.of(values.swapaxes(-1, -2)), dtype, PRODUCT)
    sizes = np.abs(of_weights.values) + of_weights.error

    def total(x: Data) -> Data:
        return np.asarray(x.sum(axis=-1, keepdims=True))

    offset, terms = total(weights.values * of_weights.values), grad * out
    from_weights = total(weights.error * sizes + weights.values * of_weights.error)
    from_weights += gamma(sizes.shape[-1], dtype) * total(weights.values * sizes)
    from_result = np.abs(total(terms) - offset) + gamma(terms.shape[-1], dtype) * total(np.abs(terms))
    centred, error = of_weights.values - offset, of_weights.error + np.maximum(from_weights, from_result)
    factor = _as_factor(weights, dtype)
    most = factor.values + factor.error
    error = most * (error + gamma(3, dtype) * (sizes + np.abs(offset))) + factor.error * np.abs(centred)
    return Bounded(weights.values * centred, error)


def backward(
    entry: Entry, grad: Array, query: Array, key: Array, value: Array, **others: Any
) -> tuple[Any, ...]:
    """The true gradients. Those of keys and values may be stored for each head of a group, then summed."""
    problem, dtype = Problem(entry, query, key, value, others), query.dtype
    incoming, weights = problem.dense(grad.data), _weights(_scores(problem), dtype)
    of_scores = _of_scores(weights, incoming, problem.values, problem.dense(others["out"].data), dtype)
    factor = _as_factor(of_scores, dtype, 2)  # before the scale, and after it
    underflow = bounds.store_underflow(dtype) * (factor.error > 0)
    scaled = Bounded(factor.values * problem.scale, factor.error * abs(problem.scale) + underflow)

    def for_keys(left: Bounded, right: Data) -> Bounded:
        each = product(
            left.mapped(lambda x: x.swapaxes(-1, -2)), Bounded.of(right), dtype, PRODUCT + problem.group
        )
        each = each.stored(dtype) if problem.group > 1 else each
        return each.mapped(lambda x: x.reshape(len(x), -1, problem.group, *x.shape[2:]).sum(axis=2))

    gradients = (
        product(scaled, Bounded.of(problem.keys), dtype, PRODUCT + 1),
        for_keys(scaled, problem.queries),
        for_keys(_as_factor(weights, dtype), incoming),
    )
    found = [x.mapped(problem.native).expected(dtype) for x in gradients]
    if entry.kernel != "efficient":
        return tuple(found)
    # CUDA's kernel does not write the tiles that a causal mask lets it skip.
    found.append(
        of_scores.expected(dtype).unspecified_where(np.broadcast_to(~problem.visible, weights.values.shape))
    )
    wanted = others.get("grad_input_mask") or (True, True, True, others["bias_requires_grad"])
    return tuple(x if is_wanted else None for x, is_wanted in zip(found, wanted, strict=True))


for _entry in ENTRIES.values():
    _judge: Any = backward if _entry.is_backward else inplace if _entry.is_inplace else forward
    oracle(_entry.name)(partial(_judge, _entry))
