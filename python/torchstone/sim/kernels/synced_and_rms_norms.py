"""SyncBatchNorm's kernels and RMS normalisation's backward, which the CPU lacks."""

from collections.abc import Sequence

import torch
from torch import Tensor

from torchstone.sim.kernels import kernel

Maybe = Tensor | None


def _wide(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _by_channel(values: Tensor, x: Tensor) -> Tensor:
    return values.reshape(-1, *[1] * (x.ndim - 2))


def _but_channels(x: Tensor) -> list[int]:
    return [0, *range(2, x.ndim)]


@kernel("_fused_rms_norm_backward")
def _rms_backward(
    incoming: Tensor, x: Tensor, line: Sequence[int], scale: Tensor, weight: Maybe, mask: Sequence[bool]
) -> tuple[Maybe, Maybe]:
    y, g = _wide(x) * scale, _wide(incoming)
    weighted = g if weight is None else g * weight
    own = scale * (weighted - y * (weighted * y).mean(list(range(-len(line), 0)), keepdim=True))
    of_weight = (g * y).reshape(scale.numel(), *line).sum(0)
    return own.to(x.dtype).contiguous() if mask[0] else None, of_weight.to(x.dtype) if mask[1] else None


@kernel("batch_norm_stats")
def _stats(x: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    variance, mean = torch.var_mean(_wide(x), _but_channels(x), correction=0)
    return mean, (variance + eps).rsqrt()


@kernel("batch_norm_elemt")
def _elemt(x: Tensor, weight: Maybe, bias: Maybe, mean: Tensor, scale: Tensor, eps: float) -> Tensor:
    y = (_wide(x) - _by_channel(mean, x)) * _by_channel(scale if weight is None else scale * weight, x)
    return (y if bias is None else y + _by_channel(bias, x)).to(x.dtype)


@kernel("batch_norm_elemt.out")
def _elemt_out(
    x: Tensor, weight: Maybe, bias: Maybe, mean: Tensor, scale: Tensor, eps: float, *, out: Tensor
) -> Tensor:
    return out.resize_(x.shape).copy_(_elemt(x, weight, bias, mean, scale, eps))


@kernel("batch_norm_gather_stats_with_counts")
def _gather_with_counts(
    x: Tensor,
    means: Tensor,
    scales: Tensor,
    running_mean: Maybe,
    running_var: Maybe,
    momentum: float,
    eps: float,
    counts: Tensor,
) -> tuple[Tensor, Tensor]:
    sizes = counts.to(means.dtype)[:, None]
    count = sizes.sum()
    mean = (sizes * means).sum(0) / count
    squares = (sizes * (1 / scales.square() - eps + (means - mean).square())).sum(0)
    for running, new in ((running_mean, mean), (running_var, squares / (count - 1))):
        if running is not None:
            running.copy_((1 - momentum) * _wide(running) + momentum * new)
    return mean, (squares / count + eps).rsqrt()


@kernel("batch_norm_gather_stats")
def _gather(
    x: Tensor,
    means: Tensor,
    scales: Tensor,
    running_mean: Maybe,
    running_var: Maybe,
    momentum: float,
    eps: float,
    count: int,
) -> tuple[Tensor, Tensor]:
    counts = means.new_full((len(means),), count)
    return _gather_with_counts(x, means, scales, running_mean, running_var, momentum, eps, counts)


@kernel("batch_norm_backward_reduce")
def _backward_reduce(
    incoming: Tensor,
    x: Tensor,
    mean: Tensor,
    scale: Tensor,
    weight: Maybe,
    of_input: bool,
    of_weight: bool,
    of_bias: bool,
) -> tuple[Maybe, ...]:
    g, dims, dtype = _wide(incoming), _but_channels(x), mean.dtype if weight is None else weight.dtype
    level, slope = g.sum(dims), (g * (_wide(x) - _by_channel(mean, x))).sum(dims)
    results = level, slope, (slope * scale).to(dtype), level.to(dtype, copy=True)
    mask = of_input, of_input, of_weight, of_bias
    return tuple(result if is_wanted else None for result, is_wanted in zip(results, mask, strict=True))


@kernel("batch_norm_backward_elemt")
def _backward_elemt(
    incoming: Tensor,
    x: Tensor,
    mean: Tensor,
    scale: Tensor,
    weight: Maybe,
    sum_dy: Tensor,
    sum_dy_xmu: Tensor,
    counts: Tensor,
) -> Tensor:
    count, factor = counts.sum(), scale if weight is None else scale * weight
    level, slope = _by_channel(sum_dy / count, x), _by_channel(scale.square() * sum_dy_xmu / count, x)
    centred = _wide(x) - _by_channel(mean, x)
    return ((_wide(incoming) - level - centred * slope) * _by_channel(factor, x)).to(x.dtype)
