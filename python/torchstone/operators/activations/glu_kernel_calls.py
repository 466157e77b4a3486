"""The derivatives of glu: backward, forward mode, and the forward mode of backward."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from torchstone.operators import Array, Aten, AtenFamily, Call, Calls, Data, Draw, Operator, Shape, dtypes
from torchstone.operators.activations.backward_kernel_calls import hard_values, portable
from torchstone.operators.elementwise.operand_choices import ordinary
from torchstone.operators.elementwise.smooth_operands import Smooth, edges

_SMOOTH = Smooth()
Make = Callable[[Shape], Array]


def _halves(x: Array, dim: int) -> tuple[Data, Data]:
    """The first half, and the gate that the second makes."""
    first, second = np.split(x.data, 2, dim)
    with np.errstate(over="ignore"):
        return first, 1 / (1 + np.exp(-second))


def _fixed(x: Array) -> Array:
    """Another operand is computed from it, so no axis may change its values."""
    return replace(x, broadcastable=False)


def _backward(make: Make, x: Array, dim: int) -> list[Array]:
    return [make(np.split(x.data, 2, dim)[0].shape), x]


def _jvp(make: Make, x: Array, dim: int) -> list[Array]:
    first, gate = _halves(x, dim)
    return [portable(first * gate, x.dtype), _fixed(x), make(x.shape)]


def _backward_jvp(make: Make, x: Array, dim: int) -> list[Array]:
    first, gate = _halves(x, dim)
    grad = make(first.shape)
    parts = [grad.data * gate, grad.data * gate * first * (1 - gate)]
    return [
        portable(np.concatenate(parts, dim), x.dtype),
        _fixed(grad),
        _fixed(x),
        make(first.shape),
        make(x.shape),
    ]


@dataclass(frozen=True)
class GluDerivative(AtenFamily):
    operands: Callable[[Make, Array, int], Sequence[Array]]

    def call(self, label: str, draw: Draw, x: Array, dim: int) -> Call:
        return Call(label, *self.operands(lambda shape: ordinary(_SMOOTH, draw, shape, x.dtype), x, dim), dim)

    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield self.call("dim=1", draw, _SMOOTH.ordinary(draw, (3, 10, 2, 19), dtype), 1)
        yield self.call("dim=-1", draw, _SMOOTH.ordinary(draw, (3, 2, 74), dtype), -1)

    def values(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        """In the half that makes the gate."""
        for name, gate in hard_values(Smooth(points=edges()), draw, dtype):
            first = _SMOOTH.ordinary(draw, gate.shape, dtype)
            yield self.call(name, draw, first.with_values([first.data, gate.data]), 0)


_GLU = ("nn.functional.glu",)
GluDerivative(_backward).declare(Aten("glu_backward", dtypes.FLOATS, of=_GLU, out="glu_backward.grad_input"))
GluDerivative(_jvp).declare(Aten("glu_jvp", (torch.float32, torch.float64), of=_GLU, cuda=dtypes.FLOATS))
GluDerivative(_backward_jvp).declare(Aten("glu_backward_jvp", dtypes.FLOATS, of=_GLU))
