"""A function costs what its row of the budget table says, wherever it is used."""

import msgspec
import numpy as np
import pytest
import torch

from torchstone.accuracy import bounds
from torchstone.accuracy.budgets import budgets
from torchstone.accuracy.compare import compare
from torchstone.accuracy.stepwise import Step
from torchstone.catalogue.draw import Draw
from torchstone.catalogue.oracles import ORACLES
from torchstone.core import dtypes
from torchstone.core.arrays import array
from torchstone.operators import catalogue, load_oracles, reference

F16, F32, F64, C64 = torch.float16, torch.float32, torch.float64, torch.complex64

#: For each row: the operator, its other operand, and the same as a step.
FUNCTIONS = {
    "exp": ("exp", (), Step.exp),
    "log": ("log", (), Step.log),
    "log1p": ("log1p", (), Step.log1p),
    "sqrt": ("sqrt", (), Step.sqrt),
    "div": ("true_divide", (3.0,), lambda x: x / 3.0),
}


@pytest.fixture(autouse=True)
def _oracles():
    load_oracles()
    with np.errstate(all="ignore"):
        yield


def accepts(expected, values):
    return not compare(array(values, expected.dtype), expected)


@pytest.mark.parametrize("dtype", [F32, F64], ids=str)
@pytest.mark.parametrize("row", FUNCTIONS)
def test_a_function_costs_the_same_alone_as_a_step_and_inside_a_kernel(row, dtype):
    name, others, step = FUNCTIONS[row]
    x = Draw(row).ordinary(500, dtype, 0.1, 9)
    alone = ORACLES[name](x, *others)
    np.testing.assert_allclose(step(Step.of(x.data, dtype)).error, alone.bound, rtol=1e-12)
    inside = bounds.function_error(row, alone.values, dtype)
    np.testing.assert_array_equal(bounds.with_oracle_error(inside, dtype), alone.bound)
    share = inside / (bounds.function_roundings(row, dtype) * bounds.roundoff(dtype) * np.abs(alone.values))
    assert 0.95 < share.max() <= 1


@pytest.mark.parametrize("row", FUNCTIONS)
def test_a_step_in_sixteen_bits_is_one_in_single_precision_and_a_rounding(row):
    x, step = Draw(row).ordinary(500, F16, 0.1, 9).data, FUNCTIONS[row][2]
    np.testing.assert_allclose(step(Step.of(x, F16)).error, step(Step.of(x, F32)).to(F16).error, rtol=1e-3)


USES = {
    "exp": "softmax log_softmax logsumexp logcumsumexp logaddexp nn.functional.cross_entropy "
    "nn.functional.ctc_loss nn.functional.poisson_nll_loss signal.windows.gaussian",
    "log": "log_softmax logsumexp nn.functional.ctc_loss nn.functional.kl_div",
    "log1p": "logaddexp logcumsumexp",
    "div": "mean nanmean var softmax renorm cov gradient addcdiv masked.var nn.functional.mse_loss",
    "sqrt": "std linalg.vector_norm corrcoef masked.std nn.functional.pairwise_distance",
    "rsqrt": "nn.functional.layer_norm nn.functional.rms_norm nn.functional.batch_norm",
    "pow": "norm dist nn.functional.local_response_norm logspace",
    "cos": "signal.windows.hann",
    "fast_exp": "nn.functional.scaled_dot_product_attention",
}


@pytest.mark.parametrize(("row", "name"), [(row, name) for row in USES for name in USES[row].split()])
def test_an_oracle_has_no_cost_of_its_own_for_a_function(monkeypatch, row, name):
    def total():
        results = (x for call in catalogue()[name].calls("typical", F32) for x in reference(call).outputs)
        return sum(np.sum(np.log(x.bound), where=np.isfinite(np.log(x.bound))) for x in results)

    before = total()
    monkeypatch.setitem(budgets(), row, msgspec.structs.replace(budgets()[row], single=1000))
    assert total() > before


def at_the_limit(row, true, signs):
    """The float32 results furthest from `true` that the function's own budget admits."""
    bound = bounds.function_error(row, true, F32)
    far = (true + signs * bound).astype(np.float32)
    return np.where(np.abs(far - true) > bound, np.nextafter(far, true.astype(np.float32)), far)


@pytest.mark.parametrize("sign", [-1, 1])
def test_kernels_made_of_functions_that_pass_pass_too(sign):
    x = Draw("limit").ordinary((2000, 2), F32, 1, 2)
    data = x.data.astype(np.float32)

    def call(row, function, *operands, signs=sign):
        return at_the_limit(row, function(*(np.float64(z) for z in operands)), signs)

    shifted = data - data.max(1, keepdims=True)
    total = call("exp", np.exp, shifted, signs=-sign).sum(1, keepdims=True)
    assert accepts(ORACLES["softmax"](x, 1), call("div", np.divide, call("exp", np.exp, shifted), total))
    assert accepts(ORACLES["log_softmax"](x, 1), shifted - call("log", np.log, total, signs=-sign))
    assert accepts(ORACLES["norm"](x, 2, 1), call("sqrt", np.sqrt, (data * data).sum(1)))
    cubes = call("pow", np.power, data, 3).sum(1)
    assert accepts(ORACLES["norm"](x, 3, 1), call("pow", np.power, cubes, 1 / 3))
    poisson = ORACLES["nn.functional.poisson_nll_loss"](x, x.with_values(0 * x.data), reduction="none")
    assert accepts(poisson, call("exp", np.exp, data))
    z = array(x.data[:, :1] + 1j * x.data[:, 1:], C64)
    assert accepts(ORACLES["norm"](z, np.inf, 1), call("abs", np.hypot, *data.T))


def test_integer_steps_wrap_until_they_are_promoted():
    x = Step.of([100, -100], torch.int8)
    assert (x + x).expected("").values.tolist() == [-56, 56]
    assert (x * 2).sum().expected("").dtype == torch.int64
    assert accepts(((x + x) / 2).expected(""), [-28, 28])
    assert (x * Step.of([1, 1], F16)).dtype == F16
    assert (Step.of(1, F16) / Step.of(70_000, torch.int64)).lost


def test_an_overflow_loses_only_what_follows_from_it():
    most = dtypes.format_of(F32).max
    assert not (Step.stored(most, 0.0, F32) * 0.5).unknown
    assert (Step.of(most, F32) * 2 * 0.5).lost
    sums = ORACLES["cumulative_trapezoid"](array([[1, most, most, 1], [most, most, 1, 1]], F32))
    assert sums.unspecified.tolist() == [[False, True, True], [True, True, True]]
