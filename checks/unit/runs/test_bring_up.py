"""docs/bring-up.md, command by command; and `doctor` and `init` on backends that are worse off."""

import re
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]


@pytest.mark.parametrize(
    ("end", "statuses"),
    [
        pytest.param(
            "$ torchstone run --profile young.toml --out",
            [0, 1, 0, 1, 1, 0, 0, 1, 1, 0],
            id="up to whole runs",
        ),
        pytest.param(
            None, [0, 1, 0, 1, 1, 0, 0, 1, 1, 0, 0, 0, 0, 0, 0], id="all", marks=pytest.mark.release
        ),
    ],
)
def test_the_guide(torchstone, tmp_path, monkeypatch, end, statuses):
    page = (ROOT / "docs" / "bring-up.md").read_text()
    page = f"{page[: page.index(end)]}```" if end else page
    shutil.copy(ROOT / "examples" / "young.py", tmp_path)
    profile, verdicts = tmp_path / "young.toml", []

    def run(line):
        if line.startswith("export "):
            monkeypatch.setenv(*line.removeprefix("export ").split("="))
            return ""
        if not line.startswith("torchstone "):
            return subprocess.check_output(line, shell=True, cwd=tmp_path, text=True)
        line, appends, _ = line.removeprefix("torchstone ").partition(" >> ")
        done = torchstone(subprocess.check_output(["bash", "-c", f"echo {line}"], text=True))
        assert done.status == ("Verdict: not conformant" in done.stdout), done.stdout + done.stderr
        verdicts.append(done.status)
        if appends:
            profile.write_text(profile.read_text() + done.stdout)
        return done.stdout

    for kind, text in re.findall(r"```(\w+)\n(.*?)```", page, re.S):
        if kind == "toml":
            profile.write_text(f"{profile.read_text()}\n{text}")
        for line, *shown in map(str.splitlines, text.split("$ ")[1:]):
            printed = run(line)
            for expected in shown:
                pattern = ".*".join(map(re.escape, expected.replace(" …", "…").split("…")))
                assert re.search(f"^{pattern}$", printed, re.M), f"{line}\nlacks {expected}\n{printed}"
    assert verdicts == statuses


@pytest.fixture
def installed(tmp_path):
    """A backend that torch loads by itself, and that is `source`."""

    def install(source):
        (tmp_path / "bad-1.dist-info").mkdir()
        (tmp_path / "bad-1.dist-info" / "METADATA").write_text("Name: bad\nVersion: 1\n")
        (tmp_path / "bad-1.dist-info" / "entry_points.txt").write_text("[torch.backends]\nbad = bad:load\n")
        (tmp_path / "bad.py").write_text(f"import os\ndef load():\n    {source}")

    return install


def test_doctor_names_a_backend_that_takes_import_torch_down(torchstone, installed):
    installed("os.abort()")
    run = torchstone("doctor --backend bad")
    assert (run.status, run.stdout.splitlines()[0]) == (
        3,
        "FAILED  import torch: the process died of Aborted",
    )
    assert "is at fault: bad (bad:load)" in run.stdout


def test_doctor_stops_at_a_copy_that_loses_data(torchstone):
    backend = 'import torchstone.sim; torchstone.sim.substitute("copy_", lambda to, *rest: to.zero_())'
    run = torchstone("doctor --backend sim", backend=backend)
    assert (run.status, "ok      copy to the device" in run.stdout) == (3, True)
    assert "FAILED  copy back: got [[0.0, " in run.stdout


def test_init_leaves_out_what_is_missing_and_not_what_is_wrong(torchstone, tmp_path):
    backend = """
        import torchstone.sim

        def missing(*args, **kwargs):
            raise NotImplementedError

        torchstone.sim.substitute("sinh", lambda x: x.sinh() + 1)
        torchstone.sim.substitute("cosh", lambda x: missing() if x.dtype == torch.float64 else x.cosh())
        torchstone.sim.substitute("tan", missing)
        for name in ("cosh.out", "sinh.out"):
            torchstone.sim.substitute(name, missing)
        torch.Stream = missing
    """
    line = "init p.toml --backend sim --op sinh --op cosh --op tan"
    assert torchstone(line, backend=backend).status == 0
    profile = tomllib.loads((tmp_path / "p.toml").read_text())
    assert profile["operators"] == ["cosh", "sinh"]
    assert [(x["operators"], x["dtypes"]) for x in profile["exclusions"]] == [(["cosh"], ["float64"])]
    assert {"out", "streams", "backward", "views"}.intersection(profile["capabilities"]) == {"out", "streams"}
    assert "p.toml exists" in torchstone(line, backend=backend).stderr
