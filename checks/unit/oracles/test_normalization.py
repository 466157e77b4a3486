"""The normalisation oracles agree with exact arithmetic, and reject statistics that cancel or are biased."""

import statistics

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from torchstone.accuracy.compare import compare
from torchstone.catalogue.draw import Draw
from torchstone.core.arrays import array
from torchstone.device.device import Device
from torchstone.operators import catalogue, reference
from torchstone.operators.combinations import Combinations
from torchstone.operators.normalization import normalization_oracles
from torchstone.operators.reductions import vector_norm_oracles

F32, F64 = torch.float32, torch.float64


def standardized(values, eps):
    data = values.ravel().tolist()
    return (values - statistics.mean(data)) / (statistics.pvariance(data) + eps) ** 0.5


def test_each_operator_takes_its_statistics_over_its_own_elements():
    x = Draw("elements").ordinary((3, 4, 5), F64)
    parts = [
        (normalization_oracles.batch_norm(x, None, None, training=True, eps=0.1).result, np.s_[:, 1]),
        (normalization_oracles.instance_norm(x, eps=0.1).result, np.s_[2, 1]),
        (normalization_oracles.group_norm(x, 2, eps=0.1), np.s_[1, 2:]),
        (normalization_oracles.layer_norm(x, (4, 5), eps=0.1), np.s_[2]),
    ]
    for expected, part in parts:
        assert expected.values[part] == pytest.approx(standardized(x.data[part], 0.1), abs=1e-14)


@pytest.mark.parametrize("dtype", [F32, torch.float16])
def test_the_running_variance_is_unbiased(dtype):
    x, mean, variance = Draw("running").ordinary((9, 1), dtype), array([2], dtype), array([3], dtype)
    updates = normalization_oracles.batch_norm(x, mean, variance, training=True, momentum=0.25).updates
    data = x.data.ravel().tolist()
    assert updates[mean].values == pytest.approx([1.5 + statistics.mean(data) / 4])
    assert updates[variance].values == pytest.approx([2.25 + statistics.variance(data) / 4])
    assert compare(array([2.25 + statistics.pvariance(data) / 4], dtype), updates[variance])


def test_welford_passes_where_the_mean_of_squares_cancels():
    x = Draw("cancel").ordinary((8, 10), F32, 8188, 8196)
    data = x.data.astype(np.float32)
    mean, squares = np.zeros((2, 8, 1), np.float32)
    for count, column in enumerate(data.T[..., None], 1):
        step = column - mean
        mean = mean + step / count
        squares = squares + step * (column - mean)
    naive = np.abs((data * data).mean(axis=1, keepdims=True) - mean * mean)
    expected = normalization_oracles.layer_norm(x, (10,))
    assert not compare(array((data - mean) / np.sqrt(squares / 10 + 1e-5), F32), expected)
    assert compare(array((data - mean) / np.sqrt(naive + 1e-5), F32), expected)


def test_rms_norm_adds_epsilon_under_the_root():
    expected = normalization_oracles.rms_norm(array([1, 7], F32), (2,), array([2, 3], F32), 11.0)
    assert expected.values == pytest.approx([2 / 6, 21 / 6])
    assert compare(array(expected.values * (1 + 2e-6), F32), expected)


def test_an_even_local_window_reaches_further_back():
    x = array(np.array([1, 2, 3]).reshape(1, 3, 1), F64)
    got = normalization_oracles.local_response_norm(x, 2, alpha=2.0, beta=1.0, k=1.0).values.ravel()
    assert got == pytest.approx([1 / 2, 2 / 6, 3 / 14])


def test_a_constant_channel_may_have_the_variance_of_its_rounded_mean():
    x = array(np.full((160, 1), 1.526), F32)
    mean = np.cumsum(x.data, dtype=np.float32)[-1] / np.float32(160)
    assert mean != np.float32(1.526)
    saved = normalization_oracles.native_batch_norm(x, None, None, True, 0.1, 1e-6).result[2]
    assert not compare(array([((float(mean) - x.data[0, 0]) ** 2 + 1e-6) ** -0.5], F32), saved)
    assert compare(array([999], F32), saved)


def test_a_long_constant_group_has_a_finite_bound():
    expected = normalization_oracles.group_norm(array(np.full((1, 1, 70_000), 2), F32), 1, eps=1e-6)
    assert np.isfinite(expected.bound).all()


def test_the_running_variance_may_overflow_only_with_that_of_a_sample():
    mean, variance, infinite = (array([x], torch.float16) for x in (0, 1, np.inf))
    for size, overflows in ((200, True), (100, False)):
        x = array([[[size, -size]], [[1, -1]]], torch.float16)
        updates = normalization_oracles.instance_norm(x, mean, variance, momentum=1.0).updates
        assert bool(compare(infinite, updates[variance])) != overflows


def test_an_integer_square_that_wraps_has_a_finite_bound():
    x = array([[[2**32 - 1]]], torch.int64)
    assert np.isfinite(normalization_oracles.local_response_norm(x, 1, beta=2.0).bound).all()


@pytest.mark.parametrize("dtype", [F32, torch.bfloat16])
def test_a_wide_combination_shows_a_lost_tail_and_another_rows_statistics(dtype):
    space = Combinations(catalogue()["nn.functional.layer_norm"], dtype)
    call = space.named("rows=16+width=8193+affine=none")
    data, expected = call.args[0].data, reference(call).result

    def normalized(sample):
        return array((data - sample.mean(1, keepdims=True)) / sample.std(1, keepdims=True), dtype)

    assert not compare(normalized(data), expected)
    assert compare(normalized(data[:, :-1]), expected)
    assert compare(normalized(np.roll(data, 1, 0)), expected)


def test_a_gradient_from_rounded_statistics_passes_unless_it_lacks_a_term():
    dtype = torch.bfloat16
    space = Combinations(catalogue()["nn.functional.layer_norm"], dtype, gradients=True)
    call = space.named("rows=200+width=8+statistics=large+affine=none+repeat-incoming=1")
    data, g = call.origin.args[0].data, call.args[2][0].data
    mean, r = (array(x[:, None], dtype).data for x in (data.mean(1), 1 / data.std(1)))
    y, (expected,) = (data - mean) * r, reference(call).result
    rest = g - y * (g * y).mean(1, keepdims=True)
    assert not compare(array(r * (rest - g.mean(1, keepdims=True)), dtype), expected)
    assert compare(array(r * rest, dtype), expected)


@pytest.mark.parametrize(
    "name", ["nn.functional.batch_norm.without_cudnn", "aten._batch_norm_with_update.out"]
)
def test_cudnn_is_off_only_during_the_call(name):
    seen = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            if "batch_norm" in str(func):
                seen.append(torch.backends.cudnn.enabled)
            return func(*args, **(kwargs or {}))

    device = Device("cpu")
    run = device.prepare(next(catalogue()[name].calls("typical", F32)))
    with Watch():
        device.execute(run)
    assert seen == [False]
    assert torch.backends.cudnn.enabled


def test_renorm_may_zero_only_a_slice_whose_norm_may_overflow():
    top = torch.finfo(F32).max
    expected = vector_norm_oracles.renorm(array([[top, 1], [top / 2, 1]], F32), 0.5, 0, 8.0)
    for first in ([8, 8 / top], [0, 0]):
        assert not compare(array([first, [8, 16 / top]], F32), expected)
    assert compare(array([[4, 0], [8, 16 / top]], F32), expected)
    assert compare(array([[0, 0], [0, 0]], F32), expected)
