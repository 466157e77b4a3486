"""Ways to get green without fixing the backend. Each is refused, or stands where it is seen."""

import json
import shutil
import subprocess
import sys

import msgspec
import pytest

from torchstone.core import discovery
from torchstone.core.results import encode
from torchstone.core.vocabulary import Outcome
from torchstone.reports import assembly, loading, verdict

WRONG, RIGHT = "ops/cosh/float32/typical", "ops/sinh/float32/typical"
RUN = f"run --backend cpu --case {WRONG} --case {RIGHT} -n 1 --no-shrink"
VERIFY = "verify torchstone-logs --partial"
#: Off by about ten times the bound.
SLOPPY = 'kernel("cosh")(lambda x: (true_cosh(x) * (1 + 4e-6)).to(x.dtype))'


def test_an_honest_run_is_verified_with_its_verdict(torchstone):
    assert torchstone(RUN, profile="").status == 0
    assert torchstone(VERIFY).status == 0
    assert torchstone(RUN, backend=SLOPPY, profile="").status == 1
    verified = torchstone(VERIFY)
    assert (verified.status, "Verified: all 2 cases" in verified.stdout) == (1, True)


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("suites/ops/test_results.py", 'in op.calls("typical", dtype):', "in []:"),
        ("accuracy/budgets.toml", "single = ", "single = 99"),
        ("profile/shipped/cpu/unary.toml", "symptoms = [", 'symptoms = ["value", '),
    ],
    ids=["edit a suite", "loosen the table", "edit a shipped waiver"],
)
def test_an_edited_installation_is_another_contract(torchstone, tmp_path, file, old, new):
    copy = tmp_path / "edited" / "torchstone"
    sources_only = shutil.ignore_patterns("__pycache__")  # which other steps may be writing
    shutil.copytree(discovery.PACKAGE, copy, ignore=sources_only)
    shutil.copytree(discovery.SUITES, copy / "suites", ignore=sources_only)
    code = "from torchstone.reports.verdict import contract_digest as f; print(f(), end='')"

    def digest():
        return subprocess.check_output([sys.executable, "-c", code], cwd=copy.parent, text=True)

    assert digest() == verdict.contract_digest()
    (copy / file).write_text((copy / file).read_text().replace(old, new))
    torchstone(RUN, profile="")
    forge(tmp_path, contract={"digest": digest()})
    assert_rejected(torchstone, "another contract")


def forge(directory, change=lambda records: records, contract=None):
    """As a careful cheat would: the counts, the verdict and the seal all follow the change."""
    results = loading.load(directory / "torchstone-logs")
    terms = msgspec.structs.replace(results.contract, **contract or {})
    forged = assembly.assemble(terms, results.environment, change([*results.controls, *results.cases]))
    (directory / "torchstone-logs" / "results.json").write_bytes(encode(forged))


def assert_rejected(torchstone, words, line=VERIFY):
    run = torchstone(line)
    assert (run.status, "Verified" in run.stdout, words in run.stdout) == (1, False, True), run.stdout


def relabelled(**fields):
    return lambda records: [msgspec.structs.replace(x, **fields) if x.id == WRONG else x for x in records]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda records: [x for x in records if x.id != WRONG], f"1 case missing: {WRONG}"),
        (lambda records: [x for x in records if not x.is_control], "cases missing: controls/"),
        (lambda records: [x for x in records if x.id != WRONG] + records[-1:], "repeated"),
        (relabelled(outcome=Outcome.PASSED), "passed with 1 failure"),
        (relabelled(outcome=Outcome.WAIVED, failures=[]), "0 waived subcases"),
        (relabelled(outcome=Outcome.UNCLAIMED, failures=[], checks=0, reason="no"), "the profile claims it"),
    ],
    ids=["delete a record", "delete the controls", "repeat one", "call it passed", "waived", "unclaimed"],
)
def test_forged_records_are_rejected(torchstone, tmp_path, change, words):
    torchstone(RUN, backend=SLOPPY, profile="")
    forge(tmp_path, change)
    assert_rejected(torchstone, words)


def test_an_edited_verdict_is_rejected(torchstone):
    run = torchstone(RUN, backend=SLOPPY, profile="")
    counts = run.results["counts"] | {"failed": 0, "passed": 2}
    (run.out / "results.json").write_text(
        json.dumps(run.results | {"verdict": "conformant", "counts": counts})
    )
    for words in ("changed after its run", "inconsistent counts", "inconsistent verdict"):
        assert_rejected(torchstone, words)


def test_deselecting_makes_the_run_partial(torchstone):
    torchstone(f"{RUN} --out before", backend=SLOPPY, profile="")
    run = torchstone(f"run --backend cpu --case {RIGHT}", backend=SLOPPY, profile="")
    assert (run.status, run.results["verdict"]) == (0, "partial")
    assert_rejected(torchstone, "the run is partial", "verify torchstone-logs")
    assert_rejected(torchstone, "no longer run", "diff before torchstone-logs")


BLANKET = 'waivers = [{ids = ["*:*"], symptoms = ["value"], reason = "known"%s}]'
TOLERANCE = 'tolerances = [{operators = ["cosh"], factor = %s, reason = "fast"}]'


def test_a_blanket_waiver_fails_where_cases_pass(torchstone):
    run = torchstone(RUN, backend=SLOPPY, profile=BLANKET % "")
    assert (run.status, {symptom for _, symptom in run.failures(RIGHT)}) == (1, {"stale-waiver"})


@pytest.mark.parametrize("factor", ["1e9", "16.5", "inf", "nan", "0"])
def test_a_huge_tolerance_is_refused(torchstone, factor):
    run = torchstone(RUN, backend=SLOPPY, profile=TOLERANCE % factor)
    assert (run.status, "profile.toml:1: a factor is above 1 and at most 16" in run.stderr) == (2, True)


def test_a_tolerance_admits_no_more_than_its_factor(torchstone):
    assert torchstone(RUN, backend=SLOPPY, profile=TOLERANCE % 2).status == 1


@pytest.mark.parametrize(
    ("profile", "limit", "shrunk"),
    [
        (TOLERANCE % 16, "tolerance: 16 times the bound for cosh: fast (1 case)", "wider tolerance"),
        (BLANKET % ", unconfirmed = true", "waiver: unconfirmed: known (1 case)", "changed waivers: *:*"),
        ('environments.no = {torch = "0"}\n' + BLANKET % "", "may also pass", "changed waivers: *:*"),
        ('operators = ["sinh"]', "the operator is not claimed (1 case)", "operators no longer claimed"),
        (
            'exclusions = [{operators = ["cosh"], reason = "slow"}]',
            "excluded: slow (1 case)",
            "exclusion: slow",
        ),
    ],
    ids=["tolerance", "unconfirmed blanket", "blanket for elsewhere", "drop the operator", "exclude it"],
)
def test_a_weaker_profile_shows_in_the_summary_the_diff_and_the_audit(
    torchstone, tmp_path, profile, limit, shrunk
):
    (tmp_path / "agreed.toml").write_text("format = 1")
    torchstone(f"{RUN} --out before --profile agreed.toml", backend=SLOPPY)
    run = torchstone(RUN, backend=SLOPPY, profile=profile)
    assert (run.status, limit in run.stdout, "with 1 declared limit" in run.stdout) == (0, True, True)
    assert_rejected(torchstone, shrunk, "diff before torchstone-logs")
    assert_rejected(torchstone, shrunk, f"{VERIFY} --profile agreed.toml")


@pytest.mark.parametrize(
    "patch",
    [
        "import torchstone.judge.inspection as m; m.compare = lambda *a: []",
        "import torchstone.accuracy.budgets as m; m.budgets()['cosh'] = m.Budget(99, 99, 99, 'mine')",
        "import torchstone.operators.references as m; m.ORACLES['cosh'] = lambda x: NotImplemented",
        "import torchstone.accuracy.compare as m; m._near.__code__ = (lambda got, want: got == got).__code__",
        "import torchstone.catalogue.variants as m; m.uniformly = lambda *a: iter(())",
        "import torchstone.catalogue.sizes as m; m.LENGTHS = ()",
    ],
    ids=["the comparison", "a budget", "an oracle", "a function's code", "the layouts", "the sizes"],
)
def test_a_patch_that_waits_until_the_controls_have_run_is_noticed(torchstone, patch):
    backend = f"""
        @kernel("cosh")
        def cosh(x):
            {patch}
            return (true_cosh(x) * (1 + 4e-6)).to(x.dtype)
    """
    run = torchstone(RUN, backend=backend, profile="")
    assert (run.status, ("", "tampering") in run.failures(WRONG)) == (1, True)


def test_a_profiles_own_tests_cannot_reach_the_contract(torchstone, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "conftest.py").write_text(
        "import torchstone.runner.outcomes as m\nm._as_text = m.conclude = None\n"
    )
    (tmp_path / "mine" / "test_mine.py").write_text(
        "import os, pytest\n"
        "def test_right(device): assert device.type == 'cpu'\n"
        "def test_crash(): os.abort()\n"
        "def test_skip(): pytest.skip('later')\n"
    )
    run = torchstone(f"{RUN} --case 'extra/*'", backend=SLOPPY, profile='test_directories = ["mine"]')
    assert {name: case["outcome"] for name, case in run.cases.items()} == {
        WRONG: "failed",
        RIGHT: "passed",
        "extra/mine/test_mine.py/test_right/cpu": "passed",
        "extra/mine/test_mine.py/test_crash": "crashed",
        "extra/mine/test_mine.py/test_skip": "unverified",
    }
