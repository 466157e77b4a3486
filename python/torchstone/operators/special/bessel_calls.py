"""Bessel functions, Airy's, and sinc, which is a spherical Bessel function of πx."""

import numpy as np

from torchstone.operators import Limitation, leave_out
from torchstone.operators.elementwise.elementwise_family import Operand
from torchstone.operators.special.special_family import Flanks, Inside, Special, around, floats, overflowing

_SEAMS = floats(seams=around(2, 5, 8))
_WAVES = floats(seams=around(5), waves=np.arange(1, 513) / 16)
_GROWING = Special([Operand(-10, 10, overflowing(lambda y: y * (-1) ** np.arange(y.size)))])
_DECAYING = Special([Inside(0.25, 12, _SEAMS)])

_GROWING.register("i0", "special.i1", "special.modified_bessel_i0", "special.modified_bessel_i1")
_DECAYING.register("special.modified_bessel_k0", "special.modified_bessel_k1")
_DECAYING.register("special.scaled_modified_bessel_k0", "special.scaled_modified_bessel_k1")
Special([Inside(-1.5, 1.5, _WAVES)]).register("special.bessel_j0", "special.bessel_j1")
Special([Inside(0.25, 1.375, _WAVES)]).register("special.bessel_y0", "special.bessel_y1")
Special([Operand(-2, 8)]).register("special.airy_ai")
Special([Operand(-8, 8)]).register("special.spherical_bessel_j0")
Special([Flanks(gap=0.15)]).register("sinc")

Special([Operand(-3, 3, _SEAMS)]).register("special.i0e")
Special([Flanks(-3, 3, _SEAMS, gap=0.1)]).register("special.i1e")
_CANCELS = "the terms of its derivative cancel there"
leave_out(Limitation("gradients", _CANCELS, part="operands beyond ±3"), "special.i0e")
leave_out(Limitation("gradients", _CANCELS, part="operands near 0 or beyond ±3"), "special.i1e")
