"""The oracles of activations' and losses' own overloads, against autograd in float64 and wrong kernels."""

import math

import mpmath
import numpy as np
import pytest
import torch
from torch.nn import functional

from torchstone.accuracy.compare import compare
from torchstone.catalogue.draw import Draw
from torchstone.core.arrays import array
from torchstone.operators import catalogue, oracle_of
from torchstone.operators.given_outputs import output

SINGLE = torch.float32
DRAW = Draw("pointwise kernels")
GRAD, X, Y = (DRAW.ordinary((6, 8), SINGLE) for _ in range(3))
P, Q = (DRAW.ordinary((6, 8), SINGLE, 0.05, 0.95) for _ in range(2))
WEIGHT = DRAW.ordinary(8, SINGLE, 0.5, 3)
LABELS = array([0, 7, 1, 1, 3, 2], torch.int64)
LISTS = array([[3, 3, 0, -1, 5, 1, 1, 1], [-1] * 8, list(range(8))] * 2, torch.int64)
REDUCTIONS = ("none", "mean", "sum")


def ask(name, *args, **kwargs):
    with np.errstate(all="ignore"):
        return oracle_of(catalogue()[f"aten.{name}"])(*args, **kwargs)


def tensor(x):
    return torch.tensor(x.data)


def gradient(function, x, grad):
    return torch.autograd.functional.vjp(function, tensor(x), tensor(grad))[1].numpy()


def accepts(expected, values):
    return not compare(array(values, expected.dtype), expected)


def assert_sharp(expected, true, precision=1e-4):
    np.testing.assert_allclose(expected.values, true, rtol=1e-6, atol=1e-7)
    assert accepts(expected, true)
    assert not accepts(expected, np.multiply(true, 1 + precision))


def softplus(x):
    return torch.where(1.7 * x > 2.6, x, (1.7 * x).exp().log1p() / 1.7)


def elu(x):
    return 1.3 * torch.where(x > 0, x, 1.7 * (0.6 * x).expm1())


def approximate_gelu(x):
    return x * (1 + (math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)).tanh()) / 2


@pytest.mark.parametrize(
    ("name", "arguments", "function"),
    [
        ("gelu", (), lambda x: x * (1 + (x / math.sqrt(2)).erf()) / 2),
        ("gelu", ("tanh",), approximate_gelu),
        ("silu", (), lambda x: x / (1 + (-x).exp())),
        ("mish", (), lambda x: x * x.exp().log1p().tanh()),
        ("softplus", (1.7, 2.6), softplus),
        ("log_sigmoid", (array(np.exp(-np.abs(X.data)), SINGLE),), lambda x: -(-x).exp().log1p()),
        ("hardsigmoid", (), lambda x: (x + 3).clamp(0, 6) / 6),
        ("hardswish", (), lambda x: x * (x + 3).clamp(0, 6) / 6),
        ("hardtanh", (-2.03, 1.53), lambda x: x.clamp(-2.03, 1.53)),
        ("threshold", (1.53,), lambda x: x.clamp(min=1.53)),
        ("softshrink", (1.53,), lambda x: x - x.clamp(-1.53, 1.53)),
        ("leaky_relu", (-1.1, False), lambda x: torch.where(x > 0, x, -1.1 * x)),
    ],
)
def test_the_backward_of_an_activation_is_its_derivative(name, arguments, function):
    assert_sharp(ask(f"{name}_backward", GRAD, X, *arguments), gradient(function, X, GRAD))


def test_a_backward_from_the_result_is_the_derivative():
    for name, function in (("sigmoid", torch.sigmoid), ("tanh", torch.tanh)):
        result = array(function(tensor(P)).numpy(), SINGLE)
        assert_sharp(ask(f"{name}_backward", GRAD, result), gradient(function, P, GRAD))
    true, result = gradient(elu, X, GRAD), array(elu(tensor(X)).numpy(), SINGLE)
    assert_sharp(ask("elu_backward", GRAD, 1.7, 1.3, 0.6, False, X), true)
    np.testing.assert_allclose(ask("elu_backward", GRAD, 1.7, 1.3, 0.6, True, result).values, true, rtol=1e-5)
    assert not accepts(ask("elu_backward", GRAD, 1.7, 1.3, 0.6, True, X), true)
    assert_sharp(ask("elu", X, 1.7, 1.3, 0.6), elu(tensor(X)).numpy())


def test_logit_has_no_gradient_where_it_clamps():
    true = gradient(lambda p: (p.clamp(0.3, 0.7) / (1 - p.clamp(0.3, 0.7))).log(), P, GRAD)
    assert_sharp(ask("logit_backward", GRAD, P, 0.3), true)
    assert not accepts(ask("logit_backward", GRAD, P), true)


def test_the_two_gelus_are_told_apart():
    assert not accepts(ask("gelu_backward", GRAD, X), gradient(approximate_gelu, X, GRAD))


@pytest.mark.parametrize(
    ("name", "arguments", "kink", "right", "wrong"),
    [
        ("threshold", (0.0,), 0, 0, 1),
        ("hardtanh", (0.0, 6.0), 6, 0, 1),
        ("hardshrink", (0.5,), -0.5, 0, 1),
        ("hardswish", (), 3, 1, 1.5),
        ("leaky_relu", (0.25, False), 0, 0.25, 1),
        ("gelu", ("tanh",), 1e20, 1, math.nan),
        ("silu", (), 1e30, 1, 0),
        ("softplus", (1.0, 200.0), 100, 1, math.nan),
    ],
)
def test_kinks_and_saturation_have_one_slope(name, arguments, kink, right, wrong):
    expected = ask(f"{name}_backward", array([1], SINGLE), array([kink], SINGLE), *arguments)
    assert accepts(expected, [right])
    assert not accepts(expected, [wrong])


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("threshold", (0.0,)),
        ("hardtanh", (0.0, 6.0)),
        ("hardsigmoid", ()),
        ("hardswish", ()),
        ("logit", (0.1,)),
    ],
)
def test_a_slope_of_zero_may_multiply_a_nan_but_makes_none(name, arguments):
    grad, x = array([math.nan, 1, math.nan], SINGLE), array([-4, -4, 0.5], SINGLE)
    expected = ask(f"{name}_backward", grad, x, *arguments)
    assert accepts(expected, [0, 0, math.nan])
    assert accepts(expected, [math.nan, 0, math.nan])
    assert not accepts(expected, [0, math.nan, math.nan])
    assert not accepts(expected, [0, 0, 0])


def test_a_nan_weight_may_spoil_its_own_class_and_no_other():
    x, weight = array([[0, 0, 0]], SINGLE), array([2, math.nan, 1], SINGLE)
    one = array([1], SINGLE)
    expected = ask("nll_loss_backward", one, x, array([0], torch.int64), weight, 0, -100, array(0, SINGLE))
    assert accepts(expected, [[-2, 0, 0]])
    assert accepts(expected, [[-2, math.nan, 0]])
    assert not accepts(expected, [[-2, 0, math.nan]])


@pytest.mark.parametrize("x", [-60.0, -20.0, -1.25, 9.0])
def test_the_tails_are_true_in_double(x):
    functions = {
        "silu": lambda z: z / (1 + mpmath.exp(-z)),
        "mish": lambda z: z * mpmath.tanh(mpmath.log1p(mpmath.exp(z))),
    }
    for name, function in functions.items():
        with mpmath.workdps(60):
            true = float(mpmath.diff(function, x))
        expected = ask(f"{name}_backward", array([1], torch.float64), array([x], torch.float64))
        assert accepts(expected, [true])
        assert not accepts(expected, [true * (1 + 1e-11)])


def test_the_derivatives_of_glu():
    def glu(x):
        return x[:3] / (1 + (-x[3:]).exp())

    def backward(grad, x):
        return torch.autograd.functional.vjp(glu, x, grad, create_graph=True)[1]

    def tangent(function, point, direction):
        pair = torch.autograd.functional.jvp(function, *(tuple(map(tensor, x)) for x in (point, direction)))
        return array(pair[0].numpy(), SINGLE), pair[1].numpy()

    grad, dgrad = (array(half, SINGLE) for half in np.split(GRAD.data, 2))
    assert_sharp(ask("glu_backward", grad, X, 0), gradient(glu, X, grad))
    result, true = tangent(glu, [X], [Y])
    assert_sharp(ask("glu_jvp", result, X, Y, 0).alternatives[0], true)
    result, true = tangent(backward, [grad, X], [dgrad, Y])
    assert_sharp(ask("glu_backward_jvp", result, grad, X, dgrad, Y, 0).alternatives[0], true)


def test_rrelu_notes_its_slopes_and_fills_out():
    noise, out = output(X.shape, SINGLE), output(X.shape, SINGLE)
    updates = ask("rrelu_with_noise", X, noise, 0.5, 0.625, True, out=out).updates
    for slope, is_right in ((0.5, True), (0.625, True), (0.63, False)):
        slopes = np.where(X.data > 0, 1, slope)
        assert accepts(updates[noise], slopes) == accepts(updates[out], slopes * X.data) == is_right


@pytest.mark.parametrize("reduction", range(3))
@pytest.mark.parametrize(
    ("name", "x", "target", "keywords"),
    [
        ("mse_loss", X, Y, {}),
        ("smooth_l1_loss", X, Y, {"beta": 1.7}),
        ("huber_loss", X, Y, {"delta": 1.7}),
        ("binary_cross_entropy", P, Q, {"weight": WEIGHT}),
        ("nll_loss", X, LABELS, {"weight": WEIGHT, "ignore_index": 1}),
        ("multi_margin_loss", X, LABELS, {"p": 1, "margin": 1.75}),
        ("multi_margin_loss", X, LABELS, {"p": 2, "margin": 1.75, "weight": WEIGHT}),
        ("multilabel_margin_loss", X, LISTS, {}),
    ],
)
def test_the_backward_of_a_loss_is_its_derivative(name, x, target, keywords, reduction):
    def loss(scores):
        given = {key: tensor(value) if key == "weight" else value for key, value in keywords.items()}
        return getattr(functional, name)(scores, tensor(target), **given, reduction=REDUCTIONS[reduction])

    grad, saved = DRAW.ordinary(loss(tensor(x)).shape, SINGLE, 0.5, 3), {}
    if name == "nll_loss":
        saved["total_weight"] = array(WEIGHT.data[[0, 7, 3, 2]].sum(), SINGLE)
    elif name == "multilabel_margin_loss":
        saved["is_target"] = None
    expected = ask(f"{name}_backward", grad, x, target, **keywords, **saved, reduction=reduction)
    assert_sharp(expected, gradient(loss, x, grad))


def test_the_second_results_of_forward_kernels():
    assert_sharp(ask("nll_loss_forward", X, LABELS, WEIGHT, 1, 1)[1], WEIGHT.data[[0, 7, 3, 2]].sum())
    marks = ask("multilabel_margin_loss_forward", X, LISTS, 1)[1].values
    assert marks[:3].tolist() == [[1, 0, 0, 1, 0, 0, 0, 0], [0] * 8, [1] * 8]


def test_the_gradient_of_ctc_is_that_by_the_logits():
    logits = DRAW.ordinary((7, 3, 4), torch.float64, -2, 2)
    targets, lengths = array([[1, 1, 2], [2, 0, 0], [0, 0, 0]], torch.int64), ([7, 4, 5], [3, 2, 0])
    grad, log_p = DRAW.ordinary(3, SINGLE, 0.5, 3), array(tensor(logits).log_softmax(2).numpy(), SINGLE)

    def loss(x):
        return functional.ctc_loss(x.log_softmax(2), tensor(targets), *lengths, blank=3, reduction="none")

    expected = ask("_ctc_loss_backward", grad, log_p, targets, *lengths, blank=3, zero_infinity=False)
    true = gradient(loss, logits, grad)
    np.testing.assert_allclose(expected.values, true, atol=1e-6)
    assert accepts(expected, true)
    assert not accepts(expected, true * 1.001)
