"""Long operands repeat, so that the oracle of an elementwise operator need evaluate only one period."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import wraps
from typing import Any

import numpy as np

from torchstone.operators import Array, Data, Expected, Oracle, Shape, map_leaves, oracle, sizes

#: The period along each dimension of a space's operands. Broadcasting and strides of 0 keep it.
#: It is prime, so no tile, row or index that wraps at a power of two meets the same values.
_PERIOD = 61
#: Below this many elements, the shortcut costs more than it saves.
_FEW = 2 * sizes.PERIOD
_FIELDS = ("values", "bound", "signed_zeros", "unspecified", "may_overflow")


def _tiled(data: Data, lengths: Mapping[int, int]) -> Data:
    """Repeated to these lengths, by negative dimension, unless it broadcasts there."""
    for dim, length in lengths.items():
        if data.ndim >= -dim and data.shape[dim] > 1:
            inner = (slice(None),) * (-dim - 1)
            whole = np.tile(data, (length // data.shape[dim] + 1, *[1] * len(inner)))
            index: Any = (..., slice(length), *inner)
            data = np.ascontiguousarray(whole[index])
    return data


def repeating(shape: Shape, make: Callable[[Shape], Array]) -> Array:
    """`make(shape)`, except that it repeats along each long dimension."""
    lengths = {dim: shape[dim] for dim in range(-1, -len(shape) - 1, -1) if shape[dim] > 2 * _PERIOD}
    if not lengths:
        return make(shape)
    period = make(tuple(_PERIOD if size > 2 * _PERIOD else size for size in shape))
    operand = period.like(_tiled(period.data, lengths), period.dtype)
    vars(operand)["bits"] = _tiled(period.bits, lengths)
    return operand


def elementwise_oracle(*names: str) -> Callable[[Oracle], Oracle]:
    """Like `oracle`, for a function of each element alone. Long periodic operands cost only one period."""

    def register(function: Oracle) -> Oracle:
        @wraps(function)
        def by_period(*args: Any, **kwargs: Any) -> Any:
            arrays = [x for x in (*args, *kwargs.values()) if isinstance(x, Array)]
            if "out" in kwargs or all(x.data.size <= _FEW for x in arrays):
                return function(*args, **kwargs)
            short, lengths = _periods(arrays)
            if not lengths:
                return function(*args, **kwargs)
            originals = {period: x for x, period in short.items()}
            few, named = map_leaves(lambda x: short[x] if isinstance(x, Array) else x, (args, kwargs))
            answer = function(*few, **named)
            if isinstance(answer, Expected) and len(answer.strides or ()) > 1:  # they are not one period's
                return function(*args, **kwargs)
            return map_leaves(lambda x: _extended(x, lengths, originals), answer)

        oracle(*names)(by_period)
        return function

    return register


def _repeats(data: Data, dim: int, period: int) -> bool:
    lines = data.swapaxes(dim, 0)
    if not data.size or lines[:1].flat[0].tobytes() != lines[period:].flat[0].tobytes():
        return False
    # By bits, since NaN differs from itself and −0 does not from 0.
    parts = (lines.real, lines.imag) if data.dtype.kind == "c" else (lines,)
    bits = (x.view(f"u{x.itemsize}") for x in parts)
    return all((x[period:] == x[:-period]).all() for x in bits)


def _periods(arrays: Sequence[Array]) -> tuple[dict[Array, Array], dict[int, int]]:
    """One period of each operand, and the lengths of the dimensions along which they all repeat."""
    short, lengths = {x: x.data for x in arrays}, dict[int, int]()
    for dim in range(-max(x.ndim for x in arrays), 0):
        along = [x for x in short if x.ndim >= -dim and x.shape[dim] != 1]
        length = min((x.shape[dim] for x in along), default=0)
        for period in (_PERIOD, sizes.PERIOD):
            if length > 2 * period and all(_repeats(short[x], dim, period) for x in along):
                short |= {x: short[x].take(np.arange(period), dim) for x in along}
                lengths = {dim: length} | lengths
                break
    return {x: x.like(data, x.dtype) for x, data in short.items()}, lengths


def _extended(expected: Any, lengths: Mapping[int, int], originals: dict[Array, Array]) -> Any:
    if expected is NotImplemented:
        return expected
    if not isinstance(expected, Expected):
        raise TypeError(f"an elementwise oracle gave {expected!r} for a valid call")
    fields = {name: getattr(expected, name) for name in _FIELDS}
    tiled: dict[str, Any] = {name: _tiled(x, lengths) for name, x in fields.items() if np.ndim(x)}
    return replace(
        expected,
        **tiled,
        alternatives=tuple(_extended(other, lengths, originals) for other in expected.alternatives),
        aliasing=originals[expected.aliasing] if isinstance(expected.aliasing, Array) else expected.aliasing,
    )
