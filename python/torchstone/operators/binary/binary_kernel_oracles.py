"""These overloads have the oracles of their public operators."""

from torchstone.operators import oracle
from torchstone.operators.binary.arithmetic_oracles import div
from torchstone.operators.binary.integer_oracles import left_shift, right_shift

oracle("aten.__lshift__.Tensor", "aten.__lshift__.Scalar")(left_shift)
oracle("aten.__rshift__.Tensor", "aten.__rshift__.Scalar")(right_shift)
oracle("aten.div.Scalar_mode")(div)
