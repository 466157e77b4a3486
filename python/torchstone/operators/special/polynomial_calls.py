"""Orthogonal polynomials."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from torchstone.operators import Array, Data, Draw, Size, dtypes
from torchstone.operators.elementwise.elementwise_family import Operand
from torchstone.operators.special.special_family import Inside, Looping, partners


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


def _few_steps(values: Data, dtype: torch.dtype) -> Data:
    return values if dtype == torch.bool else np.where(np.abs(values.astype(float)) < 24, values, 3)


def _register(x: Operand, *kinds: str) -> None:
    """A kernel converts the degree to an integer, which is undefined for NaN and the infinities."""
    Looping(
        [x, Degree(valid=_few_steps, number=True)],
        partners=partners,
        allowed=lambda degree: np.abs(degree) < 64,
        avoided="degrees from 64 on, or not finite",
    ).register(*(f"special.{kind}" for kind in kinds))


_CHEBYSHEV = [f"chebyshev_polynomial_{kind}" for kind in "tuvw"]
_register(Inside(-1.25, 1.25, number=True), *_CHEBYSHEV, "legendre_polynomial_p")
_register(Inside(-0.125, 1.125, number=True), *(f"shifted_{name}" for name in _CHEBYSHEV))
_register(Operand(-3, 3, number=True), "hermite_polynomial_h", "hermite_polynomial_he")
_register(Operand(-1, 8, number=True), "laguerre_polynomial_l")
