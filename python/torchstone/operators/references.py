"""Finds the oracle for a call, and asks it."""

from dataclasses import replace
from typing import Any

import numpy as np

from torchstone.accuracy.expected import Expected, Reference
from torchstone.catalogue.calls import Call
from torchstone.catalogue.cpu_reference import from_cpu
from torchstone.catalogue.operator import Operator
from torchstone.catalogue.oracles import ORACLES, Oracle
from torchstone.core import dtypes, float_errors, host, numerics
from torchstone.core.arrays import Array, leaves, map_leaves
from torchstone.operators.families import load_oracles


def oracle_of(op: Operator) -> Oracle | None:
    load_oracles()
    return ORACLES.get(op.full_name) or ORACLES.get(op.name)


def reference(call: Call) -> Reference:
    """What is expected of `call`, and of every variant of it with the same arguments."""
    if call.expected:
        return call.expected
    if call.op not in call.oracle_cache:
        answer, flushes = _ask(call), numerics.declared.get().flush_to_zero
        call.oracle_cache[call.op] = _admit_flushing(call, answer) if flushes else answer
    return call.oracle_cache[call.op]


def _ask(call: Call) -> Reference:
    function = oracle_of(call.op)
    with host.current.get().aside(), float_errors.ignoring():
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
    return x if np.array_equal(data, x.data, equal_nan=True) else x.with_values(data)


def _any_subnormal_for_zero(expected: Expected) -> Expected:
    """Subnormals that compare as zeros are ties, and the one that is picked may be copied unflushed."""
    if not expected.dtype.is_floating_point:
        return expected
    form = dtypes.format_of(expected.dtype)
    bound = np.where(expected.values == 0, form.tiny - form.subnormal, 0.0)
    return Expected(expected.values, expected.dtype, bound, signed_zeros=expected.signed_zeros)


def _admit_flushing(call: Call, answer: Reference) -> Reference:
    """Also accept what the call gives when its subnormal operands are taken as zero."""
    with float_errors.ignoring():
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
