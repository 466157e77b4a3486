"""How far a derivative may be from its reference."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from torchstone.accuracy import bounds
from torchstone.accuracy.expected import Expected, within
from torchstone.accuracy.nonfinite import finite_part
from torchstone.catalogue.calls import Call
from torchstone.catalogue.draw import Draw
from torchstone.core import dtypes
from torchstone.core.arrays import Array, leaves
from torchstone.core.dtypes import Data
from torchstone.operators.gradients.derivatives import is_backward
from torchstone.operators.gradients.double_precision import wide_values
from torchstone.operators.gradients.finite_differences import Differences
from torchstone.operators.gradients.matrix_units import has_matrix_product
from torchstone.operators.gradients.scales import Sizes, joined, mean_size, ratio, usual_size
from torchstone.operators.gradients.ties import NUDGE, nudged, only_selects
from torchstone.operators.references import oracle_of

#: Roundings that a derivative's formula may add up. In 16 bits, fused kernels round only once.
_ROUNDINGS, _HALF_ROUNDINGS = 8, 4
#: Finite differences vouch for the reference only so far, so double precision is held to no more.
_FINEST_EPS = 2.0**-33
_JITTERS = 4


def derivative_errors(
    derived: Call, values: Sequence[Data], differences: Differences, draw: Draw
) -> list[Data]:
    """A few roundings of each value, plus how far it moves when every operand is off by a rounding."""
    operands = [x for x in derived.operands if dtypes.is_inexact(x.dtype)]
    types = {x.dtype for x in operands} | {x.dtype for x in differences.outputs} | differences.casts
    coarsest = max(types, key=lambda dtype: dtypes.format_of(dtype).eps)
    form = dtypes.format_of(coarsest)
    eps = max(form.eps, _FINEST_EPS)

    sizes = [max(x.size, 1) for x in operands]
    terms = max(max(sizes) // min(sizes), *(max(x.shape, default=1) for x in operands))
    steps = _HALF_ROUNDINGS if dtypes.real_of(coarsest).itemsize <= 2 else _ROUNDINGS
    compute_eps = dtypes.format_of(dtypes.compute_type(coarsest)).eps
    # The roundings of equal terms do not cancel: each addition loses up to half an eps of the partial sum.
    roundings = steps + max(math.sqrt(terms), differences.equal_terms / 4) * compute_eps / eps
    # What the results themselves may be off takes in TF32, conditioning and earlier cancellation.
    inherited = max(x.relative_bound for x in differences.judged)
    cancellation = _cancellation(derived, values, differences)
    # A result's bound does not show TF32 if the result is 0, nor that the derivative's own terms cancel.
    in_tf32 = bounds.tf32_error(coarsest) and has_matrix_product(derived)

    # Of an operator that is new in this torch, no more is assumed than that it is fairly stable in norm.
    is_new = oracle_of(derived.op) is None
    errors = []
    shifts = _shift_from_numbers(derived, values, dtypes.compute_type(dtypes.real_of(coarsest)))
    movements = _movement(derived, values, differences, eps, draw)
    floors = _floors(derived, values, differences)
    for value, movement, floor, shift in zip(values, movements, floors, shifts, strict=True):
        size = np.abs(value) + floor
        if is_new:
            size = size + _largest(value)
        error = (16 if is_new else 1) * roundings * (movement + eps * size + form.subnormal) + shift
        if derived.op.traits.normwise:  # Jacobi's method leaves up to a backward error between close values
            order = max(derived.origin.operands[0].shape[-2:], default=0)
            error = error + max(8 + 2 * order - roundings, 0) * movement
        # The error of a result that cancelled is that of operands off by `inherited / cancellation`.
        passed_on = inherited * np.minimum(size, (size + steps * movement / eps) / cancellation)
        # A bound that is of the size of a usual element says something only in norm.
        if derived.op.traits.normwise or inherited > 1 / 2:
            in_norm = max(x.relative_bound_in_norm for x in differences.judged)
            passed_on = np.minimum(passed_on, in_norm * (size + _largest(value)))
        if in_tf32:  # each of two factors loses half of this, and `movement` is of both
            cut = bounds.tf32_error(coarsest) * (size + steps / 2 * movement / eps)
            passed_on = np.maximum(passed_on, cut)
        errors.append(error + passed_on + _ROUNDINGS * compute_eps * _cancelling(derived, value))
    if (declared := derived.op.traits.gradient_error) and derived.is_first_backward:
        further = declared(differences.of.call, [seed.data for seed in derived.args[2]])
        return [error + further.get(x, 0) for x, error in zip(differences.inputs, errors, strict=True)]
    return errors


def _largest(data: Data) -> Any:
    return np.abs(finite_part(data)).max(initial=0)


def _cancellation(derived: Call, values: Sequence[Data], differences: Differences) -> float:
    """At least how many times larger the terms of the results are than the results: Σ|x·∂y/∂x| / |y|."""
    if not is_backward(derived):
        return 1.0

    def total(first: Data, second: Data) -> float:
        return usual_size(first * second) * first.size

    results = sum(
        total(seed.data, x.values) for seed, x in zip(derived.args[2], differences.outputs, strict=True)
    )
    terms = max(total(x.data, gradient) for x, gradient in zip(differences.inputs, values, strict=True))
    return max(terms / results, 1.0) if results else 1.0


def _cancelling(derived: Call, value: Data) -> Data | float:
    """The size of the terms that the operator's family declares, times the incoming gradients."""
    if not (of_call := derived.op.traits.cancelling):
        return 0.0
    size, step, order = np.ones(()), derived, 0
    while step.derived_from:
        size = size * max(_largest(seed.data) for seed in step.args[2])
        step, order = step.derived_from[1], order + 1
    terms = size * of_call(step, order)
    return terms if terms.shape == value.shape else float(terms.max(initial=0))


def _floors(derived: Call, values: Sequence[Data], differences: Differences) -> list[float]:
    """For each derivative, the size whose roundings even its smallest elements carry."""
    terms = _size_of_terms(derived, differences)
    # If most elements cancel to nothing, as in the transform of a constant, the few others are no outliers.
    sizes = [size if (size := usual_size(value)) > NUDGE * terms else mean_size(value) for value in values]
    floors = [max(size, terms) for size in sizes]
    if any(0 < _ROUNDINGS * size < terms for size in sizes):
        # A derivative that is the same at other operands is made of the seeds alone, whatever the results.
        for n, other in enumerate(nudged(derived, differences) or ()):
            if sizes[n] and np.array_equal(other, values[n], equal_nan=True):
                floors[n] = mean_size(values[n])
    return floors


def _size_of_terms(derived: Call, differences: Differences) -> float:
    """A derivative that cancels to nothing still carries the rounding of terms of about this size."""
    seeds = usual_size(joined([seed.data for seed in derived.args[2]]))
    slope = ratio(differences.result_sizes, differences.input_sizes)
    if differences.of.call.derived_from:  # the first derivative may have cancelled too, but its bound has not
        slack = max(x.bound_sizes.usual / dtypes.format_of(x.dtype).eps for x in differences.judged)
        first = Sizes(np.array(min(slack / (4 * _ROUNDINGS), seeds)))
        slope = max(slope, ratio(first, differences.input_sizes))
    size, count = seeds * slope, sum(output.values.size for output in differences.outputs)
    if all(output.is_exact for output in differences.outputs):  # a huge one is a constant, such as a limit
        size = min(size, seeds)
    inputs = sum(x.size for x in differences.inputs)
    size *= count / inputs if is_backward(derived) and count < inputs else 1
    return size or seeds


def _movement(
    derived: Call, values: Sequence[Data], differences: Differences, eps: float, draw: Draw
) -> list[Data]:
    movement = [np.zeros(value.shape) for value in values]
    rng = draw.rng("jitter")
    sizes: dict[Array, Any] = {x: finite_part(x.data) for x in (*differences.inputs, *derived.args[2])}
    if derived.op.traits.normwise or oracle_of(derived.op) is None:
        sizes |= {x: _largest(x.data) for x in derived.origin.operands[:1]}
    elif only_selects(differences):
        sizes |= {x: sizes[x] * (NUDGE / eps) for x in differences.inputs}
    widths = {x: 2 * (eps * size) for x, size in sizes.items()}
    for _ in range(_JITTERS):
        moved = {x: x.data + width * (rng.random(x.shape) - 0.5) for x, width in widths.items()}
        try:
            others = wide_values(derived, moved)
        except Exception:  # the jitter left the domain, and says nothing
            others = list(values)
        movement = [np.maximum(m, np.abs(a - b)) for m, a, b in zip(movement, others, values, strict=True)]
    return movement


def _shift_from_numbers(derived: Call, values: Sequence[Data], dtype: torch.dtype) -> list[Data | float]:
    """How far the reference moves when Python floats are held in `dtype`; that may cross a jump."""

    def held(x: Any) -> Any:
        return float(dtypes.convert(x, dtype)) if type(x) is float else x

    numbers = [x for x in leaves((derived.args, derived.kwargs)) if type(x) is float and math.isfinite(x)]
    if any(held(x) != x for x in numbers):
        with suppress(Exception):  # the rounded number is refused, or gives another shape
            others = wide_values(derived.mapped("", held))
            return [finite_part(np.abs(a.reshape(b.shape) - b)) for a, b in zip(others, values, strict=True)]
    return [0.0] * len(values)


def expected_derivatives(
    derived: Call, differences: Differences, values: Sequence[Data], errors: Sequence[Data]
) -> list[Expected]:
    """A formula may overflow near the end of the range, and wherever a result that it uses did."""
    source = "CPU autograd in double precision, checked by finite differences"
    like: Sequence[Array | Expected] = differences.inputs if is_backward(derived) else differences.outputs
    spoiled = _using_lost_results(derived, differences, values)
    return [
        replace(
            within(value, x.dtype, error, source),
            unspecified=~(np.isfinite(value) & np.isfinite(error)),
            may_overflow=lost | (np.abs(value) > dtypes.format_of(x.dtype).max / 16),
            aliasing="maybe",
            may_be_refused=any(output.may_be_refused for output in differences.outputs),
        )
        for x, value, error, lost in zip(like, values, errors, spoiled, strict=True)
    ]


def _using_lost_results(derived: Call, differences: Differences, values: Sequence[Data]) -> list[Data]:
    """The derivatives that depend on a result that is not finite, or nearly overflows."""
    masks = [
        ~(np.abs(output.values) < dtypes.format_of(output.dtype).max / 16) | output.may_overflow
        for output in differences.outputs
    ]
    spoiled = [np.zeros(value.shape, np.bool_) for value in values]
    if not any(mask.any() for mask in masks):
        return spoiled
    reached = [~nothing for nothing in spoiled]
    if is_backward(derived):  # a NaN in their incoming gradients finds them
        seeds = {x: np.where(mask, np.nan, x.data) for x, mask in zip(derived.args[2], masks, strict=True)}
        with suppress(Exception):
            reached = [~np.isfinite(gradient) for gradient in wide_values(derived, seeds)]
    for mask in filter(np.any, masks):
        spoiled = [x | (mask if mask.shape == x.shape else y) for x, y in zip(spoiled, reached, strict=True)]
    return spoiled
