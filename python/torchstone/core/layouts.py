"""Where a tensor's elements lie in its storage."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from operator import mul
from typing import Literal

import torch

Shape = tuple[int, ...]

#: Elements of storage after a view, which no operator may touch.
GUARD = 24


@lru_cache(maxsize=4096)
def dense_strides(shape: Shape, order: Shape | range | None = None) -> Shape:
    """Strides with no gaps; `order` lists the dimensions from outermost to innermost."""
    strides = [0] * len(shape)
    step = 1
    for dim in reversed(range(len(shape)) if order is None else order):
        strides[dim] = step
        step *= max(shape[dim], 1)
    return tuple(strides)


@dataclass(frozen=True, eq=False)
class Layout:
    name: str
    strides: Callable[[Shape], Shape] = dense_strides
    offset: int = 0
    #: The storage holds the conjugates or the negations, and a flag on the tensor says so.
    lazy: Literal["conj", "neg"] | None = None
    #: Some stride is 0, so the values must repeat and the tensor cannot be written.
    overlaps: bool = False
    ranks: range = range(65)

    def extent(self, shape: Shape) -> int:
        """How many elements the storage has."""
        strides = self.strides(shape)
        span = sum(map(mul, shape, strides)) - sum(strides)
        return self.offset + (span + 1 if all(shape) else 0) + GUARD

    def suits(self, shape: Shape, dtype: torch.dtype) -> bool:
        """Whether such a tensor can have this layout, and then differs from a plain one."""
        if len(shape) not in self.ranks:
            return False
        if self.lazy == "conj":
            return dtype.is_complex
        if self.lazy == "neg":
            return (dtype.is_floating_point or dtype.is_complex) and dtype.itemsize > 1
        return self.strides is dense_strides or self.strides(shape) != dense_strides(shape)


def explicit(strides: Sequence[int], offset: int = 0) -> Layout:
    fixed = tuple(strides)
    return Layout(f"strides={fixed} offset={offset}", lambda _: fixed, offset)


@cache
def _transposed(shape: Shape) -> Shape:
    rank = len(shape)
    return dense_strides(shape, (*range(rank - 2), rank - 1, rank - 2))


@cache
def _reversed(shape: Shape) -> Shape:
    return dense_strides(shape, range(len(shape))[::-1])


@cache
def _channels_last(shape: Shape) -> Shape:
    return dense_strides(shape, (0, *range(2, len(shape)), 1))


@cache
def _every_other(shape: Shape) -> Shape:
    return (*dense_strides((*shape[:-1], 2 * shape[-1] + 1))[:-1], 2) if shape else ()


@cache
def _padded_rows(shape: Shape) -> Shape:
    return dense_strides((*shape[:-1], shape[-1] + 3))


@cache
def _first_repeated(shape: Shape) -> Shape:
    dim = next((dim for dim, size in enumerate(shape) if size > 1), None)
    if dim is None:
        return dense_strides(shape)
    inner = dense_strides(shape[dim + 1 :])
    return (*[0] * (dim + 1), *inner)


#: A tensor that owns exactly its elements. It is the only layout that needs no view on the device.
PLAIN = Layout("plain")
#: Contiguous, with guarded storage behind it.
DENSE = Layout("dense")
OFFSET = Layout("offset", offset=64)
MISALIGNED = Layout("misaligned", offset=3)
TRANSPOSED = Layout("transposed", _transposed, ranks=range(2, 65))
PERMUTED = Layout("permuted", _reversed, ranks=range(3, 65))
CHANNELS_LAST = Layout("channels-last", _channels_last, ranks=range(4, 6))
STRIDED = Layout("strided", _every_other, ranks=range(1, 65))
SLICED = Layout("sliced", _padded_rows, offset=5, ranks=range(2, 65))
BROADCAST = Layout("broadcast", _first_repeated, overlaps=True)
EXPANDED = Layout("expanded", lambda shape: (0,) * len(shape), overlaps=True, ranks=range(2, 65))
CONJ = Layout("conj", lazy="conj")
NEG = Layout("neg", lazy="neg")

WRITABLE = (OFFSET, MISALIGNED, TRANSPOSED, PERMUTED, CHANNELS_LAST, STRIDED, SLICED, CONJ, NEG)
READABLE = (*WRITABLE, BROADCAST, EXPANDED)
