"""How operands reach a kernel of their common dtype, and how its result reaches an `out=` tensor."""

import itertools
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import lru_cache, reduce, wraps
from typing import Any

import numpy as np
import torch

from torchstone.operators import Array, Data, Expected, Oracle, Reference, dtypes, exact, result_type, within
from torchstone.operators.elementwise.periodic import elementwise_oracle

#: A tensor or a Python number.
Input = Any


def _values_of(x: Input) -> Data:
    return x.data if isinstance(x, Array) else np.asarray(x)


def is_scalar(x: Input) -> bool:
    return not isinstance(x, Array) or x.size == 1


def held(x: Input, dtype: torch.dtype) -> Data:
    """Converted as PyTorch converts, which reaches 16 bits by way of float32."""
    if isinstance(x, Array) and x.dtype == dtype:
        return x.data
    return dtypes.convert(dtypes.convert(_values_of(x), dtypes.compute_type(dtype)), dtype)


def promoted(x: Input, y: Input) -> tuple[Data, Data, torch.dtype]:
    """Both in their common dtype, and that dtype."""
    dtype = result_type(x, y)
    return held(x, dtype), held(y, dtype), dtype


def _converted(x: Input, dtype: torch.dtype) -> list[Data]:
    """The one reading of an operand; but a scalar beyond the dtype's range may also keep its value."""
    data, original = held(x, dtype), _values_of(x)
    if not is_scalar(x) or data is original:
        return [data]
    beyond = (data != original) & (np.isinf(data) | (not dtypes.is_inexact(dtype)))
    return [data, original] if beyond.all() else [data]


def any_precision(x: Input, dtype: torch.dtype, least: torch.dtype | None = None) -> list[Data]:
    """A scalar or an integer tensor may be rounded to `least`, by default `dtype`, or kept more precisely."""
    if isinstance(x, Array):
        return _precisions(x, dtype, least)
    return _precisions_of_number(repr(x), x, dtype, least)


@lru_cache(maxsize=1024)
def _precisions_of_number(
    text: str, number: Any, dtype: torch.dtype, least: torch.dtype | None
) -> list[Data]:
    """`text` tells apart numbers that are equal, such as 0, −0.0 and False."""
    return _precisions(number, dtype, least)


def _precisions(x: Input, dtype: torch.dtype, least: torch.dtype | None) -> list[Data]:
    found = [held(x, least or dtype)]
    if (
        (is_scalar(x) or x.dtype in dtypes.INTEGERS)
        and dtypes.is_inexact(dtype)
        and found[0] is not _values_of(x)
    ):
        for wider in (dtypes.compute_type(dtype), torch.promote_types(dtype, torch.float64)):
            data = held(x, wider)
            if not np.array_equal(data, found[-1], equal_nan=True):
                found.append(data)
    return found


def as_factor(x: Input, dtype: torch.dtype) -> list[Data]:
    """CPU and CUDA both multiply and divide a 16-bit tensor by a Python number in float32."""
    kept = dtype in dtypes.HALVES and not isinstance(x, Array)
    return any_precision(x, dtype, torch.float32 if kept else dtype)


def any_of(choices: Iterable[Expected]) -> Expected:
    return reduce(Expected.or_else, choices)


def each_reading(judge: Callable[..., Expected], *readings: list[Data]) -> Expected:
    """What `judge` expects of any choice of one reading for each operand."""
    return any_of(itertools.starmap(judge, itertools.product(*readings)))


def at_any_precision(judge: Callable[..., Expected], dtype: torch.dtype, *operands: Input) -> Expected:
    return each_reading(judge, *(any_precision(x, dtype) for x in operands))


def in_common_dtype(judge: Callable[..., Expected], *operands: Input) -> Expected:
    """For comparisons and selections, which must round a scalar to the common dtype."""
    return each_reading(judge, *(_converted(x, result_type(*operands)) for x in operands))


def wrapped_or_kept(judge: Callable[[Data, Data], Expected], x: Input, y: Input) -> Expected:
    """For integers: a Python number beyond the common dtype's range wraps, or keeps its value."""
    dtype = result_type(x, y)
    readings = ([held(z, dtype)] if isinstance(z, Array) else _converted(z, dtype) for z in (x, y))
    return each_reading(judge, *readings)


def correctly_rounded(values: Data, dtype: torch.dtype) -> Expected:
    """Rounded to nearest, at once or by way of float32."""
    expected = exact(values, dtype)
    if dtype not in dtypes.HALVES:
        return expected
    single = dtypes.convert(values, torch.float32)
    return expected if np.array_equal(single, values) else expected.or_else(exact(single, dtype))


def refusable_on_host(expected: Expected, *operands: Input) -> Expected:
    """For operators whose schema asks for operands on one device, so that a CPU scalar may be refused."""
    return expected.or_refused() if any(isinstance(x, Array) and x.host for x in operands) else expected


def binary_oracle(*names: str) -> Callable[[Oracle], Oracle]:
    """Like `elementwise_oracle`, and it takes care of `out=` and of calls that have no tensor."""

    def register(function: Oracle) -> Oracle:
        @wraps(function)
        def placed(*args: Any, out: Array | None = None, **kwargs: Any) -> Any:
            expected = function(*args, **kwargs)
            if out is not None:
                stored = cast_to(expected, out.dtype)
                return Reference(stored.viewing(out), updates={out: stored})
            return expected if any(isinstance(x, Array) for x in args) else expected.on_host()

        elementwise_oracle(*names)(placed)
        return function

    return register


def cast_to(expected: Expected, dtype: torch.dtype) -> Expected:
    """The result is computed in its own dtype and then converted; a float need not be rounded in between."""
    if dtype == expected.dtype:
        return expected
    if dtypes.is_inexact(expected.dtype):
        error = expected.bound + expected.is_exact * dtypes.ulp(expected.values, expected.dtype) / 2
        too_large = np.abs(expected.values) + error > dtypes.format_of(expected.dtype).max
        cast = within(expected.values, dtype, error, expected.source).overflowing_where(too_large)
    else:
        cast = exact(expected.values, dtype)
    cast = cast.unspecified_where(expected.unspecified).overflowing_where(expected.may_overflow)
    return replace(cast, alternatives=tuple(cast_to(other, dtype) for other in expected.alternatives))
