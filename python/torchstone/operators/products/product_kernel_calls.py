"""Dense products that only ATen has: with a wider result, with an activation, and `linear`'s backward."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from torchstone.operators import (
    Array,
    Aten,
    AtenFamily,
    Call,
    Calls,
    Draw,
    Limitation,
    Operator,
    Traits,
    array,
    describe,
    dtypes,
    leave_out,
)

SINGLE_AND_HALVES = (*dtypes.HALVES, torch.float32)


class OutDtype(AtenFamily):
    def __init__(self, *, is_batched: bool, has_addend: bool) -> None:
        self.is_batched, self.has_addend = is_batched, has_addend

    def limitations(self, op: Operator) -> Iterator[Limitation]:
        yield from super().limitations(op)
        yield Limitation("out", "CUDA does not resize it", part="an out= of another shape")

    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        batch = (3,) if self.is_batched else ()
        operands = [draw.ordinary((*batch, *shape), dtype) for shape in ((7, 37), (37, 5))]
        if self.has_addend:
            operands.insert(0, draw.ordinary((*batch, 7, 5), dtype))
        scalars = {"beta": 0.6, "alpha": -1.3} if self.has_addend else {}
        yield Call("float32", *operands, torch.float32, **scalars)
        yield Call("same", *operands, dtype)


def _with_sized_out(info: Aten, *args: Any, out: torch.Tensor | None = None, **kwargs: Any) -> Any:
    *_, a, b, _ = args
    if out is not None and out.ndim == 1:
        out.resize_(*a.shape[:-1], b.shape[-1])
    return info.op(*args, out=out, **kwargs)


for _name in ("mm", "addmm", "bmm", "baddbmm"):
    _info = Aten(
        f"{_name}.dtype",
        dtypes.HALVES,
        of=(_name,),
        out=f"{_name}.dtype_out",
        on_cpu=False,
        cuda_majors=range(8, 100),
        in_models=_name != "baddbmm",
    )
    OutDtype(is_batched=_name.startswith("b"), has_addend="add" in _name).declare(_info)
    describe(Traits(function=partial(_with_sized_out, _info)), _info.name)


class AddmmActivation(AtenFamily):
    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        a, b = draw.ordinary((7, 37), dtype, -1, 1), draw.ordinary((37, 5), dtype, -1, 1)
        yield Call("gelu", draw.ordinary((7, 5), dtype), a, b, beta=0.6, alpha=-1.3, use_gelu=True)
        yield Call("relu", draw.ordinary(5, dtype), a, b)


AddmmActivation().declare(
    Aten("_addmm_activation", dtypes.FLOATS, of=("addmm",), out="_addmm_activation.out")
)
leave_out(
    Limitation("combinations", "CUDA then skips the activation", part="sums of no terms"),
    "aten._addmm_activation",
)


def zeroed_out(op: Operator, x: Array, coefficients: Array) -> dict[str, Array]:
    """The keyword of `_compute_linear_combination.out`, which adds to what its output holds."""
    zeros = array(np.zeros((coefficients.shape[0], *x.shape[1:])), x.dtype)
    return {"out": zeros.as_written()} if op.name.endswith(".out") else {}


class LinearCombination(AtenFamily):
    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        x, coefficients = draw.ordinary((5, 2, 7, 9), dtype), draw.ordinary((3, 5), dtypes.real_of(dtype))
        yield Call("plain", x, coefficients, **zeroed_out(op, x, coefficients))


_COMBINED = (torch.bfloat16, torch.float32, torch.float64, torch.complex64)
LinearCombination().declare(
    Aten("_compute_linear_combination", _COMBINED, of=("matrix_exp",)),
    Aten("_compute_linear_combination.out", (torch.float32, torch.complex64), of=("matrix_exp",)),
)
leave_out(
    Limitation("combinations", "the kernels add to it", part="an out= that is not all zeros"),
    "aten._compute_linear_combination.out",
)


def _wanted_gradients(x: Any, grad: Any, weight: Any, mask: Sequence[bool]) -> tuple[Any, ...]:
    """A kernel may return more, as MPS does the weight's gradient with that of the bias."""
    results = torch.ops.aten.linear_backward.default(x, grad, weight, mask)
    return tuple(result if is_wanted else None for result, is_wanted in zip(results, mask, strict=True))


class LinearBackward(AtenFamily):
    def traits(self) -> Traits:
        return Traits(function=_wanted_gradients)

    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        operands = (draw.ordinary(shape, dtype) for shape in ((2, 3, 7, 37), (2, 3, 7, 5), (5, 37)))
        yield Call("all", *operands, [True, True, True])


LinearBackward().declare(
    Aten("linear_backward", SINGLE_AND_HALVES, of=("nn.functional.linear",), on_cpu=False, cuda=())
)
