"""The periodic shortcut changes no expected value, and the spaces make the calls that they name."""

import itertools

import numpy as np
import pytest
import torch

from torchstone.catalogue.draw import Draw
from torchstone.catalogue.oracles import ORACLES
from torchstone.core.arrays import Array, array, encode
from torchstone.operators import Call, catalogue, load_oracles, reference
from torchstone.operators.binary.operands import any_precision
from torchstone.operators.combinations import Combinations
from torchstone.operators.elementwise.periodic import repeating
from torchstone.operators.gradients.gradient_oracles import first_pass

FIELDS = ("values", "bound", "signed_zeros", "unspecified", "may_overflow")


def operands(dtype, *shapes):
    draw = Draw("periodic")
    return [repeating(shape, lambda period: draw.ordinary(period, dtype, 0.5, 4)) for shape in shapes]


def assert_as_without_the_shortcut(name, *args):
    load_oracles()
    with np.errstate(all="ignore"):
        short, whole = ORACLES[name](*args), ORACLES[name].__wrapped__(*args)
    assert (short.shape, short.strides) == (whole.shape, whole.strides)
    for got, want in zip((short, *short.alternatives), (whole, *whole.alternatives), strict=True):
        for field in FIELDS:
            np.testing.assert_array_equal(*np.broadcast_arrays(getattr(got, field), getattr(want, field)))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64, torch.complex64])
@pytest.mark.parametrize(
    "shapes",
    [
        [(700,), (700,), ()],
        [(130, 3, 200), (200,), (130, 1, 1)],
        [(130, 1), (1, 257), (2, 130, 257)],
        [(61, 123), (61, 1), (123,)],
    ],
)
def test_one_period_gives_the_whole_answer(dtype, shapes):
    assert_as_without_the_shortcut("addcdiv", *operands(dtype, *shapes))


@pytest.mark.parametrize("other", [-0.0, np.nan])
def test_one_other_element_ends_the_period(other):
    data = np.zeros((3, 400))
    data[2, 399] = other
    assert_as_without_the_shortcut("reciprocal", array(data, torch.float32))


def test_documented_strides_are_those_of_the_whole():
    assert_as_without_the_shortcut("half", *operands(torch.float32, (3, 400)))


def test_a_repeating_operand_has_its_own_bits():
    (x,) = operands(torch.bfloat16, (130, 3, 200))
    assert x.bits.flags.c_contiguous
    np.testing.assert_array_equal(x.bits, encode(x.data, x.dtype))


def test_equal_numbers_keep_their_own_readings():
    assert [np.signbit(any_precision(zero, torch.float32)[0]) for zero in (0, -0.0, 0.0)] == [0, 1, 0]


def covering(name, dtype=torch.float64):
    return Combinations(catalogue()[name], dtype).covering()


@pytest.mark.parametrize("name", ["xlogy", "lerp"])
def test_a_call_has_at_most_one_operand_on_the_host(name):
    counts = {sum(not isinstance(x, Array) or x.host for x in call.args) for call in covering(name)}
    assert counts == {0, 1}


def test_no_degree_is_a_special_value():
    for dtype in (torch.int64, torch.float32):
        for call in covering("special.laguerre_polynomial_l", dtype):
            degree = call.args[1]
            assert np.all(np.abs(degree.data if isinstance(degree, Array) else degree) <= 10), call.label


@pytest.mark.parametrize("name", ["_foreach_max", "_foreach_norm"])
def test_the_loss_of_one_element_of_a_long_tensor_shows(name):
    calls = Combinations(catalogue()[name], torch.bfloat16)
    call = calls.at({"size": "65537", "tensors": "1", "peak": "last"})
    (x,) = call.args[0]
    (whole,) = reference(call).result
    (cut,) = ORACLES[name]([x.with_values(x.data[:-1])], *call.args[1:])
    assert abs(whole.values - cut.values) > 2 * whole.bound


def test_whole_comparisons_have_both_answers():
    answers = {reference(call).result for call in itertools.islice(covering("equal"), 40)}
    assert answers == {False, True}


def test_the_gradient_of_erfcx_may_lose_a_rounding_of_the_terms_that_cancel():
    """At 4 they are 35 times the derivative. Its bound still tells a percent."""
    op = catalogue()["special.erfcx"]
    _, derived = first_pass(op.bind(Call("", array([4.0, 5.0, 6.0], torch.float32))))
    (gradient,) = reference(derived).result
    terms = np.abs(derived.args[2][0].data) * 2 / np.sqrt(np.pi)
    assert np.all(gradient.bound > 4 * 2.0**-23 * terms)
    assert np.all(gradient.bound < np.abs(gradient.values) / 100)
