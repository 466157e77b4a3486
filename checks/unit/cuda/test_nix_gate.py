"""No check has a GPU on which `tests.cuda` could be red, so its gate's message is checked here."""

import json
import os
import subprocess
import sys
from pathlib import Path

GATE = Path(__file__).parents[3] / "nix" / "backend" / "gate.py"


def test_a_red_gate_says_how_to_bind_a_profile(tmp_path):
    (tmp_path / "summary.txt").write_text("Verdict: not conformant\n")
    (tmp_path / "build.json").write_text('{"exit_status": 1}')
    spec = {"report": str(tmp_path), "bind": {"name": "cuda", "torchstone": "/bin/torchstone"}}
    environment = {**os.environ, "SPEC": json.dumps(spec)}
    gate = subprocess.run([sys.executable, GATE], env=environment, capture_output=True, text=True)
    assert gate.returncode == 1
    assert [line.strip() for line in gate.stderr.splitlines()[-2:]] == [
        f"/bin/torchstone baseline --bind {tmp_path} > gpu.toml",
        "tests.cuda.override { profile = ./gpu.toml; }",
    ]
