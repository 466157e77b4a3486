"""Discrete Fourier transforms, short-time ones included."""

import math
from typing import Any

import numpy as np
import torch

from torchstone.operators import (
    EMPTY,
    RANKS,
    TAILS,
    THRESHOLDS,
    Array,
    Call,
    Calls,
    Draw,
    Operator,
    Shape,
    calls,
    dtypes,
    with_special_values,
)

_KINDS = ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")
ONE, TWO, MANY = ([f"fft.{kind}{suffix}" for kind in _KINDS] for suffix in ("", "2", "n"))
TRANSFORMS = (*ONE, *TWO, *MANY)
SHIFTS = ("fft.fftshift", "fft.ifftshift")

#: Radices, their powers and products, and primes for Rader's and Bluestein's algorithms.
_SHORT = tuple(sorted({*TAILS, 4, 6, 11, 12, 13, 25, 27, 49, 100, 121, 210, 256, 257}))
_MEDIUM = (511, 512, 1000, 1024, 1025, 2048, 2187, 4096, 4099)
_LONG = (16385, 65536, 65537)


def _to_real(op: Operator) -> bool:
    return op.name.startswith(("fft.irfft", "fft.hfft"))


def _length(length: int, dtype: torch.dtype) -> int:
    """A GPU transforms 16-bit dtypes only at powers of two."""
    return 2 ** max(1, (length - 1).bit_length()) if dtypes.real_of(dtype) in dtypes.HALVES else length


def _signal(op: Operator, dtype: torch.dtype, draw: Draw, shape: Shape, last: int = -1) -> Array:
    """An operand whose transform has about this shape, if `last` is the last dimension transformed."""
    sizes = [_length(size, dtype) for size in shape]
    if _to_real(op):
        sizes[last] = max(sizes[last] // 2 + 1, 2)
    return draw.ordinary(sizes, dtype)


def _over(op: Operator, dims: Shape, lengths: Shape | None = None) -> dict[str, Any]:
    """The keywords that choose dimensions and lengths. A transform of one dimension takes the last."""
    if op.name in ONE:
        return {"dim": dims[-1]} | ({"n": lengths[-1]} if lengths else {})
    count = 2 if op.name in TWO else len(dims)
    return {"dim": dims[-count:]} | ({"s": lengths[-count:]} if lengths else {})


def _fitted(dtype: torch.dtype, *lengths: int) -> Shape:
    return tuple(_length(length, dtype) for length in lengths)


@calls("typical", *TRANSFORMS)
def typical(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    yield Call("default", _signal(op, dtype, draw, (2, 3, 5, 14)))
    x = _signal(op, dtype, draw, (7, 6, 5))
    yield Call("resized/ortho", x, **_over(op, (1, 2, 0), _fitted(dtype, 4, 9, 11)), norm="ortho")
    yield Call("cropped/forward", x, **_over(op, (0, -1, -2), _fitted(dtype, 8, 3, 4)), norm="forward")


@calls("arguments", *TRANSFORMS)
def arguments(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """Each norm meets each order of dimensions, and lengths that crop and pad, odd and even."""
    for dims in ((0, 1, 2), (2, 0, 1), (-2, -1, -3), (1, 0, -1)):
        x = _signal(op, dtype, draw, (4, 6, 9), dims[-1])
        for norm, lengths in (
            ("backward", (3, 5, 7)),
            ("ortho", None),
            ("forward", (6, 2, 16)),
            (None, (1, 1, 1)),
        ):
            keywords = _over(op, dims, lengths and _fitted(dtype, *lengths))
            yield Call(f"dim={dims}/{norm}", x, **keywords, norm=norm)
    x = _signal(op, dtype, draw, (3, 4, 6))
    if op.name not in ONE:
        yield Call("s-alone", x, s=_fitted(dtype, 5, 7))
        yield Call("s=-1", x, s=(-1, 8), dim=(0, 1))
    if op.name in MANY:
        yield Call("one-dim", _signal(op, dtype, draw, (3, 4, 6), 1), dim=(1,))
        yield Call("five-dims", _signal(op, dtype, draw, (2, 3, 2, 3, 4)))


@calls("sizes", *TRANSFORMS)
def sizes(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """Lengths of the transform, on the inner and the outer dimension; sizes of the batch; and ranks."""
    lengths = _SHORT[::3] if not dtypes.is_inexact(dtype) else (*_SHORT, *_MEDIUM)
    single = dtypes.real_of(dtype) == torch.float32
    if op.name in ONE and dtypes.real_of(dtype) in (torch.float32, torch.float64):
        lengths = (*lengths, *(_LONG if single else _LONG[:1]))
    elif single:
        lengths = (*lengths, 2**13)
    for length in dict.fromkeys(_fitted(dtype, *lengths)):
        rows = 1 if length in _LONG and op.name in ONE else 2
        x = _signal(op, dtype, draw, (rows, length))
        if _to_real(op) and dtype.is_complex:  # cuFFT's long kernels read what the documentation ignores
            ends = np.isin(np.arange(x.shape[1]), (0, length / 2))
            x = x.with_values(np.where(ends, x.data.real, x.data))
        yield Call(f"n={length}", x, **_over(op, (0, 1), (rows, length)))
        if length in (7, 16, 33, 128, 257, 1024, 4099):
            dims = (1, 0) if op.name in ONE and not _to_real(op) else (0, 1)
            yield Call(f"rows={length}", _signal(op, dtype, draw, (length, 4)), **_over(op, dims))
    for batch in (7, 33, 257, 1025):
        yield Call(f"batch={batch}", _signal(op, dtype, draw, (batch, 2, 4)), **_over(op, (1, 2)))
    for shape in RANKS[2:]:
        yield Call(f"rank={len(shape)}", _signal(op, dtype, draw, shape), **_over(op, (0, -1)))
    if op.name not in TWO:
        yield Call("rank=1", _signal(op, dtype, draw, (12,)))
    if op.name not in ONE:
        yield Call("square", _signal(op, dtype, draw, (64, 66)))


@calls("values", *TRANSFORMS)
def values(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    x, over = _signal(op, dtype, draw, (6, 4, 30)), _over(op, (1, 2))
    places = np.arange(x.size).reshape(x.shape)
    signals = {"zero": 0 * places, "constant": 0 * places + 3, "impulses": places % 61 == 7}
    narrow = dtypes.real_of(dtype) in dtypes.HALVES
    if dtypes.is_inexact(dtype):
        reach = 2.0 ** (3 if narrow else math.frexp(dtypes.format_of(dtype).max)[1] - 20)
        signals |= {"large": x.data * reach, "small": x.data / reach, "large-mean": x.data / 64 + 50}
        for name, value in (("nan", math.nan), ("inf", math.inf)):
            signals[name] = np.where(places == x.size // 2 + 3, value, x.data)
    elif dtype != torch.bool:
        signals["wide"] = draw.any_integers(x.shape, dtype).data
    for name, signal in signals.items():
        yield Call(name, x.with_values(signal), **over)


@calls("batched", *TRANSFORMS)
def batched(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    yield Call("rows", _signal(op, dtype, draw, (5, 4, 12)).as_batch(), **_over(op, (1, 2)))


@calls("errors", *TRANSFORMS)
def errors(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    x = _signal(op, dtype, draw, (4, 8))
    yield Call("dim", x, **_over(op, (0, 2)))
    yield Call("length=0", x, **_over(op, (0, 1), (4, 0)))
    yield Call("norm", x, norm="unitary")
    if op.name not in ONE:
        yield Call("dim-twice", x, dim=(1, -1))
        yield Call("s-and-dim", x, s=(4,), dim=(0, 1))
    if op.name.startswith(("fft.rfft", "fft.ihfft")):
        yield Call("complex", draw.ordinary((4, 8), torch.complex64))


@calls("typical", *SHIFTS)
def shifts(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    x = draw.ordinary((2, 3, 5, 14), dtype)
    yield Call("default", x)
    for dim in (2, (-1, 1)):
        yield Call(f"dim={dim}", x, dim=dim)


@calls("values", *SHIFTS)
def shifted_values(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    call = Call("default", draw.ordinary((5, 38), dtype))
    return with_special_values(call, draw, ("true", "zero", "subnormal", "wide", "max", "min", "inf", "nan"))


@calls("sizes", *SHIFTS)
def shifted_sizes(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    for shape in dict.fromkeys((*EMPTY, *RANKS[1:], *((n,) for n in (*TAILS, *THRESHOLDS[2::3])))):
        yield Call(f"shape={'x'.join(map(str, shape))}", draw.ordinary(shape, dtype))


@calls("batched", *SHIFTS)
def shifted_rows(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    yield Call("rows", draw.ordinary((7, 37), dtype).as_batch(), dim=1)


@calls("errors", *SHIFTS)
def invalid_shift(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    yield Call("dim", draw.ordinary((3, 4), dtype), dim=2)


def _window(draw: Draw, length: int, dtype: torch.dtype) -> Array:
    """Not symmetric, so that its direction shows, and far from 0, so that `istft` can divide by it."""
    return draw.ordinary(length, dtypes.real_of(dtype), 0.5, 1.5)


def _short_time(
    op: Operator,
    dtype: torch.dtype,
    draw: Draw,
    label: str,
    batch: Shape,
    n_fft: int,
    frames: int,
    **keywords: Any,
) -> Call:
    """A call with about so many frames, and a window unless `keywords` give one."""
    keywords = {"hop_length": max(n_fft // 3, 1)} | keywords
    keywords.setdefault("window", _window(draw, keywords.get("win_length", n_fft), dtype))
    if op.name == "stft":
        length = n_fft + (frames - 1) * (keywords["hop_length"] or n_fft // 4) + 1
        return Call(
            label, draw.ordinary((*batch, length), dtype), n_fft, **{"return_complex": True} | keywords
        )
    whole = keywords.get("return_complex") or keywords.get("onesided") is False
    bins = n_fft if whole else n_fft // 2 + 1
    x = draw.ordinary((*batch, bins, frames), dtype)
    if n_fft > 32 and not whole:  # as for `irfft`
        x = x.with_values(np.where(np.isin(np.arange(bins), (0, n_fft / 2))[:, None], x.data.real, x.data))
    return Call(label, x, n_fft, **keywords)


_OWN_KEYWORDS: dict[str, list[dict[str, Any]]] = {
    "stft": [
        {"pad_mode": "constant", "onesided": False},
        {"pad_mode": "replicate"},
        {"pad_mode": "circular"},
        {"return_complex": False},
        {"hop_length": 19},
    ],
    "istft": [{"return_complex": True, "length": 23}, {"onesided": False}, {"length": 60}, {"length": 1}],
}


def _named(keywords: dict[str, Any]) -> str:
    return "/".join(f"{key}={value}" for key, value in keywords.items())


@calls("typical", "stft", "istft")
def short_time(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    for keywords in ({"win_length": 9}, {"center": False, "normalized": True}, _OWN_KEYWORDS[op.name][0]):
        yield _short_time(op, dtype, draw, _named(keywords), (3,), 14, 7, **keywords)


@calls("arguments", "stft", "istft")
def short_time_keywords(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    shared: list[dict[str, Any]] = [
        {"window": None},
        {"window": None, "win_length": 10},
        {"hop_length": None},
    ]
    for n_fft in (15, 16):
        for keywords in (*shared, {"hop_length": 1}, *_OWN_KEYWORDS[op.name]):
            yield _short_time(op, dtype, draw, f"{n_fft}/{_named(keywords)}", (2,), n_fft, 6, **keywords)


@calls("sizes", "stft", "istft")
def short_time_sizes(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    for n_fft in (*_SHORT[1:], 400, *_MEDIUM):
        yield _short_time(op, dtype, draw, f"n_fft={n_fft}", (), n_fft, 3)
    for count in (2, 31, 257, 1025):
        yield _short_time(op, dtype, draw, f"frames={count}", (1,), 8, count)
        yield _short_time(op, dtype, draw, f"batch={count}", (count,), 8, 3)


@calls("batched", "stft", "istft")
def short_time_rows(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    call = _short_time(op, dtype, draw, "rows", (5,), 16, 7)
    yield call.mapped("", lambda x: x.as_batch() if x is call.args[0] else x)


@calls("errors", "stft", "istft")
def invalid_short_time(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    yield _short_time(op, dtype, draw, "hop_length=0", (2,), 8, 3, hop_length=0)
    yield _short_time(op, dtype, draw, "long-window", (2,), 8, 3, win_length=9)
    yield _short_time(op, dtype, draw, "window-size", (2,), 8, 3, window=_window(draw, 7, dtype))
    yield _short_time(op, dtype, draw, "rank", (2, 2), 8, 3)
