"""The dense kernels beneath sparse and jagged tensors, which convert from and to offsets of rows."""

import torch

from torchstone.operators import Aten, Limitation, Traits, describe, dtypes, leave_out
from torchstone.operators.private_kernels import NO_FREE_OPERAND, FromSpace, only_contiguous

_INDICES = (torch.int32, torch.int64)
_COMPRESS, _EXPAND = "_convert_indices_from_coo_to_csr", "_convert_indices_from_csr_to_coo"
_PAD, _UNPAD = "_jagged_to_padded_dense_forward", "_padded_dense_to_jagged_forward"

FromSpace(general="rows=11+entries=37", int32="rows=37+entries=11+int32=True").declare(
    Aten(_COMPRESS, _INDICES), Aten(f"{_COMPRESS}.out", (torch.int64,))
)
FromSpace(
    batch="batch=2x3+rows=11+entries=37", transpose="rows=37+entries=11+int32=True+transpose=True"
).declare(Aten(_EXPAND, _INDICES), Aten(f"{_EXPAND}.out", (torch.int64,)))
_CONTIGUOUS = [f"aten.{x}" for x in (_COMPRESS, f"{_COMPRESS}.out", _PAD, _UNPAD)]
describe(Traits(layout_sensitive=True), *_CONTIGUOUS)
leave_out(only_contiguous("operands"), *_CONTIGUOUS)
leave_out(NO_FREE_OPERAND, *(f"aten.{x}{form}" for x in (_COMPRESS, _EXPAND) for form in ("", ".out")))
leave_out(only_contiguous("outputs"), f"aten.{_COMPRESS}.out", f"aten.{_EXPAND}.out")

_JAGGED = (torch.int64, *dtypes.HALVES, torch.float32)
_SIZES = "sequences=5+longest=7+width=3"
FromSpace(longer=f"{_SIZES}+room=more+padding=-7.0", cut=f"{_SIZES}+room=less").declare(Aten(_PAD, _JAGGED))
FromSpace(longer=f"{_SIZES}+room=more", total=f"{_SIZES}+total=True").declare(Aten(_UNPAD, _JAGGED))
leave_out(
    Limitation(
        "combinations",
        "the CPU and CUDA do not both take them",
        part="several jagged dimensions, values that are no matrix, and empty operands",
    ),
    f"aten.{_PAD}",
    f"aten.{_UNPAD}",
)
describe(Traits(fixed_scalars=True), f"aten.{_PAD}")
