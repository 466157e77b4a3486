"""The oracles of unary functions, activations and foreach operators, against mpmath and wrong kernels."""

import math
from fractions import Fraction

import mpmath as mp
import numpy as np
import pytest
import torch

from torchstone.accuracy.compare import compare
from torchstone.catalogue.draw import Draw
from torchstone.catalogue.oracles import ORACLES
from torchstone.core import dtypes
from torchstone.core.arrays import array
from torchstone.operators.families import load_oracles
from torchstone.operators.unary.unary_oracles import FUNCTIONS

F = "nn.functional."
INF, NAN = math.inf, math.nan


def logistic(x):
    return 1 / (1 + mp.exp(-x))


def softplus(x):
    return x if 1.7 * x > 3 else mp.log1p(mp.exp(1.7 * x)) / 1.7


def ramp(x):
    return min(max(x + 3, 0), 6) / mp.mpf(6)


RENAMED = {
    "exp2": lambda x: 2**x,
    "log2": lambda x: mp.log(x, 2),
    "rsqrt": lambda x: 1 / mp.sqrt(x),
    "reciprocal": lambda x: 1 / x,
    "deg2rad": mp.radians,
    "rad2deg": mp.degrees,
}
ELEMENTARY = {name: RENAMED.get(name) or getattr(mp, name) for name in FUNCTIONS} | {
    "sigmoid": logistic,
    "square": lambda x: x * x,
    F + "silu": lambda x: x * logistic(x),
    F + "softsign": lambda x: x / (1 + abs(x)),
    F + "tanhshrink": lambda x: x - mp.tanh(x),
}
COMPLEX = {name: f for name, f in ELEMENTARY.items() if "deg" not in name}
COMPLEX |= {"abs": abs, "angle": mp.arg, "sgn": mp.sign}
ACTIVATIONS = [
    ("gelu", {}, lambda x: x * mp.ncdf(x)),
    (
        "gelu",
        {"approximate": "tanh"},
        lambda x: x / 2 * (1 + mp.tanh(mp.sqrt(2 / mp.pi) * (x + mp.mpf("0.044715") * x**3))),
    ),
    ("mish", {}, lambda x: x * mp.tanh(mp.log1p(mp.exp(x)))),
    ("logsigmoid", {}, lambda x: mp.log(logistic(x))),
    ("softplus", {"beta": 1.7, "threshold": 3.0}, softplus),
    ("elu", {"alpha": 1.7}, lambda x: x if x > 0 else 1.7 * mp.expm1(x)),
    ("celu", {"alpha": 1.7}, lambda x: x if x > 0 else 1.7 * mp.expm1(x / 1.7)),
    ("hardsigmoid", {}, ramp),
    ("hardswish", {}, lambda x: x * ramp(x)),
    ("leaky_relu", {"negative_slope": 0.3}, lambda x: x if x > 0 else 0.3 * x),
    ("softshrink", {"lambd": 1.5}, lambda x: mp.sign(x) * max(abs(x) - 1.5, 0)),
    ("hardshrink", {"lambd": 1.5}, lambda x: x if abs(x) > 1.5 else 0),
    ("threshold", {"threshold": 0.5, "value": -7.0}, lambda x: x if x > 0.5 else -7),
    ("hardtanh", {"min_val": -2.0, "max_val": 0.5}, lambda x: min(max(x, -2), 0.5)),
]
REAL = [(name, {}, f) for name, f in ELEMENTARY.items()] + [(F + name, *rest) for name, *rest in ACTIVATIONS]


def ask(name, *args, **kwargs):
    load_oracles()
    with np.errstate(all="ignore"):
        return ORACLES[name](*args, **kwargs)


def accepts(expected, values):
    return not compare(array(values, expected.dtype), expected)


def by_mpmath(function, x):
    with mp.workprec(200):
        return np.array([complex(function(mp.mpmathify(value))) for value in x.data.tolist()])


def assert_sharp(expected, true):
    """The rounded truth passes, and an error of 32 ULP does not."""
    assert accepts(expected, true)
    assert not accepts(expected, true + 32 * dtypes.ulp(true, expected.dtype))


@pytest.mark.parametrize("dtype", dtypes.FLOATS, ids=str)
@pytest.mark.parametrize(("name", "keywords", "function"), REAL, ids=[name for name, *_ in REAL])
def test_real_functions(name, keywords, function, dtype):
    x = Draw(name).magnitudes(40, dtype, -8, 3)
    true = by_mpmath(function, x)
    assert_sharp(ask(name, x, **keywords), np.where(true.imag == 0, true.real, NAN))


@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128], ids=str)
@pytest.mark.parametrize("name", COMPLEX)
def test_complex_functions(name, dtype):
    x = Draw(name).magnitudes(40, dtype, -30, 4)
    assert_sharp(ask(name, x), by_mpmath(COMPLEX[name], x))


@pytest.mark.parametrize(
    ("name", "operand", "right", "wrong"),
    [
        ("sinh", 89.25, math.sinh(89.25), INF),
        ("sin", -0.0, -0.0, 0.0),
        ("rsqrt", -0.0, -INF, INF),
        ("expm1", 1e-10, 1e-10, 0.0),
        ("round", 2.5, 2.0, 3.0),
        ("ceil", -0.5, -0.0, 0.0),
        ("angle", 0.0, 0.0, math.pi),
        ("angle", -0.0, 0.0, -math.pi),
        ("angle", -0.0, math.pi, NAN),
        ("angle", -1e-45, math.pi, 0.0),
        ("sigmoid", -90.0, 0.0, NAN),
        ("sigmoid", -80.0, math.exp(-80), 0.0),
        (F + "elu", -1e-10, -1e-10, 0.0),
        (F + "selu", -INF, -1.7580993408473766, -1.6732632423543772),
        (F + "logsigmoid", -200.0, -200.0, -INF),
        (F + "gelu", INF, INF, NAN),
        (F + "silu", -INF, NAN, 1.0),
        (F + "relu", NAN, NAN, 0.0),
        ("sqrt", complex(-4, -0.0), -2j, 2j),
        ("log1p", complex(-2, -0.0), -math.pi * 1j, math.pi * 1j),
        ("sigmoid", complex(-INF, 2), 0, complex(NAN, NAN)),
        ("tanh", complex(INF, 2), 1, complex(NAN, NAN)),
        ("exp", complex(NAN, 2), complex(NAN, NAN), 0),
        ("reciprocal", complex(INF, INF), complex(NAN, NAN), 1),
        ("reciprocal", complex(3e38, 3e38), 0, 1),
        ("reciprocal", complex(1e30, 1e30), 5e-31 - 5e-31j, 0),
    ],
)
def test_edges(name, operand, right, wrong):
    expected = ask(name, array([operand], torch.complex64 if isinstance(operand, complex) else torch.float32))
    assert accepts(expected, [right])
    assert not accepts(expected, [wrong])


def test_integers_do_not_pass_through_a_float():
    x = array([-(2**53) - 1], torch.int64)
    assert ask("abs", x).values.tolist() == [2**53 + 1]
    assert ask("floor", x).values.tolist() == [-(2**53) - 1]
    assert ask(F + "hardtanh", x, -(2**53) - 3, 0).values.tolist() == [-(2**53) - 1]


@pytest.mark.parametrize("decimals", [3, -3])
def test_rounding_to_decimals(decimals):
    x = Draw("round").magnitudes(200, torch.float32, -4, 13)
    expected = ask("round", x, decimals=decimals)
    assert accepts(expected, [float(round(Fraction(value), decimals)) for value in x.data])
    assert not accepts(expected, np.trunc(x.data * 10.0**decimals) / 10.0**decimals)


def test_prelu_and_glu_pair_the_right_elements():
    x = array([[[-1.0, 2.0], [-3.0, -4.0]]], torch.float32)
    assert ask(F + "prelu", x, array([0.5, 2.0], torch.float32)).values.tolist() == [[[-0.5, 2], [-6, -8]]]
    assert accepts(ask(F + "glu", x, 1), [[[float(-logistic(-3)), float(2 * logistic(-4))]]])


def test_foreach_gives_each_tensor_its_own_scalar():
    tensors = [array([1, 2], torch.int32), array([3], torch.int32)]
    scaled = ask("_foreach_addcmul", tensors, tensors, tensors, array([10, 100], torch.int32))
    assert [x.values.tolist() for x in scaled] == [[11, 42], [903]]
    assert [x.values.tolist() for x in ask("_foreach_maximum", tensors, [2, 5])] == [[2, 2], [5]]
    assert [x.values.tolist() for x in ask("_foreach_pow", 2, tensors)] == [[2, 4], [8]]


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64], ids=str)
def test_a_square_may_be_computed_as_any_other_power(dtype):
    x = Draw("square").magnitudes(200, dtype, -2, 2)
    single = (x.data if dtype.is_complex else np.abs(x.data)).astype(dtypes.name_of(dtype))
    by_logarithm = np.exp(2 * np.log(single))
    assert accepts(ask("pow", x, 2), by_logarithm)
    assert accepts(ask("square", x), by_logarithm)
