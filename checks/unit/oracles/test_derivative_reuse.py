"""What is remembered or shared to make derivatives cheaper changes none of them."""

from contextvars import copy_context
from functools import partial

import numpy as np
import pytest
import torch

from torchstone.catalogue.calls import Call
from torchstone.catalogue.draw import Draw
from torchstone.core import layouts, numerics
from torchstone.core.arrays import array
from torchstone.operators.families import catalogue
from torchstone.operators.gradients.double_precision import wide_values
from torchstone.operators.gradients.gradient_oracles import backward, forward
from torchstone.operators.gradients.recurring import memory_of

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def call(name, *args, label="call", **kwargs):
    return catalogue()[name].bind(Call(label, *args, **kwargs))


def vector(*values, dtype=torch.float32):
    return array(values or (1, 2), dtype)


def content(derived):
    expected = [(x.values, x.bound, x.unspecified, x.may_overflow) for x in derived.expected.outputs]
    arrays = [x.data for x in derived.operands] + [x for fields in expected for x in fields]
    return derived.label, derived.expected.kind, [np.asarray(x).tobytes() for x in arrays]


@pytest.mark.parametrize("name", ["nn.functional.silu", "addcmul", "linalg.qr"])
def test_a_recurring_call_has_the_derivatives_of_a_new_one(name):
    """`silu` has another formula where its gradient is differentiated, and `qr` another call."""
    passes = [partial(backward, thorough=True), backward, partial(backward, again=True), forward]
    for derive in passes * 2:
        found, new = (
            [content(x) for each in catalogue()[name].calls("typical", torch.float32) for x in how(each)]
            for how in (partial(derive, recurring=True), derive)
        )
        assert found == new != []


def test_a_recurring_call_shares_its_values_but_not_its_operands_or_accepted_results():
    calls = [call("sin", vector()) for _ in range(2)]
    (first,), (second,) = (backward(each, recurring=True) for each in calls)
    first.expected.outputs[0].accepted.append("a result")
    assert second.expected.outputs[0].values is first.expected.outputs[0].values
    assert not second.expected.outputs[0].accepted
    assert second.operands[0] is calls[1].operands[0]
    assert second.origin is calls[1]


def test_calls_that_differ_in_anything_share_nothing():
    def calls():
        x = vector()
        yield call("add", x, vector())
        yield call("add", x, x)
        yield call("sub", x, x)
        yield call("add", x, x, label="other")
        yield call("add", x, x).variant("", function=torch.Tensor.add)
        yield call("add", x, vector(1, 3))
        yield call("add", x, vector(dtype=torch.float16))
        yield call("add", x, array([[1, 2]], torch.float32))
        yield call("add", x, vector().laid_out(layouts.STRIDED))
        yield call("add", x, vector().on_host())
        for alpha in (1, 1.0, True, 0.0, -0.0):
            yield call("add", x, x, alpha=alpha)

    def with_tf32():
        numerics.declared.set(numerics.Numerics(tf32=True))
        return list(map(memory_of, calls()))

    memories = list(map(memory_of, calls()))
    assert memories == list(map(memory_of, calls()))
    assert len({*memories, *copy_context().run(with_tf32)}) == 2 * len(memories)


def test_a_large_call_is_not_kept():
    large = call("sin", Draw("large").ordinary(10_000, torch.float32))
    assert memory_of(large) is not memory_of(large)


def test_an_operator_cannot_write_to_the_operands_of_its_call():
    x = vector(dtype=torch.float64)
    in_place = call("neg", x).variant("", function=torch.Tensor.neg_)
    for moved in ({}, {x: x.data}):
        assert wide_values(in_place, moved)[0].tolist() == [-1, -2]
    assert x.data.tolist() == [1, 2]


def test_an_integer_operand_is_never_moved():
    count, x = vector(dtype=torch.int64), vector()
    moved = {count: np.array([0.9, 1.9]), x: np.array([0.5, 0.25])}
    assert wide_values(call("add", count, x), moved)[0].tolist() == [1.5, 2.25]
