"""How far a failure goes is measured, limited by waivers, written by `baseline` and compared by `diff`."""

import json
import math
import tomllib

import msgspec
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from torchstone.accuracy import statistics
from torchstone.accuracy.compare import check_close, check_true, compare, repeated_extent, scalar_extent
from torchstone.accuracy.expected import exact, within_ulp
from torchstone.cli import main
from torchstone.cli.recording import contract_of
from torchstone.core.arrays import Array, array
from torchstone.core.extent import GREATEST, Extent
from torchstone.core.results import Explanation, Failure, Record, Selection, Waived, encode, seal_of
from torchstone.core.vocabulary import Outcome, Symptom
from torchstone.profile import reader
from torchstone.profile.model import Profile
from torchstone.profile.waivers import Waivers
from torchstone.reports import changes, loading
from torchstone.reports.assembly import assemble, profile_of

F32, NAN, CASE = torch.float32, math.nan, "ops/neg/float32/values"


def extents(got, expected):
    return {str(x.symptom): x.extent for x in compare(array(got, expected.dtype), expected)}


def test_each_symptom_has_its_own_extent():
    found = extents([1.5, 4, NAN, NAN, math.inf, 1, -0.0], exact([1, 2, 1, 1, 1, NAN, 0], F32))
    counts = {"nan": Extent(2), "inf": Extent(1), "finite": Extent(1), "zero-sign": Extent(1)}
    assert found == {"value": Extent(2, error=2, ulp=8.39e6), **counts}
    bounded = within_ulp(np.array([1.0, 1.0]), F32, 2, "")
    assert extents([1, 1 + 2**-20], bounded) == {"value": Extent(1, error=9.54e-7, excess=4)}
    assert extents([4 + 5j], exact([1 + 1j], torch.complex64))["value"].error == 5
    assert extents(True, exact(False, torch.bool)) == {"value": Extent(1, error=1)}
    assert extents([1.7e308], exact([-1.7e308], torch.float64))["value"].error == GREATEST
    assert [scalar_extent(x, 2.0) for x in (5.0, NAN)] == [Extent(1, 3), Extent(1, GREATEST)]


@given(st.integers(-(2**63), 2**63 - 1), st.integers(-(2**63), 2**63 - 1), st.integers(1, 9))
def test_the_error_of_an_integer_is_exact(first, second, step):
    for got, want in ((first, second), (first, first - step if first > 0 else first + step)):
        if got != want:
            error = float(f"{abs(got - want):.3g}")
            assert extents([got], exact([want], torch.int64)) == {"value": Extent(1, error)}


def test_a_property_has_an_extent_and_a_small_error_hides_no_nan():
    assert check_true("", [True, False, False]).extent == Extent(2)
    expected = within_ulp(np.ones(3), F32, 1, "")
    assert check_close("", [1, 1, 1 + 2**-22], expected).excess == 2
    spoiled = check_close("", [NAN, 1, 1 + 2**-22], expected)
    assert (spoiled.excess, spoiled.extent.elements, spoiled.extent.error) == (None, 2, GREATEST)
    draws = np.linspace(0, 1, 10_000)
    mild, gross = (statistics.uniform(statistics.Ranks(draws**n, draws**n, 0)).extent for n in (1.5, 9))
    assert list(gross.beyond(mild.with_headroom()))


def test_every_block_of_a_repeated_result_counts():
    expected = exact([[1, 2], [3, 4]], F32)
    result = torch.tensor([[1.0, 2], [3, 4]]).repeat(200_000, 1)
    result[-1, 0] = 5
    assert repeated_extent(result, expected).elements == 1
    result[1::2, 0] = 5
    assert repeated_extent(result, expected).elements == 200_000


def test_a_message_gives_the_sign_of_a_nan():
    def message(got, dtype):
        operand = Array(np.array([got]), dtype)
        return compare(operand, exact([1], dtype), (operand,))[0].message

    assert message(-NAN, F32).count("-nan") == 2
    assert "-" not in message(NAN, F32)
    assert message(complex(-NAN, -NAN), torch.complex64).startswith("got -nan-nanj, expected 1+0j")
    assert message(complex(-0.0, NAN), torch.complex64).endswith("operands there: -0+nanj")


def parse(text):
    return reader.parse(text.encode(), "p.toml", names=False)


def waiver(extra="", subcases="*"):
    return f'[[waivers]]\nids = ["{CASE}:{subcases}"]\nsymptoms = ["value"]\nreason = "r"\n{extra}\n'


def wrong(subcase, *measures, symptom=Symptom.VALUE, message="m"):
    return Failure(subcase, symptom, message, "neg(x)", extent=Extent(*measures) if measures else None)


def standing(profile, *failures):
    ran = list(dict.fromkeys(x.subcase for x in failures))
    return [x.message for x in Waivers(parse(profile), {}).apply(CASE, ran, failures, whole=True)[0]]


def test_a_waiver_limits_the_total_of_a_subcases_results():
    profile = waiver('[waivers.extents]\n"*:a" = { elements = 3 }\n"*:{a,b}" = { error = 1 }')
    assert standing(profile, wrong("a", 1, 1), wrong("a", 2, 1), wrong("b", 99, 1)) == []
    worse = "m; worse than its waiver allows: "
    assert (
        standing(profile, wrong("a", 2, 1), wrong("a", 2, 1)) == [f"{worse}4 wrong elements, more than 3"] * 2
    )
    assert standing(profile, wrong("a", 1, 2)) == [f"{worse}an error of 2, more than 1"]
    assert standing(profile, wrong("c", 1, 1)) == [f"{worse}its extents have no entry for this subcase"]
    assert standing(profile + waiver(), wrong("a", 9, 9)) == []
    audited = Waivers(parse(profile), {})
    assert [audited.covers(CASE, Waived("a", Symptom.VALUE, 0, Extent(n))) for n in (3, 4)] == [True, False]


def test_the_older_limits_also_say_when_they_are_passed():
    failure = Failure("a", Symptom.VALUE, "m", magnitudes=(1, 9), excess=5)
    assert standing(waiver("max_excess = 5\nmagnitudes = [1, inf]"), failure) == []
    assert "5 times the bound, more than 4" in standing(waiver("max_excess = 4"), failure)[0]
    assert "from 1 to 9, not within [1, 2]" in standing(waiver("magnitudes = [1, 2]"), failure)[0]
    assert "as max_excess needs" in standing(waiver("max_excess = 4"), wrong("a", 1, 1))[0]


def record(*failures, case=CASE, **fields):
    return Record(case, "ops", "neg", "float32", Outcome.FAILED, None, 1, failures=list(failures), **fields)


def results(*records, profile=None):
    return assemble(contract_of("cpu", (), Selection(), profile or Profile(), True), {}, records)


@pytest.fixture
def baseline(tmp_path, capsys):
    def run(*records):
        (tmp_path / "r.json").write_bytes(encode(results(*records)))
        assert main(["baseline", str(tmp_path / "r.json")]) == 0
        return capsys.readouterr().out

    return run


def test_one_bad_subcase_does_not_license_its_neighbours(baseline):
    mild, gross, inexact = wrong("a", 1, 1), wrong("b", 500, 1e9), wrong("c", 1, 0.5, None, 3)
    nan = wrong("b", 1, symptom=Symptom.NAN)
    profile = baseline(record(mild, gross, inexact, nan))
    assert standing(profile, mild, gross, nan, wrong("c", 1, 1, None, 6)) == []
    for worse in (
        wrong("a", 2, 1),
        wrong("a", 1, 2),
        wrong("c", 1, 1, None, 7),
        wrong("b", 2, symptom=Symptom.NAN),
    ):
        rest = [
            x for x in (mild, gross, inexact, nan) if (x.subcase, x.symptom) != (worse.subcase, worse.symptom)
        ]
        assert len(standing(profile, worse, *rest)) == 1


def test_results_without_extents_still_give_a_limit(baseline):
    assert parse(baseline(record(Failure("a", Symptom.VALUE, "m", excess=3)))).waivers[0].max_excess == 6


def test_each_bug_of_a_cause_has_its_own_reason(baseline):
    def explained(case, failure, condition, *others):
        found = Explanation(failure.subcase, "neg(y)", failure.message, (condition,), "aten::neg")
        return record(failure, *others, case=case, explanation=found)

    profile = baseline(
        explained(
            "ops/neg/float32/layouts", wrong("transposed", 1, message="LAYOUT"), "only when transposed"
        ),
        explained(
            CASE,
            wrong("huge", 1, message="HUGE"),
            "only when large",
            wrong("huge@strided", 1, message="HUGE"),
            wrong("tiny@strided", 1, message="STRIDED"),
            wrong("huge", 1, symptom=Symptom.FINITE, message="LOST"),
            wrong("x", symptom=Symptom.RAISED, message="TYPE 1"),
            wrong("y", symptom=Symptom.RAISED, message="TYPE 2"),
            wrong("z", symptom=Symptom.RAISED, message="MEMORY"),
        ),
    )
    words = ("LAYOUT", "HUGE", "STRIDED", "LOST", "TYPE", "MEMORY")
    waivers = tomllib.loads(profile)["waivers"]
    assert {x["ids"][0].partition(":")[2]: [w for w in words if w in x["reason"]] for x in waivers} == {
        "transposed": ["LAYOUT"],
        "{huge,huge@strided}": ["HUGE"],
        "tiny@strided": ["STRIDED"],
        "huge": ["LOST"],
        "{x,y}": ["TYPE"],
        "z": ["MEMORY"],
    }


@pytest.mark.parametrize("waived", [False, True])
@pytest.mark.parametrize(
    ("old", "new", "worse"),
    [
        (Extent(1, 1), Extent(2, 1), True),
        (Extent(1, 1), Extent(1, 2), True),
        (Extent(9, 9), Extent(1, 1), False),
        (Extent(1, 1, excess=2), Extent(1, 2, excess=4), False),
        (Extent(1, 1, excess=2), Extent(1, 1, excess=5), True),
        (None, Extent(9, 9), False),
    ],
)
def test_diff_sees_a_result_that_is_further_wrong(waived, old, new, worse):
    def run(extent):
        if not waived:
            return results(record(Failure("a", Symptom.VALUE, "m", extent=extent)))
        case = record(waived=[Waived("a", Symptom.VALUE, 0, extent)])
        return results(msgspec.structs.replace(case, outcome=Outcome.WAIVED), profile=parse(waiver()))

    assert bool(list(changes.regressions(run(old), run(new)))) == worse


@pytest.mark.parametrize("subcases", ["a", "*"])
def test_a_claim_shrinks_when_a_limit_is_raised_or_dropped(subcases):
    def shrinks(old, new):
        return bool(list(changes.shrunken_claims(parse(waiver(old, subcases)), parse(waiver(new, subcases)))))

    one, two = (f'extents = {{ "*" = {{ elements = {n} }} }}' for n in (1, 2))
    assert [shrinks(one, x) for x in (two, "", 'extents = { "*" = { error = 0 } }', one)] == [True] * 3 + [
        False
    ]
    assert not shrinks("", one)
    assert shrinks(two, one) == (subcases == "*")
    assert [shrinks("max_excess = 3", f"max_excess = {n}") for n in (2, 4)] == [False, True]


def test_results_keep_a_profiles_infinities_and_their_seal():
    profile = parse(waiver('magnitudes = [-inf, inf]\nmax_excess = inf\nextents = { "*" = { error = inf } }'))
    content = encode(results(record(wrong("a", 1)), profile=profile))
    # As the first release wrote it.
    assert json.loads(content)["contract"]["profile"]["waivers"][0]["magnitudes"] == [None, None]
    loaded = loading.decode(content, "r.json")
    assert (profile_of(loaded.contract), seal_of(loaded)) == (profile, loaded.seal)
