"""Builds the call that replays a recorded one, with what is expected of it."""

import copy
import inspect
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

from torchstone.accuracy.expected import Expected, Reference, Satisfies, within
from torchstone.catalogue.calls import Call
from torchstone.catalogue.draw import Draw
from torchstone.catalogue.operator import Operator
from torchstone.catalogue.traits import Traits
from torchstone.core import dtypes, float_errors, host
from torchstone.core.arrays import Array, leaves, map_leaves
from torchstone.core.layouts import PLAIN, Shape
from torchstone.core.tiling import Tiled
from torchstone.models.replay import costs, resizing
from torchstone.models.replay.aten_calls import AtenCall, TensorSpec
from torchstone.models.replay.aten_oracles import ADAPTED
from torchstone.models.replay.overloads import replayable
from torchstone.models.replay.periods import Period, period_of
from torchstone.models.replay.recorded_operands import operands_of
from torchstone.operators.gradients.derivatives import reverse_mode
from torchstone.operators.gradients.gradient_oracles import first_pass
from torchstone.operators.references import oracle_of, reference
from torchstone.operators.shape.cast_oracles import cast

#: They say how to make a tensor, and not what it holds.
_UNREAD = ("layout", "pin_memory", "non_blocking", "implicit", "generator")
#: To see whether larger tensors share memory, a device without storages would have to rewrite them.
_MOST_ALIASED = 2**24


class UnreplayableError(Exception):
    """It says why."""


class _NotUniqueError(Exception):
    """Several results would be right, so one period says nothing of another."""


@cache
def _stand_in(op: Operator, overload: Any) -> Operator:
    """A model needs every kernel that it calls, even one that is optional elsewhere."""
    made = copy.copy(op)
    made.aten, made.traits, made.function = None, Traits(random=op.traits.random), overload
    made.name = made.full_name = f"aten.{overload._opname}"
    vars(made)["forms"] = {}
    return made


def _ask(op: Operator, call: AtenCall) -> Reference:
    """`call` has `Array`s. An oracle may take by keyword what the schema has by position."""
    oracle = ADAPTED.get(call.packet) or oracle_of(op)
    assert oracle is not None
    formals = inspect.signature(oracle).parameters
    outs = {x.name for x in call.overload._schema.arguments if x.is_out}
    given = [(name, x) for name, x in zip(call.named, call.args, strict=False) if name not in _UNREAD]
    positional = [x for x in formals.values() if x.kind in (x.POSITIONAL_ONLY, x.POSITIONAL_OR_KEYWORD)]
    required = sum(x.default is x.empty for x in positional)
    given += [
        (name, x) for name, x in list(call.named.items())[len(given) : required] if name not in call.kwargs
    ]
    most = len(given) if any(x.kind is x.VAR_POSITIONAL for x in formals.values()) else len(positional)
    kwargs = dict(given[most:]) | {
        k: x for k, x in call.kwargs.items() if x is not None and k not in (*_UNREAD, *outs)
    }
    if "operator" in formals:
        kwargs["operator"] = op.full_name
    with host.current.get().aside(), float_errors.ignoring():
        answer = oracle(*(x for _, x in given[:most]), **kwargs)
    if answer is NotImplemented:
        raise UnreplayableError("its oracle cannot judge these arguments")
    return answer if isinstance(answer, Reference) else Reference(answer)


def _stored_in(target: Array, result: Any) -> Any:
    """A result that is written to a tensor is cast to its dtype."""
    if not isinstance(result, Expected) or result.dtype == target.dtype:
        return replace(result, host=target.host) if isinstance(result, Expected) else result
    if result.is_exact or not dtypes.is_inexact(target.dtype):
        return cast(result.values, target.dtype).unspecified_where(result.unspecified)
    return within(result.values, target.dtype, result.bound, result.source).unspecified_where(
        result.unspecified
    )


def _as_written(call: AtenCall, answer: Reference) -> Reference:
    """The oracle of a function, for an overload that writes to its first argument or to `out=`."""
    outs = [call.kwargs[x.name] for x in call.overload._schema.arguments if x.is_out]
    targets = list(leaves(outs or call.args[0])) if outs or call.is_in_place else []
    if not targets or any(x in answer.updates for x in targets):
        return answer
    results = list(answer.result) if isinstance(answer.result, list | tuple) else [answer.result]
    updates = {x: _stored_in(x, result) for x, result in zip(targets, results, strict=True)}
    returned = [Expected(x.data, x.dtype, unspecified=True, aliasing=x, host=x.host) for x in targets]
    count = len(call.overload._schema.returns)
    result = None if not count else returned[0] if count == 1 else tuple(returned)
    return Reference(result, answer.kind, {**answer.updates, **updates})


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
            return Replay(made, self.label).built() if made else None
        except UnreplayableError:
            return None

    def fitted(self, memory: int) -> Call:
        """At its real size if it fits, and else with the label `…@cut-down`."""
        try:
            _ = self.call.results
        except Exception as error:
            raise UnreplayableError("PyTorch refuses its arguments") from error
        for periodic in (True, False):
            rule = replayable()[self.call.packet].rule if periodic else None

            def excess(call: AtenCall, rule: Any = rule) -> float:
                work = costs.oracle_work(period_of(call, rule).call)
                return max(costs.memory(call) / memory, work / costs.MOST_WORK)

            if not (call := resizing.cut_down(self.call, excess)):
                raise UnreplayableError("it is too big for the memory limit, and cannot be cut down")
            try:
                made = Replay(call, self.label)._built(period_of(call, rule))
            except _NotUniqueError:
                continue
            return made if call is self.call else made.variant("cut-down")
        raise AssertionError

    def built(self) -> Call:
        try:
            return self._built(period_of(self.call, replayable()[self.call.packet].rule))
        except _NotUniqueError:
            return self._built(period_of(self.call, None))

    def _built(self, period: Period) -> Call:
        op, draw = replayable()[self.call.packet].op, Draw(f"models/{self.label}")
        try:
            operands = operands_of(period.call, draw)
            small = period.call.with_tensors(operands)
            wholes = {operands[part]: whole for part, whole in period.wholes.items()}
            made = (
                self._derivative(op, small, wholes)
                if self.call.backward
                else self._forward(op, small, wholes)
            )
        except (UnreplayableError, _NotUniqueError):
            raise
        except Exception as error:
            raise UnreplayableError("its oracle cannot judge these arguments") from error
        made.resizable = self
        return made

    def _whole(self, op: Operator, tiles: dict[Array, Array], wholes: dict[Array, TensorSpec]) -> Call:
        whole = self.call.with_tensors({spec: tiles[x] for x, spec in wholes.items()})
        made = Call(self.label, *whole.args, **whole.kwargs)
        made.layouts = {tiles[x]: spec.layout for x, spec in wholes.items() if spec.layout is not PLAIN}
        return _stand_in(op, self.call.overload).bind(made)

    def _forward(self, op: Operator, small: AtenCall, wholes: dict[Array, TensorSpec]) -> Call:
        answer = _as_written(small, _ask(op, small))
        tiles = {x: Tiled.of(x, spec.shape) for x, spec in wholes.items()}
        made = self._whole(op, tiles, wholes)
        is_tiled = small.args and any(isinstance(x, Tiled) for x in tiles.values())
        shapes = iter(x and x.shape for x in self.call.results or ())
        is_tiled = is_tiled or any(
            x and isinstance(y, Expected) and y.shape != x.shape and "size" in small.named
            for x, y in zip(self.call.results or (), leaves(answer.result), strict=False)
        )
        if is_tiled:
            if any(isinstance(x, Satisfies) for x in (*leaves(answer.result), *answer.updates.values())):
                raise _NotUniqueError
            repeat = partial(_repeating, is_large=costs.run_time(self.call) > _MOST_ALIASED, tiles=tiles)
            result = map_leaves(lambda x: repeat(x, next(shapes, None)), answer.result)
            updates = {tiles[x]: repeat(y, tiles[x].shape) for x, y in answer.updates.items()}
            answer = Reference(result, answer.kind, updates)
        made.expected = answer
        return made

    def _derivative(self, op: Operator, small: AtenCall, wholes: dict[Array, TensorSpec]) -> Call:
        """For attention, whose result is like its query but for the last dimension."""
        found = first_pass(op.bind(Call(self.label, *small.args, **small.kwargs)))
        if not found or not isinstance(reference(found[1]).result, tuple):
            raise UnreplayableError("its derivative has no reference")
        (of, first), tiles = found, {x: Tiled.of(x, spec.shape) for x, spec in wholes.items()}
        gradients = dict(zip(of.inputs, reference(first).result, strict=True))
        forward = self._whole(op, tiles, wholes)
        wanted = tuple(n for n in of.inputs if wholes[of.call.operands[n]].requires_grad)
        (seed,) = first.args[2]
        incoming = Tiled.of(seed, (*self.call.args[0].shape[:-1], seed.shape[-1]))
        made = reverse_mode(replace(of, call=forward, inputs=wanted), [incoming])
        results = (_repeating(gradients[n], forward.operands[n].shape, True, tiles) for n in wanted)
        made.layouts, made.expected = forward.layouts, replace(reference(first), result=tuple(results))
        return made


def _repeating(want: Any, whole: Shape | None, is_large: bool, tiles: dict[Array, Array]) -> Any:
    if not isinstance(want, Expected):
        return want
    aliasing = "maybe" if is_large else tiles.get(want.aliasing, want.aliasing)  # type: ignore[arg-type]
    if want.unspecified is True and isinstance(want.aliasing, Array):
        aliasing = tiles[want.aliasing]
    return replace(want, whole=None if whole == want.shape else whole, aliasing=aliasing, strides=None)
