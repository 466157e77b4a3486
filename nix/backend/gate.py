"""Becomes a link to a conformant report; fails on any other, saying where it is."""

import json
import os
import sys
from pathlib import Path

spec = json.loads(os.environ["SPEC"])
report = Path(spec["report"])

sys.stdout.buffer.write((report / "summary.txt").read_bytes().rstrip() + b"\n")
sys.stdout.flush()

# Nix quotes only the last ten lines of a failed build, so these come last and are few.
if json.loads((report / "build.json").read_text())["exit_status"] != 0:
    lines = [
        f"Not conformant. The summary, results and logs are in {report}",
        "Nix keeps that report. To run again, `nix store delete` it or override the test's `label`.",
    ]
    if bind := spec["bind"]:
        lines += [
            "To accept these failures, and fail on any change from them on this GPU, driver and torch:",
            f"  {bind['torchstone']} baseline --bind {report} > gpu.toml",
            f"  tests.{bind['name']}.override {{ profile = ./gpu.toml; }}",
        ]
    sys.exit("\n".join(lines))
Path(os.environ["out"]).symlink_to(report)
