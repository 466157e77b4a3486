"""Operators that split one tensor into several."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from torchstone.operators import Array, Data
from torchstone.operators.shape.moved_results import movement


@movement(views=["split", "split_with_sizes"], copies=["split_with_sizes_copy"], either=["unsafe_split"])
def split(x: Data, size: int | Sequence[int], dim: int = 0) -> list[Data]:
    cuts = range(size, x.shape[dim], size or 1) if isinstance(size, int) else np.cumsum(size)[:-1]
    return np.split(x, list(cuts), dim)


@movement(views=["chunk"], either=["unsafe_chunk"])
def chunk(x: Data, chunks: int, dim: int = 0) -> list[Data]:
    """All but the last have the same size, so there may be fewer than were asked for."""
    return split(x, -(-x.shape[dim] // chunks), dim) if x.shape[dim] else [x] * chunks


@movement(views=["tensor_split"])
def tensor_split(x: Data, where: Any, dim: int = 0) -> list[Data]:
    return np.array_split(x, where.data.tolist() if isinstance(where, Array) else where, dim)


movement(views=["hsplit"])(np.hsplit)
movement(views=["vsplit"])(np.vsplit)
movement(views=["dsplit"])(np.dsplit)
movement(views=["unbind"], copies=["unbind_copy"])(lambda x, dim=0: list(np.moveaxis(x, dim, 0)))
