"""The overloads behind `<<` and `>>`, and the quotient by a number that graphs hold."""

import torch

from torchstone.operators import Aten, Limitation, dtypes, leave_out
from torchstone.operators.private_kernels import FromSpace

_SHAPE = "batch=2xNx2+rows=3+inner=7"
_SHIFTED = (torch.uint8, torch.int16, torch.int32, torch.int64)

for _side, _public in (("l", "bitwise_left_shift"), ("r", "bitwise_right_shift")):
    for _kind, _levels in (("Tensor", _SHAPE), ("Scalar", f"{_SHAPE}+count=3")):
        FromSpace(general=_levels).declare(
            Aten(f"__{_side}shift__.{_kind}", _SHIFTED, of=(_public,), inplace=f"__i{_side}shift__.{_kind}")
        )

FromSpace(
    floor=f"{_SHAPE}+mode=floor",
    trunc="rows=3+inner=37+mode=trunc+divisor=-2",
    true="rows=3+inner=37+divisor=0.1",
).declare(
    Aten(
        "div.Scalar_mode",
        (torch.int64, *dtypes.HALVES, torch.float32),
        of=("div",),
        inplace="div_.Scalar_mode",
    )
)
leave_out(
    Limitation("combinations", "the public operator has them, where they are defined", part="divisors of 0"),
    "aten.div.Scalar_mode",
)
