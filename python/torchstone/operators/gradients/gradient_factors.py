"""The factors that a backward pass adds to a space: the incoming gradient, and which inputs need one."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import torch

from torchstone.catalogue.calls import Call, Place
from torchstone.catalogue.operand_factors import pick_repeats, repeated_along
from torchstone.catalogue.passing import Passing
from torchstone.catalogue.picking import Kind, Pick
from torchstone.core.arrays import Array
from torchstone.core.layouts import Shape
from torchstone.operators.gradients.derivatives import Restriction, reverse_mode
from torchstone.operators.gradients.gradient_oracles import first_pass
from torchstone.operators.references import reference


@dataclass(frozen=True)
class GradientPassing:
    of: Restriction
    whole: Call
    repeats: Mapping[Array, Shape]
    place: Place

    def picked(self, pick: Pick) -> Call:
        of, call, answer = self.of, self.whole, reference(self.whole)
        if isinstance(answer.result, tuple) and len(of.inputs) > 1:
            gradients = dict(zip(of.inputs, answer.result, strict=True))
            ones: dict[str, tuple[int, ...]] = {str(n): (n,) for n in of.inputs}
            others = {f"not{n}": tuple(x for x in of.inputs if x != n) for n in of.inputs if len(ones) > 2}
            # Which input is left alone decides which kernels run, so the first three are classes.
            classes = {"all": {"all": of.inputs}, **{name: {name: ones[name]} for name in list(ones)[:3]}}
            rest = {name: inputs for name, inputs in ones.items() if name not in classes}
            inputs = pick.among("gradients", classes | {"others": others | rest})
            call = reverse_mode(replace(of, inputs=inputs), call.args[2])
            call.expected = (
                answer if inputs == of.inputs else replace(answer, result=tuple(map(gradients.get, inputs)))
            )
        call = call.variant("", layouts=of.call.layouts, place=self.place)
        return Passing(call, reference(call), self.repeats, finely=False).picked(pick)


def _promotes_to_complex32(call: Call) -> bool:
    """PyTorch lacks the complex32 kernels that most backward formulas call."""
    return any(isinstance(x, complex) for x in (*call.args, *call.kwargs.values())) and any(
        getattr(x, "dtype", None) == torch.complex32 for x in reference(call).outputs
    )


def gradient_passing(call: Call, repeats: Mapping[Array, Shape], pick: Pick) -> GradientPassing | None:
    """The gradient of a sum, or of a mean over some dimensions, comes in with strides of 0."""
    if _promotes_to_complex32(call):
        return None
    may_repeat = pick.kind in (None, Kind.EXPANDED) and not call.op.traits.layout_sensitive
    repeats = dict(repeats)

    def repeated(incoming: Array) -> tuple[Array, int]:
        if may_repeat and (dims := pick_repeats(pick, "repeat-incoming", incoming.shape, surely=not repeats)):
            smooth = incoming.data.all(dims, keepdims=True)  # it is zero where the result has no derivative
            incoming = repeated_along(incoming.with_values(incoming.data * smooth), dims)
            repeats[incoming], pick.is_of_kind = dims, True
        return incoming, max((math.prod(x.shape[n] for n in dims) for x, dims in repeats.items()), default=1)

    found = first_pass(call, repeated, many_ties=True) if pick.is_of_kind or may_repeat else None
    return GradientPassing(*found, repeats, call.place) if found and pick.is_of_kind else None
