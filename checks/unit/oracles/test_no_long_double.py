"""Oracles and the comparison hold where long double is a double, as on Apple silicon and Windows."""

import itertools
from fractions import Fraction
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from torchstone.accuracy.compare import compare, wrong_elements
from torchstone.accuracy.distance import distance
from torchstone.accuracy.expected import Expected, Reference
from torchstone.catalogue.draw import Draw
from torchstone.catalogue.oracles import ORACLES
from torchstone.core import dtypes
from torchstone.core.arrays import Array, array
from torchstone.operators import catalogue, load_oracles, oracle_of
from torchstone.operators.elementwise.exact_products import product_residual

F64, C128 = torch.float64, torch.complex128
MOST = dtypes.format_of(F64).max
#: With long double these admit more than a device can reach: the bound of a sum counts the oracle's
#: roundings there too, and that of a truncated quotient is symmetric.
SLACK = {"arange", "sum_to_size", "div.trunc_rounding"}


def no_long_double():
    return mock.patch.multiple(np, longdouble=np.float64, clongdouble=np.complex128)


@pytest.fixture(autouse=True)
def _oracles():
    load_oracles()
    with np.errstate(all="ignore"):
        yield


def accepts(expected, values):
    return not compare(array(values, expected.dtype), expected)


def ask(name, *args, **kwargs):
    return ORACLES[name](*(array(x, F64) if isinstance(x, list) else x for x in args), **kwargs)


def results(call):
    answer = oracle_of(call.op)(*call.args, **call.kwargs)
    outputs = (answer if isinstance(answer, Reference) else Reference(answer)).outputs
    return [x for x in outputs if isinstance(x, Expected) and dtypes.is_inexact(x.dtype)]


def refuses_more(narrow, wide, share):
    """Whether a result that passes with long double, `share` of its bound off, fails without."""
    movable = np.isfinite(wide.bound) & (wide.values != 0) & (np.abs(wide.values) <= MOST)
    moved = np.where(movable, wide.values + share * wide.bound, wide.values)
    got = Array(np.asarray(dtypes.convert(moved, wide.dtype)), wide.dtype)
    passes = ~wrong_elements(got, wide) & np.logical_not(wide.unspecified)
    with no_long_double():
        return (passes & wrong_elements(got, narrow)).any()


@pytest.mark.skipif(not dtypes.host_is_wider(F64), reason="long double is the reference")
def test_what_passes_with_long_double_passes_without(monkeypatch):
    """For every operator whose oracle asks for the widest type."""
    asked, widest = [], dtypes.widest_float
    monkeypatch.setattr(dtypes, "widest_float", lambda: asked.append(True) or widest())
    checked, refused = set(), set()
    for (name, op), dtype in itertools.product(catalogue().items(), (F64, C128)):
        if not oracle_of(op) or dtype not in op.dtypes("cpu") or name.startswith("_foreach"):
            continue
        calls = itertools.chain(itertools.islice(op.calls("typical", dtype), 3), op.calls("values", dtype))
        for count, call in enumerate(calls):
            asked.clear()
            wide = [] if call.expected else results(call)
            if not asked:
                if count >= 1 and name not in checked:
                    break
                continue
            checked.add(name)
            with no_long_double():
                narrow = results(call)
            shares = (0,) if name in SLACK else (0, -0.9, 0.9)
            if any(refuses_more(*pair, x) for pair in zip(narrow, wide, strict=True) for x in shares):
                refused.add(f"{name} {dtype} {call.label}")
    assert sorted(refused) == []
    assert {"add", "addcmul", "lerp", "erfc", "i0", "fft.fft", "linspace", "cov", "sgn"} <= checked


def test_fused_and_separate_operations_both_pass():
    a, b, c = (Draw(f"fused-{n}").ordinary(2000, F64) for n in range(3))
    rows = [tuple(map(Fraction, row)) for row in zip(a.data, b.data, c.data, strict=True)]
    with no_long_double():
        for expected, formula in (
            (ask("add", a, b, alpha=0.3), lambda x, y, z: x + type(x)(0.3) * y),
            (ask("addcmul", a, b, c), lambda x, y, z: x + y * z),
            (ask("lerp", a, b, c), lambda x, y, z: x + z * (y - x)),
        ):
            true = np.array([float(formula(*row)) for row in rows])
            assert accepts(expected, true)
            assert accepts(expected, [formula(*map(float, row)) for row in rows])
            assert not accepts(expected, true * (1 + 2.0**-48))


def test_a_value_is_not_exact_because_the_oracle_has_rounded_it():
    with no_long_double():
        assert accepts(ask("addcmul", [-1.0], [0.1], [10.0]), [float(Fraction(0.1) * 10 - 1)])
        assert accepts(ask("div", [1.0, 1.0], [0.1, 0.5], rounding_mode="trunc"), [9, 2])
        assert not accepts(ask("div", [1.0, 1.0], [0.1, 0.5], rounding_mode="trunc"), [9, 1])
        assert accepts(ask("round", [0.15, 0.25], decimals=1), [0.1, 0.2])
        assert not accepts(ask("round", [0.15, 0.25], decimals=1), [0.1, 0.3])


def test_a_result_in_range_does_not_overflow_in_the_oracle():
    with no_long_double():
        assert accepts(ask("ldexp", [2.0**-1000, 2.0**1000], [1500.0, -1500.0]), [2.0**500, 2.0**-500])
        assert not accepts(ask("i0", [713.0]), [np.inf])
        assert not accepts(ask("addcmul", [1.0], [1e200], [1.0], value=2.0), [np.inf])


@pytest.mark.parametrize("dtype", [torch.int64, torch.uint64], ids=str)
def test_integers_are_compared_to_the_last_bit(dtype):
    want = np.array([2**62, 2**62 + 4], dtypes.numpy_type(dtype))
    with no_long_double():
        assert accepts(Expected(want, dtype, 1.0), want + 1)
        assert not accepts(Expected(want, dtype, 1.0), want + 2)
        assert not accepts(Expected(np.array([2.0**62]), dtype, 0.5), want[:1] + 1)
        (mismatch,) = compare(Array(want + np.array([2, 3], want.dtype), dtype), Expected(want, dtype, 1.0))
    assert mismatch.excess == 3


@given(st.integers(-(2**63), 2**63 - 2**20), st.integers(0, 2**19))
def test_the_distance_of_near_integers_is_exact(x, gap):
    with no_long_double():
        assert distance(np.int64(x), np.int64(x + gap)) == gap
        assert distance(np.int64(x), float(x + gap)) == abs(x - int(float(x + gap)))


@given(st.floats(1e-100, 1e300), st.floats(-1e8, -1e-100))
def test_the_residual_of_a_product_is_exact(a, b):
    assert Fraction(product_residual(a, b)) == Fraction(a) * Fraction(b) - Fraction(a * b)
