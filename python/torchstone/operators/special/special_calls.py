"""Special functions and orthogonal polynomials."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from torchstone.operators import Array, Call, Calls, Data, Draw, Operator, Size, calls, dtypes, old_describe
from torchstone.operators.elementwise.elementwise_family import Elementwise, Operand

Points = Callable[[torch.dtype], Mapping[str, Sequence[Any]]]

#: Series and recurrences take a step for each unit of some operands, which must therefore stay below this.
_MOST_STEPS = 64


@dataclass(frozen=True)
class Inside(Operand):
    """Its ordinary values avoid the ends of a domain. Integers include them, or would hardly vary."""

    def ordinary(self, draw: Draw, size: Size, dtype: torch.dtype) -> Array:
        if dtypes.is_inexact(dtype):
            return super().ordinary(draw, size, dtype)
        return self.with_values(
            draw.integers(size, dtype, math.floor(self.low), math.ceil(self.high)).data, dtype
        )


@dataclass(frozen=True)
class Flanks(Inside):
    """Its ordinary values also avoid the middle, where the function is 0 and kernels lose accuracy.

    The value axes go there. The others then fail only for reasons of their own.
    """

    #: The share of the range that is left out.
    gap: float = 0.0

    def ordinary(self, draw: Draw, size: Size, dtype: torch.dtype) -> Array:
        drawn = super().ordinary(draw, size, dtype)
        if not dtypes.is_inexact(dtype):
            return drawn
        nearer_end = np.where(drawn.data < (self.low + self.high) / 2, self.low, self.high)
        return drawn.with_values(drawn.data + self.gap * (nearer_end - drawn.data))


@dataclass(frozen=True)
class Special(Elementwise):
    def sizes(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        """These kernels are costly, so only float32 has all thresholds. `batched` makes every dtype long."""
        longest = 2**12 + 1 if dtypes.is_inexact(dtype) else 2**8 + 1
        for call in super().sizes(op, dtype, draw):
            if dtype == torch.float32 or call.operands[0].size <= longest:
                yield call


@dataclass(frozen=True)
class Degree(Operand):
    """The degree of a polynomial. Kernels change their formula at small degrees."""

    def ordinary(self, draw: Draw, size: Size, dtype: torch.dtype) -> Array:
        return draw.integers(size, dtype, 0, 10)

    def classes(self, draw: Draw, dtype: torch.dtype, *, alone: bool) -> dict[str, Data]:
        if dtype == torch.bool:
            return super().classes(draw, dtype, alone=alone)
        found: dict[str, Any] = {"ordinary": range(2, 11), "below-two": (0, 1), "high": (13, 16, 23)}
        if dtype.is_signed:
            found["negative"] = (-1, -2, -7)
        if dtype.is_floating_point:
            found["fraction"] = (0.5, 1.75, 2.5, 9.25)
        return {name: dtypes.convert(values, dtype) for name, values in found.items()}


def _floats(**points: Sequence[float] | Data) -> Points:
    return lambda dtype: {name: list(values) for name, values in points.items() if dtype.is_floating_point}


def _around(*centres: float) -> Data:
    """Each centre, and points that approach it from both sides."""
    steps = np.ldexp(1.0, -np.arange(2, 52, 3))
    return np.add.outer(centres, np.concatenate([[0], steps, -steps])).ravel()


def _overflow(inverse: Callable[[Data], Data]) -> Points:
    """The arguments at which an exponential factor runs past the dtype's greatest value."""

    def points(dtype: torch.dtype) -> Mapping[str, Sequence[Any]]:
        if not dtype.is_floating_point:
            return {}
        return {"overflow": list(inverse(math.log(dtypes.format_of(dtype).max) + np.arange(-32, 96) / 16))}

    return points


def _few_terms(values: Data, dtype: torch.dtype) -> Data:
    """Brings far negative fractions near 0. Whole ones are poles, and cost nothing."""
    if not dtype.is_floating_point:
        return values
    far = (values < -_MOST_STEPS) & (values != np.rint(values))
    return np.where(far, np.fmod(np.where(far, values, 0), _MOST_STEPS), values)


def _few_steps(values: Data, dtype: torch.dtype) -> Data:
    return values if dtype == torch.bool else np.where(np.abs(values.astype(float)) < 24, values, 3)


def _options(**sets: Mapping[str, Any]) -> Callable[[torch.dtype], Mapping[str, Mapping[str, Any]]]:
    return lambda dtype: sets


_GAMMA_POINTS = _floats(
    poles=_around(0, -1, -2, -7), zeros=_around(1, 2, 1.4616321449683622, -2.4570247382208)
)
_SEAMS = _floats(seams=_around(2, 5, 8))
_WAVES = _floats(seams=_around(5), waves=np.arange(1, 513) / 16)

UNARY = {
    ("erf",): Flanks(-3, 3, gap=0.2),
    ("erfc",): Operand(-3, 3, _floats(tail=np.arange(4, 28, 0.125))),
    ("erfinv",): Inside(-0.9, 0.9, _floats(ends=_around(-1, 1))),
    ("special.erfcx",): Operand(-2, 6, _overflow(lambda y: -np.sqrt(y))),
    ("special.ndtr", "special.log_ndtr"): Flanks(-3, 3, _floats(tails=np.arange(-40, 40, 0.25)), gap=0.2),
    ("special.ndtri",): Inside(0.05, 0.95, _floats(ends=_around(0, 0.5, 1))),
    ("lgamma", "digamma"): Inside(0.25, 12, _GAMMA_POINTS),
    ("i0", "special.i1", "special.modified_bessel_i0", "special.modified_bessel_i1"): Operand(
        -10, 10, _overflow(lambda y: y * (-1) ** np.arange(y.size))
    ),
    # Further out, and for i1e near 0, the terms of their derivatives cancel.
    ("special.i0e",): Operand(-3, 3, _SEAMS),
    ("special.i1e",): Flanks(-3, 3, _SEAMS, gap=0.1),
    ("special.bessel_j0", "special.bessel_j1"): Inside(-1.5, 1.5, _WAVES),
    ("special.bessel_y0", "special.bessel_y1"): Inside(0.25, 1.375, _WAVES),
    tuple(f"special.{kind}modified_bessel_k{order}" for kind in ("", "scaled_") for order in (0, 1)): Inside(
        0.25, 12, _SEAMS
    ),
    ("special.airy_ai",): Operand(-2, 8),
    ("special.spherical_bessel_j0",): Operand(-8, 8),
    ("sinc",): Flanks(gap=0.15),
    ("special.entr",): Inside(0.125, 4),
}
for names, operand in UNARY.items():
    Special([operand]).register(*names)

Special(
    [Flanks(0.02, 0.98, _floats(ends=_around(0, 0.5, 1)), gap=0.5)],
    _options(
        **{"": {}, "eps=2^-5": {"eps": 2.0**-5}, "eps=3/16": {"eps": 0.1875}, "eps=1e-6": {"eps": 1e-6}}
    ),
).register("logit")


def _then(number: int, x: Array) -> Sequence[Any]:
    return x, number


for p in (1, 3, 5):
    Special([Operand(p / 2 + 0.25, 9)], arrange=partial(_then, p)).register(f"mvlgamma.mvlgamma_p_{p}")
    old_describe(f"mvlgamma.mvlgamma_p_{p}", keeps_format=False)  # it is a sum over a new dimension


_ORDERS = {f"polygamma.polygamma_n_{n}": n for n in range(5)} | {"special.polygamma": 5}
for name, n in _ORDERS.items():
    high = 8 if n < 5 else 4.5  # beyond, ζ(n + 1, x) is subnormal in float16
    Special([Inside(0.5, high, _GAMMA_POINTS, _few_terms)], arrange=partial(_then, n)).register(name)


@calls("errors", "polygamma.polygamma_n_0", "special.polygamma")
def negative_order(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    yield Call("n=-1", draw.ordinary(5, dtype, 1, 4), -1)


@calls("errors", "mvlgamma")
def no_dimensions(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    yield Call("p=0", draw.ordinary(5, dtype, 3, 6), 0)


def _partners(dtype: torch.dtype) -> Sequence[torch.dtype]:
    return (torch.float32, torch.float64, *([torch.int64] if dtype in dtypes.COMMON else []))


Special(
    [Operand(number=True, cpu_scalar=True), Inside(-0.75, 4, number=True, cpu_scalar=True)],
    partners=_partners,
).register("special.xlog1py")
Special(
    [Operand(1.25, 6, number=True), Inside(0.25, 8, valid=_few_terms, number=True)], partners=_partners
).register("special.zeta")

_LARGE = _floats(large=(21, 24.5, 30, 150, 190, 230, 260))
Special([Operand(0.25, 8, _LARGE)] * 2, partners=lambda dtype: [torch.float32]).register("igamma", "igammac")

_CHEBYSHEV = [f"chebyshev_polynomial_{kind}" for kind in "tuvw"]
POLYNOMIALS = {
    (*_CHEBYSHEV, "legendre_polynomial_p"): Inside(-1.25, 1.25, number=True),
    tuple(f"shifted_{name}" for name in _CHEBYSHEV): Inside(-0.125, 1.125, number=True),
    ("hermite_polynomial_h", "hermite_polynomial_he"): Operand(-3, 3, number=True),
    ("laguerre_polynomial_l",): Operand(-1, 8, number=True),
}


def _bounded(position: int, allowed: Callable[[Data], Data], call: Call) -> Call | None:
    """Drops a sample on which a kernel would loop for hours, or convert NaN to an integer."""
    operand = call.args[position]
    values = np.asarray(operand.data if isinstance(operand, Array) else operand, np.float64)
    return call if allowed(values).all() else None


def _ends_soon(values: Data) -> Data:
    return ~(values < -2000) | (values == np.rint(values))


old_describe("polygamma", "special.polygamma", adapt_sample=partial(_bounded, 0, _ends_soon))
old_describe("special.zeta", adapt_sample=partial(_bounded, 1, _ends_soon))
for kinds, operand in POLYNOMIALS.items():
    names = tuple(f"special.{kind}" for kind in kinds)
    Special([operand, Degree(valid=_few_steps, number=True)], partners=_partners).register(*names)
    old_describe(*names, adapt_sample=partial(_bounded, 1, lambda n: np.abs(n) < _MOST_STEPS))
