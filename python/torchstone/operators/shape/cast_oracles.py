"""Casts between dtypes, and copies between the host and the device, `item` among them."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from torchstone.operators import DEVICE, Array, Data, Expected, Shape, Values, dtypes, exact, layouts, oracle
from torchstone.operators.elementwise.periodic import elementwise_oracle
from torchstone.operators.shape.cast_calls import METHODS
from torchstone.operators.shape.moved_results import Format, formatted, is_host, moved


def _rounded_to_odd(integers: Data) -> Data:
    """Integers as doubles that round to any narrower format as the integers themselves would."""
    if integers.itemsize < 8:
        return integers.astype(np.float64)
    unit = integers.dtype.type(2**11)
    rest = integers % unit
    odd = (integers - rest) | np.where(rest != 0, unit, rest)
    return np.where(np.abs(integers.astype(np.float64)) < 2.0**53, integers, odd).astype(np.float64)


def _truncated(values: Data, dtype: torch.dtype) -> Expected:
    defined = dtypes.is_convertible(values, dtype)
    return exact(np.where(defined, np.trunc(values.real), 0), dtype).unspecified_where(~defined)


def cast(values: Values, dtype: torch.dtype) -> Expected:
    """Floats round to even and overflow to infinity; integers wrap; a float truncates into an integer.

    A float outside an integer dtype's range is undefined. Formats narrower than float32 may be reached
    through it, which rounds twice. The 8-bit formats may saturate, and some have only one zero.
    """
    data = np.asarray(values)
    is_integer = data.dtype.kind in "biu"
    if not dtypes.is_inexact(dtype):
        return exact(data, dtype) if is_integer or dtype == torch.bool else _truncated(data, dtype)
    if is_integer and dtypes.real_of(dtype) != torch.float64:
        data = _rounded_to_odd(data)
    direct = exact(data, dtype, signed_zeros="fnuz" not in dtypes.name_of(dtype))
    if dtypes.compute_type(dtype) == dtype:
        return direct
    twice = dtypes.convert(dtypes.convert(data, dtypes.compute_type(dtype)), dtype)
    if dtype in dtypes.FLOAT8:
        direct = direct.unspecified_where(np.isinf(direct.values) | np.isinf(twice))
    return direct.or_else(replace(direct, values=twice))


def spread(expected: Expected, shape: Shape) -> Expected:
    """The same expectation, broadcast to `shape`."""
    alternatives = tuple(spread(other, shape) for other in expected.alternatives)
    return replace(expected, values=np.broadcast_to(expected.values, shape), alternatives=alternatives)


def values_in(x: Array, dtype: torch.dtype) -> Expected:
    return moved(x.data, dtype) if dtype == x.dtype else cast(x.data, dtype)


def converted(
    x: Array, dtype: torch.dtype, *, device: Any = None, copy: bool = False, memory_format: Format = None
) -> Expected:
    """An operand that already has the dtype and device is itself the result, unless a copy is asked for.

    The host may be the device under test, so a move between them may give a view. PyTorch also hands
    back an operand whose strides merely resemble `memory_format`, so only the two pure formats decide.
    """
    result = replace(values_in(x, dtype), host=is_host(device, x.host))
    if copy or dtype != x.dtype:
        return formatted(result, x, memory_format)
    if memory_format in (None, torch.preserve_format):
        return result.viewing(x) if result.host == x.host else result.maybe_viewing()
    is_pure = x.layout in (layouts.PLAIN, layouts.DENSE, layouts.CHANNELS_LAST)
    return (formatted(result, x, memory_format) if is_pure else result).maybe_viewing()


for _name in METHODS:
    elementwise_oracle(_name)(partial(converted, dtype=dtypes.parse(_name)))


@oracle("to")
def to(x: Array, *args: Any, **kwargs: Any) -> Expected:
    if args and isinstance(args[0], Array):
        args = ("cpu" if args[0].host else DEVICE, args[0].dtype, *args[1:])
    names = ("device", "dtype", "non_blocking", "copy")
    given = dict(zip(names[1:] if args and isinstance(args[0], torch.dtype) else names, args, strict=False))
    given = {"dtype": x.dtype, **given, **kwargs}
    given.pop("non_blocking", None)
    return converted(x, **given)


@oracle("item")
def item(x: Array) -> Any:
    return x.data.item()
