"""`--op` takes the ATen names that reports, traces and `todo` print."""

import pytest

from torchstone.core.errors import UsageError
from torchstone.core.results import Selection
from torchstone.models import recordings
from torchstone.models.replay.model_cases import cases_of
from torchstone.operators import aten_names, catalogue
from torchstone.operators.names import known, resolve
from torchstone.runner import plan
from torchstone.runner.kernel_trees import trees_of

STALE = "add a rule to operators/aten_names.py, or run checks/aten_reach.py"


def operators(name):
    return {op.name for op in aten_names.selected_by(name).operators}


def selected(name, **selection):
    return {case.id for case in plan.select("cpu", Selection(ops=(name,), **selection))}


@pytest.mark.parametrize(
    ("name", "operator"),
    [
        ("aten::_softmax", "softmax"),
        ("aten._softmax.default", "softmax"),
        ("torch.ops.aten._softmax.out", "softmax"),
        ("_softmax", "softmax"),
        ("aten::add.Tensor", "add"),
        ("add_", "add"),
        ("aten::add_.Scalar", "add"),
        ("aten::_softmax_backward_data.out", "_softmax_backward_data"),
        ("aten::select_backward", "select"),
        ("aten::convolution_overrideable", "nn.functional.conv2d"),
        ("aten::_to_copy", "to"),
        ("aten::slice_copy.Tensor", "slice"),
    ],
)
def test_a_name_selects_the_operator_that_ends_in_it(name, operator):
    assert operator in operators(name)
    assert len(operators(name)) < 20


def test_no_name_selects_less_than_in_a_profile():
    names = {x for op in catalogue().values() for x in (op.name, op.full_name, f"aten::{op.name}")}
    for name in filter(known, names):
        assert set(known(name)) <= set(aten_names.selected_by(name).operators)
    assert aten_names.selected_by("unfold").operators == resolve("unfold")


def test_the_table_has_all_that_the_shipped_models_call_and_end_in():
    models = recordings.shipped_names()
    names = {call.op for model in models for call in recordings.load(model).calls}
    trees = (tree for model in models for case in cases_of(model).values() for tree in trees_of(case))
    beneath = {node.overload for tree in trees for node in tree.walk()}
    assert {"aten::convolution_backward_overrideable", "aten::gelu_backward.grad_input"} <= beneath - names
    assert [name for name in sorted(names | beneath) if not operators(name)] == [], STALE


def test_the_table_names_nothing_that_is_gone():
    ids = {case.id for case in plan.all_cases("sim")}
    for packet, kind, names in (line.split("\t") for line in aten_names.TABLE.read_text().splitlines()):
        exists = ids.__contains__ if kind == "cases" else known
        assert any(map(exists, names.split())), f"{packet}: {STALE}"
    assert all(known(name) for names in aten_names.BY_RULE.values() for name in names.split())


def test_a_kernel_of_no_operator_selects_the_cases_that_reach_it():
    assert selected("aten::randperm.generator_out") == {"random/other-samplers"}


@pytest.mark.parametrize(
    ("name", "case"),
    [
        ("aten::_unsafe_view", "view"),
        ("aten::cos.out", "cos"),
        ("aten::isneginf.out", "nn.functional.scaled_dot_product_attention"),
        ("aten::resize_", "arange"),
    ],
)
def test_in_a_model_it_selects_the_calls_that_end_in_it(name, case):
    found = selected(name, models=("llama-tiny.infer",))
    assert f"models/{case}/float32/llama-tiny.infer" in found
    assert len(found) < 4


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("aten::_softmx", "unknown operator 'aten::_softmx'; did you mean '_softmax'"),
        ("aten::cos.Tensr", "aten::cos has the overloads .*out"),
        ("sofmax", "did you mean 'softmax'"),
        ("aten::", "unknown operator"),
        ("aten::__class__", "unknown operator"),
        ("aten::_cudnn_rnn", "exists, but no case is known to reach it: it wraps one vendor's library"),
    ],
)
def test_a_name_that_selects_nothing_is_refused(name, message):
    with pytest.raises(UsageError, match=message):
        selected(name, suites=("ops",))
