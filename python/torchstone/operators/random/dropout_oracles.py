"""Dropouts and `rrelu`: functions of the operand and of noise, which the result gives away."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from torchstone.operators import (
    Array,
    Data,
    Expected,
    Mismatch,
    Ranks,
    bounds,
    check_true,
    dtypes,
    exact,
    oracle,
    precise,
    result_type,
    roundoff,
    to_float,
    within,
)
from torchstone.operators.elementwise.formulas import or_nan
from torchstone.operators.random.law import Law, Rng, grain, law, spacing, spread

#: The limit of SELU at −∞, negated: its scale times its alpha.
_SATURATION = 1.0507009873554805 * 1.6732632423543772


def _certain(expected: Expected, slope: Expected) -> Law:
    nothing = Ranks(np.empty(0), np.empty(0), 0.0)
    return Law(expected, lambda got: (), lambda got, rng: nothing, lambda got: slope)


@law("nn.functional.dropout")
def dropout(
    x: Array, p: float = 0.5, training: bool = True, *, alpha: bool = False, mask_rank: int | None = None
) -> Law:
    """Each element is kept and scaled, or dropped. `mask_rank` leading dimensions have noise of their own.

    The scale, the shift and the product may each round to the dtype. A dropped infinity may give NaN.
    """
    dtype = x.dtype
    if not training or p == 0 or not x.size:
        return _certain(exact(x.data, dtype).maybe_viewing(), exact(np.ones(x.shape), dtype))
    if p == 1:
        zero = exact(np.zeros(x.shape), dtype, signed_zeros=False)
        return _certain(or_nan(zero, ~np.isfinite(x.data)), zero)
    scale = 1 / math.sqrt((1 - p) * (1 + p * _SATURATION**2)) if alpha else 1 / (1 - p)
    floor = -scale * _SATURATION if alpha else 0.0
    relative = 2 * spacing(dtype) + 2 * roundoff(dtype) * p / (1 - p)
    product = scale * precise(x.data, dtype)
    error = relative * (np.abs(product) - p * floor) + bounds.underflow(dtype)
    kept = bounds.within_precise(product - p * floor, dtype, error, "kept and scaled")
    dropped = within(np.full(x.shape, floor * (1 - p)), dtype, -relative * floor * (1 + p), "dropped")
    telling = np.abs(kept.values - dropped.values) > 2 * (kept.bound + dropped.bound)
    telling &= np.abs(x.data) >= dtypes.format_of(dtype).tiny
    units = math.prod(x.shape[:mask_rank])

    def is_kept(got: Data) -> Data:
        return np.abs(got - dropped.values) > dropped.bound

    def fates(got: Data) -> tuple[Data, Data]:
        """For each unit of noise, whether any of its elements was kept, and whether any was dropped."""
        stays = is_kept(got)
        return (telling & stays).reshape(units, -1).any(1), (telling & ~stays).reshape(units, -1).any(1)

    def support(got: Data) -> Iterator[Mismatch | None]:
        yield check_true("a channel is kept or dropped as a whole", ~np.logical_and(*fates(got)))

    def ranks(got: Data, rng: Rng) -> Ranks:
        stays, goes = fates(got)
        stays = stays[stays | goes]
        return spread(np.where(stays, p, 0), np.where(stays, 1 - p, p), rng, dtype)

    def slope(got: Data) -> Expected:
        slopes = scale * is_kept(got)
        return within(slopes, dtype, relative * slopes, "the mask, scaled").unspecified_where(~telling)

    return Law(or_nan(kept.or_else(dropped), ~np.isfinite(x.data)), support, ranks, slope)


def gradient_of(slope: Expected, incoming: Array) -> Expected:
    error = slope.bound * np.abs(incoming.data)
    source = "the incoming gradient times the slope"
    product = within(slope.values * incoming.data, incoming.dtype, error, source)
    return product.unspecified_where(slope.unspecified)


@law("nn.functional.dropout3d")
def dropout3d(x: Array, p: float = 0.5, training: bool = True) -> Law:
    return dropout(x, p, training, mask_rank=2 if x.ndim == 5 else 1)


@law("nn.functional.alpha_dropout")
def alpha_dropout(x: Array, p: float = 0.5, training: bool = False, *, mask_rank: int | None = None) -> Law:
    return dropout(x, p, training, alpha=True, mask_rank=mask_rank)


law("nn.functional.dropout2d")(partial(dropout, mask_rank=2))
law("nn.functional.feature_alpha_dropout.with_train")(partial(alpha_dropout, mask_rank=2))


@oracle("nn.functional.feature_alpha_dropout.without_train")
def no_dropout(x: Array, p: float = 0.5, training: bool = False) -> Expected:
    return NotImplemented if training else exact(x.data, x.dtype).maybe_viewing()


@oracle("native_dropout_backward")
def dropout_backward(grad: Array, mask: Array, scale: float) -> Expected:
    """The scale and the product may each round to the dtype. A masked infinity may give NaN or 0."""
    dtype = to_float(result_type(grad, mask))
    values = precise(dtypes.convert(grad.data, dtype), dtype) * mask.data * scale
    error = spacing(dtype) * np.abs(np.nan_to_num(values)) + bounds.underflow(dtype)
    product = partial(bounds.within_precise, dtype=dtype, error=error, source="a product")
    return product(values).or_else(product(np.where(mask.data, values, 0)))


@law("nn.functional.rrelu")
def rrelu(x: Array, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False) -> Law:
    """Below 0 the slope is uniform in training, and otherwise its mean. It may round to the dtype."""
    dtype, negative = x.dtype, x.data < 0
    reach = (upper - lower) / 2 if training else 0.0
    rounding = bounds.with_oracle_error(2 * spacing(dtype) * max(abs(lower), abs(upper)), dtype)
    slopes = np.where(negative, (lower + upper) / 2, 1)
    lost = bounds.underflow(dtype)
    error = np.where(negative & np.isfinite(x.data), (reach + rounding) * -x.data + lost, 0)
    expected = within(slopes * precise(x.data, dtype), dtype, error, "a slope between the limits")
    telling = np.isfinite(x.data) & (x.data < -dtypes.format_of(dtype).tiny / spacing(dtype))

    def slope(got: Data) -> Expected:
        shown = np.where(negative, got / x.data, 1)
        hidden = (x.data <= 0) & ~telling
        return within(shown, dtype, negative * rounding, "the slope").unspecified_where(hidden)

    def ranks(got: Data, rng: Rng) -> Ranks:
        shown = (got / x.data)[telling & (reach > 0)] - lower
        width = upper - lower
        return Ranks((shown - rounding) / width, (shown + rounding) / width, grain(dtype))

    return Law(expected, lambda got: (), ranks, slope)
