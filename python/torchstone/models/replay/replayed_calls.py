"""Builds the call that replays a recorded one, with what is expected of it."""

import copy
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import compress
from typing import Any

import torch

from torchstone.accuracy.expected import Expected, Reference, Satisfies
from torchstone.catalogue.calls import Call, Spelling
from torchstone.catalogue.draw import Draw
from torchstone.catalogue.operator import Operator
from torchstone.catalogue.traits import Traits
from torchstone.core.arrays import Array, leaves, map_leaves
from torchstone.core.errors import describe_exception
from torchstone.core.layouts import PLAIN, Shape
from torchstone.core.tiling import Tiled
from torchstone.core.vocabulary import Capability
from torchstone.models.replay import costs, resizing
from torchstone.models.replay.aten_calls import AtenCall
from torchstone.models.replay.aten_references import reference_of
from torchstone.models.replay.independent_dims import Rule
from torchstone.models.replay.overloads import replayable
from torchstone.models.replay.periods import Period, period_of
from torchstone.models.replay.portable import function_of, obstacle
from torchstone.models.replay.recorded_operands import operands_of
from torchstone.operators.gradients.derivatives import reverse_mode
from torchstone.operators.gradients.gradient_oracles import first_pass
from torchstone.operators.references import reference

#: To see whether larger tensors share memory, a device without storages would have to rewrite them.
_MOST_ALIASED = 2**24
#: For each operand of the small call, that of the whole one.
_Tiles = dict[Array, Array]


class UnreplayableError(Exception):
    """It says why."""


@dataclass(frozen=True)
class Replay:
    """A recorded call, or that at other sizes."""

    call: AtenCall
    label: str

    @property
    def sizes(self) -> list[int]:
        return resizing.sizes_of(self.call)

    def resized(self, old: int, new: int) -> Call | None:
        """For the shrinker."""
        made = resizing.resized(self.call, old, new)
        try:
            return Replay(made, self.label).fitted(costs.memory(self.call), may_cut=False) if made else None
        except UnreplayableError:
            return None

    def fitted(self, memory: int, *, may_cut: bool = True) -> Call:
        """At its real size if that fits in so many bytes, and else with the label `…@cut-down`."""
        if not resizing.if_valid(self.call):
            raise UnreplayableError("PyTorch refuses its arguments")
        if reason := obstacle(self.call):
            raise UnreplayableError(reason)
        made = self._fitted(memory, replayable()[self.call.packet].rule, may_cut)
        made = made or self._fitted(memory, None, may_cut)
        assert made
        return made

    def _fitted(self, memory: int, rule: Rule | None, may_cut: bool) -> Call | None:
        """None if several results would be right, so that one period says nothing of another."""

        def excess(call: AtenCall) -> float:
            work = costs.oracle_work(period_of(call, rule).call)
            return max(costs.memory(call) / max(memory, 1), work / costs.MOST_WORK)

        call = resizing.cut_down(self.call, excess)
        if not call or not (may_cut or call is self.call):
            raise UnreplayableError("it is too big for the memory limit, and cannot be cut down")
        try:
            made = Replay(call, self.label)._built(period_of(call, rule))
        except Exception as error:
            raise UnreplayableError(f"its oracle gives {describe_exception(error)}") from error
        return made.variant("cut-down") if made and call is not self.call else made

    def _built(self, period: Period) -> Call | None:
        op = replayable()[self.call.packet].op
        operands = operands_of(period.call, Draw(f"models/{self.label}"))
        tiles = {
            operands[part]: Tiled.of(operands[part], whole.shape) for part, whole in period.wholes.items()
        }
        placed = {whole: tiles[operands[part]] for part, whole in period.wholes.items()}
        small, whole = period.call.with_tensors(operands), self.call.with_tensors(placed)
        made = Call(self.label, *whole.args, **whole.kwargs)
        function = function_of(op, self.call)
        is_backward = self.call.backward or self.call.packet.endswith(("_backward", "_backward_data"))
        made.spelling = Spelling(function, function, (Capability.BACKWARD,) if is_backward else ())
        _stand_in(op, self.call.overload._opname).bind(made)
        if self.call.backward:
            made = self._derivative(op.bind(Call(self.label, *small.args, **small.kwargs)), made, tiles)
        elif not (answer := self._whole_reference(reference_of(op, small), tiles, period)):
            return None
        else:
            made.expected = answer
        made.layouts = {x: spec.layout for spec, x in placed.items() if spec.layout is not PLAIN}
        made.resizable = self
        return made

    def _whole_reference(self, answer: Reference, tiles: _Tiles, period: Period) -> Reference | None:
        if period.is_whole:
            return answer
        results = list(leaves(answer.result))
        shapes = [x.shape if x else None for x in self.call.results or ()]
        if any(isinstance(x, Satisfies) for x in (*results, *answer.updates.values())):
            return None
        if len(results) < len(shapes):
            shapes = list(compress(shapes, self.call.named.get("output_mask", [True] * len(results))))
        repeating, left = partial(self._repeating, tiles), iter(shapes)
        reshapes = torch.Tag.inplace_view in self.call.overload.tags
        return Reference(
            map_leaves(lambda x: repeating(x, next(left, None)), answer.result),
            answer.kind,
            {
                tiles[x]: repeating(y, shapes[0] if reshapes else tiles[x].shape)
                for x, y in answer.updates.items()
            },
        )

    def _repeating(self, tiles: _Tiles, want: Any, whole: Shape | None) -> Any:
        if not isinstance(want, Expected):
            return want
        aliasing = tiles[want.aliasing] if isinstance(want.aliasing, Array) else want.aliasing
        if max((x.size for x in self.call.tensors), default=0) > _MOST_ALIASED and not self.call.is_in_place:
            aliasing = "maybe"
        return replace(want, whole=None if whole == want.shape else whole, aliasing=aliasing, strides=None)

    def _derivative(self, small: Call, forward: Call, tiles: _Tiles) -> Call:
        """The result is like the first operand, but for the last dimension."""
        found = first_pass(small)
        assert found
        of, first = found
        gradients = dict(zip(of.inputs, reference(first).result, strict=True))
        wanted = tuple(n for n in of.inputs if self.call.tensors[n].requires_grad)
        (seed,) = first.args[2]
        incoming = Tiled.of(seed, (*self.call.args[0].shape[:-1], seed.shape[-1]))
        made = reverse_mode(replace(of, call=forward, inputs=wanted), [incoming])
        results = (self._repeating(tiles, gradients[n], forward.operands[n].shape) for n in wanted)
        made.expected = replace(reference(first), result=tuple(results))
        return made


@cache
def _stand_in(op: Operator, name: str) -> Operator:
    """A model needs every kernel that it calls, even one that is optional elsewhere."""
    made = copy.copy(op)
    made.aten, made.traits = None, Traits(random=op.traits.random)
    made.name = made.full_name = f"aten.{name}"
    vars(made)["forms"] = {}
    return made
