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
from torchstone.operators.indexing import (
    embedding_oracles,
    gather_oracles,
    histogram_oracles,
    scatter_oracles,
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
