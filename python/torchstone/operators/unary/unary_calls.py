"""Elementary functions, roundings and predicates of one operand."""

from dataclasses import replace

import numpy as np
import torch

from torchstone.operators import (
    Call,
    Calls,
    Draw,
    Limitation,
    Operator,
    Traits,
    describe,
    dtypes,
    extra_calls,
    layouts,
    leave_out,
)
from torchstone.operators.elementwise.elementwise_family import ALWAYS_VALID, Elementwise, Operand, Options
from torchstone.operators.elementwise.smooth_operands import EXP_POINTS, NEAR_ONE, Mixed, Smooth, edges, kinks

#: These give a floating-point result for any operand.
_ANALYTIC: dict[tuple[str, ...], Operand] = {
    ("exp", "expm1", "sinh", "cosh", "tanh", "sin", "cos", "sigmoid"): Smooth(points=EXP_POINTS),
    ("exp2",): Smooth(points=edges(1.0)),
    ("tan",): Smooth(-1.5, 1.5, EXP_POINTS),
    ("log", "log2", "log10", "sqrt", "rsqrt"): Smooth(0, 8, NEAR_ONE),
    ("log1p",): Smooth(-1, 4, NEAR_ONE),
    ("asin", "acos", "atanh"): Smooth(-1, 1, NEAR_ONE),
    ("acosh",): Smooth(1, 8, NEAR_ONE),
    ("atan", "asinh"): Smooth(points=NEAR_ONE),
    ("reciprocal", "deg2rad", "rad2deg"): Smooth(),
}
_OTHERS: dict[tuple[str, ...], Operand] = {
    ("abs", "neg", "sign", "sgn", "signbit", "angle", "conj_physical", "square", "frexp"): Smooth(),
    ("ceil", "floor", "trunc", "round", "frac"): Smooth(-8, 8, kinks(0.5, 1, 1.5, 2, 2.5, 3, 255.5, 256)),
    ("bitwise_not",): Operand(-(2**62), 2**62),
    ("isfinite", "isinf", "isnan", "isneginf", "isposinf"): Mixed(),
    ("isreal", "logical_not"): Mixed(-1, 1, among=(0.0, -0.0)),
}
OPERANDS = {name: operand for names, operand in (_ANALYTIC | _OTHERS).items() for name in names}
for _name, _operand in OPERANDS.items():
    # The complex form of `angle` allocates a contiguous result in code that all backends share.
    Elementwise([_operand], variants=False, keeps_format=_name != "angle").register(_name)

_SECOND_ORDER = ("double-backward", "double-forward", "forward-over-backward")
ZERO_DERIVATIVE = Limitation(_SECOND_ORDER, "its derivative is the constant 0")
STEP_FUNCTIONS = ("ceil", "floor", "trunc", "round", "sign")
leave_out(ZERO_DERIVATIVE, *STEP_FUNCTIONS)
leave_out(replace(ZERO_DERIVATIVE, except_in=dtypes.COMPLEX), "sgn", "angle")

_REPLACEMENTS: Options = {
    "all": {"nan": 1.3, "posinf": 70.7, "neginf": -9.1},
    "default": {},
    "posinf": {"posinf": 0.0},
    "neginf": {"neginf": 0.0},
}
Elementwise([Mixed()], lambda dtype: _REPLACEMENTS).register("nan_to_num")

_NO_OPERATOR = Traits(excluded="it compiles CUDA source given by the caller, and is no operator")
describe(_NO_OPERATOR, "jiterator_unary")


def _to_decimals(decimals: int, limit: float, unit: float) -> Elementwise:
    """`unit` is a whole multiple of the last decimal whose odd halves are ties."""
    operand = Smooth(-limit, limit, kinks(*(unit * (np.arange(6) + 0.5))))
    return Elementwise([operand], lambda dtype: {"": {"decimals": decimals}}, variants=False)


_to_decimals(0, 8, 1).register("round.decimals_0")
_to_decimals(3, 0.5, 0.125).register("round.decimals_3")
_to_decimals(-3, 8000, 1000).register("round.decimals_neg_3")


@extra_calls("errors", *(name for names in _ANALYTIC for name in names))
def unfit_outputs(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    x = draw.ordinary((3, 5), dtype)
    yield Call("integer-out", x, out=draw.integers((3, 5), torch.int64))
    yield Call("overlapping-out", x, out=x.with_values(np.zeros((3, 5))).laid_out(layouts.EXPANDED))


#: The `out=` of these is a bool tensor or a pair, so it cannot be the operand shifted.
_OTHER_OUT = ("isposinf", "isneginf", "signbit", "logical_not", "frexp")


@extra_calls("overlap", *(name for name in OPERANDS if name not in _OTHER_OUT))
def shifted(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    yield Call("shifted", OPERANDS[op.name].ordinary(draw, 197, dtype))


_UNDEFINED_FOR = {
    **dict.fromkeys(("ceil", "floor", "trunc", "sign", "signbit", "isposinf", "isneginf"), torch.complex64),
    "bitwise_not": torch.float32,
    "neg": torch.bool,
    "frexp": torch.int32,
}


@extra_calls("errors", *_UNDEFINED_FOR)
def undefined_dtype(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    yield Call("undefined-dtype", draw.ordinary(5, _UNDEFINED_FOR[op.name]))


leave_out(ALWAYS_VALID, "isfinite", "isinf", "isnan", "isreal")
