"""Discrete Fourier transforms, short-time ones included.

A fast transform is log₂ n unitary stages, each with a twiddle factor, a product and a sum. So the error's
2-norm is a multiple of log₂ n spacings of the result's, whatever single elements may lose.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from torchstone.operators import (
    Array,
    Data,
    Expected,
    Mismatch,
    Satisfies,
    bounds,
    check_true,
    complex_of,
    dtypes,
    exact,
    oracle,
    precise,
    to_float,
    within,
)

Axes = tuple[int, ...]
Dims = int | Sequence[int] | None
Lengths = Sequence[int] | None
Result = Expected | Satisfies

_PER_STAGE = 2
#: Scaling, a window, and the step between a real transform and a complex one of half its length.
_OUTSIDE_STAGES = 4
_SOURCE = "a fast Fourier transform"
_PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def _norms(values: Data, axes: Axes) -> Data:
    """Scaled by the largest element, so that squares stay in range."""
    sizes = np.abs(values)
    unit = sizes.max(initial=0, where=np.isfinite(sizes)) or 1
    return unit * np.sqrt(np.square(sizes / unit).sum(axes, keepdims=True))


def _error(signal: Data, axes: Axes, points: int, gain: float, dtype: torch.dtype) -> float:
    """The 2-norm of the error in one transform that multiplies norms by at most `gain`.

    It is that of the batch's largest signal, since two real ones may share one complex transform.
    A GPU computes a 16-bit transform in 16 bits, even one of bfloat16, whose result is complex64.
    """
    norms = _norms(signal, axes)
    form = dtypes.format_of(dtype)
    steps = bounds.with_oracle_error(_OUTSIDE_STAGES + _PER_STAGE * math.log2(points), dtype)
    lost = max(form.subnormal, bounds.underflow(dtype)) * points
    return float(steps * (form.eps * gain * norms.max(initial=0, where=np.isfinite(norms)) + lost))


def _normwise(values: Data, dtype: torch.dtype, error: float, axes: Axes, signal: Data) -> Satisfies:
    """A signal that is not finite spoils its own transform, and no other."""
    spoilt = ~np.isfinite(signal).all(axes, keepdims=True)
    shows = ~np.isfinite(signal.real).all(axes, keepdims=True)

    def check(got: Array) -> Iterator[Mismatch | None]:
        off = _norms(got.data - values, axes)
        worst = float(off.max(initial=0, where=~spoilt))
        statement = f"each transform's error has a 2-norm below {error:.3g}; the worst is {worst:.3g}"
        yield check_true(statement, worst <= error)
        lost = shows & np.isfinite(got.data).all(axes, keepdims=True)
        yield check_true("a signal with NaN or an infinity has a transform that is not finite", ~lost)

    template = within(values, dtype, error, _SOURCE)
    return Satisfies(template.unspecified_where(spoilt) if spoilt.any() else template, check)


@dataclass(frozen=True)
class Transform:
    function: Callable[..., Data]
    inverse: bool
    #: It takes half of a Hermitian signal, and its result is real.
    to_real: bool = False

    def many(self, x: Array, s: Lengths = None, dim: Dims = None, norm: str | None = None) -> Result:
        dims = range(-len(s) if s else -x.ndim, 0) if dim is None else np.atleast_1d(dim)
        axes = tuple(int(axis) % x.ndim for axis in dims)
        lengths = [x.shape[axis] for axis in axes]
        if self.to_real:
            lengths[-1] = 2 * (lengths[-1] - 1)
        lengths = [own if given == -1 else given for own, given in zip(lengths, s or lengths, strict=True)]
        used = [slice(None)] * x.ndim
        for axis, length in zip(axes, lengths, strict=True):
            used[axis] = slice(length // 2 + 1 if self.to_real and axis == axes[-1] else length)

        floating = to_float(x.dtype)
        dtype = dtypes.real_of(complex_of(floating)) if self.to_real else complex_of(floating)
        signal = dtypes.convert(x.data, floating)[tuple(used)]
        values = self.function(precise(signal, floating), lengths, axes, norm=norm)
        points = math.prod(lengths)
        power = 0 if norm == "ortho" else -0.5 if self.inverse != (norm == "forward") else 0.5
        gain = points**power * math.sqrt(1 + self.to_real)
        error = _error(signal, axes, points, gain, dtype if self.to_real else floating)
        expected = _normwise(values, dtype, error, axes, signal)
        return expected.template if x.batched else expected

    def one(self, x: Array, n: int | None = None, dim: int = -1, norm: str | None = None) -> Result:
        return self.many(x, None if n is None else [n], dim, norm)

    def two(self, x: Array, s: Lengths = None, dim: Dims = (-2, -1), norm: str | None = None) -> Result:
        return self.many(x, s, dim, norm)


TRANSFORMS = {
    "fft": Transform(fft.fftn, inverse=False),
    "ifft": Transform(fft.ifftn, inverse=True),
    "rfft": Transform(fft.rfftn, inverse=False),
    "irfft": Transform(fft.irfftn, inverse=True, to_real=True),
    "hfft": Transform(fft.hfftn, inverse=False, to_real=True),
    "ihfft": Transform(fft.ihfftn, inverse=True),
}
for name, transform in TRANSFORMS.items():
    oracle(f"fft.{name}")(transform.one)
    oracle(f"fft.{name}2")(transform.two)
    oracle(f"fft.{name}n")(transform.many)
oracle("fft.fftshift")(lambda x, dim=None: exact(np.fft.fftshift(x.data, dim), x.dtype))
oracle("fft.ifftshift")(lambda x, dim=None: exact(np.fft.ifftshift(x.data, dim), x.dtype))


def _window(window: Array | None, n_fft: int, win_length: int | None) -> Data:
    """Centred in a frame, with the odd zero on the right."""
    values = np.ones(win_length or n_fft) if window is None else window.data
    left = (n_fft - values.size) // 2
    return np.pad(values, (left, n_fft - values.size - left))


@oracle("stft")
def stft(
    x: Array,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Array | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
) -> Result:
    """`align_to_window` pads with zeros, so that the first window starts at the first sample."""
    signal = precise(x.data, x.dtype)
    weights = _window(window, n_fft, win_length)
    margin = n_fft // 2 if center else 0
    mode: Any = _PAD_MODES[pad_mode]
    signal = np.pad(signal, [*[(0, 0)] * (x.ndim - 1), (margin, margin)], mode)
    if align_to_window:
        spare = n_fft - (win_length or n_fft)
        signal = np.pad(signal, [*[(0, 0)] * (x.ndim - 1), (spare // 2, spare - spare // 2)])
    frames = sliding_window_view(signal, n_fft, -1)[..., :: hop_length or n_fft // 4, :]
    frames = (frames * weights).swapaxes(-1, -2)
    is_complex = frames.dtype.kind == "c"
    values = fft.fft(frames, axis=-2, norm="ortho" if normalized else None)
    if onesided or (onesided is None and not is_complex):
        values = values[..., : n_fft // 2 + 1, :]
    dtype = complex_of(x.dtype)
    error = _error(frames, (-2,), n_fft, 1 if normalized else math.sqrt(n_fft), x.dtype)
    if return_complex is False:
        return within(np.stack([values.real, values.imag], -1), dtypes.real_of(dtype), error, _SOURCE)
    expected = _normwise(values, dtype, error, (-2,), frames)
    return expected.template if x.batched else expected


def _overlapped(frames: Data, hop: int) -> Data:
    """Adds the frames, which are the columns, each `hop` further on."""
    *batch, n_fft, count = frames.shape
    total = np.zeros((*batch, n_fft + hop * (count - 1)), frames.dtype)
    for frame in range(count):
        total[..., frame * hop : frame * hop + n_fft] += frames[..., frame]
    return total


@oracle("istft")
def istft(
    x: Array,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Array | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | None = None,
    return_complex: bool = False,
) -> Expected:
    """Windowed frames overlap and add, and are divided by the sum of the squared windows. Both sums round."""
    hop, spectra = hop_length or n_fft // 4, precise(x.data, x.dtype)
    dtype = x.dtype if return_complex else dtypes.real_of(x.dtype)
    frames = (fft.ifft if return_complex else fft.irfft)(spectra, n_fft, -2, "ortho" if normalized else None)
    weights = np.broadcast_to(_window(window, n_fft, win_length)[:, None], frames.shape[-2:])
    envelope = _overlapped(weights * weights, hop)
    values = _overlapped(frames * weights, hop) / envelope

    transformed = _error(spectra, (-2,), n_fft, math.sqrt(2 if normalized else 2 / n_fft), dtype)
    rounding = bounds.with_oracle_error(math.ceil(n_fft / hop) + 4, dtype) * dtypes.format_of(dtype).eps
    above = _overlapped(np.abs(weights) * (transformed + rounding * np.abs(frames)), hop)
    error = (above + rounding * np.abs(values) * _overlapped(np.abs(weights) ** 2, hop)) / np.abs(envelope)

    start = n_fft // 2 if center else 0
    length = length or values.shape[-1] - 2 * start

    def trimmed(whole: Data) -> Data:
        kept = whole[..., start : start + length]
        return np.pad(kept, [*[(0, 0)] * (kept.ndim - 1), (0, length - kept.shape[-1])])

    expected = within(trimmed(values), dtype, trimmed(error), _SOURCE)
    spoilt = np.broadcast_to(~np.isfinite(spectra).all(-2, keepdims=True), frames.shape)
    return expected.unspecified_where(trimmed(_overlapped(spoilt, hop))) if spoilt.any() else expected
