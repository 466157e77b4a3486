"""Discrete Fourier transforms, short-time ones included."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from torchstone.operators import (
    SAVES_TIME,
    Array,
    Call,
    Calls,
    Draw,
    Family,
    Limitation,
    Operator,
    Shape,
    dtypes,
    extra_calls,
    leave_out,
    sizes,
    with_special_values,
)

_NARROW, _SINGLE = (*dtypes.HALVES, torch.complex32), (torch.float32, torch.complex64)
_INTEGER_LENGTHS = Limitation(
    "sizes", "they use the float32 kernel", part="most lengths, and all above 257", except_in=dtypes.INEXACT
)
_POWERS_OF_TWO = Limitation(
    ("sizes", "combinations"),
    "a GPU transforms 16-bit dtypes only at powers of two",
    part="most lengths",
    only_in=_NARROW,
)
_LONGEST = Limitation("sizes", SAVES_TIME, part="the longest lengths", except_in=_SINGLE)
FEW_ROWS = Limitation(
    "combinations", SAVES_TIME, part="empty batches, and those longer than 15", except_in=_SINGLE
)
SHORT_INTEGERS = Limitation(
    "combinations", _INTEGER_LENGTHS.reason, part="lengths above 15", except_in=dtypes.INEXACT
)
_IGNORED_PARTS = Limitation(
    ("sizes", "combinations"),
    "cuFFT's long kernels read them, although they are documented as ignored",
    part="imaginary parts that a Hermitian signal cannot have",
    only_in=dtypes.COMPLEX,
)


def fitted(dtype: torch.dtype, *lengths: int) -> Shape:
    if _POWERS_OF_TWO.covers(dtype):
        return tuple(2 ** max(1, (length - 1).bit_length()) for length in lengths)
    return lengths


def hermitian(x: Array, length: int, dim: int) -> Array:
    """Half a spectrum, with real values at frequency 0 and at the Nyquist frequency."""
    ends = np.isin(np.indices(x.shape)[dim], (0, length / 2))
    return x.with_values(np.where(ends, x.data.real, x.data))


def _special_signals(x: Array, draw: Draw) -> Iterator[tuple[str, Array]]:
    dtype = x.dtype
    places = np.arange(x.size).reshape(x.shape)
    signals = {"zero": 0 * places, "constant": 0 * places + 3, "impulses": places % 61 == 7}
    if dtypes.is_inexact(dtype):
        scale = 2.0 ** (3 if dtype in _NARROW else math.frexp(dtypes.format_of(dtype).max)[1] - 20)
        signals |= {"large": x.data * scale, "small": x.data / scale, "large-mean": x.data / 64 + 50}
        for name, value in (("nan", math.nan), ("inf", math.inf)):
            signals[name] = np.where(places == x.size // 2 + 3, value, x.data)
    elif dtype != torch.bool:
        signals["wide"] = draw.any_integers(x.shape, dtype).data
    for name, signal in signals.items():
        yield name, x.with_values(signal)


@dataclass(frozen=True)
class Fft(Family):
    #: How many dimensions it transforms; None for any number.
    rank: int | None
    from_real: bool
    to_real: bool

    def limitations(self, op: Operator) -> Iterator[Limitation]:
        yield from (_INTEGER_LENGTHS, _POWERS_OF_TWO, _LONGEST, FEW_ROWS, SHORT_INTEGERS)
        if self.to_real:
            yield _IGNORED_PARTS

    def _signal(self, dtype: torch.dtype, draw: Draw, shape: Shape, last: int = -1) -> Array:
        """An operand whose transform has about this shape, if `last` is the last dimension transformed."""
        lengths = list(fitted(dtype, *shape))
        if self.to_real:
            lengths[last] = max(lengths[last] // 2 + 1, 2)
        return draw.ordinary(lengths, dtype)

    def over(self, dims: Shape, lengths: Shape | None = None) -> dict[str, Any]:
        """The keywords that choose dimensions and lengths. A transform of one dimension takes the last."""
        if self.rank == 1:
            return {"dim": dims[-1]} | ({"n": lengths[-1]} if lengths else {})
        count = self.rank or len(dims)
        return {"dim": dims[-count:]} | ({"s": lengths[-count:]} if lengths else {})

    def _lengths(self, dtype: torch.dtype) -> Shape:
        if _INTEGER_LENGTHS.covers(dtype):
            return sizes.SHORT_FFTS[::3]
        longest: Shape = sizes.LONG_FFTS if self.rank == 1 else (2**13,)
        if _LONGEST.covers(dtype):
            longest = longest[:1] if self.rank == 1 and dtype not in _NARROW else ()
        return (*sizes.SHORT_FFTS, *sizes.MEDIUM_FFTS, *longest)

    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield Call("default", self._signal(dtype, draw, (2, 3, 5, 14)))
        x = self._signal(dtype, draw, (7, 6, 5))
        yield Call("resized/ortho", x, **self.over((1, 2, 0), fitted(dtype, 4, 9, 11)), norm="ortho")
        yield Call("cropped/forward", x, **self.over((0, -1, -2), fitted(dtype, 8, 3, 4)), norm="forward")

    def arguments(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        """Each norm meets each order of dimensions, and lengths that crop and pad, odd and even."""
        by_norm = {"backward": (3, 5, 7), "ortho": None, "forward": (6, 2, 16), None: (1, 1, 1)}
        for dims in ((0, 1, 2), (2, 0, 1), (-2, -1, -3), (1, 0, -1)):
            x = self._signal(dtype, draw, (4, 6, 9), dims[-1])
            for norm, lengths in by_norm.items():
                keywords = self.over(dims, lengths and fitted(dtype, *lengths))
                yield Call(f"dim={dims}/{norm}", x, **keywords, norm=norm)
        x = self._signal(dtype, draw, (3, 4, 6))
        if self.rank != 1:
            yield Call("s-alone", x, s=fitted(dtype, 5, 7))
            yield Call("s=-1", x, s=(-1, 8), dim=(0, 1))
        if self.rank is None:
            yield Call("one-dim", self._signal(dtype, draw, (3, 4, 6), 1), dim=(1,))
            yield Call("five-dims", self._signal(dtype, draw, (2, 3, 2, 3, 4)))

    def sizes(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        """Lengths of the transform, on the inner and the outer dimension; sizes of the batch; and ranks."""
        for length in dict.fromkeys(fitted(dtype, *self._lengths(dtype))):
            rows = 1 if length in sizes.LONG_FFTS and self.rank == 1 else 2
            x = self._signal(dtype, draw, (rows, length))
            if self.to_real and _IGNORED_PARTS.covers(dtype):
                x = hermitian(x, length, -1)
            yield Call(f"n={length}", x, **self.over((0, 1), (rows, length)))
            if length in (7, 16, 33, 128, 257, 1024, 4099):
                dims = (1, 0) if self.rank == 1 and not self.to_real else (0, 1)
                yield Call(f"rows={length}", self._signal(dtype, draw, (length, 4)), **self.over(dims))
        for batch in (7, 33, 257, 1025):
            yield Call(f"batch={batch}", self._signal(dtype, draw, (batch, 2, 4)), **self.over((1, 2)))
        for shape in sizes.RANKS[2:]:
            yield Call(f"rank={len(shape)}", self._signal(dtype, draw, shape), **self.over((0, -1)))
        if self.rank != 2:
            yield Call("rank=1", self._signal(dtype, draw, (12,)))
        if self.rank != 1:
            yield Call("square", self._signal(dtype, draw, (64, 66)))

    def values(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        x, over = self._signal(dtype, draw, (6, 4, 30)), self.over((1, 2))
        for name, signal in _special_signals(x, draw):
            yield Call(name, signal, **over)

    def batched(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield Call("rows", self._signal(dtype, draw, (5, 4, 12)).as_batch(), **self.over((1, 2)))

    def errors(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        x = self._signal(dtype, draw, (4, 8))
        yield Call("dim", x, **self.over((0, 2)))
        yield Call("length=0", x, **self.over((0, 1), (4, 0)))
        yield Call("norm", x, norm="unitary")
        if self.rank != 1:
            yield Call("dim-twice", x, dim=(1, -1))
            yield Call("s-and-dim", x, s=(4,), dim=(0, 1))
        if self.from_real:
            yield Call("complex", draw.ordinary((4, 8), torch.complex64))


for _kind in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"):
    for _suffix, _rank in (("", 1), ("2", 2), ("n", None)):
        _family = Fft(_rank, from_real=_kind in ("rfft", "ihfft"), to_real=_kind in ("irfft", "hfft"))
        _family.register(f"fft.{_kind}{_suffix}")


class Shift(Family):
    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        x = draw.ordinary((2, 3, 5, 14), dtype)
        yield Call("default", x)
        for dim in (2, (-1, 1)):
            yield Call(f"dim={dim}", x, dim=dim)

    def values(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        call = Call("default", draw.ordinary((5, 38), dtype))
        classes = ("true", "zero", "subnormal", "wide", "max", "min", "inf", "nan")
        return with_special_values(call, draw, classes)

    def sizes(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        lengths = (*sizes.TAILS, *sizes.THRESHOLDS[2::3])
        for shape in dict.fromkeys((*sizes.EMPTY, *sizes.RANKS[1:], *((length,) for length in lengths))):
            yield Call(f"shape={'x'.join(map(str, shape))}", draw.ordinary(shape, dtype))

    def batched(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield Call("rows", draw.ordinary((7, 37), dtype).as_batch(), dim=1)

    def errors(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield Call("dim", draw.ordinary((3, 4), dtype), dim=2)


Shift().register("fft.fftshift", "fft.ifftshift")


def draw_window(draw: Draw, length: int, dtype: torch.dtype) -> Array:
    """Not symmetric, so that its direction shows, and far from 0, so that `istft` can divide by it."""
    return draw.ordinary(length, dtypes.real_of(dtype), 0.5, 1.5)


def _named(keywords: dict[str, Any]) -> str:
    return "/".join(f"{key}={value}" for key, value in keywords.items())


@dataclass(frozen=True)
class ShortTime(Family):
    inverse: bool
    #: Sets of keywords that only this direction has.
    options: Sequence[dict[str, Any]]

    def limitations(self, op: Operator) -> Iterator[Limitation]:
        if self.inverse:
            yield _IGNORED_PARTS

    def _call(
        self, dtype: torch.dtype, draw: Draw, label: str, batch: Shape, n_fft: int, frames: int, **given: Any
    ) -> Call:
        """With about so many frames, and a window unless one is given."""
        keywords = {"hop_length": max(n_fft // 3, 1)} | given
        keywords.setdefault("window", draw_window(draw, keywords.get("win_length", n_fft), dtype))
        if not self.inverse:
            length = n_fft + (frames - 1) * (keywords["hop_length"] or n_fft // 4) + 1
            x = draw.ordinary((*batch, length), dtype)
            return Call(label, x, n_fft, **{"return_complex": True} | keywords)
        two_sided = keywords.get("return_complex") or keywords.get("onesided") is False
        x = draw.ordinary((*batch, n_fft if two_sided else n_fft // 2 + 1, frames), dtype)
        if n_fft > 32 and not two_sided and _IGNORED_PARTS.covers(dtype):
            x = hermitian(x, n_fft, -2)
        return Call(label, x, n_fft, **keywords)

    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        for keywords in ({"win_length": 9}, {"center": False, "normalized": True}, self.options[0]):
            yield self._call(dtype, draw, _named(keywords), (3,), 14, 7, **keywords)

    def arguments(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        windows: list[dict[str, Any]] = [{"window": None}, {"window": None, "win_length": 10}]
        for n_fft in (15, 16):
            for keywords in (*windows, {"hop_length": None}, {"hop_length": 1}, *self.options):
                yield self._call(dtype, draw, f"{n_fft}/{_named(keywords)}", (2,), n_fft, 6, **keywords)

    def sizes(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        for n_fft in (*sizes.SHORT_FFTS[1:], 400, *sizes.MEDIUM_FFTS):
            yield self._call(dtype, draw, f"n_fft={n_fft}", (), n_fft, 3)
        for count in (2, 31, 257, 1025):
            yield self._call(dtype, draw, f"frames={count}", (1,), 8, count)
            yield self._call(dtype, draw, f"batch={count}", (count,), 8, 3)

    def values(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        call = self._call(dtype, draw, "", (3,), 16, 12)
        for name, signal in _special_signals(call.args[0], draw):
            yield Call(name, signal, *call.args[1:], **call.kwargs)

    def batched(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        call = self._call(dtype, draw, "rows", (5,), 16, 7)
        yield call.mapped("", lambda x: x.as_batch() if x is call.args[0] else x)

    def errors(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield self._call(dtype, draw, "hop_length=0", (2,), 8, 3, hop_length=0)
        yield self._call(dtype, draw, "long-window", (2,), 8, 3, win_length=9)
        yield self._call(dtype, draw, "window-size", (2,), 8, 3, window=draw_window(draw, 7, dtype))
        yield self._call(dtype, draw, "rank", (2, 2), 8, 3)


@extra_calls("values", "fft.irfft", "fft.hfft")
def ignored_parts(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """Long transforms also ignore an imaginary part at both ends. Other axes leave it out, for cuFFT."""
    if dtype in (torch.complex64, torch.complex128):
        for length in (2**power for power in range(11, 16)):
            yield Call(f"imaginary-ends/n={length}", draw.ordinary(length // 2 + 1, dtype))


_PADDINGS = {"pad_mode": "constant", "onesided": False}, {"pad_mode": "replicate"}, {"pad_mode": "circular"}
_STFT = *_PADDINGS, {"return_complex": False}, {"hop_length": 19}
_ISTFT = {"return_complex": True, "length": 23}, {"onesided": False}, {"length": 60}, {"length": 1}
ShortTime(inverse=False, options=_STFT).register("stft")
ShortTime(inverse=True, options=_ISTFT).register("istft")
_SHARED = "the frames are then a view, whose backward shares a gradient among elements that overlap"
leave_out(Limitation("combinations", _SHARED, part="expanded signals with center=False"), "stft")
