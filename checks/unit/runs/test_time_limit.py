"""`--time-limit`. The clock is the test's: the time is up once the backend has made the file `late`."""

import random
from pathlib import Path

import msgspec
import pytest
from stored_runs import WRONG, record, results, stopped

from torchstone.core.results import Explore, Selection, Verdict, encode
from torchstone.reports import assembly, loading
from torchstone.runner import deadline, exploring, plan, priority
from torchstone.runner.execution import Execution, Options

OPERATORS = ("cosh", "sinh", "acosh", "asinh", "atanh", "tan")
PATTERN = f"ops/{{{','.join(OPERATORS)}}}/float32/typical"
RUN = f"run --backend cpu -n 1 --case {PATTERN} --time-limit 1h --op {' --op '.join(OPERATORS)}"
VERIFY = "verify torchstone-logs --partial"
STALL = """
def stall(*arguments):
    open("late", "w").close()
    time.sleep(600)
"""


def ordered(**selection):
    return priority.most_telling_first(plan.select("cpu", Selection(**selection)))


@pytest.fixture(scope="module")
def order():
    return [case.id for case in ordered(cases=(PATTERN,), ops=OPERATORS)]


@pytest.fixture
def timed(torchstone, tmp_path):
    def run(line, stalls=None, wrong=None, more="", **options):
        (tmp_path / "late").unlink(missing_ok=True)
        backend = STALL + more
        for case_id, body in ((stalls, "stall"), (wrong, "lambda x: x * 0 + 42")):
            backend += f"\nkernel({case_id.split('/')[1]!r})({body})" if case_id else ""
        return torchstone(line, backend=backend, **{"profile": ""} | options)

    torchstone.before = lambda: setattr(deadline, "monotonic", lambda: 10**6 * Path("late").exists())
    return run


def outcomes(run, order):
    return [run.cases.get(case_id, {}).get("outcome") for case_id in order]


def test_it_stops_in_a_slow_case_and_goes_on_where_it_stopped(timed, torchstone, order):
    run = timed(RUN, stalls=order[2])
    assert (run.status, run.results["verdict"], run.results["not_run"]) == (0, "partial", 3)
    assert outcomes(run, order) == ["passed", "passed", "unverified", None, None, None]
    assert f"Stopping at the time limit of 3600 s; running {order[2]}" in run.stderr

    refused, verified = torchstone("verify torchstone-logs"), torchstone(VERIFY)
    assert (refused.status, "it had a time limit" in refused.stdout, verified.status) == (1, True, 0)
    assert f"1 case stopped at the limit: {order[2]}\nNot verified: 3 of 6 cases" in verified.stdout

    run = timed(f"{RUN} --resume --time-limit 2h", stalls=order[4], wrong=order[0])
    assert "2 cases carried over, 4 left to run" in run.stdout
    assert (run.status, outcomes(run, order)) == (0, [*["passed"] * 4, "unverified", None])
    run = timed(RUN.replace("--time-limit 1h", "--resume"))
    assert (run.status, outcomes(run, order), run.results["not_run"]) == (0, ["passed"] * 6, 0)
    assert "time_limit" not in run.results["contract"]["selection"]


def test_the_limit_stops_a_profiles_own_tests_too(timed, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/test_mine.py").write_text(
        f"import os, time\n{STALL}\ndef test_a(): pass\n"
        "def test_b(): os.path.exists('quick') or stall()\ndef test_c(): pass\n"
    )
    line, profile = "run --backend cpu -n 1 --suite extra --time-limit 1h", 'test_directories = ["mine"]'
    run = timed(line, profile=profile)
    assert [case["outcome"] for case in run.results["cases"]] == ["passed", "unverified", "unverified"]
    (tmp_path / "quick").touch()
    run = timed(f"{line} --resume", profile=profile)
    assert [case["outcome"] for case in run.results["cases"]] == ["passed"] * 3


def test_a_failure_is_explained_in_time_and_cannot_be_cut_out(timed, torchstone, order):
    run = timed(RUN, wrong=order[0], stalls=order[5])
    assert (run.status, outcomes(run, order)[:5]) == (1, ["failed", *["passed"] * 4])
    assert (run.out / run.cases[order[0]]["explanation"]["script"]).exists()

    honest = loading.load(run.out)
    for removed, not_run, words in (
        (0, 1, f"1 case missing: {order[0]}"),
        (5, 0, "counts 0 cases as not run"),
    ):
        kept = [*honest.controls, *(x for x in honest.cases if x.id != order[removed])]
        forged = assembly.assemble(honest.contract, honest.environment, kept, not_run=not_run)
        (run.out / "results.json").write_bytes(encode(forged))
        verified = torchstone(VERIFY)
        assert (verified.status, words in verified.stdout) == (1, True), verified.stdout


def test_a_failure_whose_explanation_is_cut_off_is_still_reported(timed, order):
    run = timed(RUN, wrong=order[0], stalls=order[1])
    assert (run.status, outcomes(run, order)[:3]) == (1, ["failed", "unverified", None])
    assert "explanation" not in run.cases[order[0]]


def test_it_is_not_green_without_the_controls_or_a_case(timed, order):
    run = timed(RUN, stalls=order[0])
    assert (run.status, run.results["verdict"]) == (3, "unverified")
    run = timed(RUN, more="stall()")
    assert (run.status, run.results["not_run"]) == (3, 6)
    assert "before the negative controls had run" in run.stdout

    timed(RUN, stalls=order[2])
    run = timed(f"{RUN} --resume", more="stall()")
    assert (run.status, outcomes(run, order)[:4]) == (3, ["passed", "passed", "unverified", None])
    run = timed(f"{RUN} --resume")
    assert (run.status, {x["outcome"] for x in run.results["controls"]}) == (0, {"passed"})


def test_shards_merge_and_verify_though_each_stopped_elsewhere(timed, torchstone):
    first, second = (
        [x.id for x in ordered(cases=(PATTERN,), ops=OPERATORS, shard=(index, 2))] for index in (1, 2)
    )
    assert timed(f"{RUN} --shard 1/2 --out one", stalls=first[1]).status == 0
    assert timed(f"{RUN} --shard 2/2 --out two --time-limit 2h").status == 0
    run = torchstone("merge one two")
    assert (run.status, run.results["verdict"], run.results["not_run"]) == (0, "partial", 1)
    assert outcomes(run, first + second) == ["passed", "unverified", None, *["passed"] * 3]
    verified = torchstone(VERIFY)
    assert (verified.status, "in each of 2 shards" in verified.stdout) == (0, True)


def test_a_case_that_was_not_yet_watched_for_a_fallback_does_not_pass(timed, order):
    more = f"import torchstone.sim\ntorchstone.sim.substitute({order[3].split('/')[1]!r}, stall)"
    run = timed(RUN.replace("cpu", "sim"), more=more, profile='cpu_fallback = "forbid"')
    assert (run.status, outcomes(run, order)[:5]) == (
        0,
        ["passed", "passed", "unverified", "unverified", None],
    )


OTHER, ADD = record("runtime/threads"), "ops/add/float32/typical"


@pytest.mark.parametrize(
    ("run", "verdict"),
    [
        (results([OTHER], not_run=5), Verdict.UNVERIFIED),
        (results([OTHER, stopped(ADD)], shard=(1, 2)), Verdict.UNVERIFIED),
        (results([OTHER], not_run=5, suites=("runtime", "ops")), Verdict.UNVERIFIED),
        (results([OTHER], not_run=5, cases=("*",)), Verdict.UNVERIFIED),
        (results([OTHER], not_run=5, suites=("runtime",)), Verdict.PARTIAL),
        (results([record(ADD)]), Verdict.PARTIAL),
        (results([record(ADD)], control=stopped("controls/wrong-value")), Verdict.UNVERIFIED),
        (results([record(ADD, WRONG)], control=stopped("controls/wrong-value")), Verdict.NOT_CONFORMANT),
        (results([record(ADD)], not_run=5, interrupted=True), Verdict.INCOMPLETE),
        (results([record(ADD)], not_run=5, time_limit=msgspec.UNSET), Verdict.INCOMPLETE),
    ],
)
def test_the_verdict_of_a_run_that_was_cut_short(run, verdict):
    assert run.verdict is verdict


def test_breadth_comes_before_depth_and_a_cases_place_is_its_own():
    cases = priority.most_telling_first([*plan.all_cases("cpu"), *plan.controls()])
    place = {case.id: number for number, case in enumerate(cases)}
    assert set(cases[: len(plan.controls())]) >= {x for x in cases if x.test.suite == "controls"}
    assert len({case.op_name for case in cases[:140]}) > 120
    chain = ["mm/float32/typical", "mm/float32/layouts", "mm/float32/combinations", "cosh/float32/layouts"]
    places = [place[f"ops/{name}"] for name in (*chain, "cosh/complex64/layouts", "mm/float32/large")]
    assert places == sorted(places)
    some = random.Random(0).sample(cases, 500)
    assert priority.most_telling_first(some) == sorted(some, key=lambda case: place[case.id])


def test_exploring_ends_well_before_the_limit():
    selection = Selection(ops=("cosh",), dtypes=("float32",), explore=Explore(3600, 1), time_limit=60)
    execution = Execution(Options("cpu", selection=selection))
    tasks = exploring.with_exploration(execution._tasks(execution.cases), selection, 1)
    assert sum(task.job.exploration.seconds for task in tasks if task.job.exploration) == 30
