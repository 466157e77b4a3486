"""Products with 4-bit weights. The packed tensor has CUDA's shape, and its bytes in their first order."""

import torch
from torch import Tensor

from torchstone.sim.kernels import kernel


def _by_weight(x: Tensor, group: int) -> Tensor:
    return x.float().T.repeat_interleave(group, 1)


def _halves(packed: Tensor, columns: int) -> tuple[Tensor, Tensor]:
    pairs = packed.view(torch.uint8).reshape(columns, -1)
    return pairs >> 4, pairs & 15


@kernel("_convert_weight_to_int4pack")
def _pack(weight: Tensor, inner_tiles: int) -> Tensor:
    return weight.clone().view(torch.int32).reshape(len(weight) // 8, -1, 32, inner_tiles // 2)


@kernel("_weight_int4pack_mm")
def _product(x: Tensor, packed: Tensor, group: int, scales: Tensor) -> Tensor:
    codes = torch.stack(_halves(packed, 8 * len(packed)), -1).flatten(1).float()
    weight = (codes - 8) * _by_weight(scales[..., 0], group) + _by_weight(scales[..., 1], group)
    return (x.float() @ weight.to(x.dtype).float().T).to(x.dtype)


@kernel("_weight_int4pack_mm_with_scales_and_zeros")
def _product_with_zeros(x: Tensor, packed: Tensor, group: int, scales: Tensor, zeros: Tensor) -> Tensor:
    codes = torch.stack(_halves(packed, len(packed))[::-1], -1).flatten(1).float()
    weight = (codes - _by_weight(zeros, group)) * _by_weight(scales, group)
    return (x.float() @ weight.T).to(x.dtype)
