"""Batch, instance, group, layer, RMS and local response normalisation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view

from torchstone.operators import Array, Data, Expected, Reference, bounds, dtypes, exact, oracle, within

_SOURCE = "statistics summed in any order, without cancellation"


@dataclass(frozen=True)
class Statistic:
    values: Data
    error: dtypes.Values = 0.0

    def stored(self, dtype: torch.dtype) -> "Statistic":
        """After a rounding into `dtype`."""
        return Statistic(self.values, self.error + dtypes.ulp(np.abs(self.values) + self.error, dtype) / 2)

    def expected(self, shape: Sequence[int], dtype: torch.dtype) -> Expected:
        """A running mean that meets an infinity turns into NaN, where a sum does not."""
        values, error = (np.reshape(part, shape) for part in np.broadcast_arrays(self.values, self.error))
        return within(values, dtype, error, _SOURCE).overflowing_where(~np.isfinite(values))


def _roundings(count: int, dtype: torch.dtype) -> float:
    """The relative error of so many elementwise steps, each of which rounds to `dtype` itself."""
    unit = dtypes.format_of(dtype).eps / 2
    return count * unit if dtype in dtypes.HALVES else float(bounds.gamma(count, dtype))


def _rsqrt(dtype: torch.dtype) -> float:
    """In roundings: a reciprocal square root, which halves those of epsilon and of its addition."""
    return 1 + bounds.function_roundings("rsqrt", dtype)


def moments(data: Data, dims: tuple[int, ...], dtype: torch.dtype) -> tuple[Statistic, Statistic]:
    """The mean and the biased variance.

    In two passes or by Welford's updates, each deviation is off by the error of a mean, which gives the
    variance an error in proportion to the spread. That of E[x²] − E[x]² is larger, and is not admitted.
    """
    count = math.prod(data.shape[dim] for dim in dims)

    def average(terms: Data) -> Data:
        return terms.sum(axis=dims, keepdims=True) / count

    mean = average(data)
    variance = average(np.square(data - mean))
    drift = bounds.sum_error(average(np.abs(data)), count, dtype, roundings=3)
    error = bounds.sum_error(variance, count, dtype, roundings=6) + drift * (2 * np.sqrt(variance) + drift)
    return Statistic(mean, drift), Statistic(variance, error)


def inverse_deviation(variance: Statistic, eps: float, dtype: torch.dtype, lost: float = 0) -> Statistic:
    """Epsilon may be off by `lost`. The variance is never negative, however large its error."""
    values = 1 / np.sqrt(variance.values + eps)
    largest = 1 / np.sqrt(np.maximum(variance.values - variance.error, 0) + max(eps - lost, 0))
    least = 1 / np.sqrt(variance.values + variance.error + eps + lost)
    moved = np.maximum(largest - values, values - least)
    return Statistic(values, moved + largest * bounds.gamma(_rsqrt(dtype), dtype))


def normalized(
    x: Array, data: Data, mean: Statistic, scale: Statistic, weight: dtypes.Values, bias: dtypes.Values
) -> Expected:
    """A kernel may fold the mean into the bias, so its roundings scale with |x| + |mean|."""
    values, error = data - mean.values, np.abs(data)
    error += np.abs(mean.values)
    error *= bounds.gamma(4, x.dtype)
    error += mean.error
    error *= scale.values + scale.error
    error += np.abs(values) * scale.error
    error *= np.abs(weight)
    error += bounds.gamma(2, x.dtype) * np.abs(bias)
    values *= scale.values
    values *= weight
    values += bias
    return within(values.reshape(x.shape), x.dtype, error.reshape(x.shape), _SOURCE)


def affine(weight: Array | None, bias: Array | None, shape: Sequence[int]) -> tuple[Any, Any]:
    factor = 1.0 if weight is None else weight.data.reshape(shape)
    return factor, 0.0 if bias is None else bias.data.reshape(shape)


def _refusable(result: Expected, *parameters: Array | None) -> Expected:
    """The CPU takes float32 parameters for a 16-bit input, and CUDA does not."""
    is_mixed = any(x is not None and x.dtype != result.dtype for x in parameters)
    return result.or_refused() if is_mixed else result


def _saved(x: Array, shape: Sequence[int], *statistics: Statistic) -> tuple[Expected, ...]:
    return tuple(statistic.expected(shape, dtypes.compute_type(x.dtype)) for statistic in statistics)


def _updated(running: Array, batch: Statistic, momentum: float) -> Expected:
    """Each sample's update may be stored, before their mean is taken."""
    old = running.data.reshape(1, -1, 1)
    size = np.abs(old) * (1 + abs(momentum)) + np.abs(momentum * batch.values)
    relative = _roundings(4, running.dtype) + bounds.gamma(len(batch.values), running.dtype)
    error = abs(momentum) * batch.error + relative * size
    each = Statistic((1 - momentum) * old + momentum * batch.values, error)
    if len(batch.values) > 1:
        each = each.stored(running.dtype)
    mean = Statistic(each.values.mean(axis=0), each.error.mean(axis=0))
    expected = mean.expected(running.shape, running.dtype)
    too_large = np.abs(each.values) + each.error > dtypes.format_of(running.dtype).max
    return expected.overflowing_where(too_large.any(axis=0).ravel() & (len(batch.values) > 1))


def batch_moments(
    data: Data, dims: tuple[int, ...], dtype: torch.dtype, stored_in: torch.dtype
) -> tuple[Statistic, Statistic]:
    """Deviations may be taken from the stored mean."""
    mean, variance = moments(data, dims, dtype)
    mean = mean.stored(stored_in)
    error = variance.error + mean.error**2 + _roundings(2, stored_in) * variance.values
    return mean, Statistic(variance.values, error)


def running_updates(
    running_mean: Array | None,
    running_var: Array | None,
    mean: Statistic,
    variance: Statistic,
    count: int,
    momentum: float,
) -> dict[Array, Any]:
    """From the mean and the biased variance of `count` elements."""
    if running_mean is None or running_var is None:
        return {}
    unbiased = Statistic(*(part * count / (count - 1) for part in (variance.values, variance.error)))
    return {
        running_mean: _updated(running_mean, mean, momentum),
        running_var: _updated(running_var, unbiased, momentum),
    }


def _by_channel(
    x: Array,
    dims: tuple[int, ...],
    parameters: tuple[Array | None, ...],
    training: bool,
    momentum: float,
    eps: float,
) -> Reference:
    """Sums have at least 32 bits. Their results, and each later step, may round to the parameters' dtype."""
    if not x.size:
        return Reference((exact(x.data, x.dtype),))
    weight, bias, running_mean, running_var = parameters
    data = x.data.reshape(*x.shape[:2], math.prod(x.shape[2:]))
    stored_in = next((parameter.dtype for parameter in parameters if parameter is not None), x.dtype)
    updates: dict[Array, Any] = {}
    if training:
        mean, variance = batch_moments(data, dims, x.dtype, stored_in)
        updates = running_updates(
            running_mean, running_var, mean, variance, x.size // mean.values.size, momentum
        )
    else:
        assert running_mean is not None
        assert running_var is not None
        mean, variance = (Statistic(part.data.reshape(1, -1, 1)) for part in (running_mean, running_var))
    scale = inverse_deviation(variance, eps, x.dtype).stored(stored_in)
    result = normalized(x, data, mean, scale, *affine(weight, bias, (x.shape[1], 1)))
    if stored_in in dtypes.HALVES:
        shift = affine(weight, bias, (-1, *[1] * (x.ndim - 2)))[1]
        result = replace(
            result, bound=result.bound + _roundings(5, stored_in) * np.abs(result.values - shift)
        )
    saved = _saved(x, (mean.values.size,), mean, scale) if training else ()
    return Reference((result, *saved), updates=updates)


def _without_saved(answer: Reference) -> Reference:
    return Reference(answer.result[0], updates=answer.updates)


@oracle("native_batch_norm", "_native_batch_norm_legit")
def native_batch_norm(x: Array, *arguments: Any) -> Reference:
    *parameters, training, momentum, eps = arguments
    return _by_channel(x, (0, 2), (*parameters, None, None)[:4], training, momentum, eps)


@oracle("_batch_norm_with_update")
def batch_norm_with_update(x: Array, *arguments: Any) -> Reference:
    return native_batch_norm(x, *arguments[:4], True, *arguments[4:])


@oracle("nn.functional.batch_norm")
def batch_norm(
    x: Array,
    running_mean: Array | None,
    running_var: Array | None,
    weight: Array | None = None,
    bias: Array | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Reference:
    parameters = weight, bias, running_mean, running_var
    return _without_saved(_by_channel(x, (0, 2), parameters, training, momentum, eps))


@oracle("nn.functional.instance_norm")
def instance_norm(
    x: Array,
    running_mean: Array | None = None,
    running_var: Array | None = None,
    weight: Array | None = None,
    bias: Array | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Reference:
    parameters = weight, bias, running_mean, running_var
    return _without_saved(_by_channel(x, (2,), parameters, use_input_stats, momentum, eps))


@oracle("native_group_norm")
def native_group_norm(
    x: Array,
    weight: Array | None,
    bias: Array | None,
    batch: int,
    channels: int,
    places: int,
    groups: int,
    eps: float,
) -> tuple[Expected, ...]:
    """CUDA rounds epsilon and the statistics to the input's dtype before it uses them."""
    data = x.data.reshape(batch, groups, channels // groups, places)
    mean, variance = moments(data, (2, 3), x.dtype)
    scale = inverse_deviation(variance, eps, x.dtype, lost=float(dtypes.ulp(eps, x.dtype)) / 2)
    mean, scale = mean.stored(x.dtype), scale.stored(x.dtype)
    result = normalized(x, data, mean, scale, *affine(weight, bias, (*data.shape[1:3], 1)))
    if not places:  # as from torch 2.14
        result = result.or_refused()
    saved = _saved(x, (batch, groups), mean, scale)
    return result, *(statistic.unspecified_where(not x.size) for statistic in saved)


@oracle("nn.functional.group_norm")
def group_norm(
    x: Array, num_groups: int, weight: Array | None = None, bias: Array | None = None, eps: float = 1e-5
) -> Expected:
    batch, channels, *plane = x.shape
    result = native_group_norm(x, weight, bias, batch, channels, math.prod(plane), num_groups, eps)[0]
    return _refusable(result, weight, bias)


@oracle("native_layer_norm")
def native_layer_norm(
    x: Array, normalized_shape: Sequence[int], weight: Array | None, bias: Array | None, eps: float
) -> tuple[Expected, ...]:
    mean, variance = moments(x.data, tuple(range(-len(normalized_shape), 0)), x.dtype)
    scale = inverse_deviation(variance, eps, x.dtype)
    result = normalized(x, x.data, mean, scale, *affine(weight, bias, normalized_shape))
    saved = _saved(x, mean.values.shape, mean.stored(x.dtype), scale.stored(x.dtype))
    return result, *(statistic.unspecified_where(not x.size) for statistic in saved)


@oracle("nn.functional.layer_norm")
def layer_norm(
    x: Array,
    normalized_shape: Sequence[int],
    weight: Array | None = None,
    bias: Array | None = None,
    eps: float = 1e-5,
) -> Expected:
    return _refusable(native_layer_norm(x, normalized_shape, weight, bias, eps)[0], weight, bias)


@oracle("nn.functional.rms_norm")
def rms_norm(
    x: Array, normalized_shape: Sequence[int], weight: Array | None = None, eps: float | None = None
) -> Expected:
    """Complex elements are squared, not multiplied by their conjugates, so their sum can cancel."""
    dims, count = tuple(range(-len(normalized_shape), 0)), math.prod(normalized_shape)
    eps = dtypes.format_of(dtypes.compute_type(x.dtype)).eps if eps is None else eps
    cost = 3 if x.dtype.is_complex else 1
    squares = np.square(x.data)
    power, magnitude = (terms.sum(axis=dims, keepdims=True) / count for terms in (squares, np.abs(squares)))
    power = power + eps
    drift = bounds.sum_error(magnitude, count, x.dtype, roundings=2 + cost)
    relative = 1 / np.sqrt(1 - drift / np.abs(power)) - 1 + bounds.gamma(_rsqrt(x.dtype) + 2 * cost, x.dtype)
    values = x.data / np.sqrt(power) * (1 if weight is None else weight.data)
    on_branch_cut = (power.real < 0) & (np.abs(power.imag) <= drift)
    return within(values, x.dtype, relative * np.abs(values), _SOURCE).unspecified_where(on_branch_cut)


@oracle("nn.functional.local_response_norm")
def local_response_norm(
    x: Array, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Expected:
    """Four kernels make the base, a fifth the power, and each rounds to the dtype. Integer means truncate."""
    if not x.size:
        return exact(x.data, x.dtype).maybe_viewing()
    pads = [(0, 0), (size // 2, (size - 1) // 2), *[(0, 0)] * (x.ndim - 2)]
    totals = sliding_window_view(np.pad(np.square(x.data), pads), size, axis=1).sum(axis=-1)
    dtype = x.dtype if x.dtype.is_floating_point else torch.float32
    base = k + alpha * (totals / size if x.dtype.is_floating_point else totals // size)
    values = x.data / base**beta
    # The CPU also rounds k and beta, and takes some powers in two steps.
    stores = abs(beta) * (5 + np.abs(np.log(np.abs(base)))) + 2
    roundings = abs(beta) * (size + 3) + bounds.function_roundings("pow", dtype, stored=True)
    relative = stores * dtypes.format_of(dtype).eps / 2 + bounds.gamma(roundings, dtype)
    return within(values, dtype, np.expm1(relative) * np.abs(values), "six kernels that each round")
