"""The special values that every operator family draws on."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import torch

from torchstone.catalogue.calls import Call
from torchstone.catalogue.draw import Draw
from torchstone.core import dtypes
from torchstone.core.arrays import Array, decode, encode


@cache
def special_values(dtype: torch.dtype) -> dict[str, tuple[Any, ...]]:
    """Named classes of values that kernels get wrong. For a complex dtype, they are those of one part.

    Give each class a call of its own, so that a waiver for one hides no other.
    """
    if dtype == torch.bool:
        return {"false": (False,), "true": (True,)}
    if not dtypes.is_inexact(dtype):
        return _integer_classes(*dtypes.range_of(dtype))
    form = dtypes.format_of(dtype)
    positive = {
        "zero": (0.0,),
        "subnormal": (form.subnormal, 3 * form.subnormal, form.tiny - form.subnormal),
        "tiny": (form.tiny, 1.5 * form.tiny),
        "one": (1.0, 1 - form.eps / 2, 1 + form.eps),
        "halves": (0.5, 0.5 - form.eps / 4, 1.5, 2.5, 0.5 / form.eps + 0.5, 1 / form.eps - 0.5),
        "whole": (2.0, 3.0, 4.0, 7.0, 1 / form.eps + 1),
        "max": (form.max, form.max / 2),
        "inf": (math.inf,),
        "nan": (math.nan,),
    }
    if dtype in dtypes.FLOAT8 and dtype != torch.float8_e5m2:  # the only one of them with an infinity
        del positive["inf"]
    return {name: (*values, *(-value for value in values)) for name, values in positive.items()}


def _integer_classes(least: int, most: int) -> dict[str, tuple[int, ...]]:
    wide = [2**power + step for power in (7, 8, 11, 15, 16, 24, 31, 32, 53, 63) for step in (-1, 1, 3)]
    classes = {
        "zero": [0],
        "one": [1],
        "minus-one": [-1],
        "small": [2, 3, 7, 24, 31, -2, -3, -7, -24],
        "wide": [*wide, *(-value for value in wide)],
        "max": [most, most - 1],
        "min": [least, least + 1] if least else [],
    }
    kept = {name: tuple(v for v in values if least <= v <= most) for name, values in classes.items()}
    kept["wide"] = tuple(v for v in kept["wide"] if least + 1 < v < most - 1)
    return {name: values for name, values in kept.items() if values}


def with_special_values(call: Call, draw: Draw, classes: Sequence[str]) -> Iterator[Call]:
    """`call` again for each named class, sprinkled into each broadcastable operand in turn."""

    def sprinkle(target: Array, values: tuple[Any, ...], x: Any) -> Any:
        return draw.sprinkled(x, values, share=0.02) if x is target else x

    for position, operand in enumerate(call.operands):
        available = special_values(operand.dtype) if operand.broadcastable and operand.size else {}
        for name in classes:
            if name in available:
                yield call.mapped(f"{position}={name}", partial(sprinkle, operand, available[name]))


def with_outliers(call: Call) -> Iterator[Call]:
    """NaN in each operand in turn; or, as the others may be indices, wide integers in the first."""
    draw = Draw(f"{call.op}/{call.label}/outliers")
    if call.operands and dtypes.is_inexact(call.operands[0].dtype):
        return with_special_values(call, draw, ["nan"])
    return itertools.islice(
        with_special_values(call, draw, ["wide"]), any(x.broadcastable for x in call.operands[:1])
    )


def every_value(dtype: torch.dtype) -> Array:
    """All values of an 8-bit or 16-bit dtype, in the order of their bits."""
    carrier = encode(np.zeros(1, dtypes.numpy_type(dtype)), dtype).dtype
    bits = np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}").view(carrier)
    with np.errstate(invalid="ignore"):
        data = decode(bits, dtype)
    if dtype.is_floating_point:  # signalling NaNs become quiet ones of the same sign
        data = np.where(np.isnan(data), np.copysign(np.nan, data), data)
    return Array(data, dtype, broadcastable=True)
