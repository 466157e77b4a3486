"""Calls of random operators in which a careless end of an interval gives an impossible value."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from torchstone.operators import Call, Data, array


@dataclass(frozen=True)
class Rare:
    #: Makes a call that draws so many numbers.
    call: Callable[[int, torch.dtype], Call]
    possible: Callable[[Data], Data]
    statement: str
    #: What some value must be: an event so likely in all those draws that its absence has under 1e-100.
    certain: Callable[[Data], Data] | None = None


def _sure(count: int, dtype: torch.dtype) -> Call:
    return Call("sure", array(np.tile([0, 1], (count // 2, 1)), dtype))


def _one_possible(count: int, dtype: torch.dtype) -> Call:
    """A kernel may divide each weight by noise, and take the greatest: 0/0 then wins."""
    return Call("one-possible", array(np.tile(np.arange(2**14) == 777, (count // 2**14, 1)), dtype), 1)


def _filling(count: int, dtype: torch.dtype) -> Call:
    return Call("default", array(np.zeros(count), dtype))


RARE = {
    "rand_like": Rare(_filling, lambda x: (x >= 0) & (x < 1), "each value is from 0 up to, but not, 1"),
    "randn_like": Rare(_filling, np.isfinite, "each value is finite", lambda x: x > 4),
    "normal": Rare(_filling, np.isfinite, "each value is finite", lambda x: x < -4),
    "normal.in_place": Rare(_filling, np.isfinite, "each value is finite", lambda x: x > 4),
    "uniform": Rare(_filling, lambda x: (x >= 0) & (x < 1), "each value is from 0 up to, but not, 1"),
    "exponential": Rare(
        _filling, lambda x: (x > 0) & (x < np.inf), "each value is finite and above 0", lambda x: x > 9
    ),
    "bernoulli": Rare(
        _sure, lambda x: x.ravel()[1::2] - x.ravel()[::2] == 1, "probabilities 0 and 1 are certain"
    ),
    "multinomial": Rare(_one_possible, lambda x: x == 777, "no pick has the weight 0"),
}
