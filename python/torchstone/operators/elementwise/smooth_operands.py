"""Ordinary values for functions of one operand, and the points at which each kind of function is hard."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from torchstone.operators import Array, Data, Draw, Size, Values, dtypes
from torchstone.operators.elementwise.elementwise_family import Operand, Points

_LN2 = 0.6931471805599453


@dataclass(frozen=True)
class Smooth(Operand):
    """Its ordinary values keep clear of the multiples of 1/2, where kinks, steps, poles and cuts lie.

    `low` and `high` are the real domain; integers reach just beyond it, and complex numbers ignore it.
    """

    def ordinary(self, draw: Draw, size: Size, dtype: torch.dtype) -> Array:
        if not dtypes.is_inexact(dtype):
            low = 0 if dtype == torch.bool else math.floor(self.low)
            return draw.integers(size, dtype, low, math.ceil(self.high))
        if dtype.is_complex:
            z = draw.ordinary(size, torch.complex128, -3, 3).data
            return self.with_values(dtypes.make_complex(_off_halves(z.real), _off_halves(z.imag)), dtype)
        x = draw.ordinary(size, torch.float64, self.low, self.high).data
        return self.with_values(_off_halves(x), dtype)


def _off_halves(values: Data) -> Data:
    halves = np.floor(2 * values)
    return (halves + 0.1 + 0.8 * (2 * values - halves)) / 2


@dataclass(frozen=True)
class Mixed(Operand):
    """Half of its ordinary values are `among`, since a predicate that is constant shows nothing."""

    among: Sequence[float] = (math.nan, math.inf, -math.inf)

    def ordinary(self, draw: Draw, size: Size, dtype: torch.dtype) -> Array:
        x = super().ordinary(draw, size, dtype)
        if not dtypes.is_inexact(dtype):
            return x

        def mixed(part: Data) -> Data:
            chosen = np.take(self.among, draw.indices(size, len(self.among)).data)
            return np.where(draw.mask(size).data, chosen, part)

        real = mixed(x.data.real)
        return x.with_values(dtypes.make_complex(real, mixed(x.data.imag)) if dtype.is_complex else real)


def near(centres: Values, dtype: torch.dtype) -> Data:
    """The centres with both signs, their nearest neighbours, and points ever further away."""
    form = dtypes.format_of(dtype)
    steps = np.concatenate([form.eps * np.array([0.5, 1, 2]), np.ldexp(1.0, -np.arange(3, form.digits, 4))])
    return _signed(np.outer(centres, 1 + np.concatenate([[0], steps, -steps])).ravel())


def _signed(values: Data) -> Data:
    return np.concatenate([values, -values])


def _in_both_parts(along: Data, across: Sequence[float]) -> Data:
    """Each of `along` as the real part and as the imaginary part, beside each of `across`."""
    first, second = (grid.ravel() for grid in np.meshgrid(along, across))
    return np.concatenate([dtypes.make_complex(first, second), dtypes.make_complex(second, first)])


def _points(real: Callable[[torch.dtype], Mapping[str, Data]], across: Sequence[float] = ()) -> Points:
    """Classes of real numbers, which a complex dtype gets in each part, and an integer dtype not at all."""

    def points(dtype: torch.dtype) -> dict[str, list[Any]]:
        if not dtypes.is_inexact(dtype):
            return {}
        classes = real(dtype).items()
        return {name: (_in_both_parts(x, across) if dtype.is_complex else x).tolist() for name, x in classes}

    return points


def edges(scale: float = _LN2) -> Points:
    """Both sides of where 2^(x / scale) overflows, turns subnormal, vanishes, and vanishes beside 1."""

    def real(dtype: torch.dtype) -> dict[str, Data]:
        form = dtypes.format_of(dtype)
        limits = {"overflow": form.max, "underflow": form.tiny, "vanishing": form.subnormal, "eps": form.eps}
        found = {}
        for name, limit in limits.items():
            edge = scale * (math.frexp(limit)[1] - (name != "overflow"))
            sweep = round(edge) + np.arange(-12, 13) / 8
            found[name] = np.concatenate([near([edge], dtype), _signed(sweep)])
        return found

    return _points(real, across=(0.0, 2.0))


def _quarter_turns(dtype: torch.dtype) -> dict[str, Data]:
    far = np.ldexp(1.0, np.arange(5, 40))[:, None] + np.arange(3)
    far = far[far < dtypes.format_of(dtype).max / 2]
    return {"pi/2": near(np.arange(1, 9) * (math.pi / 2), dtype), "far-pi/2": _signed(far * (math.pi / 2))}


def kinks(*places: float) -> Points:
    """Both sides of each place at which a real function changes its formula."""
    return _points(lambda dtype: {"kinks": near(places, dtype)})


def together(*sources: Points) -> Points:
    return lambda dtype: {name: values for source in sources for name, values in source(dtype).items()}


#: `edges`, and the zeros and poles of the circular functions, where the reduction of the argument shows.
EXP_POINTS = together(edges(), _points(_quarter_turns, across=(0.0, 2.0**-10)))
#: The ends of a domain, or the branch points and both sides of the cuts from them.
NEAR_ONE = _points(lambda dtype: {"near-one": near([1.0], dtype)}, across=(0.0, -0.0, 2.0**-12, -(2.0**-12)))
