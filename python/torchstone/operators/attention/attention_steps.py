"""The steps of attention, each with a bound on its error."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from torchstone.operators import Array, Data, Expected, Values, bounds, dot_error, dtypes, gamma, within

_SOURCE = "inner products in any order, through a softmax"
#: CUDA's fused float32 kernel makes each product of three in TF32, which errs as this many roundings do.
PRODUCT = 8


@dataclass(frozen=True)
class Bounded:
    """True values, and how far the device's can be from them."""

    values: Data
    error: Data

    @classmethod
    def of(cls, values: Data) -> "Bounded":
        return cls(values, np.zeros(values.shape))

    def mapped(self, change: Callable[[Data], Data]) -> "Bounded":
        return Bounded(change(self.values), change(self.error))

    def stored(self, dtype: torch.dtype) -> "Bounded":
        return Bounded(self.values, self.error + dtypes.ulp(np.abs(self.values) + self.error, dtype) / 2)

    def expected(self, dtype: torch.dtype) -> Expected:
        return within(self.values, dtype, self.error, _SOURCE)


def product(left: Bounded, right: Bounded, dtype: torch.dtype, roundings: int = 0) -> Bounded:
    left_size, right_size = np.abs(left.values), np.abs(right.values) + right.error
    carried = left.error @ right_size + (left_size @ right.error if right.error.any() else 0)
    own = dot_error((left_size + left.error) @ right_size, left.values.shape[-1] + roundings, dtype)
    return Bounded(left.values @ right.values, carried + own)


def additive(mask: Array, keep: bool) -> Data:
    """A boolean mask says `keep` where a key takes part."""
    return np.where(mask.data == keep, 0, -np.inf) if mask.dtype == torch.bool else mask.data


def scaled_scores(query: Bounded, key: Bounded, scale: float, bias: Values, dtype: torch.dtype) -> Bounded:
    """The scale may be applied to the product, or its square root to both factors."""
    raw = product(query, key.mapped(np.matrix_transpose), dtype, PRODUCT + 4)
    values = raw.values * scale + bias
    return Bounded(values, np.broadcast_to(raw.error * abs(scale), values.shape))


def _others(terms: Data) -> Data:
    """The sum of each term's row without it. Subtracting a term that dwarfs the rest would leave 0."""
    sums = np.zeros(terms.shape)
    sums[..., 1:] = terms[..., :-1].cumsum(axis=-1)
    sums[..., :-1] += terms[..., :0:-1].cumsum(axis=-1)[..., ::-1]
    return sums


def softmax(scores: Bounded, dtype: torch.dtype) -> Bounded:
    """A weight is largest when its own score is too high and all others too low. A masked row gives zeros."""
    live = scores.values != -np.inf
    top = scores.values.max(axis=-1, keepdims=True, initial=-np.inf)
    shifted = np.where(live, scores.values - top, -np.inf)
    exp = gamma(bounds.function_roundings("fast_exp", dtype), dtype)
    play = scores.error + gamma(3, dtype) * (np.abs(scores.values) + np.abs(top)) + exp
    play = np.where(live, play, 0)
    middle, high, low = np.exp(shifted), np.exp(shifted + play), np.exp(shifted - play)
    total = middle.sum(axis=-1, keepdims=True)
    weights = middle / np.where(total == 0, 1, total)
    most, least = np.fmin(high / (high + _others(low)), 1), np.fmax(low / (low + _others(high)), 0)
    error = np.maximum(most - weights, weights - least) + gamma(live.shape[-1] + 2, dtype) * most
    return Bounded(weights, np.where(live, error + dtypes.format_of(dtypes.compute_type(dtype)).tiny, 0))


def attend(weights: Bounded, value: Bounded, dtype: torch.dtype) -> Bounded:
    """A flash kernel rounds its unnormalised weights to 16 bits, in the product and perhaps in their sum."""
    if dtype in dtypes.HALVES:
        form = dtypes.format_of(dtype)
        rounding = form.eps * (weights.values + weights.error) + form.subnormal * (weights.error > 0)
        weights = Bounded(weights.values, weights.error + rounding)
    return product(weights, value, dtype, PRODUCT)


def linear(x: Bounded, weight: Data, bias: Data | None, dtype: torch.dtype) -> Bounded:
    """The bias may be added by a second kernel."""
    bare = product(x, Bounded.of(weight.T), dtype, 1).stored(dtype)
    if bias is None:
        return bare
    error = bare.error + gamma(weight.shape[1], dtype) * np.abs(bias)
    return Bounded(bare.values + bias, error).stored(dtype)
