"""Compares values with what an oracle expects. Each symptom is reported apart, so a NaN hides nothing."""

from typing import Any

import numpy as np
import torch

from torchstone.accuracy.expected import Expected, Mismatch, exact
from torchstone.core import dtypes, numerics
from torchstone.core.arrays import Array, read
from torchstone.core.dtypes import Data, Values
from torchstone.core.vocabulary import Symptom


def compare(got: Array, expected: Expected, operands: tuple[Array, ...] = ()) -> list[Mismatch]:
    """Judge dtype and shape, then values. `operands` only make the message more telling."""
    if got.dtype != expected.dtype:
        names = dtypes.name_of(got.dtype), dtypes.name_of(expected.dtype)
        return [Mismatch(Symptom.DTYPE, "got dtype {}, expected {}".format(*names))]
    if got.shape != expected.shape:
        return [Mismatch(Symptom.SHAPE, f"got shape {list(got.shape)}, expected {list(expected.shape)}")]
    if expected.unspecified is True:
        return []
    with np.errstate(all="ignore"):
        good = _agreement(got.data, expected)
        if good.all():
            return []
        return [
            _mismatch(symptom, got.data, expected, wrong, operands)
            for symptom, wrong in _symptoms(got.data, expected, ~good).items()
            if wrong.any()
        ]


def check_true(statement: str, condition: Values) -> Mismatch | None:
    """For a `Satisfies`: `statement` is true where `condition` is."""
    good = np.asarray(condition, np.bool_)
    if good.all():
        return None
    place = f" at {np.argwhere(~good)[0].tolist()} ({(~good).sum()} of {good.size})" if good.ndim else ""
    return Mismatch(Symptom.PROPERTY, f"not true{place}: {statement}")


def check_close(statement: str, values: Values, expected: Expected) -> Mismatch | None:
    """For a `Satisfies`: `values`, worked out from the results, are as expected."""
    for mismatch in compare(Array(np.asarray(values), expected.dtype), expected):
        return Mismatch(
            Symptom.PROPERTY, f"not true: {statement}: {mismatch.message}", excess=mismatch.excess
        )
    return None


def check_equal(statement: str, tensor: torch.Tensor, values: Values) -> Mismatch | None:
    """A tensor on any device holds exactly `values`, which may be broadcast."""
    got = read(tensor)
    return check_close(statement, got.data, exact(np.broadcast_to(values, got.shape), got.dtype))


def wrong_elements(got: Array, expected: Expected) -> Data:
    with np.errstate(all="ignore"):
        return np.broadcast_to(~_agreement(got.data, expected), got.shape)


def nearest_to_bound(got: Array, expected: Expected) -> tuple[float, float] | None:
    """The error and the bound, in ULP, of the element that uses most of its bound without passing it."""
    if expected.is_exact or not got.size or not dtypes.is_inexact(got.dtype):
        return None
    with np.errstate(all="ignore"):
        error = np.abs(got.data - expected.values)
        share = np.where(expected.unspecified, np.nan, error / expected.bound)
        index = np.unravel_index(np.argmax(np.where(share <= 1, share, -1)), got.shape)
        spacing = dtypes.ulp(expected.values[index], got.dtype)
        found = error[index] / spacing, np.broadcast_to(expected.bound, got.shape)[index] / spacing
    sane = share[index] <= 1 and 0 < found[1] < 1e300
    return (float(f"{float(found[0]):.3g}"), float(f"{float(found[1]):.3g}")) if sane else None


def _agreement(got: Data, expected: Expected) -> Data:
    good = _near(got, expected)
    if expected.signed_zeros is not False:
        good = good & ~_wrong_zeros(got, expected)
    if good.all():
        return good
    good = good | expected.unspecified
    if expected.may_overflow is not False:
        good = good | (expected.may_overflow & ~np.isfinite(got))
    for alternative in expected.alternatives:
        good = good | _agreement(got, alternative)
    return good


def _near(got: Data, expected: Expected) -> Data:
    want, bound = expected.values, expected.bound
    if not dtypes.is_inexact(expected.dtype):
        if expected.is_exact:
            return got == want
        return np.abs(got.astype(np.longdouble) - want) <= bound
    # Subtracting the bound makes an infinite error fail an infinite bound.
    good = got == want if expected.is_exact else np.abs(got - want) - bound <= 0
    if good.all():
        return good
    if not expected.dtype.is_complex:
        return _near_part(got, want, expected)
    by_parts = _near_part(got.real, want.real, expected) & _near_part(got.imag, want.imag, expected)
    if expected.is_exact:
        return by_parts
    largest = np.maximum(np.abs(want.real), np.abs(want.imag))
    unbounded = ~np.isfinite(want) | (largest + bound > dtypes.format_of(expected.dtype).max)
    good = good | (unbounded & ~np.isfinite(got))
    return good | by_parts if numerics.declared.get().flush_to_zero else good


def _near_part(got: Data, want: Data, expected: Expected) -> Data:
    form, bound = dtypes.format_of(expected.dtype), expected.bound
    good = (got == want) | (np.abs(got - want) - bound <= 0) | (np.isnan(got) & np.isnan(want))
    overflows = np.isfinite(want) & (np.sign(got) * want + bound > form.max)
    good = good | (np.isinf(got) & overflows)
    if numerics.declared.get().flush_to_zero:  # a result may be flushed before it would round up to `tiny`
        good = good | ((got == 0) & (np.abs(want) - bound <= form.tiny))
    return good


def _wrong_zeros(got: Data, expected: Expected) -> Data:
    def differs(got: Data, want: Data) -> Data:
        flipped = np.signbit(got) != np.signbit(want)
        return flipped & (got == 0) & (want == 0) if flipped.any() else flipped

    want = expected.values
    wrong = differs(got.real, want.real)
    if expected.dtype.is_complex:
        wrong = wrong | differs(got.imag, want.imag)
    return wrong & expected.signed_zeros


def _symptoms(got: Data, expected: Expected, wrong: Data) -> dict[Symptom, Data]:
    if not dtypes.is_inexact(expected.dtype):
        return {Symptom.VALUE: wrong}
    near = _near(got, expected)
    far, finite = wrong & ~near, np.isfinite(got)
    in_range = np.isfinite(dtypes.convert(expected.values, expected.dtype))
    return {
        Symptom.VALUE: far & finite & in_range,
        Symptom.NAN: far & np.isnan(got),
        Symptom.INF: far & ~finite & ~np.isnan(got),
        Symptom.FINITE: far & finite & ~in_range,
        Symptom.ZERO_SIGN: wrong & near,
    }


def _mismatch(
    symptom: Symptom, got: Data, expected: Expected, wrong: Data, operands: tuple[Array, ...]
) -> Mismatch:
    """Tell of the element that is furthest outside its bound."""
    bound = np.broadcast_to(expected.bound, got.shape)
    excess = np.nan_to_num(np.abs(got - expected.values.astype(np.clongdouble)) / bound, nan=0.0)
    index = np.unravel_index(np.argmax(np.where(wrong, excess, -1)), got.shape)

    digits = 17 if dtypes.real_of(expected.dtype).itemsize == 8 else 9
    text = f"got {_number(got[index], digits)}, expected {_number(expected.values[index], digits)}"
    if bound[index] and np.isfinite(expected.values[index]):
        text += f" ± {float(bound[index]):.3g}"
    text += f" ({expected.source})"
    if got.ndim:
        text += f" at {[int(i) for i in index]}; {wrong.sum()} of {wrong.size} elements wrong"
    aligned = [_number(operand.data[index], digits) for operand in operands if operand.shape == got.shape]
    if aligned:
        text += f"; operands there: {', '.join(aligned)}"

    magnitudes = None
    if operands and operands[0].shape == got.shape:
        sizes = np.abs(operands[0].data[wrong].astype(np.complex128))
        magnitudes = (float(sizes.min()), float(sizes.max())) if np.isfinite(sizes).all() else None
    measurable = symptom is Symptom.VALUE and np.all(bound[wrong] > 0) and excess[index] < 1e300
    return Mismatch(symptom, text, magnitudes, float(f"{float(excess[index]):.3g}") if measurable else None)


def _number(value: Any, digits: int) -> str:
    if value.dtype.kind == "c":
        return f"{complex(value):.{digits}g}"
    return f"{float(value):.{digits}g}" if value.dtype.kind == "f" else str(value)
