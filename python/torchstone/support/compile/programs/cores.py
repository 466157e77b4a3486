"""The call that a program is built around, and the operands that it gets."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import torch

from torchstone.accuracy.expected import Expected
from torchstone.catalogue.calls import Call, Form
from torchstone.catalogue.operator import Operator
from torchstone.catalogue.picking import Kind
from torchstone.core import dtypes
from torchstone.core.arrays import Array, leaves, map_leaves
from torchstone.core.layouts import PLAIN
from torchstone.core.placement import poison
from torchstone.operators.combinations import Combinations
from torchstone.operators.references import reference
from torchstone.support.compile import call_graphs
from torchstone.support.compile.programs import movements, producers
from torchstone.support.compile.programs.builder import Builder, Var, require
from torchstone.support.compile.programs.steps import RejectedError

_SOURCES = {"typical": 3, "arguments": 3, "samples": 4, "sizes": 1}
_KINDS = {Kind.ORDINARY: 12, Kind.LARGE: 1, Kind.SPECIAL: 1}
#: These take any integers.
_WRAPPING = ("add", "sub", "rsub", "mul", "neg", "abs", "square", "sum", "cumsum", "prod", "to")
_SPECIAL = (np.nan, np.inf, -np.inf, 0.0)
_MOST_LISTED, _MOST_OPERANDS = 20_000, 12


@lru_cache(maxsize=8)
def _listed(op: Operator, dtype: torch.dtype, source: str) -> list[Call]:
    found = filter(call_graphs.suits, call_graphs.from_source(op, dtype, source))
    return [x for x in found if all(0 < y.size <= _MOST_LISTED for y in x.operands)]


def chosen(b: Builder, op: Operator, dtype: torch.dtype, *, dynamic: bool, resized: bool) -> Call:
    """From the operator's space, or from its lists. Only the first can be `resized`."""
    key, call = b.draw.key, None
    if b.chance(0.8 if dynamic else 0.45):
        space = Combinations(op, dtype)
        call = call_graphs.sampled(space, key, b.weighted(_KINDS))
        call = space.resized(call) if call and resized else call
    else:
        call = b.one_of(_listed(op, dtype, b.weighted(_SOURCES)))
        if b.chance(0.4):
            call = call_graphs.other_way(call, b.below(2**20)) or call
    if not call or not call_graphs.suits(call) or len(call.operands) > _MOST_OPERANDS or call.spelling:
        raise RejectedError
    return call


def _coarser(x: Array, grain: int) -> Array:
    """Multiples of 1 / grain within the range of its values, on which most results are exact."""
    if not (x.broadcastable and x.dtype in dtypes.FLOATS and x.size and np.isfinite(x.data).all()):
        return x
    low, high = np.ceil(x.data.min() * grain), np.floor(x.data.max() * grain)
    return x.with_values(np.clip(np.round(x.data * grain), low, high) / grain + 0.0) if high - low > 1 else x


def _wrapping(b: Builder, x: Array) -> Array:
    """Narrow integers over their whole range, so that results overflow."""
    is_narrow = x.broadcastable and x.dtype in (torch.uint8, torch.int8, torch.int16, torch.int32)
    return x.with_values(b.draw.any_integers(x.shape, x.dtype).data) if is_narrow else x


def _related(b: Builder, x: Array, made: dict[Array, Var]) -> Var | None:
    """An earlier operand again, or its values in another order."""
    alike = [y for y in made.values() if (y.shape, y.dtype) == (x.shape, x.dtype)]
    if not (alike and x.broadcastable and producers.stands_for(b, first := alike[0], x)):
        return None
    return first if b.chance(0.5) or not x.ndim or max(x.shape) < 2 else movements.rearranged(b, first)


def operands_of(b: Builder, call: Call, produced: int) -> dict[Array, Var]:
    """At most so many are made inside the graph."""
    grain = 64 if b.differentiable else b.one_of((1, 1, 4, 4, 4, 0))
    is_plain = not call.op.traits.random  # whose oracles tell the draws from the operands' values
    movable = [
        x for x in call.operands if not x.host and (x.layout is PLAIN or not call.op.traits.layout_sensitive)
    ]
    order = [movable[n] for n in b.shuffled(len(movable))]
    inside = (movable[:1] + [x for x in order if x is not movable[0]] if b.chance(0.5) else order)[:produced]
    made: dict[Array, Var] = {}
    is_special = b.chance(0.08) and not b.differentiable and not call.op.leaves_out("outliers", torch.float32)
    wraps = b.chance(0.5) and call.op.name in _WRAPPING
    for x in call.operands:
        layout = call.layout_of(x)
        values = (
            _coarser(x, grain)
            if grain and is_plain
            else replace(x, broadcastable=x.broadcastable and is_plain)
        )
        values = _wrapping(b, values) if wraps and not layout.overlaps else values
        if is_special and values.broadcastable and x.dtype in dtypes.FLOATS and not layout.overlaps:
            values = b.draw.sprinkled(values, _SPECIAL[: 4 if call.op.traits.elementwise else 1])
        if x in movable and b.chance(0.12) and (again := _related(b, values, made)):
            made[x] = again
        elif x in inside:
            made[x] = producers.produce(b, values.laid_out(PLAIN))
            tensor = made[x].tensor
            is_bound = call.op.traits.layout_sensitive and call.op.name not in ("view", "as_strided")
            require(not is_bound or (tensor.is_contiguous() and not tensor.storage_offset()))
        else:
            require(not (b.differentiable and layout.overlaps))
            made[x] = b.given(replace(values, layout=layout))
    return made


def caller(b: Builder, call: Call, made: dict[Array, Var]) -> Callable[[], list[Var]]:
    """What adds the call as a step, each time that it is used."""
    answer = reference(call)
    args, kwargs = map_leaves(lambda x: made[x] if isinstance(x, Array) else x, (call.args, call.kwargs))
    updates = [made[x] for x in answer.updates]
    into: list[Var] = list(leaves(args[0])) if call.form is Form.INPLACE else []
    out: Any = None
    if call.form is Form.OUT and not b.differentiable:
        into = [b.given(poison(x.shape, x.dtype)) for x in answer.outputs if isinstance(x, Expected)]
        alike = [x for x in made.values() if [(x.shape, x.dtype)] == [(y.shape, y.dtype) for y in into]]
        into = [b.one_of(alike)] if alike and call.op.traits.elementwise and b.chance(0.4) else into
        out = tuple(into) if call.several_outs else into[0]
    is_free = not call.op.traits.random
    drawn = {x: replace(x.with_values(made[x].data), broadcastable=x.broadcastable and is_free) for x in made}

    def add() -> list[Var]:
        """An earlier step may have written to an operand, and some kernels do not check theirs."""
        require(all(producers.stands_for(b, made[x], values) for x, values in drawn.items()))
        return b.calls(call.op, args, kwargs, call.function, into=into, updates=updates, out=out)

    return add
