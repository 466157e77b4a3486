"""Vector norms, and the operators that scale by one."""

import math
from dataclasses import replace

import numpy as np
import torch

from torchstone.operators import (
    Array,
    Data,
    Expected,
    Step,
    bounds,
    dtypes,
    gamma,
    oracle,
    result_type,
    within,
)
from torchstone.operators.reductions.lines import Dim, Dtype, axes_of, cast, lines, map_lines

#: PyTorch's renorm adds this to the norm that it divides by. Its documentation does not.
_RENORM_GUARD = 1e-7


def _power_norm(sizes: Data, p: float, dtype: torch.dtype) -> tuple[Data, Data]:
    """A sum of powers has no cancellation, so its error is relative, and the root divides that by |p|.

    Scaling by the greatest term is allowed but not required: the powers may overflow or underflow.
    """
    accumulator, count = dtypes.compute_type(dtype), np.count_nonzero(sizes, axis=-1)
    top = sizes.max(-1, initial=0) if p > 0 else sizes.min(-1, initial=np.inf)
    regular = np.isfinite(top) & (top > 0)
    scaled = ((sizes / np.where(regular, top, 1)[..., None]) ** p).sum(-1)
    value, powers = np.where(regular, top * scaled ** (1 / p), top), top**p * scaled
    real = dtypes.real_of(dtype)
    slack = (
        gamma(count + (2 if p == 2 else bounds.function_roundings("pow", real)), dtype)
        + count * bounds.underflow(dtype) / powers
    )
    root = bounds.function_roundings("sqrt" if p == 2 else "pow", real, stored=True)
    if p != 2:  # rounding p and 1/p moves the result in proportion to its logarithm
        root = root + 2 * np.abs(np.log(value)) + np.abs(np.log(top))
    relative = np.expm1(-np.log1p(-np.minimum(slack, 0.5)) / abs(p)) + gamma(root + 1, dtype)
    lost = ~(slack < 0.5) | (powers * (1 + slack) > dtypes.format_of(accumulator).max)
    return value, np.where(regular, np.where(lost, np.inf, relative * value), 0)


def norm_of(rows: Data, p: float, dtype: torch.dtype, moved: float = 0.0) -> tuple[Data, Data]:
    """The norms of lines whose elements are off by a relative `moved`, and their errors before rounding."""
    sizes = np.abs(rows)
    if p == 0:
        count = np.count_nonzero(sizes, axis=-1) * 1.0
        return count, bounds.sum_error(count, count, dtype, step=1.0)
    if math.isinf(p):
        value = sizes.max(-1, initial=0) if p > 0 else sizes.min(-1, initial=np.inf)
        error = np.zeros(())
    elif p == 1:
        value = sizes.sum(-1)
        error = bounds.sum_error(value, np.count_nonzero(sizes, axis=-1), dtype, step=bounds.quantum(sizes))
        error = np.where(np.isfinite(value), error, 0)
    else:
        value, error = _power_norm(sizes, p, dtype)
    if dtype.is_complex:
        moved += float(gamma(bounds.function_roundings("abs", dtypes.real_of(dtype)), dtype))
    error = error + np.where(np.isfinite(value), moved * value, 0)
    if dtype.is_complex:  # a modulus may be the root of a sum of squares
        form = dtypes.format_of(dtypes.compute_type(dtype))
        extreme = (sizes > math.sqrt(form.max / 2)) | (sizes < math.sqrt(form.tiny))
        error = np.where((extreme & np.isfinite(sizes) & (rows.real * rows.imag != 0)).any(-1), np.inf, error)
    return value, error


@oracle("linalg.vector_norm")
def vector_norm(
    x: Array, ord: float = 2, dim: Dim = None, keepdim: bool = False, *, dtype: Dtype = None
) -> Expected:
    x = cast(x, dtype)
    return bounds.bounded(
        *norm_of(lines(x.data, dim, keepdim), ord, x.dtype), dtypes.real_of(x.dtype), "a norm"
    )


def _nuclear(x: Array, dim: Dim, keepdim: bool) -> Expected:
    """A backward stable SVD moves each singular value by a few roundings of the greatest for each line."""
    rows = lines(x.data, dim, keepdim)
    height, width = (x.shape[axis] for axis in axes_of(dim, x.ndim))
    singular = np.linalg.svd(rows.reshape(*rows.shape[:-1], height, width), compute_uv=False)
    error = gamma(4 * (height + width), x.dtype) * min(height, width) * singular.max(-1, initial=0)
    return within(singular.sum(-1), dtypes.real_of(x.dtype), error, "a sum of singular values")


@oracle("norm")
def norm(
    x: Array, p: float | str | None = None, dim: Dim = None, keepdim: bool = False, *, dtype: Dtype = None
) -> Expected:
    if p == "nuc":
        return _nuclear(cast(x, dtype), dim, keepdim)
    return vector_norm(x, 2 if p is None or isinstance(p, str) else p, dim, keepdim, dtype=dtype)


@oracle("dist")
def dist(x: Array, other: Array, p: float = 2) -> Expected:
    """The differences are rounded first."""
    dtype = result_type(x, other)
    gaps = np.reshape(cast(x, dtype).data - cast(other, dtype).data, -1)
    value, error = norm_of(gaps, p, dtype, bounds.store_error(dtype))
    expected = bounds.bounded(value, error, dtypes.real_of(dtype), "a norm of differences")
    return expected.overflowing_where((np.abs(gaps[np.isfinite(gaps)]) > dtypes.format_of(dtype).max).any())


@oracle("nn.functional.normalize")
def normalize(x: Array, p: float = 2.0, dim: Dim = 1, eps: float = 1e-12) -> Expected:
    length = Step.stored(*norm_of(lines(x.data, dim, True), p, x.dtype), dtypes.real_of(x.dtype))
    return (Step.of(x.data, x.dtype) / length.at_least(float(eps))).expected(
        "a quotient by a norm, rounded at each step"
    )


@oracle("renorm")
def renorm(x: Array, p: float, dim: int, maxnorm: float) -> Expected:
    """Slices that are short enough stay as they are. The factor of the others is rounded into the dtype."""
    others = [axis for axis in range(x.ndim) if axis != dim % x.ndim]
    length, error = norm_of(lines(x.data, others), p, x.dtype)
    division = bounds.function_roundings("div", dtypes.real_of(x.dtype), stored=True)
    relative = error / length + gamma(division + 2, x.dtype) + bounds.store_error(x.dtype)
    unchanged = length * (1 + relative) <= maxnorm
    largest = dtypes.format_of(dtypes.compute_type(x.dtype)).max

    def judge(rows: Data, guard: float) -> Expected:
        factor = np.where(length > maxnorm, maxnorm / (length + guard), 1)
        slack = np.where(unchanged | (length == 0), 0, relative * factor + bounds.store_underflow(x.dtype))
        lost = ~np.isfinite(length + error) | (length > largest)
        scaled = within(rows * factor, x.dtype, np.abs(rows) * slack, "a scaling by a norm")
        return scaled.unspecified_where(lost & ~np.isnan(rows))

    def either(rows: Data) -> Expected:
        """A norm within its error of overflow may be infinite, and its factor is then 0."""
        expected = judge(rows, _RENORM_GUARD).or_else(judge(rows, 0.0))
        may_overflow = length + error > largest
        return expected.or_else(replace(expected, values=np.where(may_overflow, 0 * rows, expected.values)))

    return map_lines(x, dim, either)
