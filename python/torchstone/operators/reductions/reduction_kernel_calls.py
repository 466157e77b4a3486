"""The kernels beneath softmax, scans and norms, and the `out=` overloads of reductions."""

import torch

from torchstone.operators import Aten, Limitation, Traits, describe, dtypes, leave_out
from torchstone.operators.private_kernels import FromSpace, only_contiguous

_MODELS = (*dtypes.HALVES, torch.float32)
_ORDERED = (torch.int64, torch.bfloat16, torch.float32)
_OUTER = "shape=OxRxK+short=5+length=7+contents=ordinary"
_INNER = "shape=KxR+short=3+length=37+contents=ordinary"
_SEVERAL = "shape=rOxKxR+short=5+length=7+contents=ordinary"

FromSpace(outer=_OUTER, inner=f"{_INNER}+negative=True").declare(
    Aten("_softmax.out", _MODELS, of=("softmax",)),
    Aten("_log_softmax.out", _MODELS, of=("log_softmax",)),
    Aten(
        "_logcumsumexp",
        (torch.float16, torch.float32, torch.complex64),
        of=("logcumsumexp",),
        out="_logcumsumexp.out",
    ),
)
FromSpace(outer="shape=OxRxK+lines=5+length=7", inner="shape=KxR+lines=3+length=37+negative=True").declare(
    Aten("_softmax_backward_data.out", _MODELS, of=("softmax",)),
    Aten("_log_softmax_backward_data", _MODELS, of=("log_softmax",)),
    Aten("_log_softmax_backward_data.out", (torch.float32,), of=("log_softmax",)),
)
leave_out(
    only_contiguous("outputs"),
    *(f"aten._{name}softmax{kind}.out" for name in ("", "log_") for kind in ("", "_backward_data")),
)

FromSpace(outer=_OUTER, inner=_INNER).declare(
    Aten("_cummax_helper", _ORDERED, of=("cummax",)), Aten("_cummin_helper", _ORDERED, of=("cummin",))
)
leave_out(
    Limitation(
        "combinations",
        "the public operator deals with them itself",
        part="negative dimensions, and empty or 0-dim operands",
    ),
    "aten._cummax_helper",
    "aten._cummin_helper",
)

FromSpace(whole="shape=rOxrKxR+short=5+length=7").declare(Aten("_aminmax", _ORDERED, of=("aminmax",)))
FromSpace(outer=_OUTER, inner=f"{_INNER}+negative=True+keepdim=True").declare(
    Aten("_aminmax.dim", _ORDERED, of=("aminmax",)),
    Aten("median.dim", (torch.int32, torch.float32), of=("median",), out="median.dim_values"),
    Aten("nanmedian.dim", (torch.float16, torch.float32), of=("nanmedian",), out="nanmedian.dim_values"),
    Aten("prod.dim_int", (torch.int32, torch.float32, torch.complex64), of=("prod",), out="prod.int_out"),
)
leave_out(
    Limitation(("layouts", "combinations"), "the public operator has them", part="strides of 0"),
    "aten.median.dim",
    "aten.nanmedian.dim",
)

leave_out(Limitation("outliers", "the public operator has them"), "aten.median.dim", "aten.nanmedian.dim")

_NORMED = (torch.bfloat16, torch.float32, torch.complex64)
FromSpace(several=f"{_SEVERAL}+p=3.0", inner=f"{_INNER}+negative=True+keepdim=True").declare(
    Aten("norm.ScalarOpt_dim", _NORMED, of=("norm",), out="norm.out"),
    Aten("norm.ScalarOpt_dim_dtype", (torch.float16, torch.float32), of=("norm",), out="norm.dtype_out"),
    Aten("linalg__powsum", _NORMED, of=("linalg.vector_norm",)),
)
describe(Traits(fixed_scalars=True), "aten.linalg__powsum")
leave_out(
    Limitation("combinations", "a sum of such powers is no part of a norm", part="the orders 0 and ±inf"),
    "aten.linalg__powsum",
)
