"""Running error analysis, for operators that PyTorch composes of kernels which each round their result."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from torchstone.operators import Data, Expected, Values, bounds, dtypes, exact, numerics, to_float, within

# What a function inside a kernel may be off, in roundings of half an ULP. These cover CUDA's published
# errors: 2 ULP for exp and fast division, 1 for log and fast sqrt, 3 for hypot and 4 for pow.
EXP, LOG, DIVIDE, SQRT, HYPOT, POW = 4, 4, 4, 2, 6, 8


def stored(dtype: torch.dtype) -> float:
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
class Estimate:
    """A tensor on the device: its true values, and how far from them it may be.

    The error is infinite where a step overflows or divides by what may be zero. Integers wrap.
    """

    value: Data
    error: Data
    dtype: torch.dtype

    @staticmethod
    def of(values: Values, dtype: torch.dtype) -> "Estimate":
        """Values that `dtype` holds exactly."""
        return Estimate(np.asarray(values), np.broadcast_to(0.0, np.shape(values)), dtype)

    @staticmethod
    def rounded(value: Values, error: Values, dtype: torch.dtype) -> "Estimate":
        """The result of a kernel that is off by `error` before it rounds."""
        return _step(value, error, dtype, 0, lambda: np.isfinite(value) | np.isinf(error))

    def to(self, dtype: torch.dtype) -> "Estimate":
        if dtype == self.dtype:
            return self
        held = dtypes.convert(self.value, dtype)
        if not dtypes.is_inexact(dtype):
            return Estimate.of(held, dtype)
        value = self.value.astype(held.dtype)
        if self.error.any():
            return Estimate.rounded(value, self.error, dtype)
        wide = not dtypes.is_inexact(self.dtype) and np.abs(value) > 2.0**53
        return Estimate(
            value, np.where(held == value, wide * stored(dtype) * np.abs(value), _gap(held, value)), dtype
        )

    def map(self, move: Callable[[Data], Data]) -> "Estimate":
        """After a function that only moves elements."""
        return Estimate(move(self.value), move(self.error), self.dtype)

    def __getitem__(self, index: Any) -> "Estimate":
        return self.map(lambda data: np.asarray(data[index]))

    def conj(self) -> "Estimate":
        return replace(self, value=self.value.conj())

    def only(self, mask: Data) -> "Estimate":
        """Exactly 0 outside `mask`."""
        return self.map(lambda data: np.where(mask, data, 0))

    def at_least(self, floor: "Estimate | float") -> "Estimate":
        a, b = self._with(floor)
        error = np.where(a.value - a.error > b.value + b.error, a.error, np.maximum(a.error, b.error))
        return Estimate(np.maximum(a.value, b.value), error, a.dtype)

    def __add__(self, other: "Estimate | complex") -> "Estimate":
        a, b = self._with(other)
        return _combined(a.value + b.value, a.error + b.error, 0, a, b)

    def __sub__(self, other: "Estimate | complex") -> "Estimate":
        a, b = self._with(other)
        return _combined(a.value - b.value, a.error + b.error, 0, a, b)

    def __mul__(self, other: "Estimate | complex") -> "Estimate":
        a, b = self._with(other)
        error = a.error * (np.abs(b.value) + b.error) + b.error * np.abs(a.value)
        return _combined(a.value * b.value, error, 3 * a.dtype.is_complex, a, b)

    def __truediv__(self, other: "Estimate | complex") -> "Estimate":
        a, b = (x.to(to_float(x.dtype)) for x in self._with(other))
        value = a.value / b.value
        error = (a.error + np.abs(value) * b.error) / np.maximum(np.abs(b.value) - b.error, 0)
        return _combined(value, error, DIVIDE * (3 if a.dtype.is_complex else 1), a, b)

    def sqrt(self) -> "Estimate":
        roundings = SQRT * (4 if self.dtype.is_complex else 1)
        return _combined(np.sqrt(self.value), root_error(np.abs(self.value), self.error), roundings, self)

    def sum(self) -> "Estimate":
        """Over the last axis, in any order in the accumulation type."""
        if not dtypes.is_inexact(self.dtype):
            return Estimate.of(self.value.sum(-1, dtype=np.int64), torch.int64)
        carried = self.error.sum(-1)
        magnitude = np.abs(self.value).sum(-1) + carried
        step = 0.0 if carried.any() else bounds.quantum(self.value)
        error = carried + bounds.sum_error(magnitude, self.value.shape[-1], self.dtype, step=step)
        error = np.where(magnitude > dtypes.format_of(dtypes.compute_type(self.dtype)).max, np.inf, error)
        return _step(self.value.sum(-1), error, self.dtype, 0, self._lost_lines)

    def gram(self, other: "Estimate") -> "Estimate":
        """The inner product of each row with the conjugate of each row of `other`."""
        a, b = self._with(other)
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

    def _with(self, other: "Estimate | complex") -> tuple["Estimate", "Estimate"]:
        """Both operands in their common dtype."""
        if isinstance(other, Estimate):
            dtype = torch.promote_types(self.dtype, other.dtype)
            return self.to(dtype), other.to(dtype)
        whole = isinstance(other, int)
        dtype = self.dtype if whole else to_float(self.dtype)
        return self.to(dtype), Estimate.of(other, torch.int64 if whole else torch.float64).to(dtype)


def joined(parts: Sequence[Estimate]) -> Estimate:
    """One after the other on the last axis."""
    value, error = (
        np.concatenate(data, -1) for data in zip(*((x.value, x.error) for x in parts), strict=True)
    )
    return Estimate(value, error, parts[0].dtype)


def _gap(held: Data, value: Data) -> Data:
    return np.where(np.isfinite(value), np.abs(held - value), 0)


def _combined(value: Data, error: Data, roundings: int, *operands: Estimate) -> Estimate:
    dtype = operands[0].dtype
    if not dtypes.is_inexact(dtype):
        return Estimate.of(value, dtype)

    def lost() -> Data:
        finite, unbounded = np.ones((), np.bool_), dtype.is_complex & np.isfinite(value)
        for x in operands:
            finite, unbounded = finite & np.isfinite(x.value), unbounded | np.isinf(x.error)
        return finite | unbounded

    return _step(value, error, dtype, roundings, lost)


def _step(
    value: Values, error: Values, dtype: torch.dtype, roundings: int, lost: Callable[[], Data]
) -> Estimate:
    """Add the errors of one kernel. Past the range, `lost` tells an overflow from an infinite operand."""
    size = np.abs(value) + error
    error = error + size * (stored(dtype) + bounds.gamma(roundings, dtype)) + underflow(dtype)
    wild = ~(size <= dtypes.format_of(dtype).max)
    if wild.any():
        error = np.where(wild, np.where(lost(), np.inf, 0), error)
    return Estimate(np.asarray(value), np.asarray(error), dtype)
