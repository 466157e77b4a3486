"""Asks an operator's oracle about a call of an overload, in any of its forms."""

import inspect
from dataclasses import replace
from typing import Any

from torchstone.accuracy.expected import Expected, Reference, anything, within
from torchstone.catalogue.operator import Operator
from torchstone.core import dtypes, float_errors, host
from torchstone.core.arrays import Array, leaves
from torchstone.models.replay.aten_calls import AtenCall
from torchstone.models.replay.aten_oracles import ADAPTED
from torchstone.operators.references import oracle_of
from torchstone.operators.shape.cast_oracles import cast

#: They say how to make a tensor, and not what it holds.
_UNREAD = ("layout", "pin_memory", "non_blocking", "implicit", "generator")


def reference_of(op: Operator, call: AtenCall) -> Reference:
    """`call` has `Array`s."""
    return _as_written(call, _ask(op, call))


def _ask(op: Operator, call: AtenCall) -> Reference:
    """An oracle may take by keyword what the schema has by position."""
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
    most = len(positional)
    if any(x.kind is x.VAR_POSITIONAL for x in formals.values()):
        keywords = [name for name, x in formals.items() if x.kind is x.KEYWORD_ONLY] + ["dtype"]
        most = next((n for n, (name, _) in enumerate(given) if name in keywords), len(given))
    kwargs = dict(given[most:]) | {
        k: x for k, x in call.kwargs.items() if x is not None and k not in (*_UNREAD, *outs)
    }
    if "operator" in formals:
        kwargs["operator"] = op.full_name
    with host.current.get().aside(), float_errors.ignoring():
        answer = oracle(*(x for _, x in given[:most]), **kwargs)
    if answer is NotImplemented:
        raise NotImplementedError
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
    shapes = {x: y.shape if isinstance(y, Expected) else x.shape for x, y in updates.items()}
    returned = [replace(anything(shapes[x], x.dtype), aliasing=x, host=x.host) for x in targets]
    count = len(call.overload._schema.returns)
    result = None if not count else returned[0] if count == 1 else tuple(returned)
    return Reference(result, answer.kind, {**answer.updates, **updates})
