"""Upsampling and padding are linear, so their backward kernels apply the transposes of the same weights."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from torchstone.operators import Array, Data, Expected, Shape, finite_part, oracle, spoiled, within
from torchstone.operators.spatial.filters import CUBIC, LANCZOS, LINEAR, SMOOTH_CUBIC
from torchstone.operators.spatial.interpolation_oracles import (
    Pass,
    Resize,
    filtered,
    nearest,
    pass_of,
    resizes_of,
)
from torchstone.operators.spatial.padding_oracles import pad_sources, padded
from torchstone.operators.spatial.resampling_kernel_calls import PADDING, UPSAMPLING
from torchstone.operators.spatial.scattering import atomic_error, atomically, back_through, copier, gathered
from torchstone.operators.spatial.separable import Matrix, along

_SHIFTS = {"nearest": 0.0, "nearest-exact": 0.5}


def _resizes(
    shape: Sequence[int], counts: Shape, scales: Sequence[Any], aligned: bool = False
) -> list[Resize]:
    return resizes_of(Array(np.broadcast_to(0.0, shape), torch.float64), counts, scales or None, aligned)


def _passes(kernel: str, resizes: list[Resize], aligned: bool, dtype: torch.dtype) -> list[Pass]:
    mode, _, antialias = UPSAMPLING[kernel]
    kind = {"bicubic": SMOOTH_CUBIC if antialias else CUBIC, "lanczos": LANCZOS}.get(mode, LINEAR)
    return [pass_of(resize, kind, aligned, antialias, dtype) for resize in resizes]


def upsample_nearest(shift: float, x: Array, counts: Shape, *scales: float | None) -> Expected:
    return nearest(x, _resizes(x.shape, counts, scales), shift)


def upsample(kernel: str, x: Array, counts: Shape, aligned: bool, *scales: float | None) -> Expected:
    return filtered(x, _passes(kernel, _resizes(x.shape, counts, scales, aligned), aligned, x.dtype))


def _nearest_sources(resize: Resize, shift: float) -> tuple[Data, Data]:
    """Each output's source, and the inputs that float32 could give other outputs.

    A kernel may find each output's source, or each input's first output, with one rounding or with two.
    """
    places, inputs = np.arange(resize.count) + shift, np.arange(resize.size + 1)
    last = resize.size - 1
    true = np.minimum(places * resize.step * (1 + 2.0**-50), last).astype(np.int64)
    unsure = np.zeros(resize.size, np.bool_)
    kinds: tuple[Any, ...] = (np.float32, np.float64)
    for kind in kinds:
        step, scale = kind(np.float32(resize.step)), kind(np.float32(1 / resize.step))
        firsts = np.ceil((inputs.astype(kind) * scale - kind(shift)).astype(np.float32))
        forward = (places.astype(kind) * step).astype(np.float32).astype(np.int64)
        for found in (forward, np.searchsorted(firsts, np.arange(resize.count), "right") - 1):
            wrong = np.minimum(found, last) != true
            unsure[true[wrong]] = unsure[np.minimum(found[wrong], last)] = True
    return true, unsure


def upsample_nearest_backward(
    shift: float, gradient: Array, counts: Shape, shape: Shape, *scales: float | None
) -> Expected:
    matrices, unknown = [], np.zeros((), np.bool_)
    for resize in _resizes(shape, counts, scales):
        sources, unsure = _nearest_sources(resize, shift)
        matrices.append(copier(resize.size, sources))
        unknown = unknown[..., None] | unsure
    return gathered(back_through(matrices), gradient.data, gradient.dtype).unspecified_where(unknown)


def _pattern(weights: Matrix) -> Matrix:
    """It counts the entries, of which several may have one place at an edge."""
    ones = weights.copy()
    ones.data[:] = 1
    return ones


def upsample_backward(
    kernel: str, gradient: Array, counts: Shape, shape: Shape, aligned: bool, *scales: float | None
) -> Expected:
    """The weights have the errors of the forward pass. Each product is stored, and then added atomically."""
    dtype = gradient.dtype
    passes = _passes(kernel, _resizes(shape, counts, scales, aligned), aligned, dtype)
    values = data = finite_part(gradient.data)
    magnitude, error = np.abs(data), np.zeros(data.shape)
    for dim, step in enumerate(passes, 2):
        absolute = step.absolute.T
        error = along(error, absolute, dim) + along(magnitude + error, step.slack.T, dim)
        values, magnitude = along(values, step.weights.T, dim), along(magnitude, absolute, dim)
    terms = back_through([_pattern(step.slack) for step in passes])(1.0 * (data != 0))
    error = error + atomic_error(magnitude + error, terms, dtype, roundings=len(passes))
    expected = within(values, dtype, error, "weights from rounded coordinates, added in the result's dtype")
    if data is gradient.data:
        return expected
    bad = 1.0 * ~np.isfinite(gradient.data)
    certain, possible = (back_through([getattr(x, name) for x in passes]) for name in ("certain", "possible"))
    return spoiled(expected, certain(bad) > 0, possible(bad) > 0)


def pad_backward(mode: str, gradient: Array, x: Array, pad: Sequence[int]) -> Expected:
    rows = zip(x.shape[::-1], pad[::2], pad[1::2], strict=False)
    matrices = [copier(size, pad_sources(size, left, right, mode)) for size, left, right in rows]
    return atomically(back_through(matrices[::-1]), gradient.data, x.dtype)


for _name, (_mode, *_) in UPSAMPLING.items():
    if _mode in _SHIFTS:
        oracle(f"aten.{_name}")(partial(upsample_nearest, _SHIFTS[_mode]))
        oracle(f"aten.{_name}_backward")(partial(upsample_nearest_backward, _SHIFTS[_mode]))
    else:
        oracle(f"aten.{_name}")(partial(upsample, _name))
        oracle(f"aten.{_name}_backward")(partial(upsample_backward, _name))
for _name, (_mode, *_) in PADDING.items():
    oracle(f"aten.{_name}")(partial(padded, mode=_mode))
    oracle(f"aten.{_name}_backward")(partial(pad_backward, _mode))
