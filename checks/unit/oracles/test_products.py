"""The oracles of products agree with exact arithmetic, admit legal kernels and reject faulty ones."""

import itertools
from fractions import Fraction

import numpy as np
import pytest
import torch

from torchstone.accuracy.compare import compare
from torchstone.catalogue.draw import Draw
from torchstone.core import dtypes, numerics
from torchstone.core.arrays import array
from torchstone.operators.products import product_operands, product_oracles, scaled_mm_oracles

FLOATS = pytest.mark.parametrize("dtype", dtypes.FLOATS, ids=dtypes.name_of)


def accepts(expected, values):
    with np.errstate(all="ignore"):
        return not compare(array(values, expected.dtype), expected)


def factors(dtype, k=37, low=-2):
    draw = Draw("products")
    return draw.ordinary((4, k), dtype, low, 2), draw.ordinary((k, 3), dtype, low, 2)


def accumulated(a, b, accumulator, order):
    total = np.zeros((a.shape[0], b.shape[1]))
    for k in order:
        total = dtypes.convert(total + dtypes.convert(np.outer(a[:, k], b[k]), accumulator), accumulator)
    return total


@FLOATS
def test_the_exact_product_and_any_order_agree(dtype):
    a, b = factors(dtype)
    expected, wide = product_oracles.matmul(a, b), dtypes.compute_type(dtype)
    rational = np.vectorize(Fraction)
    assert accepts(expected, (rational(a.data) @ rational(b.data)).astype(float))
    for order in (range(37), range(36, -1, -1), np.random.default_rng(0).permutation(37)):
        assert accepts(expected, accumulated(a.data, b.data, wide, order))
    assert not accepts(expected, accumulated(a.data, b.data, wide, range(36)))


@pytest.mark.parametrize("dtype", dtypes.HALVES, ids=dtypes.name_of)
def test_a_narrow_accumulator_is_rejected(dtype):
    a, b = factors(dtype, 1031, low=1)
    narrow = accumulated(a.data, b.data, dtype, range(1031))
    assert not accepts(product_oracles.matmul(a, b), narrow)
    assert not accepts(product_oracles.addmm(array(0, dtype), a, b), narrow)


def test_tf32_passes_only_when_declared():
    a, b = factors(torch.float32)
    rounded = dtypes.convert(a.data, torch.float16) @ dtypes.convert(b.data, torch.float16)
    assert not accepts(product_oracles.matmul(a, b), rounded)
    token = numerics.declared.set(numerics.Numerics(tf32=True))
    try:
        assert accepts(product_oracles.matmul(a, b), rounded)
    finally:
        numerics.declared.reset(token)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16, torch.int64], ids=dtypes.name_of)
def test_integers_wrap(dtype):
    draw = Draw("wrapping")
    c, a, b = (draw.any_integers(shape, dtype) for shape in ((2, 2), (2, 9), (9, 2)))
    least, most = dtypes.range_of(dtype)
    whole = 3 * a.data.astype(object) @ b.data.astype(object) + 2 * c.data.astype(object)
    found = product_oracles.addmm(c, a, b, alpha=3, beta=2).values
    assert found.tolist() == ((whole - least) % (most - least + 1) + least).tolist()


def test_a_beta_of_zero_ignores_nan():
    a, b = factors(torch.float32)
    expected = product_oracles.addmm(array(np.nan, torch.float32), a, b, beta=0)
    assert accepts(expected, a.data @ b.data)
    assert not accepts(expected, np.full((4, 3), np.nan))


@pytest.mark.parametrize("dtype", dtypes.HALVES, ids=dtypes.name_of)
def test_composites_may_round_each_step(dtype):
    draw = Draw("composites")
    c, a, b = (draw.ordinary(shape, dtype) for shape in ((4, 4), (5, 4, 4), (5, 4, 4)))

    def stored(x):
        return dtypes.convert(x, dtype)

    running = stored(c.data * stored(0.3))
    for term in a.data @ b.data:
        running = stored(running + term)
    assert accepts(product_oracles.addbmm(c, a, b, beta=0.3), running)
    assert not accepts(product_oracles.addbmm(c, a, b, beta=0.3), running - term)
    assert accepts(product_oracles.vecdot(a, b), stored(a.data * b.data).sum(-1))
    assert accepts(product_oracles.multi_dot([c, c, c]), stored(c.data @ c.data) @ c.data)


def test_contractions_agree_with_loops():
    draw = Draw("loops")
    x, y, w = (draw.integers(shape, torch.complex64) for shape in ((2, 3), (2, 3), (4, 3, 3)))
    bilinear, cross, kron = np.zeros((2, 4), complex), np.zeros((2, 3), complex), np.zeros((4, 9), complex)
    for r, o, i, j in itertools.product(range(2), range(4), range(3), range(3)):
        bilinear[r, o] += x.data[r, i] * w.data[o, i, j] * y.data[r, j]
        kron[2 * r + o % 2, 3 * i + j] = x.data[r, i] * y.data[o % 2, j]
        if o < 3:
            cross[r, o] += (o - i) * (i - j) * (j - o) / 2 * x.data[r, i] * y.data[r, j]
    assert accepts(product_oracles.bilinear(x, y, w), bilinear)
    assert accepts(product_oracles.einsum([x, w, y], "...i,oij,...j"), bilinear)
    assert accepts(product_oracles.cross(x, y), cross)
    assert accepts(product_oracles.kron(x, y), kron)
    assert not accepts(product_oracles.vecdot(x, y), (x.data * y.data).sum(-1))


def test_a_scaled_product_needs_both_scales():
    a, b = factors(torch.float8_e4m3fn, 16)
    expected = scaled_mm_oracles.scaled_mm(
        a, b, array([2], torch.float32), array([0.75], torch.float32), out_dtype=torch.float32
    )
    assert accepts(expected, 1.5 * a.data @ b.data)
    assert not accepts(expected, 2 * a.data @ b.data)


@pytest.mark.parametrize("out_dtype", [None, torch.float8_e4m3fn, torch.bfloat16], ids=str)
def test_only_an_8_bit_result_takes_its_scale_and_in_either_direction(out_dtype):
    a, b = factors(torch.float8_e4m3fn, 16)
    one, three = array([1], torch.float32), array([3], torch.float32)
    expected = scaled_mm_oracles.scaled_mm(a, b, one, one, None, three, out_dtype)
    product, is_scaled = a.data @ b.data, out_dtype != torch.bfloat16
    assert accepts(expected, 3 * product) == accepts(expected, product / 3) == is_scaled
    assert accepts(expected, product) != is_scaled


@FLOATS
@pytest.mark.parametrize("k", [257, 4097, 32832])
def test_the_spaces_long_sums_show_a_lost_term_or_addend(dtype, k):
    draw = Draw("long")
    a, b = product_operands.factors(draw, dtype, k, [(16, k), (k, 16)])
    c = product_operands.addend(draw, dtype, k, (16,))
    expected, product = product_oracles.addmm(c, a, b, alpha=3, beta=2), a.data @ b.data
    assert accepts(expected, 3 * product + 2 * c.data)
    assert not accepts(expected, 3 * product)
    assert not accepts(product_oracles.matmul(a, b), a.data[:, :-1] @ b.data[:-1])


@pytest.mark.parametrize(
    ("dtype", "narrower"),
    [(torch.float64, torch.float32), (torch.float32, torch.float16), (torch.float16, torch.bfloat16)],
)
def test_the_spaces_long_sums_show_narrower_factors(dtype, narrower):
    a, b = product_operands.factors(Draw("long"), dtype, 1000, [(16, 1000), (1000, 16)])
    assert not accepts(product_oracles.matmul(a, b), dtypes.convert(a.data, narrower) @ b.data)


@pytest.mark.parametrize("dtype", dtypes.HALVES, ids=dtypes.name_of)
def test_the_spaces_positive_sums_show_a_narrow_accumulator(dtype):
    a, b = product_operands.factors(Draw("long"), dtype, 4097, [(2, 4097), (4097, 2)], positive=True)
    assert not accepts(product_oracles.matmul(a, b), accumulated(a.data, b.data, dtype, range(4097)))


def test_an_integer_addend_is_promoted_before_it_is_scaled():
    c, x, y = array([[200]], torch.uint8), array([1], torch.uint8), array([0.5], torch.float32)
    assert accepts(product_oracles.addr(c, x, y, beta=-2), [[-399.5]])
    assert accepts(product_oracles.addr(c, x, y, beta=2), [[400.5]])
