"""Variances, covariances and correlations."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from torchstone.operators import Array, Data, Expected, Step, bounds, dtypes, gamma, oracle
from torchstone.operators.reductions.lines import Dim, lines


def correction_of(unbiased: bool | None, correction: float | None) -> float:
    return float(unbiased is not False) if correction is None else correction


def _spread(rows: Data, correction: float, dtype: torch.dtype, *, root: bool) -> Expected:
    """Admits two passes and Welford's updates in any grouping, but not the mean square less the squared mean.

    With M = Σ|x − mean|² and S = Σ|x|², rounding the squares and adding them costs γ(n + 6)·M. Each mean
    that is subtracted is off by at most γ(n + 2)·√(S/n), which costs γ(n + 2)·√(M·S) + γ(n + 2)²·S.
    """
    count, accumulator = rows.shape[-1], dtypes.compute_type(dtype)
    centred = rows - rows.sum(-1, keepdims=True) / count
    moment, squares = (np.square(np.abs(data)).sum(-1) for data in (centred, rows))
    drift = gamma(count + 2, dtype) * np.sqrt(squares)
    error = gamma(count + 6, dtype) * moment + drift * (np.sqrt(moment) + drift)
    freedom = np.float64(max(count - correction, 0))
    value = moment / freedom
    real = dtypes.real_of(dtype)
    division = bounds.function_roundings("div", real, stored=not root)
    error = error / freedom + gamma(division + abs(correction) / (freedom or 1), dtype) * value
    error = error + (count / freedom + 1) * bounds.underflow(dtype)
    if root:
        value, error = np.sqrt(value), bounds.root_error(value, error)
        error = error + gamma(bounds.function_roundings("sqrt", real, stored=True), dtype) * value
    error = np.where(4 * squares > dtypes.format_of(accumulator).max, np.inf, error)
    defined = np.isfinite(rows).all(-1) & (freedom > 0)
    expected = bounds.bounded(value, np.where(defined, error, 0), real, "a stable variance")
    # With no degree of freedom, rounding decides between 0 / 0 and an infinity.
    if dtype.is_complex and not freedom:  # each part may have a quotient of its own
        moment = np.minimum(*(np.square(part).sum(-1) for part in (centred.real, centred.imag)))
    return expected.overflowing_where(freedom == 0 and count > 1 and moment <= np.square(drift))


def _running_mean(rows: Data, dtype: torch.dtype) -> Expected:
    """An update rounds the difference, its quotient and the new mean. After an infinity it gives NaN."""
    count, magnitude = np.float64(rows.shape[-1]), np.abs(rows).sum(-1)
    accumulator, finite = dtypes.compute_type(dtype), np.isfinite(rows).all(-1)
    division = bounds.function_roundings("div", dtypes.real_of(dtype), stored=True)
    error = gamma(2 * count + division, dtype) * magnitude / count + count * bounds.underflow(dtype)
    error = np.where(magnitude > dtypes.format_of(accumulator).max, np.inf, error)
    expected = bounds.bounded(rows.sum(-1) / count, np.where(finite, error, 0), dtype, "a running mean")
    return expected.overflowing_where(np.isinf(rows).any(-1))


def _variance(
    root: bool,
    with_mean: bool,
    x: Array,
    dim: Dim = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Any:
    if isinstance(dim, bool):
        dim, unbiased = None, dim
    rows = lines(x.data, dim, keepdim)
    spread = _spread(rows, correction_of(unbiased, correction), x.dtype, root=root)
    return (spread, _running_mean(rows, x.dtype)) if with_mean else spread


for _name in ("var", "std", "var_mean", "std_mean"):
    oracle(_name)(partial(_variance, _name.startswith("std"), _name.endswith("mean")))


def _covariance(x: Array, correction: int, fweights: Array | None, aweights: Array | None) -> Step:
    """The documented formula, one kernel for each step."""
    rows = Step.of(np.atleast_2d(x.data), x.dtype)
    given = [Step.of(w.data.reshape(-1), w.dtype) for w in (fweights, aweights) if w is not None]
    weights = given[0] * given[1] if len(given) == 2 else next(iter(given), None)
    total = weights.sum(-1) if weights else Step.of(rows.value.shape[1], torch.int64)
    centred = rows - ((rows * weights if weights else rows).sum(-1) / total)[:, None]
    if weights and aweights is not None and correction:
        freedom = total - (weights * given[-1]).sum(-1) * correction / total
    else:
        freedom = total - correction
    return centred.gram(centred * weights if weights else centred) / freedom.at_least(0)


@oracle("cov")
def cov(
    x: Array, *, correction: int = 1, fweights: Array | None = None, aweights: Array | None = None
) -> Expected:
    return (
        _covariance(x, correction, fweights, aweights)
        .moved(np.squeeze)
        .expected("a covariance, rounded at each step")
    )


@oracle("corrcoef")
def corrcoef(x: Array) -> Expected:
    covariance = _covariance(x, 1, None, None)
    variances = covariance.moved(np.diagonal)
    deviations = replace(variances, value=variances.value.real).sqrt()
    return (
        (covariance / deviations[:, None] / deviations)
        .moved(np.squeeze)
        .expected("a correlation, rounded at each step")
    )
