"""The oracles of softmax and embedding kernels, offsets, masked dropouts and fake quantization."""

from fractions import Fraction

import numpy as np
import pytest
import torch

from torchstone.accuracy.compare import compare
from torchstone.catalogue.picking import Pick
from torchstone.catalogue.spaces import declared_space
from torchstone.core import dtypes
from torchstone.core.arrays import array
from torchstone.operators import Draw, catalogue, load_oracles
from torchstone.operators.given_outputs import blank
from torchstone.operators.indexing import indexing_kernel_oracles, ragged_kernel_oracles
from torchstone.operators.private_kernels import FromSpace
from torchstone.operators.quantization import quantization_kernel_oracles as quantization
from torchstone.operators.random import dropout_kernel_oracles
from torchstone.operators.reductions import reduction_kernel_oracles

FLOAT, LONG = torch.float32, torch.int64
OPERATORS = [op for op in catalogue().values() if isinstance(op.family, FromSpace)]


def agrees(values, expected):
    values = values.detach().numpy() if isinstance(values, torch.Tensor) else values
    return not compare(array(values, expected.dtype), expected)


def ordinary(*shape, dtype=FLOAT, key=""):
    return Draw(key).ordinary(shape, dtype)


@pytest.mark.parametrize("op", OPERATORS, ids=repr)
def test_typical_calls_name_levels_that_their_space_has(op):
    load_oracles()
    for levels in op.family.points.values():
        pick = Pick(levels, np.inf)
        declared_space(op).build(op, op.dtypes("cuda")[-1], pick, Draw(""))
        assert levels.items() <= {factor: x.level for factor, x in pick.factors.items()}.items()


def test_no_kernel_has_a_dtype_that_its_public_operator_lacks_on_cuda():
    extra = {
        op: set(op.dtypes("cuda"))
        - {x for y in catalogue().values() if y.name in op.aten.of for x in y.dtypes("cuda")}
        for op in OPERATORS
        if op.aten.of
    }
    assert {op: found for op, found in extra.items() if found} == {}


@pytest.mark.parametrize("dtype", [FLOAT, torch.bfloat16])
def test_log_softmax_backward_is_the_derivative(dtype):
    grad, y = ordinary(3, 37, dtype=dtype), torch.tensor(ordinary(3, 37, key="x").data).log_softmax(1)
    output = array(y.numpy(), dtype)
    expected = reduction_kernel_oracles.log_softmax_backward(grad, output, 1, dtype)
    if dtype == FLOAT:
        x = y.clone().requires_grad_()
        assert agrees(torch.autograd.grad(x.log_softmax(1), x, torch.tensor(grad.data))[0], expected)
    assert agrees(grad.data - np.exp(output.data) * grad.data.sum(1, keepdims=True), expected)
    assert not agrees(grad.data - np.exp(output.data) * grad.data[:, :-1].sum(1, keepdims=True), expected)


def test_half_to_float_has_the_precision_of_float32():
    x, out = ordinary(3, 37, dtype=torch.float16), blank((3, 37), FLOAT)
    expected, true = (
        reduction_kernel_oracles.softmax(x, 1, True, out=out).updates[out],
        torch.tensor(x.data).softmax(1),
    )
    assert agrees(true, expected)
    assert not agrees(true.half(), expected)


@pytest.mark.parametrize("p", [1, 2, 3.0, 0.5, -1.5])
def test_sum_of_powers(p):
    x = ordinary(3, 37)
    expected = reduction_kernel_oracles.sum_of_powers(x, p, (1,), False)
    assert agrees([sum(abs(value) ** p for value in row) for row in x.data], expected)
    assert not agrees((np.abs(x.data[:, 1:]) ** p).sum(1), expected)


def test_embedding_backward_skips_padding_and_divides_by_frequency():
    grad, indices = ordinary(5, 3), array([2, 0, 2, 1, 2], LONG)
    expected = indexing_kernel_oracles.embedding_backward(grad, indices, 4, 1, True)
    rows = np.stack([grad.data[1], np.zeros(3), grad.data[::2].mean(0), np.zeros(3)])
    assert agrees(rows, expected)
    assert not agrees(rows * [[1], [1], [3], [1]], expected)
    assert not agrees(rows + np.outer([0, 1, 0, 0], grad.data[3]), expected)


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_bag_backward_is_the_derivative(mode):
    places, bags, grad = np.array([2, 0, 1, 2, 3]), [[2, 0], [], [2, 3]], ordinary(3, 4)
    table = torch.tensor(ordinary(5, 4, key="table").data, requires_grad=True)
    reduce = {"sum": torch.sum, "mean": torch.mean, "max": torch.amax}[mode]
    total = sum(
        reduce(table[bag], 0) @ torch.tensor(g) for bag, g in zip(bags, grad.data, strict=True) if bag
    )
    winners = [np.array(bag)[table[bag].argmax(0)] if bag else [-1] * 4 for bag in bags]
    saved = (array(x, LONG) for x in (places, [0, 0, 0, 2, 2], [2, 0, 2], winners))
    number = ["sum", "mean", "max"].index(mode)
    expected = indexing_kernel_oracles.bag_backward(grad, *saved, 5, False, number, None, 1)
    (true,) = torch.autograd.grad(total, table)
    assert agrees(true, expected)
    assert not agrees(true.roll(1, 1), expected)


def test_offsets():
    offsets, values = array([0, 2, 2, 3], LONG), array([[1], [2], [3]], FLOAT)
    assert agrees(offsets.data, ragged_kernel_oracles.compress(array([0, 0, 2], LONG), 3, out_int32=False))
    coordinates = ragged_kernel_oracles.expand(
        offsets, array([7, 8, 9], LONG), out_int32=True, transpose=True
    )
    assert agrees([[7, 8, 9], [0, 0, 2]], coordinates)
    assert agrees([[[1]], [[-7]], [[3]]], ragged_kernel_oracles.pad(values, [offsets], [1], -7.0))
    dense = array([[[1], [2]], [[0], [0]], [[3], [0]]], FLOAT)
    assert agrees(values.data, ragged_kernel_oracles.unpad(dense, [offsets], None))


def test_fused_dropout_keeps_a_share_of_p_and_says_which():
    x, noise = Draw("").magnitudes(4000, FLOAT, -3, 3), np.random.default_rng(0).random(4000)
    check = dropout_kernel_oracles.fused_dropout(x, 0.3).result.check

    def is_refused(kept, mask):
        return any(check(array(x.data * kept / 0.3, FLOAT), array(mask, torch.uint8)))

    assert not is_refused(noise < 0.3, noise < 0.3)
    assert is_refused(noise < 0.7, noise < 0.7)
    assert is_refused(noise < 0.3, noise >= 0.3)


def test_fused_dropout_has_the_results_of_its_meta_kernel():
    got = torch.ops.aten._fused_dropout(torch.empty(2, 3, dtype=torch.float16, device="meta"), 0.3)
    template = dropout_kernel_oracles.fused_dropout(ordinary(2, 3, dtype=torch.float16), 0.3).result.template
    assert [(x.shape, x.dtype) for x in got] == [(x.shape, x.dtype) for x in template]


@pytest.mark.parametrize("dtype", dtypes.FLOATS)
def test_fake_quantization_against_fractions(dtype):
    x = ordinary(99, dtype=dtype)
    levels = np.array([round(Fraction(value) / Fraction(0.3)) + 3 for value in x.data])
    values, mask = quantization.per_tensor(x, 0.3, 3, -8, 7)
    assert agrees((levels.clip(-8, 7) - 3) * 0.3, values)
    assert agrees((levels >= -8) & (levels <= 7), mask)
    assert not agrees((levels - 3) * 0.3, values)
    assert not agrees((levels > -8) & (levels < 7), mask)


def test_ties_go_to_the_even_level_unless_the_zero_point_is_odd():
    x = array([0.25, 0.75], FLOAT)
    assert agrees([0, 1], quantization.per_tensor(x, 0.5, 2, 0, 15)[0])
    assert not agrees([0.5, 1], quantization.per_tensor(x, 0.5, 2, 0, 15)[0])
    assert all(agrees(got, quantization.per_tensor(x, 0.5, 3, 0, 15)[0]) for got in ([0, 1], [0.5, 0.5]))


def test_learnable_backward_is_the_derivative_with_rounding_passed_through():
    operands = ordinary(3, 37), array([0.3, 0.2, 0.45], FLOAT), array([2, -3, 0], FLOAT)
    grad = ordinary(3, 37, key="grad")
    x, scale, zero = leaves = [torch.tensor(operand.data, requires_grad=True) for operand in operands]
    place = x / scale[:, None] + zero[:, None]
    levels = place + (place.round() - place).detach()
    clamped = torch.where((levels < -8.5) | (levels > 7.5), levels.detach().clamp(-8, 7), levels)
    true = torch.autograd.grad((clamped - zero[:, None]) * scale[:, None], leaves, torch.tensor(grad.data))
    by_x, *others = quantization.learnable_backward(grad, *operands, 0, -8, 7, 0.3)
    assert agrees(true[0], by_x)
    for values, expected in zip(true[1:], others, strict=True):
        assert agrees(0.3 * values, expected)
        assert not agrees(values, expected)


@pytest.mark.parametrize("symmetric", [False, True])
def test_observing(symmetric):
    on, x = array([1], LONG), array([-3, 0.3, 6], FLOAT)
    kept = *(array([value], FLOAT) for value in (-1, 2, 1)), array([0], torch.int32)
    answer = quantization.observing(x, on, on, *kept, 0.25, 0, 255, 0, False, symmetric)
    scale, zero = (3 / 127, 128) if symmetric else (4.5 / 255, 85)
    for operand, value in zip(kept, (-1.5, 3, scale, zero), strict=True):
        assert agrees([value], answer.updates[operand])
        assert not agrees(operand.data, answer.updates[operand])
    assert agrees((np.clip(np.rint(x.data / scale) + zero, 0, 255) - zero) * scale, answer.result[0])
