import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from torchstone.accuracy.bounds import quantum, summed
from torchstone.accuracy.compare import compare
from torchstone.accuracy.expected import exact, within, within_ulp
from torchstone.core import dtypes
from torchstone.core.arrays import array

F32, NAN, INF = torch.float32, math.nan, math.inf
floats = st.sampled_from(dtypes.FLOATS)


def symptoms(got, expected):
    return {str(mismatch.symptom) for mismatch in compare(array(got, expected.dtype), expected)}


@given(floats, st.lists(st.floats(), min_size=1, max_size=20))
def test_a_correctly_rounded_result_is_within_half_an_ulp(dtype, values):
    with np.errstate(all="ignore"):
        assert not symptoms(values, within_ulp(np.array(values), dtype, 0.5, ""))
        assert not symptoms(values, exact(values, dtype))


@given(floats, st.floats(1, 1.5), st.integers(-10, 10), st.integers(1, 8), st.integers(0, 30))
def test_the_budget_ends_where_it_says(dtype, fraction, exponent, ulps, place):
    want = dtypes.convert(np.full(31, math.ldexp(fraction, exponent)), dtype)
    expected, step = within_ulp(want, dtype, ulps, ""), dtypes.ulp(want, dtype) * (np.arange(31) == place)
    assert not symptoms(want + ulps * step, expected)
    assert symptoms(want + (ulps + 1) * step, expected) == {"value"}


@pytest.mark.parametrize(
    ("got", "want", "found"),
    [
        ([NAN, 2], [NAN, 3], {"value"}),
        ([NAN, 2, INF, 1], [1, 3, 1, NAN], {"nan", "value", "inf", "finite"}),
        ([-INF], [INF], {"inf"}),
        ([3.4e38], [INF], {"finite"}),
        ([INF], [1e39], set()),
        ([-INF], [1e39], {"inf"}),
        ([INF], [3.3e38], {"inf"}),
        ([0], [1e-40], {"value"}),
        ([-0.0], [0.0], set()),
    ],
)
def test_finite_and_other_elements_are_judged_apart(got, want, found):
    assert symptoms(got, within_ulp(np.array(want, float), F32, 2, "")) == found


@pytest.mark.parametrize("error", [INF, NAN])
def test_a_broken_bound_does_not_admit_a_finite_result_for_an_infinite_one(error):
    assert symptoms([1.0], within(np.array([INF]), F32, error, "")) == {"finite"}


def test_exact_results_keep_signs_of_zero_and_every_integer_bit():
    assert symptoms([-0.0], exact([0.0], F32)) == {"zero-sign"}
    assert symptoms([2**62 + 1], exact([2**62], torch.int64)) == {"value"}
    assert symptoms([complex(NAN, 1)], exact([complex(NAN, 2)], torch.complex64)) == {"nan"}


def test_complex_results_are_judged_by_the_modulus():
    expected = within_ulp(np.array([1 + 1e-9j, complex(INF, 1), 0]), torch.complex64, 2, "")
    assert not symptoms([1, complex(NAN, NAN), 0], expected)
    assert symptoms([1 + 1e-5j, 1, NAN], expected) == {"value", "finite", "nan"}


def test_dtype_and_shape_come_before_values():
    assert [m.symptom for m in compare(array([1], torch.float64), exact([2], F32))] == ["dtype"]
    assert symptoms([[1]], exact([1], F32)) == {"shape"}


def test_what_is_left_open_hides_nothing_else():
    expected = exact([1, 2, 3], F32).unspecified_where([True, False, False]).or_else(exact([1, 5, 3], F32))
    assert not symptoms([NAN, 5, 3], expected)
    assert symptoms([NAN, 5, 4], expected) == {"value"}


@given(st.integers(0, 2**32), st.integers(1, 3000), st.sampled_from([torch.float16, torch.bfloat16, F32]))
def test_the_bound_of_a_sum_admits_any_order(seed, count, dtype):
    rng = np.random.default_rng(seed)
    terms = dtypes.convert(rng.normal(rng.choice([0, 3]), 1, count), dtype)
    expected = summed(math.fsum(terms), np.abs(terms).sum(), count, dtype, step=quantum(terms))
    for order in (terms, np.sort(terms), rng.permutation(terms)):
        assert not symptoms(np.cumsum(order, dtype=np.float32)[-1], expected)
        assert not symptoms(order.astype(np.float32).sum(), expected)


def test_the_bound_of_a_sum_rejects_a_narrow_accumulator_and_a_lost_term():
    ones = np.ones(4099)
    stuck = np.cumsum(ones, dtype=np.float16)[-1]
    assert symptoms(stuck, summed(4099.0, 4099.0, 4099, torch.float16)) == {"value"}
    assert symptoms(65536, summed(65537.0, 65537.0, 65537, F32, step=quantum(ones))) == {"value"}


def test_a_rounded_subnormal_double_is_within_its_bound():
    true = np.longdouble(5e-324) * 1.25
    assert not symptoms([5e-324], within(np.array([true]), torch.float64, 0.0, ""))
