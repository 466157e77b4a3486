"""Logarithms of probabilities."""

from torchstone.operators.elementwise.elementwise_family import Operand, Options
from torchstone.operators.special.special_family import Flanks, Inside, Special, around, floats, partners

_EPS: Options = {"": {}, "eps=2^-5": {"eps": 2.0**-5}, "eps=3/16": {"eps": 0.1875}, "eps=1e-6": {"eps": 1e-6}}
Special([Flanks(0.02, 0.98, floats(ends=around(0, 0.5, 1)), gap=0.5)], lambda dtype: _EPS).register("logit")
Special([Inside(0.125, 4)]).register("special.entr")
_XLOG1PY = [Operand(number=True, cpu_scalar=True), Inside(-0.75, 4, number=True, cpu_scalar=True)]
Special(_XLOG1PY, partners=partners).register("special.xlog1py")
