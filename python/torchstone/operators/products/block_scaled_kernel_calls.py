"""Products of 8-bit matrices with a scale for each block of the inner size, which the CPU refuses."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from torchstone.operators import (
    TRANSPOSED,
    Array,
    Aten,
    AtenFamily,
    Call,
    Calls,
    Draw,
    Form,
    Limitation,
    Operator,
    Shape,
    Traits,
    describe,
    explicit,
    leave_out,
)
from torchstone.operators.products.aligned_matrices import rounded_up
from torchstone.operators.products.product_operands import small_integers

BLOCKWISE, BLOCKWISE_V2, MX = (
    "aten._scaled_mm.blockwise",
    "aten._scaled_mm_v2.blockwise",
    "aten._scaled_mm_v2.mx",
)
#: PyTorch's `ScalingType` of a block of so many rows and inner elements.
RECIPES = {(1, 32): 3, (1, 128): 4, (128, 128): 5}
#: How many rows of `a`, and columns of `b`, share a scale.
HEIGHTS = {"1x128": (1, 128), "1x1": (1, 1), "128x1": (128, 1)}
_NO_SWIZZLE, _SWIZZLE_32_4_4 = 0, 1


@dataclass(frozen=True, kw_only=True)
class _Recipe(Aten):
    """One way to scale, as an operator apart from its overload, since each needs other hardware."""

    recipe: str

    @property
    def name(self) -> str:
        return f"{super().name}.{self.recipe}"

    def is_missing(self, error: BaseException, form: Form, device_type: str) -> bool:
        """A backend that has the overload need not have this recipe."""
        says_so = re.search("support|invalid scaling", str(error), re.IGNORECASE)
        return isinstance(error, NotImplementedError | ValueError) or bool(says_so)


def _factors(draw: Draw, dtype: torch.dtype, sizes: Shape) -> tuple[Array, Array]:
    m, k, n = sizes
    return small_integers(draw, (m, k), dtype), small_integers(draw, (k, n), dtype).laid_out(TRANSPOSED)


def _by_column(draw: Draw, rows: int, columns: int) -> Array:
    return draw.ordinary((rows, columns), torch.float32, 0.05, 0.5).laid_out(explicit((1, rows)))


def blockwise_arguments(
    op: Operator, dtype: torch.dtype, draw: Draw, sizes: Shape, heights: Shape, out_dtype: torch.dtype
) -> list[Any]:
    """Scales lie as cuBLAS wants them: those of single lines by block, and those of squares by line."""
    (m, k, n), operands = sizes, _factors(draw, dtype, sizes)
    blocks = k // 128
    scale_a, scale_b = (
        _by_column(draw, lines, blocks)
        if height == 1
        else _by_column(draw, rounded_up(blocks, 4), lines // 128)
        for lines, height in zip((m, n), heights, strict=True)
    )
    if op.name == BLOCKWISE_V2:
        recipe_a, recipe_b = ([RECIPES[height, 128]] for height in heights)
        return [
            *operands,
            [scale_a],
            recipe_a,
            [_NO_SWIZZLE],
            [scale_b],
            recipe_b,
            [_NO_SWIZZLE],
            None,
            out_dtype,
        ]
    # The same memory, with the dimensions in the order of the operand's.
    scale_a = scale_a if heights[0] == 1 else _transposed(scale_a)
    scale_b = _transposed(scale_b) if heights[1] == 1 else scale_b
    return [*operands, scale_a, scale_b, None, None, out_dtype]


def _transposed(x: Array) -> Array:
    return x.like(np.ascontiguousarray(x.data.T), x.dtype).laid_out(explicit((x.shape[0], 1)))


def mx_arguments(dtype: torch.dtype, draw: Draw, sizes: Shape, out_dtype: torch.dtype) -> list[Any]:
    """Scales are biased exponents, in tiles of 128 lines and 4 blocks."""
    m, k, n = sizes
    scale_a, scale_b = (
        draw.integers(rounded_up(lines, 128) * rounded_up(k // 32, 4), torch.uint8, 124, 127)
        for lines in (m, n)
    )
    recipe = [RECIPES[1, 32]], [_SWIZZLE_32_4_4]
    return [*_factors(draw, dtype, sizes), [scale_a], *recipe, [scale_b], *recipe, None, out_dtype]


def _with_exponents(*args: Any) -> Any:
    """An operand cannot have the dtype `float8_e8m0fnu`, so its bytes are viewed as that."""
    arguments = list(args)
    for place in (2, 5):
        arguments[place] = [scale.view(torch.float8_e8m0fnu) for scale in args[place]]
    return torch.ops.aten._scaled_mm_v2.default(*arguments)


class BlockScaled(AtenFamily):
    def traits(self) -> Traits:
        return Traits(layout_sensitive=True)

    def limitations(self, op: Operator) -> Iterator[Limitation]:
        yield from super().limitations(op)
        yield Limitation("layouts", "CUDA refuses them")
        yield Limitation(
            "combinations",
            "cuBLAS may refuse them",
            part="partial blocks; a bias; fast accumulation; results in 8 bits or float16",
        )

    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        if op.name == MX:
            yield Call("plain", *mx_arguments(dtype, draw, (144, 256, 48), torch.bfloat16))
            return
        for label, heights in HEIGHTS.items():
            sizes = 256 if heights[0] > 1 else 16, 512, 256 if heights[1] > 1 else 32
            yield Call(label, *blockwise_arguments(op, dtype, draw, sizes, heights, torch.bfloat16))


_FLOAT8, _OF, _OF_V2 = (torch.float8_e4m3fn,), ("torch._scaled_mm",), ("torch._scaled_mm_v2",)
BlockScaled().declare(
    _Recipe("_scaled_mm", _FLOAT8, recipe="blockwise", of=_OF, on_cpu=False, cuda_majors=(9,)),
    _Recipe("_scaled_mm_v2", _FLOAT8, recipe="blockwise", of=_OF_V2, on_cpu=False, cuda_majors=(9,)),
    _Recipe("_scaled_mm_v2", _FLOAT8, recipe="mx", of=_OF_V2, on_cpu=False, cuda_majors=range(10, 100)),
)
describe(Traits(function=_with_exponents), MX)
leave_out(Limitation("combinations", "the suite has no such dtype", part="4-bit operands"), MX)
leave_out(Limitation("combinations", "CUDA refuses them", part="scales that are not swizzled"), MX)
