"""Casts between dtypes, and copies between the host and the device, `item` among them."""

from functools import cache, partial
from typing import Any

import numpy as np
import torch

from torchstone.operators import (
    DEVICE,
    SAVES_TIME,
    Call,
    Calls,
    Data,
    Draw,
    Limitation,
    Operator,
    Traits,
    array,
    describe,
    dtypes,
    every_value,
    extra_calls,
    layouts,
    leave_out,
    special_values,
)
from torchstone.operators.elementwise.elementwise_family import Elementwise, Operand
from torchstone.operators.shape.movement_family import (
    Kernel,
    Movement,
    each_shape,
    in_each_format,
    in_each_layout,
)
from torchstone.operators.shape.templates import DTYPE, OperandPool, TensorSpec, on

#: The methods of a tensor that cast it, each named after its dtype.
METHODS = (
    "bool", "byte", "char", "short", "int", "long",
    "bfloat16", "half", "float", "double", "chalf", "cfloat", "cdouble",
)  # fmt: skip
#: An odd multiplier near 2^64 / φ, whose multiples spread evenly over every integer dtype.
_SPREAD = np.uint64(0x9E3779B97F4A7C15)


def _float_points(source: torch.dtype, target: torch.dtype) -> dict[str, list[float]]:
    eps = dtypes.format_of(source).eps
    if not dtypes.is_inexact(target):
        most = dtypes.range_of(target)[1]
        centres = {"limits": [most, most + 1, most / 2 + 1, most - 0.5], "fractions": [0.5, 1, 2.5, 100]}
    else:
        form = dtypes.format_of(target)
        ties = [1 + (step + 0.5) * form.eps for step in range(4)] + [2 - form.eps / 2]
        centres = {
            "ties": [tie * scale for tie in ties for scale in (0.125, 1, 32)],
            "underflow": [form.subnormal * step for step in (0.5, 1, 1.5, 2.5, 1 / form.eps - 0.5)],
            "overflow": [form.max, form.max + float(dtypes.ulp(form.max, target)) / 2],
        }
    return {
        name: [sign * x * (1 + side * eps) for x in values for side in (-1, 0, 1) for sign in (1, -1)]
        for name, values in centres.items()
    }


def _integer_points(source: torch.dtype, target: torch.dtype) -> dict[str, list[int]]:
    points = {"spread": dtypes.convert(np.arange(128, dtype=np.uint64) * _SPREAD, source).tolist()}
    if dtypes.is_inexact(target):
        digits, (least, most) = dtypes.format_of(target).digits, dtypes.range_of(source)
        ties = [(2**digits + odd) << shift for shift in range(64) for odd in (1, 3, 2**digits - 1)]
        near = [sign * (tie + side) for tie in ties for side in (-1, 0, 1) for sign in (1, -1)]
        points["ties"] = [value for value in near if least <= value <= most]
    return {name: values for name, values in points.items() if values}


@cache
def critical_values(source: torch.dtype, target: torch.dtype) -> dict[str, Any]:
    """Values of `source` at and beside the points where a cast to `target` changes its mind."""
    if not dtypes.is_inexact(source):
        return {} if source == torch.bool else _integer_points(source, target)
    points = _float_points(source, target)
    if source.is_complex:
        return {name: dtypes.make_complex(values, values[::-1]) for name, values in points.items()}
    return points


for _name in METHODS:
    _target = dtypes.parse(_name)
    _low, _high = {torch.bool: (-1, 1), torch.uint8: (0, 100)}.get(_target, (-100, 100))
    Elementwise([Operand(_low, _high, partial(critical_values, target=_target))]).register(_name)

_FORMATS = in_each_format()
leave_out(Limitation("arguments", "ordinary integers include zeros", except_in=dtypes.INEXACT), "bool")


@extra_calls("layouts", *METHODS)
def memory_formats(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    return OperandPool(dtype, draw).calls(_FORMATS)


@extra_calls("errors", *METHODS)
def unfit_format(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    yield Call("channels-last-matrix", draw.ordinary((2, 3), dtype), memory_format=torch.channels_last)


@extra_calls("arguments", "bool")
def zeros_among_others(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """Ordinary floats are all true, which would hide an element read from the wrong place."""
    for layout in (layouts.PLAIN, *layouts.WRITABLE):
        if layout.suits((2, 3, 2, 37), dtype):
            yield Call(layout.name, draw.integers((2, 3, 2, 37), dtype, 0, 1).laid_out(layout))


def _on_device(call: Call) -> Call:
    """OpInfo names the machine's own devices, which need not be the one under test."""
    return call.mapped("", lambda x: DEVICE if isinstance(x, torch.device | str) else x)


describe(Traits(adapt_sample=_on_device), "to")
Kernel(
    usual=[
        on((2, 3, 2, 37), copy=True),
        on((3, 5, 7), torch.complex64),
        on((3, 5, 7), DEVICE, DTYPE, True, True),
        on((2, 3, 4, 5), memory_format=torch.channels_last),
        on((5, 7), DTYPE),
    ],
    edges=[*each_shape("cpu"), *each_shape(torch.float32), on(TensorSpec(host=True), DEVICE)],
    along={
        "copy": lambda n: on((n,), copy=True),
        "to-host": lambda n: on((n,), "cpu", copy=True),
        "from-host": lambda n: on(TensorSpec(n, host=True), DEVICE, copy=True),
        "to-float32": lambda n: on((n,), torch.float32),
    },
    options=[
        on((5, 37), TensorSpec(2, dtype=torch.float32)),
        on((5, 37), TensorSpec(2, dtype=torch.float32, host=True)),
        on(TensorSpec(5, 37, host=True), TensorSpec(2, dtype=torch.float32)),
        on(TensorSpec(5, 37, host=True), DEVICE, non_blocking=True),
        on(TensorSpec(5, 37, host=True), device=DEVICE, dtype=torch.bfloat16, non_blocking=True),
        on((5, 37), device="cpu", dtype=torch.float16),
        on((5, 37), DEVICE),
    ],
    laid_out=[
        *in_each_format(copy=True),
        *in_each_layout((2, 3, 4, 5), "cpu", copy=True),
        *in_each_layout((2, 3, 4, 5), "cpu", torch.float32),
        *(
            on(TensorSpec(2, 3, 4, 5, layout=layout, host=True), DEVICE, target, copy=True)
            for layout in layouts.READABLE
            for target in (DTYPE, torch.float32)
        ),
    ],
    invalid=[on((2, 3), copy=True, memory_format=torch.channels_last)],
    rows=on((7, 37), copy=True),
).register("to")
leave_out(Limitation("combinations", SAVES_TIME, part="casts to the rarer dtypes, which `values` has"), "to")


def _hard_values(source: torch.dtype, target: torch.dtype, draw: Draw) -> Data:
    if source in dtypes.FLOAT8:
        return every_value(source).data
    special: Any = sum(special_values(dtypes.real_of(source)).values(), ())
    if source.is_complex:
        special = dtypes.make_complex(special, np.roll(special, 3))
    ordinary = draw.ordinary(111, source, -100, 100).data
    groups = (special, ordinary, *critical_values(source, target).values())
    return np.concatenate([np.array(group, dtypes.numpy_type(source)) for group in groups])


@extra_calls("values", "to")
def every_pair(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """To every dtype, and from each that OpInfo gives no cases of its own."""
    for other in dtypes.ALL:
        if other != dtype:
            yield Call(f"to-{other}", array(_hard_values(dtype, other, draw), dtype), other)
        if other not in dtypes.COMMON:
            yield Call(f"from-{other}", array(_hard_values(other, dtype, draw), other), dtype)


class Item(Movement):
    def values(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        for name, values in special_values(dtypes.real_of(dtype)).items():
            for position, value in enumerate(values):
                number = complex(value, -value) if dtype.is_complex else value
                yield Call(f"{name}#{position}", array(number, dtype))


describe(Traits(function=torch.Tensor.item), "item")
Item([on(()), on((1, 1, 1, 1))], invalid=[on((2,)), on((0,))]).register("item")
