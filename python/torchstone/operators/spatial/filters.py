"""The filters that resampling weighs neighbours with, as functions of their distance."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from torchstone.operators import Data


@dataclass(frozen=True)
class Filter:
    weigh: Callable[[Data], Data]
    #: It is zero from this distance on.
    radius: int
    #: The greatest slope.
    slope: float
    #: The absolute error of one weight, in roundoffs. A cubic's terms reach 6 before they cancel.
    noise: float


def _triangle(distance: Data) -> Data:
    return np.maximum(1 - np.abs(distance), 0)


def _keys(a: float, distance: Data) -> Data:
    """Keys' cubic, in factors so that its zeros are exact."""
    t = np.minimum(np.abs(distance), 2)
    return (t - 1) * np.where(t < 1, (a + 2) * t * t - t - 1, a * (t - 2) * (t - 2))


def _lanczos(distance: Data) -> Data:
    return np.where(np.abs(distance) < 3, np.sinc(distance) * np.sinc(distance / 3), 0)


LINEAR = Filter(_triangle, 1, 1.0, 2)
CUBIC = Filter(partial(_keys, -0.75), 2, 1.35, 16)
#: Antialiasing follows Pillow, whose cubic is flatter.
SMOOTH_CUBIC = Filter(partial(_keys, -0.5), 2, 1.39, 16)
#: The slopes of its two factors are at most 1.38 and a third of that.
LANCZOS = Filter(_lanczos, 3, 1.84, 16)
