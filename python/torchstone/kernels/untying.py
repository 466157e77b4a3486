"""Gives dimensions that are equal in an example only by chance sizes of their own."""

from collections.abc import Callable
from typing import Any

from torchstone.catalogue.calls import Call
from torchstone.core.arrays import Array, leaves
from torchstone.kernels.into_domain import wrapped

_FACTORS = (2, 4, 8)
#: An example grows to no more than so many elements.
_MOST_ELEMENTS = 2**20


def _with_size(call: Call, depth: int, old: int, new: int) -> Call:
    def changed(x: Any) -> Any:
        if not isinstance(x, Array) or x.ndim < depth or x.shape[-depth] != old:
            return x
        return wrapped(x, [new if dim == x.ndim - depth else n for dim, n in enumerate(x.shape)])

    return call.mapped("", changed)


def untied(example: Call, is_valid: Callable[[Call], bool]) -> Call:
    """Dimensions that broadcasting would align stay equal, as do those that an integer argument repeats."""
    stated = {x for x in leaves(example.args) if type(x) is int}
    places = {(depth, n) for x in example.operands for depth, n in enumerate(x.shape[::-1], 1) if n > 1}
    for depth, size in sorted(places, reverse=True):
        if size in stated or not any(n == size and other < depth for other, n in places):
            continue
        used = stated | {n for x in example.operands for n in x.shape}
        for factor in (n for n in _FACTORS if size * n not in used):
            if factor * sum(x.size for x in example.operands) > _MOST_ELEMENTS:
                break
            if is_valid(other := _with_size(example, depth, size, size * factor)):
                example = other
                break
    return example
