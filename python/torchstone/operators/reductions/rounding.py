"""Rounding errors of one kernel, and their running analysis for operators composed of several."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from torchstone.operators import Data, Expected, Values, bounds, dtypes, exact, numerics, to_float, within

# What a function inside a kernel may be off, in roundings of half an ULP. These cover CUDA's published
# errors: 2 ULP for exp and fast division, 1 for log and fast sqrt.
EXP, LOG, DIVIDE, SQRT = 4, 4, 4, 2


def store_error(dtype: torch.dtype) -> float:
    """The relative error of one rounding into `dtype` itself. In double precision the oracle adds its own."""
    return dtypes.format_of(dtype).eps / (1 if dtypes.real_of(dtype) == torch.float64 else 2)


def underflow(dtype: torch.dtype) -> float:
    """The absolute error of a result too small for the normal range of `dtype`."""
    form = dtypes.format_of(dtype)
    return form.tiny if numerics.declared.get().flush_to_zero else form.subnormal


def bounded(values: Values, error: Values, dtype: torch.dtype, source: str) -> Expected:
    """`within`, where an infinite error means that an intermediate result leaves its type's range."""
    return within(values, dtype, error, source).unspecified_where(np.isinf(error))


def root_error(square: Values, error: Values) -> Data:
    """How far the square root moves when its argument moves by `error`."""
    root = np.sqrt(square)
    return np.maximum(np.sqrt(square + error) - root, root - np.sqrt(np.maximum(square - error, 0)))


@dataclass(frozen=True, eq=False)
class Tracked:
    """A tensor on the device: its true values, and how far from them it may be.

    The error is infinite where a step overflows or divides by what may be zero. Integers wrap.
    """

    value: Data
    error: Data
    dtype: torch.dtype

    @staticmethod
    def of(values: Values, dtype: torch.dtype) -> "Tracked":
        """Values that `dtype` holds exactly."""
        return Tracked(np.asarray(values), np.broadcast_to(0.0, np.shape(values)), dtype)

    @staticmethod
    def rounded(value: Values, error: Values, dtype: torch.dtype) -> "Tracked":
        """The result of a kernel that is off by `error` before it rounds."""
        return _step(value, error, dtype, 0, lambda: np.isfinite(value) | np.isinf(error))

    def to(self, dtype: torch.dtype) -> "Tracked":
        if dtype == self.dtype:
            return self
        held = dtypes.convert(self.value, dtype)
        if not dtypes.is_inexact(dtype):
            return Tracked.of(held, dtype)
        value = self.value.astype(held.dtype)
        if self.error.any():
            return Tracked.rounded(value, self.error, dtype)
        wide = not dtypes.is_inexact(self.dtype) and np.abs(value) > 2.0**53
        gap = np.where(np.isfinite(value), np.abs(held - value), 0)
        return Tracked(value, np.where(held == value, wide * store_error(dtype) * np.abs(value), gap), dtype)

    def map(self, move: Callable[[Data], Data]) -> "Tracked":
        """After a function that only moves elements."""
        return Tracked(move(self.value), move(self.error), self.dtype)

    def __getitem__(self, index: Any) -> "Tracked":
        return self.map(lambda data: np.asarray(data[index]))

    def conj(self) -> "Tracked":
        return replace(self, value=self.value.conj())

    def masked(self, mask: Data) -> "Tracked":
        """Exactly 0 outside `mask`."""
        return self.map(lambda data: np.where(mask, data, 0))

    def clamp_min(self, floor: "Tracked | float") -> "Tracked":
        a, b = self._promoted(floor)
        error = np.where(a.value - a.error > b.value + b.error, a.error, np.maximum(a.error, b.error))
        return Tracked(np.maximum(a.value, b.value), error, a.dtype)

    def __add__(self, other: "Tracked | complex") -> "Tracked":
        a, b = self._promoted(other)
        return _combined(a.value + b.value, a.error + b.error, 0, a, b)

    def __sub__(self, other: "Tracked | complex") -> "Tracked":
        a, b = self._promoted(other)
        return _combined(a.value - b.value, a.error + b.error, 0, a, b)

    def __mul__(self, other: "Tracked | complex") -> "Tracked":
        a, b = self._promoted(other)
        error = a.error * (np.abs(b.value) + b.error) + b.error * np.abs(a.value)
        return _combined(a.value * b.value, error, 3 * a.dtype.is_complex, a, b)

    def __truediv__(self, other: "Tracked | complex") -> "Tracked":
        a, b = (x.to(to_float(x.dtype)) for x in self._promoted(other))
        value = a.value / b.value
        error = (a.error + np.abs(value) * b.error) / np.maximum(np.abs(b.value) - b.error, 0)
        return _combined(value, error, DIVIDE * (3 if a.dtype.is_complex else 1), a, b)

    def sqrt(self) -> "Tracked":
        roundings = SQRT * (4 if self.dtype.is_complex else 1)
        return _combined(np.sqrt(self.value), root_error(np.abs(self.value), self.error), roundings, self)

    def sum(self) -> "Tracked":
        """Over the last axis, in any order in the accumulation type."""
        if not dtypes.is_inexact(self.dtype):
            return Tracked.of(self.value.sum(-1, dtype=np.int64), torch.int64)
        carried = self.error.sum(-1)
        magnitude = np.abs(self.value).sum(-1) + carried
        step = 0.0 if carried.any() else bounds.quantum(self.value)
        error = carried + bounds.sum_error(magnitude, self.value.shape[-1], self.dtype, step=step)
        error = np.where(magnitude > dtypes.format_of(dtypes.compute_type(self.dtype)).max, np.inf, error)
        return _step(self.value.sum(-1), error, self.dtype, 0, self._lost_lines)

    def gram(self, other: "Tracked") -> "Tracked":
        """The inner product of each row with the conjugate of each row of `other`."""
        a, b = self._promoted(other)
        left, right = np.abs(a.value), np.abs(b.value)
        magnitude = (left + a.error) @ (right + b.error).T
        error = a.error @ (right + b.error).T + left @ b.error.T
        error = error + bounds.dot_error(magnitude, left.shape[-1], a.dtype)
        value = np.einsum("ik,jk->ij", a.value, b.value.conj())
        return _step(value, error, a.dtype, 0, lambda: a._lost_lines()[:, None] & b._lost_lines())

    def expected(self, source: str) -> Expected:
        if not dtypes.is_inexact(self.dtype):
            return exact(self.value, self.dtype)
        expected = Expected(np.asarray(self.value), self.dtype, self.error, f"{source}, rounded at each step")
        return expected.unspecified_where(np.isinf(self.error))

    def _lost_lines(self) -> Values:
        return np.isfinite(self.value).all(-1) | np.isinf(self.error).any(-1)

    def _promoted(self, other: "Tracked | complex") -> tuple["Tracked", "Tracked"]:
        """Both operands in their common dtype."""
        if isinstance(other, Tracked):
            dtype = torch.promote_types(self.dtype, other.dtype)
            return self.to(dtype), other.to(dtype)
        whole = isinstance(other, int)
        dtype = self.dtype if whole else to_float(self.dtype)
        return self.to(dtype), Tracked.of(other, torch.int64 if whole else torch.float64).to(dtype)


def joined(parts: Sequence[Tracked]) -> Tracked:
    """One after the other on the last axis."""
    value = np.concatenate([part.value for part in parts], -1)
    return Tracked(value, np.concatenate([part.error for part in parts], -1), parts[0].dtype)


def _combined(value: Data, error: Data, roundings: int, *operands: Tracked) -> Tracked:
    dtype = operands[0].dtype
    if not dtypes.is_inexact(dtype):
        return Tracked.of(value, dtype)

    def lost() -> Data:
        finite, unbounded = np.ones((), np.bool_), dtype.is_complex & np.isfinite(value)
        for x in operands:
            finite, unbounded = finite & np.isfinite(x.value), unbounded | np.isinf(x.error)
        return finite | unbounded

    return _step(value, error, dtype, roundings, lost)


def _step(
    value: Values, error: Values, dtype: torch.dtype, roundings: int, lost: Callable[[], Data]
) -> Tracked:
    """Add the errors of one kernel. Past the range, `lost` tells an overflow from an infinite operand."""
    size = np.abs(value) + error
    error = error + size * (store_error(dtype) + bounds.gamma(roundings, dtype)) + underflow(dtype)
    outside = ~(size <= dtypes.format_of(dtype).max)
    if outside.any():
        error = np.where(outside, np.where(lost(), np.inf, 0), error)
    return Tracked(np.asarray(value), np.asarray(error), dtype)
