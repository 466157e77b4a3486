"""`--backend sim` needs no `--import`."""

import subprocess
import sys
import tomllib

import pytest

from torchstone.core.discovery import PACKAGE

COSH = "--backend sim --case ops/cosh/float32/typical -n 1"


def test_both_spellings_give_the_same_cases(torchstone):
    short = torchstone(f"run {COSH} --out short", out="short")
    assert (short.status, short.cases) == (0, torchstone(f"run {COSH} --import torchstone.sim").cases)


@pytest.mark.parametrize(
    ("options", "outcome"),
    [("", "waived"), ("--profile none", "failed"), ("--import torchstone.sim", "failed")],
)
def test_its_own_profile_applies_unless_another_or_a_module_is_named(torchstone, options, outcome):
    case = "ops/histc/float16/values"
    run = torchstone(f"run --backend sim --no-shrink -n 1 --case {case}:one-bin {options}")
    assert run.cases[case]["outcome"] == outcome


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("doctor --backend sim:1", "ok      import torchstone.sim\n"),
        (f"coverage {COSH}", "Core ATen: 1 of "),
        ("list --backend sim --op cosh", "ops/cosh/float32/typical\truns"),
    ],
)
def test_the_other_commands_find_it(torchstone, line, words):
    run = torchstone(line)
    assert (run.status, words in run.stdout) == (0, True), run.stdout + run.stderr


@pytest.mark.release
def test_the_profile_that_init_writes_needs_no_import(torchstone, tmp_path):
    assert torchstone("init p.toml --backend sim --op cosh").status == 0
    assert "imports" not in tomllib.loads((tmp_path / "p.toml").read_text())
    assert torchstone("run --profile p.toml --case ops/cosh/float32/typical").status == 0


def test_a_script_loads_it_even_beside_a_module_that_does_not(torchstone, tmp_path):
    backend = 'library.impl("cosh", lambda x: x.sinh(), "PrivateUse1")'
    run = torchstone(f"run {COSH}", backend=backend)
    script = run.out / run.cases["ops/cosh/float32/typical"]["explanation"]["script"]
    assert torchstone.script(script) == 1
    (tmp_path / "planted.py").write_text("")
    assert torchstone.script(script) == 0


def test_another_backend_may_have_the_name(torchstone):
    backend = """
        torch.utils.rename_privateuse1_backend("sim")
        torch._register_device_module("sim", type("Module", (), {"is_available": lambda: False}))
    """
    run = torchstone(f"run {COSH}", backend=backend)
    assert (run.status, "torch.sim.is_available() is False" in run.stderr) == (3, True), run.stderr


def test_the_plugin_finds_it(tmp_path, monkeypatch):
    (tmp_path / "test_it.py").write_text("def test_it(device): assert str(device) == 'sim:1'")
    monkeypatch.setenv("PYTHONPATH", str(PACKAGE.parent))
    command = [sys.executable, "-m", "pytest", "-p", "torchstone.plugin", "--backend", "sim:1"]
    assert " 1 passed" in subprocess.check_output(command, cwd=tmp_path, text=True)
