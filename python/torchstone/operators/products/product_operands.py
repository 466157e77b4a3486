"""The operands and scalars of the products' spaces, on which a wrong term shows at any size."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from torchstone.operators import Array, Draw, Pick, Shape, dtypes, terms, tiled
from torchstone.operators.products.product_family import Product

#: In a longer sum, the bound on rounding would hide the loss of a term. So those are made exact.
MOST_ROUNDED = 256
#: The usual limit of a size that only repeats the work.
FEW = 15
#: A sum of so many terms ±1 is exact in the narrowest accumulator.
MOST_NARROW_TERMS = 1024


def product_cost(read: float, written: float, count: int) -> float:
    """Of so many elements of the factors, and so many results of `count` terms each."""
    return read + written * (3 + count / 32)


def _grid(dtype: torch.dtype, count: int) -> tuple[int, float]:
    """How many steps of what size a factor may have, if sums of `count` are to be exact and in range."""
    if not dtypes.is_inexact(dtype):
        return 100, 1
    room = 2 ** (dtypes.format_of(dtypes.compute_type(dtype)).digits - 2) // count
    steps = max(min(room, 2 ** (dtypes.format_of(dtype).digits - 1)), 1)
    return steps, 1 / 16 if dtype in dtypes.HALVES else 1


def _on_grid(draw: Draw, shape: Shape, dtype: torch.dtype, low: int, high: int, step: float) -> Array:
    def make(shape: Shape) -> Array:
        whole = draw.integers(shape, dtype, low, high)
        return whole if step == 1 else whole.with_values(whole.data * step)

    return tiled(shape, make)


def factors(
    draw: Draw, dtype: torch.dtype, count: int, shapes: Sequence[Shape], *, positive: bool = False
) -> list[Array]:
    """Operands of sums of `count` products. Positive ones make a narrow accumulator stall.

    In a long sum of two factors, the first has all the bits that an exact result leaves room for, so that
    arithmetic in a narrower type shows.
    """
    if positive and count <= MOST_ROUNDED:
        return [tiled(shape, lambda x: draw.ordinary(x, dtype, 0.5, 2)) for shape in shapes]
    if count <= MOST_ROUNDED or len(shapes) != 2:
        return [terms(draw, shape, dtype, count) for shape in shapes]
    (first, second), (steps, step) = shapes, _grid(dtype, count)
    if positive:
        return [_on_grid(draw, first, dtype, 1, 4, step), _on_grid(draw, second, dtype, 0, 1, 1)]
    return [_on_grid(draw, first, dtype, -steps, steps, step), terms(draw, second, dtype, count)]


def small_integers(draw: Draw, shape: Shape, dtype: torch.dtype, share: float = 1) -> Array:
    """From -2 to 2 in about `share` of its places, and otherwise 0."""

    def make(shape: Shape) -> Array:
        whole = draw.integers(shape, dtype, -2, 2)
        return whole if share >= 1 else whole.with_values(whole.data * draw.mask(shape, share).data)

    return tiled(shape, make)


def addend(draw: Draw, dtype: torch.dtype, count: int, shape: Shape) -> Array:
    """As large as a signed sum, or rounding the result to 16 bits would hide it; and exact if that is."""
    if count <= MOST_ROUNDED:
        return tiled(shape, lambda x: draw.ordinary(x, dtype))
    steps, step = _grid(dtype, count)
    most = math.ceil(steps * step * math.sqrt(count) / 2)
    return _on_grid(draw, shape, dtype, -most, most, 1)


def pick_scalars(family: Product, dtype: torch.dtype, pick: Pick, count: int) -> dict[str, Any]:
    """`alpha` and `beta`. Kernels fuse the addend, or skip it, by which of them is 1 or 0."""
    other = family.scalars(dtype)
    if count > MOST_ROUNDED:
        other = {"alpha": 2 - 1j, "beta": -2 + 1j} if dtype.is_complex else {"alpha": 3, "beta": 2}
    alpha, beta = other["alpha"], other["beta"]
    zero = type(alpha)(0)
    negative = {"negative": {"alpha": -1, "beta": -2}} if dtype.is_signed else {}
    classes: dict[str, dict[str, dict[str, Any]]] = {
        "default": {"default": {}},
        "beta=0": {"beta0": {"beta": zero}, "beta0-alpha": {"alpha": alpha, "beta": zero}},
        "alpha": {"alpha": {"alpha": alpha}},
        "beta": {"beta": {"beta": beta}, "both": other, **negative, "alpha0": {"alpha": zero, "beta": beta}},
    }
    return pick.among("scalars", classes)
