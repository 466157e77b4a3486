"""Backward passes whose gradients follow from those of a pass that has a reference already."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from torchstone.accuracy.bounds import roundoff
from torchstone.accuracy.expected import Expected, Reference, within
from torchstone.catalogue.calls import Call
from torchstone.catalogue.variants import in_place, repeated
from torchstone.core import dtypes
from torchstone.core.arrays import Array, map_leaves
from torchstone.core.layouts import PLAIN
from torchstone.core.vocabulary import OracleKind
from torchstone.operators import Calls
from torchstone.operators.gradients.derivatives import Restriction, reverse_mode
from torchstone.operators.gradients.double_precision import wide_values
from torchstone.operators.references import reference

#: A smaller derivative may be the rounding error of one that is zero.
_LEAST_SLOPE = 2.0**-16
#: A sum of so many equal terms stalls in bfloat16, and is off by a quarter.
_COPIES = 384


def _answered(call: Call, answer: Reference) -> Call:
    return call.variant("", expected=answer)


def _on_cpu(call: Call) -> list[Any] | None:
    """None where autograd refuses the pass, on every device."""
    try:
        return wide_values(call)
    except Exception:
        return None


def is_valid(call: Call) -> bool:
    return _on_cpu(call) is not None


def other_passes(of: Restriction, incoming: Sequence[Array], answer: Reference) -> Calls:
    """A second pass over the graph, one through the in-place form, and one for each input alone."""
    yield _answered(reverse_mode(of, incoming, "@twice", twice=True), answer)
    for form in in_place(of.call, reference(of.call), PLAIN):

        def on_a_copy(first: Any, *args: Any, function: Any = form.function, **kwargs: Any) -> Any:
            function(copy := map_leaves(lambda x: x.clone(), first), *args, **kwargs)
            return copy

        call = reverse_mode(replace(of, call=form.variant("", function=on_a_copy)), incoming)
        if is_valid(call):
            yield _answered(call, answer)
    if len(of.inputs) > 1 and isinstance(answer.result, tuple):
        for position, expected in zip(of.inputs, answer.result, strict=True):
            alone = reverse_mode(replace(of, inputs=(position,)), incoming, f"@only={position}")
            yield _answered(alone, replace(answer, result=(expected,)))


def from_nan(of: Restriction, incoming: Sequence[Array], kind: OracleKind) -> Calls:
    """A NaN in an incoming gradient reaches every gradient that depends on that element.

    Loss scaling relies on it. Where a derivative is zero, the NaN may or may not show.
    """
    probes, seeds = [], []
    for seed in incoming:
        places, probe = np.flatnonzero(seed.data), np.zeros(seed.shape, np.bool_)
        probe.flat[places[len(places) // 2 :][:1]] = True
        probes.append(seed.with_values(probe))
        seeds.append(seed.with_values(np.where(probe, np.nan, seed.data)))
    slopes = _on_cpu(reverse_mode(of, probes)) or []
    reached = [np.isfinite(slope) & (np.abs(slope) > _LEAST_SLOPE) for slope in slopes]
    call = reverse_mode(of, seeds, "@nan")
    if any(mask.any() for mask in reached) and _on_cpu(call) is not None:
        expected = []
        for position, mask in zip(of.inputs, reached, strict=True):
            nan = within(np.full(mask.shape, np.nan), of.call.operands[position].dtype, 0, "a NaN spreads")
            expected.append(nan.unspecified_where(~mask).maybe_viewing())
        # That a NaN spreads is an identity, which can judge the CPU too.
        yield _answered(
            call, Reference(tuple(expected), OracleKind.RELATION if kind is OracleKind.CPU else kind)
        )


def of_many_rows(of: Restriction, incoming: Sequence[Array], answer: Reference) -> Calls:
    """With its rows repeated, the gradient of a batched operand repeats, and that of a shared one adds up."""
    if not isinstance(answer.result, tuple):
        return
    gradients = dict(zip(of.inputs, answer.result, strict=True))
    seeds = [seed.as_batch() for seed in incoming]
    if own := {n: x for n, x in gradients.items() if of.call.operands[n].batched}:
        rows = reverse_mode(replace(of, inputs=tuple(own)), seeds)
        rows = _answered(rows, replace(answer, result=tuple(own.values())))
        yield repeated(rows, reference(rows), 2**17)
    # Kernels of PyTorch's own add up a weight's gradient in 16 bits, by batch or by atomics; never a bias's.
    judged = {n: x for n, x in gradients.items() if x.dtype not in dtypes.HALVES or len(x.shape) == 1}
    if shared := {n: _added_up(x) for n, x in judged.items() if n not in own}:
        sums = reverse_mode(replace(of, inputs=tuple(shared)), seeds, "@shared").mapped("", _copied)
        yield _answered(sums, replace(answer, result=tuple(shared.values())))


def _copied(x: Any) -> Any:
    return x.like(np.concatenate([x.data] * _COPIES), x.dtype) if isinstance(x, Array) and x.batched else x


def _added_up(one: Expected) -> Expected:
    """The bound of one is several roundings of its terms' size, and each addition makes one more."""
    form = dtypes.format_of(one.dtype)
    bound = one.bound * _COPIES * (1 + _COPIES * roundoff(one.dtype) / form.eps)
    total = replace(one, values=one.values * _COPIES, bound=bound)
    return total.overflowing_where(np.abs(total.values) + bound > form.max / 16)
