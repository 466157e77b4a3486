"""The gamma function's logarithm and derivatives, Hurwitz's zeta, and the incomplete gamma functions."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from torchstone.operators import Call, Calls, Data, Draw, Operator, extra_calls
from torchstone.operators.elementwise.elementwise_family import Operand
from torchstone.operators.special.special_family import Inside, Looping, Special, around, floats, partners

_POINTS = floats(poles=around(0, -1, -2, -7), zeros=around(1, 2, 1.4616321449683622, -2.4570247382208))
_LARGE = floats(large=(21, 24.5, 30, 150, 190, 230, 260))


def _few_terms(values: Data, dtype: torch.dtype) -> Data:
    """Brings far negative fractions near 0. Whole ones are poles, and cost nothing."""
    if not dtype.is_floating_point:
        return values
    far = (values < -64) & (values != np.rint(values))
    return np.where(far, np.fmod(np.where(far, values, 0), 64), values)


def _ends_soon(values: Data) -> Data:
    return ~(values < -2000) | (values == np.rint(values))


def _followed_by(number: int) -> Callable[..., Sequence[Any]]:
    return lambda x: (x, number)


Special([Inside(0.25, 12, _POINTS)]).register("lgamma", "digamma")
Special([Operand(0.25, 8, _LARGE)] * 2, partners=lambda dtype: [torch.float32]).register("igamma", "igammac")
for _p in (1, 3, 5):
    # As a sum over a new dimension, it does not keep the memory format.
    _family = Special([Operand(_p / 2 + 0.25, 9)], arrange=_followed_by(_p), keeps_format=False)
    _family.register(f"mvlgamma.mvlgamma_p_{_p}")

_series = partial(Looping, allowed=_ends_soon, avoided="far negative fractions")
_ORDERS = {f"polygamma.polygamma_n_{n}": n for n in range(5)} | {"special.polygamma": 5}
for _name, _n in _ORDERS.items():
    _high = 8 if _n < 5 else 4.5  # beyond, ζ(n + 1, x) is subnormal in float16
    _series([Inside(0.5, _high, _POINTS, _few_terms)], arrange=_followed_by(_n)).register(_name)
_ZETA = [Operand(1.25, 6, number=True), Inside(0.25, 8, valid=_few_terms, number=True)]
_series(_ZETA, partners=partners).register("special.zeta")


@extra_calls("errors", "polygamma.polygamma_n_0", "special.polygamma")
def negative_order(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    yield Call("n=-1", draw.ordinary(5, dtype, 1, 4), -1)


@extra_calls("errors", "mvlgamma")
def no_dimensions(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    yield Call("p=0", draw.ordinary(5, dtype, 3, 6), 0)
