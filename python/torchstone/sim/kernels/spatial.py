"""CUDA's depthwise convolutions, and the backward of max pooling that MPS has."""

from collections.abc import Sequence

import torch
from torch import Tensor

from torchstone.sim.kernels import kernel

Ints = Sequence[int]


def _widened(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32)).clone(memory_format=torch.contiguous_format)


@kernel("_conv_depthwise2d")
@kernel("conv_depthwise3d")
def _depthwise(
    x: Tensor, weight: Tensor, size: Ints, bias: Tensor | None, stride: Ints, padding: Ints, dilation: Ints
) -> Tensor:
    operands = _widened(x), _widened(weight), None if bias is None else _widened(bias)
    result = torch.convolution(*operands, stride, padding, dilation, False, [0] * len(size), x.shape[1])
    return result.to(x.dtype).contiguous()


@kernel("_conv_depthwise2d.out")
def _depthwise_into(
    x: Tensor,
    weight: Tensor,
    size: Ints,
    bias: Tensor | None,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    *,
    out: Tensor,
) -> Tensor:
    result = _depthwise(x, weight, size, bias, stride, padding, dilation)
    return out.resize_(result.shape).copy_(result)


@kernel("max_pool2d_backward")
def _max_pool_backward(
    gradient: Tensor,
    x: Tensor,
    size: Ints,
    stride: Ints = (),
    padding: Ints = (0,),
    dilation: Ints = (1,),
    ceil_mode: bool = False,
) -> Tensor:
    geometry = size, stride, padding, dilation, ceil_mode
    _, indices = torch.ops.aten.max_pool2d_with_indices(x, *geometry)
    result: Tensor = torch.ops.aten.max_pool2d_with_indices_backward(gradient, x, *geometry, indices)
    return result
