"""Running error analysis: a formula is evaluated once, and each step adds what a device may lose in it."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
import torch

from torchstone.accuracy import bounds
from torchstone.accuracy.budgets import budgets
from torchstone.accuracy.expected import Expected, exact, within
from torchstone.core import dtypes
from torchstone.core.dtypes import Data, Values
from torchstone.core.immutable import altered, immutable
from torchstone.core.promotion import to_float

Axes = int | tuple[int, ...] | None

#: A complex product is within √5 roundoffs of its modulus: one rounding, and so many more.
_COMPLEX_PRODUCT = 2


@immutable
class Step:
    """An intermediate result that a device holds in `dtype`, at most `error` from the true `value`.

    Operands are promoted as PyTorch's are, and integers wrap.
    """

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
        if not dtypes.is_inexact(dtype):
            return Step(dtypes.convert(data, dtype), dtype)
        wide = dtypes.widest_float() if dtypes.real_of(dtype) == torch.float64 else np.float64
        return Step(data.astype(np.result_type(data, wide), copy=False), dtype)

    @staticmethod
    def converted(values: Values, dtype: torch.dtype) -> "Step":
        """Values that the device may round to `dtype` first."""
        true = Step.of(values, dtype)
        if not dtypes.is_inexact(dtype):
            return true
        held = dtypes.convert(values, dtype)
        in_range = np.isfinite(held)
        error = np.where(in_range, np.abs(held - true.value), 0.0)
        return altered(true, error=error, lost=np.isfinite(true.value) & ~in_range)

    @staticmethod
    def stored(values: Values, error: Values, dtype: torch.dtype) -> "Step":
        """The result of a kernel that is off by `error` before it rounds. Without a bound it is lost."""
        true = Step.of(values, dtype)
        lost = np.isinf(error) | (np.isnan(error) & np.isfinite(true.value))
        return true.rounded(true.value, np.where(lost, 0.0, error), lost)

    @staticmethod
    def joined(parts: Sequence["Step"]) -> "Step":
        """One after the other on the last axis."""
        rows = (np.broadcast_arrays(x.value, x.error, x.lost, x.overflows) for x in parts)
        value, *others = (np.concatenate(field, -1) for field in zip(*rows, strict=True))
        return Step(value, parts[0].dtype, *others)

    def constant(self, number: Any) -> "Step":
        """A number, which the device may round to `dtype` first."""
        return number if isinstance(number, Step) else Step.converted(number, self.dtype)

    def _promoted(self, other: Any, *, inexact: bool = False) -> tuple["Step", "Step"]:
        """Both operands in their common dtype."""
        if isinstance(other, Step):
            dtype = torch.promote_types(self.dtype, other.dtype)
        else:
            dtype, inexact = self.dtype, inexact or isinstance(other, float)
        first = self.to(to_float(dtype) if inexact else dtype)
        return first, first.constant(other).to(first.dtype)

    @property
    def unknown(self) -> Values:
        return self.lost | self.overflows

    @property
    def may_be_zero(self) -> Values:
        return (self.error > 0) & (np.abs(self.value) <= self.error)

    def rounded(self, value: Data, error: Values, lost: Values, roundings: int = 0) -> "Step":
        """The next step: after so many roundings in at least single precision, one to `dtype`."""
        value = np.asarray(value)
        if not dtypes.is_inexact(self.dtype):
            return Step.of(value, self.dtype)
        if not roundings and not _any(error) and _is_round(value, self.dtype):
            return Step(value, self.dtype, 0.0, lost)
        return self._inexact(value, error, lost, roundings=roundings)

    def _inexact(
        self, value: Data, error: Values, lost: Values, *operands: "Step", roundings: int = 0, ulps: float = 0
    ) -> "Step":
        """Adds the step's own error. A budget of `ulps` includes a rounding to the compute type."""
        value, form, inner = np.asarray(value), dtypes.format_of(self.dtype), dtypes.compute_type(self.dtype)
        error = np.fmax(error, 0)  # 0·inf, beside an operand that is exactly infinite
        size, finite = np.abs(value) + error, np.isfinite(value)
        if not ulps:
            own = size * (form.eps / 2 + roundings * bounds.roundoff(self.dtype))
        else:
            own = ulps * dtypes.ulp(size, inner)
            if inner != self.dtype:
                own = own + (size + own) * (form.eps / 2)
        own = own + bounds.store_underflow(self.dtype) * (1 + roundings / 2)
        own = bounds.with_oracle_error(own, self.dtype)
        errs = finite & (size > 0)
        overflows = finite & ((size + own if ulps or roundings else size) > form.max)
        if operands and not dtypes.host_is_wider(self.dtype):
            # The oracle's own 0 or infinity need not be exact. Its overflow is the device's result too,
            # unless the operands may differ or one part of a complex number has spoiled the other.
            ordinary = reduce(np.logical_and, (np.isfinite(x.value) & (x.value != 0) for x in operands))
            past = ordinary & (~finite if self.dtype.is_complex else np.isinf(value))
            doubtful = reduce(np.logical_or, (x.error > 0 for x in operands), self.dtype.is_complex)
            errs, overflows, lost = errs | (ordinary & finite), overflows | past, lost | (past & doubtful)
        return Step(value, self.dtype, np.where(errs, error + own, 0.0), lost, overflows)

    def _result(self, other: "Step", value: Data, error: Values, lost: Values, roundings: int = 0) -> "Step":
        """Of a sum or a product with `other`."""
        lost = lost | self.unknown | other.unknown
        # Without a wider type, a value may be round only because the oracle has rounded it, as in 0.1 · 10.
        if dtypes.host_is_wider(self.dtype) or all(_is_round(x.value, self.dtype) for x in (self, other)):
            return self.rounded(value, error, lost, roundings)
        return self._inexact(value, error, lost, self, other, roundings=roundings)

    def plus_error(self, error: Values) -> "Step":
        """For what another way to the same value may lose besides."""
        return altered(self, error=self.error + np.where(np.isfinite(self.value), np.fmax(error, 0), 0.0))

    def to(self, dtype: torch.dtype) -> "Step":
        """Later steps round to `dtype`, and this one does if that is narrower."""
        if dtype == self.dtype:
            return self
        if not dtypes.is_inexact(self.dtype):
            return Step.converted(self.value, dtype)
        moved = Step(self.value, dtype, self.error, self.unknown)
        # Each of float16 and bfloat16 is narrower than the other, in range or in digits.
        old, new = dtypes.format_of(self.dtype), dtypes.format_of(dtype)
        narrower = new.eps > old.eps or new.max < old.max
        return moved.rounded(self.value, self.error, self.unknown) if narrower else moved

    def widened(self) -> "Step":
        return self.to(dtypes.compute_type(self.dtype))

    def moved(self, move: Callable[[Data], Data]) -> "Step":
        """The same elements, indexed, reshaped or broadcast."""
        fields = (self.error, self.lost, self.overflows)
        others = (move(np.broadcast_to(x, self.value.shape)) if np.ndim(x) else x for x in fields)
        return Step(np.asarray(move(self.value)), self.dtype, *others)

    def __getitem__(self, index: Any) -> "Step":
        return self.moved(lambda data: data[index])

    def _with_value(self, value: Data) -> "Step":
        return Step(value, self.dtype, self.error, self.lost, self.overflows)

    def conj(self) -> "Step":
        return self._with_value(self.value.conj())

    def where(self, mask: Values, other: Any) -> "Step":
        """This step where `mask` is set, and `other` elsewhere."""
        other = self.constant(other)
        pairs = ((self.error, other.error), (self.lost, other.lost), (self.overflows, other.overflows))
        value = np.where(mask, self.value, other.value)
        return Step(value, self.dtype, *(np.where(mask, *pair) for pair in pairs))

    def __neg__(self) -> "Step":
        return self._with_value(np.asarray(-self.value))

    def __abs__(self) -> "Step":
        if not self.dtype.is_complex:
            return self._with_value(np.asarray(np.abs(self.value)))
        real = Step(self.value.real, dtypes.real_of(self.dtype))
        return real._inexact(
            np.abs(self.value), self.error, self.unknown, ulps=bounds.function_ulps("abs", real.dtype)
        )

    def __add__(self, other: Any) -> "Step":
        a, b = self._promoted(other)
        return a._result(b, a.value + b.value, a.error + b.error, False)

    def __sub__(self, other: Any) -> "Step":
        a, b = self._promoted(other)
        return a._result(b, a.value - b.value, a.error + b.error, False)

    def __rsub__(self, other: Any) -> "Step":
        return -self + other

    def __mul__(self, other: Any) -> "Step":
        a, b = self._promoted(other)
        error: Values = 0.0
        lost: Values = False
        for x, y in ((a, b), (b, a)):
            if _any(x.error):
                error = error + x.error * (np.abs(y.value) + y.error / 2)
                lost = lost | (x.may_be_zero & np.isinf(y.value))
        return a._result(b, a.value * b.value, error, lost, _COMPLEX_PRODUCT if a.dtype.is_complex else 0)

    __radd__, __rmul__ = __add__, __mul__

    def __truediv__(self, other: Any) -> "Step":
        """A complex quotient scales by the divisor's larger part, which fails at the ends of the range."""
        a, b = self._promoted(other, inexact=True)
        value, size = a.value / b.value, np.abs(b.value)
        error = (a.error + np.abs(value) * b.error) / (size - b.error)
        lost = a.unknown | b.unknown | b.may_be_zero | (a.may_be_zero & (size == 0))
        if not a.dtype.is_complex:
            return a._inexact(value, error, lost, a, b, ulps=bounds.function_ulps("div", a.dtype))
        form = dtypes.format_of(dtypes.compute_type(a.dtype))
        lost = lost | ((size > 0) & (size < form.tiny))
        if self.constant(other).dtype.is_complex:
            lost = lost | (size > form.max / 8) | (np.isfinite(a.value) & (np.abs(a.value) > form.max / 8))
        error = error + bounds.with_oracle_error(2 * bounds.store_underflow(a.dtype), a.dtype) / size
        return a._inexact(value, error, lost, a, b, roundings=budgets()["div"].complex_roundings)

    def through(self, function: Callable[[Data], Data], ulps: float) -> "Step":
        """A monotonic function from the device's library, with this budget in the compute type."""
        value = function(self.value)
        if not _any(self.error):
            return self._inexact(value, 0.0, self.unknown, self, ulps=ulps)
        reach = self.error
        if not dtypes.host_is_wider(self.dtype):  # the ends of the interval round, perhaps inwards
            reach = reach + (reach > 0) * dtypes.ulp(self.value, self.dtype)
        below, above = (np.abs(function(self.value + x) - value) for x in (-reach, reach))
        error = np.maximum(below, above)
        outside = (self.error > 0) & np.where(np.isfinite(value), ~np.isfinite(error), self.may_be_zero)
        return self._inexact(value, error, self.unknown | outside, self, ulps=ulps)

    def _function(self, row: str, function: Callable[[Data], Data]) -> "Step":
        return self.through(function, bounds.function_ulps(row, self.dtype))

    def exp(self) -> "Step":
        step = self._function("exp", np.exp)
        # Past the oracle's own range too, it has overflowed, and is not exactly infinite.
        return altered(step, overflows=step.overflows | (np.isfinite(self.value) & np.isinf(step.value)))

    def log(self) -> "Step":
        return self._function("log", np.log)

    def log1p(self) -> "Step":
        return self._function("log1p", np.log1p)

    def sqrt(self) -> "Step":
        """Of a value that the device also knows not to be negative, though its dtype may be complex."""
        if not self.dtype.is_complex:
            return self._function("sqrt", lambda x: np.sqrt(np.maximum(x, 0)))
        error = bounds.root_error(np.abs(self.value), self.error)
        ulps = bounds.function_ulps("sqrt", self.dtype)
        return self._inexact(np.sqrt(self.value), error, self.unknown, ulps=ulps)

    def power(self, exponent: float) -> "Step":
        """Of a value that the device also knows not to be negative. The exponent may be rounded."""
        step = self._function("pow", lambda x: np.maximum(x, 0) ** exponent)
        return step.plus_error(bounds.spacing(self.dtype) * np.abs(step.value * np.log(step.value)))

    def at_least(self, other: Any) -> "Step":
        """The maximum, which is exact where one side surely wins."""
        other = self.constant(other)
        value = np.asarray(np.maximum(self.value, other.value))
        error = np.fmax(self.error - (value - self.value), other.error - (value - other.value))
        return Step(value, self.dtype, np.fmax(error, 0), self.unknown | other.unknown)

    def sum(self, axis: Axes = None, *, keepdims: bool = False) -> "Step":
        """In any order, accumulated in at least single precision and rounded once."""
        if not dtypes.is_inexact(self.dtype):
            return Step.of(self.value.sum(axis, np.int64, keepdims=keepdims), torch.int64)

        def total(x: Values) -> Data:
            return np.asarray(np.broadcast_to(x, self.value.shape).sum(axis, keepdims=keepdims))

        value, carried = total(self.value), total(self.error)
        magnitude = total(np.where(np.isfinite(self.value), np.abs(self.value), 0)) + carried
        step = 0.0 if np.any(carried) else bounds.quantum(self.value)
        count = self.value.size // max(value.size, 1)
        error = carried + bounds.sum_error(magnitude, count, self.dtype, step=step)
        too_large = magnitude > bounds.largest(self.dtype)
        if np.any(too_large):  # a NaN, or both infinities, give NaN whatever overflows
            too_large = too_large & ~np.isnan(total(np.where(np.isfinite(self.value), 0, self.value)))
        return self.rounded(value, error, (total(self.unknown) > 0) | too_large)

    def gram(self, other: "Step") -> "Step":
        """The inner product of each row with the conjugate of each row of `other`, as one matrix product."""
        a, b = self._promoted(other)
        left, right = (np.abs(x.value).astype(np.float64) for x in (a, b))
        left_error, right_error = (np.broadcast_to(x.error, x.value.shape).astype(np.float64) for x in (a, b))
        magnitude = (left + left_error) @ (right + right_error).T
        error = left_error @ (right + right_error).T + left @ right_error.T
        error = error + bounds.dot_error(magnitude, left.shape[-1], a.dtype)
        rows, columns = (np.broadcast_to(x.unknown, x.value.shape).any(-1, keepdims=True) for x in (a, b))
        finite = np.isfinite(left).all(-1, keepdims=True) & np.isfinite(right).all(-1)
        lost = rows | columns.T | (finite & (magnitude > bounds.largest(a.dtype)))
        return a.rounded(np.einsum("ik,jk->ij", a.value, b.value.conj()), error, lost)

    def mean(self) -> "Step":
        return (self.widened().sum() / self.value.size).to(self.dtype)

    def expected(self, source: str, dtype: torch.dtype | None = None) -> Expected:
        """This step as a result, after one more rounding if `dtype` is another."""
        if not dtypes.is_inexact(self.dtype):
            return exact(self.value, self.dtype)
        if dtype in (None, self.dtype):
            expected = Expected(self.value, self.dtype, self.error, source)
        else:
            expected = within(self.value, dtype, self.error, source)
        if self.dtype.is_complex:  # a product of parts may overflow where the parts of the result do not
            expected = expected.overflowing_where(self.overflows)
        return expected.unspecified_where(self.lost)


def _any(values: Values) -> bool:
    """Most errors are the number 0, for which `np.any` takes as long as for a small array."""
    return bool(values.any() if isinstance(values, np.ndarray) else values)


def _is_round(value: Data, dtype: torch.dtype) -> bool:
    """Whether all are such small multiples of a power of two that no formula rounds on the way to them."""
    step = bounds.quantum(value)
    return step > 0 and bool((np.abs(value) <= step * 2.0 ** dtypes.format_of(dtype).digits).all())
