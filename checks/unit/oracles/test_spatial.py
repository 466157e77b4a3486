"""The spatial oracles agree with plain loops, and their bounds reject kernels that are slightly wrong."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
import torch
from scipy import ndimage

from torchstone.accuracy.compare import compare
from torchstone.catalogue.draw import Draw
from torchstone.core import dtypes
from torchstone.core.arrays import array
from torchstone.operators import Call, catalogue
from torchstone.operators.spatial import gradient_errors, pooling_oracles
from torchstone.operators.spatial.convolution_oracles import convolution, transposed_convolution
from torchstone.operators.spatial.filters import SMOOTH_CUBIC
from torchstone.operators.spatial.grid_sample_oracles import grid_sample
from torchstone.operators.spatial.interpolation_oracles import Resize, interpolate, pass_of
from torchstone.operators.spatial.padding_oracles import padded

F32, F64 = torch.float32, torch.float64


@pytest.fixture
def draw(request):
    return Draw(request.node.name)


def accepts(expected, values):
    return not compare(array(values, expected.dtype), expected)


def test_convolution_is_the_sum_of_its_terms(draw):
    x, w, b = (draw.integers(shape, F64) for shape in ((2, 4, 5, 6), (6, 2, 2, 3), 6))
    got = convolution(x, w, b, (2, 1), (1, 2), (1, 2), 2).values
    want = np.zeros((2, 6, 3, 6)) + b.data[:, None, None]
    for o, i, j, c, p, q in np.ndindex(6, 3, 6, 2, 2, 3):
        row, column = 2 * i - 1 + p, j - 2 + 2 * q
        if 0 <= row < 5 and 0 <= column < 6:
            want[:, o, i, j] += x.data[:, o // 3 * 2 + c, row, column] * w.data[o, c, p, q]
    assert np.array_equal(got, want)


@pytest.mark.parametrize("padding", [0, 1, 5])
def test_transposed_convolution_scatters_each_element(draw, padding):
    x, w = draw.integers((1, 4, 7), F64), draw.integers((4, 3, 3), F64)
    got = transposed_convolution(x, w, None, 3, padding, 2, 2, 2).values
    full = np.zeros((6, 25))
    for c, i, o, p in np.ndindex(4, 7, 3, 3):
        full[c // 2 * 3 + o, 3 * i + 2 * p] += x.data[0, c, i] * w.data[c, o, p]
    assert np.array_equal(got[0], full[:, padding : 25 - padding])


def test_convolution_admits_a_fourier_transform_but_no_dropped_term(draw):
    x, w = draw.integers((1, 1, 64), F32, 1, 3), draw.integers((1, 1, 9), F32, 1, 3)
    expected = convolution(x, w)
    spectra = (np.fft.rfft(part.astype(np.float32), 128) for part in (x.data, w.data[..., ::-1]))
    transformed = np.fft.irfft(math.prod(spectra))[..., 8:64]
    assert not np.array_equal(transformed, expected.values)
    assert accepts(expected, transformed)
    assert not accepts(expected, expected.values - x.data[..., 8:] * w.data[..., -1:])


def test_convolution_rejects_a_16_bit_accumulator():
    ones = array(np.ones((1, 4099, 1)), torch.float16)
    expected = convolution(ones, ones)
    assert accepts(expected, [[[4099]]])
    assert not accepts(expected, np.ones((1, 4099, 1), np.float16).cumsum(axis=1)[:, -1:])


def test_nan_may_spread_through_its_own_sample_only(draw):
    x = draw.integers((2, 1, 9), F32).data
    x[0, 0, 0] = np.nan
    expected = convolution(array(x, F32), draw.integers((1, 1, 3), F32))
    assert accepts(expected, np.where([[[True]], [[False]]], np.nan, expected.values))
    assert not accepts(expected, np.full(expected.shape, np.nan))
    assert not accepts(expected, np.nan_to_num(expected.values))


@pytest.mark.parametrize(("ceil_mode", "with_padding"), list(itertools.product([False, True], repeat=2)))
def test_average_pooling_divides_by_the_right_count(draw, ceil_mode, with_padding):
    x = draw.ordinary((1, 8), F64)
    want = []
    for start in range(-1, 8 if ceil_mode else 6, 2):
        inside = x.data[0, max(start, 0) : start + 3]
        want.append(inside.sum() / (min(start + 3, 9) - start if with_padding else len(inside)))
    got = pooling_oracles.average_pool(1, x, 3, 2, 1, ceil_mode, with_padding)
    assert got.values[0] == pytest.approx(want, rel=1e-13)


def test_a_long_mean_of_few_terms_shows_a_dropped_one():
    data = np.zeros((1, 70_000))
    data[0, [0, -1]] = 1000, 1
    expected = pooling_oracles.adaptive_average_pool(1, array(data, F32), 1)
    assert accepts(expected, [[1001 / 70_000]])
    assert not accepts(expected, [[1000 / 70_000]])


@pytest.mark.parametrize("size", [(3, 3), (7, 2)])
def test_adaptive_maxima_and_their_indices(draw, size):
    x = draw.ordinary((5, 5), F64)
    values, indices = pooling_oracles.adaptive_max_pool(2, x, size, True)
    for place in np.ndindex(size):
        window = tuple(
            slice(5 * i // n, math.ceil(Fraction(5 * i + 5, n))) for i, n in zip(place, size, strict=True)
        )
        assert values.values[place] == x.data[window].max() == x.data.flat[indices.values[place]]


@pytest.mark.parametrize(
    ("indices", "valid"), [([0, 2], True), ([1, 2], True), ([2, 2], False), ([0, 3], False)]
)
def test_any_tied_index_within_the_window_passes(indices, valid):
    answer = pooling_oracles.max_pool(1, array([[5, 5, 5, 1]], F32), 2, return_indices=True)
    assert any(answer.check(None, array([indices], torch.int64))) != valid


def test_fractional_windows_follow_the_samples():
    x = array(np.arange(10).reshape(1, 1, 10), F32)
    pools = (
        pooling_oracles.fractional_max_pool(2, x, (1, 2), (1, 4), None, False, array([[[u, 0]]], F32))
        for u in (0.125, 0.3)
    )
    assert [pool.values.ravel().tolist() for pool in pools] == [[1, 4, 6, 9], [1, 4, 7, 9]]


@pytest.mark.parametrize(
    ("mode", "name"), [("constant",) * 2, ("reflect",) * 2, ("replicate", "edge"), ("circular", "wrap")]
)
def test_padding_agrees_with_numpy(draw, mode, name):
    x = draw.ordinary((2, 4, 5), F64)
    assert np.array_equal(
        padded(x, (3, 1, 0, 2), mode).values, np.pad(x.data, ((0, 0), (0, 2), (3, 1)), name)
    )


@pytest.mark.parametrize("aligned", [False, True])
def test_linear_interpolation_agrees_with_numpy(draw, aligned):
    x = draw.ordinary((1, 1, 7), F32)
    points = np.linspace(0, 6, 12) if aligned else (np.arange(12) + 0.5) * 7 / 12 - 0.5
    expected = interpolate(x, 12, mode="linear", align_corners=aligned)
    assert expected.values[0, 0] == pytest.approx(np.interp(points, np.arange(7), x.data[0, 0]), abs=1e-13)
    assert not accepts(expected, np.interp(points + 1e-4, np.arange(7), x.data[0, 0])[None, None])


def test_the_cubic_and_the_antialiasing_filter_have_their_known_weights():
    spike = array(np.eye(8)[None, None, 4:5], F64)
    cubic = interpolate(spike, (1, 15), mode="bicubic", align_corners=True).values.ravel()
    assert cubic[5:12] * 32 == pytest.approx([-3, 0, 19, 32, 19, 0, -3])
    smooth = interpolate(spike, (1, 4), mode="bilinear", antialias=True).values.ravel()
    assert smooth * 8 == pytest.approx([0, 1, 3, 0])


@pytest.mark.parametrize("dtype", dtypes.HALVES)
def test_antialiasing_may_normalise_its_weights_in_16_bits(dtype):
    size, count = 37, 64
    distances = np.arange(size) + 0.5 - (np.arange(count)[:, None] + 0.5) * size / count
    raw = torch.tensor(SMOOTH_CUBIC.weigh(distances))
    weights = (raw.to(dtype) / raw.sum(1, keepdim=True).to(dtype)).double().numpy()
    step = pass_of(Resize(size, count, size / count), SMOOTH_CUBIC, False, True, dtype)
    true, slack = step.weights.toarray(), step.slack.toarray()
    assert (np.abs(weights - true) <= slack).all()
    assert (np.abs(weights * (1 + 2 * dtypes.format_of(dtype).eps) - true) > slack).any()


@pytest.mark.parametrize(("mode", "shift"), [("nearest", 0), ("nearest-exact", Fraction(1, 2))])
def test_nearest_neighbours_by_exact_fractions(mode, shift):
    for old, new in itertools.product(range(1, 15), repeat=2):
        got = interpolate(array(np.arange(old)[None, None], F32), new, mode=mode).values.ravel()
        assert got.tolist() == [math.floor((i + shift) * Fraction(old, new)) for i in range(new)]


@pytest.mark.parametrize(
    ("padding", "aligned", "name"),
    [
        ("zeros", False, "grid-constant"),
        ("border", True, "nearest"),
        ("reflection", True, "mirror"),
        ("reflection", False, "reflect"),
    ],
)
@pytest.mark.parametrize(("mode", "order"), [("nearest", 0), ("bilinear", 1)])
def test_grid_sampling_agrees_with_scipy(draw, mode, order, padding, aligned, name):
    x, grid = draw.ordinary((1, 1, 3, 4, 5), F32), draw.ordinary((1, 2, 3, 4, 3), F32, -2, 2)
    sizes, unit = np.array([3, 4, 5]), (grid.data[0, ..., ::-1] + 1) / 2
    points = np.moveaxis(unit * (sizes - 1) if aligned else unit * sizes - 0.5, -1, 0)
    expected = grid_sample(x, grid, mode, padding, aligned)
    want = ndimage.map_coordinates(x.data[0, 0], points, order=order, mode=name)[None, None]
    assert expected.values == pytest.approx(want, abs=1e-12)
    assert not accepts(expected, dtypes.convert(want, torch.float16))


def test_a_padded_edge_may_add_its_gradient_in_16_bits_but_not_lose_half():
    x, incoming = array(np.ones((1, 1, 3)), torch.bfloat16), np.full((1, 1, 63), 1.0625)
    error = gradient_errors.of_padding(Call("", x, (0, 60), "replicate"), [incoming])[x].ravel()
    total = 0.0
    for term in incoming.ravel()[2:]:
        total = float(dtypes.convert(total + term, torch.bfloat16))
    true = 61 * 1.0625
    assert 1 < abs(total - true) <= error[2] < true / 8
    assert not error[:2].any()


def test_the_gradient_of_interpolation_may_have_float32_coordinates(draw):
    x, incoming = draw.ordinary((1, 1, 257), F32), draw.ordinary((1, 1, 77), F32, 1, 2).data
    call = catalogue()["nn.functional.interpolate.linear"].bind(Call("", x, 77, mode="linear"))
    error = gradient_errors.of_interpolation(call, [incoming])[x].ravel()

    def gradient(kind):
        centres = (np.arange(77, dtype=kind) + kind(0.5)) * kind(257 / 77) - kind(0.5)
        return incoming.ravel() @ np.maximum(1 - np.abs(centres.astype(float)[:, None] - np.arange(257)), 0)

    moved = np.abs(gradient(np.float32) - gradient(np.float64))
    assert moved.max() > 1e-5
    assert (moved <= error).all()
    assert error.max() < 1e-3


def test_grid_sampling_allows_for_atomic_sums_only_where_points_crowd():
    x = array(np.ones((1, 1, 1, 3)), torch.float16)
    grid = array([[[[-1, 0]] * 40 + [[1, 0]] * 2]], torch.float16)
    call = Call("", x, grid, mode="nearest", align_corners=True)
    error = gradient_errors.of_grid_sampling(call, [np.ones((1, 1, 1, 42))])[x]
    assert error.ravel().tolist() == [(40 - 8) / 2 * 2.0**-11 * 40, 0, 0]
