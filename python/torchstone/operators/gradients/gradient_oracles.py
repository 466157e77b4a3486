"""Derived calls, each with what is expected of it.

Where a result is not smooth (a tie, a kink, a jump) PyTorch may choose any subgradient, so its incoming
gradient is zero and its tangent is not judged. docs/budgets.md derives the bounds.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import torch

from torchstone.accuracy.compare import check_true
from torchstone.accuracy.expected import Expected, Mismatch, Reference, Satisfies, Unverifiable, anything
from torchstone.accuracy.nonfinite import finite_part
from torchstone.catalogue.calls import Call
from torchstone.catalogue.draw import Draw
from torchstone.core import dtypes, layouts
from torchstone.core.arrays import Array, array, map_leaves
from torchstone.core.dtypes import Data
from torchstone.core.errors import describe_exception
from torchstone.core.vocabulary import OracleKind
from torchstone.operators import Calls
from torchstone.operators.gradients import related_passes
from torchstone.operators.gradients.derivatives import Restriction, forward_mode, reverse_mode
from torchstone.operators.gradients.double_precision import lacks_formula, wide_values
from torchstone.operators.gradients.finite_differences import Differences, differentiable
from torchstone.operators.gradients.recurring import Memory, memory_of
from torchstone.operators.gradients.scales import usual_size
from torchstone.operators.gradients.ties import NUDGE, nudged, tied
from torchstone.operators.gradients.tolerance import derivative_errors, expected_derivatives
from torchstone.operators.references import oracle_of, reference

#: Takes the incoming gradients as a list, then the operator's arguments; gives each operand's gradient.
GradientOracle = Callable[..., Mapping[Array, Data]]
_GRADIENT_ORACLES: dict[str, GradientOracle] = {}
#: Takes a derived call and its values in double precision.
_Judge = Callable[[Call, list[Data]], Reference]

#: The CPU's derivative is taken as true if it is this near, relatively, to finite differences.
_AGREEMENT = 2.0**-24
#: The relative step that moves equal operands apart, in 16 bits too.
_APART = 2.0**-4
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


def _differentiated(call: Call) -> Call | None:
    instead = None if call.derived_from else call.op.traits.differentiated
    return instead(call) if instead else call


def _memory(call: Call, *, recurring: bool) -> Memory:
    """checks/case_hashes.py sees each layout that a reference places, so those are placed every time."""
    taken = _differentiated(call) if recurring else None
    return memory_of(call) if taken and all(x.layout is layouts.PLAIN for x in taken.operands) else Memory()


def _differences(call: Call, memory: Memory, *, many_ties: bool = False) -> Differences | None:
    """None if the call has no derivative, or is smooth nowhere."""
    if not (taken := _differentiated(call)):
        return None

    def compute() -> Differences | None:
        return Differences(of, _draw(call), many_ties=many_ties) if (of := differentiable(taken)) else None

    found = memory.recall("differences", compute)
    if found and any(slope.smooth.any() or not slope.smooth.size for slope in found.slopes):
        return found if found.of.call is taken else found.of_equal(taken)
    return None


def _incoming(call: Call, differences: Differences) -> list[Array]:
    draw = _draw(call)
    return [
        array(draw.magnitudes(output.shape, output.dtype, -2, 1).data * slope.smooth, output.dtype)
        for output, slope in zip(differences.outputs, differences.slopes, strict=True)
    ]


def backward(
    call: Call,
    *,
    thorough: bool = False,
    again: bool = False,
    sharpened: bool = False,
    recurring: bool = False,
) -> Calls:
    """The gradients of all inputs; if `thorough`, also in other passes and from other incoming ones.

    If `sharpened`, a call whose bounds would let zeros pass is followed by one on data where they do not.
    `recurring` says that other axes take this call too. It changes nothing but the cost.
    """
    memory = _memory(call, recurring=recurring)
    if not (differences := _differences(call, memory)):
        return
    of, masks = differences.of, [slope.smooth for slope in differences.slopes]
    incoming = memory.recall("incoming", partial(_incoming, call, differences))
    whole = reverse_mode(of, incoming, again=again)
    answer = partial(_answer, whole, partial(_gradients, differences, incoming))
    if known := memory.recall(f"gradients, {again=}", answer):
        whole.expected = _fresh_copy(known)
        yield whole
    if thorough and whole.expected and whole.expected is not _UNKNOWN_DOMAIN:
        yield from related_passes.other_passes(of, incoming, whole.expected)
        yield from related_passes.from_nan(of, incoming, whole.expected.kind)
        yield from _from_one_output(differences, incoming)
        if all(mask.all() for mask in masks) and any(mask.ndim for mask in masks):
            uniform = [array(np.full(x.shape, 0.75), x.dtype).laid_out(layouts.EXPANDED) for x in incoming]
            yield from _answered(
                reverse_mode(of, uniform, "@from-sum"), partial(_gradients, differences, uniform)
            )
    if sharpened and _admits_zeros(whole):
        others = _on_other_data(call, differences, incoming)
        yield from islice((other for other in others if _has_bounds(other) and not _admits_zeros(other)), 1)


def _from_one_output(differences: Differences, incoming: Sequence[Array]) -> Calls:
    """The first result alone has a gradient, and then the last. Kernels get no tensor for the others."""
    of = differences.of
    for index in (0, len(incoming) - 1) if len(incoming) > 1 else ():
        seeds = [x if n == index else x.with_values(0 * x.data) for n, x in enumerate(incoming)]
        answer = _answer(reverse_mode(of, seeds), partial(_gradients, differences, seeds))
        alone = replace(of, outputs=of.outputs[index : index + 1])
        call = reverse_mode(alone, incoming[index : index + 1], f"@from-output={index}")
        if answer and np.any(incoming[index].data) and related_passes.is_valid(call):
            yield call.variant("", expected=answer)


def _has_bounds(derived: Call) -> bool:
    """Whether each element has a value and a bound of its own."""
    return isinstance(reference(derived).result, tuple)


def _admits_zeros(derived: Call) -> bool:
    """Whether zeros pass for a gradient that is more than the reference's own rounding error."""

    def is_blunt(x: Expected) -> bool:
        size = np.abs(finite_part(x.values))
        return size.max(initial=0) > NUDGE and bool(np.all((size <= x.bound) | x.unspecified))

    return _has_bounds(derived) and any(map(is_blunt, reference(derived).result))


def _on_other_data(call: Call, differences: Differences, incoming: Sequence[Array]) -> Calls:
    """From incoming gradients whose sums do not cancel, and at operands that are moved off their ties."""
    positive = [seed.with_values(np.abs(seed.data)) for seed in incoming]
    derived = reverse_mode(differences.of, positive, "@from-positive")
    yield from _answered(derived, partial(_gradients, differences, positive))
    pairs = zip(differences.inputs, differences.directions, strict=True)
    moved = {x: x.with_values(x.data + direction.data * _APART) for x, direction in pairs}
    apart = call.mapped("apart", lambda x: moved.get(x, x) if isinstance(x, Array) else x)
    if not any(map(_is_ambiguous, reference(apart).outputs)):
        yield from backward(apart)


def _is_ambiguous(output: Any) -> bool:
    """The rank of a quantile may round either way, and so pick another element once they differ."""
    others = output.alternatives if isinstance(output, Expected) else ()
    return any(not np.array_equal(x.values, output.values, equal_nan=True) for x in others)


def backward_of_rows(call: Call) -> Calls:
    """For a batched call, the gradients at many times its rows."""
    if found := first_pass(call):
        of, whole = found
        yield from related_passes.of_many_rows(of, whole.args[2], reference(whole))


def first_pass(
    call: Call, repeat: Callable[[Array], tuple[Array, int]] = lambda x: (x, 1), *, many_ties: bool = False
) -> tuple[Restriction, Call] | None:
    """The gradients of all inputs. `repeat` remakes the first incoming one, and counts the equal terms."""
    if not (differences := _differences(call, Memory(), many_ties=many_ties)):
        return None
    incoming = _incoming(call, differences)
    incoming[0], differences.equal_terms = repeat(incoming[0])
    whole = reverse_mode(differences.of, incoming)
    whole.expected = _answer(whole, partial(_gradients, differences, incoming))
    return (differences.of, whole) if whole.expected else None


def forward(call: Call, *, nested: bool = False, recurring: bool = False) -> Calls:
    """The tangents of all results."""
    if differences := _differences(call, _memory(call, recurring=recurring)):
        derived = forward_mode(differences.of, differences.directions, nested=nested)
        yield from _answered(derived, partial(_tangents, differences))


def _answer(derived: Call, judge: _Judge) -> Reference | None:
    """None if PyTorch has no such derivative, or this release refuses the call, as it may."""
    try:
        values = wide_values(derived)
    except Exception as error:
        results = reference(derived.origin).outputs
        if lacks_formula(error) or any(isinstance(x, Expected) and x.may_be_refused for x in results):
            return None
        return Reference(Unverifiable(f"the reference gives {describe_exception(error)}"))
    return judge(derived, values)


def _answered(derived: Call, judge: _Judge) -> Calls:
    derived.expected = _answer(derived, judge)
    if derived.expected:
        yield derived


def _fresh_copy(answer: Reference) -> Reference:
    """An `Expected` notes the results that it has accepted, which must not carry over to another case."""

    def copied(x: Any) -> Any:
        if isinstance(x, Satisfies):
            return replace(x, template=map_leaves(copied, x.template))
        return replace(x)

    return answer if answer is _UNKNOWN_DOMAIN else replace(answer, result=map_leaves(copied, answer.result))


def _from_autograd(expected: Iterable[Expected], differences: Differences) -> Reference:
    """Finite differences vouch for these values along one direction, but they are still the CPU's."""
    is_double = all(dtypes.real_of(x.dtype) == torch.float64 for x in differences.inputs)
    kind = OracleKind.CPU if is_double else OracleKind.WIDER
    return Reference(tuple(expected), kind, confirmed=not differences.casts)


def _inner(first: Sequence[Data], second: Sequence[Data]) -> float:
    return sum(float(np.vdot(a, b).real) for a, b in zip(first, second, strict=True))


def _gradients(
    differences: Differences, incoming: Sequence[Array], derived: Call, values: list[Data]
) -> Reference:
    call, inputs = differences.of.call, differences.inputs
    errors = derivative_errors(derived, values, differences, _draw(derived))
    special = None if call.derived_from else _GRADIENT_ORACLES.get(call.op.name)
    given: Any = special([x.data for x in incoming], *call.args, **call.kwargs) if special else NotImplemented
    if given is not NotImplemented:
        values = [np.asarray(given[x]) for x in inputs]
        return Reference(tuple(expected_derivatives(derived, differences, values, errors)))
    expected = expected_derivatives(derived, differences, values, errors)
    expected = list(map(Expected.unspecified_where, expected, differences.held))
    if differences.casts:
        return _from_autograd(expected, differences)

    # Along any direction, the gradients give the change that the incoming gradients see in the results.
    undefined = [x.unspecified if np.any(x.unspecified) else None for x in expected]
    directions = [x.data for x in differences.directions]
    change = _inner([x.data for x in incoming], [slope.values for slope in differences.slopes])
    doubt = _inner([np.abs(x.data) for x in incoming], [slope.error for slope in differences.slopes])

    def defined(arrays: Sequence[Any]) -> list[Data]:
        return [x if m is None else np.where(m, 0, x) for m, x in zip(undefined, arrays, strict=True)]

    def along(gradients: Sequence[Data]) -> float:
        return _inner(defined(gradients), directions)

    def reach(bounds: Sequence[Any]) -> float:
        return _inner(defined(bounds), list(map(np.abs, directions)))

    def agrees(gradients: Sequence[Data]) -> bool:
        return abs(along(gradients) - change) <= doubt + _AGREEMENT * reach(list(map(np.abs, gradients)))

    is_confirmed = agrees(values)
    may_jump = any(
        np.any(e > np.abs(v).max(initial=0) + NUDGE**0.5) for v, e in zip(values, errors, strict=True)
    )
    nearby = nudged(derived, differences) if may_jump or not is_confirmed else None
    if nearby and (is_confirmed or agrees(nearby)):
        masks = tied(differences, values, nearby)
        return _from_autograd(map(Expected.unspecified_where, expected, masks), differences)
    if is_confirmed:
        return _from_autograd(expected, differences)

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
    truths, bounds = [], []
    errors = derivative_errors(derived, values, differences, _draw(derived))
    for value, error, slope, output in zip(
        values, errors, differences.slopes, differences.outputs, strict=True
    ):
        confirmed = np.abs(value - slope.values) <= slope.error + _AGREEMENT * (
            np.abs(value) + usual_size(value)
        )
        confirmed = confirmed | bool(differences.casts)
        if oracle_of(derived.op) is None and np.any(slope.smooth & ~confirmed):
            return _UNKNOWN_DOMAIN
        true = np.where(confirmed, value, slope.values)
        own = 16 * dtypes.format_of(output.dtype).eps * np.abs(true) + slope.error
        truths.append(true)
        bounds.append(np.where(confirmed, error, np.nan_to_num(error, nan=0, posinf=0) + own))
    expected = expected_derivatives(derived, differences, truths, bounds)
    rough = [~slope.smooth for slope in differences.slopes]
    return _from_autograd(map(Expected.unspecified_where, expected, rough), differences)
