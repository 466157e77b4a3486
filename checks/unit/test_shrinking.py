"""Properties of shrinking and of the source in scripts, on faults whose cause is known."""

import base64
import math
import zlib

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from torchstone.catalogue.calls import Call
from torchstone.core import dtypes, layouts
from torchstone.core.arrays import array, bits_of
from torchstone.device.device import Device
from torchstone.explain import script, source
from torchstone.explain.shrinking import Shrinker
from torchstone.explain.trials import Retrace, Trials, Witness, observe
from torchstone.operators.families import catalogue
from torchstone.operators.references import reference
from torchstone.profile.claims import Claims
from torchstone.profile.model import Profile


def shrunk(values, kernel, layout=layouts.PLAIN):
    """The conditions, and the operand that is left, when `kernel` stands for `neg`."""
    device, claims, operand = Device("cpu"), Claims(Profile()), array(values, torch.float32)
    call = catalogue()["neg"].bind(Call("x", operand)).variant("", function=kernel, layouts={operand: layout})
    run, (mismatch, *_) = observe(device, claims, call, reference(call))
    first = Witness(call, reference(call), run, mismatch)
    trials = Trials(device, claims, first)
    conditions = Shrinker(trials, own=True).shrink()
    retrace = Retrace(first, trials.trail)
    assert Shrinker(retrace, own=True).shrink() == conditions
    assert len({script.transcript("x", x.best.call, ()) for x in (trials, retrace)} - {None}) == 1
    assert observe(device, claims, trials.best.call, trials.best.reference)[1]
    return conditions, trials.best.call.operands[0].data


@settings(max_examples=30)
@given(st.integers(3, 5000), st.integers(0, 5000), st.sampled_from([layouts.PLAIN, layouts.STRIDED]))
def test_a_threshold_is_found_exactly(least, more, layout):
    found, left = shrunk(np.arange(least + more) + 1, lambda x: -x * (1 + (x.numel() >= least)), layout)
    assert (found, left.tolist()) == ([f"from {least:,} elements; {least - 1:,} pass"], [1] * least)


@settings(max_examples=30)
@given(st.integers(1, 40), st.integers(1, 40), st.integers(0, 10**6))
def test_one_bad_value_is_found_wherever_it_lies(rows, columns, place):
    values = np.arange(rows * columns) / 7 + 1
    values[place % values.size] = np.inf
    found, left = shrunk(values.reshape(rows, columns), lambda x: -x.nan_to_num())
    assert (found, left.tolist()) == (["only when the operand holds an infinity"], [np.inf])


@pytest.mark.parametrize("dtype", dtypes.ALL, ids=dtypes.name_of)
@settings(max_examples=12)
@given(st.integers(0, 10**6), st.sampled_from([(), (0, 3), (5,), (3, 4), (17, 13)]), st.booleans())
def test_the_source_of_a_tensor_gives_its_values(dtype, seed, shape, constant):
    raw = np.random.default_rng(seed).integers(
        0, 2 if dtype == torch.bool else 256, (221, dtype.itemsize), np.uint8
    )
    whole = torch.from_numpy(np.repeat(raw[:1], 221, 0) if constant else raw).view(dtype)
    original = whole.reshape(-1)[: math.prod(shape)].reshape(shape)
    names = {"torch": torch, "inf": math.inf, "nan": math.nan, "zlib": zlib, "base64": base64}
    exec(script._HELPERS["unpack"], names)
    made = eval(source.tensor(bits_of(original), dtype), names)
    assert (made.dtype, made.shape, repr(made.tolist())) == (dtype, shape, repr(original.tolist()))
