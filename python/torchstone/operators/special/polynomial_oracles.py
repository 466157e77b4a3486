"""Orthogonal polynomials, by their recurrences p(k+1) = (slope·x + shift)·p(k) − back·p(k−1)."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch

from torchstone.operators import Data, Expected, bounds, precise
from torchstone.operators.elementwise.formulas import of_two

#: The roundings of one step, each half a spacing: coefficients, products, a difference and a quotient.
_STEP = 3
#: Up to this degree, no kernel uses the trigonometric form.
_LOW_DEGREE = 4


def _over(values: Data, divisor: int) -> Data:
    return values if divisor == 1 else values / divisor


@dataclass(frozen=True)
class Recurrence:
    #: `slope`, `shift`, `back`, and their common divisor, for step k.
    step: Callable[[int], tuple[int, int, int, int]]
    #: For a Chebyshev polynomial of cos θ, the denominator of its trigonometric form.
    denominator: Callable[[Data], Data] | None = None
    #: Of 2x − 1, not of x.
    shifted: bool = False

    def evaluate(self, x: Data, n: Data, dtype: torch.dtype) -> Expected:
        """The degree is truncated, and a negative one gives 0."""
        degree = np.trunc(n)
        wide = precise(x, dtype)
        point, size = (2 * wide - 1, 2 * np.abs(wide) + 1) if self.shifted else (wide, np.abs(wide))
        values, error, peak = self._recur(point, size, degree)
        if self.denominator:
            error = error + self._trigonometric_error(point, degree, self.denominator, dtype)
        error = np.nan_to_num(
            bounds.spacing(dtype) * error + _STEP * np.abs(degree) * bounds.underflow(dtype), nan=0
        )
        expected = bounds.within_precise(values, dtype, error, "the recurrence, with each step's roundings")
        return expected.overflowing_where(~(peak < bounds.largest(dtype)) & ~np.isnan(x))

    def _recur(self, x: Data, size: Data, degree: Data) -> tuple[Data, Data, Data]:
        """The value; each step's roundings times their weight in it, summed; and the greatest term."""
        before, current = np.zeros_like(x), np.ones_like(x)
        values, peak = np.where(degree == 0, current, before), before
        steps, last, earlier = [], None, before
        for k in range(int(degree.max(initial=0))):
            slope, shift, back, divisor = self.step(k)
            if (slope, shift, divisor) != last:
                last = slope, shift, divisor
                factor, reach = (slope * x + shift) / divisor, abs(slope) * size + abs(shift)
            magnitude = np.abs(current)
            terms, earlier = np.where(k < degree, reach * magnitude + back * earlier, 0), magnitude
            before, current = current, factor * current - _over(back * before, divisor)
            values, peak = np.where(degree == k + 1, current, values), np.maximum(peak, terms)
            steps.append((k, factor, back / divisor, _over(terms, divisor)))
        # The weight of p(k) in the result obeys the transposed recurrence.
        error = weight = carried = np.zeros_like(x)
        for k, factor, ratio, terms in reversed(steps):
            weight = np.where(k + 1 < degree, weight, degree == k + 1)
            error = error + _STEP * np.abs(weight) * terms
            weight, carried = factor * weight - carried, ratio * weight
        return values, error, peak

    @staticmethod
    def _trigonometric_error(
        x: Data, degree: Data, denominator: Callable[[Data], Data], dtype: torch.dtype
    ) -> Data:
        """The numerator multiplies the error of acos by n + 1, and the denominator by as much."""
        angle = np.arccos(x.astype(np.float64))
        drift = 2 * (degree + 1) * bounds.function_ulps("acos", dtype) * angle
        error = drift / np.abs(denominator(angle)) + bounds.function_ulps("cos", dtype)
        return np.where((np.abs(x) < 1) & (degree > _LOW_DEGREE), error, 0)


def _chebyshev(slope: int, shift: int, denominator: Callable[[Data], Data]) -> Recurrence:
    """The four kinds differ only in their polynomial of degree 1."""
    return Recurrence(lambda k: (2, 0, 1, 1) if k else (slope, shift, 0, 1), denominator)


_CHEBYSHEV = {
    "chebyshev_polynomial_t": _chebyshev(1, 0, np.ones_like),
    "chebyshev_polynomial_u": _chebyshev(2, 0, np.sin),
    "chebyshev_polynomial_v": _chebyshev(2, -1, lambda angle: np.cos(angle / 2)),
    "chebyshev_polynomial_w": _chebyshev(2, 1, lambda angle: np.sin(angle / 2)),
}
RECURRENCES = {
    **_CHEBYSHEV,
    **{f"shifted_{name}": replace(plain, shifted=True) for name, plain in _CHEBYSHEV.items()},
    "hermite_polynomial_h": Recurrence(lambda k: (2, 0, 2 * k, 1)),
    "hermite_polynomial_he": Recurrence(lambda k: (1, 0, k, 1)),
    "laguerre_polynomial_l": Recurrence(lambda k: (-1, 2 * k + 1, k, k + 1)),
    "legendre_polynomial_p": Recurrence(lambda k: (2 * k + 1, 0, k, k + 1)),
}
for name, recurrence in RECURRENCES.items():
    of_two(f"special.{name}")(recurrence.evaluate)
