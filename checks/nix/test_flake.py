"""The flake's contract, on real PyTorch but only a few operators. Run it under nix/bootstrap."""

import json
import re
import shutil
import sysconfig
import uuid
from pathlib import Path

import pytest

from commands import FLAKES, OFFLINE, ROOT, SYSTEM, commit_all, run, write
from flakes import build, build_fails, built_by, evaluate, overridden, results

SUITES = sorted({path.parent.name for path in ROOT.glob("suites/*/*.py")} - {"nvidia"})
SLICE = f".#checks.{SYSTEM}.slice"
ISOLATION = f".#checks.{SYSTEM}.isolation"
COSH = ["--level", "smoke", "--op", "cosh"]


@pytest.fixture
def hostile(tmp_path):
    """A caller's environment, and modules in `tmp_path`, that a tester must ignore."""
    for name in ("torch", "torchstone", "sitecustomize"):
        (tmp_path / f"{name}.py").write_text("import os; os._exit(99)")
    return {
        "PYTHONPATH": str(tmp_path),
        "PYTHONHOME": str(tmp_path),
        "PYTEST_ADDOPTS": "--collect-only",
        "LD_LIBRARY_PATH": f"/usr/lib/{sysconfig.get_config_var('MULTIARCH')}",
    }


def test_each_test_runs_the_tester_of_its_name_and_a_tester_runs_no_test():
    attributes = ["cpu", *(f"cpu.{suite}" for suite in SUITES)]
    rows = [f"[ tests.{a}.drvPath testers.{a}.drvPath testers.{a}.meta.mainProgram ]" for a in attributes]
    for attribute, (test, tester, program) in zip(attributes, evaluate(f"[ {' '.join(rows)} ]"), strict=True):
        assert program == "torchstone-" + attribute.replace(".", "-")
        assert tester in built_by(test), attribute
        assert not any(path.endswith("-report.drv") for path in built_by(tester)), attribute


def test_a_label_makes_a_new_run_of_the_same_tester():
    relabelled = f'(tests.cpu.{SUITES[0]}.override {{ label = "again"; }}).report'
    old, new = evaluate(f"[ tests.cpu.{SUITES[0]}.report.drvPath {relabelled}.drvPath ]")
    assert built_by(old) ^ built_by(new) == {old, new}


def test_only_shipped_files_decide_whether_the_suites_run_again(copy):
    def identity() -> str:
        return run("nix", "eval", "--raw", f"path:{copy}#tests.cpu.drvPath").stdout

    def edit(name: str) -> None:
        (copy / name).write_text((copy / name).read_text() + "\n# edited\n")

    before = identity()
    for name in ("README.md", "pyproject.toml", "checks/run", "nix/bootstrap", "nix/runtime/download.py"):
        edit(name)
    assert identity() == before
    for directory in ("python/torchstone", f"suites/{SUITES[0]}"):
        edit(str(next((copy / directory).glob("*.py"))))
        assert before != (before := identity())


@pytest.mark.parametrize("name", ["name", "report"])
def test_a_suite_may_not_shadow_an_attribute(copy, name):
    (copy / "suites" / name).mkdir()
    assert f"suites/{name} needs another name" in build_fails(f"path:{copy}#tests.cpu")


def test_a_green_test_holds_the_results_and_was_sandboxed():
    out = build(SLICE)
    assert {case["op"] for case in results(out)["cases"]} >= {"add", "cosh", "sum"}
    assert results(out)["environment"]
    assert (out / "summary.txt").read_text()
    assert json.loads((out / "build.json").read_text()) == {"exit_status": 0, "label": "", "sandboxed": True}


def test_a_builds_log_has_plain_lines_of_progress():
    log = run("nix", "log", build(f"{SLICE}.report")).stdout
    assert re.search(r"^\d+ of \d+ cases, 0 failing", log, re.MULTILINE)
    assert "\x1b" not in log


def test_a_rebuilt_report_is_identical():
    build(f"{SLICE}.report")
    run("nix", "build", "--no-link", "--rebuild", f"{SLICE}.report")


@pytest.mark.release
def test_a_rebuilt_report_of_every_suite_is_identical():
    build(".#tests.cpu.report")
    run("nix", "build", "--no-link", "--rebuild", ".#tests.cpu.report")


@pytest.mark.parametrize("shards", [pytest.param(1, marks=pytest.mark.release), 2])
def test_a_wrong_kernel_fails_the_gate_and_the_error_says_where_the_logs_are(shards):
    plugins = ROOT / "checks/nix/plugins"
    arguments = '[ "--op=cosh" "--dtype=float32" ]'
    backend = f'modules = [ "cosh_is_42" ]; pythonPath = [ {plugins} ]; shards = {shards};'
    error = build_fails(*overridden(f'level = "smoke"; args = {arguments}; {backend}'))
    report = Path(re.search(r"logs are in (\S+)", error)[1])
    assert (report / "summary.txt").read_text().split("\n")[-2].strip() in error
    assert "failed" in {case["outcome"] for case in results(report)["cases"]}
    assert "got 42" in (report / "summary.txt").read_text()
    assert "got 42" in (report / "summary.json").read_text()
    assert any("the wrong cosh ran" in log.read_text() for log in (report / "logs").rglob("*.log"))


@pytest.mark.parametrize(
    ("settings", "status"),
    [('device = "cuda";', 3), pytest.param('args = [ "--op=cossh" ];', 2, marks=pytest.mark.release)],
)
def test_a_run_that_did_not_complete_leaves_no_report_to_cache(settings, status):
    assert f"did not complete (exit status {status})" in build_fails(*overridden(settings, ".report"))


def test_plain_nix_builds_with_no_network_and_no_nixpkgs(tmp_path):
    plain = {"NIX_CONFIG": FLAKES, "XDG_CACHE_HOME": str(tmp_path)}
    fresh = overridden(f'level = "smoke"; args = [ "--op=cosh" ]; label = "{uuid.uuid4()}";')
    run(*OFFLINE, "nix", "build", "--out-link", tmp_path / "result", *fresh, env=plain)
    assert "passed" in {case["outcome"] for case in results(tmp_path / "result")["cases"]}


def test_the_sandbox_isolates():
    assert build(ISOLATION).read_text() == "network: none\nhost files: none\nforeign libraries: none\n"


@pytest.mark.release
def test_the_isolation_check_notices_each_leak(tmp_path):
    python = build(".#testers.cpu.python")
    stray = shutil.copy(python / "lib/libz.so.1", tmp_path / "stray.so")
    leaky = {"LD_PRELOAD": str(stray), "out": str(tmp_path / "out")}
    found = run(python / "bin/python", "-B", "checks/nix/isolation.py", env=leaky, status=1).stdout
    assert re.search(r"network: (?!none)", found), "this test needs a machine with a network"
    assert "host files: /usr" in found
    assert f"foreign libraries: {stray}\n" in found


@pytest.mark.release
def test_a_tester_outside_the_sandbox_ignores_the_host_and_agrees_with_the_test(tmp_path, hostile):
    selection = [*COSH, "--op", "add", "--op", "sum", "-n", "1"]
    run("nix", "run", f"{ROOT}#testers.cpu", "--", "here", *selection, cwd=tmp_path, env=hostile)
    assert results(tmp_path / "here")["cases"] == results(build(SLICE))["cases"]


def test_a_suite_tester_runs_that_suite_and_has_a_default_log_directory(tmp_path, hostile):
    run("nix", "run", f"{ROOT}#testers.cpu.ops", "--", *COSH, "-n", "1", cwd=tmp_path, env=hostile)
    cases = results(tmp_path / "torchstone-logs")["cases"]
    assert {case["suite"] for case in cases if case["op"] == "cosh"} == {"ops"}


def test_the_default_package_is_the_command():
    assert "--backend" in run("nix", "run", ".", "--", "run", "--help").stdout


def test_the_dev_shell_has_the_pinned_torch_and_the_working_tree():
    script = "import torch, torchstone; print(torch.backends.cpu.get_cpu_capability(), torchstone.__file__)"
    output = run("nix", "develop", "--offline", "--command", "python", "-Bc", script).stdout
    assert output.split() == ["AVX2", str(ROOT / "python/torchstone/__init__.py")]


def test_the_formatter_rewrites_the_files_it_is_given_and_no_others(copy):
    untidy = {"a.py": "x = ( 'a' )\n", "a.nix": "a: { a = a; }\n", "notes": "x = ( 'a' )\n"}
    commit_all(copy)
    write(copy / "named", untidy)
    write(copy / "other", untidy)
    run("nix", "fmt", "named", cwd=copy)
    tidy = untidy | {"a.py": 'x = "a"\n', "a.nix": "a: { inherit a; }\n"}
    for directory, expected in (("named", tidy), ("other", untidy)):
        assert {name: (copy / directory / name).read_text() for name in untidy} == expected
    assert "no such file or directory: absent" in run("nix", "fmt", "absent", cwd=copy, status=2).stderr
    run("nix", "fmt", cwd=copy / "other")
    assert (copy / "other/a.py").read_text() == tidy["a.py"]
