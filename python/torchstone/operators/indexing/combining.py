"""Writes values to places, several perhaps to the same one.

A GPU combines them atomically, in any order and in the tensor's own dtype, 16-bit ones included.
"""

import numpy as np
import torch

from torchstone.operators import Array, Data, Expected, Satisfies, check_true, dtypes, exact, quantum, within


def _flat(x: Array, places: Data, values: Data) -> tuple[Data, Data]:
    return np.ravel(places), np.broadcast_to(values, np.shape(places)).astype(x.data.dtype).ravel()


def assigned(x: Array, places: Data, values: Data) -> Expected | Satisfies:
    """Of the values written to one place, any may remain."""
    places, values = _flat(x, places, values)
    result = x.data.flatten()
    result[places] = values
    expected = exact(result.reshape(x.shape), x.dtype)
    contested = np.bincount(places, minlength=x.size) > 1
    if not contested.any() or np.array_equal(result[places], values):
        return expected

    def explained(got: Array) -> Data:
        there = got.data.ravel()[places]
        same = (there == values) | ((there != there) & (values != values))
        return ((np.bincount(places[same], minlength=x.size) > 0) | ~contested).reshape(x.shape)

    template = expected.unspecified_where(contested.reshape(x.shape))
    claim = "an element holds one of the values written to it"
    return Satisfies(template, lambda got: [check_true(claim, explained(got))])


def combined(
    x: Array, places: Data, values: Data, how: str, *, include_self: bool = True, roundings: int = 0
) -> Expected:
    """`how` is sum, mean, prod, amax or amin. Each value may carry `roundings` errors of its own."""
    places, values = _flat(x, places, values)
    counts = np.bincount(places, minlength=x.size)
    touched, start = counts > 0, x.data.flatten()
    if include_self:
        counts = counts + 1
    elif how in ("amax", "amin"):
        start[places] = values
    else:
        start[touched] = how == "prod"

    def fold(function: np.ufunc, first: Data, rest: Data) -> Data:
        result = first.copy()
        function.at(result, places, rest)
        return result.reshape(x.shape)

    functions: dict[str, np.ufunc] = {"prod": np.multiply, "amax": np.maximum, "amin": np.minimum}
    result = fold(functions.get(how, np.add), start, values)
    touched, counts = touched.reshape(x.shape), np.maximum(counts, 1).reshape(x.shape)
    if not dtypes.is_inexact(x.dtype):
        if how == "mean" and x.dtype != torch.bool:  # the count is held in the dtype too
            wrapped = counts > dtypes.range_of(x.dtype)[1]
            return exact(result // counts, x.dtype).unspecified_where(wrapped)
        return exact(result, x.dtype)
    if how in ("amax", "amin"):
        return exact(result, x.dtype).with_signed_zeros(~touched)

    form = dtypes.format_of(x.dtype)
    # In double precision the oracle rounds too; a complex product is off by up to √5 roundings.
    unit = form.eps * (1 if form.digits == 53 else 0.5) * (3 if x.dtype.is_complex else 1)
    growth = np.expm1((counts - 1 + roundings) * unit)
    if how == "prod":
        scale = fold(np.multiply, np.maximum(np.abs(start), 1), np.maximum(np.abs(values), 1))
        error = growth * np.abs(result) + counts * form.subnormal * scale
    else:
        scale = fold(np.add, np.abs(start), np.abs(values))
        error = np.where(scale <= quantum(np.append(start, values)) * 2.0**form.digits, 0, growth * scale)
    if how == "mean":
        result, error = result / counts, error / counts + 3 * form.eps * np.abs(result / counts)
    error = np.where(touched, error, 0)
    expected = within(result, x.dtype, error, f"a {how} in any order, in the dtype itself")
    if how == "mean" and counts.max(initial=0) > 2**form.digits:  # the count is such a sum too
        expected = expected.unspecified_where(counts > 2**form.digits)
    return expected.overflowing_where(touched & (scale > form.max) & (counts > 2) & np.isfinite(result))
