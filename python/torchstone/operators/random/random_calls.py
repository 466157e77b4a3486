"""Random operators and dropouts.

Each has a `Sampler`, which makes one call for each set of parameters at any shape. The ops suite asks for
small shapes, and the random suite for large ones.
"""

import math
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from torchstone.operators import (
    DEVICE,
    EMPTY,
    RANKS,
    TAILS,
    THRESHOLDS,
    Array,
    Call,
    Calls,
    Draw,
    Operator,
    Shape,
    array,
    calls,
    dtypes,
    old_describe,
    with_special_values,
)
from torchstone.operators.elementwise.elementwise_family import Elementwise, Operand

Sampler = Callable[[torch.dtype, Draw, Shape], Calls]

_SAMPLERS: dict[str, Sampler] = {}
_NO_FUNCTION = {"gradients": "its result is not a function of its arguments"}
#: The random suite has the longer ones.
_LENGTHS = (*TAILS, *THRESHOLDS[:9], 2049, 4097)


def parameter_sets(op: Operator, dtype: torch.dtype, shape: Shape) -> Calls:
    """A call for each set of parameters, with about as many draws as `shape` has elements."""
    draw = Draw(f"{op.full_name}/{dtypes.name_of(dtype)}/random")
    return map(op.bind, _SAMPLERS[op.full_name](dtype, draw, shape))


def takes_generator(op: Operator) -> bool:
    return op.traits.random and not op.name.startswith("nn.") and not op.name.endswith("_like")


def _typical(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    return _SAMPLERS[op.full_name](dtype, draw, (7, 37) if op.name in _BY_ROWS else (2, 3, 2, 37))


def _sizes(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    lengths = _LENGTHS if dtype == torch.float32 else _LENGTHS[::2]
    shapes = [*EMPTY, *RANKS, *((length,) for length in lengths)]
    if op.name in _BY_ROWS:
        shapes = [(0, 3), *((length, 2) for length in lengths[::2]), *((1, length) for length in lengths)]
    for shape in dict.fromkeys(shapes):
        for call in islice(_SAMPLERS[op.full_name](dtype, draw, shape), 1):
            yield call.variant("", label=f"shape={'x'.join(map(str, shape))}")


def _register(name: str, function: Callable[..., Any], sampler: Sampler, **without: str) -> None:
    _SAMPLERS[name] = sampler
    old_describe(name, random=True, function=function, without=_NO_FUNCTION | without)
    calls("typical", name, variants=False)(_typical)
    calls("sizes", name, variants=False)(_sizes)


def _call(*args: Any, **kwargs: Any) -> Call:
    """Named after its scalars."""
    numbers = [f"{x}" for x in args if isinstance(x, int | float)]
    keywords = [f"{key}={x}" for key, x in kwargs.items() if isinstance(x, int | float)]
    return Call("_".join([*numbers, *keywords]) or "default", *args, **kwargs)


def _blank(shape: Shape, dtype: torch.dtype) -> Array:
    """A target that no sampler could have filled, so a skipped element shows."""
    return array(np.full(shape, complex(math.nan, math.nan) if dtypes.is_inexact(dtype) else -1), dtype)


def _fills(sets: list[tuple[float, ...]], dtype: torch.dtype, draw: Draw, shape: Shape) -> Calls:
    for parameters in sets:
        yield _call(_blank(shape, dtype), *parameters)


def _invalid_fills(sets: list[tuple[float, ...]], op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    return _fills(sets, dtype, draw, (5,))


#: For each operator that overwrites a tensor: its method, valid parameters, and invalid ones.
_FILLS: dict[str, tuple[Callable[..., Any], list[tuple[float, ...]], list[tuple[float, ...]]]] = {
    "uniform": (torch.Tensor.uniform_, [(-2.5, 1.25), (), (16.0, 48.0), (-1e-3, 1e-3)], [(2.0, 1.0)]),
    "normal.in_place": (torch.Tensor.normal_, [(-1.5, 2.5), (), (0.0, 0.02), (3.0, 0.0)], [(0.0, -1.0)]),
    "log_normal": (torch.Tensor.log_normal_, [(-0.5, 0.75), (), (2.0, 0.25)], [(0.0, 0.0)]),
    "exponential": (torch.Tensor.exponential_, [(2.5,), (), (0.01,)], [(0.0,), (-1.0,)]),
    "cauchy": (torch.Tensor.cauchy_, [(-1.5, 2.5), (), (0.0, 0.02)], [(0.0, 0.0)]),
    "geometric": (torch.Tensor.geometric_, [(0.35,), (0.9,)], [(0.0,), (1.5,)]),
}
_BY_ROWS = (
    "multinomial",
    *(f"nn.functional.{name}" for name in ("dropout2d", "dropout3d", "feature_alpha_dropout")),
)

for name, (method, valid, invalid) in _FILLS.items():
    only = "it exists only in place"
    _register(name, method, partial(_fills, valid), inplace=only, forms=only)
    calls("errors", name)(partial(_invalid_fills, invalid))


def _bernoulli(dtype: torch.dtype, draw: Draw, shape: Shape) -> Calls:
    """Most probabilities of the first call are 0 or 1, so a result in the wrong place shows."""
    yield Call("mixed", (p := draw.ordinary(shape, dtype, -1, 2)).with_values(np.clip(p.data, 0, 1)))
    yield Call("rare", draw.ordinary(shape, dtype, 0, 0.125))
    yield Call("common", draw.ordinary(shape, dtype, 0.5, 1))
    if math.prod(shape) > 2**16:
        yield Call("very-rare", draw.ordinary(shape, dtype, 0, 2.0**-10))


def _normal(dtype: torch.dtype, draw: Draw, shape: Shape) -> Calls:
    """Means lie far apart in units of their deviations, so one that is read from the wrong place shows."""
    std = draw.magnitudes(shape, dtype, -2, 2, signed=False)
    yield Call("tensors", draw.ordinary(shape, dtype, -24, 24), std)
    yield Call("std=0.75", draw.ordinary(shape, dtype), 0.75)
    yield Call("std=1", draw.ordinary(shape, dtype))
    yield Call("std=row", draw.ordinary(shape, dtype), draw.ordinary(shape[-1:], dtype, 0.5, 2))
    yield Call("numbers", -1.5, 2.5, shape, dtype=dtype, device=DEVICE)


def _normal_of_number(dtype: torch.dtype, draw: Draw, shape: Shape) -> Calls:
    yield _call(draw.magnitudes(shape, dtype, -6, 6, signed=False), 0.0)
    yield _call(draw.ordinary(shape, dtype, 0.5, 2), -2.5)


def _std_first(std: Any, mean: Any, *size: Any, **options: Any) -> torch.Tensor:
    """OpInfo puts the tensor first."""
    return torch.normal(mean, std, *size, **options)


def _randn(dtype: torch.dtype, draw: Draw, shape: Shape) -> Calls:
    yield Call("default", shape, dtype=dtype, device=DEVICE)


def _like(dtype: torch.dtype, draw: Draw, shape: Shape) -> Calls:
    yield Call("default", draw.ordinary(shape, dtype))
    yield Call("dtype", draw.ordinary(shape, torch.float32), dtype=dtype)


def _ranges(dtype: torch.dtype) -> list[tuple[int, ...]]:
    """Narrow ranges at both ends of what the dtype holds exactly, and a wide one."""
    if dtype.is_floating_point:
        most = 2 ** dtypes.format_of(dtype).digits - 1
        least = -most
    else:
        least, most = dtypes.range_of(dtype)
    if dtype == torch.bool:
        return [(2,)]
    return [(max(least, -5), 18), (2,), (most - 7, most), (least, least + 6), (0, most // 2 + 1)]


def _randint(dtype: torch.dtype, draw: Draw, shape: Shape) -> Calls:
    for limits in _ranges(dtype):
        yield _call(*limits, shape, dtype=dtype, device=DEVICE)


def _randint_like(dtype: torch.dtype, draw: Draw, shape: Shape) -> Calls:
    for limits in _ranges(dtype):
        yield _call(draw.ordinary(shape, dtype), *limits)


def _weights(dtype: torch.dtype, draw: Draw, shape: Shape) -> Array:
    """Unnormalised, and 0 in two of every three places of a row, from a place of its own."""
    start = draw.indices((*shape[:-1], 1), 3).data if shape[-1] > 2 else 0
    weights = draw.ordinary(shape, dtype, 0.25, 3)
    return array(weights.data * ((np.arange(shape[-1]) + start) % 3 == 0), dtype)


def _multinomial(dtype: torch.dtype, draw: Draw, shape: Shape) -> Calls:
    rows, picks = shape
    many = max(rows * picks // 16, 7)
    yield Call("replacement", _weights(dtype, draw, (rows, 23)), picks, replacement=True)
    yield Call("no-replacement", _weights(dtype, draw, (many, 13)), 4)
    yield Call("one-pick", _weights(dtype, draw, (many, 13)), 1, replacement=True)
    yield Call("vector", _weights(dtype, draw, (50,)), rows * picks, replacement=True)


@calls("arguments", "multinomial")
def categories(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """Any number of categories, as far as a sum in the dtype tells them apart."""
    for count in (*_LENGTHS, 2**16 + 1):
        weights = _weights(dtype, draw, (2, count))
        if count > 2**8:  # only a few keep a weight, the last among them
            weights = weights.with_values(
                np.where(np.arange(count)[::-1] % (count // 9) == 0, 1 + weights.data, 0)
            )
        yield Call(f"n={count}/replacement", weights, 40, replacement=True)
        yield Call(f"n={count}", weights, int(np.count_nonzero(weights.data, axis=1).min()))


@calls("errors", "multinomial")
def invalid_picks(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    yield Call("too-many", draw.ordinary(4, dtype, 1, 2), 5)
    yield Call("none", draw.ordinary(4, dtype, 1, 2), 0)
    yield Call("rank-3", draw.ordinary((2, 3, 4), dtype, 1, 2), 1)


@calls("bounds", "multinomial")
def invalid_weights(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    for label, row in {"negative": [1, -1, 1], "nan": [1, math.nan, 1], "all-zero": [0, 0, 0]}.items():
        yield Call(label, array([[1, 2, 3], row], dtype), 1)


@calls("bounds", "bernoulli")
def invalid_probabilities(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    for p in (-0.125, 1.125):
        yield Call(f"p={p}", array([0.5, p], dtype))


_register("bernoulli", torch.bernoulli, _bernoulli)
_register("normal", torch.normal, _normal)
_register("normal.number_mean", _std_first, _normal_of_number)
_register("randn", torch.randn, _randn, layouts="it has no tensor operand")
_register("randint", torch.randint, _randint, layouts="it has no tensor operand")
_register("rand_like", torch.rand_like, _like)
_register("randn_like", torch.randn_like, _like)
_register("randint_like", torch.randint_like, _randint_like)
_register("multinomial", torch.multinomial, _multinomial)
old_describe("rand_like", "randn_like", "randint_like", keeps_format=True)


def _dropout(inner: Shape, dtype: torch.dtype, draw: Draw, shape: Shape) -> Calls:
    """Noise varies over `shape`, and `inner` is the shape of one channel."""
    if math.prod(shape) > 2**12:  # two elements are enough to see a channel split
        inner = (*[1] * (len(inner) - 1), 2)[: len(inner)]
    x = draw.ordinary((*shape, *inner), dtype)
    for p in (0.3, 0.9, 0.02, 1.0, 0.0):
        yield _call(x, p=p, training=True)
    yield _call(x, p=0.3, training=False)


def _rrelu(dtype: torch.dtype, draw: Draw, shape: Shape) -> Calls:
    x = draw.ordinary(shape, dtype, -6, 2)
    yield _call(x, lower=0.25, upper=0.875, training=True)
    yield _call(x, training=True)
    yield _call(x, lower=0.25, upper=0.875)


_CHANNELS = {"dropout": (), "alpha_dropout": (), "dropout2d": (2, 3), "dropout3d": (2, 1, 3)}
for name, inner in _CHANNELS.items():
    _register(f"nn.functional.{name}", getattr(functional, name), partial(_dropout, inner))
_register(
    "nn.functional.feature_alpha_dropout.with_train",
    functional.feature_alpha_dropout,
    partial(_dropout, (2, 3)),
)
_register("nn.functional.rrelu", functional.rrelu, _rrelu)

#: The operators whose result is linear in the operand once the noise is fixed.
MASKED = tuple(name for name in _SAMPLERS if name.startswith("nn.functional."))


@calls("values", *MASKED)
def special_operands(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    return with_special_values(next(_typical(op, dtype, draw)), draw, ("zero", "subnormal", "inf", "nan"))


@calls("errors", *(name for name in MASKED if "dropout" in name))
def invalid_rates(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    for p in (-0.125, 1.125):
        yield _call(draw.ordinary((2, 3, 2, 2), dtype), p=p, training=True)


_EVALUATING = "nn.functional.feature_alpha_dropout.without_train"
old_describe(_EVALUATING, function=functional.feature_alpha_dropout)


@calls("typical", _EVALUATING)
def evaluating(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    yield _call(draw.ordinary((2, 3, 2, 37), dtype), p=0.3, training=False)


class Mask(Operand):
    """Boolean, whatever the dtype of the other operand."""

    def with_values(self, values: Any, dtype: torch.dtype) -> Array:
        return array(np.real(values) > 0, torch.bool, broadcastable=True)

    def classes(self, draw: Draw, dtype: torch.dtype, *, alone: bool) -> dict[str, Any]:
        return {"ordinary": np.array([True, False])}


_BACKWARD = Elementwise([Operand(), Mask()], arrange=lambda grad, mask: (grad, mask, 1.7))
for axis in ("typical", "values", "sizes", "batched"):
    calls(axis, "native_dropout_backward")(getattr(_BACKWARD, axis))
