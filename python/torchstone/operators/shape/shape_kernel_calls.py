"""`range`, the view beneath `reshape`, and two kernels that only ask about a tensor."""

from typing import Any

import torch

from torchstone.operators import Aten, Limitation, Shape, Traits, describe, dtypes, leave_out
from torchstone.operators.private_kernels import NO_FREE_OPERAND, FromSpace

FromSpace(up="length=37+start=5+step=3", down="length=37+down=True+past=True").declare(
    Aten(
        "range.step", (torch.int32, torch.int64, torch.float16, torch.float32, torch.float64), out="range.out"
    )
)
# The two overloads have other keywords, and this function knows both.
describe(Traits(function=torch.range, fixed_scalars=True), "aten.range.step")

FromSpace(split="rows=5+columns=3+view=split+layout=transposed", flat="rows=5+columns=3+view=flat").declare(
    Aten("_reshape_alias", (torch.uint8, torch.float32, torch.complex64), of=("reshape",))
)


def _is_set_to_view(x: torch.Tensor, base: torch.Tensor, size: Shape, stride: Shape, offset: int) -> Any:
    return torch.ops.aten.is_set_to.default(x, base.as_strided(size, stride, offset))


FromSpace(same="layout=sliced", shifted="other=offset").declare(Aten("is_set_to", (torch.float32,)))
describe(Traits(function=_is_set_to_view), "aten.is_set_to")
describe(Traits(layout_sensitive=True), "aten._reshape_alias", "aten.is_set_to")

_TRUTHS = (torch.bool, torch.int64, *dtypes.HALVES, torch.float32, torch.complex64)
FromSpace(small="truth=small").declare(Aten("_assert_async", _TRUTHS), Aten("_assert_async.msg", _TRUTHS))
leave_out(
    Limitation("combinations", "a failed assertion ends CUDA's context", part="false values"),
    "aten._assert_async",
    "aten._assert_async.msg",
)
leave_out(
    NO_FREE_OPERAND, "aten.range.step", "aten.is_set_to", "aten._assert_async", "aten._assert_async.msg"
)
leave_out(Limitation("layouts", "it has no tensor to read"), "aten.range.step")
