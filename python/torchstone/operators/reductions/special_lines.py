"""Lines that hold special values: planted among ordinary ones, or throughout."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from torchstone.operators import Data, Draw, dtypes

#: Four vectors of bytes and a tail.
LENGTH = 131
#: First, last, in the tail, at the end of the vectors, and within them.
_PLACES = (0, LENGTH - 1, LENGTH - 3, LENGTH - 4, 1, 45)
#: The classes of `filled` that every operator meets in every dtype.
MAIN_CLASSES = ("ties", "negative", "any", "large-mean", "far-below", "large", "out-and-back")


def planted_values(dtype: torch.dtype) -> dict[str, tuple[Any, Any]]:
    """For each class, two values that a line gets alone and together."""
    if dtype == torch.bool:
        return {}
    if not dtypes.is_inexact(dtype):
        least, most = dtypes.range_of(dtype)
        return {"max": (most, most), "min": (least, least), "zero": (0, 0)}
    form = dtypes.format_of(dtype)
    return {
        "nan": (math.nan, -math.nan),
        "+inf": (math.inf, math.inf),
        "-inf": (-math.inf, -math.inf),
        "infs": (math.inf, -math.inf),
        "max": (form.max, -form.max),
        "zero": (0.0, -0.0),
        "subnormal": (form.subnormal, -3 * form.subnormal),
    }


def planted(background: Data, first: Any, second: Any) -> Data:
    """A line for each value at each place; one with both, one with nothing else, and the rest untouched."""
    count = len(_PLACES)
    data = np.resize(background, (2 * count + 3, LENGTH))
    data[range(count), _PLACES] = first
    data[range(count, 2 * count), _PLACES] = second
    data[2 * count, [7, -2]] = first, second
    data[2 * count + 1] = first
    return data


def lone_lines(name: str) -> dict[str, int]:
    """The lines of `planted` that are worth a call of their own, for this class."""
    lines = {"first": 0, "last": 1, "tail": 8, "inside": 11, "both": 12, "all": 13}
    chosen = ("first", "last", "all") if name in ("+inf", "-inf", "min", "max") else ("last", "both")
    return lines if name == "nan" else {place: lines[place] for place in chosen}


def filled(draw: Draw, count: int, dtype: torch.dtype) -> Iterator[tuple[str, Data]]:
    """Named matrices whose every element is of one class."""
    size = (count, LENGTH)
    yield "zeros", np.where(draw.mask(size).data, 0.0, -0.0)
    yield "equal", np.repeat(draw.ordinary((count, 1), dtype, 1, 100).data, LENGTH, 1)
    yield "ties", draw.integers(size, dtype, -1, 1).data
    if dtype == torch.bool:
        return
    positive = draw.ordinary(size, dtype, 1, 4).data
    yield "positive", positive
    if dtype.is_signed:
        yield "negative", -positive
    yield "rising", np.sort(draw.ordinary(size, dtype, -100, 100).data)
    yield "falling", np.sort(draw.ordinary(size, dtype, -100, 100).data)[:, ::-1]
    yield from (_inexact if dtypes.is_inexact(dtype) else _integers)(draw, size, dtype)


def _integers(draw: Draw, size: tuple[int, int], dtype: torch.dtype) -> Iterator[tuple[str, Data]]:
    least, most = dtypes.range_of(dtype)
    yield "any", draw.any_integers(size, dtype).data
    starts = {"near-max": most - 100, "near-min": least, "past-2^24": 2**24, "past-2^53": 2**53}
    for name, start in starts.items():
        if start < most:
            yield name, draw.integers(size, dtype, start, start + 100).data


def _inexact(draw: Draw, size: tuple[int, int], dtype: torch.dtype) -> Iterator[tuple[str, Data]]:
    form, real = dtypes.format_of(dtype), dtypes.real_of(dtype)
    noise, highest = draw.ordinary(size, dtype, -1, 1).data, math.frexp(form.max)[1]
    yield "large-mean", 2.0 ** (form.digits // 2 + 1) + noise
    yield "last-bits", 1 + form.eps * draw.integers(size, real, 0, 200).data
    yield "far-below", max(-1e7, -form.max / 4) + 3 * noise
    yield "far-above", 100 + 20 * noise.real
    yield "wide-range", draw.magnitudes(size, dtype, -highest // 3, highest // 3).data
    yield "subnormals", form.subnormal * draw.integers(size, real, -100, 100).data
    # The squares of these, and the partial sums of the next, leave the range of float16.
    yield "large", 1000 * noise
    yield "tiny", noise / 8192
    yield "out-and-back", 32000 * np.sign(LENGTH // 2 - np.arange(LENGTH)) + 16 * np.arange(size[0])[:, None]
