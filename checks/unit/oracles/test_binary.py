"""The oracles of binary and ternary operators, against exact arithmetic and plausible wrong kernels."""

import itertools
import math
import operator
from fractions import Fraction

import mpmath
import numpy as np
import pytest
import torch

from torchstone.accuracy.compare import compare
from torchstone.catalogue.draw import Draw
from torchstone.catalogue.oracles import ORACLES
from torchstone.core import dtypes, numerics
from torchstone.core.arrays import array
from torchstone.operators.binary import (
    arithmetic_oracles,
    comparison_oracles,
    function_oracles,
    integer_oracles,
    power_oracles,
    selection_oracles,
)
from torchstone.operators.families import load_oracles

HALF, SINGLE, DOUBLE = torch.float16, torch.float32, torch.float64


def accepts(expected, values):
    return not compare(array(values, expected.dtype), expected)


def pair(dtype, low=-4, high=4):
    draw = Draw("binary")
    return draw.ordinary(200, dtype, low, high), draw.ordinary(200, dtype)


def truncated(a, b):
    return int(Fraction(a, b))


REAL = [
    (arithmetic_oracles.add, operator.add),
    (arithmetic_oracles.sub, operator.sub),
    (arithmetic_oracles.rsub, lambda a, b: b - a),
    (arithmetic_oracles.mul, operator.mul),
    (arithmetic_oracles.true_divide, operator.truediv),
    (arithmetic_oracles.reversed_divide, lambda a, b: b / a),
    (arithmetic_oracles.floor_divide, lambda a, b: mpmath.floor(a / b)),
    (arithmetic_oracles.trunc_divide, lambda a, b: int(a / b)),
    (arithmetic_oracles.fmod, lambda a, b: a - b * int(a / b)),
    (arithmetic_oracles.remainder, lambda a, b: a - b * mpmath.floor(a / b)),
    (power_oracles.power, operator.pow),
    (power_oracles.ldexp, lambda a, b: a * 2**b),
    (ORACLES["atan2"], mpmath.atan2),
    (ORACLES["hypot"], mpmath.hypot),
    (lambda a, b: function_oracles.xlogy(b, a), lambda a, b: b * mpmath.log(a)),
    (function_oracles.logaddexp, lambda a, b: mpmath.log(mpmath.exp(a) + mpmath.exp(b))),
    (ORACLES["logaddexp2"], lambda a, b: mpmath.log(2**a + 2**b, 2)),
    (lambda a, b: arithmetic_oracles.addcmul(a, b, b, value=0.3), lambda a, b: a + 0.3 * b * b),
    (lambda a, b: arithmetic_oracles.addcdiv(a, b, a, value=0.3), lambda a, b: a + 0.3 * b / a),
    (lambda a, b: arithmetic_oracles.lerp(a, b, 0.7), lambda a, b: a + 0.7 * (b - a)),
]


@pytest.mark.parametrize("dtype", dtypes.FLOATS, ids=str)
@pytest.mark.parametrize(("oracle", "formula"), REAL)
def test_true_values_pass_and_forty_ulp_more_do_not(oracle, formula, dtype):
    x, y = pair(dtype, 0.25, 4)
    with mpmath.workprec(200):
        true = np.array([float(formula(*map(mpmath.mpf, ab))) for ab in zip(x.data, y.data, strict=True)])
    expected = oracle(x, y).with_signed_zeros(False)
    assert accepts(expected, true)
    assert not accepts(expected, true + 40 * dtypes.ulp(true, dtype))


@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128], ids=str)
@pytest.mark.parametrize(("oracle", "formula"), [REAL[n] for n in (0, 3, 4, 10, 15)])
def test_complex(oracle, formula, dtype):
    x, y = pair(dtype)
    with mpmath.workprec(200):
        true = np.array([complex(formula(*map(mpmath.mpc, ab))) for ab in zip(x.data, y.data, strict=True)])
    assert accepts(oracle(x, y), true)
    assert not accepts(oracle(x, y), true * (1 + 100 * dtypes.format_of(dtype).eps))


@pytest.mark.parametrize("dtype", [torch.int8, torch.int64], ids=str)
@pytest.mark.parametrize(
    ("oracle", "formula"),
    [
        (arithmetic_oracles.mul, operator.mul),
        (arithmetic_oracles.floor_divide, operator.floordiv),
        (arithmetic_oracles.trunc_divide, truncated),
        (arithmetic_oracles.remainder, operator.mod),
        (arithmetic_oracles.fmod, lambda a, b: a - b * truncated(a, b)),
        (integer_oracles.gcd, math.gcd),
        (integer_oracles.lcm, math.lcm),
        (power_oracles.power, lambda a, b: pow(a, b, 2**64) if b >= 0 or abs(a) == 1 else 0),
    ],
)
def test_integers(oracle, formula, dtype):
    least, most = dtypes.range_of(dtype)
    pairs = list(itertools.product([least, least + 1, -7, -1, 0, 1, 24, most], [-24, -3, 1, 2, 24, most]))
    true = np.array([formula(a, b) % 2**64 for a, b in pairs], np.uint64)
    expected = oracle(*(array(column, dtype) for column in zip(*pairs, strict=True)))
    assert accepts(expected, true)
    assert not accepts(expected, true + np.uint64(1))


def test_gcd_of_the_least_integer_is_positive():
    expected = integer_oracles.gcd(array([-32768], torch.int16), array([24], torch.int16))
    assert accepts(expected, [8])
    assert not accepts(expected, [-8])


def test_a_divisor_is_not_rounded_to_sixteen_bits():
    expected = arithmetic_oracles.true_divide(array([3388], HALF), 524288.0)
    assert accepts(expected, [3388 / 524288])
    assert not accepts(expected, [0])


def test_a_summand_may_be_rounded_or_kept():
    expected = arithmetic_oracles.add(array([-2048], HALF), 2049)
    assert [accepts(expected, [value]) for value in (0, 1, 2)] == [True, True, False]


@pytest.mark.parametrize(
    ("name", "others", "rounded", "kept", "wrong"),
    [
        ("add", [1.0], 2**24, 2**24 + 2, 2**24 + 4),
        ("mul", [3.0], 3 * 2**24, 3 * 2**24 + 4, 3 * 2**24 - 4),
        ("fmod", [4.0], 0, 1, 2),
        ("remainder", [-4.0], 0, -3, 1),
        ("sin", [], mpmath.sin(2**24), mpmath.sin(2**24 + 1), mpmath.sin(2**24 + 2)),
    ],
)
def test_an_integer_tensor_may_be_rounded_to_float32_or_kept(name, others, rounded, kept, wrong):
    load_oracles()
    expected = ORACLES[name](array([2**24 + 1] * 2, torch.int32), *others)
    assert [accepts(expected, [float(x)] * 2) for x in (rounded, kept, wrong)] == [True, True, False]


def test_a_comparison_is_made_in_the_common_dtype():
    expected = ORACLES["eq"](array([2**24 + 1] * 2, torch.int32), float(2**24))
    assert [accepts(expected, [x] * 2) for x in (True, False)] == [True, False]


@pytest.mark.parametrize("flushes", [False, True])
def test_the_power_in_ldexp_may_be_flushed_where_that_is_declared(flushes):
    token = numerics.declared.set(numerics.Numerics(flush_to_zero=flushes))
    try:
        expected = power_oracles.ldexp(array([31], SINGLE), array([-127], torch.int64))
        assert accepts(expected, [31 * 2.0**-127])
        assert accepts(expected, [0]) == flushes
    finally:
        numerics.declared.reset(token)


def test_floor_division_is_not_the_floor_of_the_rounded_quotient():
    assert not accepts(arithmetic_oracles.floor_divide(array([1], DOUBLE), 0.1), [10])


def test_a_number_is_compared_in_the_dtype_of_the_tensor():
    assert not accepts(comparison_oracles.compared(np.equal, array([0.1, 0.1], SINGLE), 0.1), [False, False])


def test_a_number_out_of_range_wraps_or_keeps_its_value():
    less = comparison_oracles.compared(np.less, array([50, 40], torch.int8), 300)
    assert [accepts(less, got) for got in ([0, 1], [1, 1], [0, 0])] == [True, True, False]
    clamped = selection_oracles.clamp(array([9, 9], torch.uint8), min=-5)
    assert [accepts(clamped, [got] * 2) for got in (251, 9, 0)] == [True, True, False]


def test_clamp_keeps_nan():
    assert not accepts(selection_oracles.clamp(array([math.nan], SINGLE), 0.0, 1.0), [0])


def test_addcmul_does_not_round_its_product_to_sixteen_bits():
    x, y = pair(HALF)
    assert not accepts(arithmetic_oracles.addcmul(x, y, y), x.data + dtypes.convert(y.data**2, HALF))


@pytest.mark.parametrize("dtype", [HALF, SINGLE, DOUBLE], ids=str)
def test_nextafter(dtype):
    form = dtypes.format_of(dtype)
    values = [0.0, -0.0, form.subnormal, -1.0, 1.0, form.max, math.inf, -math.inf, math.nan]
    x, y = (
        np.array(column, dtypes.name_of(dtype))
        for column in zip(*itertools.product(values, values), strict=True)
    )
    with np.errstate(all="ignore"):
        expected = function_oracles.nextafter(array(x, dtype), array(y, dtype))
        assert accepts(expected.with_signed_zeros(x != y), np.nextafter(x, y))


def test_isclose_includes_the_edge_and_scales_by_the_second_operand():
    expected = comparison_oracles.isclose(
        array([4, 2, 5], SINGLE), array([2, 6, 2], SINGLE), rtol=0.5, atol=1.0
    )
    assert expected.values.tolist() == [True, True, False]
    assert not np.any(expected.unspecified)


def test_out_receives_a_result_that_has_already_wrapped():
    from_registry = ORACLES["add"](array([100], torch.int8), 100, out=array([0], torch.int16))
    assert accepts(from_registry.result, [-56])


def test_divisions_and_shifts_may_wrap_a_number():
    x = array([100, -100], torch.int8)
    quotient = arithmetic_oracles.floor_divide(x, 256 + 7)
    assert accepts(quotient, [14, -15])
    assert accepts(quotient, [0, -1])
    assert not accepts(quotient, [14, -14])
    shifted = integer_oracles.right_shift(256 + 101, array([1, 2], torch.int8))
    assert accepts(shifted, [50, 25])
    assert not accepts(shifted, [63, 31])  # as if it saturated


def test_a_float16_reciprocal_is_rounded_again_into_bfloat16():
    y = Draw("binary").ordinary(1000, torch.bfloat16)
    expected = arithmetic_oracles.reversed_divide(array(2.25, HALF), y)
    reciprocal = dtypes.convert(dtypes.convert(1 / 2.25, HALF), torch.bfloat16)
    assert accepts(expected, reciprocal * y.data)
    assert not accepts(expected, 1.02 * y.data / 2.25)
