"""Torchstone as a user of pip gets it: beside their own torch, and run from somewhere else."""

import json
import re
import shutil
import sys
import zipfile
from pathlib import Path

import pytest

from commands import ROOT, run

(TORCH,) = re.findall(r"^torch==\S+", (ROOT / "checks/requirements.txt").read_text(), re.MULTILINE)
NO_CHECKOUT = {"PYTHONPATH": ""}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built by way of the source distribution, so that a file missing from either shows."""
    directory = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", directory)
    (wheel,) = directory.glob("*.whl")
    return wheel


def fingerprint(venv: Path) -> dict[Path, tuple[int, int]]:
    """Changes if any file of torch is added, removed or rewritten, even with the same bytes."""
    (site,) = venv.glob("lib/python*/site-packages")
    files = (path for top in ("torch", "torch-*") for path in site.glob(f"{top}/**/*") if path.is_file())
    return {path: (path.stat().st_ino, path.stat().st_ctime_ns) for path in files}


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    directory = tmp_path_factory.mktemp("venv")
    run(sys.executable, "-m", "venv", directory)
    run(directory / "bin/pip", "install", "--no-compile", TORCH, cwd=directory, env=NO_CHECKOUT)
    yield directory
    shutil.rmtree(directory)


@pytest.fixture(scope="module", params=["wheel", "git"])
def torchstone(request, venv):
    source = request.getfixturevalue("wheel") if request.param == "wheel" else f"git+file://{ROOT}"
    before = fingerprint(venv)
    run(venv / "bin/pip", "install", "--no-compile", source, cwd=venv, env=NO_CHECKOUT)
    assert before, "found no torch to watch"
    assert fingerprint(venv) == before, "the install touched the user's torch"
    yield venv / "bin/torchstone"
    run(venv / "bin/pip", "uninstall", "--yes", "torchstone", cwd=venv, env=NO_CHECKOUT)


def test_the_wheel_holds_the_package_and_the_suites_and_nothing_else(wheel):
    tracked = run("git", "ls-files", "python", "suites").stdout.splitlines()
    expected = {re.sub("^suites/", "torchstone/suites/", name).removeprefix("python/") for name in tracked}
    assert {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name} == expected


def test_the_wheel_asks_for_no_torch(wheel):
    with zipfile.ZipFile(wheel) as archive:
        (metadata,) = (archive.read(name) for name in archive.namelist() if name.endswith("/METADATA"))
    required = re.findall(r"^Requires-Dist: ([\w-]+)", metadata.decode(), re.MULTILINE)
    assert "pytest" in required
    assert "torch" not in required


@pytest.mark.parametrize(
    "selection",
    [
        pytest.param(["--op", "add", "--op", "cosh", "--op", "sum"], id="slice"),
        pytest.param([], id="whole", marks=pytest.mark.release),
    ],
)
def test_smoke_passes_from_another_directory(torchstone, selection, tmp_path):
    run(torchstone, "run", "--backend", "cpu", "--level", "smoke", *selection, cwd=tmp_path, env=NO_CHECKOUT)
    cases = json.loads((tmp_path / "torchstone-logs/results.json").read_text())["cases"]
    assert {case["op"] for case in cases if case["outcome"] == "passed"} >= {"add", "cosh", "sum"}
