"""Random operators and dropouts.

Each is a `Sampler`, which makes one call for each set of parameters at any shape. The ops suite asks for
small shapes, and the random suite for large ones.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import torch
from torch.nn import functional

from torchstone.operators import (
    DEVICE,
    SAVES_TIME,
    Array,
    Call,
    Calls,
    Draw,
    Family,
    Limitation,
    Operator,
    Shape,
    Traits,
    array,
    dtypes,
    leave_out,
    sizes,
    with_special_values,
)

_LENGTHS = (*sizes.TAILS, *sizes.THRESHOLDS[:9], 2049, 4097)
_FEWER_LENGTHS = Limitation("sizes", SAVES_TIME, part="every other length", except_in=[torch.float32])


@dataclass(frozen=True)
class Sampler(Family):
    function: Callable[..., Any]

    variants = False
    #: Whether its shapes are those of matrices.
    by_rows = False
    keeps_format = False
    reads_elements = True

    def calls_of_shape(self, dtype: torch.dtype, draw: Draw, shape: Shape) -> Calls:
        """A call for each set of parameters, with about as many draws as `shape` has elements."""
        raise NotImplementedError

    def traits(self) -> Traits:
        return Traits(random=True, function=self.function, keeps_format=self.keeps_format)

    def limitations(self, op: Operator) -> Iterator[Limitation]:
        yield Limitation(("gradients", "batched"), "its result is not a function of its arguments")
        yield Limitation("sizes", "the random suite has larger calls", part="lengths above 4097")
        yield _FEWER_LENGTHS
        if not self.reads_elements:
            yield Limitation("values", "it reads no tensor's elements")

    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        return self.calls_of_shape(dtype, draw, (7, 37) if self.by_rows else (2, 3, 2, 37))

    def sizes(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        lengths = _LENGTHS[::2] if _FEWER_LENGTHS.covers(dtype) else _LENGTHS
        shapes = [*sizes.EMPTY, *sizes.RANKS, *((length,) for length in lengths)]
        if self.by_rows:
            shapes = [(0, 3), *((length, 2) for length in lengths[::2]), *((1, length) for length in lengths)]
        for shape in dict.fromkeys(shapes):
            first = next(self.calls_of_shape(dtype, draw, shape))
            yield first.variant("", label=f"shape={'x'.join(map(str, shape))}")


def parameter_sets(op: Operator, dtype: torch.dtype, shape: Shape) -> Calls:
    draw = Draw(f"{op.full_name}/{dtypes.name_of(dtype)}/random")
    return map(op.bind, cast(Sampler, op.family).calls_of_shape(dtype, draw, shape))


def takes_generator(op: Operator) -> bool:
    return op.traits.random and not op.name.startswith("nn.") and not op.name.endswith("_like")


def _call(*args: Any, **kwargs: Any) -> Call:
    """Named after its scalars."""
    numbers = [f"{x}" for x in args if isinstance(x, int | float)]
    keywords = [f"{key}={x}" for key, x in kwargs.items() if isinstance(x, int | float)]
    return Call("_".join([*numbers, *keywords]) or "default", *args, **kwargs)


@dataclass(frozen=True)
class Fill(Sampler):
    """Overwrites a tensor that no sampler could have filled, so a skipped element shows."""

    valid: Sequence[tuple[float, ...]]
    invalid: Sequence[tuple[float, ...]]

    reads_elements = False

    def calls_of_shape(self, dtype: torch.dtype, draw: Draw, shape: Shape) -> Calls:
        blank = np.full(shape, complex(math.nan, math.nan) if dtypes.is_inexact(dtype) else -1)
        return (_call(array(blank, dtype), *parameters) for parameters in self.valid)

    def errors(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield from replace(self, valid=self.invalid).calls_of_shape(dtype, draw, (5,))


_FILLS = {
    "uniform": Fill(torch.Tensor.uniform_, [(-2.5, 1.25), (), (16.0, 48.0), (-1e-3, 1e-3)], [(2.0, 1.0)]),
    "normal.in_place": Fill(torch.Tensor.normal_, [(-1.5, 2.5), (), (0.0, 0.02), (3.0, 0.0)], [(0.0, -1.0)]),
    "log_normal": Fill(torch.Tensor.log_normal_, [(-0.5, 0.75), (), (2.0, 0.25)], [(0.0, 0.0)]),
    "exponential": Fill(torch.Tensor.exponential_, [(2.5,), (), (0.01,)], [(0.0,), (-1.0,)]),
    "cauchy": Fill(torch.Tensor.cauchy_, [(-1.5, 2.5), (), (0.0, 0.02)], [(0.0, 0.0)]),
    "geometric": Fill(torch.Tensor.geometric_, [(0.35,), (0.9,)], [(0.0,), (1.5,)]),
}
for _name, _fill in _FILLS.items():
    _fill.register(_name)
leave_out(Limitation(("inplace", "forms"), "it exists only in place"), *_FILLS)


class Bernoulli(Sampler):
    def calls_of_shape(self, dtype: torch.dtype, draw: Draw, shape: Shape) -> Calls:
        """Most probabilities of the first call are 0 or 1, so a result in the wrong place shows."""
        yield Call("mixed", (p := draw.ordinary(shape, dtype, -1, 2)).with_values(np.clip(p.data, 0, 1)))
        yield Call("rare", draw.ordinary(shape, dtype, 0, 0.125))
        yield Call("common", draw.ordinary(shape, dtype, 0.5, 1))
        if math.prod(shape) > 2**16:
            yield Call("very-rare", draw.ordinary(shape, dtype, 0, 2.0**-10))

    def bounds(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        for p in (-0.125, 1.125):
            yield Call(f"p={p}", array([0.5, p], dtype))

    def values(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        """Certain outcomes, and the probabilities next to them."""
        form = dtypes.format_of(dtype)
        classes: dict[str, list[float]] = {
            "zero": [0.0, -0.0],
            "one": [1],
            "tiny": [form.subnormal, form.tiny],
            "nearly-one": [1 - form.eps / 2],
        }
        for label, values in classes.items():
            yield Call(label, array(np.resize(values, 259), dtype))

    def errors(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield from (_call(draw.ordinary(5, dtype, 0, 1), p) for p in (-0.125, 1.125))


class Normal(Sampler):
    def calls_of_shape(self, dtype: torch.dtype, draw: Draw, shape: Shape) -> Calls:
        """Means lie many deviations apart, so one that is read from the wrong place shows."""
        std = draw.magnitudes(shape, dtype, -2, 2, signed=False)
        yield Call("tensors", draw.ordinary(shape, dtype, -24, 24), std)
        yield Call("std=0.75", draw.ordinary(shape, dtype), 0.75)
        yield Call("std=1", draw.ordinary(shape, dtype))
        yield Call("std=row", draw.ordinary(shape, dtype), draw.ordinary(shape[-1:], dtype, 0.5, 2))
        yield Call("numbers", -1.5, 2.5, shape, dtype=dtype, device=DEVICE)

    def values(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        mean, std = draw.ordinary(259, dtype), draw.ordinary(259, dtype, 0.5, 2)
        yield Call("some-std=0", mean, draw.sprinkled(std, [0], 0.3))
        yield Call("std=0", mean, 0.0)
        yield Call("large-mean", mean.with_values(mean.data * 2**10), std)
        for name, values in (("nan", [math.nan]), ("inf", [math.inf, -math.inf])):
            yield Call(f"{name}-mean", draw.sprinkled(mean, values), std)

    def errors(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        mean = draw.ordinary((3, 5), dtype)
        yield Call("std=-1", mean, -1.0)
        yield Call("unlike-shapes", mean, draw.ordinary(4, dtype, 0.5, 2))


class NormalOfNumber(Sampler):
    def calls_of_shape(self, dtype: torch.dtype, draw: Draw, shape: Shape) -> Calls:
        yield _call(draw.magnitudes(shape, dtype, -6, 6, signed=False), 0.0)
        yield _call(draw.ordinary(shape, dtype, 0.5, 2), -2.5)

    def values(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        std = draw.ordinary(259, dtype, 0.5, 2)
        yield Call("some-std=0", draw.sprinkled(std, [0], 0.3), -2.5)
        yield from (_call(std, mean) for mean in (4096.0, math.inf, math.nan))

    def errors(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield Call("complex-std", draw.ordinary(5, torch.complex64, 0.5, 2), 0.0)
        yield Call("std=-1", -1.0, 0.0, (5,), dtype=dtype, device=DEVICE)


def _std_first(std: Any, mean: Any, *size: Any, **options: Any) -> torch.Tensor:
    """OpInfo puts the tensor first."""
    return torch.normal(mean, std, *size, **options)


def _ranges(dtype: torch.dtype) -> list[tuple[int, ...]]:
    """Narrow ranges at both ends of what the dtype holds exactly, and a wide one."""
    if dtype == torch.bool:
        return [(2,)]
    if dtype.is_floating_point:
        most = 2 ** dtypes.format_of(dtype).digits - 1
        least = -most
    else:
        least, most = dtypes.range_of(dtype)
    return [(max(least, -5), 18), (2,), (most - 7, most), (least, least + 6), (0, most // 2 + 1)]


@dataclass(frozen=True)
class Factory(Sampler):
    #: The sets of limits that come before the shape, by dtype.
    limits: Callable[[torch.dtype], Sequence[tuple[int, ...]]] = lambda dtype: [()]

    reads_elements = False

    def calls_of_shape(self, dtype: torch.dtype, draw: Draw, shape: Shape) -> Calls:
        return (_call(*limits, shape, dtype=dtype, device=DEVICE) for limits in self.limits(dtype))

    def errors(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield Call("negative-size", *self.limits(dtype)[0], (3, -1), dtype=dtype, device=DEVICE)
        if self.limits is _ranges:
            yield Call("empty-range", 3, 3, (5,), dtype=dtype, device=DEVICE)
            yield Call("past-the-dtype", 0, 257, (5,), dtype=torch.uint8, device=DEVICE)


class Like(Factory):
    keeps_format = True

    def calls_of_shape(self, dtype: torch.dtype, draw: Draw, shape: Shape) -> Calls:
        for limits in self.limits(dtype):
            yield _call(draw.ordinary(shape, dtype), *limits)
            if not limits:
                yield Call("dtype", draw.ordinary(shape, torch.float32), dtype=dtype)

    def errors(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        x = draw.ordinary((3, 5), dtype)
        yield Call("channels-last-matrix", x, *self.limits(dtype)[0], memory_format=torch.channels_last)
        if self.limits is _ranges:
            yield Call("empty-range", x, 3, 3)
            yield Call("past-the-dtype", x, 0, 257, dtype=torch.uint8)


def _weights(dtype: torch.dtype, draw: Draw, shape: Shape) -> Array:
    """Unnormalised, and 0 in two of every three places of a row, from a place of its own."""
    start = draw.indices((*shape[:-1], 1), 3).data if shape[-1] > 2 else 0
    weights = draw.ordinary(shape, dtype, 0.25, 3)
    return array(weights.data * ((np.arange(shape[-1]) + start) % 3 == 0), dtype)


class Multinomial(Sampler):
    by_rows = True

    def limitations(self, op: Operator) -> Iterator[Limitation]:
        yield from super().limitations(op)
        blurred = "a sum in the dtype could not tell them apart"
        yield Limitation("combinations", blurred, part="more than 48 weights above 0 in a row")

    def calls_of_shape(self, dtype: torch.dtype, draw: Draw, shape: Shape) -> Calls:
        rows, picks = shape
        many = max(rows * picks // 16, 7)
        yield Call("replacement", _weights(dtype, draw, (rows, 23)), picks, replacement=True)
        yield Call("no-replacement", _weights(dtype, draw, (many, 13)), 4)
        yield Call("one-pick", _weights(dtype, draw, (many, 13)), 1, replacement=True)
        yield Call("vector", _weights(dtype, draw, (50,)), rows * picks, replacement=True)

    def arguments(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        """Any number of categories, as far as a sum in the dtype tells them apart."""
        for count in (*_LENGTHS, 2**16 + 1):
            weights = _weights(dtype, draw, (2, count))
            if count > 2**8:  # only a few keep a weight, the last among them
                kept = np.arange(count)[::-1] % (count // 9) == 0
                weights = weights.with_values(np.where(kept, 1 + weights.data, 0))
            yield Call(f"n={count}/replacement", weights, 40, replacement=True)
            yield Call(f"n={count}", weights, int(np.count_nonzero(weights.data, axis=1).min()))

    def values(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        """One possible category in each row, equal ones, and totals far from 1."""
        only = array(np.eye(23)[[0, 11, 22]], dtype)
        yield Call("certain", only, 1)
        yield Call("certain/replacement", only, 37, replacement=True)
        yield Call("equal/all", array(np.ones((7, 23)), dtype), 23)
        for power in (-10, 8):
            weights = _weights(dtype, draw, (7, 23))
            yield Call(
                f"scale=2^{power}", weights.with_values(weights.data * 2.0**power), 37, replacement=True
            )

    def errors(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield Call("too-many", draw.ordinary(4, dtype, 1, 2), 5)
        yield Call("none", draw.ordinary(4, dtype, 1, 2), 0)
        yield Call("rank-3", draw.ordinary((2, 3, 4), dtype, 1, 2), 1)

    def bounds(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        for label, row in {"negative": [1, -1, 1], "nan": [1, math.nan, 1], "all-zero": [0, 0, 0]}.items():
            yield Call(label, array([[1, 2, 3], row], dtype), 1)


Bernoulli(torch.bernoulli).register("bernoulli")
Normal(torch.normal).register("normal")
NormalOfNumber(_std_first).register("normal.number_mean")
Factory(torch.randn).register("randn")
Factory(torch.randint, _ranges).register("randint")
leave_out(Limitation("layouts", "it has no tensor operand"), "randn", "randint")
Like(torch.rand_like).register("rand_like")
Like(torch.randn_like).register("randn_like")
Like(torch.randint_like, _ranges).register("randint_like")
Multinomial(torch.multinomial).register("multinomial")


class Masked(Sampler):
    """Its result is linear in the operand once the noise is fixed."""

    def values(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        call = next(self.typical(op, dtype, draw))
        return with_special_values(call, draw, ("zero", "subnormal", "inf", "nan"))


@dataclass(frozen=True)
class Dropout(Masked):
    #: The shape of one channel. Noise varies over the dimensions before it.
    channel: Shape = ()
    by_rows: bool = False

    def calls_of_shape(self, dtype: torch.dtype, draw: Draw, shape: Shape) -> Calls:
        channel = self.channel
        if channel and math.prod(shape) > 2**12:  # two elements are enough to see a channel split
            channel = (*[1] * (len(channel) - 1), 2)
        x = draw.ordinary((*shape, *channel), dtype)
        for p in (0.3, 0.9, 0.02, 1.0, 0.0):
            yield _call(x, p=p, training=True)
        yield _call(x, p=0.3, training=False)

    def errors(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        for p in (-0.125, 1.125):
            yield _call(draw.ordinary((2, 3, 2, 2), dtype), p=p, training=True)


class Rrelu(Masked):
    def calls_of_shape(self, dtype: torch.dtype, draw: Draw, shape: Shape) -> Calls:
        x = draw.ordinary(shape, dtype, -6, 2)
        yield _call(x, lower=0.25, upper=0.875, training=True)
        yield _call(x, training=True)
        yield _call(x, lower=0.25, upper=0.875)

    def errors(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        for training in (True, False):
            yield _call(draw.ordinary(5, dtype), lower=0.5, upper=0.25, training=training)


_FEATURE_ALPHA = "nn.functional.feature_alpha_dropout"
MASKED = {
    "nn.functional.dropout": Dropout(functional.dropout),
    "nn.functional.alpha_dropout": Dropout(functional.alpha_dropout),
    "nn.functional.dropout2d": Dropout(functional.dropout2d, (2, 3), by_rows=True),
    "nn.functional.dropout3d": Dropout(functional.dropout3d, (2, 1, 3), by_rows=True),
    f"{_FEATURE_ALPHA}.with_train": Dropout(functional.feature_alpha_dropout, (2, 3), by_rows=True),
    "nn.functional.rrelu": Rrelu(functional.rrelu),
}
for _name, _masked in MASKED.items():
    _masked.register(_name)
