"""Operands of a normalisation and of its backward kernel, as one line for each statistic."""

import math
from dataclasses import replace

import numpy as np
import torch

from torchstone.operators import DENSE, Array, Data, Draw, Shape, array, dtypes, tiled

#: With larger inputs, a result could leave the range of float16.
_MOST = 4096
#: The gradient of a shorter line cancels almost to nothing, unless its spread is fair and epsilon is large.
SHORT = 8


def lines_of(lines: int, count: int, dtype: torch.dtype, draw: Draw, statistics: str = "ordinary") -> Array:
    """One line for each statistic, with a mean and a spread of its own, so that no other's will do.

    In a long line, one element weighs as much as the rest: the last, or any. About half of the lines are
    extreme, if any is, and the others keep the check sharp.
    """
    noise = tiled((lines, count), lambda shape: draw.ordinary(shape, dtype, -2, 2))
    mean, spread = (draw.ordinary((lines, 1), torch.float32, *limits).data for limits in ((-2, 2), (0.5, 2)))
    if count < SHORT:
        apart = np.where(np.arange(count) % 2, 1, -1) + noise.data / 4
        return noise.with_values(apart * spread + mean / 2)
    is_extreme = draw.mask((lines, 1)).data | (np.arange(lines) == 0)[:, None]
    if statistics == "large-mean":
        mean = mean + is_extreme * 2.0 ** min(dtypes.format_of(dtype).digits - 2, 10)
    elif statistics == "constant":
        mean, spread = np.where(is_extreme, np.rint(mean), mean), spread * ~is_extreme
    elif statistics != "ordinary":  # the squares leave the range of float16, or are less than epsilon
        factor = np.where(is_extreme, 2.0**7 if statistics == "large" else 2.0**-10, 1)
        mean, spread = mean * factor, spread * factor
    data = noise.data * spread
    if count > 16:
        places = np.where(draw.mask(lines).data, count - 1, draw.indices(lines, count).data)
        data[np.arange(lines), places] = np.minimum(spread[:, 0] * math.isqrt(count), _MOST)
    data += mean
    return noise.with_values(data)


def reshaped(x: Array, shape: Shape) -> Array:
    return x.like(x.data.reshape(shape), x.dtype)


def fixed(x: Array) -> Array:
    """No axis changes its values, so it still agrees with the statistics that were taken of it."""
    return replace(x, broadcastable=False)


def saved(values: Data, dtype: torch.dtype) -> Array:
    """A statistic from a forward kernel. It is contiguous, and backward kernels rely on that."""
    return array(values, dtype).laid_out(DENSE)


def statistics_of(lines: Array, eps: float, *, centred: bool = True) -> tuple[Data, Data]:
    """Each line's mean and inverse deviation."""
    mean = lines.data.mean(axis=1, keepdims=True) * centred
    return mean, 1 / np.sqrt(np.square(lines.data - mean).mean(axis=1, keepdims=True) + eps)


def incoming_for(lines: Array, mean: Data, scale: Data, draw: Draw) -> Array:
    """A gradient that has a mean and follows the input, so that no sum over it is negligible.

    It is small enough for float16 to hold those sums.
    """
    noise = tiled(lines.shape, lambda shape: draw.ordinary(shape, lines.dtype, -2, 2))
    level, slope = (draw.ordinary(mean.shape, torch.float32, 0.25, 1).data for _ in range(2))
    data = noise.data + level + slope * np.clip((lines.data - mean) * scale, -4, 4)
    return noise.with_values(data / 2 ** max(lines.size.bit_length() - 12, 0))
