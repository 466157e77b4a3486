"""Moves calls into a kernel's domain, so that a narrow one still gets many."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from torchstone.catalogue.calls import Call
from torchstone.core.arrays import Array
from torchstone.core.dtypes import Data
from torchstone.core.kernel import Domain
from torchstone.core.layouts import PLAIN, Layout, dense_strides

#: A smaller integer argument that equals a size is more likely a dimension's number.
_LEAST_SIZE_ARGUMENT = 4
_ALIGNMENT = 16
#: A dimension, and the rank of the tensor that has it.
Place = tuple[int, int]


class OutsideDomainError(Exception):
    """The call cannot be made one that the kernel is for. The message says why."""


def holding(x: Array, data: Data) -> Array:
    """`x` with values of its own dtype, perhaps in another shape."""
    changed = x.like(np.ascontiguousarray(data).reshape(data.shape), x.dtype)
    return changed if changed.shape == x.shape else changed.laid_out(PLAIN)


def in_layout(x: Array, layout: Layout) -> Array:
    """Values are repeated where a stride is 0."""
    if layout is not PLAIN and (x.host or not layout.suits(x.shape, x.dtype)):
        return x.laid_out(PLAIN)
    if layout.overlaps:
        kept = tuple(slice(None) if stride else slice(1) for stride in layout.strides(x.shape))
        x = holding(x, np.broadcast_to(x.data[kept], x.shape))
    return x.laid_out(layout)


def admits_layout(domain: Domain, x: Array, layout: Layout) -> bool:
    """A kernel that reads memory cannot see that a view is lazily negated, so it gets none."""
    if layout is PLAIN:
        return True
    dims = zip(x.shape, layout.strides(x.shape), dense_strides(x.shape), strict=True)
    is_dense = [size == 1 or stride == dense for size, stride, dense in dims]
    starts = [layout.offset, *([] if all(is_dense) else layout.strides(x.shape)[:-1])]
    return not (
        layout.lazy
        or (layout.overlaps and (domain.in_place or x.written))
        or (domain.contiguous and not all(is_dense))
        or (domain.contiguous_rows and x.ndim and layout.strides(x.shape)[-1] != 1)
        or (domain.aligned and any(start * x.dtype.itemsize % _ALIGNMENT for start in starts))
    )


def as_incoming(domain: Domain, gradient: Array, layout: Layout) -> Array:
    """Outside the domain, it has the values that this layout would give it, and is contiguous."""
    changed = in_layout(gradient, layout)
    if admits_layout(domain, changed, changed.layout):
        return changed
    return holding(changed, changed.data).laid_out(PLAIN)


def with_admitted_layouts(domain: Domain, call: Call) -> Call:
    """Each operand then carries its own layout."""

    def admitted(x: Any) -> Any:
        if not isinstance(x, Array):
            return x
        layout = call.layout_of(x)
        return in_layout(x, layout if admits_layout(domain, x, layout) else PLAIN)

    if all(call.layout_of(x) is PLAIN and x.layout is PLAIN for x in call.operands):
        return call
    return call.mapped("", admitted).variant("", layouts={})


def top_rank(call: Call) -> int:
    return max((x.ndim for x in call.operands), default=0)


def in_rank(call: Call, rank: int) -> Call:
    """Leading dimensions are added; or merged, if the operands agree in them; or else indexed away."""
    top = top_rank(call)
    can_merge = len({x.shape for x in call.operands if x.ndim > rank}) == 1

    def changed(x: Any) -> Any:
        if not isinstance(x, Array) or (x.ndim <= rank and x.ndim < top):
            return x
        if x.ndim <= rank:
            return holding(x, x.data.reshape((1,) * (rank - x.ndim) + x.shape))
        extra = x.ndim - rank
        if can_merge and rank:
            return holding(x, x.data.reshape(math.prod(x.shape[: extra + 1]), *x.shape[extra + 1 :]))
        if not x.size:
            raise OutsideDomainError("a rank outside the domain")
        return holding(x, np.asarray(x.data[(0,) * extra]))

    return call.mapped("", changed)


def nearest_size(domain: Domain, size: int, places: Iterable[Place]) -> int | None:
    """The least size from `size` on that the domain admits in all these places, or else the greatest."""
    places = list(places)
    keys = {key for dim, rank in places for key in (dim, dim - rank)}
    step = math.lcm(*(domain.multiple_of.get(key, 1) for key in keys))
    ends = [size, *(table[key] for table in (domain.min_size, domain.max_size) for key in keys & {*table})]
    options = {size, *(n for key in keys for n in domain.sizes.get(key, ())), *(2**n for n in range(31))}
    options |= {n for end in ends for n in (end // step * step, -(-end // step) * step) if n}
    admitted = [n for n in sorted(options) if all(domain.admits(n, *place) for place in places)]
    return next((n for n in admitted if n >= size), admitted[-1] if admitted else None)


def _rotating(size: int, period: int) -> Data:
    index = np.arange(size)
    return (index + (index // period * 2654435761 >> 16)) % period


def wrapped(x: Array, shape: Iterable[int]) -> Array:
    """`x` cut or repeated to this shape. Each repeat is rotated, so that an index which wraps shows."""
    data = x.data
    for dim, size in enumerate(shape):
        if size != data.shape[dim]:
            if not data.shape[dim]:
                raise OutsideDomainError("an empty tensor")
            data = np.take(data, _rotating(size, data.shape[dim]), dim)
    return x if data is x.data else holding(x, data)


def resized_argument(x: Any, sizes: Mapping[int, int]) -> Any:
    """An integer that repeats a size, as in `normalized_shape`, follows it."""
    return sizes.get(x, x) if type(x) is int and x >= _LEAST_SIZE_ARGUMENT else x


def resized(call: Call, sizes: Mapping[int, int]) -> Call:
    """Dimensions of one size change together."""

    def changed(x: Any) -> Any:
        if isinstance(x, Array):
            return wrapped(x, [sizes.get(n, n) for n in x.shape])
        return resized_argument(x, sizes)

    return call.mapped("", changed) if any(old != new for old, new in sizes.items()) else call
