"""The kinds of data that the spaces give each reduction, beyond its `Contents`."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import torch

from torchstone.operators import Data, Draw, dtypes
from torchstone.operators.reductions import line_contents
from torchstone.operators.reductions.line_contents import Contents, Fill, Size

Kinds = Mapping[str, Fill]


def _by_line(values: tuple[float, ...], size: Size) -> Data:
    return np.resize(values, size[0])[:, None]


def _raised(fill: Fill, draw: Draw, size: Size, dtype: torch.dtype) -> Data:
    """Each line at a level of its own, so that the result of another line shows."""
    data = fill(draw, size, dtype)
    return data if dtype == torch.bool else data + draw.indices((size[0], 1), 21).data


def _scaled(fill: Fill, draw: Draw, size: Size, dtype: torch.dtype) -> Data:
    """Each line at a scale of its own, around a mean that does not cancel."""
    data = fill(draw, size, dtype)
    return (data + 1 / 8) * _by_line((1, -2, 0.5), size) if dtypes.is_inexact(dtype) else data


def _off_zero(fill: Fill, draw: Draw, size: Size, dtype: torch.dtype) -> Data:
    """The reference of a gradient finds ties by moving the elements, and leaves zeros where they are."""
    return fill(draw, size, dtype) + (0.5 if dtypes.is_inexact(dtype) else 0)


def _one_sided(sign: int, draw: Draw, size: Size, dtype: torch.dtype) -> Data:
    """An accumulator that starts at 0 shows."""
    return draw.ordinary(size, dtype, 1, 100).data * (sign if dtype.is_signed else 1)


def _ties(draw: Draw, size: Size, dtype: torch.dtype) -> Data:
    return draw.integers(size, dtype, int(dtype != torch.bool), 3).data


def _equal(draw: Draw, size: Size, dtype: torch.dtype) -> Data:
    return np.repeat(draw.integers((size[0], 1), dtype, 1, 3).data, size[1], 1)


def _full_range(draw: Draw, size: Size, dtype: torch.dtype) -> Data:
    if dtypes.is_inexact(dtype):
        return draw.magnitudes(size, dtype, -12, 12).data
    return draw.any_integers(size, dtype).data


def _counts(draw: Draw, size: Size, dtype: torch.dtype) -> Data:
    """Mostly ones: a narrow accumulator stalls or wraps."""
    return draw.mask(size, 0.9).data * 1


def _out_and_back(draw: Draw, size: Size, dtype: torch.dtype) -> Data:
    """The partial sums leave float16 and the small integers, and the total does not."""
    if not dtypes.is_inexact(dtype):
        return draw.integers(size, dtype, 100, 127).data
    data = np.sign((size[1] - 1) / 2 - np.arange(size[1])) * _by_line((2**14, 2**13, -(2**14)), size)
    data[:, -1] *= 1.5
    return data


def _large(draw: Draw, size: Size, dtype: torch.dtype) -> Data:
    """Their squares leave float16."""
    return draw.ordinary(size, dtype, 100, 400).data * (1 - 2 * draw.mask(size, 0.3).data)


def _tiny(draw: Draw, size: Size, dtype: torch.dtype) -> Data:
    """Their squares vanish in float16."""
    return draw.ordinary(size, dtype, 1, 2).data / (2**13 if dtypes.is_inexact(dtype) else 1)


def _large_mean(draw: Draw, size: Size, dtype: torch.dtype) -> Data:
    """As large as leaves the spread of a line this long something to be judged by."""
    if not dtypes.is_inexact(dtype):
        return draw.integers(size, dtype, 100, 110).data
    digits = dtypes.format_of(dtypes.compute_type(dtype)).digits
    power = min(dtypes.format_of(dtype).digits // 2 + 1, digits - size[1].bit_length() - 5)
    return 2.0**power + draw.ordinary(size, dtype, -1, 1).data * _by_line((1, 2, 4), size)


def _far(offset: float, fill: Fill, draw: Draw, size: Size, dtype: torch.dtype) -> Data:
    """The exponentials overflow or vanish unless each line's own maximum is subtracted."""
    return fill(draw, size, dtype) + offset * _by_line((1, 0, 1), size) * dtype.is_signed


def _padded(side: int, absent: float, fill: Fill, draw: Draw, size: Size, dtype: torch.dtype) -> Data:
    """As under an attention mask, each line begins or ends with a run that does not count."""
    kept = np.arange(size[1])[::side] <= draw.indices((size[0], 1), size[1]).data
    data = fill(draw, size, dtype)
    return np.where(kept, data, absent) if dtype.is_floating_point else data


def _one_decides(common: Fill, draw: Draw, size: Size, dtype: torch.dtype) -> Data:
    """In most lines one element, at any place, is true among false ones or the reverse."""
    data = common(draw, size, dtype).copy()
    lines = np.flatnonzero(draw.mask(size[0], 0.7).data)
    places = draw.indices(size[0], size[1]).data[lines]
    data[lines, places] = data[lines, places] == 0
    return data


def _logits(contents: Contents, sign: int) -> Kinds:
    """`sign` is -1 where the least element weighs most."""
    return {
        "far-above": partial(_far, 100, contents.sensitive),
        "far-below": partial(_far, -110, contents.sensitive),
        "padded-left": partial(_padded, -1, -sign * np.inf, contents.typical),
        "padded-right": partial(_padded, 1, -sign * np.inf, contents.typical),
    }


def _extremes(sign: int) -> Kinds:
    return {"one-sided": partial(_one_sided, -sign), "ties": _ties, "equal": _equal, "wide": _full_range}


def _truths(contents: Contents) -> Kinds:
    assert contents.background
    return {"one-decides": partial(_one_decides, contents.background), "uniform": contents.background}


_KINDS: dict[Contents, Kinds] = {
    line_contents.TERMS: {"counts": _counts, "out-and-back": _out_and_back},
    line_contents.STEPS: {"counts": _counts},
    line_contents.HIGHEST: _extremes(1),
    line_contents.LOWEST: _extremes(-1),
    line_contents.RISING: _extremes(1),
    line_contents.FALLING: _extremes(-1),
    line_contents.MIDDLE: {"ties": _ties, "equal": _equal, "wide": _full_range},
    line_contents.VOTES: {"equal": _equal, "wide": _full_range},
    line_contents.BITS: {"wide": _full_range},
    line_contents.ALL: _truths(line_contents.ALL),
    line_contents.ANY: _truths(line_contents.ANY),
    line_contents.SPREAD: {"large-mean": _large_mean, "large": _large, "tiny": _tiny},
    line_contents.LOGITS: _logits(line_contents.LOGITS, 1),
    line_contents.COSTS: _logits(line_contents.COSTS, -1),
}
_CHANGES = {
    line_contents.MIDDLE: _off_zero,
    line_contents.VOTES: _off_zero,
    line_contents.HIGHEST: _raised,
    line_contents.LOWEST: _raised,
    line_contents.LOGITS: _raised,
    line_contents.SPREAD: _scaled,
}


def marked(contents: Contents) -> Fill:
    """Sensitive lines, whose results also differ from each other."""
    change = _CHANGES.get(contents.without_nan or contents)
    return partial(change, contents.sensitive) if change else contents.sensitive


def other_kinds(contents: Contents) -> Kinds:
    return _KINDS.get(contents.without_nan or contents, {})
