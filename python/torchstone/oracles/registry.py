"""Finds the oracle for a call, and asks it."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from torchstone import dtypes
from torchstone.accuracy import numerics
from torchstone.accuracy.expected import Expected, Reference
from torchstone.arrays import Array, leaves, map_leaves
from torchstone.cases.calls import Call
from torchstone.discovery import import_all
from torchstone.oracles.fallback import from_cpu

if TYPE_CHECKING:
    from torchstone.cases.catalogue import Operator

Oracle = Callable[..., Any]
_O = TypeVar("_O", bound=Oracle)

ORACLES: dict[str, Oracle] = {}


def oracle(*names: str) -> Callable[[_O], _O]:
    """Register the oracle of these OpInfos; a name without a variant stands for all variants.

    It takes the operator's arguments, with `Array`s for tensors, and must not change them. It returns a
    `Reference` or its `result`; or `NotImplemented` for a call that it cannot judge.
    """

    def register(function: _O) -> _O:
        for name in names:
            if ORACLES.setdefault(name, function) is not function:
                raise ValueError(f"{name} has two oracles")
        return function

    return register


def oracle_of(op: "Operator") -> Oracle | None:
    import_all("torchstone.oracles")
    return ORACLES.get(op.full_name) or ORACLES.get(op.name)


def reference(call: Call) -> Reference:
    """What is expected of `call`, and of every variant of it with the same arguments."""
    if not call.answer:
        answer = _ask(call)
        call.answer.append(_admit_flushing(call, answer) if numerics.declared.get().flush_to_zero else answer)
    return call.answer[0]


def _ask(call: Call) -> Reference:
    function = oracle_of(call.op)
    with np.errstate(all="ignore"):
        answer = function(*call.args, **call.kwargs) if function else NotImplemented
        if answer is NotImplemented:
            return from_cpu(call)
    return answer if isinstance(answer, Reference) else Reference(answer)


def _flushed(x: Any) -> Any:
    if not isinstance(x, Array) or not dtypes.is_inexact(x.dtype):
        return x
    tiny = dtypes.format_of(x.dtype).tiny
    real, imag = (np.where(np.abs(part) < tiny, part * 0, part) for part in (x.data.real, x.data.imag))
    data = dtypes.make_complex(real, imag) if x.dtype.is_complex else real
    return x if np.array_equal(data, x.data, equal_nan=True) else x.holding(data)


def _any_subnormal_for_zero(expected: Expected) -> Expected:
    """Subnormals that compare as zeros are ties, and the one that is picked may be copied unflushed."""
    if not expected.dtype.is_floating_point:
        return expected
    form = dtypes.format_of(expected.dtype)
    bound = np.where(expected.values == 0, form.tiny - form.subnormal, 0.0)
    return Expected(expected.values, expected.dtype, bound, signed_zeros=expected.signed_zeros)


def _admit_flushing(call: Call, answer: Reference) -> Reference:
    """Also accept what the call gives when its subnormal operands are taken as zero."""
    with np.errstate(all="ignore"):
        flushed = call.mapped("", _flushed)
    if flushed.operands == call.operands:
        return answer
    others = leaves(_ask(flushed).result)

    def widen(leaf: Any) -> Any:
        other = next(others, None)
        if isinstance(leaf, Expected) and isinstance(other, Expected) and leaf.shape == other.shape:
            return leaf.or_else(other).or_else(_any_subnormal_for_zero(other))
        return leaf

    return replace(answer, result=map_leaves(widen, answer.result))
