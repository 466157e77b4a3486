"""A reference that a wrong result would pass is found, and `checks/bounds.py` fails where none bites."""

import math
import random
from dataclasses import replace

import bounds
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from torchstone.accuracy import sharpness
from torchstone.accuracy.compare import check_true
from torchstone.accuracy.expected import Reference, Satisfies, anything, exact, within
from torchstone.accuracy.sharpness import Blunt, Why, bluntness
from torchstone.catalogue.calls import Call
from torchstone.core import dtypes, numerics
from torchstone.core.arrays import array
from torchstone.core.results import Selection
from torchstone.core.vocabulary import Level
from torchstone.operators.families import catalogue
from torchstone.operators.references import reference
from torchstone.runner import plan

F32 = torch.float32


def near(values, error, dtype=F32):
    return within(np.asarray(values, dtypes.numpy_type(dtype)), dtype, np.asarray(error), "a test")


SHARP, WIDE, OPEN = near([1, 2, 3], 1e-6), near([1, 2, 3], 10), anything([3], F32)
OPERAND = array([1, 2, 3], F32)
REFERENCES = {
    "sharp": (SHARP, None),
    "exact": (exact([1, 2], torch.int8), None),
    "no elements": (anything([0, 3], F32), None),
    "a Python number": (3, None),
    "nothing but NaN": (near([math.nan] * 2, 0), None),
    "one sharp element of many": (near(np.arange(1, 1001), np.where(np.arange(1000) == 7, 0, 1e4)), None),
    "wide": (WIDE, Blunt(Why.CANCELS, 1)),
    "wide around zero": (near([0, 0], 6e31), Blunt(Why.CANCELS, 1)),
    "subnormal": (near([1e-44], 1e-42), Blunt(Why.UNDERFLOWS, 1)),
    "alike": (near([100, 101], 2), Blunt(Why.ALIKE, 1)),
    "twice overflows": (near([3e38], 1e30).overflowing_where(True), Blunt(Why.OVERFLOWS, 0)),
    "or zero": (SHARP.or_else(exact([0, 0, 0], F32)), Blunt(Why.NOT_UNIQUE, 0)),
    "only its NaN": (near([math.nan, 2], 0).unspecified_where([False, True]), Blunt(Why.NOT_FINITE, 0)),
    "unspecified": (OPEN, Blunt(Why.UNSPECIFIED, 0)),
    "beside a workspace": ((SHARP, OPEN), None),
    "two of three are wide": ((WIDE, [SHARP, WIDE]), Blunt(Why.CANCELS, 2)),
    "a wide update": (Reference(SHARP, updates={OPERAND: WIDE}), Blunt(Why.CANCELS, 1)),
    "only an update is specified": (Reference(OPEN, updates={OPERAND: SHARP}), None),
}


@pytest.mark.parametrize("name", REFERENCES)
def test_reasons(name):
    result, blunt = REFERENCES[name]
    assert bluntness(result if isinstance(result, Reference) else Reference(result), {}, False) == blunt


@pytest.mark.parametrize(
    ("holds", "is_random", "blunt"),
    [
        (lambda x: x == [1, 2, 3], False, None),
        (lambda x: np.sort(x) == [1, 2, 3], False, Blunt(Why.NOT_UNIQUE, 0)),
        (lambda x: x * 3 == x[2] * np.array([1, 2, 3]), False, Blunt(Why.LOOSE_PROPERTY, 1)),
        (lambda x: x >= 0, True, Blunt(Why.RANDOM, 0)),
    ],
)
def test_a_property_is_tried_once_on_a_result_that_met_it(holds, is_random, blunt):
    tries = []

    def check(got):
        tries.append(got)
        yield check_true("it holds", holds(got.data))

    want = Satisfies(OPEN, check)
    shared = Reference(want)
    assert [bluntness(shared, {want: OPERAND}, is_random) for _ in range(3)] == [blunt] * 3
    assert 1 <= len(tries) <= 3


def test_an_ordinary_reference_needs_no_comparison(monkeypatch):
    monkeypatch.setattr(sharpness, "wrong_elements", None)
    spoilt, want = near([1, math.nan, 3], 1e-3), Satisfies(SHARP, None)
    for result in (
        near(np.arange(10**5), 1e-3),
        exact([1, 2], torch.int64),
        spoilt.or_else(SHARP),
        (want, 1),
    ):
        assert bluntness(Reference(result), {want: OPERAND}, False) is None


def tally_of(*results):
    tally = bounds.Tally("ops/neg/float32/typical", "neg")
    with np.errstate(all="ignore"):
        for index, result in enumerate(results):
            tally(catalogue()["neg"].bind(Call(str(index)))).matches(Reference(result))
    return tally


@st.composite
def expectations(draw):
    dtype = draw(st.sampled_from([*dtypes.INEXACT, torch.float8_e5m2]))
    form, size = dtypes.format_of(dtype), draw(st.integers(1, 4))

    def some(elements):
        return np.array(draw(st.lists(elements, min_size=size, max_size=size)))

    scale = draw(st.sampled_from([form.subnormal, form.tiny, 1, form.max / 8, form.max / 2]))
    parts = st.sampled_from([0, 1, 1 + form.eps, 1 + 3 * form.eps, -1, 1.5, math.inf, math.nan])
    values = dtypes.make_complex(some(parts) * scale, some(parts) * scale)
    values = values if dtype.is_complex else values.real
    with np.errstate(all="ignore"):
        want = near(values, scale * some(st.sampled_from([0, form.eps, 0.2, 0.49, 0.99, 1.01, 1.9])), dtype)
        want = draw(st.sampled_from([want, want, exact(values, dtype)]))
        allowances = [
            want.unspecified_where(some(st.booleans())),
            want.overflowing_where(some(st.booleans())),
            want.or_else(exact(np.zeros(size), dtype)),
        ]
    return draw(st.sampled_from([want, want, *allowances]))


@st.composite
def integer_expectations(draw):
    dtype = draw(st.sampled_from([torch.bool, torch.uint8, torch.int8, torch.int64]))
    size, (least, most) = draw(st.integers(1, 3)), dtypes.range_of(dtype)
    values = st.lists(st.sampled_from([least, most, most // 2, 0, 1]), min_size=size, max_size=size)
    want, other = (exact(draw(values), dtype) for _ in range(2))
    inexact = replace(want, is_exact=False, bound=draw(st.sampled_from([0, 1, 2])))
    return draw(st.sampled_from([want.or_else(other), want.unspecified_where(other.values != 0), inexact]))


@settings(max_examples=400)
@given(st.lists(expectations() | integer_expectations(), min_size=1, max_size=2), st.booleans())
def test_the_fast_path_agrees_with_the_comparison(results, flushes):
    token = numerics.declared.set(numerics.Numerics(flush_to_zero=flushes))
    try:
        assert tally_of(results).errors == []
    finally:
        numerics.declared.reset(token)


def test_the_check_fails_on_a_subcase_that_is_counted_wrongly(monkeypatch):
    monkeypatch.setattr(bounds, "bluntness", lambda *_: None)
    for result in (WIDE, (SHARP, WIDE), OPEN):
        (error,) = tally_of(SHARP, result).errors
        assert ":1 accepts zeros and twice the truth and a permuted result, and is not counted" in error
    monkeypatch.setattr(bounds, "bluntness", lambda *_: Blunt(Why.CANCELS, 1))
    assert "rejects every wrong result, and is counted" in tally_of(SHARP).errors[0]


def test_the_check_fails_on_a_case_in_which_nothing_bites():
    assert not list(bounds.problems([tally_of(WIDE, SHARP)], []))
    blunt = [tally_of(WIDE, anything([0], F32))]
    excepted = bounds.Excepted("ops/neg/*/typical", ["CANCELS"], "a reason")
    assert not list(bounds.problems(blunt, [excepted]))
    for other in (replace(excepted, cases="ops/abs/*/*"), replace(excepted, blunt=["ALIKE"])):
        (problem,) = bounds.problems(blunt, [other])
        assert "has no subcase that bites" in problem


def test_a_seeded_sample_of_the_catalogue():
    every = plan.select("cpu", Selection(suites=bounds.SUITES))
    one_of_each_test = {case.test: case for case in reversed(every)}
    cases = [*random.Random(0).sample(every, 200), *one_of_each_test.values()]
    tallies = list(bounds.examine_all(cases, 1))
    assert list(bounds.problems(tallies, bounds.exceptions())) == []
    assert sum(tally.biting for tally in tallies) > 1000


def test_each_exception_is_needed():
    for excepted in bounds.exceptions():
        cases = plan.select("cpu", Selection(Level.FULL, cases=(excepted.cases,)))
        assert any(x.cannot_fail and excepted.covers(x) for x in bounds.examine_all(cases, 1, quick=True))


#: Cases that have blunt subcases, and how the names start of those that bite in their place.
BITING = {
    "nn.functional.nll_loss/bfloat16/arguments": "whole/",
    "nn.functional.nll_loss/bfloat16/sizes": "few-count/",
    "nn.functional.cross_entropy/bfloat16/sizes": "few-count/",
    "nn.functional.cosine_similarity/bfloat16/sizes": "correlated/",
    "nn.functional.triplet_margin_loss/bfloat16/sizes": "one-pair-near/",
    "grid_sampler_2d/bfloat16/sizes": "ramp-",
    "grid_sampler_3d/bfloat16/sizes": "ramp-",
    "_segment_reduce.lengths/bfloat16/sizes": "long+sparse",
    "std_mean/float32/values": ("last-bits+short", "far-below+short"),
    "var/bfloat16/values": ("last-bits+short", "far-below+short"),
    "var_mean/bfloat16/sizes": ("unequal+", "offset+"),
    "linalg.vector_norm/float32/sizes": "unequal+",
    "logsumexp/float32/sizes": "unequal+",
    "linalg.solve_triangular/float32/values": "scale=2^20_upper=False_left=True_unitriangular=False",
    "linalg.cond/float32/values": "dense_40x40",
    "torch._scaled_mm/float8_e4m3fn/arguments": "8-bit-result",
    "logspace/int8/sizes": "n=1",
}


@pytest.mark.parametrize("case", BITING)
def test_hard_calls_have_subcases_that_bite(case):
    name, dtype, axis = case.split("/")
    calls = [
        x for x in catalogue()[name].calls(axis, dtypes.parse(dtype)) if x.label.startswith(BITING[case])
    ]
    tally = bounds.Tally(case, name)
    with np.errstate(all="ignore"):
        for call in calls:
            tally(call).matches(reference(call))
    assert (tally.errors, tally.blunt) == ([], {})
    assert tally.biting == len(calls) > 0
