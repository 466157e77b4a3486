"""Generated programs: they repeat, right results pass however they are computed, and wrong ones fail."""

import re
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from torchstone.core.arrays import array
from torchstone.device.device import Device
from torchstone.operators.families import catalogue
from torchstone.profile.claims import Claims
from torchstone.profile.model import Profile
from torchstone.support.compile.judging import Judge
from torchstone.support.compile.programs import generator, reduction
from torchstone.support.compile.programs.builder import Builder
from torchstone.support.compile.programs.steps import RejectedError

NAMES = (
    "add", "argmax", "cat", "cumsum", "index_put", "matmul", "nn.functional.conv2d", "permute", "resize_",
    "softmax", "sort", "to", "var", "where",
)  # fmt: skip
programs = given(
    name=st.sampled_from(NAMES),
    dtype=st.sampled_from([torch.float32, torch.float32, torch.bfloat16, torch.int64, torch.uint8]),
    number=st.integers(0, 999),
)
pytestmark = pytest.mark.filterwarnings("ignore")
EAGER = Judge(Device("cpu"), Claims(Profile()), None)


def program(name, dtype, number):
    op = catalogue()[name]
    return generator.graph_at(op, dtype if dtype in op.dtypes("cpu") else torch.float32, number)


@settings(max_examples=120, deadline=None)
@programs
def test_a_program_depends_on_its_id_alone_and_passes_eagerly(name, dtype, number):
    first = program(name, dtype, number)
    torch.manual_seed(number + 1)
    again = program(name, dtype, number)
    assert (first.name, first.body) == (again.name, again.body)
    assert [x.bits.tobytes() for x in first.inputs.values()] == [
        x.bits.tobytes() for x in again.inputs.values()
    ]
    assert generator.LEAST_STEPS <= len(first.program.steps) <= generator.MOST_STEPS
    assert EAGER.alone(first).mismatches == []


@settings(max_examples=80, deadline=None)
@programs
def test_each_simpler_program_is_smaller_and_passes_eagerly(name, dtype, number):
    graph = program(name, dtype, number)

    def size(x):
        return sum(bool(step.name) for step in x.steps), len(x.steps), len(x.outputs)

    for simpler in reduction.simpler(graph.program):
        assert size(simpler) < size(graph.program)
        if found := generator.like(graph, simpler):
            assert EAGER.alone(found).mismatches == []


def in_one_kernel(graph):
    """The same statements in double precision, rounded only at the end, as a compiler may fuse them."""
    floats = [name for name, x in graph.inputs.items() if x.dtype.is_floating_point]
    *body, last = (line.replace("torch.bfloat16", "torch.float64") for line in graph.body)
    rounded = "[x.bfloat16() if x.dtype == torch.float64 else x for x in fused]"
    return replace(
        graph,
        body=(*(f"{x} = {x}.double()" for x in floats), *body, "fused" + last[6:], f"result = {rounded}"),
    )


def test_roundings_between_operators_may_be_left_out():
    tried = inexact = 0
    for name in ("add", "div.no_rounding_mode", "softmax", "matmul", "mean", "nn.functional.gelu"):
        for number in range(40):
            graph = program(name, torch.bfloat16, number)
            steps, text = graph.program.steps, "\n".join(graph.body)
            is_plain = not any(x.writes for x in steps) and not any(
                x in text for x in (".view(torch", "as_strided", ",)]")
            )
            if is_plain and graph.dtypes <= {torch.bfloat16, torch.bool, torch.int64} and not graph.outside:
                tried += 1
                inexact += not all(x.is_exact for x in graph.forward.outputs)
                assert EAGER.alone(in_one_kernel(graph)).mismatches == [], str(graph)
    assert (tried > 60, inexact > 30) == (True, True)


def test_most_programs_fail_when_their_operator_is_another():
    outcomes = []
    for number in range(60):
        graph = program("sigmoid", torch.float32, number)
        wrong = replace(graph, body=tuple(line.replace("sigmoid", "tanh") for line in graph.body))
        outcomes += [bool(EAGER.alone(wrong).mismatches)] * (wrong.body != graph.body)
    assert sum(outcomes) > 0.85 * len(outcomes) > 30


def test_a_write_that_is_lost_is_seen_in_the_input():
    graphs = (program("add", torch.float32, number) for number in range(600))
    write = re.compile(r"x\d+\.fill_\(7\)|x\d+\[.*\] = 7")
    graph = next(x for x in graphs if len(x.body) > 1 and write.fullmatch(x.body[-2]))
    lost = replace(graph, body=(*graph.body[:-2], graph.body[-1]))
    assert any("afterwards" in x.message for x in EAGER.alone(lost).mismatches)


@pytest.fixture
def b():
    return Builder("test", differentiable=False)


def test_sums_of_small_dyadic_values_are_exact_and_those_of_others_are_not(b):
    quarters, tenths = (b.given(array(np.arange(12).reshape(3, 4) / n, torch.float32)) for n in (4, 10))
    assert b.interpreter.expected(b.call("sum", quarters, 1).text).is_exact
    assert not b.interpreter.expected(b.call("sum", tenths, 1).text).is_exact


def test_an_error_follows_a_view_and_ends_where_it_is_overwritten(b):
    y = b.call("exp", b.given(array([[1.0, 2.0], [3.0, 4.0]], torch.float32)))
    column = b.move("select", f"{y}.select(1, 0)")
    b.assign(y, "0", 7)
    assert (b.interpreter.error(column.text) > 0).tolist() == [False, True]


@pytest.mark.parametrize(
    "step",
    [
        lambda b, x: b.call("argmax", b.call("exp", x)),
        lambda b, x: b.call("reciprocal", b.call("mul", x, 0)),
        lambda b, x: b.move("view", f"{b.call('exp', x)}.view(torch.int32)"),
        lambda b, x: b.in_place("add", x, b.move("t", f"{x}.t()")),
    ],
    ids=["index-of-inexact", "sign-of-a-computed-zero", "bits-of-inexact", "overlap"],
)
def test_a_step_whose_result_is_open_is_rejected(b, step):
    with pytest.raises(RejectedError):
        step(b, b.given(array([[1.0, -2.0], [3.0, 4.0]], torch.float32)))
