"""The normalisation oracles agree with exact arithmetic, and reject statistics that cancel or are biased."""

import statistics

import numpy as np
import pytest
import torch

from torchstone.accuracy.compare import compare
from torchstone.catalogue.draw import Draw
from torchstone.core.arrays import array
from torchstone.operators.normalization import normalization_oracles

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
