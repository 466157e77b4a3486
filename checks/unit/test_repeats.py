"""Properties of the search for earlier work, of repeats, and of the text of a NaN with the sign bit."""

import itertools
import math
import random

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from torchstone.catalogue.calls import Call
from torchstone.core import dtypes
from torchstone.core.arrays import array, bits_of
from torchstone.core.literals import literal
from torchstone.core.results import Explanation, Failure, Record
from torchstone.core.vocabulary import Outcome, Symptom
from torchstone.device.device import Device
from torchstone.explain import source
from torchstone.explain.bisection import look_back
from torchstone.explain.repeating import measure
from torchstone.explain.shrinking import Shrinker
from torchstone.explain.trials import Trials, Witness, observe
from torchstone.operators.families import catalogue
from torchstone.operators.references import reference
from torchstone.profile.claims import Claims
from torchstone.profile.model import Profile
from torchstone.reports.causes import causes
from torchstone.runner.inquiry import worth_checking

NAMES = {"torch": torch, "nan": math.nan, "inf": math.inf}


def searched(count, needed, budget=math.inf):
    search, answer, tries = look_back(range(count)), None, 0
    try:
        while True:
            candidate = search.send(answer)
            tries += 1
            answer = needed <= set(candidate) if tries <= budget else None
    except StopIteration as end:
        return end.value, tries


@settings(max_examples=40)
@given(st.integers(1, 4096), st.lists(st.integers(0, 10**6), min_size=1, max_size=3), st.integers(0, 20))
def test_the_search_finds_just_what_is_needed_and_never_less(count, places, budget):
    needed = {place % count for place in places}
    found, tries = searched(count, needed)
    assert found == sorted(needed)
    assert tries <= 5 + 2 * len(needed) * count.bit_length()
    found, tries = searched(count, needed, budget)
    assert tries <= budget + 1
    assert found is None or needed <= set(found)
    assert searched(count, {-1})[0] is None


def test_a_rate_is_measured_only_once_a_repeat_has_passed():
    assert (rate := measure(lambda n: True, 1)).is_steady
    assert rate.repeats == 8
    assert str(measure(lambda n: n % 4 == 0, 1)).endswith("in 150 of 200 repeats (fails 25.0% of the time)")
    assert "did not fail again in 200 repeats" in str(measure(lambda n: False, 1))
    assert measure(lambda n: False, 2**31).repeats == 2


def trials_of(values, dtype, kernel):
    device, claims = Device("cpu"), Claims(Profile())
    call = catalogue()["neg"].bind(Call("x", array(values, dtype))).variant("", function=kernel)
    run, found = observe(device, claims, call, reference(call))
    return Trials(device, claims, Witness(call, reference(call), run, found[0]))


@settings(max_examples=40)
@given(st.integers(0, 10**6), st.sampled_from([0.1, 0.5, 0.7, 0.9]))
def test_conditions_from_a_flaky_kernel_do_not_hold(seed, rate):
    """Even if it failed in every repeat before it was shrunk."""
    draws, calls = random.Random(seed), itertools.count()

    def kernel(x):
        return 1 - x if not next(calls) or draws.random() < rate else -x

    trials = trials_of(np.arange(100) - 9, torch.float32, kernel)
    conditions = Shrinker(trials, own=True).shrink()
    assert not (conditions and trials.hold(with_passes=True))


@pytest.mark.parametrize("dtype", [*dtypes.FLOATS, torch.complex64], ids=dtypes.name_of)
def test_the_sign_of_a_nan_is_a_condition_and_is_printed(dtype):
    def kernel(x):
        raw = bits_of(x.real.contiguous())
        is_negative = torch.from_numpy(np.array(raw.view(f"i{raw.itemsize}") < 0))
        return torch.where(x.isnan() & is_negative, 0, -x)

    trials = trials_of([1, math.nan, 2, -math.nan, 3], dtype, kernel)
    assert Shrinker(trials, own=True).shrink() == [
        "only when the operand holds -nan, a NaN with the sign bit"
    ]
    assert trials.hold(with_passes=True)
    assert ("[complex(-nan, 0.0)]" if dtype.is_complex else "[-nan]") in repr(trials.best.call)


@pytest.mark.parametrize("dtype", [*dtypes.INEXACT, *dtypes.FLOAT8], ids=dtypes.name_of)
@pytest.mark.filterwarnings("ignore:ComplexHalf")
@settings(max_examples=12)
@given(st.integers(0, 10**6), st.sampled_from([(), (1,), (3, 4)]))
def test_the_source_of_a_tensor_keeps_the_bits_of_its_nans(dtype, seed, shape):
    rng = np.random.default_rng(seed)
    parts = rng.choice([math.nan, -math.nan, 1.5, -0.0], (2, *shape))
    plain = array(dtypes.make_complex(*parts) if dtype.is_complex else parts[0], dtype).bits
    payloads = np.frombuffer(bytes(rng.choice([255, 127, 253], plain.nbytes).tolist()), plain.dtype)
    for bits in (plain, payloads.reshape(shape)):
        with np.errstate(all="ignore"):
            made = eval(source.tensor(bits, dtype), NAMES)
        assert (made.dtype, made.shape, bits_of(made).tobytes()) == (dtype, shape, bits.tobytes())


def test_scalars_keep_the_sign_of_a_nan():
    scalars = [-math.nan, (math.nan,), complex(math.nan, -math.nan), 1j]
    assert literal(scalars) == "[-nan, (nan,), complex(nan, -nan), 1j]"
    assert math.copysign(1, eval(source.Names().of(scalars), NAMES)[2].imag) == -1
    call = catalogue()["add"].bind(Call("x", array(1, torch.float32), -math.nan, alpha=-math.nan))
    assert repr(call) == "add(tensor(1.0, float32), -nan, alpha=-nan)"


def test_operands_that_could_not_be_placed_are_one_cause_and_are_not_shrunk():
    def record(op, *failures, explanation=None):
        found = Record(f"ops/{op}/float32/typical", "ops", op, "float32", Outcome.FAILED, None, 0)
        found.failures, found.explanation = list(failures), explanation
        return found

    def unplaced(why):
        return Failure("a", Symptom.RAISED, f"the operand could not be placed: {why}", "call", unplaced=True)

    wrong = Failure("b", Symptom.VALUE, "wrong", "call")
    records = [
        record("cos", unplaced("bfloat16")),
        record("sin", unplaced("aten::as_strided raises")),
        record("tan", unplaced("bfloat16"), wrong, explanation=Explanation("b", "call", "wrong")),
    ]
    assert list(map(worth_checking, records)) == [None, None, wrong]
    first, second = causes(type("Results", (), {"cases": records, "environment": {}}))
    assert (second.title, second.operators) == ("the operand could not be placed", ["cos", "sin"])
    assert second.other_conditions == [records[1].failures[0].message]
    assert first.title == "tan is wrong"
