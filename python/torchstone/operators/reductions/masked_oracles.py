"""`torch.masked`: the plain operator, once each excluded element is replaced by a neutral one."""

import math
from functools import partial
from typing import Any

import numpy as np
import torch

from torchstone.operators import Array, Data, Expected, Oracle, Step, dtypes, exact, oracle, to_float
from torchstone.operators.reductions import order_oracles, softmax_oracles, sum_oracles, vector_norm_oracles
from torchstone.operators.reductions.lines import Dim, Dtype, cast, lines
from torchstone.operators.reductions.moment_oracles import correction_of

_Mask = Array | None


def _filled(x: Array, mask: _Mask, neutral: float) -> Array:
    if mask is None:
        return x
    if math.isinf(neutral) and not dtypes.is_inexact(x.dtype):
        neutral = dtypes.range_of(x.dtype)[neutral > 0]
    return x.with_values(np.where(mask.data, x.data, np.asarray(neutral).astype(x.data.dtype)))


def _chosen(x: Array, mask: _Mask, dim: Dim, keepdim: bool) -> Data:
    return lines(np.broadcast_to(True if mask is None else mask.data, x.shape), dim, keepdim)


def _plain(judge: Oracle, neutral: float, x: Array, *args: Any, mask: _Mask = None, **kwargs: Any) -> Any:
    return judge(_filled(x, mask, neutral), *args, **kwargs)


def _converted(judge: Oracle, pick: Any, x: Array, *args: Any, dtype: Dtype = None, **kwargs: Any) -> Any:
    """Extremes convert their result to `dtype=`, or else to the operand's dtype, even if it is an index."""
    return exact(judge(pick, x, *args, **kwargs).values, dtype or x.dtype, signed_zeros=False)


def _scan(judge: Oracle, x: Array, dim: int, *, dtype: Dtype = None) -> Expected:
    """Unlike the plain scans, these keep an integer dtype."""
    return judge(x, dim, dtype=dtype or x.dtype)


def _prod(x: Array, *args: Any, **kwargs: Any) -> Expected:
    """A 0-dim operand has no dimension to reduce, and is returned as it is."""
    expected = sum_oracles.prod(x, *args, **kwargs)
    return expected if x.ndim else expected.maybe_viewing()


def _median(x: Array, dim: int = -1, *, keepdim: bool = False) -> Expected:
    values = order_oracles.lower_median(lines(x.data, dim, keepdim), skip_nan=True)
    return exact(values, x.dtype, signed_zeros=False)


def _logsumexp(x: Array, dim: Dim = None, *, keepdim: bool = False) -> Expected:
    """For an integer operand, the float32 result is truncated to its dtype."""
    expected = softmax_oracles.logsumexp(x, dim, keepdim)
    if dtypes.is_inexact(x.dtype):
        return expected
    low, high = (np.trunc(expected.values + sign * expected.bound) for sign in (-1, 1))
    least, most = dtypes.range_of(x.dtype)
    vague = ~((high - low <= 1) & (low >= least) & (high <= most))
    return exact(low, x.dtype).or_else(exact(high, x.dtype)).unspecified_where(vague)


for _name, _judge, _neutral in (
    ("sum", sum_oracles.sum_, 0.0),
    ("prod", _prod, 1.0),
    ("cumsum", partial(_scan, sum_oracles.cumsum), 0.0),
    ("cumprod", partial(_scan, sum_oracles.cumprod), 1.0),
    ("amax", partial(_converted, order_oracles.extreme, np.max), -math.inf),
    ("amin", partial(_converted, order_oracles.extreme, np.min), math.inf),
    ("argmax", partial(_converted, order_oracles.arg_extreme, np.argmax), -math.inf),
    ("argmin", partial(_converted, order_oracles.arg_extreme, np.argmin), math.inf),
    ("median", _median, math.nan),
    ("logsumexp", _logsumexp, -math.inf),
    ("softmax", softmax_oracles.softmax, -math.inf),
    ("log_softmax", softmax_oracles.log_softmax, -math.inf),
    ("softmin", softmax_oracles.softmin, math.inf),
):
    oracle(f"masked.{_name}")(partial(_plain, _judge, _neutral))


@oracle("masked.norm")
def norm(x: Array, ord: float = 2.0, dim: Dim = None, *, mask: _Mask = None, **kwargs: Any) -> Expected:
    return vector_norm_oracles.vector_norm(_filled(x, mask, math.inf if ord < 0 else 0.0), ord, dim, **kwargs)


@oracle("masked.normalize")
def normalize(x: Array, ord: float, dim: int, *, eps: float = 1e-12, mask: _Mask = None) -> Expected:
    expected = vector_norm_oracles.normalize(_filled(x, mask, math.inf if ord < 0 else 0.0), ord, dim, eps)
    return expected if mask is None else expected.unspecified_where(np.broadcast_to(~mask.data, x.shape))


@oracle("masked.mean")
def mean(
    x: Array, dim: Dim = None, *, keepdim: bool = False, dtype: Dtype = None, mask: _Mask = None
) -> Expected:
    x = cast(x, dtype)
    return sum_oracles.mean_of_chosen(lines(x.data, dim, keepdim), _chosen(x, mask, dim, keepdim), x.dtype)


def _variance(
    root: bool,
    x: Array,
    dim: Dim = None,
    unbiased: bool | None = None,
    *,
    correction: float | None = None,
    keepdim: bool = False,
    mask: _Mask = None,
) -> Expected:
    """Two passes, one kernel for each step. A complex operand gives a complex result."""
    x = cast(x, to_float(x.dtype))
    chosen = _chosen(x, mask, dim, keepdim)
    rows, count = Step.of(lines(x.data, dim, keepdim), x.dtype), Step.of(chosen.sum(-1), torch.int64)
    centred = rows - (rows.where(chosen, 0).sum(-1) / count)[..., None]
    freedom = (count.to(dtypes.real_of(x.dtype)) - float(correction_of(unbiased, correction))).at_least(0)
    variance = (centred * centred.conj()).where(chosen, 0).sum(-1) / freedom
    return (variance.sqrt() if root else variance).expected("a variance in two passes, rounded at each step")


oracle("masked.var")(partial(_variance, False))
oracle("masked.std")(partial(_variance, True))
