"""Compares values with what an oracle expects. Each symptom is reported apart, so a NaN hides nothing."""

from typing import Any

import numpy as np
import torch

from torchstone.accuracy.distance import distance
from torchstone.accuracy.expected import Expected, Mismatch, exact
from torchstone.core import dtypes, float_errors, numerics
from torchstone.core.arrays import Array, bits_of, decode, read
from torchstone.core.dtypes import Data, Values
from torchstone.core.extent import GREATEST, Extent, rounded, total
from torchstone.core.vocabulary import Symptom

#: A huge result is measured in pieces of so many elements, of which so many that are unlike are compared.
_PIECE, _MOST_PIECES = 2**18, 64
#: An exact result of up to so many elements is first compared as bytes.
_SMALL = 2**12
#: Stands for a mask that is true throughout.
_EVERYWHERE: Any = np.True_


def _all(mask: Data) -> bool:
    """Several times as fast as `mask.all()`, where that is small."""
    return mask is _EVERYWHERE or np.count_nonzero(mask) == mask.size


def compare(
    got: Array, expected: Expected, operands: tuple[Array, ...] = (), *, places: tuple[Data, ...] = ()
) -> list[Mismatch]:
    """Judge dtype and shape, then values. `operands` only make the message more telling.

    If `got` is a row of elements from a larger result, `places` has their indices along each dimension.
    """
    if got.dtype != expected.dtype:
        names = dtypes.name_of(got.dtype), dtypes.name_of(expected.dtype)
        return [Mismatch(Symptom.DTYPE, "got dtype {}, expected {}".format(*names))]
    if expected.may_be_empty and not got.size:
        return []
    if got.data.shape != expected.values.shape:
        return [Mismatch(Symptom.SHAPE, f"got shape {list(got.shape)}, expected {list(expected.shape)}")]
    if expected.unspecified is True:
        return []
    with float_errors.ignoring():
        good = _agreement(got.data, expected)
        if _all(good):
            return []
        return [
            _mismatch(symptom, got.data, expected, wrong, operands, places)
            for symptom, wrong in _symptoms(got.data, expected, ~good).items()
            if wrong.any()
        ]


def check_true(statement: str, condition: Values) -> Mismatch | None:
    """For a `Satisfies`: `statement` is true where `condition` is."""
    good = np.asarray(condition, np.bool_)
    if _all(good):
        return None
    count = int((~good).sum())
    place = f" at {np.argwhere(~good)[0].tolist()} ({count} of {good.size})" if good.ndim else ""
    return Mismatch(Symptom.PROPERTY, f"not true{place}: {statement}", extent=Extent(count))


def check_close(statement: str, values: Values, expected: Expected) -> Mismatch | None:
    """For a `Satisfies`: `values`, worked out from the results, are as expected."""
    found = compare(Array(np.asarray(values), expected.dtype), expected)
    if not found:
        return None
    # One mismatch stands for them all, so a small error must not pass for a NaN or a wrong shape too.
    is_finite = all(x.symptom in (Symptom.VALUE, Symptom.ZERO_SIGN) for x in found)
    extents = [x.extent or Extent(expected.values.size) for x in found]
    extent = total([*extents, Extent(error=0.0 if is_finite else GREATEST)])
    message, excess = f"not true: {statement}: {found[0].message}", found[0].excess
    return Mismatch(Symptom.PROPERTY, message, excess=excess if len(found) == 1 else None, extent=extent)


def check_equal(statement: str, tensor: torch.Tensor, values: Values) -> Mismatch | None:
    """A tensor on any device holds exactly `values`, which may be broadcast."""
    got = read(tensor)
    return check_close(statement, got.data, exact(np.broadcast_to(values, got.shape), got.dtype))


def wrong_elements(got: Array, expected: Expected) -> Data:
    with float_errors.ignoring():
        return np.broadcast_to(~_agreement(got.data, expected), got.shape)


def scalar_extent(got: object, want: object) -> Extent:
    """For a Python value that is not the expected one."""
    if isinstance(got, int | float | complex) and isinstance(want, int | float | complex):
        return Extent(1, rounded(abs(got - want)))
    return Extent(1)


def repeated_extent(tensor: torch.Tensor, expected: Expected) -> Extent:
    """Of all that is wrong in a result that should repeat `expected` along its first dimension.

    Once too many pieces have been unlike, each new one counts as wholly wrong.
    """
    blocks, step = bits_of(tensor).reshape(-1, *expected.shape), max(1, _PIECE // expected.values.size)
    known: dict[int, Extent] = {}
    extents = []
    for start in range(0, len(blocks), step):
        piece = np.ascontiguousarray(blocks[start : start + step])
        key = hash(piece.tobytes())
        if key not in known and len(known) < _MOST_PIECES:
            got = decode(piece, expected.dtype)
            with float_errors.ignoring():
                wrong = ~_agreement(got, expected)
                known[key] = _extent(got, expected, wrong) if wrong.any() else Extent(0)
        extents.append(known.get(key, Extent(piece.size)))
    return total(extents)


def nearest_to_bound(got: Array, expected: Expected) -> tuple[float, float] | None:
    """The error and the bound, in ULP, of the element that uses most of its bound without passing it."""
    if expected.is_exact or not got.size or not dtypes.is_inexact(got.dtype):
        return None
    with float_errors.ignoring():
        error = np.abs(got.data - expected.values)
        share, bound = error / expected.bound, np.asarray(expected.bound)
        if expected.unspecified is not False:
            share = np.where(expected.unspecified, np.nan, share)
        index = np.unravel_index(np.where(share <= 1, share, -1).argmax(), got.shape)
        spacing = dtypes.ulp(expected.values[index], got.dtype)
        bound = bound if bound.shape == got.shape else np.broadcast_to(bound, got.shape)
        found = error[index] / spacing, bound[index] / spacing
    sane = share[index] <= 1 and 0 < found[1] < 1e300
    return (float(f"{float(found[0]):.3g}"), float(f"{float(found[1]):.3g}")) if sane else None


def _agreement(got: Data, expected: Expected) -> Data:
    want = expected.values
    is_alike = expected.is_exact and got.dtype == want.dtype and got.shape == want.shape
    if is_alike and got.size <= _SMALL and got.tobytes() == want.tobytes():
        return _EVERYWHERE
    good = _near(got, expected)
    if expected.signed_zeros is not False:
        good = good & ~_wrong_zeros(got, expected)
    if _all(good):
        return _EVERYWHERE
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
        return distance(got, want) <= bound
    # Subtracting the bound makes an infinite error fail an infinite bound.
    good = got == want if expected.is_exact else np.abs(got - want) - bound <= 0
    if _all(good):
        return _EVERYWHERE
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
        return flipped & (got == 0) & (want == 0) if np.count_nonzero(flipped) else flipped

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
    symptom: Symptom,
    got: Data,
    expected: Expected,
    wrong: Data,
    operands: tuple[Array, ...],
    places: tuple[Data, ...],
) -> Mismatch:
    """Tell of the element that is furthest outside its bound."""
    bound = np.broadcast_to(expected.bound, got.shape)
    excess = np.nan_to_num(distance(got, expected.values) / bound, nan=0.0)
    index = np.unravel_index(np.argmax(np.where(wrong, excess, -1)), got.shape)

    digits = 17 if dtypes.real_of(expected.dtype).itemsize == 8 else 9
    # The sign of a NaN that an oracle computed says nothing, and depends on the processor.
    want = _number(expected.values[index], digits, signed_nan=expected.is_exact)
    text = f"got {_number(got[index], digits)}, expected {want}"
    if bound[index] and np.isfinite(expected.values[index]):
        text += f" ± {float(bound[index]):.3g}"
    text += f" ({expected.source})"
    if places:
        text += f" at {[int(along[index]) for along in places]}"
    elif got.ndim:
        text += f" at {[int(i) for i in index]}; {wrong.sum()} of {wrong.size} elements wrong"
    aligned = [
        _number(operand.data[index], digits) for operand in operands if operand.data.shape == got.shape
    ]
    if aligned:
        text += f"; operands there: {', '.join(aligned)}"

    magnitudes = None
    if operands and operands[0].data.shape == got.shape:
        sizes = np.abs(operands[0].data[wrong].astype(np.complex128))
        magnitudes = (float(sizes.min()), float(sizes.max())) if np.isfinite(sizes).all() else None
    extent = _extent(got, expected, wrong) if symptom is Symptom.VALUE else Extent(int(wrong.sum()))
    measurable = symptom is Symptom.VALUE and np.all(bound[wrong] > 0) and excess[index] < GREATEST
    return Mismatch(
        symptom, text, magnitudes, rounded(float(excess[index])) if measurable else None, extent=extent
    )


def _extent(got: Data, expected: Expected, wrong: Data) -> Extent:
    values, want, bound = (
        np.broadcast_to(x, got.shape)[wrong] for x in (got, expected.values, expected.bound)
    )
    if values.dtype.kind in "biu" and values.dtype == want.dtype:  # a float would lose the low bits
        error = np.maximum(values, want).astype(np.uint64) - np.minimum(values, want).astype(np.uint64)
    elif values.dtype.kind in "biu":
        error = distance(values, want)
    else:
        wide = want.astype(np.clongdouble)
        # The parts of a complex number that are equal, or both NaN, add no error.
        real, imag = (
            np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, a - b)
            for a, b in ((values.real, wide.real), (values.imag, wide.imag))
        )
        error = np.hypot(real, imag)

    def greatest(errors: Data) -> float | None:
        return rounded(float(errors.max())) if errors.size else None

    bounded, ulp = bound > 0, None
    if dtypes.is_inexact(expected.dtype):
        ulp = greatest(error[~bounded] / dtypes.ulp(want[~bounded], expected.dtype))
    return Extent(error.size, greatest(error), ulp, greatest(error[bounded] / bound[bounded]))


def _number(value: Any, digits: int, *, signed_nan: bool = True) -> str:
    """Python prints no NaN's sign, though a kernel may depend on it."""
    if value.dtype.kind == "c":
        real, imag = (_number(part, digits, signed_nan=signed_nan) for part in (value.real, value.imag))
        return f"{real}{'' if imag.startswith('-') else '+'}{imag}j"
    if value.dtype.kind != "f":
        return str(value)
    return "-nan" if signed_nan and np.isnan(value) and np.signbit(value) else f"{float(value):.{digits}g}"
