"""Activation functions.

A scalar at which the formula changes lies near a multiple of 1/2, so that ordinary values avoid it. Most
are not representable, which shows a kernel that holds them in too narrow a type.
"""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

from torchstone.operators import (
    Array,
    Call,
    Calls,
    Data,
    Draw,
    Family,
    Limitation,
    Operator,
    Traits,
    array,
    describe,
    dtypes,
    extra_calls,
    leave_out,
    sizes,
    special_values,
)
from torchstone.operators.elementwise.elementwise_family import (
    ALWAYS_VALID,
    Elementwise,
    Options,
    overlapping,
)
from torchstone.operators.elementwise.smooth_operands import EXP_POINTS, Smooth, edges, kinks, together


def _each(keyword: str, *values: Any) -> Callable[[torch.dtype], Options]:
    return lambda dtype: {f"{keyword}={value}": {keyword: value} for value in values} | {"default": {}}


def _limits(dtype: torch.dtype) -> Options:
    if dtype.is_floating_point:
        ends = {"around-zero": (-2.03, 1.53), "positive": (0.5, 3.0)}
    else:
        wide = dtypes.range_of(dtype)[1] // 2 + 2
        ends = {"around-zero": (-2, 3), "wide": (-wide, wide)}
    return {name: {"min_val": low, "max_val": high} for name, (low, high) in ends.items()} | {"default": {}}


def _thresholds(dtype: torch.dtype) -> Options:
    if dtype.is_floating_point:
        return {"inexact": {"threshold": 1.53, "value": -7.3}, "exact": {"threshold": -0.5, "value": 2.0}}
    wide = dtypes.range_of(dtype)[1] // 2 + 2
    return {"small": {"threshold": 1, "value": 9}, "wide": {"threshold": wide, "value": wide - 4}}


_SOFTPLUS: Options = {
    "beta=1.7": {"beta": 1.7, "threshold": 2.6},
    "beta=2": {"beta": 2.0, "threshold": 1.0},
    "threshold=200": {"threshold": 200.0},
    "default": {},
}
_SOFTPLUS_POINTS = together(edges(), kinks(0.5, 2.6 / 1.7, 20, 100, 200))
_SATURATING = Smooth(-6, 6, edges())
_PIECEWISE = Smooth(points=kinks(0.5, 1, 1.53, 2.03, 3))

_ACTIVATIONS = {
    "relu": Elementwise([Smooth()]),
    "relu6": Elementwise([Smooth(-4, 9, kinks(6))]),
    "leaky_relu": Elementwise([Smooth()], _each("negative_slope", 0.3, 2.7, -1.1)),
    "hardtanh": Elementwise([_PIECEWISE], _limits),
    "threshold": Elementwise([_PIECEWISE], _thresholds),
    "hardshrink": Elementwise([_PIECEWISE], _each("lambd", 1.53, 0.0)),
    "softshrink": Elementwise([_PIECEWISE], _each("lambd", 1.53, 0.0)),
    "hardsigmoid": Elementwise([_PIECEWISE]),
    "hardswish": Elementwise([_PIECEWISE]),
    "elu": Elementwise([_SATURATING], _each("alpha", 1.7)),
    "celu": Elementwise([_SATURATING], _each("alpha", 1.7)),
    "selu": Elementwise([_SATURATING]),
    "gelu": Elementwise([_SATURATING], _each("approximate", "none", "tanh")),
    "silu": Elementwise([Smooth(-6, 6, EXP_POINTS)]),
    "mish": Elementwise([_SATURATING]),
    "logsigmoid": Elementwise([_SATURATING]),
    "softplus": Elementwise([Smooth(points=_SOFTPLUS_POINTS)], lambda dtype: _SOFTPLUS),
    "softsign": Elementwise([Smooth()]),
    "tanhshrink": Elementwise([Smooth()]),
}
for _name, _family in _ACTIVATIONS.items():
    _family.register(f"nn.functional.{_name}")
for _name in ("relu", "relu6", "hardtanh", "hardswish"):
    _inplace = partial(getattr(torch.nn.functional, _name), inplace=True)
    describe(Traits(inplace=_inplace), f"nn.functional.{_name}")

_INVALID: dict[str, dict[str, Any]] = {
    "nn.functional.celu": {"alpha": 0.0},
    "nn.functional.gelu": {"approximate": "sigmoid"},
    "nn.functional.softshrink": {"lambd": -0.5},
}


@extra_calls("errors", *_INVALID)
def invalid_option(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    yield Call("invalid-option", draw.ordinary(5, dtype), **_INVALID[op.name])


_IN_PLACE = (
    "elu", "hardsigmoid", "hardswish", "hardtanh", "leaky_relu", "mish", "relu", "relu6", "selu", "silu",
)  # fmt: skip


@extra_calls("errors", *(f"nn.functional.{name}" for name in _IN_PLACE))
def overlapping_target(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    yield Call("overlapping-in-place", overlapping(dtype), inplace=True)


@extra_calls("errors", "nn.functional.tanhshrink")
def bool_difference(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    yield Call("bool", draw.mask(5))


# `threshold` is idempotent, so PyTorch lets it write to elements that share memory.
leave_out(ALWAYS_VALID, "nn.functional.softsign", "nn.functional.threshold")


def _tanh_terms(call: Call, order: int) -> Data | float:
    """The derivative of gelu's approximation has x·u'(x)·(1 − tanh²u)/2, with a cubic u."""
    if call.kwargs.get("approximate") != "tanh":
        return 0.0
    x = np.fmin(np.abs(call.operands[0].data), 10)
    return np.asarray(x * (0.8 + 0.11 * x * x) ** order / 2)


describe(Traits(cancelling=_tanh_terms), "nn.functional.gelu")

_ordinary = Smooth().ordinary


def _crossed_classes(draw: Draw, dtype: torch.dtype) -> Iterator[tuple[str, Array, Array]]:
    """Each class of special values beside each other, as two operands of 128 elements."""
    classes = {
        **{name: special_values(dtype)[name] for name in ("zero", "subnormal", "tiny", "max", "inf", "nan")},
        "ordinary": tuple(_ordinary(draw, 8, dtype).data),
        "overflow": (-104.0, -89.0, -87.0, 89.0, -709.0, -711.0),
    }
    for first, second in itertools.product(classes, repeat=2):
        grids = np.meshgrid(classes[first], classes[second])
        left, right = (array(np.resize(grid, 128), dtype, broadcastable=True) for grid in grids)
        yield f"{first}&{second}", left, right


class Glu(Family):
    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield Call("dim=1", _ordinary(draw, (3, 10, 2, 19), dtype), dim=1)
        yield Call("default", _ordinary(draw, (3, 2, 74), dtype))
        yield Call("dim=-3", _ordinary(draw, (6, 2, 37), dtype), dim=-3)

    def values(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        for label, first, gate in _crossed_classes(draw, dtype):
            yield Call(label, first.with_values([first.data, gate.data]), dim=0)
        yield Call("magnitudes", draw.magnitudes((8, 256), dtype, -12, 8))

    def sizes(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        for shape in (*sizes.EMPTY, *sizes.RANKS):
            yield Call(f"shape={shape}+6", _ordinary(draw, (*shape, 6), dtype))
        for length in sizes.LENGTHS:
            yield Call(f"n={length}", _ordinary(draw, 2 * length, dtype))
        for length in (*sizes.TAILS[::3], *sizes.THRESHOLDS[2::6]):
            yield Call(f"rows={length}", _ordinary(draw, (length, 4), dtype))

    def batched(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield Call("rows", _ordinary(draw, (7, 38), dtype).as_batch())

    def errors(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield Call("odd-size", draw.ordinary((4, 5), dtype))
        yield Call("0d", draw.ordinary((), dtype))
        yield Call("dim=2", draw.ordinary((4, 6), dtype), dim=2)


def _prelu(label: str, shape: tuple[int, ...], dtype: torch.dtype, draw: Draw) -> Call:
    """With a weight for each channel."""
    return Call(label, _ordinary(draw, shape, dtype), _ordinary(draw, shape[1:2] or (1,), dtype))


class Prelu(Family):
    def traits(self) -> Traits:
        return Traits(keeps_format=True)

    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield _prelu("4d", (2, 5, 3, 19), dtype, draw)
        yield _prelu("2d", (7, 37), dtype, draw)
        yield Call("one-weight", _ordinary(draw, (3, 5, 19), dtype), _ordinary(draw, 1, dtype))
        yield Call("0d-weight", _ordinary(draw, (5, 37), dtype), _ordinary(draw, (), dtype))

    def values(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        for label, x, weight in _crossed_classes(draw, dtype):
            yield Call(label, x.with_values(x.data[None]), weight)

    def sizes(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        for shape in (*sizes.EMPTY, *sizes.RANKS):
            yield _prelu(f"shape={shape}", shape, dtype, draw)
        for length in sizes.LENGTHS:
            yield _prelu(f"n={length}", (1, 2, length), dtype, draw)
        for length in (*sizes.TAILS[::3], *sizes.THRESHOLDS[2::3]):
            yield _prelu(f"channels={length}", (2, length), dtype, draw)

    def batched(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield Call("rows", _ordinary(draw, (7, 3, 13), dtype).as_batch(), _ordinary(draw, 3, dtype))

    def errors(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        x = draw.ordinary((2, 3, 4), dtype)
        yield Call("wrong-channels", x, draw.ordinary(4, dtype))
        yield Call("2d-weight", x, draw.ordinary((3, 1), dtype))


Glu().register("nn.functional.glu")
Prelu().register("nn.functional.prelu")
_NO_FORMULA = Limitation("double-forward", "PyTorch has no formula for it")
leave_out(_NO_FORMULA, "nn.functional.glu", "nn.functional.hardsigmoid")
