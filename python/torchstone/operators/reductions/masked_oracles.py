"""`torch.masked`: the plain operator, once each excluded element is replaced by a neutral one."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from torchstone.operators import Array, Data, Expected, dtypes, exact, oracle, to_float
from torchstone.operators.reductions import order_oracles as order
from torchstone.operators.reductions import softmax_oracles as exponentials
from torchstone.operators.reductions import sum_oracles as sums
from torchstone.operators.reductions import vector_norm_oracles as norms
from torchstone.operators.reductions.estimates import Estimate
from torchstone.operators.reductions.lines import Dim, cast, lines
from torchstone.operators.reductions.moment_oracles import correction_of


def _filled(x: Array, mask: Array | None, neutral: float) -> Array:
    if mask is None:
        return x
    if math.isinf(neutral) and not dtypes.is_inexact(x.dtype):
        neutral = dtypes.range_of(x.dtype)[neutral > 0]
    return x.with_values(np.where(mask.data, x.data, np.asarray(neutral).astype(x.data.dtype)))


def _chosen(x: Array, mask: Array | None, dim: Dim, keepdim: bool) -> Data:
    return lines(np.broadcast_to(True if mask is None else mask.data, x.shape), dim, keepdim)


def _plain(
    judge: Callable[..., Expected],
    neutral: float,
    x: Array,
    *args: Any,
    mask: Array | None = None,
    **kwargs: Any,
) -> Expected:
    return judge(_filled(x, mask, neutral), *args, **kwargs)


def _converted(judge: Callable[..., Expected]) -> Callable[..., Expected]:
    """These convert their result to `dtype=`, or else to the operand's dtype, even if it is an index."""

    def convert(x: Array, *args: Any, dtype: torch.dtype | None = None, **kwargs: Any) -> Expected:
        return exact(judge(x, *args, **kwargs).values, dtype or x.dtype, signed_zeros=False)

    return convert


def _prod(x: Array, *args: Any, **kwargs: Any) -> Expected:
    """A 0-dim operand has no dimension to reduce, and is returned as it is."""
    expected = sums.prod(x, *args, **kwargs)
    return expected if x.ndim else expected.maybe_viewing()


def _median(x: Array, dim: int = -1, *, keepdim: bool = False) -> Expected:
    values = order.lower_median(lines(x.data, dim, keepdim), skip_nan=True)
    return exact(values, x.dtype, signed_zeros=False)


def _logsumexp(x: Array, dim: Dim = None, *, keepdim: bool = False) -> Expected:
    """For an integer operand, the float32 result is truncated to its dtype."""
    expected = exponentials.logsumexp(x, dim, keepdim)
    if dtypes.is_inexact(x.dtype):
        return expected
    low, high = (np.trunc(expected.values + sign * expected.bound) for sign in (-1, 1))
    least, most = dtypes.range_of(x.dtype)
    vague = ~((high - low <= 1) & (low >= least) & (high <= most))
    return exact(low, x.dtype).or_else(exact(high, x.dtype)).unspecified_where(vague)


for _name, _judge, _neutral in (
    ("sum", sums.sum_, 0.0),
    ("prod", _prod, 1.0),
    ("amax", _converted(partial(order.extreme, np.max)), -math.inf),
    ("amin", _converted(partial(order.extreme, np.min)), math.inf),
    ("argmax", _converted(partial(order.place, np.argmax)), -math.inf),
    ("argmin", _converted(partial(order.place, np.argmin)), math.inf),
    ("median", _median, math.nan),
    ("logsumexp", _logsumexp, -math.inf),
    ("softmax", exponentials.softmax, -math.inf),
    ("log_softmax", exponentials.log_softmax, -math.inf),
    ("softmin", exponentials.softmin, math.inf),
):
    oracle(f"masked.{_name}")(partial(_plain, _judge, _neutral))


def _scan(
    judge: Callable[..., Expected], x: Array, dim: int, *, dtype: torch.dtype | None = None
) -> Expected:
    """Unlike the plain scans, these keep an integer dtype."""
    return judge(x, dim, dtype=dtype or x.dtype)


oracle("masked.cumsum")(partial(_plain, partial(_scan, sums.cumsum), 0.0))
oracle("masked.cumprod")(partial(_plain, partial(_scan, sums.cumprod), 1.0))


@oracle("masked.norm")
def norm(
    x: Array, ord: float = 2.0, dim: Dim = None, *, mask: Array | None = None, **kwargs: Any
) -> Expected:
    return norms.vector_norm(_filled(x, mask, math.inf if ord < 0 else 0.0), ord, dim, **kwargs)


@oracle("masked.normalize")
def normalize(x: Array, ord: float, dim: int, *, eps: float = 1e-12, mask: Array | None = None) -> Expected:
    expected = norms.normalize(_filled(x, mask, math.inf if ord < 0 else 0.0), ord, dim, eps)
    return expected if mask is None else expected.unspecified_where(np.broadcast_to(~mask.data, x.shape))


@oracle("masked.mean")
def mean(
    x: Array,
    dim: Dim = None,
    *,
    keepdim: bool = False,
    dtype: torch.dtype | None = None,
    mask: Array | None = None,
) -> Expected:
    x = cast(x, dtype)
    return sums.mean_of_some(lines(x.data, dim, keepdim), _chosen(x, mask, dim, keepdim), x.dtype)


def _variance(
    root: bool,
    x: Array,
    dim: Dim = None,
    unbiased: bool | None = None,
    *,
    correction: float | None = None,
    keepdim: bool = False,
    mask: Array | None = None,
) -> Expected:
    """Two passes, one kernel for each step. A complex operand gives a complex result."""
    x = cast(x, to_float(x.dtype))
    chosen = _chosen(x, mask, dim, keepdim)
    rows, count = Estimate.of(lines(x.data, dim, keepdim), x.dtype), Estimate.of(chosen.sum(-1), torch.int64)
    centred = rows - (rows.only(chosen).sum() / count)[..., None]
    freedom = (count.to(dtypes.real_of(x.dtype)) - float(correction_of(unbiased, correction))).at_least(0)
    variance = (centred * centred.conj()).only(chosen).sum() / freedom
    return (variance.sqrt() if root else variance).expected("a variance in two passes")


oracle("masked.var")(partial(_variance, False))
oracle("masked.std")(partial(_variance, True))
