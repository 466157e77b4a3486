"""The spaces of block-scaled products. Sizes are counted in blocks, or in tiles of 16 lines."""

import torch

from torchstone.operators import Call, Dim, Draw, Operator, Pick, space
from torchstone.operators.products.aligned_matrices import rounded_up
from torchstone.operators.products.block_scaled_kernel_calls import (
    BLOCKWISE,
    BLOCKWISE_V2,
    HEIGHTS,
    MX,
    blockwise_arguments,
    mx_arguments,
)
from torchstone.operators.products.product_operands import product_cost

_TILE, _BLOCK = 16, 128
_RESULTS = {"bfloat16": torch.bfloat16, "float32": torch.float32}


def _pick_sizes(pick: Pick, row_unit: int, column_unit: int, least_blocks: int = 1) -> list[int]:
    units = row_unit, _BLOCK, column_unit

    def cost(*counts: int) -> float:
        """Heavily discounted, since the least call is already large."""
        m, k, n = (count * unit for count, unit in zip(counts, units, strict=True))
        work = product_cost((m + n) * k, m * n, k)
        return max(work / 150, work - 600_000)

    dims = (
        Dim("m-tiles", 1, usual=15),
        Dim("k-blocks", least_blocks, 32, usual=15),
        Dim("n-tiles", 1, usual=15),
    )
    return [count * unit for count, unit in zip(pick.sizes(*dims, cost=cost), units, strict=True)]


@space(BLOCKWISE, BLOCKWISE_V2)
def blockwise(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    """The first overload takes a single block for scales by row, and cannot pad the scales of squares."""
    heights, is_first = pick.choice("heights", HEIGHTS), op.name == BLOCKWISE
    m, k, n = _pick_sizes(pick, max(heights[0], _TILE), max(heights[1], _TILE), 2 if is_first else 1)
    if is_first and max(heights) > 1:
        k = rounded_up(k, 4 * _BLOCK)
    return pick.call(
        *blockwise_arguments(op, dtype, draw, (m, k, n), heights, pick.choice("out_dtype", _RESULTS))
    )


@space(MX)
def mx(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    sizes = tuple(_pick_sizes(pick, _TILE, _TILE))
    return pick.call(*mx_arguments(dtype, draw, sizes, pick.choice("out_dtype", _RESULTS)))
