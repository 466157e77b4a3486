"""The indexing oracles against plain loops."""

import math
from fractions import Fraction

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from torchstone.accuracy.compare import compare
from torchstone.catalogue.draw import Draw
from torchstone.core import dtypes
from torchstone.core.arrays import array
from torchstone.operators import Call, catalogue
from torchstone.operators.indexing import (
    crowded_gradients,
    embedding_oracles,
    gather_oracles,
    histogram_oracles,
    scatter_oracles,
    sorting_calls,
    sorting_oracles,
)

F32, I64 = torch.float32, torch.int64
seeds = st.integers(0, 10**6).map(lambda seed: Draw(str(seed)))
awkward = st.sampled_from([-1.0, -0.0, 0.0, 2.0, math.inf, math.nan, -math.nan])


def passes(values, expected):
    return not compare(array(values, expected.dtype), expected)


@given(seeds, st.integers(0, 2))
def test_gather_follows_its_definition(draw, dim):
    x, index = draw.ordinary((3, 4, 5), F32), draw.indices((2, 3, 4), 3)
    found = gather_oracles.gather(x, dim, index).values
    for place in np.ndindex(index.shape):
        assert found[place] == x.data[(*place[:dim], index.data[place], *place[dim + 1 :])]


@given(seeds, st.sampled_from(["sum", "mean", "prod", "amax", "amin"]), st.booleans())
def test_scatter_reduce_agrees_with_exact_arithmetic(draw, how, include_self):
    x, index, source = draw.ordinary(6, F32), draw.indices(9, 6), draw.ordinary(9, F32)
    found = scatter_oracles.scatter_reduce(x, 0, index, source, how, include_self=include_self).values
    folds = {"sum": sum, "mean": lambda v: sum(v) / len(v), "prod": math.prod, "amax": max, "amin": min}
    for place in range(6):
        terms = [Fraction(value) for value in source.data[index.data == place]]
        terms += [Fraction(x.data[place])] * (include_self or not terms)
        assert found[place] == pytest.approx(float(folds[how](terms)), rel=1e-13, abs=1e-14)


@given(seeds, st.sampled_from([torch.float16, F32]))
def test_atomic_sums_pass_in_any_order_but_not_without_a_term(draw, dtype):
    x, index = draw.ordinary(2, dtype), draw.indices(12, 2)
    source = draw.ordinary(12, dtype, 3, 4)
    expected, total = scatter_oracles.index_add(x, 0, index, source), x.data.copy()
    for term in draw.permutation(12).data:
        total[index.data[term]] = dtypes.convert(total[index.data[term]] + source.data[term], dtype)
    assert passes(total, expected)
    total[index.data[0]] -= source.data[0]
    assert not passes(total, expected)


def test_any_of_the_values_written_to_one_place_may_remain():
    answer = scatter_oracles.index_copy(array([0, 0], F32), 0, array([1, 1], I64), array([5, 6], F32))
    assert [any(answer.check(array([0, left], F32))) for left in (5, 6, 0, 11)] == [False, False, True, True]


@given(st.lists(awkward, min_size=1), st.booleans())
def test_a_stable_sort_agrees_with_pythons(values, descending):
    keys = [(value != value, value if value == value else 0) for value in values]
    _, indices = sorting_oracles.sort(array(values, F32), descending=descending, stable=True)
    assert indices.values.tolist() == sorted(range(len(values)), key=keys.__getitem__, reverse=descending)


def test_an_unstable_sort_may_order_ties_freely_and_nothing_else():
    answer = sorting_oracles.argsort(array([7, 7, 1], F32))
    orders = ([2, 0, 1], [2, 1, 0], [2, 0, 0], [0, 1, 2], [2, 0, 3])
    assert [any(answer.check(array(order, I64))) for order in orders] == [False, False, True, True, True]


@given(st.lists(st.integers(0, 4), max_size=12))
def test_unique_agrees_with_sets(values):
    found, inverse, counts = sorting_oracles.unique(
        array(values, I64), return_inverse=True, return_counts=True
    )
    assert found.values.tolist() == sorted(set(values))
    assert found.values[inverse.values].tolist() == values
    assert counts.values.tolist() == [values.count(value) for value in sorted(set(values))]


def test_only_an_element_near_an_inexact_edge_may_change_bins():
    near = histogram_oracles.histc(array([1 / 3, 0.9], F32), 3, 0, 1)
    assert [passes(counts, near) for counts in ([1, 0, 1], [0, 1, 1], [0, 1, 0])] == [True, True, False]
    on = histogram_oracles.histc(array([2, 4], F32), 2, 0, 4)
    assert [passes(counts, on) for counts in ([0, 2], [1, 1])] == [True, False]


def test_a_bag_skips_padding_and_scales_its_gradient_by_each_rows_own_count():
    weight, indices = array([[1], [10], [100]], F32), array([[0, 0, 0, 0, 2, 1]], I64)
    assert embedding_oracles.embedding_bag(weight, indices, padding_idx=1).result.values.tolist() == [
        [104 / 5]
    ]
    options = {"mode": "sum", "scale_grad_by_freq": True, "padding_idx": 1}
    gradient = embedding_oracles.embedding_bag_gradient([np.ones((1, 1))], weight, indices, **options)[weight]
    assert gradient.tolist() == [[1], [0], [1]]


def bound_call(name, *args, **kwargs):
    return catalogue()[name].bind(Call("", *args, **kwargs))


def test_the_gradient_of_a_bags_factors_uses_the_rows_that_max_norm_left():
    weight, factors = array([[3, 4]], F32), array([[2]], F32)
    gradients = embedding_oracles.embedding_bag_gradient(
        [np.ones((1, 2))], weight, array([[0]], I64), mode="sum", per_sample_weights=factors, max_norm=1.0
    )
    assert gradients[factors].item() == pytest.approx(0.6 + 0.8)


@pytest.mark.parametrize(("count", "may_overflow"), [(6, False), (7, True)])
def test_a_bags_mean_may_overflow_only_where_its_sum_does(count, may_overflow):
    weight, indices = array([[10_000]], torch.float16), array([[0] * count], I64)
    expected = embedding_oracles.embedding_bag(weight, indices, mode="mean").result
    assert passes([[math.inf]], expected) == may_overflow
    assert passes([[10_000]], expected)
    assert not passes([[9000]], expected)


@pytest.mark.parametrize(("count", "is_open"), [(255, False), (256, True)])
def test_a_mean_by_index_is_open_only_once_its_count_leaves_the_dtype(count, is_open):
    x, source = array([0], torch.bfloat16), array([1] * 9 + [0] * (count - 9), torch.bfloat16)
    expected = scatter_oracles.index_reduce(x, 0, array([0] * count, I64), source, "mean")
    assert passes([0.5], expected) == is_open


@given(seeds, st.sampled_from(dtypes.HALVES), st.booleans())
def test_a_crowded_gradient_admits_a_running_sum_in_16_bits(draw, dtype, is_sorted):
    x, index = draw.ordinary(2, dtype), array([0] * 300 + [1] * 8, I64)
    terms = draw.magnitudes(308, dtype, -2, 1).data
    crowd, total = np.sort(terms[:300]) if is_sorted else terms[:300], 0.0
    for term in crowd:
        total = float(dtypes.convert(total + term, dtype))
    error = crowded_gradients.of_reading(bound_call("index_select", x, 0, index), [terms])[x]
    assert abs(total - math.fsum(crowd)) <= error[0]
    assert error[1] == 0


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_only_the_rows_that_many_bags_use_get_a_wider_gradient(mode):
    weight, indices = array([[9, 0], [0, 9], [1, 1], [-1, -1]], torch.float16), np.array([[0, 1, 3]] * 20)
    indices[0, 0] = 2
    call = bound_call("nn.functional.embedding_bag", weight, array(indices, I64), mode=mode, padding_idx=3)
    wider = crowded_gradients.of_embedding(call, [np.ones((20, 2))])[weight] > 0
    assert wider.tolist() == [[True, mode != "max"], [mode != "max", True], [False, False], [False, False]]


def test_only_a_tie_of_three_or_more_in_one_line_may_move_a_sorts_gradient():
    x = array([[0, 5], [1, 5], [0, 0], [0, 7]], F32)
    error = sorting_calls.error_among_ties(bound_call("topk", x, 2, 0), [np.full((2, 2), -3.0)])[x]
    assert error.tolist() == [[3, 0], [0, 0], [3, 0], [3, 0]]


@pytest.mark.parametrize("sought", [-38.6, array(-38.6, F32)], ids=["number", "0-dim"])
def test_one_element_may_be_sought_in_either_type(sought):
    def answers(elements, *among):
        expected = sorting_oracles.isin(elements, array(among, torch.bfloat16))
        return [
            x for x in (False, True) if not compare(array(np.full(expected.shape, x), torch.bool), expected)
        ]

    assert answers(sought, -38.5) == [False, True]
    assert answers(sought, -38.25) == [False]
    assert answers(array(-38.5, F32), -38.5) == [True]
    assert answers(array([-38.6], F32), -38.5) == [False]
