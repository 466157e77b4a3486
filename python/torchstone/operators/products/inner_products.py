"""Sums of products, with all that is needed to bound their error in any order of evaluation."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch

from torchstone.operators import Array, Data, Expected, Values, bounds, dtypes, exact, numerics, within


@dataclass(frozen=True)
class Sum:
    """Integer sums are held modulo 2^64 in `total`, and use none of the fields after `dtype`."""

    total: Data
    dtype: torch.dtype
    #: The sum of the terms' absolute values.
    magnitude: Values = 0.0
    terms: int = 0
    #: A power of two that divides every term, or 0.
    step: float = 0.0
    #: What 16-bit intermediate results add to the error, and where they may overflow.
    storage_error: Values = 0.0
    overflows: Values = False

    def stored(self, size: Values, times: int = 1, *, weight: Values = None, gain: float = 1) -> "Sum":
        """Intermediate results of at most `size` are rounded into the dtype, `times` in a row.

        `weight` is their share of the total, if that is not `size`. `gain` is the most by which the total
        magnifies an underflow in them.
        """
        if self.dtype not in dtypes.HALVES or not times:
            return self
        form = dtypes.format_of(self.dtype)
        underflow = form.tiny if numerics.declared.get().flush_to_zero else form.subnormal
        error = np.expm1(times * form.eps / 2) * (size if weight is None else weight)
        representable = np.less_equal(size, self.step * 2.0**form.digits)
        return replace(
            self,
            storage_error=self.storage_error + np.where(representable, 0, error + times * gain * underflow),
            overflows=self.overflows | (np.isfinite(self.total) & np.greater(size, form.max)),
        )

    def regrouped(self) -> "Sum":
        """Factors may be taken out of the sum, and ∞·(a − b) is infinite where ∞·a − ∞·b is NaN."""
        return replace(self, overflows=self.overflows | ~np.isfinite(self.total))

    def plus(self, addend: Array, alpha: complex = 1, beta: complex = 1) -> "Sum":
        """`alpha`·self + `beta`·addend, where a `beta` of 0 means that the addend is not read.

        The addend is one more term. A 16-bit kernel may round each scalar, the sum, and each scaled part.
        """
        if not dtypes.is_inexact(self.dtype):
            scale, share = (np.array(int(x.real)).astype(np.uint64) for x in (alpha, beta))
            return replace(self, total=scale * self.total + share * addend.data.astype(np.uint64))
        ours = self.total if alpha == 1 else alpha * self.total
        added = addend.data if dtypes.is_inexact(addend.dtype) else addend.data.astype(np.float64)
        theirs = np.zeros(addend.shape) if beta == 0 else added if beta == 1 else beta * added
        scalings = 0 if alpha == beta == 1 else 4 if self.dtype.is_complex else 2
        result = replace(
            self,
            total=ours + theirs,
            magnitude=abs(alpha) * self.magnitude + np.abs(theirs),
            terms=self.terms + 1 + scalings,
            step=self.step and self.step * bounds.quantum(alpha, theirs),
            storage_error=abs(alpha) * self.storage_error,
        )
        if self.dtype not in dtypes.HALVES:
            return result
        result = result.stored(np.abs(self.total), weight=np.abs(ours), gain=abs(alpha))
        result = result.stored(np.abs(ours), 0 if alpha == 1 else 2)
        return result.stored(np.abs(theirs), 0 if beta == 1 else 2)

    def expected(self, *, stages: int = 1) -> Expected:
        """`stages` is the number of matrix products in a row. TF32 applies to each, and to nothing else."""
        dtype = self.dtype
        if not dtypes.is_inexact(dtype):
            return exact(self.total, dtype)
        if stages:
            error = stages * bounds.dot_error(self.magnitude, self.terms, dtype, step=self.step)
        else:
            roundings = 4 if dtype.is_complex else 1
            error = bounds.sum_error(self.magnitude, self.terms, dtype, step=self.step, roundings=roundings)
        accumulator = dtypes.name_of(dtypes.compute_type(dtype))
        source = f"products summed in any order in {accumulator}"
        result = within(self.total, dtype, error + self.storage_error, source)
        return result.overflowing_where(self.overflows) if np.any(self.overflows) else result


def largest(values: Data) -> float:
    """The greatest finite absolute value."""
    sizes = np.abs(values)
    return float(sizes.max(initial=0, where=np.isfinite(sizes)))


def contract(
    function: Callable[..., Values], *factors: Array, terms: int, dtype: torch.dtype | None = None
) -> Sum:
    """The sums of `terms` products each that `function` forms of its arguments, without subtracting."""
    dtype = dtype or factors[0].dtype
    if not dtypes.is_inexact(dtype):
        return Sum(_modular(function, [x.data for x in factors], terms), dtype)
    data = [x.data if dtypes.is_inexact(x.dtype) else dtypes.convert(x.data, dtype) for x in factors]
    # The first elements usually show that there is no quantum, which saves a pass over all.
    step = bounds.quantum(*(x.flat[:8] for x in data)) and bounds.quantum(*data)
    magnitude = function(*(bounds.factor_sizes(x, dtype) for x in data))
    return Sum(np.asarray(function(*data)), dtype, magnitude, terms, step)


def _modular(function: Callable[..., Values], factors: list[Data], terms: int) -> Data:
    floats = [x.astype(np.float64) for x in factors]
    if terms * np.prod([largest(x) for x in floats]) < 2**53:  # exact, and far faster than NumPy's integers
        return np.asarray(function(*floats)).astype(np.int64).astype(np.uint64)
    return np.asarray(function(*(x.astype(np.uint64) for x in factors)))
