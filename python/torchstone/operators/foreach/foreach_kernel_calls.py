"""Foreach overloads that OpInfo's calls do not reach."""

from collections.abc import Iterator

import numpy as np
import torch

from torchstone.operators import (
    SAVES_TIME,
    Aten,
    AtenFamily,
    Call,
    Calls,
    Draw,
    Limitation,
    Operator,
    array,
    dtypes,
)
from torchstone.operators.foreach.foreach_calls import ordinary_number
from torchstone.operators.foreach.tensor_lists import CHUNK, CHUNKED, many_shapes, tensors

ADD_TENSOR = Aten(
    "_foreach_add.Tensor",
    (*dtypes.FLOATS, torch.int32, torch.complex64),
    of=("_foreach_add",),
    inplace="_foreach_add_.Tensor",
)
POWSUM = Aten("_foreach_powsum.Scalar", dtypes.FLOATS, of=("_foreach_norm",))


class ListKernel(AtenFamily):
    def limitations(self, op: Operator) -> Iterator[Limitation]:
        yield from super().limitations(op)
        yield Limitation("long-lists", SAVES_TIME, except_in=(torch.float32, torch.bfloat16))


class AddTensor(ListKernel):
    """Python's `torch._foreach_add_` takes a 0-dim tensor for a number, unless `alpha` is given."""

    def limitations(self, op: Operator) -> Iterator[Limitation]:
        yield from super().limitations(op)
        yield Limitation("combinations", "CUDA's kernel refuses it", part="a CPU tensor as the addend")

    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        other, alpha = array(ordinary_number(dtype, 1), dtype), ordinary_number(dtype, 2)
        yield Call("alpha", tensors(draw, [(2, 3, 2, 11)], dtype, -4, 4), other, alpha=alpha)

    def long_lists(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        for label, shapes in {"chunks": CHUNKED, "many": many_shapes(115)}.items():
            yield Call(label, tensors(draw, shapes, dtype, -4, 4), array(1.25, dtype), alpha=0.75)


class PowerSum(ListKernel):
    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield Call("default", tensors(draw, [(2, 3, 2, 11)], dtype, -4, 4))
        yield Call("ord=1", tensors(draw, [(3, 37), (5,)], dtype, -4, 4), 1, torch.float64)

    def long_lists(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        """One element decides each long sum, so no chunk's share can be lost unseen."""
        places = (CHUNK + 4, CHUNK, CHUNK - 1)
        yield Call(
            "peaks", [array((np.arange(CHUNK + 5) == at) * (3 + n), dtype) for n, at in enumerate(places)]
        )
        yield Call("many", tensors(draw, many_shapes(403), dtype, -4, 4), 1)


AddTensor().declare(ADD_TENSOR)
PowerSum().declare(POWSUM)
