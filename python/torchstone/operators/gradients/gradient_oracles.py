"""Derived calls, each with what is expected of it.

Where a result is not smooth (a tie, a kink, a jump) PyTorch may choose any subgradient, so its incoming
gradient is zero and its tangent is not judged. docs/budgets.md derives the bounds.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from torchstone.accuracy.compare import check_true
from torchstone.accuracy.expected import Mismatch, Reference, Satisfies, Unverifiable, anything
from torchstone.catalogue.calls import Call
from torchstone.catalogue.draw import Draw
from torchstone.core import dtypes, layouts
from torchstone.core.arrays import Array, array
from torchstone.core.dtypes import Data
from torchstone.core.errors import describe_exception
from torchstone.core.vocabulary import OracleKind
from torchstone.operators import Calls
from torchstone.operators.gradients import related_passes
from torchstone.operators.gradients.derivatives import forward_mode, reverse_mode
from torchstone.operators.gradients.double_precision import cpu_values, lacks_formula, widened
from torchstone.operators.gradients.finite_differences import Differences, differentiable, typical_size
from torchstone.operators.gradients.tolerance import derivative_errors, expected_derivative
from torchstone.operators.references import oracle_of, reference

#: Takes the incoming gradients as a list, then the operator's arguments; gives each operand's gradient.
GradientOracle = Callable[..., Mapping[Array, Data]]
_GRADIENT_ORACLES: dict[str, GradientOracle] = {}

#: The CPU's derivative is taken as true if it is this near, relatively, to finite differences.
_AGREEMENT = 2.0**-24
#: An operator that is new in this torch may take its operand to be symmetric, or the like.
_UNKNOWN_DOMAIN = Reference(
    Unverifiable("no oracle, and finite differences may have left the operator's domain")
)


def gradient_oracle(*names: str) -> Callable[[GradientOracle], GradientOracle]:
    """Register the gradients of an operator whose backward is by design not its derivative."""

    def register(function: GradientOracle) -> GradientOracle:
        _GRADIENT_ORACLES.update(dict.fromkeys(names, function))
        return function

    return register


def _draw(call: Call) -> Draw:
    return Draw(f"{call.op.full_name}/{call.label}/{len(call.operands)}/derivative")


def backward(call: Call, *, thorough: bool = False, again: bool = False) -> Calls:
    """The gradients of all inputs; if `thorough`, also in other passes and from other incoming ones."""
    if not (of := differentiable(call)):
        return
    draw = _draw(call)
    differences = Differences(of, draw)
    masks = [slope.smooth for slope in differences.slopes]
    if not any(mask.any() or not mask.size for mask in masks):
        return
    incoming = [
        array(draw.magnitudes(output.shape, output.dtype, -2, 1).data * mask, output.dtype)
        for output, mask in zip(differences.outputs, masks, strict=True)
    ]
    whole = reverse_mode(of, incoming, again=again)
    yield from _answered(whole, partial(_gradients, differences, incoming))
    if not thorough or not whole.expected or whole.expected is _UNKNOWN_DOMAIN:
        return
    yield from related_passes.other_passes(of, incoming, whole.expected)
    yield from related_passes.from_nan(of, incoming, whole.expected.kind)
    if all(mask.all() for mask in masks) and any(mask.ndim for mask in masks):
        uniform = [array(np.full(x.shape, 0.75), x.dtype).laid_out(layouts.EXPANDED) for x in incoming]
        yield from _answered(
            reverse_mode(of, uniform, "@from-sum"), partial(_gradients, differences, uniform)
        )


def backward_of_rows(call: Call) -> Calls:
    """For a batched call, the gradients at many times its rows."""
    for whole in backward(call):
        if of := differentiable(call):
            yield from related_passes.of_many_rows(of, whole.args[2], reference(whole))


def forward(call: Call, *, nested: bool = False) -> Calls:
    """The tangents of all results."""
    if of := differentiable(call):
        differences = Differences(of, _draw(call))
        if any(slope.smooth.any() or not slope.smooth.size for slope in differences.slopes):
            derived = forward_mode(of, differences.directions, nested=nested)
            yield from _answered(derived, partial(_tangents, differences))


def _answered(derived: Call, judge: Callable[[Call, list[Data]], Reference]) -> Calls:
    try:
        values = cpu_values(widened(derived))
    except Exception as error:
        if lacks_formula(error):
            return
        derived.expected = Reference(Unverifiable(f"the reference gives {describe_exception(error)}"))
    else:
        derived.expected = judge(derived, values)
    yield derived


def _kind(differences: Differences) -> OracleKind:
    if differences.casts:
        return OracleKind.RELATION
    if any(dtypes.real_of(x.dtype) != torch.float64 for x in differences.inputs):
        return OracleKind.WIDER
    return OracleKind.INDEPENDENT if differences.independent else OracleKind.RELATION


def _inner(first: Sequence[Data], second: Sequence[Data]) -> float:
    return sum(float(np.vdot(a, b).real) for a, b in zip(first, second, strict=True))


def _gradients(
    differences: Differences, incoming: Sequence[Array], derived: Call, values: list[Data]
) -> Reference:
    call, inputs = differences.of.call, differences.inputs
    errors, kind = derivative_errors(derived, values, differences, _draw(derived)), _kind(differences)
    special = None if call.derived_from else _GRADIENT_ORACLES.get(call.op.name)
    given: Any = special([x.data for x in incoming], *call.args, **call.kwargs) if special else NotImplemented
    if given is not NotImplemented:
        values, kind = [np.asarray(given[x]) for x in inputs], OracleKind.INDEPENDENT
    expected = tuple(
        map(partial(expected_derivative, differences), values, (x.dtype for x in inputs), errors)
    )
    if given is not NotImplemented or differences.casts:
        return Reference(expected, kind)

    # Along any direction, the gradients give the change that the incoming gradients see in the results.
    defined = [~np.asarray(x.unspecified) for x in expected]
    directions = [x.data for x in differences.directions]
    change = _inner([x.data for x in incoming], [slope.values for slope in differences.slopes])
    doubt = _inner([np.abs(x.data) for x in incoming], [slope.error for slope in differences.slopes])

    def along(gradients: Sequence[Data]) -> float:
        return _inner([np.where(m, g, 0) for m, g in zip(defined, gradients, strict=True)], directions)

    def reach(bounds: Sequence[Any]) -> float:
        return _inner(
            [np.where(m, b, 0) for m, b in zip(defined, bounds, strict=True)], list(map(np.abs, directions))
        )

    if abs(along(values) - change) <= doubt + _AGREEMENT * reach(list(map(np.abs, values))):
        return Reference(expected, kind)

    if oracle_of(call.op) is None:
        return _UNKNOWN_DOMAIN

    # The CPU is wrong, so only the finite differences can judge.
    def check(*gradients: Array) -> Iterator[Mismatch | None]:
        found, allowed = along([x.data for x in gradients]), doubt + reach([x.bound for x in expected])
        statement = (
            f"the gradients give a slope of {found:.9g}; finite differences, {change:.9g} ± {allowed:.3g}"
        )
        yield check_true(statement, abs(found - change) <= allowed)

    template = tuple(anything(x.shape, x.dtype).maybe_viewing() for x in inputs)
    return Reference(
        Satisfies(template, check), OracleKind.INDEPENDENT if differences.independent else OracleKind.RELATION
    )


def _tangents(differences: Differences, derived: Call, values: list[Data]) -> Reference:
    expected = []
    errors = derivative_errors(derived, values, differences, _draw(derived))
    for value, error, slope, output in zip(
        values, errors, differences.slopes, differences.outputs, strict=True
    ):
        confirmed = np.abs(value - slope.values) <= slope.error + _AGREEMENT * (
            np.abs(value) + typical_size(value)
        )
        confirmed = confirmed | bool(differences.casts)
        if oracle_of(derived.op) is None and np.any(slope.smooth & ~confirmed):
            return _UNKNOWN_DOMAIN
        true = np.where(confirmed, value, slope.values)
        own = 16 * dtypes.format_of(output.dtype).eps * np.abs(true) + slope.error
        error = np.where(confirmed, error, np.nan_to_num(error, nan=0, posinf=0) + own)
        expected.append(
            expected_derivative(differences, true, output.dtype, error).unspecified_where(~slope.smooth)
        )
    return Reference(tuple(expected), _kind(differences))
