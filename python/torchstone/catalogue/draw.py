"""Seeded operands.

Each draw has a stream of its own, named by the case, the kind of draw and the shape. So a new call in a
generator leaves the data of the others alone. Only exactly rounded arithmetic is used, which makes the
bytes the same on every machine.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numpy.random.bit_generator import ISeedSequence

from torchstone.core import dtypes, ids
from torchstone.core.arrays import Array, array
from torchstone.core.dtypes import Data

Size = int | Sequence[int]


def _shape(size: Size) -> tuple[int, ...]:
    return (size,) if isinstance(size, int) else tuple(map(int, size))


class _Expanded(ISeedSequence):
    """The state that PCG64 makes of a seed. That takes longer than most draws, and cases share many seeds."""

    def __init__(self, seed: int) -> None:
        self._state = np.random.SeedSequence(seed).generate_state(4, np.uint64)

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Data:
        assert (n_words, dtype) == (4, np.uint64)
        return self._state


_expanded: Any = lru_cache(maxsize=2**13)(_Expanded)


class Draw:
    def __init__(self, key: str) -> None:
        self.key = key
        self._uses: dict[tuple[object, ...], int] = {}

    def rng(self, *name: object) -> np.random.Generator:
        """A fresh stream, for data that the methods below cannot make."""
        self._uses[name] = use = self._uses.get(name, 0) + 1
        return np.random.Generator(np.random.PCG64(_expanded(ids.seed(self.key, *name, use))))

    def ordinary(self, size: Size, dtype: torch.dtype, low: float = -4, high: float = 4) -> Array:
        """Uniform between `low` and `high`, in both parts of a complex number and with every bit in use."""
        if not dtypes.is_inexact(dtype):
            return self.integers(size, dtype, math.ceil(low), math.floor(high))
        shape = _shape(size)
        parts = self.rng("ordinary", shape).random((2 if dtype.is_complex else 1, *shape))
        return self._from_parts(low + (high - low) * parts, dtype)

    def integers(self, size: Size, dtype: torch.dtype, low: int = -3, high: int = 3) -> Array:
        """Whole numbers from `low` to `high` inclusive, as far as the dtype holds them. Sums are exact."""
        shape = _shape(size)
        if not dtypes.is_inexact(dtype):
            least, most = dtypes.range_of(dtype)
            low, high = min(max(low, least), most), min(max(high, least), most)
        kind = np.uint64 if high >= 2**63 else np.int64
        count = 2 if dtype.is_complex else 1
        parts = self.rng("integers", shape).integers(low, high, (count, *shape), kind, endpoint=True)
        return self._from_parts(parts, dtype)

    def any_integers(self, size: Size, dtype: torch.dtype) -> Array:
        """Uniform over the whole range of an integer dtype."""
        return self.integers(size, dtype, *dtypes.range_of(dtype))

    def magnitudes(
        self, size: Size, dtype: torch.dtype, low: int, high: int, *, signed: bool = True
    ) -> Array:
        """Floating-point values from 2**low up to 2**high, with every exponent as likely as another."""
        shape = (2 if dtype.is_complex else 1, *_shape(size))
        rng = self.rng("magnitudes", shape, low, high)
        parts = np.ldexp(1 + rng.random(shape), rng.integers(low, high, shape, np.int32))
        parts = np.minimum(parts, dtypes.format_of(dtype).max)
        return self._from_parts(parts * (1 - 2 * rng.integers(0, 2, shape)) if signed else parts, dtype)

    def indices(self, size: Size, count: int, dtype: torch.dtype = torch.int64) -> Array:
        """Indices below `count`, with duplicates."""
        return self.integers(size, dtype, 0, max(count - 1, 0))

    def permutation(self, count: int, dtype: torch.dtype = torch.int64) -> Array:
        return array(np.argsort(self.rng("permutation", count).random(count), kind="stable"), dtype)

    def mask(self, size: Size, share: float = 0.5) -> Array:
        shape = _shape(size)
        return array(self.rng("mask", shape).random(shape) < share, torch.bool, broadcastable=True)

    def sprinkled(self, operand: Array, values: Sequence[complex], share: float = 0.05) -> Array:
        """`operand` with `values` in about `share` of its places, and in at least one for each."""
        data = operand.data.flatten()
        count = min(data.size, max(len(values), round(share * data.size)))
        places = self.permutation(data.size).data[:count]
        data[places] = np.resize(np.array(values, data.dtype), count)
        return operand.with_values(data.reshape(operand.shape))

    @staticmethod
    def _from_parts(parts: Data, dtype: torch.dtype) -> Array:
        values = dtypes.make_complex(parts[0], parts[1]) if dtype.is_complex else parts[0]
        return array(values, dtype, broadcastable=True)
