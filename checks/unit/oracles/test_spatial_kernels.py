"""The backward kernels' oracles are derivatives of the forward ones, and refuse what is slightly wrong."""

import numpy as np
import pytest
import torch

from torchstone.accuracy.compare import compare
from torchstone.catalogue.draw import Draw
from torchstone.core.arrays import array
from torchstone.operators import catalogue, leaves, oracle_of
from torchstone.operators.spatial.grid_sample_oracles import grid_sampler
from torchstone.operators.spatial.pooling_oracles import adaptive_average_pool, average_pool, max_pool
from torchstone.operators.spatial.resampling_kernel_calls import PADDING, UPSAMPLING
from torchstone.operators.spatial.spatial_kernels import SpatialKernel

F32, F64 = torch.float32, torch.float64
KERNELS = [op for op in catalogue().values() if isinstance(op.family, SpatialKernel)]


@pytest.fixture
def draw(request):
    return Draw(request.node.name)


def ask(name, *args):
    if f"aten.{name}" not in catalogue():
        pytest.skip("this torch lacks the kernel")
    return oracle_of(catalogue()[f"aten.{name}"])(*args)


def accepts(expected, values):
    return not compare(array(values, expected.dtype), expected)


def assert_adjoint(x, result, gradient, of_x):
    assert of_x.shape == x.shape
    assert np.vdot(result.values, gradient.data) == pytest.approx(np.vdot(x.data, of_x.values), abs=1e-9)


@pytest.mark.parametrize("name", UPSAMPLING)
def test_upsampling_backward_is_the_transpose_and_follows_the_scales(draw, name):
    mode, rank, _ = UPSAMPLING[name]
    x, counts = draw.ordinary((2, 2, *(3, 4, 7)[-rank:]), F64), (5, 9, 4)[-rank:]
    flags, scales = [] if "nearest" in mode else [False], (2.3, 2.7, 0.83)[-rank:]
    result = ask(name, x, counts, *flags, *scales)
    gradient = draw.ordinary(result.shape, F64)
    of_x = ask(f"{name}_backward", gradient, counts, x.shape, *flags, *scales)
    assert_adjoint(x, result, gradient, of_x)
    assert not accepts(result, ask(name, x, counts, *flags).values)
    assert not accepts(of_x, ask(f"{name}_backward", gradient, counts, x.shape, *flags).values)


@pytest.mark.parametrize("name", PADDING)
def test_padding_backward_is_the_transpose(draw, name):
    rank = PADDING[name][1]
    x, pad = draw.ordinary((2, *(3, 4, 7)[-rank:]), F64), (3, -1, 1, 2, 0, 2)[: 2 * rank]
    result = ask(name, x, pad)
    gradient = draw.ordinary(result.shape, F64)
    assert_adjoint(x, result, gradient, ask(f"{name}_backward", gradient, x, pad))


@pytest.mark.parametrize("divisor", [(True, None), (False, None), (True, -2)])
def test_average_pooling_backward_is_the_transpose(draw, divisor):
    x, geometry = draw.ordinary((2, 6, 7), F64), ((3, 2), (2, 1), (1, 0), True, *divisor)
    result = average_pool(2, x, *geometry)
    gradient = draw.ordinary(result.shape, F64)
    assert_adjoint(x, result, gradient, ask("avg_pool2d_backward", gradient, x, *geometry))
    result = adaptive_average_pool(2, x, gradient.shape[1:])
    assert_adjoint(x, result, gradient, ask("_adaptive_avg_pool2d_backward", gradient, x))


def test_max_pooling_backward_finds_the_maxima_and_leaves_ties_open(draw):
    x, geometry = draw.ordinary((2, 6, 7), F64), ((3, 2), (2, 1), (1, 0), (1, 2), True)
    result, indices = max_pool(2, x, *geometry, return_indices=True)
    gradient = draw.ordinary(result.shape, F64)
    given = ask(
        "max_pool2d_with_indices_backward", gradient, x, *geometry, array(indices.values, torch.int64)
    )
    assert_adjoint(x, result, gradient, given)
    assert np.array_equal(ask("max_pool2d_backward", gradient, x, *geometry).values, given.values)
    tied = ask("max_pool2d_backward", array([[[5]]], F32), array([[[1, 1, 0]]], F32), (1, 3))
    assert accepts(tied, [[[0, 5, 0]]])
    assert not accepts(tied, [[[0, 0, 5]]])


def test_col2im_is_the_transpose_of_im2col(draw):
    x, geometry = draw.ordinary((2, 3, 6, 7), F64), ((2, 3), (2, 1), (1, 2), (3, 2))
    result = ask("im2col", x, *geometry)
    columns = draw.ordinary(result.shape, F64)
    assert_adjoint(x, result, columns, ask("col2im", columns, (6, 7), *geometry))


@pytest.mark.parametrize("transposed", [False, True])
def test_convolution_is_linear_in_each_operand(draw, transposed):
    x, weight = (
        draw.ordinary((3, 4, 6, 8), F64),
        draw.ordinary((4, 3, 2, 3) if transposed else (6, 2, 2, 3), F64),
    )
    geometry = (2, 1), (1, 2), (1, 3), transposed, (1, 2) if transposed else (0,), 2
    result = ask("convolution", x, weight, None, *geometry)
    gradient = draw.ordinary(result.shape, F64)
    of_x, of_weight, of_bias = ask("convolution_backward", gradient, x, weight, [6], *geometry, [True] * 3)
    assert_adjoint(x, result, gradient, of_x)
    assert_adjoint(weight, result, gradient, of_weight)
    assert np.allclose(of_bias.values, gradient.data.sum(axis=(0, 2, 3)))


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("padding", range(3))
@pytest.mark.parametrize(("rank", "mode"), [(2, 0), (2, 1), (2, 2), (3, 0)])
def test_grid_sampling_backward_agrees_with_differences(draw, rank, mode, padding, aligned):
    x, style = draw.ordinary((2, 2, *(3, 4, 5)[-rank:]), F64), (mode, padding, aligned)
    grid = draw.ordinary((2, *(2, 3, 4)[-rank:], rank), F64, -2, 2)
    result = grid_sampler(x, grid, *style)
    gradient = draw.ordinary(result.shape, F64)
    of_x, of_grid = ask(f"grid_sampler_{rank}d_backward", gradient, x, grid, *style, [True, True])
    assert_adjoint(x, result, gradient, of_x)
    for dim, step in enumerate(1e-7 * np.eye(rank)):
        above, below = (
            grid_sampler(x, grid.with_values(grid.data + y), *style).values for y in (step, -step)
        )
        assert np.allclose(
            ((above - below) / 2e-7 * gradient.data).sum(1), of_grid.values[..., dim], atol=1e-5
        )


def test_atomic_sums_may_round_each_addition_but_lose_no_term():
    gradient, x = array([[256, 1, 1, 64]], torch.bfloat16), array([[0]], torch.bfloat16)
    expected = ask("replication_pad1d_backward", gradient, x, (3, 0))
    assert accepts(expected, [[320]])
    assert not accepts(expected, [[258]])


@pytest.mark.parametrize("op", KERNELS, ids=repr)
def test_results_that_are_a_quarter_off_are_refused_in_the_narrowest_dtype(op):
    dtype = torch.bfloat16 if torch.bfloat16 in op.info.dtypes else F32
    call = next(op.calls("typical", dtype))
    answer = oracle_of(op)(*call.args)
    for expected in leaves(getattr(answer, "template", answer)):
        if expected.dtype == dtype:
            assert accepts(expected, expected.values)
            assert not accepts(expected, 0.75 * expected.values)
