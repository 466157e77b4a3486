"""The windows of `torch.signal.windows`.

PyTorch composes each of `linspace` and a few elementwise steps. So a position is off by some spacings of the
farthest one, and the bound is that times the window's slope, plus the roundings of the steps.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy import special

from torchstone.operators import Data, Expected, bounds, dtypes, oracle
from torchstone.operators.elementwise.formulas import pi

#: The spacings by which `linspace` may be off: its ends, its step, a product and a sum.
_POSITION = 4

#: Takes the indices, a period less one, and the dtype; gives the values, and their error in spacings.
Shape = Callable[..., tuple[Data, Data]]


def _expected(shape: Shape, length: int, *, sym: bool = True, **options: Any) -> Expected:
    dtype = options.get("dtype") or torch.float32
    own = {key: x for key, x in options.items() if key not in ("dtype", "device", "layout", "requires_grad")}
    span = length - 1 if sym or length == 1 else length
    values, error = shape(np.arange(length, dtype=dtypes.widest_float()), span, dtype, **own)
    return bounds.within_precise(
        values, dtype, bounds.spacing(dtype) * error + 4 * bounds.underflow(dtype), "a window's steps"
    )


def general_cosine(index: Data, span: int, dtype: torch.dtype, a: Sequence[float]) -> tuple[Data, Data]:
    angle = (2 * pi() * index / max(span, 1)).astype(np.float64)
    values = sum((-1) ** k * weight * np.cos(k * angle) for k, weight in enumerate(a))
    own = bounds.function_ulps("cos", dtype)
    error = sum(abs(weight) * (2 * np.pi * k * _POSITION + own + len(a)) for k, weight in enumerate(a))
    return np.where(span, values, 1), np.asarray(error)


def general_hamming(index: Data, span: int, dtype: torch.dtype, alpha: float = 0.54) -> tuple[Data, Data]:
    return general_cosine(index, span, dtype, (alpha, 1 - alpha))


def bartlett(index: Data, span: int, dtype: torch.dtype) -> tuple[Data, Data]:
    return np.where(span, 1 - np.abs(2 * index / span - 1), 1), np.asarray(_POSITION)


def cosine(index: Data, span: int, dtype: torch.dtype) -> tuple[Data, Data]:
    values = np.sin((pi() * (index + 0.5) / (span + 1)).astype(np.float64))
    return values, np.asarray(np.pi * _POSITION + bounds.function_ulps("sin", dtype))


def exponential(
    index: Data, span: int, dtype: torch.dtype, center: float | None = None, tau: float = 1.0
) -> tuple[Data, Data]:
    distance = np.abs(index - (span / 2 if center is None else center)) / tau
    values = np.exp(-distance)
    return values, values * (_POSITION * distance.max(initial=0) + bounds.function_ulps("exp", dtype))


def gaussian(index: Data, span: int, dtype: torch.dtype, std: float = 1.0) -> tuple[Data, Data]:
    distance = np.abs(index - span / 2) / std
    values = np.exp(-distance * distance / 2)
    moved = (_POSITION + 1) * distance.max(initial=0) * (distance + 1)
    return values, values * (moved + bounds.function_ulps("exp", dtype))


def kaiser(index: Data, span: int, dtype: torch.dtype, beta: float = 12.0) -> tuple[Data, Data]:
    """I₀(√z)/I₀(β), where z = β² − k² has an absolute error, and log I₀(√z) a slope below 1/max(4, 2√z)."""
    root = beta * np.sqrt(1 - np.square(2 * index / span - 1)) if span else np.full_like(index, beta)
    values = special.i0e(root.astype(np.float64)) / special.i0e(beta) * np.exp(root - beta)
    moved = (2 * _POSITION + 2) * beta**2 / np.maximum(4, 2 * root) + 2 * beta
    return values, values * (
        moved + 2 * bounds.function_ulps("i0", dtype) + bounds.function_ulps("div", dtype)
    )


_SHAPES: dict[str, Shape] = {
    "bartlett": bartlett,
    "cosine": cosine,
    "exponential": exponential,
    "gaussian": gaussian,
    "kaiser": kaiser,
    "general_cosine": general_cosine,
    "general_hamming": general_hamming,
    "hamming": partial(general_cosine, a=(0.54, 0.46)),
    "hann": partial(general_cosine, a=(0.5, 0.5)),
    "blackman": partial(general_cosine, a=(0.42, 0.5, 0.08)),
    "nuttall": partial(general_cosine, a=(0.3635819, 0.4891775, 0.1365995, 0.0106411)),
}
for _name, _shape in _SHAPES.items():
    oracle(f"signal.windows.{_name}")(partial(_expected, _shape))
