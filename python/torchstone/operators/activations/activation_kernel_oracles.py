"""The forward overloads, by the oracles of their public operators."""

import numpy as np

from torchstone.operators import Array, Expected, Reference, Step, oracle, precise
from torchstone.operators.activations import activation_oracles as public
from torchstone.operators.elementwise.periodic import elementwise_oracle
from torchstone.operators.given_outputs import filling_out

for _name in ("gelu", "hardsigmoid", "hardswish", "hardtanh", "leaky_relu", "mish", "silu", "threshold"):
    elementwise_oracle(f"aten.{_name}")(getattr(public, _name))
oracle("aten.glu")(public.glu)


@elementwise_oracle("aten.elu")
def elu(x: Array, alpha: float = 1.0, scale: float = 1.0, input_scale: float = 1.0) -> Expected:
    return public.elu(x, alpha, scale=scale, width=1 / precise(input_scale, x.dtype)[()])


@oracle("aten.rrelu_with_noise")
@filling_out
def rrelu_with_noise(
    x: Array, noise: Array, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False
) -> Reference:
    """In training, `noise` gets each element's slope."""
    middle = (Step.converted(lower, x.dtype) + Step.converted(upper, x.dtype)) / 2
    slopes = middle.plus_error((upper - lower) / 2 * training).moved(lambda data: np.full(x.shape, data))
    values, negative = Step.of(x.data, x.dtype), x.data <= 0
    source = "a slope between the limits"
    result = (values * slopes).where(negative, values).expected(source)
    return Reference(result, updates={noise: slopes.where(negative, 1).expected(source)} if training else {})
