"""How far a derivative may be from its reference."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch

from torchstone.accuracy.expected import Expected, within
from torchstone.accuracy.nonfinite import finite_part
from torchstone.catalogue.calls import Call
from torchstone.catalogue.draw import Draw
from torchstone.core import dtypes
from torchstone.core.arrays import Array, leaves
from torchstone.core.dtypes import Data
from torchstone.operators.gradients.double_precision import cpu_values, widened
from torchstone.operators.gradients.finite_differences import Differences, typical_size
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
    roundings: float = _HALF_ROUNDINGS if dtypes.real_of(coarsest).itemsize <= 2 else _ROUNDINGS
    compute_eps = dtypes.format_of(dtypes.compute_type(coarsest)).eps
    roundings += math.sqrt(terms) * compute_eps / eps
    # What the results themselves may be off takes in TF32, conditioning and earlier cancellation.
    inherited = max(_relative_bound(output) for output in differences.outputs)

    terms_size = _size_of_terms(derived, differences)
    # Of an operator that is new in this torch, no more is assumed than that it is fairly stable in norm.
    is_new = oracle_of(derived.op) is None
    errors = []
    shifts = _shift_from_numbers(derived, values, dtypes.compute_type(dtypes.real_of(coarsest)))
    for value, movement, shift in zip(
        values, _movement(derived, values, differences, eps, draw), shifts, strict=True
    ):
        size = np.abs(value) + max(typical_size(value), terms_size)
        size = size + is_new * np.abs(finite_part(value)).max(initial=0)
        error = (16 if is_new else 1) * roundings * (movement + eps * size + form.subnormal) + shift
        errors.append(error + inherited * size + _ROUNDINGS * compute_eps * _cancelling(derived, value))
    return errors


def _cancelling(derived: Call, value: Data) -> Data | float:
    """The size of the terms that the operator's family declares, times the incoming gradients."""
    if not (of_call := derived.op.traits.cancelling):
        return 0.0
    size, step, order = np.ones(()), derived, 0
    while step.derived_from:
        size = size * max(np.abs(finite_part(seed.data)).max(initial=0) for seed in step.args[2])
        step, order = step.derived_from[1], order + 1
    terms = size * of_call(step, order)
    return terms if terms.shape == value.shape else float(terms.max(initial=0))


def _relative_bound(output: Expected) -> float:
    size = typical_size(output.values)
    return min(typical_size(np.asarray(output.bound)) / size, 1.0) if size else 0.0


def _joint_size(arrays: Iterable[Data]) -> tuple[float, int]:
    """The mean magnitude of all finite elements, and the number of elements."""
    flat = np.concatenate([np.abs(x).ravel() for x in arrays])
    return typical_size(flat), flat.size


def _size_of_terms(derived: Call, differences: Differences) -> float:
    """A derivative that cancels to nothing still carries the rounding of terms of about this size."""
    results, count = _joint_size(output.values for output in differences.outputs)
    inputs, input_count = _joint_size(x.data for x in differences.inputs)
    seeds, _ = _joint_size(seed.data for seed in derived.args[2])
    if differences.of.call.derived_from:  # the first derivative may have cancelled too, but its bound has not
        slack = max(
            typical_size(np.asarray(x.bound)) / dtypes.format_of(x.dtype).eps for x in differences.outputs
        )
        results = max(results, min(slack / (4 * _ROUNDINGS), seeds))
    size = seeds * results / inputs if inputs else 0.0
    is_backward = derived.derived_from is not None and derived.derived_from[0] == "backward"
    size *= count / input_count if is_backward and count < input_count else 1
    return size or seeds


def _movement(
    derived: Call, values: Sequence[Data], differences: Differences, eps: float, draw: Draw
) -> list[Data]:
    movement = [np.zeros(value.shape) for value in values]
    rng = draw.rng("jitter")
    sizes: dict[Array, Any] = {x: finite_part(x.data) for x in (*differences.inputs, *derived.args[2])}
    if derived.op.traits.normwise or oracle_of(derived.op) is None:
        sizes |= {x: np.abs(finite_part(x.data)).max(initial=0) for x in derived.origin.operands[:1]}
    for _ in range(_JITTERS):
        moved = {x: x.data + eps * size * rng.uniform(-1, 1, x.shape) for x, size in sizes.items()}
        try:
            others = cpu_values(widened(derived, moved))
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
            others = cpu_values(widened(derived).mapped("", held))
            return [finite_part(np.abs(a.reshape(b.shape) - b)) for a, b in zip(others, values, strict=True)]
    return [0.0] * len(values)


def expected_derivative(differences: Differences, values: Data, dtype: torch.dtype, error: Data) -> Expected:
    """A formula may overflow near the end of the range, and wherever a result that it uses did."""
    source = "autograd in double precision, checked by finite differences"
    is_known = np.isfinite(values) & np.isfinite(error)
    expected = within(values, dtype, error, source).unspecified_where(~is_known)
    overflows = np.abs(values) > dtypes.format_of(dtype).max / 16
    for output in differences.outputs:
        lost = ~(np.abs(output.values) < dtypes.format_of(output.dtype).max / 16) | output.may_overflow
        overflows = overflows | (lost if lost.shape == values.shape else lost.any())
    return expected.overflowing_where(overflows).maybe_viewing()
