"""The kernels of batch normalisation that OpInfo lacks. Statistics that are operands are taken as given."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from torchstone.operators import Array, Data, Expected, Reference, anything, bounds, dtypes, gamma, oracle
from torchstone.operators.given_outputs import written_to
from torchstone.operators.normalization import batch_norm_kernel_calls as kernels
from torchstone.operators.normalization.line_kernel_oracles import Backward, stored
from torchstone.operators.normalization.normalization_oracles import (
    Statistic,
    affine,
    batch_moments,
    inverse_deviation,
    moments,
    native_batch_norm,
    normalized,
    running_updates,
)

#: Those that a statistic covers, once all spatial dimensions are one.
_DIMS = (0, 2)


def _planes(x: Array) -> Data:
    return x.data.reshape(*x.shape[:2], -1)


def _by_channel(x: Array) -> Data:
    return x.data.reshape(1, -1, 1)


def _saved(x: Array, *statistics: Statistic) -> tuple[Expected, ...]:
    return tuple(part.expected((part.values.size,), dtypes.compute_type(x.dtype)) for part in statistics)


@oracle(kernels.NO_TRAINING.name)
def no_training(x: Array, *arguments: Any) -> Reference:
    return native_batch_norm(x, *arguments[:4], False, *arguments[4:])


@oracle(kernels.NATIVE_OUT.name, kernels.LEGIT_OUT.name, kernels.NO_STATS_OUT.name)
def native_out(x: Array, *arguments: Any, out: Array, save_mean: Array, save_invstd: Array) -> Reference:
    """In evaluation CUDA writes the saved statistics, the CPU does not, and the decomposition gives none."""
    answer, targets = native_batch_norm(x, *arguments), (out, save_mean, save_invstd)
    written = dict(zip(targets, answer.result, strict=False))
    shaped = {target: anything(target.shape, target.dtype) for target in targets}
    shaped |= {target: shaped[target].or_empty() for target in targets if target not in written}
    returned = tuple(shaped[target].viewing(target) for target in targets)
    return Reference(returned, updates={**shaped, **written, **answer.updates})


@oracle(kernels.UPDATING_OUT.name)
def updating_out(x: Array, *arguments: Any, **targets: Array) -> Reference:
    return native_out(x, *arguments[:4], True, *arguments[4:], **targets)


@oracle(kernels.UPDATE_STATS.name)
def update_stats(
    x: Array, running_mean: Array | None, running_var: Array | None, momentum: float
) -> Reference:
    stored_in = x.dtype if running_mean is None else running_mean.dtype
    mean, variance = batch_moments(_planes(x), _DIMS, x.dtype, stored_in)
    updates = running_updates(running_mean, running_var, mean, variance, x.size // x.shape[1], momentum)
    centre, spread = _saved(x, mean, variance.stored(stored_in))
    too_large = spread.values + spread.bound > dtypes.format_of(stored_in).max
    return Reference((centre, spread.overflowing_where(too_large)), updates=updates)


@oracle(kernels.STATS.name)
def stats(x: Array, eps: float) -> tuple[Expected, ...]:
    mean, variance = moments(_planes(x), _DIMS, x.dtype)
    return _saved(x, mean, inverse_deviation(variance, eps, x.dtype))


@oracle(kernels.ELEMT.name, kernels.ELEMT_OUT.name)
def elemt(
    x: Array,
    weight: Array | None,
    bias: Array | None,
    mean: Array,
    scale: Array,
    eps: float,
    out: Array | None = None,
) -> Reference:
    """Epsilon is already in the inverse deviation."""
    centre, factor = (Statistic(_by_channel(part)) for part in (mean, scale))
    result = normalized(x, _planes(x), centre, factor, *affine(weight, bias, (-1, 1)))
    return Reference(result) if out is None else written_to(out, result)


@oracle(kernels.GATHER.name, kernels.GATHER_COUNTS.name)
def gather(
    x: Array,
    means: Array,
    scales: Array,
    running_mean: Array | None,
    running_var: Array | None,
    momentum: float,
    eps: float,
    counts: Array | int,
) -> Reference:
    """Processes may be merged one by one, each with five roundings of the mean so far.

    A process's variance is recovered from its inverse deviation, so its roundings include epsilon's share.
    """
    world = len(means.data)
    sizes = counts.data if isinstance(counts, Array) else np.full(world, counts)
    count = int(sizes.sum())

    def average(terms: Data) -> Data:
        return np.reshape((sizes[:, None] * terms).sum(axis=0) / count, (1, -1, 1))

    mean, inner = average(means.data), average(1 / np.square(scales.data))
    between = average(np.square(means.data - mean.ravel()))
    drift = gamma(5 * world, x.dtype) * np.abs(means.data).max(axis=0).reshape(mean.shape)
    roundings = world + 8 + 2 * bounds.function_roundings("div", x.dtype)
    error = gamma(roundings, x.dtype) * (inner + eps + between) + drift * (2 * np.sqrt(between) + drift)
    centre, variance = Statistic(mean, drift), Statistic(inner - eps + between, error)
    updates = running_updates(running_mean, running_var, centre, variance, count, momentum)
    return Reference(_saved(x, centre, inverse_deviation(variance, eps, x.dtype)), updates=updates)


def _backward(incoming: Array, x: Array, mean: Array, scale: Data, roundings: float = 0) -> Backward:
    return Backward(_planes(incoming), _planes(x), _by_channel(mean), scale, x.dtype, roundings)


def _of_parameters(backward: Backward, weight: Array | None, mask: Sequence[bool]) -> list[Expected]:
    return [] if weight is None else backward.of_parameters(_DIMS, weight.shape, weight.dtype, mask)


@oracle(kernels.BACKWARD.name)
def native_backward(
    incoming: Array,
    x: Array,
    weight: Array | None,
    running_mean: Array | None,
    running_var: Array | None,
    mean: Array,
    scale: Array,
    training: bool,
    eps: float,
    mask: Sequence[bool],
) -> tuple[Expected, ...]:
    """In evaluation the statistics are constants."""
    if training:
        backward = _backward(incoming, x, mean, _by_channel(scale))
    else:
        assert running_mean is not None
        assert running_var is not None
        roundings = 1 + bounds.function_roundings("rsqrt", x.dtype)
        backward = _backward(
            incoming, x, running_mean, 1 / np.sqrt(_by_channel(running_var) + eps), roundings
        )
    results, factor = _of_parameters(backward, weight, mask[1:]), affine(weight, None, (-1, 1))[0]
    if mask[0] and training:
        results.insert(0, stored(backward.of_input(factor, _DIMS), x.shape, x.dtype))
    elif mask[0]:
        values = backward.incoming * factor * backward.scale
        error = gamma(2 + backward.scale_roundings, x.dtype) * np.abs(values)
        results.insert(0, stored(Statistic(values, error), x.shape, x.dtype))
    return tuple(results)


@oracle(kernels.BACKWARD_REDUCE.name)
def backward_reduce(
    incoming: Array, x: Array, mean: Array, scale: Array, weight: Array | None, *mask: bool
) -> tuple[Expected, ...]:
    backward = _backward(incoming, x, mean, _by_channel(scale))
    sums = (backward.of_bias(_DIMS), backward.projection(1.0, _DIMS)) if mask[0] else ()
    return *(stored(part, mean.shape, mean.dtype) for part in sums), *_of_parameters(
        backward, weight, mask[1:]
    )


@oracle(kernels.BACKWARD_ELEMT.name)
def backward_elemt(
    incoming: Array,
    x: Array,
    mean: Array,
    scale: Array,
    weight: Array | None,
    sum_dy: Array,
    sum_dy_xmu: Array,
    counts: Array,
) -> Expected:
    factor = affine(weight, None, (-1, 1))[0]
    level, slope = (Statistic(_by_channel(part) * factor) for part in (sum_dy, sum_dy_xmu))
    backward = _backward(incoming, x, mean, _by_channel(scale))
    return stored(backward.from_sums(factor, level, slope, int(counts.data.sum())), x.shape, x.dtype)
