"""Block-scaled products. In these calls each block's sum is exact in 11 bits; the rest is done in float32."""

from typing import Any

import numpy as np
import torch

from torchstone.operators import Array, Data, Expected, gamma, oracle, within
from torchstone.operators.products.block_scaled_kernel_calls import BLOCKWISE, BLOCKWISE_V2, MX, RECIPES


def _spread(x: Data, scales: Data) -> Data:
    """`x`, of which equal blocks are each multiplied by a scale."""
    rows, columns = scales.shape
    return (x.reshape(rows, len(x) // rows, columns, -1) * scales[:, None, :, None]).reshape(x.shape)


def _product(a: Array, b: Array, scale_a: Data, scale_b: Data, dtype: torch.dtype) -> Expected:
    left, right = _spread(a.data, scale_a), _spread(b.data, scale_b)
    error = gamma(a.shape[1] + 4, torch.float32) * (np.abs(left) @ np.abs(right))
    return within(left @ right, dtype, error, "a product of scaled blocks, in any order")


@oracle(BLOCKWISE)
def blockwise(a: Array, b: Array, scale_a: Array, scale_b: Array, *others: Any) -> Expected:
    return _product(a, b, scale_a.data, scale_b.data, others[-1])


def _unswizzled(exponents: Data, lines: int, blocks: int) -> Data:
    """A tile of 512 bytes holds 4 blocks of 128 lines. Lines that are 32 apart are neighbours in it."""
    line, block = np.ogrid[:lines, :blocks]
    tile = line // 128 * -(-blocks // 4) + block // 4
    place = 512 * tile + 16 * (line % 32) + 4 * (line % 128 // 32) + block % 4
    return 2.0 ** (exponents[place].astype(np.int64) - 127)


def _by_line(scale: Array, recipe: int, lines: int, inner: int) -> Data:
    if recipe == RECIPES[1, 32]:
        return _unswizzled(scale.data, lines, inner // 32)
    return scale.data if recipe == RECIPES[1, 128] else scale.data[: inner // 128].T


@oracle(BLOCKWISE_V2, MX)
def blockwise_v2(a: Array, b: Array, *arguments: Any) -> Expected:
    (scale_a,), (recipe_a,), _, (scale_b,), (recipe_b,), _, _, dtype = arguments
    (m, k), n = a.shape, b.shape[1]
    return _product(a, b, _by_line(scale_a, recipe_a, m, k), _by_line(scale_b, recipe_b, n, k).T, dtype)
