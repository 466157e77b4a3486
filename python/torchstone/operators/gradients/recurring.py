"""Remembers what was worked out for a small call, since several axes take the same typical calls.

A call is known by its content, so what is remembered is what would be computed again.
"""

from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any, TypeVar

from torchstone.catalogue.calls import Call
from torchstone.core import numerics
from torchstone.core.arrays import Array, map_leaves

_T = TypeVar("_T")

#: Of a call's operands together.
_MOST_ELEMENTS = 2**13
#: Enough for one operator's typical calls in all dtypes.
_MOST_CALLS = 128


class Memory:
    def __init__(self) -> None:
        self._known: dict[str, Any] = {}

    def recall(self, name: str, compute: Callable[[], _T]) -> _T:
        if name not in self._known:
            self._known[name] = compute()
        return self._known[name]


def memory_of(call: Call) -> Memory:
    """The one that all calls with this content share. A large call or a derivative gets its own."""
    if call.derived_from or call.expected or sum(x.size for x in call.operands) > _MOST_ELEMENTS:
        return Memory()
    # As text, 1 differs from 1.0 and True, and 0.0 from -0.0.
    places = {x: {place} for place, x in enumerate(call.operands)}
    text = repr(map_leaves(lambda x: places[x] if isinstance(x, Array) else x, (call.args, call.kwargs)))
    operands = [(x.dtype, x.shape, x.layout, x.host, x.data.strides, x.data.tobytes()) for x in call.operands]
    return _shared(call.op, call.function, call.label, text, numerics.declared.get(), *operands)


@lru_cache(maxsize=_MOST_CALLS)
def _shared(*content: Hashable) -> Memory:
    return Memory()
