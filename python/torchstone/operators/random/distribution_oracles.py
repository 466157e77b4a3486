"""The laws of samplers. A 16-bit sampler may round its parameters, and each of its steps, to its dtype."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from scipy import special

from torchstone.operators import Array, Data, Mismatch, Ranks, Values, anything, check_true, dtypes
from torchstone.operators.random.law import NEVER, Law, Rng, coarser, continuous, law, spacing, spread

Shape = Sequence[int]

_SIGMAS = -special.ndtri(NEVER)
#: Later picks without replacement are checked only for their support.
_RANKED_PICKS = 4


def uniform_law(shape: Shape, dtype: torch.dtype, low: float = 0, high: float = 1) -> Law:
    """Only the unit interval is documented as open. A draw that rounds up to `high` may become `low`."""
    least, most = (float(dtypes.convert(end, dtypes.real_of(dtype))) for end in (low, high))
    step = spacing(dtype) * max(abs(low), abs(high))
    found = continuous(
        shape,
        dtype,
        lambda x: np.clip((x - low) / (high - low), 0, 1),
        lambda x: step,
        lambda x, _: (x >= least) & (x < 1 if (low, high) == (0, 1) else x <= most),
        f"from {low} up to {high}",
        varies=high > low,
    )
    return coarser(found, step / 2 / (high - low) if high > low else 0)


def normal_law(shape: Shape, dtype: torch.dtype, mean: Values = 0.0, std: Values = 1.0) -> Law:
    """Each part of a complex number has the mean, and half the variance."""
    std = std / math.sqrt(2) if dtype.is_complex else std

    def is_near(x: Data, error: Data) -> Data:
        return (np.abs(x - mean) <= _SIGMAS * std + error) | (x == mean) | (np.isnan(x) & np.isnan(mean))

    return continuous(
        shape,
        dtype,
        lambda x: special.ndtr((x - mean) / std),
        lambda x: spacing(dtype) * (2 * np.abs(x - mean) + np.abs(mean) / 2),
        is_near,
        f"within {_SIGMAS:.1f} standard deviations of its mean",
        varies=np.greater(std, 0) & np.isfinite(mean),
    )


def integer_law(shape: Shape, dtype: torch.dtype, low: int, high: int) -> Law:
    """In a wide range the lowest byte has ranks of its own, which a detour through floats would spoil."""
    count = high - low

    def support(got: Data) -> Iterator[Mismatch | None]:
        inside = (got >= low) & (got <= high - 1)
        whole = got == np.rint(got) if dtype.is_floating_point else True
        yield check_true(f"each value is a whole number from {low} up to {high}", inside & whole)

    def ranks(got: Data, rng: Rng) -> Ranks:
        offset = got.astype(np.int64) - np.int64(low)
        # Small whole numbers are exact in any dtype, so its precision is no excuse.
        found = [spread(offset / count, 1 / count, rng, torch.int64)]
        if count > 2**24 and count % 256 == 0:
            found = [
                spread(offset // 256 / (count // 256), 256 / count, rng, torch.int64),
                spread(offset % 256 / 256, 1 / 256, rng, torch.int64),
            ]
        return Ranks.joined(found)

    return Law(anything(shape, dtype), support, ranks)


def bernoulli_law(shape: Shape, dtype: torch.dtype, p: Values) -> Law:
    def support(got: Data) -> Iterator[Mismatch | None]:
        possible = ((got == 1) & np.greater(p, 0)) | ((got == 0) & np.less(p, 1))
        yield check_true("each value is 0 or 1, and has a probability above 0", possible)

    def ranks(got: Data, rng: Rng) -> Ranks:
        return spread(np.where(got, 1 - p, 0), np.where(got, p, 1 - p), rng, dtype)

    return Law(anything(shape, dtype), support, ranks)


@law("uniform", fills=True)
def uniform(x: Array, low: float = 0, high: float = 1) -> Law:
    return uniform_law(x.shape, x.dtype, low, high)


@law("normal.in_place", fills=True)
def normal_in_place(x: Array, mean: float = 0.0, std: float = 1.0) -> Law:
    return normal_law(x.shape, x.dtype, mean, std)


@law("normal")
def normal(
    mean: Any, std: Any = 1.0, size: Shape | None = None, *, dtype: Any = None, **placement: Any
) -> Law:
    tensors = [x for x in (mean, std) if isinstance(x, Array)]
    mean, std = (x.data if isinstance(x, Array) else x for x in (mean, std))
    if size is not None:
        return normal_law(size, dtype or torch.float32, mean, std)
    return normal_law(np.broadcast_shapes(*(x.shape for x in tensors)), tensors[0].dtype, mean, std)


@law("normal.number_mean")
def normal_of_number(std: Any, mean: Any, *size: Any, **options: Any) -> Law:
    return normal(mean, std, *size, **options)


@law("log_normal", fills=True)
def log_normal(x: Array, mean: float = 1.0, std: float = 2.0) -> Law:
    def possible(got: Data, error: Data) -> Data:
        top = math.exp(mean + _SIGMAS * std)
        below = got - error <= (top if top < dtypes.format_of(x.dtype).max else math.inf)
        return (got >= 0) & (got + error >= math.exp(mean - _SIGMAS * std)) & below

    return continuous(
        x.shape,
        x.dtype,
        lambda y: special.ndtr((np.log(np.maximum(y, 0)) - mean) / std),
        lambda y: spacing(x.dtype) * (np.abs(special.xlogy(y, y)) + y * (2 + abs(mean))),
        possible,
        "the exponential of a possible normal value",
    )


@law("exponential", fills=True)
def exponential(x: Array, lambd: float = 1.0) -> Law:
    """0 is impossible, since `multinomial` divides by these values. Only float16 can round to it."""
    return continuous(
        x.shape,
        x.dtype,
        lambda y: -np.expm1(-lambd * np.maximum(y, 0)),
        lambda y: spacing(x.dtype) * y,
        lambda y, _: (y >= 0 if x.dtype == torch.float16 else y > 0) & (y * lambd < -math.log(NEVER)),
        "above 0, and not far out in the tail",
    )


@law("cauchy", fills=True)
def cauchy(x: Array, median: float = 0.0, sigma: float = 1.0) -> Law:
    return continuous(
        x.shape,
        x.dtype,
        lambda y: 0.5 + np.arctan((y - median) / sigma) / np.pi,
        lambda y: spacing(x.dtype) * (np.abs(y - median) + abs(median) / 2),
        lambda y, _: ~np.isnan(y) if x.dtype == torch.float16 else np.isfinite(y),
        "a number",
    )


@law("geometric", fills=True)
def geometric(x: Array, p: float) -> Law:
    """A uniform number of 24 bits can be exactly 1, which gives 0. Only the ranks keep that rare."""
    miss = math.log1p(-p)

    def support(got: Data) -> Iterator[Mismatch | None]:
        possible = (got >= 0) & (got <= 1 + math.log(NEVER) / miss) & (got == np.rint(got.astype(np.float64)))
        yield check_true("each value is a likely number of trials", possible)

    def ranks(got: Data, rng: Rng) -> Ranks:
        unfinished = np.exp(miss * (got.astype(np.float64) - 1))
        return spread(1 - unfinished, p * unfinished, rng, x.dtype)

    return Law(anything(x.shape, x.dtype), support, ranks)


@law("bernoulli")
def bernoulli(x: Array, p: float | None = None) -> Law:
    return bernoulli_law(x.shape, x.dtype, x.data if p is None else p)


@law("randn")
def randn(*size: Any, dtype: torch.dtype | None = None, **options: Any) -> Law:
    shape = options.get("size", size[0] if size and not isinstance(size[0], int) else size)
    return normal_law(shape, dtype or torch.float32)


@law("randn_like")
def randn_like(x: Array, *, dtype: torch.dtype | None = None, **placement: Any) -> Law:
    return normal_law(x.shape, dtype or x.dtype)


@law("rand_like")
def rand_like(x: Array, *, dtype: torch.dtype | None = None, **placement: Any) -> Law:
    return uniform_law(x.shape, dtype or x.dtype)


@law("randint")
def randint(*args: Any, dtype: torch.dtype | None = None, **placement: Any) -> Law:
    *limits, size = args
    low, high = (0, *limits)[-2:]
    return integer_law(size, dtype or torch.int64, low, high)


@law("randint_like")
def randint_like(x: Array, *limits: int, dtype: torch.dtype | None = None, **placement: Any) -> Law:
    return randint(*limits, x.shape, dtype=dtype or x.dtype)


@law("multinomial")
def multinomial(x: Array, num_samples: int, replacement: bool = False) -> Law:
    """Picks are in the order of drawing, so each is ranked among the weights that remained."""
    rows, categories = math.prod(x.shape[:-1]), x.shape[-1]
    weights = x.data.reshape(rows, categories)
    # More picks than a row has weights above 0 are invalid, but not refused.
    valid = np.full((rows, 1), num_samples) if replacement else (weights > 0).sum(1, keepdims=True)

    def support(got: Data) -> Iterator[Mismatch | None]:
        picks = got.reshape(rows, num_samples)
        inside = (picks >= 0) & (picks < categories)
        yield check_true("each pick is a category", inside)
        if inside.all():
            weighty = np.take_along_axis(weights, picks, 1) > 0
            yield check_true("no pick has the weight 0", weighty | (np.arange(num_samples) >= valid))
        if not replacement:
            yield check_true("no category is picked twice", np.diff(np.sort(picks), axis=1) > 0)

    def ranked(left: Data, picks: Data, rng: Rng) -> Ranks:
        shares = left / left.sum(1, keepdims=True)
        upto, own = (np.take_along_axis(table, picks, 1) for table in (shares.cumsum(1), shares))
        return spread(upto - own, own, rng, x.dtype)

    def ranks(got: Data, rng: Rng) -> Ranks:
        picks = got.reshape(rows, num_samples)
        if replacement:
            return ranked(weights, picks, rng)
        left, found = weights.copy(), []
        for pick in picks.T[: valid.min(initial=_RANKED_PICKS), :, None]:
            found.append(ranked(left, pick, rng))
            np.put_along_axis(left, pick, 0, 1)
        return Ranks.joined(found)

    template = anything((*x.shape[:-1], num_samples), torch.int64)
    return coarser(Law(template, support, ranks), 2 * spacing(x.dtype))
