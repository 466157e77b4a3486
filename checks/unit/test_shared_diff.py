"""`torchstone diff --shared`, and what `diff` takes for a smaller claim."""

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from stored_runs import MISSING, WRONG, record, results, save, stopped

from torchstone.cli import main
from torchstone.core.results import UNWATCHED, Explore, Failure, Waived
from torchstone.core.vocabulary import Outcome, Symptom
from torchstone.profile.model import Exclusion, Profile
from torchstone.reports import shared_cases
from torchstone.reports.changes import shrunken_claims

A, B, C, D = (f"ops/{op}/float32/typical" for op in ("abs", "cos", "neg", "sin"))
SLIP = Failure("a", Symptom.RAISED, "IndexError: list index out of range")
CRASH = Failure("a", Symptom.CRASHED, "the process died")


def of(subcase, failure):
    return msgspec.structs.replace(failure, subcase=subcase)


def unclaimed(case_id):
    return record(case_id, outcome=Outcome.UNCLAIMED, reason="no", checks=0)


def waived(case_id, subcase="a"):
    return record(case_id, outcome=Outcome.WAIVED, waived=[Waived(subcase, Symptom.VALUE, 0)])


@pytest.fixture
def diff(tmp_path, capsys):
    def run(old, new, options=("--shared",)):
        status = main(["diff", *options, save(tmp_path / "old", old), save(tmp_path / "new", new)])
        return status, capsys.readouterr().out

    return run


def test_it_counts_what_it_compared_and_what_it_left_out(diff):
    old = results([record(A), record(B), stopped(C), unclaimed("ops/tan/float32/typical")])
    new = results([record(A), stopped(B), record(C, WRONG), record(D), unclaimed("ops/tan/float32/typical")])
    status, text = diff(old, new)
    assert (status, "Now passing" in text) == (0, False)
    assert "Compared 1 case, and left out 3: 2 only in the new run, 1 only in the old run\n" in text
    assert f"the new run fails 1: {C}\n" in text
    status, text = diff(old, new, ())
    assert (status, "--shared compares only" in text) == (1, True)


@pytest.mark.parametrize(
    ("old", "new", "told"),
    [
        (record(B), record(B, WRONG), f"newly wrong\n  {B}:a [value] got 1, expected 2"),
        (record(B), record(B, MISSING), f"newly missing\n  {B}: aten::neg.out"),
        (record(B), record(B, MISSING, of("b", WRONG)), f"newly wrong\n  {B}:b "),
        (record(B, MISSING), record(B, WRONG), "was missing, is now wrong"),
        (record(B, MISSING), record(B, SLIP), "was missing, is now wrong"),
        (record(B, of("", MISSING), checks=0), record(B, WRONG), "was missing, is now wrong"),
        (record(B, MISSING), record(B, CRASH, outcome=Outcome.CRASHED), "was missing, is now wrong"),
        (record(B, MISSING, checks=1), record(B, MISSING, of("b", WRONG)), "newly wrong"),
        (record(B, MISSING, checks=1), record(B, MISSING, of("b", MISSING)), "newly missing"),
        (record(B, WRONG), record(B, MISSING), "newly missing"),
        (unclaimed(B), record(B, WRONG), "newly wrong"),
        (record(B, MISSING), unclaimed(B), "failed, and is now unclaimed but not fixed"),
        (record(B, WRONG), waived(B), "failed, and is now waived but not fixed"),
        (record(B, MISSING, checks=1), waived(B, "b"), "failed, and is now waived but not fixed"),
        (record(B), record(B, fallbacks=["aten::cos"]), "now falls back to the CPU"),
        (record(B, WRONG), record(B, WRONG), None),
        (record(B, MISSING), record(B, MISSING, of("b", MISSING)), None),
        (record(B, MISSING), record(B, fallbacks=["aten::cos"]), None),
        (record(B, MISSING, checks=1), waived(B), None),
        (record(B, WRONG, unverified={f"{UNWATCHED}late": 1}), record(B, WRONG, fallbacks=["x"]), None),
    ],
)
def test_missing_is_told_from_wrong(diff, old, new, told):
    profile = Profile(inherit_waivers="cpu")
    status, text = diff(*(results([record(A), x], profile=profile) for x in (old, new)))
    assert (status, text.startswith(f"Regression, 1 case: {told}")) == (int(bool(told)), bool(told)), text


def test_wrong_results_come_before_missing_kernels(diff):
    _, text = diff(results([record(A), record(B)]), results([record(A, MISSING), record(B, WRONG)]))
    assert text.index("newly wrong") < text.index("newly missing")


@pytest.mark.parametrize(
    ("new", "words"),
    [
        (results([record(B)]), "share no case"),
        (results([stopped(A), record(B), unclaimed(C)]), "share no case"),
        (results([record(A)], interrupted=True), "was interrupted"),
        (results([record(A)], control=stopped("controls/wrong-value")), "controls did not all hold"),
    ],
)
def test_it_fails_closed(diff, new, words):
    status, text = diff(results([record(A), unclaimed(C)]), new)
    assert (status, words in text) == (3, True), text


def test_a_bad_exit_is_a_regression(diff):
    new = results([record(A), record("controls/exit", CRASH, outcome=Outcome.CRASHED)])
    assert diff(results([record(A)]), new)[0] == 1


@pytest.mark.parametrize(
    ("before", "after", "is_compared"),
    [
        ((), (f"{B}:b",), False),
        ((f"{B}:b",), (), False),
        ((f"{B}:b",), (f"{B}:{{a,b}}",), False),
        ((f"{B}:a", f"{B}:b"), ("*/cos/*:{b,a}",), True),
        ((), (f"{B}:b", "ops/*"), True),
    ],
)
def test_a_case_is_shared_only_with_the_same_subcases(diff, before, after, is_compared):
    def run(case, patterns):
        return results([record(A), case], cases=patterns and (A, *patterns))

    status, text = diff(run(record(B, WRONG), before), run(record(B), after))
    assert (status, "Now passing" in text, "other subcases" in text) == (0, is_compared, not is_compared)
    assert diff(run(record(B), before), run(record(B, WRONG), after))[0] == is_compared


def test_calls_drawn_at_random_are_not_compared(diff):
    case = "ops/abs/float32/combinations"
    status, text = diff(
        results([record(A), record(case)]), results([record(A), record(case, WRONG)], explore=Explore(1.0, 1))
    )
    assert (status, "1 with calls drawn at random" in text) == (0, True)


RECORDS = st.sampled_from(
    [record, stopped, unclaimed, lambda x: record(x, WRONG), lambda x: record(x, MISSING), lambda x: None]
)


@given(st.lists(st.tuples(RECORDS, st.booleans(), st.booleans()), max_size=8))
def test_two_parts_of_one_run_show_no_regression_and_every_case_is_accounted_for(cases):
    made = [(make(f"ops/op{n}/float32/typical"), *where) for n, (make, *where) in enumerate(cases)]
    old, new = (results([x[0] for x in made if x[0] and x[side]]) for side in (1, 2))
    shared = shared_cases.share(old, new)
    assert list(shared_cases.regressions(old, new, shared)) == []
    ran = [x[1:] for x in made if x[0] and (x[0].checks or x[0].failures)]
    assert len(shared.pairs) == shared.judged == sum(map(all, ran))
    assert sum(map(len, shared.left_out.values())) == sum(a != b for a, b in ran)


@pytest.mark.parametrize(
    ("operators", "dtypes", "shrinks"),
    [
        (("sin",), ("float32",), False),
        (("abs", "neg"), ("int64",), False),
        (("abs", "sin"), ("float16", "int64"), False),
        (("abs", "neg"), ("float16",), True),
        (("neg", "sin"), None, True),
        (None, ("float32",), True),
    ],
)
def test_an_exclusion_shrinks_only_what_was_claimed(operators, dtypes, shrinks):
    gap = Exclusion("no", operators=("abs",), dtypes=("float16",))
    old = Profile(operators=("abs", "neg"), dtypes=("float16", "float32"), exclusions=(gap,))
    new = Profile(exclusions=(Exclusion("no", operators=operators, dtypes=dtypes),))
    assert bool(list(shrunken_claims(old, new))) == shrinks
