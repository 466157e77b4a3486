"""The spaces of discrete Fourier transforms, short-time ones included."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from torchstone.operators import (
    Array,
    Call,
    Dim,
    Draw,
    Operator,
    Pick,
    Shape,
    complex_of,
    dtypes,
    space,
    tiled,
)
from torchstone.operators.fourier.fourier_calls import (
    FEW_ROWS,
    SHORT_INTEGERS,
    Fft,
    Shift,
    draw_window,
    fitted,
    hermitian,
)

#: Longer kernels of cuFFT read the imaginary parts that a Hermitian signal cannot have.
_LONGEST_IGNORING = 32
#: Of the dimensions that are transformed beside the one of any length.
_OTHER_LENGTHS = ((4, 2, 3), (3, 5, 2), (1, 2, 2), (8, 1, 2))
#: Of the length of the operand, given that of the transform.
_RESIZED = {"no": lambda n: n, "cropped": lambda n: n + 3, "padded": lambda n: (2 * n + 2) // 3}
_NORMS: dict[str, list[str | None]] = {"backward": [None, "backward"], "other": ["ortho", "forward"]}
_BATCHES: dict[str, dict[str, Shape]] = {"none": {"none": ()}, "some": {str(n): (n,) for n in (2, 1, 3)}}
#: Centring adds `n_fft` samples, which at a hop of 1 are as many further frames.
_LONGEST_DENSELY_PADDED = 129
_PAD_MODES: dict[str, list[str | None]] = {
    "none": [None],
    "reflect": ["reflect"],
    "other": ["constant", "replicate", "circular"],
}


def _truly_hermitian(x: Array, length: int, dims: Shape) -> Array:
    """At frequency 0 and at the Nyquist frequency, only one real element is left of each transform."""
    places = np.indices(x.shape, sparse=True)
    ends, off_axis = np.isin(places[dims[-1]], (0, length / 2)), sum(places[dim] for dim in dims[:-1]) > 0
    return hermitian(x.with_values(np.where(ends & off_axis, 0, x.data)), length, dims[-1])


@space(Fft)
def fft(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    family = op.family
    assert isinstance(family, Fft)
    count = family.rank or pick.choice("transformed", (2, 1, 3, 4))
    batch = pick.batch("batch", ranks=(0, 1, 2))
    others = pick.detail("others", [x[: count - 1] for x in _OTHER_LENGTHS])
    # A longer sum could overflow in 16 bits.
    most = 15 if SHORT_INTEGERS.covers(dtype) else 512 if dtypes.real_of(dtype).itemsize == 2 else 2**16 + 1
    least = 2 if family.to_real else 1

    def cost(rows: int, length: int) -> float:
        return batch.numel(rows) * length * 3 ** (count - 1) * (1 + length.bit_length() / 8)

    limits = {"least": 1, "most": 15} if FEW_ROWS.covers(dtype) else {"most": 255}
    rows, length = pick.sizes(batch.dim("rows", **limits), Dim("length", least, most), cost=cost)
    lengths = [*others, length]
    if count > 1 and pick.detail("long-first", (False, True)):
        lengths = [length, *others[:-1], max(others[-1], least)]
    lengths = list(fitted(dtype, *lengths))

    resized = pick.choice("resized", list(_RESIZED))
    stored = [*lengths[:-1], lengths[-1] // 2 + 1 if family.to_real else lengths[-1]]
    shape = (*batch.shape(rows), *map(_RESIZED[resized], stored))
    rank, order = len(shape), list(range(len(shape)))
    if moved := pick.flag("other-dims"):
        order = draw.permutation(rank).data.tolist()
    dims = tuple(order.index(rank - count + n) - rank * ((n + rank) % 2) for n in range(count))
    x = tiled(tuple(shape[n] for n in order), lambda shape: draw.ordinary(shape, dtype, -1, 1))
    if family.to_real and max(lengths) > _LONGEST_IGNORING:
        x = _truly_hermitian(x, lengths[-1], dims)

    needs_lengths = resized != "no" or (family.to_real and lengths[-1] % 2)
    options = family.over(dims, tuple(lengths) if needs_lengths else None)
    if not moved and (family.rank or needs_lengths or not batch.frame):
        del options["dim"]
    return pick.call(x, **options, norm=pick.among("norm", _NORMS))


@space(Shift, values=("nan",))
def shift(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    batch = pick.batch("shape", ranks=(1, 2, 3))
    (size,) = pick.sizes(batch.dim("size"), cost=batch.numel)
    rank = len(batch.frame)
    several = [(0,), (-1,)] if rank == 1 else [(-1, 0), (rank - 2, rank - 1)]
    dim = pick.among("dim", {"all": [None], "one": range(-rank, rank), "several": several})
    return pick.call(tiled(batch.shape(size), lambda shape: draw.ordinary(shape, dtype)), dim=dim)


def _pick_frames(pick: Pick) -> tuple[Shape, int, int]:
    """The batch, `n_fft` and the number of frames."""
    batch = pick.among("batch", _BATCHES)
    dims = Dim("n_fft", 4, 4097), Dim("frames", 2, 255)
    n_fft, frames = pick.sizes(*dims, cost=lambda n_fft, frames: 2 * n_fft * frames)
    return batch, n_fft, frames


def _pick_windowing(
    pick: Pick, draw: Draw, dtype: torch.dtype, n_fft: int, short: bool, *, is_padded: bool = False
) -> dict[str, Any]:
    width = n_fft - n_fft // 3 if short else n_fft
    hops = {"default": None, "1": 1, "half": math.ceil(width / 2), "most": width // 2 if short else width}
    if is_padded and n_fft > _LONGEST_DENSELY_PADDED:
        del hops["1"]
    return {
        "hop_length": pick.choice("hop", hops),
        "win_length": width if short else None,
        "window": draw_window(draw, width, dtype) if pick.flag("window") else None,
        "normalized": pick.flag("normalized"),
    }


@space("stft")
def stft(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    batch, n_fft, frames = _pick_frames(pick)
    is_short, mode = pick.flag("short-window"), pick.among("pad_mode", _PAD_MODES)
    options = _pick_windowing(pick, draw, dtype, n_fft, is_short, is_padded=bool(mode))
    options |= {"pad_mode": mode} if mode else {"center": False}
    sides = (None, False) if dtype.is_complex else (None, False, True)
    options |= {"onesided": pick.choice("onesided", sides), "return_complex": not pick.flag("as-real")}
    length = n_fft + (frames - 1) * (options["hop_length"] or n_fft // 4) + pick.detail("rest", (0, 1))
    x = draw.ordinary((*batch, length), dtype)
    if not mode and pick.flag("align_to_window"):
        options["align_to_window"] = True
    window = options["window"]
    if window is not None and not options["onesided"] and pick.flag("complex-window"):
        options["window"] = draw.ordinary(window.shape, complex_of(dtype), 0.5, 1.5)
    return pick.call(x if mode else replace(x, broadcastable=False), n_fft, **options)


@space("istft", values=())
def istft(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    batch, n_fft, frames = _pick_frames(pick)
    # A short window leaves both ends at 0, and only centring cuts them off.
    framing = pick.choice("framing", ("centred", "short-window", "not-centred"))
    options = _pick_windowing(pick, draw, dtype, n_fft, framing == "short-window")
    sides = pick.choice("sides", {"one": {}, "two": {"onesided": False}, "complex": {"return_complex": True}})
    covered = (frames - 1) * (options["hop_length"] or n_fft // 4)
    lengths = {"all": None, "shorter": math.ceil(covered / 2)}
    if framing != "short-window":
        lengths["longer"] = covered + n_fft + 3
    x = draw.ordinary((*batch, n_fft if sides else n_fft // 2 + 1, frames), dtype)
    if n_fft > _LONGEST_IGNORING and "return_complex" not in sides:
        x = hermitian(x, n_fft, -2)
    length = pick.choice("length", lengths)
    return pick.call(x, n_fft, **options, **sides, center=framing != "not-centred", length=length)
