"""The backward kernels of elementwise functions: an incoming gradient, and a saved operand or result."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from torchstone.operators import (
    SAVES_TIME,
    Array,
    Aten,
    AtenFamily,
    Axis,
    Call,
    Calls,
    Data,
    Draw,
    Limitation,
    Operator,
    Traits,
    array,
    dtypes,
    every_value,
    leave_out,
    special_values,
)
from torchstone.operators.activations.activation_kernel_calls import (
    APPROXIMATIONS,
    ELU_SCALES,
    LIMITS,
    SLOPES,
    THRESHOLDS,
    Parameters,
)
from torchstone.operators.elementwise.elementwise_family import Operand, Options
from torchstone.operators.elementwise.operand_choices import ordinary
from torchstone.operators.elementwise.smooth_operands import Smooth, edges, kinks, together

#: Special values fill whole vectors of any width. The strided variant takes a kernel's scalar loop.
_VECTORS = 128
_RUN = 2**14
#: Exponents that bound the bands of magnitudes.
_BANDS = {"small": (-24, -1), "moderate": (-1, 7), "large": (7, 16), "huge": (16, 1024)}
_GRADIENT = Smooth()
_NO_COMPLEX_VALUES = Limitation("values", "the real dtypes have the same formula", only_in=dtypes.COMPLEX)


def portable(values: Data, dtype: torch.dtype) -> Array:
    """A saved result of exp. It keeps 24 bits, since the last ones differ between machines."""
    fraction, exponent = np.frexp(values)
    return array(np.ldexp(fraction.astype(np.float32).astype(np.float64), exponent), dtype)


def beside_ordinary(values: Any, operand: Operand, draw: Draw, dtype: torch.dtype) -> Array:
    """Whole vectors of `values`, and then as many in which they alternate with ordinary ones."""
    length = -(-len(values) // _VECTORS) * _VECTORS
    mixed = operand.ordinary(draw, length, dtype).data.copy()
    mixed[::2] = np.resize(values, length // 2)
    return array(np.concatenate([np.resize(values, length), mixed]), dtype)


def hard_values(operand: Operand, draw: Draw, dtype: torch.dtype) -> Iterator[tuple[str, Array]]:
    """By class: special values, the operand's own points, and every magnitude with both signs."""
    special, most = special_values(dtype), math.frexp(dtypes.format_of(dtype).max)[1]
    classes: dict[str, Any] = {"zero": special["zero"], "tiny": special["subnormal"] + special["tiny"]}
    classes |= {name: special[name] for name in ("max", "inf", "nan")}
    if points := operand.points(dtype):
        classes["points"] = np.concatenate(list(points.values()))
    for name, (low, high) in _BANDS.items():
        if low < most:
            classes[name] = draw.magnitudes(_VECTORS, dtype, low, min(high, most)).data
    for name, values in classes.items():
        yield name, beside_ordinary(values, operand, draw, dtype)


@dataclass(frozen=True)
class Backward(AtenFamily):
    saved: Operand
    #: Named sets of keywords. Each meets the special values.
    options: Options = field(default_factory=lambda: {"default": {}})
    parameters: Parameters = field(default_factory=dict)
    #: Whether the incoming gradient may be smaller than the result.
    broadcasts: bool = True

    def traits(self) -> Traits:
        return Traits(elementwise=True)

    def limitations(self, op: Operator) -> Iterator[Limitation]:
        yield from super().limitations(op)
        yield Limitation("values", SAVES_TIME, part="special values in two operands at once")
        if torch.complex64 in op.dtypes("cpu"):
            yield _NO_COMPLEX_VALUES

    def supplies(self, axis: Axis, op: Operator, dtype: torch.dtype) -> bool:
        return axis != "every-value" or dtype in dtypes.HALVES

    def call(self, label: str, grad: Array, saved: Array, keywords: Mapping[str, Any]) -> Call:
        return Call(label, grad, saved, **keywords)

    def _with_each_option(self, label: str, grad: Array, saved: Array) -> Calls:
        for name, keywords in self.options.items():
            yield self.call(f"{name}/{label}", grad, saved, keywords)

    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        grad, saved = (x.ordinary(draw, (2, 3, 2, 37), dtype) for x in (_GRADIENT, self.saved))
        return self._with_each_option("4d", grad, saved)

    def values(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        """Gradients are as large as loss scaling makes them, or have overflowed."""
        for name, saved in hard_values(self.saved, draw, dtype):
            yield from self._with_each_option(name, ordinary(_GRADIENT, draw, saved.shape, dtype), saved)
        special = special_values(dtype)
        gradients = {
            "tiny": special["zero"] + special["subnormal"] + special["tiny"],
            "scaled": draw.magnitudes(_VECTORS, dtype, 7, 14).data,
            "overflowed": special["inf"] + special["nan"],
        }
        for name, values in gradients.items():
            grad = beside_ordinary(values, _GRADIENT, draw, dtype)
            yield from self._with_each_option(
                f"grad={name}", grad, self.saved.ordinary(draw, grad.shape, dtype)
            )

    def every_value(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        """Of the saved tensor, in runs of neighbouring bit patterns."""
        values, grad = every_value(dtype), ordinary(_GRADIENT, draw, (_RUN,), dtype)
        for start in range(0, values.size, _RUN):
            saved = values.like(values.data[start : start + _RUN], dtype)
            yield from self._with_each_option(f"{start:#06x}", grad, saved)


class Piecewise(Backward):
    """A comparison picks the formula, so the result at a saved NaN is open."""


class Elu(Piecewise):
    def call(self, label: str, grad: Array, saved: Array, keywords: Mapping[str, Any]) -> Call:
        return Call(label, grad, **keywords, self_or_result=saved)


class LogSigmoid(Backward):
    def call(self, label: str, grad: Array, saved: Array, keywords: Mapping[str, Any]) -> Call:
        """The buffer is the CPU's, exp(−|x|). It would not follow a change of `saved`."""
        buffer = portable(np.exp(-np.abs(saved.data)), saved.dtype)
        return Call(label, grad, replace(saved, broadcastable=False), buffer)


class Prelu(Piecewise):
    def call(self, label: str, grad: Array, saved: Array, keywords: Mapping[str, Any]) -> Call:
        """Unless the keywords have a weight, there is one for each channel."""
        shape = tuple(size if dim == 1 else 1 for dim, size in enumerate(saved.shape))
        slopes = np.resize([0.3, -1.1, 2.7], shape)
        return Call(
            label, grad, saved, keywords.get("weight") or array(slopes, saved.dtype, broadcastable=True)
        )


def _each(keyword: str, *values: Any) -> Options:
    return {f"{keyword}={value}": {keyword: value} for value in values}


_SATURATING = Smooth(-6, 6, edges())
_KINKED = Smooth(points=kinks(0.5, 1, 1.53, 2.03, 3))
_FLAG = {"no": [False], "yes": [True]}
_SCALES = {"alpha": 1.7, "scale": 1.3, "input_scale": 0.6}
_SHRINK = Piecewise(_KINKED, _each("lambd", 1.53, 0.5), {"lambd": {"usual": [0.5, 1.53], "0": [0.0]}})
_SOFTPLUS = Backward(
    Smooth(points=together(edges(), kinks(0.5, 2.6 / 1.7, 20, 200))),
    {
        "beta=1.7": {"beta": 1.7, "threshold": 2.6},
        "beta=2": {"beta": 2.0, "threshold": 1.0},
        "threshold=200": {"beta": 1.0, "threshold": 200.0},
    },
    {"beta": {"1": [1.0], "other": [1.7, 0.3, -1.0]}, "threshold": {"20": [20.0], "low": [2.6, 1.0, 0.0]}},
)
_BACKWARD = {
    "elu": Elu(
        _SATURATING,
        {"operand": {**_SCALES, "is_result": False}, "result": {**_SCALES, "is_result": True}},
        {**ELU_SCALES, "is_result": _FLAG},
    ),
    "gelu": Backward(_SATURATING, _each("approximate", "none", "tanh"), APPROXIMATIONS, broadcasts=False),
    "hardshrink": _SHRINK,
    "softshrink": _SHRINK,
    "hardsigmoid": Piecewise(_KINKED),
    "hardtanh": Piecewise(
        _KINKED,
        {"inexact": {"min_val": -2.03, "max_val": 1.53}, "exact": {"min_val": 0.0, "max_val": 3.0}},
        LIMITS,
    ),
    "leaky_relu": Piecewise(
        Smooth(),
        {
            "operand": {"negative_slope": -1.1, "self_is_result": False},
            "result": {"negative_slope": 0.3, "self_is_result": True},
        },
        {**SLOPES, "self_is_result": _FLAG},
    ),
    "silu": Backward(_SATURATING),
    "softplus": _SOFTPLUS,
}


def _kernel(name: str, *of: str, **options: Any) -> Aten:
    options = {"dtypes": dtypes.FLOATS, "out": f"{name}_backward.grad_input"} | options
    return Aten(f"{name}_backward", of=of or (f"nn.functional.{name}",), **options)


for _name, _family in _BACKWARD.items():
    _family.declare(_kernel(_name, in_models=_name in ("gelu", "silu")))
Piecewise(_KINKED, _each("threshold", 1.53, 0.0), THRESHOLDS).declare(
    _kernel("threshold", "nn.functional.threshold", "nn.functional.relu", in_models=True)
)
Piecewise(_KINKED).declare(_kernel("hardswish", out=None))
Backward(_SATURATING).declare(_kernel("mish", out=None))
Prelu(Smooth()).declare(_kernel("_prelu_kernel", "nn.functional.prelu", out=None))
LogSigmoid(_SATURATING, broadcasts=False).declare(_kernel("log_sigmoid", "nn.functional.logsigmoid"))

_WITH_COMPLEX = (*dtypes.FLOATS, torch.complex64, torch.complex128)
Backward(Smooth(0, 1, kinks(1))).declare(_kernel("sigmoid", "sigmoid", dtypes=_WITH_COMPLEX))
Backward(Smooth(-1, 1, kinks(1))).declare(_kernel("tanh", "tanh", dtypes=_WITH_COMPLEX))
Piecewise(
    Smooth(0, 1, kinks(0.25, 0.3, 0.7, 0.75, 1)),
    _each("eps", 0.3, 0.25, None),
    {"eps": {"none": [None], "some": [0.3, 0.25, 1e-6]}},
).declare(_kernel("logit", "logit"))

_SMALLER = "a gradient that broadcasts"
leave_out(
    Limitation("combinations", "oneDNN refuses one on the CPU, or crashes", part=_SMALLER),
    "aten.gelu_backward",
)
leave_out(
    Limitation("combinations", "the kernels allocate the result like it", part=_SMALLER),
    "aten.log_sigmoid_backward",
)
