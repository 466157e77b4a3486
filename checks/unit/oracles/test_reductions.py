"""The oracles of reductions and scans against mpmath and plain loops, and their bounds against kernels."""

import itertools
import math
from functools import reduce

import mpmath
import numpy as np
import pytest
import torch

from torchstone.accuracy.compare import compare
from torchstone.catalogue.draw import Draw
from torchstone.catalogue.oracles import ORACLES
from torchstone.core.arrays import array
from torchstone.operators.reductions import (
    line_contents,
    masked_oracles,  # noqa: F401
    moment_oracles,
    order_oracles,
    segment_oracles,
    series_oracles,
    softmax_oracles,
    sum_oracles,
    vector_norm_oracles,
)

F16, F32, F64 = torch.float16, torch.float32, torch.float64


@pytest.fixture(autouse=True)
def _quiet_and_precise():
    with np.errstate(all="ignore"), mpmath.workdps(40):
        yield


def accepts(expected, values):
    return not compare(array(values, expected.dtype), expected)


def line(fill, length, dtype=F32):
    return array(fill(Draw("test"), (1, length), dtype)[0], dtype)


def total_exp(xs):
    return mpmath.fsum(map(mpmath.exp, xs))


def variance(xs):
    return mpmath.fsum(abs(x - mpmath.fsum(xs) / len(xs)) ** 2 for x in xs) / (len(xs) - 1)


def prefixes(xs):
    return [xs[: end + 1] for end in range(len(xs))]


def p_norm(xs, p):
    return mpmath.fsum(abs(x) ** p for x in xs) ** (1 / mpmath.mpf(p))


DEFINITIONS = {
    "sum": ({}, mpmath.fsum),
    "mean": ({}, lambda xs: mpmath.fsum(xs) / len(xs)),
    "nanmean": ({}, lambda xs: mpmath.fsum(xs) / len(xs)),
    "prod": ({}, mpmath.fprod),
    "var": ({}, variance),
    "std": ({}, lambda xs: mpmath.sqrt(variance(xs))),
    "linalg.vector_norm": ({"ord": -1.5}, lambda xs: p_norm(xs, -1.5)),
    "norm": ({"p": 3}, lambda xs: p_norm(xs, 3)),
    "logsumexp": ({}, lambda xs: mpmath.log(total_exp(xs))),
    "cumsum": ({}, lambda xs: [mpmath.fsum(part) for part in prefixes(xs)]),
    "cumprod": ({}, lambda xs: [mpmath.fprod(part) for part in prefixes(xs)]),
    "logcumsumexp": ({}, lambda xs: [mpmath.log(total_exp(part)) for part in prefixes(xs)]),
    "softmax": ({}, lambda xs: [mpmath.exp(x) / total_exp(xs) for x in xs]),
    "log_softmax": ({}, lambda xs: [x - mpmath.log(total_exp(xs)) for x in xs]),
    "nn.functional.normalize": ({}, lambda xs: [x / p_norm(xs, 2) for x in xs]),
    "trapezoid": ({"dx": 0.3}, lambda xs: mpmath.fsum(0.3 * (a + b) / 2 for a, b in itertools.pairwise(xs))),
    "diff": ({}, lambda xs: [b - a for a, b in itertools.pairwise(xs)]),
}


@pytest.mark.parametrize(
    ("name", "dtype"),
    [(name, F64) for name in DEFINITIONS]
    + [(name, torch.complex128) for name in DEFINITIONS if "softmax" not in name],
)
def test_true_values_lie_within_a_narrow_bound(name, dtype):
    keywords, define = DEFINITIONS[name]
    x = Draw(name).ordinary((11, 3), dtype)
    true = np.array([define([mpmath.mpmathify(v) for v in column]) for column in x.data.T], np.complex128).T
    expected = ORACLES[name](x, dim=0, **keywords)
    assert accepts(expected, true)
    assert not accepts(expected, true * (1 + 1e-11))


@pytest.mark.parametrize(
    ("stray", "dtype"),
    [(math.nan, torch.int64), (math.inf, torch.int32), (200.0, torch.int8), (-1.0, torch.uint8)],
)
@pytest.mark.parametrize(
    ("name", "defined"),
    [
        ("sum", [None, 9]),
        ("masked.sum", [None, 9]),
        ("prod", [None, 24]),
        ("cumsum", [[1, None, None], [2, 5, 9]]),
        ("masked.cumsum", [[1, None, None], [2, 5, 9]]),
        ("cumprod", [[1, None, None], [2, 6, 24]]),
    ],
)
def test_an_undefined_cast_leaves_open_only_the_results_that_it_reaches(name, defined, stray, dtype):
    expected = ORACLES[name](array([[1.5, stray, 2], [2.5, 3, 4]], F32), dim=1, dtype=dtype)
    assert np.where(expected.unspecified, None, expected.values).tolist() == defined


def test_several_dimensions_are_reduced_where_they_are_named():
    x = Draw("dims").integers((2, 3, 4), torch.int8, -128, 127)
    loop = [sum(int(x.data[i, j, k]) for i in range(2) for k in range(4)) for j in range(3)]
    expected = sum_oracles.sum_(x, (-1, 0), True)
    assert (expected.dtype, expected.shape) == (torch.int64, (1, 3, 1))
    assert expected.values.ravel().tolist() == loop


@pytest.mark.parametrize("dtype", [F16, torch.bfloat16, F32])
@pytest.mark.parametrize(
    ("name", "held"),
    [
        ("sum", line_contents.TERMS),
        ("mean", line_contents.TERMS),
        ("prod", line_contents.FACTORS),
        ("var", line_contents.SPREAD),
        ("norm", line_contents.SPREAD),
        ("logsumexp", line_contents.LOGITS),
        ("amax", line_contents.HIGHEST),
        ("median", line_contents.MIDDLE),
    ],
)
def test_a_lost_last_element_is_rejected(name, held, dtype):
    x = line(held.sensitive, 4097, dtype)
    expected = ORACLES[name](x, dim=None)
    assert accepts(expected, expected.values)
    assert not accepts(expected, ORACLES[name](x.with_values(x.data[:-1]), dim=None).values)


def test_a_sum_may_take_any_order_but_not_a_narrow_accumulator():
    x = Draw("sum").ordinary(3000, F16, 1, 4)
    single = x.data.astype(np.float32)
    for ordered in (single, np.sort(single), np.sort(single)[::-1]):
        assert accepts(sum_oracles.sum_(x), np.cumsum(ordered)[-1])
    assert not accepts(sum_oracles.sum_(x), np.cumsum(x.data.astype(np.float16))[-1])


def test_a_half_sum_may_not_overflow_on_the_way():
    expected = sum_oracles.sum_(array([32000] * 4 + [-32000] * 4, F16))
    assert accepts(expected, 0)
    assert not accepts(expected, math.inf)


def test_a_half_scan_may_round_each_step_but_not_stall_when_it_counts():
    x, ones = Draw("scan").ordinary(300, F16), array(np.ones(4099), F16)
    assert accepts(sum_oracles.cumsum(x, 0), np.cumsum(x.data.astype(np.float16)))
    assert not accepts(sum_oracles.cumsum(ones, 0), np.cumsum(ones.data.astype(np.float16)))


def test_a_variance_may_be_welfords_but_not_the_textbook_formula():
    x = Draw("var").ordinary(131, F32, 8191, 8193)
    single, mean, moment = x.data.astype(np.float32), np.float32(0), np.float32(0)
    for count, value in enumerate(single, 1):
        step = value - mean
        mean += step / np.float32(count)
        moment += step * (value - mean)
    spread, centre = ORACLES["var_mean"](x, correction=0)
    assert accepts(spread, moment / 131)
    assert accepts(centre, mean)
    assert not accepts(spread, (single * single).mean() - single.mean() ** 2)


def test_log_softmax_may_not_add_the_maximum_before_subtracting_it():
    x = array([-1e7, -1e7, -1e7 + 1], F32)
    single = x.data.astype(np.float32)
    logarithm = np.log(np.exp(single - single.max()).sum())
    assert accepts(softmax_oracles.log_softmax(x, 0), single - single.max() - logarithm)
    assert not accepts(softmax_oracles.log_softmax(x, 0), single - (single.max() + logarithm))


def test_an_element_of_minus_infinity_has_no_probability_at_all():
    expected = softmax_oracles.softmax(array([0, -math.inf], F32), 0)
    assert accepts(expected, [1, 0])
    assert not accepts(expected, [1, 1e-40])


def test_logcumsumexp_keeps_small_prefixes_before_a_large_element():
    data = [-math.inf, -2000.0, -2001.0, 3.0, 5000.0, 1.0]
    assert accepts(softmax_oracles.logcumsumexp(array(data, F64), 0), np.logaddexp.accumulate(data))


def test_a_half_norm_may_not_overflow_in_its_squares():
    expected = vector_norm_oracles.vector_norm(array([300, 400], F16))
    assert accepts(expected, 500)
    assert not accepts(expected, math.inf)


def test_renorm_leaves_short_slices_alone():
    expected = vector_norm_oracles.renorm(array([[3, 4], [0.3, 0.4]], F32), 2, 0, 1.0)
    assert accepts(expected, [[0.6, 0.8], [0.3, 0.4]])
    assert not accepts(expected, [[0.6, 0.8], [0.6, 0.8]])


def test_argmax_takes_the_first_of_a_tie_and_prefers_nan():
    assert ORACLES["argmax"](array([[1, 5, 5], [9, math.nan, 1]], F32), 1).values.tolist() == [1, 1]


@pytest.mark.parametrize(
    ("name", "values", "indices", "valid"),
    [
        ("median", 2, 0, True),
        ("median", 2, 3, True),
        ("median", 2, 1, False),
        ("mode", 2, 3, True),
        ("mode", 7, 1, True),
        ("mode", 1, 2, False),
        ("cummax", [2, 7, 7, 7, 7], [0, 1, 1, 1, 1], True),
        ("cummax", [2, 7, 7, 7, 7], [0, 1, 1, 1, 4], True),
        ("cummax", [2, 7, 7, 7, 7], [0, 4, 1, 1, 4], False),
    ],
)
def test_a_tie_may_go_to_any_index_that_holds_the_value(name, values, indices, valid):
    answer = ORACLES[name](array([2, 7, 1, 2, 7], F32), 0)
    assert valid == (not any(answer.check(array(values, F32), array(indices, torch.int64))))


def test_order_statistics_agree_with_sorting():
    x = line(line_contents.distinct, 10, F64)
    ordered = sorted(x.data)
    assert [order_oracles.kthvalue(x, k)[0].values for k in range(1, 11)] == ordered
    assert ORACLES["median"](x).values == ordered[4]
    for how in ("linear", "lower", "higher", "nearest", "midpoint"):
        assert accepts(ORACLES["quantile"](x, 0.3, interpolation=how), np.quantile(x.data, 0.3, method=how))


def test_covariance_and_correlation_agree_with_numpy():
    draw = Draw("cov")
    x, counts, weights = (
        draw.ordinary((3, 7), F64),
        draw.integers(7, torch.int64, 1, 4),
        draw.ordinary(7, F64, 1, 2),
    )
    expected = moment_oracles.cov(x, correction=2, fweights=counts, aweights=weights)
    assert accepts(expected, np.cov(x.data, ddof=2, fweights=counts.data, aweights=weights.data))
    assert not accepts(expected, np.cov(x.data, ddof=2, fweights=counts.data))
    assert accepts(moment_oracles.corrcoef(x), np.corrcoef(x.data))


def test_a_second_order_gradient_is_exact_for_a_parabola():
    places = np.array([0, 1, 1.5, 4, 4.25])
    (expected,) = series_oracles.gradient(array(places**2, F64), spacing=[array(places, F64)], edge_order=2)
    assert accepts(expected, 2 * places)


@pytest.mark.parametrize(("name", "combine"), [("sum", np.add), ("prod", np.multiply), ("max", max)])
def test_segments_agree_with_a_loop(name, combine):
    x, ends = Draw("segments").ordinary(9, F64), [0, 4, 4, 9]
    loop = [reduce(combine, x.data[start:end], 0.5) for start, end in itertools.pairwise(ends)]
    assert accepts(
        segment_oracles.segment_reduce(x, name, offsets=array(ends, torch.int64), initial=0.5), loop
    )
    assert accepts(
        segment_oracles.segment_reduce(x, name, lengths=array(np.diff(ends), torch.int64), initial=0.5), loop
    )


def test_the_correctly_rounded_logsumexp_passes_where_the_oracle_rounds_the_other_way():
    rows = np.random.default_rng(0).uniform(-3, 3, (1000, 5)) - 110
    true = [float(mpmath.log(mpmath.fsum(map(mpmath.exp, row)))) for row in rows]
    expected = softmax_oracles.logsumexp(array(rows, F64), 1)
    assert (expected.values != true).any()
    assert accepts(expected, true)
    assert not accepts(expected, expected.values + 2 * np.spacing(expected.values))


def test_the_index_of_a_mode_is_open_only_in_a_line_with_nan():
    expected = order_oracles.mode(array([[1, math.nan, 2], [1, 2, 2]], F32))
    values = array([math.nan, 2], F32)

    def passes(*indices):
        return not any(expected.check(values, array(indices, torch.int64)))

    assert [passes(0, 1), passes(0, 0), passes(3, 1)] == [True, False, False]
