"""Operators that join several tensors into one."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
import torch

from torchstone.operators import Array, Data, Expected, leaves, oracle
from torchstone.operators.shape.cast_oracles import values_in
from torchstone.operators.shape.moved_results import moved, movement


def _joined(join: Callable[..., Data], tensors: Sequence[Array], *args: Any, **kwargs: Any) -> Expected:
    """Every operand takes part in promotion, whatever its shape, and is cast as `to` would."""
    dtype = reduce(torch.promote_types, (x.dtype for x in tensors))
    parts = [values_in(x, dtype) for x in tensors]
    result = moved(join([part.values for part in parts], *args, **kwargs), dtype)
    if not any(part.alternatives for part in parts):
        return result
    others = [(part, *part.alternatives)[-1].values for part in parts]
    return result.or_else(moved(join(others, *args, **kwargs), dtype))


def _cat(parts: Sequence[Data], dim: int = 0) -> Data:
    """A tensor of shape (0,) goes with any other."""
    kept = [part for part in parts if part.shape != (0,)]
    return np.concatenate(kept, dim) if kept else parts[0]


def _block_diag(parts: Sequence[Data]) -> Data:
    blocks = [np.atleast_2d(part) for part in parts]
    result = np.zeros(np.sum([block.shape for block in blocks], axis=0), parts[0].dtype)
    row = column = 0
    for block in blocks:
        result[row : row + block.shape[0], column : column + block.shape[1]] = block
        row, column = row + block.shape[0], column + block.shape[1]
    return result


def _chunk_cat(parts: Sequence[Data], dim: int, num_chunks: int) -> Data:
    """Each part is padded with zeros to a whole number of chunks, and chunk k of all parts forms row k."""
    dim %= parts[0].ndim
    rows = []
    for part in parts:
        padding = [(0, -size % num_chunks if axis == dim else 0) for axis, size in enumerate(part.shape)]
        rows.append(np.pad(part, padding).reshape(*part.shape[:dim], num_chunks, -1))
    return np.concatenate(rows, -1)


oracle("cat")(partial(_joined, _cat))
oracle("stack")(partial(_joined, lambda parts, dim=0: np.stack(parts, dim)))
oracle("_chunk_cat")(partial(_joined, _chunk_cat))
for _name in ("hstack", "vstack", "dstack", "column_stack"):
    oracle(_name)(partial(_joined, getattr(np, _name)))


@oracle("block_diag")
def block_diag(*tensors: Array) -> Expected:
    return _joined(_block_diag, tensors)


@oracle("meshgrid")
def meshgrid(*tensors: Any, indexing: Any = "ij") -> list[Expected]:
    operands = list(leaves(tensors))
    grids = np.meshgrid(*(x.data for x in operands), indexing=indexing, copy=False)
    return [moved(grid, operands[0].dtype).maybe_viewing() for grid in grids]


@oracle("cartesian_prod")
def cartesian_prod(*tensors: Array) -> Expected:
    if len(tensors) == 1:
        return moved(tensors[0].data, tensors[0].dtype).maybe_viewing()
    return moved(np.stack([grid.values.ravel() for grid in meshgrid(*tensors)], 1), tensors[0].dtype)


@movement(copies=["combinations"])
def combinations(x: Data, r: int = 2, with_replacement: bool = False) -> Data:
    if not r:
        return x[:0]
    choose = itertools.combinations_with_replacement if with_replacement else itertools.combinations
    return x[np.fromiter(itertools.chain.from_iterable(choose(range(x.size), r)), np.intp).reshape(-1, r)]
