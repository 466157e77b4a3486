"""The kernels behind layer, RMS, group and weight normalisation. Saved statistics are taken as given."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from torchstone.operators import Array, Data, Expected, Shape, Values, bounds, dtypes, gamma, oracle, within
from torchstone.operators.normalization.line_kernel_calls import (
    FUSED_RMS,
    GROUP_BACKWARD,
    LAYER_BACKWARD,
    RMS_BACKWARD,
    WEIGHT_NORM,
    WEIGHT_NORM_BACKWARD,
)
from torchstone.operators.normalization.normalization_oracles import Statistic, inverse_deviation, rms_norm

_SOURCE = "sums in any order, in at least 32 bits"
#: The longest chain to the input's gradient: the slope's difference, three inverse deviations, the count and
#: its reciprocal, the weight, the product with x or the mean, and two additions.
_STEPS = 10


def stored(part: Statistic, shape: Sequence[int], dtype: torch.dtype) -> Expected:
    values, error = (np.reshape(x, shape) for x in np.broadcast_arrays(part.values, part.error))
    return within(values, dtype, error, _SOURCE)


def total(terms: Data, sizes: Data, dims: Shape, dtype: torch.dtype, roundings: float = 0) -> Statistic:
    """Of terms that are at most `sizes`, each after so many roundings."""
    count = math.prod(terms.shape[dim] for dim in dims)
    error = bounds.sum_error(sizes.sum(dims, keepdims=True), count, dtype, roundings=math.ceil(roundings))
    return Statistic(terms.sum(dims, keepdims=True), error)


@dataclass(frozen=True)
class Backward:
    """The gradients of (x − mean)·scale·weight + bias. All arrays broadcast together.

    Kernels may multiply x − mean out, so its roundings are in proportion to |x| + |mean|.
    """

    incoming: Data
    x: Data
    mean: Values
    scale: Data
    dtype: torch.dtype
    #: The roundings of `scale`, if the kernel computes it.
    scale_roundings: float = 0

    def of_bias(self, dims: Shape) -> Statistic:
        return total(self.incoming, np.abs(self.incoming), dims, self.dtype)

    def projection(self, factor: Values, dims: Shape) -> Statistic:
        """Σ incoming·factor·(x − mean)."""
        weighted = self.incoming * factor
        sizes = np.abs(weighted) * (np.abs(self.x) + np.abs(self.mean))
        return total(weighted * (self.x - self.mean), sizes, dims, self.dtype, 4 + self.scale_roundings)

    def of_weight(self, dims: Shape) -> Statistic:
        return self.projection(self.scale, dims)

    def from_sums(self, weight: Values, level: Statistic, slope: Statistic, count: int) -> Statistic:
        """The input's gradient, given Σ incoming·weight and its `projection` over `count` elements."""
        weighted, squared = self.incoming * weight, np.square(self.scale) / count
        values = weighted - level.values / count - (self.x - self.mean) * (squared * slope.values)
        relative = gamma(_STEPS + self.scale_roundings, self.dtype)
        moved = [x.error + relative * (np.abs(x.values) + x.error) for x in (level, slope)]
        error = relative * np.abs(weighted) + moved[0] / count
        error = error + (np.abs(self.x) + np.abs(self.mean)) * (squared * moved[1])
        return Statistic(values * self.scale, error * self.scale)

    def of_input(self, weight: Values, dims: Shape, *, centred: bool = True) -> Statistic:
        weighted, count = self.incoming * weight, math.prod(self.x.shape[dim] for dim in dims)
        level = total(weighted, np.abs(weighted), dims, self.dtype, 1) if centred else Statistic(np.zeros(()))
        return self.from_sums(weight, level, self.projection(weight, dims), count)

    def of_parameters(
        self, dims: Shape, shape: Sequence[int], dtype: torch.dtype, mask: Sequence[bool]
    ) -> list[Expected]:
        """Those of weight and bias that `mask` asks for."""
        parts = zip((self.of_weight, self.of_bias), mask, strict=False)
        return [stored(part(dims), shape, dtype) for part, is_wanted in parts if is_wanted]


def _over_last_dimensions(
    incoming: Array,
    x: Array,
    line: Sequence[int],
    mean: Array | None,
    scale: Array,
    weight: Array | None,
    mask: Sequence[bool],
) -> tuple[Expected, ...]:
    rows, dims = tuple(range(x.ndim - len(line))), tuple(range(x.ndim - len(line), x.ndim))
    backward = Backward(incoming.data, x.data, 0.0 if mean is None else mean.data, scale.data, x.dtype)
    results = backward.of_parameters(rows, line, x.dtype, mask[1:])
    if mask[0]:
        own = backward.of_input(1.0 if weight is None else weight.data, dims, centred=mean is not None)
        results.insert(0, stored(own, x.shape, x.dtype))
    return tuple(results)


@oracle(LAYER_BACKWARD.name)
def layer_backward(
    incoming: Array,
    x: Array,
    line: Sequence[int],
    mean: Array,
    scale: Array,
    weight: Array | None,
    bias: Array | None,
    mask: Sequence[bool],
) -> tuple[Expected, ...]:
    return _over_last_dimensions(incoming, x, line, mean, scale, weight, mask)


@oracle(RMS_BACKWARD.name)
def rms_backward(
    incoming: Array, x: Array, line: Sequence[int], scale: Array, weight: Array | None, mask: Sequence[bool]
) -> tuple[Expected, ...]:
    return _over_last_dimensions(incoming, x, line, None, scale, weight, mask)


@oracle(FUSED_RMS.name)
def fused_rms(x: Array, line: Sequence[int], weight: Array | None, eps: float | None) -> tuple[Expected, ...]:
    wide, squares, count = dtypes.compute_type(x.dtype), np.square(x.data), math.prod(line)
    power = total(squares / count, squares / count, tuple(range(-len(line), 0)), x.dtype, 3)
    scale = inverse_deviation(power, dtypes.format_of(wide).eps if eps is None else eps, x.dtype)
    return rms_norm(x, line, weight, eps), stored(scale, scale.values.shape, wide)


@oracle(GROUP_BACKWARD.name)
def group_backward(
    incoming: Array,
    x: Array,
    mean: Array,
    scale: Array,
    weight: Array | None,
    batch: int,
    channels: int,
    places: int,
    groups: int,
    mask: Sequence[bool],
) -> tuple[Expected, ...]:
    shape = (batch, groups, channels // groups, places)
    centre, factor = (part.data.reshape(batch, groups, 1, 1) for part in (mean, scale))
    backward = Backward(incoming.data.reshape(shape), x.data.reshape(shape), centre, factor, x.dtype)
    results = backward.of_parameters((0, 3), (channels,), x.dtype, mask[1:])
    if mask[0]:
        own = backward.of_input(1.0 if weight is None else weight.data.reshape(groups, -1, 1), (2, 3))
        results.insert(0, stored(own, x.shape, x.dtype))
    return tuple(results)


def _all_but(dim: int, x: Array) -> Shape:
    return tuple(other for other in range(x.ndim) if other != dim)


@oracle(WEIGHT_NORM.name)
def weight_norm(v: Array, gain: Array, dim: int) -> tuple[Expected, ...]:
    squares = np.square(v.data)
    power = total(squares, squares, _all_but(dim, v), v.dtype, 1)
    norms = np.sqrt(power.values)
    error = bounds.root_error(power.values, power.error) + norms * gamma(
        bounds.function_roundings("sqrt", v.dtype), v.dtype
    )
    values = gain.data * v.data / norms
    relative = error / (norms - error) + gamma(2 + bounds.function_roundings("div", v.dtype), v.dtype)
    result = within(values, v.dtype, relative * np.abs(values), _SOURCE)
    return result, within(norms, dtypes.compute_type(v.dtype), error, _SOURCE)


@oracle(WEIGHT_NORM_BACKWARD.name)
def weight_norm_backward(
    incoming: Array, v: Array, gain: Array, norms: Array, dim: int
) -> tuple[Expected, ...]:
    """As in RMS normalisation, with a sum in the place of the mean. The norm is divided by three times."""
    dims, roundings = _all_but(dim, v), 3 * bounds.function_roundings("div", v.dtype)
    backward = Backward(incoming.data, v.data, 0.0, 1 / norms.data, v.dtype, roundings)
    own = backward.from_sums(gain.data, Statistic(np.zeros(())), backward.projection(gain.data, dims), 1)
    return stored(own, v.shape, v.dtype), stored(backward.of_weight(dims), gain.shape, gain.dtype)
