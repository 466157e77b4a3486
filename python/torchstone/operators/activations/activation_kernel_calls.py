"""The overloads of forward activations that `torch.nn.functional` does not call: `out=`, and elu's scales."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from torchstone.operators import (
    Array,
    Aten,
    AtenFamily,
    Call,
    Calls,
    Draw,
    Limitation,
    Operator,
    Traits,
    dtypes,
    leave_out,
)
from torchstone.operators.elementwise.smooth_operands import Smooth
from torchstone.operators.given_outputs import output

#: For each keyword, the classes of values that a space covers.
Parameters = Mapping[str, Mapping[str, Sequence[Any]]]

ELU_SCALES: Parameters = {
    "alpha": {"1": [1.0], "other": [1.7, 0.1, -1.3]},
    "scale": {"1": [1.0], "other": [1.05, 0.3, -2.0]},
    "input_scale": {"1": [1.0], "other": [0.6, 2.0, 3.3]},
}
SLOPES: Parameters = {"negative_slope": {"usual": [0.01, 0.2], "other": [0.0, 1.0, 2.7, -1.1]}}
LIMITS: Parameters = {"min_val": {"any": [-1.0, 0.0, -2.03]}, "max_val": {"any": [1.0, 6.0, 1.53]}}
THRESHOLDS: Parameters = {"threshold": {"0": [0.0], "other": [1.53, -0.5]}}
APPROXIMATIONS: Parameters = {"approximate": {"none": ["none"], "tanh": ["tanh"]}}

_SHAPE = (2, 3, 2, 37)
_SAME_KERNEL = "the public operator's cases reach the same kernel"


@dataclass(frozen=True)
class Forward(AtenFamily):
    """The public operator reaches the functional overload, so these are here for their other forms."""

    keywords: Mapping[str, Any] = field(default_factory=dict)
    parameters: Parameters = field(default_factory=dict)

    def traits(self) -> Traits:
        return Traits(elementwise="dim" not in self.keywords)

    def limitations(self, op: Operator) -> Iterator[Limitation]:
        yield from super().limitations(op)
        yield Limitation("layouts", _SAME_KERNEL)

    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield Call("4d", Smooth(-6, 6).ordinary(draw, _SHAPE, dtype), **self.keywords)


_FORWARD = {
    "elu": Forward({"alpha": 1.7, "scale": 1.3, "input_scale": 0.6}, ELU_SCALES),
    "gelu": Forward({"approximate": "tanh"}, APPROXIMATIONS),
    "glu": Forward({"dim": 2}),
    "hardsigmoid": Forward(),
    "hardswish": Forward(),
    "hardtanh": Forward({"min_val": -2.03, "max_val": 1.53}, LIMITS),
    "leaky_relu": Forward({"negative_slope": 0.3}, SLOPES),
    "mish": Forward(),
    "silu": Forward(),
    "threshold": Forward({"threshold": 1.53, "value": -7.3}, {**THRESHOLDS, "value": {"any": [0.0, -7.3]}}),
}
for _name, _family in _FORWARD.items():
    _out = None if _name == "gelu" else f"{_name}.out"  # `F.gelu` takes `out=` itself
    _inplace = f"{_name}_" if _name in ("elu", "gelu") else None
    _family.declare(Aten(_name, dtypes.FLOATS, of=(f"nn.functional.{_name}",), out=_out, inplace=_inplace))


def rrelu_call(label: str, x: Array, *, into: bool, **keywords: Any) -> Call:
    outs = {"out": output(x.shape, x.dtype)} if into else {}
    return Call(label, x, output(x.shape, x.dtype), **keywords, **outs)


class RreluWithNoise(AtenFamily):
    def traits(self) -> Traits:
        return Traits(random=True)

    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        x = Smooth(-6, 2).ordinary(draw, _SHAPE, dtype)
        yield rrelu_call("training/out", x, into=True, lower=0.5, upper=0.625, training=True)
        yield rrelu_call("training", x, into=False, lower=0.3, upper=0.3, training=True)
        yield rrelu_call("evaluating/out", x, into=True, lower=0.25, upper=0.875)


RreluWithNoise().declare(
    Aten(
        "rrelu_with_noise",
        (torch.bfloat16, torch.float32, torch.float64),
        of=("nn.functional.rrelu",),
        out="rrelu_with_noise.out",
        cuda=dtypes.FLOATS,
    )
)
leave_out(Limitation("random", _SAME_KERNEL), "aten.rrelu_with_noise")
leave_out(
    Limitation("out", "in training the CPU does not resize it, so the calls bring one of the right shape"),
    "aten.rrelu_with_noise",
)
leave_out(
    Limitation("layouts", "the kernels take it to be contiguous", part="those of the noise"),
    "aten.rrelu_with_noise",
)
