"""Calls with one argument changed at will. Eager PyTorch says whether each is valid, and gives its dtypes."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from torchstone.accuracy.expected import Expected, Raises, Reference
from torchstone.catalogue import variants
from torchstone.catalogue.calls import Call
from torchstone.core import absence, dtypes
from torchstone.core.arrays import Array, leaves, map_leaves
from torchstone.core.errors import describe_exception
from torchstone.core.host import with_stock_kernels
from torchstone.core.layouts import PLAIN
from torchstone.core.vocabulary import OracleKind
from torchstone.device.device import Device
from torchstone.operators.references import reference

_MOST_NUMBERS, _MOST_OPERANDS = 4, 4
_OTHERS = (torch.bfloat16, torch.float64, torch.int64)


def _on_the_host(call: Call) -> list[torch.dtype | None] | str:
    host = Device("cpu")
    try:
        return [getattr(x, "dtype", None) for x in leaves(host.execute(host.prepare(call)))]
    except Exception as error:
        return describe_exception(error)


def _is_refused(call: Call) -> bool:
    """A kernel that the CPU merely lacks does not make a call invalid."""
    found = with_stock_kernels(_on_the_host, call)
    return isinstance(found, str) and not absence.says_absent(found)


def _with_leaf(call: Call, position: int, value: Any, suffix: str) -> Call:
    numbers = iter(range(2**31))
    args, kwargs = map_leaves(lambda x: value if next(numbers) == position else x, (call.args, call.kwargs))
    return call.op.bind(Call(f"{call.label}@{suffix}", *args, **kwargs))


def _in_dtype(x: Array, dtype: torch.dtype) -> Array:
    return x.like(dtypes.convert(np.nan_to_num(x.data), dtype), dtype)


def _floats(call: Call) -> list[tuple[int, Array]]:
    found = [(n, x) for n, x in enumerate(leaves((call.args, call.kwargs))) if isinstance(x, Array)]
    floats = [(n, x) for n, x in found if x.dtype in dtypes.FLOATS and not x.host]
    return floats[:_MOST_OPERANDS] if len(floats) > 1 else []


def refused(call: Call) -> Iterator[Call]:
    """A number is 0 or negative, or one operand has another dtype. Each is also made in place."""
    numbers = [(n, x) for n, x in enumerate(leaves((call.args, call.kwargs))) if type(x) in (int, float)]
    changes = [
        (n, type(x)(value), f"{n}={value}")
        for n, x in numbers[:_MOST_NUMBERS]
        for value in (0, -7)
        if x != value
    ]
    changes += [(n, _in_dtype(x, y), f"{n}={dtypes.name_of(y)}") for n, x in _floats(call) for y in _OTHERS]
    in_place = next(variants.in_place(call, reference(call), PLAIN), None)
    for change in changes:
        changed = _with_leaf(call, *change)
        forms = (
            [changed.variant("inplace", function=in_place.function, form=in_place.form)] if in_place else []
        )
        for each in filter(_is_refused, (changed, *forms)):
            yield each.variant("", expected=Reference(Raises()))


def mixed(call: Call) -> Iterator[Call]:
    """Of a call in 16 bits, one operand is in float32, or all but one. The bounds stay those of 16 bits."""
    answer, floats = reference(call), _floats(call)
    if answer.updates or not all(
        isinstance(x, Expected) and not x.alternatives for x in leaves(answer.result)
    ):
        return
    for position, operand in floats:
        others = [x for _, x in floats if x is not operand]
        for suffix, wide in ((f"{position}=float32", [operand]), (f"{position}=narrow", others)):
            changed = call.mapped(suffix, lambda x, wide=wide: _widened(x, wide))  # type: ignore[misc]
            found = with_stock_kernels(_on_the_host, changed)
            if (
                isinstance(found, list)
                and len(found) == len(answer.outputs)
                and (len(floats) > 2 or wide != others)
            ):
                kinds = iter(found)
                result = map_leaves(lambda x, kinds=kinds: _as(x, next(kinds)), answer.result)  # type: ignore[misc]
                yield changed.variant("", expected=Reference(result, OracleKind.RELATION))


def _widened(x: Any, chosen: list[Array]) -> Any:
    return x.like(x.data, torch.float32) if isinstance(x, Array) and x in chosen else x


def _as(expected: Expected, dtype: Any) -> Expected:
    """A rounding to 16 bits may be made or left out."""
    if expected.dtype not in dtypes.HALVES or dtype not in dtypes.FLOATS:
        return expected
    finite = np.isfinite(expected.values)
    bound = expected.bound + dtypes.ulp(np.where(finite, expected.values, 0), expected.dtype)
    loose = replace(expected, dtype=dtype, bound=bound, is_exact=False, signed_zeros=False, strides=None)
    return loose.unspecified_where(~finite)
