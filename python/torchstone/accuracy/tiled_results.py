"""Judges every element of a large result that should repeat a small one along each dimension."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from torchstone.accuracy.compare import compare
from torchstone.accuracy.expected import Expected, Mismatch
from torchstone.core import dtypes
from torchstone.core.arrays import Array, decode
from torchstone.core.dtypes import Data
from torchstone.core.extent import GREATEST, total
from torchstone.core.layouts import Shape
from torchstone.core.tiling import fill
from torchstone.core.vocabulary import Symptom

#: Elements are looked at in pieces of so many.
_PIECE = 2**20
_BY_ELEMENT = ("values", "bound", "signed_zeros", "unspecified", "may_overflow")


class Piece(NamedTuple):
    """Some elements of a result, in a row."""

    #: For each dimension, their indices along it.
    places: tuple[Data, ...]
    got: Array
    want: Expected


def _taken(want: Expected, places: tuple[Data, ...]) -> Expected:
    fields: dict[str, Any] = {
        name: np.broadcast_to(value, want.shape)[places]
        for name in _BY_ELEMENT
        if isinstance(value := getattr(want, name), np.ndarray)
    }
    return replace(want, **fields, alternatives=tuple(_taken(x, places) for x in want.alternatives))


def _raw(bits: Data) -> Data:
    return bits.view(f"{'u' if bits.itemsize <= 8 else 'V'}{bits.itemsize}")


def pieces(bits: Data, want: Expected) -> Iterator[Piece]:
    """The elements that may be wrong: those that differ from the first period, or all if that is wrong."""

    def piece(places: tuple[Data, ...]) -> Piece:
        within = tuple(index % size for index, size in zip(places, want.shape, strict=True))
        return Piece(places, Array(decode(bits[places], want.dtype), want.dtype), _taken(want, within))

    if want.unspecified is True or not bits.size:
        return
    first = bits[tuple(map(slice, want.shape))]
    if compare(Array(decode(first, want.dtype), want.dtype), want):
        unlike = np.broadcast_to(True, bits.size)
    else:
        unlike = (_raw(bits) != _raw(fill(np.empty_like(bits), first))).ravel()
    for start in range(0, bits.size, _PIECE):
        if (found := np.flatnonzero(unlike[start : start + _PIECE])).size:
            yield piece(np.unravel_index(start + found, bits.shape))


def compare_tiled(bits: Data, got_dtype: torch.dtype, want: Expected) -> list[Mismatch]:
    """As `compare`, for the bytes of a result that has the shape `want.whole`."""
    whole: Shape = want.whole or want.shape
    if got_dtype != want.dtype:
        return [
            Mismatch(
                Symptom.DTYPE, f"got dtype {dtypes.name_of(got_dtype)}, expected {dtypes.name_of(want.dtype)}"
            )
        ]
    if bits.shape != whole:
        return [Mismatch(Symptom.SHAPE, f"got shape {list(bits.shape)}, expected {list(whole)}")]
    found: dict[Symptom, list[Mismatch]] = {}
    for piece in pieces(bits, want):
        for mismatch in compare(piece.got, piece.want, places=piece.places):
            found.setdefault(mismatch.symptom, []).append(mismatch)
    return [_joined(alike, bits.size) for alike in found.values()]


def _joined(alike: list[Mismatch], size: int) -> Mismatch:
    worst, extent = max(alike, key=lambda x: x.excess or GREATEST), total(x.extent for x in alike)
    return replace(
        worst, message=f"{worst.message}; {extent.elements} of {size} elements wrong", extent=extent
    )
