"""Conversions between offsets of rows and coordinates or padding. All are exact."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from torchstone.operators import Array, Data, Expected, exact, oracle
from torchstone.operators.given_outputs import written_to


def _indices(values: Data, out_int32: bool, out: Array | None) -> Any:
    return written_to(out, exact(values, torch.int32 if out_int32 else torch.int64))


@oracle("aten._convert_indices_from_coo_to_csr", "aten._convert_indices_from_coo_to_csr.out")
def compress(rows: Array, size: int, *, out_int32: bool, out: Array | None = None) -> Any:
    return _indices(np.append(0, np.cumsum(np.bincount(rows.data, minlength=size))), out_int32, out)


@oracle("aten._convert_indices_from_csr_to_coo", "aten._convert_indices_from_csr_to_coo.out")
def expand(
    offsets: Array, columns: Array, *, out_int32: bool, transpose: bool, out: Array | None = None
) -> Any:
    """The coordinates in the batch come first."""
    counts = np.diff(offsets.data)
    *batch, rows = (np.repeat(x.ravel(), counts.ravel()) for x in np.indices(counts.shape))
    pair = [rows, columns.data.ravel()]
    return _indices(np.stack([*batch, *(pair[::-1] if transpose else pair)]), out_int32, out)


def _is_filled(offsets: Array, room: int) -> Data:
    return np.asarray(np.arange(room) < np.diff(offsets.data)[:, None])


@oracle("aten._jagged_to_padded_dense_forward")
def pad(values: Array, offsets: Sequence[Array], rooms: Sequence[int], padding: float) -> Expected:
    """A sequence that is too long loses its end."""
    is_filled = _is_filled(offsets[0], rooms[0])
    dense = np.full((*is_filled.shape, values.shape[1]), padding, values.data.dtype)
    dense[is_filled] = values.data[(offsets[0].data[:-1, None] + np.arange(rooms[0]))[is_filled]]
    return exact(dense, values.dtype)


@oracle("aten._padded_dense_to_jagged_forward")
def unpad(dense: Array, offsets: Sequence[Array], total: int | None) -> Expected:
    return exact(dense.data[_is_filled(offsets[0], dense.shape[1])], dense.dtype)
