"""What the lines of an operand hold. A line is the elements that one reduction or scan combines.

Every function here makes a matrix with one line in each row.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch

from torchstone.operators import Data, Draw, dtypes

Size = tuple[int, int]
Fill = Callable[[Draw, Size, torch.dtype], Data]
_MOST_DISTINCT = 512


@dataclass(frozen=True)
class Contents:
    #: Smooth, general values.
    typical: Fill
    #: However long the line, one element lost or counted twice puts the result outside its bound.
    sensitive: Fill
    #: The value that changes no result. The longest lines are mostly this, which keeps their bound tight.
    neutral: float | None = None
    #: What special values are planted among, if not typical ones.
    background: Fill | None = None
    #: What these were made from, if they have NaN among them.
    without_nan: "Contents | None" = None


def _signs(draw: Draw, size: Size, dtype: torch.dtype) -> Data:
    return 1 - 2 * draw.mask(size).data * dtype.is_signed


def _places(draw: Draw, size: Size) -> tuple[Data, Data]:
    """One place in each line: the last in the first line, unless it is alone and of even length."""
    count, length = size
    places = draw.indices(count, length).data.copy()
    if count > 1 or length % 2:
        places[0] = length - 1
    return np.arange(count), places


def _ordinary(draw: Draw, size: Size, dtype: torch.dtype) -> Data:
    limit = 4 if dtypes.is_inexact(dtype) else 100
    return draw.ordinary(size, dtype, -limit, limit).data


def _small(draw: Draw, size: Size, dtype: torch.dtype) -> Data:
    return draw.ordinary(size, dtype).data


def distinct(draw: Draw, size: Size, dtype: torch.dtype) -> Data:
    """No two magnitudes are alike, even in bfloat16, and none is near 0. So no extreme lies on a kink.

    More elements than 16 bits can tell apart in a modest range differ only in wider dtypes.
    """
    count = math.prod(size)
    if count > _MOST_DISTINCT:
        ranks, count = draw.indices(size, _MOST_DISTINCT).data, _MOST_DISTINCT
    else:
        ranks = draw.permutation(count).data.reshape(size)
    if dtype == torch.bool:
        return ranks % 2
    if not dtypes.is_inexact(dtype):
        return ranks - count // 2 * dtype.is_signed
    ranks = ranks * max(512 // count, 1)
    jitter = draw.ordinary(size, torch.float64, 0, 0.25).data
    sizes = np.ldexp(1 + (ranks % 128 + jitter) / 128, ranks // 128 - 2) * _signs(draw, size, dtype)
    if not dtype.is_complex:
        return sizes
    slope = draw.ordinary(size, torch.float64, -1, 1).data
    return dtypes.make_complex(sizes * (1 - slope**2) / (1 + slope**2), sizes * 2 * slope / (1 + slope**2))


def _cancelling(draw: Draw, size: Size, dtype: torch.dtype) -> Data:
    """Whole numbers, positive and then negative: the sum is small and exact, and partial sums are large."""
    if not dtypes.is_inexact(dtype):
        return draw.any_integers(size, dtype).data
    length = size[1]
    most = max(2 ** dtypes.format_of(dtype).digits // (8 * length), 3)
    return draw.integers(size, dtype, 1, most).data * np.where(np.arange(length) < length // 2, 1, -1)


def _walk(draw: Draw, size: Size, dtype: torch.dtype) -> Data:
    """Steps between whole numbers, so that the sum of every run is exact in the dtype itself."""
    if not dtypes.is_inexact(dtype):
        return draw.any_integers(size, dtype).data
    limit = 2 ** (dtypes.format_of(dtype).digits - 3)
    return np.diff(draw.integers(size, dtype, -limit, limit).data, prepend=0)


def _units(draw: Draw, size: Size, dtype: torch.dtype) -> Data:
    signs = _signs(draw, size, dtype)
    return signs * np.where(draw.mask(size).data, 1, 1j) if dtype.is_complex else signs


def _odd(draw: Draw, size: Size, dtype: torch.dtype) -> Data:
    """No product of odd numbers wraps to 0. A line of bool has one false element, or none."""
    if dtype == torch.bool:
        return _all_but_one(draw, size, dtype)
    return draw.any_integers(size, dtype).data | 1


def _factors(draw: Draw, size: Size, dtype: torch.dtype) -> Data:
    """Near 1 in magnitude. In 16 bits only a few are not units, since each of the others may round."""
    if not dtypes.is_inexact(dtype):
        return _odd(draw, size, dtype)
    near = 1 + draw.ordinary(size, dtype, -0.25, 0.25).data
    if dtypes.real_of(dtype) in dtypes.HALVES:
        near = np.where(draw.mask(size, 6 / size[1]).data, near, 1)
    return near * _units(draw, size, dtype)


def _few_factors(draw: Draw, size: Size, dtype: torch.dtype) -> Data:
    if not dtypes.is_inexact(dtype):
        return _odd(draw, size, dtype)
    data = _units(draw, size, dtype) * 1.0
    data[_places(draw, size)] *= 1.25
    data[:, 0] *= 0.75
    data[:, -1] *= 3
    return data


def _peaks(sign: int, draw: Draw, size: Size, dtype: torch.dtype) -> Data:
    """The extreme at one place, and again at the last; the opposite extreme just before it."""
    shift = 0 if dtype.is_signed else 101
    data = draw.integers(size, torch.int8, -100, 100).data.astype(np.int64)
    lines, places = _places(draw, size)
    if dtype == torch.bool:
        data[:], shift = -101 * sign, 101
    else:
        data[lines, places - 1] = -101 * sign
    data[lines, places] = 101 * sign
    data[1::2, -1] = 101 * sign
    return data + shift


def _around_middle(draw: Draw, size: Size, dtype: torch.dtype) -> Data:
    """As many values below a unique median as above it."""
    count, length = size
    sides = np.zeros(size, np.int64)
    order = [draw.permutation(length - 1).data for _ in range(min(count, 3))]
    sides[:, :-1] = np.where(np.resize(order, (count, length - 1)) < (length - 1) // 2, -1, 1)
    data = sides * draw.integers(size, torch.int64, 1, 60).data
    places = _places(draw, size)
    data[:, -1], data[places] = data[places], 0
    return data + draw.integers((count, 1), torch.int64, 60, 66).data - 64 * dtype.is_signed


def _votes(draw: Draw, size: Size, dtype: torch.dtype) -> Data:
    """In lines of odd length two values tie until the last element."""
    count, length = size
    if length % 2 == 0:
        return draw.integers(size, dtype, -50, 50).data
    tied = np.append(draw.permutation(length - 1).data % 2, 1)
    return np.where(tied ^ (np.arange(count)[:, None] % 2), 7, 0)


def _repeats(draw: Draw, size: Size, dtype: torch.dtype) -> Data:
    few = _ordinary(draw, (size[0], 5), dtype)
    return np.take_along_axis(few, draw.indices(size, 5).data, 1)


def _nonzero(draw: Draw, size: Size, dtype: torch.dtype) -> Data:
    """Values that become 0 when they are truncated, narrowed or stripped of their imaginary part."""
    if dtypes.is_inexact(dtype):
        return _units(draw, size, dtype) / 4
    return _signs(draw, size, dtype) << draw.indices(size, max(8 * dtype.itemsize - 1, 1)).data


def _decisive(draw: Draw, size: Size) -> Data:
    """True at one place of every other line."""
    mask = np.zeros(size, np.bool_)
    mask[_places(draw, size)] = size[0] > 1 or size[1] % 4 != 0
    mask[1::2] = False
    return mask


def _all_but_one(draw: Draw, size: Size, dtype: torch.dtype) -> Data:
    return _nonzero(draw, size, dtype) * ~_decisive(draw, size)


def _none_but_one(draw: Draw, size: Size, dtype: torch.dtype) -> Data:
    return _nonzero(draw, size, dtype) * _decisive(draw, size)


def _some_zeros(draw: Draw, size: Size, dtype: torch.dtype) -> Data:
    return _nonzero(draw, size, dtype) * draw.mask(size, 0.7).data


def _zeros(draw: Draw, size: Size, dtype: torch.dtype) -> Data:
    return np.zeros(size, dtypes.numpy_type(dtype))


def _spiked(draw: Draw, size: Size, dtype: torch.dtype) -> Data:
    """One element has as large a square as all others together."""
    scale = 1 / 16 if dtypes.is_inexact(dtype) else 1
    data = draw.integers(size, torch.int64, 1, 3).data * _units(draw, size, dtype) * scale
    data[_places(draw, size)] = min(2 * math.isqrt(size[1]) + 3, 127 / scale**2) * scale
    return data


def _logits(draw: Draw, size: Size, dtype: torch.dtype) -> Data:
    """A complex one has a small angle, so that sums of exponentials do not cancel."""
    real = draw.ordinary(size, dtypes.real_of(dtype), -2, 2).data
    return dtypes.make_complex(real, _small(draw, size, torch.float64) / 4) if dtype.is_complex else real


def _one_heavy(sign: int, draw: Draw, size: Size, dtype: torch.dtype) -> Data:
    """One exponential weighs about as much as all others together."""
    data = _logits(draw, size, dtype).copy()
    data[_places(draw, size)] = size[1].bit_length() * 2 // 3 + 1
    return sign * data if dtype.is_signed else data


def _few_logits(draw: Draw, size: Size, dtype: torch.dtype) -> Data:
    """Each step of a scan may round, unless it adds exp(−inf)."""
    kept = draw.mask(size, 4 / size[1]).data.copy()
    kept[:, [0, -1]] = True
    rising = 2 * np.arange(size[1]) // size[1] if dtype.is_complex else np.where(kept, 0, -np.inf)
    return _logits(draw, size, dtype) / 2 + rising


def _climbing(sign: int, draw: Draw, size: Size, dtype: torch.dtype) -> Data:
    """New records all along the line, and at its last element."""
    data = np.arange(size[1]) * 80 // size[1] + draw.integers(size, torch.int64, 0, 20).data - 50
    data[:, -1] = 60
    return (sign * data > 0) if dtype == torch.bool else sign * data + 60 * (not dtype.is_signed)


def _shrinking(fill: Fill, draw: Draw, size: Size, dtype: torch.dtype) -> Data:
    """Every other line is much shorter than its neighbours."""
    return fill(draw, size, dtype) / np.where(np.arange(size[0]) % 2, 64, 1)[:, None]


TERMS = Contents(_ordinary, _cancelling, neutral=0)
STEPS = Contents(_ordinary, _walk, neutral=0)
FACTORS = Contents(_factors, _few_factors)
HIGHEST = Contents(distinct, partial(_peaks, 1))
LOWEST = Contents(distinct, partial(_peaks, -1))
MIDDLE = Contents(distinct, _around_middle)
VOTES = Contents(_repeats, _votes)
BITS = Contents(_ordinary, _ordinary)
ALL = Contents(_all_but_one, _all_but_one, background=_nonzero)
ANY = Contents(_none_but_one, _none_but_one, background=_zeros)
COUNTS = Contents(_some_zeros, _nonzero)
SPREAD = Contents(distinct, _spiked, neutral=0)
LOGITS = Contents(_logits, partial(_one_heavy, 1), neutral=-math.inf)
COSTS = replace(LOGITS, sensitive=partial(_one_heavy, -1), neutral=math.inf)
RUNNING_LOGITS = Contents(_logits, _few_logits)
RISING = Contents(distinct, partial(_climbing, 1))
FALLING = Contents(distinct, partial(_climbing, -1))
UNEQUAL = Contents(partial(_shrinking, distinct), partial(_shrinking, _spiked))
SAMPLES = Contents(_small, _spiked)
