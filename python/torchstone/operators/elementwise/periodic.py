"""Lets the oracle of an elementwise operator evaluate only one period of a long operand."""

from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Any

import numpy as np

from torchstone.operators import Array, Expected, Oracle, leaves, map_leaves, oracle, sizes


def elementwise_oracle(*names: str) -> Callable[[Oracle], Oracle]:
    """Like `oracle`, for a function of each element alone. Long periodic operands cost only one period."""

    def register(function: Oracle) -> Oracle:
        @wraps(function)
        def by_period(*args: Any, **kwargs: Any) -> Any:
            arrays = [x for x in leaves((args, kwargs)) if isinstance(x, Array)]
            if not arrays or not all(_is_periodic(x) and x.shape == arrays[0].shape for x in arrays):
                return function(*args, **kwargs)
            originals = {replace(x, data=x.data[: sizes.PERIOD]): x for x in arrays}
            short = {x: period for period, x in originals.items()}
            args, kwargs = map_leaves(lambda x: short[x] if isinstance(x, Array) else x, (args, kwargs))
            return map_leaves(lambda x: _extended(x, arrays[0].size, originals), function(*args, **kwargs))

        oracle(*names)(by_period)
        return function

    return register


def _is_periodic(x: Array) -> bool:
    period = sizes.PERIOD
    return x.ndim == 1 and x.size > 2 * period and x.data[period:].tobytes() == x.data[:-period].tobytes()


def _extended(expected: Any, length: int, originals: dict[Array, Array]) -> Any:
    if expected is NotImplemented:
        return expected
    if not isinstance(expected, Expected):
        raise TypeError(f"an elementwise oracle gave {expected!r} for a valid call")

    def tiled(x: Any) -> Any:
        return np.tile(x, length // sizes.PERIOD + 1)[:length] if np.ndim(x) else x

    fields = ("values", "bound", "signed_zeros", "unspecified", "may_overflow")
    return replace(
        expected,
        **{name: tiled(getattr(expected, name)) for name in fields},
        alternatives=tuple(_extended(other, length, originals) for other in expected.alternatives),
        aliasing=originals[expected.aliasing] if isinstance(expected.aliasing, Array) else expected.aliasing,
    )
