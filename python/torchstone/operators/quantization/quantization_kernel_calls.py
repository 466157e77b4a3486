"""The kernels of quantization-aware training."""

import torch

from torchstone.operators import Aten, Limitation, dtypes, leave_out
from torchstone.operators.private_kernels import FromSpace, only_contiguous

_TENSOR = "fake_quantize_per_tensor_affine_cachemask"
_TENSOR_PARAMETERS = "_fake_quantize_per_tensor_affine_cachemask_tensor_qparams"
_CHANNEL = "fake_quantize_per_channel_affine_cachemask"
_LEARNED_TENSOR = "_fake_quantize_learnable_per_tensor_affine"
_LEARNED_CHANNEL = "_fake_quantize_learnable_per_channel_affine"
_OBSERVING = "_fused_moving_avg_obs_fq_helper"
_BACKWARD = (f"{_LEARNED_TENSOR}_backward", f"{_LEARNED_CHANNEL}_backward")

_SINGLE = (torch.float32,)
_MODELS = (*dtypes.HALVES, torch.float32)
_GENERAL = "shape=2xLxNx3+length=5+others=7"

FromSpace(general=_GENERAL, ties="length=3+others=37+levels=int8+scale=ties").declare(
    Aten(_TENSOR, dtypes.FLOATS),
    Aten(_TENSOR_PARAMETERS, _MODELS),
    Aten(_CHANNEL, _MODELS),
    Aten(_LEARNED_TENSOR, _SINGLE),
    Aten(_LEARNED_CHANNEL, _SINGLE),
)
FromSpace(general=f"{_GENERAL}+factor=0.3").declare(*(Aten(name, _SINGLE) for name in _BACKWARD))
FromSpace(
    rows="shape=Lx2xN+length=5+others=7+per-row=True",
    first="length=3+others=37+state=first+symmetric=True+levels=int8",
).declare(Aten(_OBSERVING, _SINGLE))

_ALL = (_TENSOR, _TENSOR_PARAMETERS, _CHANNEL, _LEARNED_TENSOR, _LEARNED_CHANNEL, _OBSERVING, *_BACKWARD)
leave_out(
    Limitation("outliers", "some kernels convert NaN to an integer, which is undefined"),
    *(f"aten.{name}" for name in _ALL),
)
leave_out(only_contiguous("statistics and parameters"), f"aten.{_OBSERVING}")
for _name, _part, _reason in (
    (_BACKWARD[0], "negative zero points", "on every device it rounds them otherwise than its forward does"),
    (_BACKWARD[1], "vectors", "on every device it then sums the gradients of all channels"),
    (_BACKWARD[0], "empty operands", "it returns its operands as their gradients"),
    (_BACKWARD[1], "empty operands", "it returns its operands as their gradients"),
    (_OBSERVING, "scales below 6.1e-5", "the CPU raises them to that, and CUDA does not"),
    (_OBSERVING, "channels on a later dimension", "the kernels take them to be on the first"),
):
    leave_out(Limitation("combinations", _reason, part=_part), f"aten.{_name}")
