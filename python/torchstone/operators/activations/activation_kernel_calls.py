"""The kernels of activations that OpInfo does not call: backward ones, and `out=` overloads."""

import torch

from torchstone.operators import Aten, AtenFamily, Call, Calls, Draw, Operator, dtypes


class GeluBackward(AtenFamily):
    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        grad, x = (draw.ordinary((2, 3, 5, 7), dtype) for _ in range(2))
        yield Call("tanh", grad, x, approximate="tanh")
        yield Call("none", grad, x)


GeluBackward().declare(
    Aten("gelu_backward", dtypes.FLOATS, of=("nn.functional.gelu",), out="gelu_backward.grad_input")
)
