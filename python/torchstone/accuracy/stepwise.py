"""Running error analysis: a formula is evaluated once, and each step adds what a device may lose in it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from torchstone.accuracy.bounds import quantum, roundoff, sum_error
from torchstone.accuracy.budgets import budgets
from torchstone.accuracy.expected import Expected, within
from torchstone.core import dtypes, numerics
from torchstone.core.dtypes import Data, Values

Axes = int | tuple[int, ...] | None

#: OpenCL's limits in units in the last place, which CUDA's are within.
_EXP_ULPS = _LOG_ULPS = _SQRT_ULPS = 3
_LOG1P_ULPS = 2
#: A complex product is within √5 roundoffs of its modulus: one rounding, and this much more.
_COMPLEX_PRODUCT_ULPS = 1


@dataclass(frozen=True, eq=False)
class Step:
    """An intermediate result that a device holds in `dtype`, at most `error` from the true `value`."""

    value: Data
    dtype: torch.dtype
    error: Values = 0.0
    #: An earlier step may have overflowed or divided by zero, so nothing is known here.
    lost: Values = False
    #: This step may overflow, which loses the steps that use it.
    overflows: Values = False

    __array_ufunc__ = None  # so that `ndarray * step` comes here

    @staticmethod
    def of(values: Values, dtype: torch.dtype) -> "Step":
        """Values that the device has exactly."""
        data = np.asarray(values)
        wide = np.longdouble if dtypes.real_of(dtype) == torch.float64 else np.float64
        return Step(data.astype(np.result_type(data, wide), copy=False), dtype)

    def constant(self, number: Any) -> "Step":
        """A number, which the device may round to `dtype` first."""
        if isinstance(number, Step):
            return number
        exact = Step.of(number, self.dtype)
        held = dtypes.convert(number, self.dtype)
        in_range = np.isfinite(held)
        return replace(
            exact,
            error=np.where(in_range, np.abs(held - exact.value), 0.0),
            lost=np.isfinite(exact.value) & ~in_range,
        )

    @property
    def unknown(self) -> Values:
        return self.lost | self.overflows

    @property
    def underflow(self) -> float:
        form = dtypes.format_of(self.dtype)
        return form.tiny if numerics.declared.get().flush_to_zero else form.subnormal

    @property
    def may_be_zero(self) -> Values:
        return (self.error > 0) & (np.abs(self.value) <= self.error)

    def rounded(self, value: Data, error: Values, lost: Values, ulps: float = 0.0) -> "Step":
        """The next step: computed to within `ulps` in at least single precision, and rounded to `dtype`."""
        value = np.asarray(value)
        if not ulps and not np.any(error) and _is_round(value, self.dtype):
            return Step(value, self.dtype, 0.0, lost)
        form, finite = dtypes.format_of(self.dtype), np.isfinite(value)
        error = np.fmax(error, 0)  # 0·inf, beside an operand that is exactly infinite
        size = np.abs(value) + error
        error = error + size * (form.eps / 2 + 2 * ulps * roundoff(self.dtype))
        error = np.where(finite & (size > 0), error + self.underflow * (1 + ulps), 0.0)
        return Step(value, self.dtype, error, lost, finite & (np.abs(value) + error > form.max))

    def plus_error(self, error: Values) -> "Step":
        """For what another way to the same value may lose besides."""
        return replace(self, error=self.error + np.where(np.isfinite(self.value), np.fmax(error, 0), 0.0))

    def to(self, dtype: torch.dtype) -> "Step":
        """Later steps round to `dtype`, and this one does if that is narrower."""
        moved = Step(self.value, dtype, self.error, self.unknown)
        narrower = dtypes.real_of(dtype).itemsize < dtypes.real_of(self.dtype).itemsize
        return moved.rounded(self.value, self.error, self.unknown) if narrower else moved

    def widened(self) -> "Step":
        return self.to(dtypes.compute_type(self.dtype))

    def moved(self, move: Callable[[Data], Data]) -> "Step":
        """The same elements, indexed, reshaped or broadcast."""
        fields = (self.error, self.lost, self.overflows)
        others = (move(np.broadcast_to(x, self.value.shape)) if np.ndim(x) else x for x in fields)
        return Step(np.asarray(move(self.value)), self.dtype, *others)

    def where(self, mask: Values, other: Any) -> "Step":
        """This step where `mask` is set, and `other` elsewhere."""
        other = self.constant(other)
        pairs = ((self.error, other.error), (self.lost, other.lost), (self.overflows, other.overflows))
        value = np.where(mask, self.value, other.value)
        return Step(value, self.dtype, *(np.where(mask, *pair) for pair in pairs))

    def __neg__(self) -> "Step":
        return replace(self, value=np.asarray(-self.value))

    def __abs__(self) -> "Step":
        if not self.dtype.is_complex:
            return replace(self, value=np.asarray(np.abs(self.value)))
        real = Step(self.value.real, dtypes.real_of(self.dtype))
        return real.rounded(np.abs(self.value), self.error, self.unknown, budgets()["hypot"].single)

    def __add__(self, other: Any) -> "Step":
        other = self.constant(other)
        return self.rounded(self.value + other.value, self.error + other.error, self.unknown | other.unknown)

    def __sub__(self, other: Any) -> "Step":
        return self + -self.constant(other)

    def __rsub__(self, other: Any) -> "Step":
        return -self + other

    def __mul__(self, other: Any) -> "Step":
        other = self.constant(other)
        error: Values = 0.0
        lost = self.unknown | other.unknown
        for x, y in ((self, other), (other, self)):
            if np.any(x.error):
                error = error + x.error * (np.abs(y.value) + y.error / 2)
                lost = lost | (x.may_be_zero & np.isinf(y.value))
        ulps = _COMPLEX_PRODUCT_ULPS if self.dtype.is_complex else 0
        return self.rounded(self.value * other.value, error, lost, ulps)

    __radd__, __rmul__ = __add__, __mul__

    def __truediv__(self, other: Any) -> "Step":
        """A complex quotient scales by the divisor's larger part, which fails at the ends of the range."""
        other = self.constant(other)
        value, size = self.value / other.value, np.abs(other.value)
        error = (self.error + np.abs(value) * other.error) / (size - other.error)
        lost = self.unknown | other.unknown | other.may_be_zero | (self.may_be_zero & (size == 0))
        row = budgets()["div"]
        if not self.dtype.is_complex:
            return self.rounded(value, error, lost, row.single)
        form = dtypes.format_of(dtypes.compute_type(self.dtype))
        huge = (size > form.max / 8) | (np.isfinite(self.value) & (np.abs(self.value) > form.max / 8))
        lost = lost | huge | ((size > 0) & (size < form.tiny))
        return self.rounded(value, error + 2 * self.underflow / size, lost, row.ulps(torch.complex64) / 2)

    def through(self, function: Callable[[Data], Data], ulps: float) -> "Step":
        """A monotonic function from the device's library."""
        value = function(self.value)
        if not np.any(self.error):
            return self.rounded(value, 0.0, self.unknown, ulps)
        below, above = (np.abs(function(self.value + x) - value) for x in (-self.error, self.error))
        error = np.maximum(below, above)
        outside = (self.error > 0) & np.where(np.isfinite(value), ~np.isfinite(error), self.may_be_zero)
        return self.rounded(value, error, self.unknown | outside, ulps)

    def exp(self) -> "Step":
        step = self.through(np.exp, _EXP_ULPS)
        # Past the oracle's own range too, it has overflowed, and is not exactly infinite.
        return replace(step, overflows=step.overflows | (np.isfinite(self.value) & np.isinf(step.value)))

    def log(self) -> "Step":
        return self.through(np.log, _LOG_ULPS)

    def log1p(self) -> "Step":
        return self.through(np.log1p, _LOG1P_ULPS)

    def sqrt(self) -> "Step":
        """Of a value that the device also knows not to be negative."""
        return self.through(lambda x: np.sqrt(np.maximum(x, 0)), _SQRT_ULPS)

    def power(self, exponent: float) -> "Step":
        """Of a value that the device also knows not to be negative. The exponent may be rounded."""
        step = self.through(lambda x: np.maximum(x, 0) ** exponent, budgets()["pow"].single)
        return step.plus_error(2 * roundoff(self.dtype) * np.abs(step.value * np.log(step.value)))

    def at_least(self, other: Any) -> "Step":
        """The maximum, which is exact where one side surely wins."""
        other = self.constant(other)
        value = np.asarray(np.maximum(self.value, other.value))
        error = np.fmax(self.error - (value - self.value), other.error - (value - other.value))
        return Step(value, self.dtype, np.fmax(error, 0), self.unknown | other.unknown)

    def sum(self, axis: Axes = None, *, keepdims: bool = False) -> "Step":
        """In any order, accumulated in at least single precision and rounded once."""

        def total(x: Values) -> Data:
            return np.asarray(np.broadcast_to(x, self.value.shape).sum(axis, keepdims=keepdims))

        value, carried = total(self.value), total(self.error)
        magnitude = total(np.where(np.isfinite(self.value), np.abs(self.value), 0)) + carried
        step = 0.0 if np.any(carried) else quantum(self.value)
        error = carried + sum_error(magnitude, self.value.size // max(value.size, 1), self.dtype, step=step)
        too_large = magnitude > dtypes.format_of(dtypes.compute_type(self.dtype)).max
        return self.rounded(value, error, (total(self.unknown) > 0) | too_large)

    def mean(self) -> "Step":
        return (self.widened().sum() / self.value.size).to(self.dtype)

    def expected(self, source: str, dtype: torch.dtype | None = None) -> Expected:
        """This step as a result, after one more rounding if `dtype` is another."""
        if dtype in (None, self.dtype):
            expected = Expected(self.value, self.dtype, self.error, source)
        else:
            expected = within(self.value, dtype, self.error, source)
        if self.dtype.is_complex:  # a product of parts may overflow where the parts of the result do not
            expected = expected.overflowing_where(self.overflows)
        return expected.unspecified_where(self.lost)


def _is_round(value: Data, dtype: torch.dtype) -> bool:
    """Whether all are such small multiples of a power of two that no formula rounds on the way to them."""
    step = quantum(value)
    return step > 0 and bool(np.all(np.abs(value) <= step * 2.0 ** dtypes.format_of(dtype).digits))
