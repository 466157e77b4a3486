"""`torchstone upstream` on `sim`, with whichever torch runs this: natively on 2.14, emulated before."""

import json
import os
import re
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest

HERE = Path(__file__).parent
CLASSIFIES = tuple(map(int, metadata.version("torch").split(".")[:2])) >= (2, 14)

PROFILE = """\
device = "sim"
imports = ["torchstone.sim"]
operators = ["aten::sin", "torch.cos"]
upstream.bypass_device_restrictions = ["TestLegacy"]
exclusions = [
  { class = "TestGraphs", reason = "no graphs" },
  { class = "TestOperators", tests = ["test_unsupported"], reason = "not yet" },
  { class = "TestOperators", tests = ["test_against_cpu","test_by_dtype"], dtypes = ["f64"], reason = "x" },
]
tolerances = [{ operators = ["sin"], factor = 8, reason = "a fast sine" }]
"""


@pytest.fixture
def upstream(tmp_path):
    shutil.copytree(HERE / "source", tmp_path / "source")

    def run(*options, profile='device = "sim"'):
        (tmp_path / "p.toml").write_text(profile)
        command = [
            sys.executable,
            "-m",
            "torchstone",
            "upstream",
            "--profile=p.toml",
            "--tests=source/test",
            "-n1",
        ]
        # A stray setting of the user's must not leave tests out.
        variables = {
            "PYTHONPATH": str(HERE.parents[1] / "python"),
            "PYTORCH_TESTING_DEVICE_EXCEPT_FOR": "sim",
        }
        done = subprocess.run(
            [*command, *options], cwd=tmp_path, env=os.environ | variables, capture_output=True, text=True
        )
        path = tmp_path / "torchstone-logs" / "results.json"
        cases = json.loads(path.read_text())["cases"] if path.exists() else []
        done.outcomes = {short(case["id"]): case["outcome"] for case in cases}
        return done

    return run


def short(case_id):
    return re.sub(r"upstream/test_style.py/Test|PRIVATEUSE1|SIM|_sim|_privateuse1|(?<=/)test_", "", case_id)


def test_all_four_options(upstream):
    run = upstream(profile=PROFILE)
    assert {name: outcome for name, outcome in run.outcomes.items() if outcome != "unclaimed"} == {
        "Operators/against_cpu_sin_float32": "passed",
        "Operators/against_cpu_cos_float32": "passed",
        "Operators/a_little_off_sin_float32": "passed",
        "Operators/a_little_off_cos_float32": "failed",
        "Operators/by_dtype_float32": "passed",
        "Operators/crashes": "crashed",
        "Operators/skipped": "unverified",
        "Operators/guarded": "unverified",
        "Legacy/guarded": "passed",
    }, run.stdout + run.stderr
    assert run.outcomes["Operators/against_cpu_sin_float64"] == "unclaimed"
    if CLASSIFIES:  # then PyTorch itself has applied the allowlist and the exclusions
        assert not [name for name in run.outcomes if re.search("tan|Graphs|unsupported", name)]
    assert run.returncode == 1
    for words in (
        "skips itself: slow (1 case)",
        "TestGraphs excluded: no graphs",
        "8 times the bound",
        "1 of 1 held",
    ):
        assert words in run.stdout


def test_classification(upstream):
    run = upstream("--hw-classification", "generic")
    unclassified = {} if CLASSIFIES else {"Driver/version": "passed"}
    assert (run.returncode, run.outcomes) == (0, {"Framework/sizes": "passed"} | unclassified)
    run = upstream("--hw-classification", "CUDA")
    if CLASSIFIES:
        assert run.outcomes == {"Driver/version": "passed"}
    else:
        assert (run.returncode, "classifies no test as CUDA" in run.stderr) == (2, True)


def test_a_file_that_has_no_tests_or_does_not_load_fails(upstream, tmp_path):
    (tmp_path / "source/test/test_none.py").write_text("")
    (tmp_path / "source/test/test_broken.py").write_text("import no_such_module")
    run = upstream("--file", "test_none", "--file", "test_broken.py")
    assert (run.returncode, set(run.outcomes.values()), len(run.outcomes)) == (1, {"failed"}, 2)
    assert "no_such_module" in run.stdout


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (
            'exclusions = [{ class = "TestGraph", reason = "x" }]',
            "p.toml:2: unknown test class 'TestGraph'; did",
        ),
        ('exclusions = [{ class = "TestGraphs", tests = ["test_captur"], reason = "x" }]', "'test_capture'"),
        ("", "holds the tests of PyTorch 2.6.0a0, and this is torch"),
    ],
)
def test_what_pytorch_would_pass_over_is_refused(upstream, tmp_path, line, words):
    if not line:
        (tmp_path / "source/version.txt").write_text("2.6.0a0\n")
    run = upstream(profile=f'device = "cpu"\n{line}')
    assert (run.returncode, words in run.stderr) == (2, True), run.stderr
