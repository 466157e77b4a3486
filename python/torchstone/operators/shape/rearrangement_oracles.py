"""Copies that reorder, repeat, mask or embed elements."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from torchstone.operators import Array, Data, Expected, dtypes, exact, oracle, precise, quantum, summed
from torchstone.operators.shape.moved_results import as_shape, moved, movement
from torchstone.operators.shape.view_oracles import diagonal, sliced

movement(copies=["flip"])(lambda x, dims: np.flip(x, tuple(dims)) if x.ndim else x)
movement(copies=["fliplr"])(np.fliplr)
movement(copies=["flipud"])(np.flipud)
movement(copies=["rot90"])(lambda x, k=1, dims=(0, 1): np.rot90(x, k, dims))
movement(copies=["repeat", "tile"])(lambda x, dims: np.tile(x, dims))


@movement(copies=["roll"])
def roll(x: Data, shifts: Any, dims: Any = ()) -> Data:
    """Without dimensions, the flattened tensor rolls."""
    if not as_shape([dims]):
        return np.roll(x.ravel(), shifts).reshape(x.shape)
    return np.roll(x, shifts, dims)


def _triangle(keeps: np.ufunc, x: Data, diagonal: int = 0) -> Data:
    above = np.arange(x.shape[-1]) - np.arange(x.shape[-2])[:, None]
    return np.where(keeps(above, diagonal), x, np.zeros((), x.dtype))


movement(copies=["tril"])(partial(_triangle, np.less_equal))
movement(copies=["triu"])(partial(_triangle, np.greater_equal))


@movement(copies=["diag_embed"])
def diag_embed(x: Data, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Data:
    side, places = x.shape[-1] + abs(offset), np.arange(x.shape[-1])
    result = np.zeros((*x.shape[:-1], side, side), x.dtype)
    result[..., places + max(-offset, 0), places + max(offset, 0)] = x
    return np.moveaxis(result, (-2, -1), (dim1, dim2))


movement(copies=["diagflat"])(lambda x, offset=0: diag_embed(x.ravel(), offset))
movement(copies=["diag"])(lambda x, diagonal=0: np.diag(x, diagonal))


def _scattered(view: Callable[..., Data], x: Data, src: Array, *args: Any, **kwargs: Any) -> Data:
    """`x`, with `src` in the places that `view` selects."""
    result = x.flatten()
    result[view(np.arange(x.size).reshape(x.shape), *args, **kwargs)] = src.data
    return result.reshape(x.shape)


movement(copies=["select_scatter"])(partial(_scattered, lambda x, dim, index: x.take(index, dim)))
movement(copies=["slice_scatter"])(partial(_scattered, sliced))
movement(copies=["diagonal_scatter"])(partial(_scattered, diagonal))


@movement(copies=["nn.functional.pixel_shuffle"])
def pixel_shuffle(x: Data, upscale_factor: int) -> Data:
    (*batch, channels, height, width), factor = x.shape, upscale_factor
    cells = x.reshape(*batch, channels // factor**2, factor, factor, height, width)
    spread = np.moveaxis(cells, (-4, -3), (-3, -1))
    return spread.reshape(*batch, channels // factor**2, height * factor, width * factor)


@movement(copies=["nn.functional.pixel_unshuffle"])
def pixel_unshuffle(x: Data, downscale_factor: int) -> Data:
    (*batch, channels, height, width), factor = x.shape, downscale_factor
    cells = x.reshape(*batch, channels, height // factor, factor, width // factor, factor)
    gathered = np.moveaxis(cells, (-3, -1), (-4, -3))
    return gathered.reshape(*batch, channels * factor**2, height // factor, width // factor)


@oracle("nn.functional.channel_shuffle")
def channel_shuffle(x: Array, groups: int) -> Expected:
    """Where no channel moves, the operand's own memory may serve."""
    order = np.arange(x.shape[1]).reshape(groups, -1).T.ravel()
    result = moved(x.data[:, order], x.dtype)
    return result.maybe_viewing() if groups in (1, x.shape[1]) or not x.size else result


@oracle("sum_to_size")
def sum_to_size(x: Array, *size: Any) -> Expected:
    """One `sum`, which takes integers to int64; the operand itself if it has the size, unless 0-dim."""
    shape: Sequence[int] = as_shape(size)
    if shape and shape == x.shape:
        return moved(x.data, x.dtype).maybe_viewing()
    padded = (1,) * (x.ndim - len(shape)) + tuple(shape)
    dims = tuple(dim for dim, length in enumerate(padded) if length == 1)
    if not dtypes.is_inexact(x.dtype):
        return exact(x.data.sum(dims, np.int64).reshape(shape), torch.int64)
    terms = precise(x.data, x.dtype)
    total, magnitude = (data.sum(dims).reshape(shape) for data in (terms, np.abs(terms)))
    expected = summed(total, magnitude, x.size // max(total.size, 1), x.dtype, step=quantum(x.data))
    if dtypes.host_is_wider(x.dtype):
        return expected
    return expected.unspecified_where(np.isinf(magnitude) & np.isfinite(terms).all(dims).reshape(shape))
