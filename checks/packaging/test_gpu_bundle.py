"""`checks/gpu`, rehearsed on `sim`."""

import json
import os
import random
import runpy
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[1] / "gpu"


def test_the_archive_keeps_what_tells_most_and_stays_under_its_limit(tmp_path, monkeypatch, capsys):
    archive = runpy.run_path(SCRIPT)["archive"]
    monkeypatch.setitem(archive.__globals__, "MOST_BYTES", 100_000)
    monkeypatch.chdir(tmp_path)
    for name in (
        "results.json",
        "report.html",
        "repro/a.repro.py",
        *(f"logs/{n}.case.log" for n in range(9)),
    ):
        path = Path("torchstone-logs", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(random.Random(name).randbytes(30_000))
    archive()
    assert Path("torchstone-logs.zip").stat().st_size < 100_000
    with zipfile.ZipFile("torchstone-logs.zip") as kept:
        assert kept.namelist() == ["results.json", "repro/a.repro.py", "logs/0.case.log"]
    assert "8 files did not fit" in capsys.readouterr().out


@pytest.mark.release
def test_a_bundle_runs_for_a_time_and_goes_on_from_its_archive(tmp_path):
    version = "{}.{}".format(*sys.version_info)
    subprocess.run([sys.executable, SCRIPT, "pack", tmp_path / "b.tar.gz", "--python", version], check=True)
    with tarfile.open(tmp_path / "b.tar.gz") as bundle:
        bundle.extractall(tmp_path, filter="data")
    (tmp_path / "where.py").write_text(
        "import torchstone.sim, expecttest, msgspec, pytest\n"
        "assert all('torchstone-gpu' in x.__file__ for x in (torchstone, expecttest, msgspec, pytest))\n"
        "torchstone.sim.substitute('mul.out', lambda x, y, *, out: out.fill_(42))\n"
    )

    def run():
        command = [
            sys.executable,
            "torchstone-gpu/checks/gpu",
            "run",
            "60s",
            "--backend=sim",
            "--import=where",
        ]
        environment = {**os.environ, "PYTHONPATH": str(tmp_path), "PIP_NO_INDEX": "1"}
        assert subprocess.run(command, cwd=tmp_path, env=environment, check=False).returncode == 1
        shutil.rmtree(tmp_path / "torchstone-logs")
        with zipfile.ZipFile(tmp_path / "torchstone-logs.zip") as archive:
            assert any(name.startswith("repro/") for name in archive.namelist())
            cases = json.loads(archive.read("results.json"))["cases"]
        return {case["id"] for case in cases if case["outcome"] == "passed"}

    first = run()
    assert set() < first < run()
