"""The error function, the normal distribution, and their inverses."""

import numpy as np

from torchstone.operators import Call, Data, Traits, describe
from torchstone.operators.elementwise.elementwise_family import Operand
from torchstone.operators.special.special_family import Flanks, Inside, Special, around, floats, overflowing

ERF = Flanks(-3, 3, gap=0.2)
Special([ERF]).register("erf")
Special([Operand(-3, 3, floats(tail=np.arange(4, 28, 0.125)))]).register("erfc")
Special([Inside(-0.9, 0.9, floats(ends=around(-1, 1)))]).register("erfinv")
Special([Operand(-2, 6, overflowing(lambda y: -np.sqrt(y)))]).register("special.erfcx")
_FAR_OUT = floats(tails=np.arange(-40, 40, 0.25))
Special([Flanks(-3, 3, _FAR_OUT, gap=0.2)]).register("special.ndtr", "special.log_ndtr")
Special([Inside(0.05, 0.95, floats(ends=around(0, 0.5, 1)))]).register("special.ndtri")


def _erfcx_terms(call: Call, order: int) -> Data | float:
    """The derivative is 2x·erfcx(x) − 2/√π. Above 0, the first term tends to the second."""
    return np.where(call.operands[0].data > 0, 2 / np.sqrt(np.pi), 0) if order == 1 else 0.0


describe(Traits(cancelling=_erfcx_terms), "special.erfcx")
