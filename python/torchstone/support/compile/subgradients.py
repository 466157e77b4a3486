"""Gradients at ties and kinks. A kernel may choose any subgradient, but a compiler is given PyTorch's."""

from typing import Any

import numpy as np

from torchstone.accuracy.expected import Expected, Reference, Satisfies
from torchstone.accuracy.nonfinite import finite_part
from torchstone.catalogue.calls import Call
from torchstone.catalogue.draw import Draw
from torchstone.core import dtypes
from torchstone.core.arrays import Array, leaves
from torchstone.core.vocabulary import OracleKind
from torchstone.operators.gradients.derivatives import reverse_mode
from torchstone.operators.gradients.double_precision import wide_values
from torchstone.operators.gradients.finite_differences import differentiable
from torchstone.operators.references import reference

#: Where activations have their kinks, beside their own arguments.
_KINKS = (0, 0, 1, -1, 3, -3, 6, 0.5)
#: Another subgradient is off by a share of the incoming gradient, and roundings by far less than this one.
_SHARE = 1 / 8


def _on_kinks(call: Call) -> Call:
    """Scalars become quarters, which every dtype holds. Operands hold only those, and the usual kinks."""
    draw = Draw(f"{call.op}/{call.label}/ties")

    def held(x: Any) -> Any:
        return (
            round(x * 4) / 4
            if type(x) is float and 0.2 < abs(x) < 16 and not call.op.traits.fixed_scalars
            else x
        )

    numbers = [held(x) for x in leaves((call.args, call.kwargs)) if type(x) in (int, float) and abs(x) < 16]
    kinks = np.array([*_KINKS, *numbers, *(-x for x in numbers)], np.float64)
    kinks = kinks[kinks * 4 % 1 == 0]

    def changed(x: Any) -> Any:
        if not (isinstance(x, Array) and x.broadcastable and x.dtype in dtypes.FLOATS and x.size):
            return held(x)
        low, high = x.data.min(), x.data.max()
        inside = kinks if low < -1 < 1 < high else kinks[(low <= kinks) & (kinks <= high)]
        return x.with_values(inside[draw.indices(x.shape, len(inside)).data]) if len(inside) else x

    return call.mapped("", changed)


def backward_at_ties(call: Call) -> Call | None:
    """None if a rounding could decide the side: the operator must be elementwise, or only select."""
    call = _on_kinks(call)
    answer = reference(call)
    outputs = [x for x in answer.outputs if isinstance(x, Expected)]
    is_open = any(isinstance(x, Satisfies) for x in leaves(answer.result))
    is_open |= any(np.any(x.unspecified) for x in outputs)
    if is_open or not (call.op.traits.elementwise or all(x.is_exact for x in outputs)):
        return None
    if not (of := differentiable(call)):
        return None
    draw = Draw(f"{call.op}/{call.label}/ties/incoming")
    derived = reverse_mode(
        of, [draw.integers(answer.outputs[n].shape, answer.outputs[n].dtype, 1, 2) for n in of.outputs]
    )
    try:
        values = wide_values(derived)
    except Exception:  # the suite `gradients` reports a formula that raises
        return None
    source = "the CPU's subgradient in double precision"
    gradients = (
        Expected(
            x,
            call.operands[n].dtype,
            _SHARE * (1 + np.abs(finite_part(x))),
            source,
            unspecified=~(np.abs(x) < 2**10),
        )
        for n, x in zip(of.inputs, values, strict=True)
    )
    derived.expected = Reference(tuple(x.maybe_viewing() for x in gradients), OracleKind.WIDER)
    return derived
