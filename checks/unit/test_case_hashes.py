"""`checks/case_hashes.py` names the cases that a change alters, and no others."""

import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
#: Each is a file, a change to it, and the one case that it alters.
CHANGES = [
    ("accuracy/budgets.toml", "\ncosh = { half = ", "\ncosh = { half = 1", "ops/cosh/float16/typical"),
    (
        "operators/activations/activation_calls.py",
        '"odd-size"',
        '"odd"',
        "ops/nn.functional.glu/float32/errors",
    ),
    ("catalogue/sizes.py", "PERIOD = 251", "PERIOD = 241", "ops/neg/int8/sizes"),
]
UNALTERED = "ops/linalg.qr/float32/typical", "random/bernoulli/float32/distribution"


def test_a_changed_bound_label_or_operand_shows(tmp_path):
    for directory in ("python", "suites"):
        shutil.copytree(ROOT / directory, tmp_path / directory)
    (tmp_path / "checks").mkdir()
    script = shutil.copy(ROOT / "checks" / "case_hashes.py", tmp_path / "checks")

    def tool(*arguments):
        return subprocess.run(
            [sys.executable, script, *arguments], cwd=tmp_path, capture_output=True, text=True
        )

    altered = sorted(case for *_, case in CHANGES)
    cases = [f"--case={case}" for case in (*altered, *UNALTERED)]
    assert tool("record", "before.tsv", *cases).returncode == 0
    for name, old, new, _ in CHANGES:
        path = tmp_path / "python" / "torchstone" / name
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))
    assert tool("record", "after.tsv", *cases).returncode == 0

    compared = tool("compare", "before.tsv", "after.tsv")
    lines = [*(f"{case}\taltered" for case in altered), "2 identical, 3 altered, 0 gone, 0 new"]
    assert (compared.returncode, compared.stdout.splitlines()) == (1, lines)
    assert tool("compare", "after.tsv", "after.tsv").returncode == 0
