"""The spaces of reductions and losses: their data shows a lost element, and their gradients stay sharp."""

import numpy as np
import pytest
import torch

from torchstone.accuracy.compare import compare
from torchstone.catalogue.calls import Call
from torchstone.catalogue.draw import Draw
from torchstone.core.arrays import Array, array, map_leaves, read, tensor_of
from torchstone.operators import catalogue, reference
from torchstone.operators.combinations import Combinations
from torchstone.operators.gradients.gradient_oracles import backward
from torchstone.operators.losses.ctc_calls import log_probabilities

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
F32, BF16 = torch.float32, torch.bfloat16


def tensors(tree):
    return map_leaves(lambda x: tensor_of(x.bits.copy(), x.dtype) if isinstance(x, Array) else x, tree)


def named(op, name):
    return Combinations(catalogue()[op], F32).named(name)


@pytest.mark.parametrize(
    ("name", "shape", "dim"),
    [
        ("lines=3+length=5", (5, 3), 0),
        ("shape=OxKxR+lines=3+length=5+outer=7+negative=True", (7, 3, 5), -1),
        ("shape=rOxKxR+lines=3+length=5", (2, 3, 5), (0, 2)),
        ("shape=rKR+lines=3+length=5", (15,), None),
        ("shape=rKR+lines=1+length=1", (), None),
    ],
)
def test_a_frame_says_which_dimensions_are_reduced(name, shape, dim):
    call = named("sum", name)
    assert (call.args[0].shape, call.kwargs.get("dim")) == (shape, dim)


@pytest.mark.parametrize(
    "op", ["sum", "mean", "amax", "argmax", "any", "var", "linalg.vector_norm", "logsumexp"]
)
def test_the_loss_of_the_last_element_of_long_lines_shows(op):
    call = named(op, "shape=KxR+lines=3+length=32769")
    (x,), expected = tensors(call.args), reference(call).result
    assert not compare(read(call.function(x, **call.kwargs)), expected)
    assert compare(read(call.function(x[:, :-1], **call.kwargs)), expected)


def cancelling_calls():
    draw = Draw("short")
    pairs = array(100 + draw.ordinary((500, 2), F32, -0.01, 0.01).data, F32)
    yield "std", Call("", pairs, dim=1), 1.5
    yield "nn.functional.normalize", Call("", draw.ordinary((900, 3), BF16), dim=1), 1.5
    yield (
        "nn.functional.cosine_similarity",
        Call("", *(draw.integers((900, 2), BF16, 1, 4) for _ in "xy")),
        1.5,
    )
    yield "logsumexp", Call("", draw.ordinary((900, 2), BF16, 16, 20), dim=1), 2
    yield "softmax", Call("", draw.ordinary((900, 2), BF16, 98, 104), dim=1), 1.5
    heights, places = draw.magnitudes((3, 700), BF16, -4, 4), draw.ordinary((3, 700), BF16)
    yield "trapezoid", Call("", heights, places, dim=1), 1.5
    lengths = [array([n, n], torch.int64) for n in (120, 40)]
    labels = draw.integers((2, 40), torch.int64, 1, 8)
    scores = log_probabilities(draw, (120, 2, 9), F32)
    yield "nn.functional.ctc_loss", Call("", scores, labels, *lengths, reduction="sum"), 1.01


CANCELLING = {op: (call, share) for op, call, share in cancelling_calls()}


@pytest.mark.parametrize("op", CANCELLING)
def test_where_terms_cancel_the_cpu_passes_and_a_scaled_gradient_does_not(op):
    call, share = CANCELLING[op]
    (derived,) = backward(catalogue()[op].bind(call))
    for got, expected in zip(derived.function(*tensors(derived.args)), derived.expected.outputs, strict=True):
        assert not compare(read(got), expected)
        for wrong in (expected.values * share, np.roll(expected.values, 1)):
            assert compare(array(wrong, expected.dtype), expected)


@pytest.mark.parametrize(("second", "admits_nan"), [(2 + 1j, True), (2 + 3j, False)])
def test_a_complex_variance_without_freedom_is_nan_only_if_a_part_is_constant(second, admits_nan):
    call = Call("", array([1 + 1j, second], torch.complex64), correction=2)
    expected = reference(catalogue()["var"].bind(call)).result
    assert not compare(array(np.inf, F32), expected)
    assert (not compare(array(np.nan, F32), expected)) == admits_nan
