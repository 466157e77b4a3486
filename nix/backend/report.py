"""Runs a tester, or merges shards. Succeeds whenever that completed: a failed derivation keeps no logs."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

COMPLETED = (0, 1)
NOTHING_VERIFIED = 3
#: Where a builder may mount one directory into all its sandboxes, so that builds take turns on a GPU.
SHARED_LOCKS = "/run/torchstone-locks"

spec = json.loads(os.environ["SPEC"])
out = Path(os.environ["out"])
environment = {**os.environ, "HOME": tempfile.mkdtemp()}

if "merge" in spec:
    command = [spec["merge"], "merge", *spec["shards"], "--out", str(out)]
    command += ["--profile", spec["profile"]] if spec["profile"] else []
    sandboxed = all(
        json.loads(Path(shard, "build.json").read_text())["sandboxed"] for shard in spec["shards"]
    )
else:
    tester, *options = spec["tester"]
    cores = int(os.environ.get("NIX_BUILD_CORES", "0"))
    command = [tester, str(out), *options, *(["-n", str(cores)] if cores else [])]
    sandboxed = not Path("/usr/bin/env").exists()
    if os.path.isdir(SHARED_LOCKS):
        environment["TORCHSTONE_LOCK_DIR"] = SHARED_LOCKS
status = subprocess.run(command, env=environment, check=False).returncode


def completed() -> bool:
    # Python also exits 1 on an uncaught exception, which must not be kept as a verdict.
    if not all((out / name).is_file() for name in ("results.json", "summary.txt", "summary.json")):
        return False
    if status == NOTHING_VERIFIED and spec.get("is_shard"):  # its cases may all be outside the profile
        return bool(json.loads((out / "results.json").read_bytes())["verdict"] == "unverified")
    return status in COMPLETED


if not completed():
    sys.exit(f"error: the run did not complete (exit status {status}), so there is no report")

build = {"exit_status": status, "label": spec["label"], "sandboxed": sandboxed}
(out / "build.json").write_text(json.dumps(build, indent=2) + "\n")
