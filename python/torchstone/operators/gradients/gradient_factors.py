"""The factors that a backward pass adds to a space: the incoming gradient, and which inputs need one."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from torchstone.catalogue.calls import Call
from torchstone.catalogue.operand_factors import pick_repeats, repeated_along
from torchstone.catalogue.passing import Passing
from torchstone.catalogue.picking import PLAINEST, Kind, Pick, name_of
from torchstone.core.arrays import Array
from torchstone.core.layouts import Shape
from torchstone.operators.gradients.derivatives import Restriction, reverse_mode
from torchstone.operators.gradients.finite_differences import differentiable
from torchstone.operators.gradients.gradient_oracles import first_pass
from torchstone.operators.references import reference


@dataclass(frozen=True)
class GradientPassing:
    of: Restriction
    whole: Call
    repeats: Mapping[Array, Shape]

    def picked(self, pick: Pick) -> Call:
        of, call, answer = self.of, self.whole, reference(self.whole)
        if isinstance(answer.result, tuple) and len(of.inputs) > 1:
            gradients = dict(zip(of.inputs, answer.result, strict=True))
            ones = {str(n): (n,) for n in of.inputs}
            others = {f"not{n}": tuple(x for x in of.inputs if x != n) for n in of.inputs if len(ones) > 2}
            # Which input is left alone decides which kernels run, so the first three are classes.
            classes = {"all": {"all": of.inputs}, **{name: {name: ones[name]} for name in list(ones)[:3]}}
            rest = {name: inputs for name, inputs in ones.items() if name not in classes}
            inputs = pick.among("gradients", classes | {"others": others | rest})
            call = reverse_mode(replace(of, inputs=inputs), call.args[2])
            call.expected = (
                answer if inputs == of.inputs else replace(answer, result=tuple(map(gradients.get, inputs)))
            )
        call = call.variant("", layouts=of.call.layouts, place=of.call.place)
        return Passing(call, reference(call), self.repeats).picked(pick)


def gradient_passing(call: Call, repeats: Mapping[Array, Shape], pick: Pick) -> GradientPassing | None:
    """The gradient of a sum, or of a mean over some dimensions, comes in with strides of 0."""
    if not (pick.is_of_kind or pick.kind is Kind.EXPANDED) or not (of := differentiable(call)):
        return None
    dims: Shape = ()
    if pick.kind in (None, Kind.EXPANDED) and not call.op.traits.layout_sensitive:
        shape = reference(of.call).outputs[of.outputs[0]].shape
        dims = pick_repeats(pick, "repeat-incoming", shape, surely=not repeats)
    if not (pick.is_of_kind or dims):
        return None

    def repeated(incoming: Array) -> Array:
        """It stays zero wherever the result has no derivative."""
        if not dims:
            return incoming
        return repeated_along(
            incoming.with_values(incoming.data * incoming.data.all(dims, keepdims=True)), dims
        )

    of = replace(of, call=of.call.variant("", label=name_of(pick.levels) or PLAINEST, place=call.place))
    if not (whole := first_pass(of, repeated)):
        return None
    return GradientPassing(of, whole, {**repeats, whole.args[2][0]: dims})
