"""How well workers share a device: `python checks/speed/sharing.py [--source DIR]`.

The lock is watched from outside, so `--source` can be the `python` directory of any release.
"""

import argparse
import fcntl
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).parent
SELECTIONS = {
    "a 211th of ops and gradients": ["--suite", "ops", "--suite", "gradients", "--shard", "101/211"],
    "add, mul and relu": ["--suite", "ops", "--op", "add", "--op", "mul", "--op", "relu", "--shard", "1/3"],
}
LEAST_SPEED_UP = 3


def start(source, directory, *options):
    environment = {
        **os.environ,
        "PYTHONPATH": f"{source}{os.pathsep}{HERE}",
        "TORCHSTONE_LOCK_DIR": directory,
    }
    command = [sys.executable, "-m", "torchstone", "run", "--backend", "sim", "--no-shrink", "--out", "logs"]
    return subprocess.Popen([*command, *options], cwd=directory, env=environment, stdout=subprocess.DEVNULL)


def watch(source, *options):
    """At random times, from the first hold of the lock to the last: the time, and whether it was held."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "torchstone-sim-0.lock")
        path.touch()
        samples, run = [], start(source, directory, *options)
        with path.open() as lock:
            while run.poll() is None:
                time.sleep(random.uniform(0.001, 0.004))
                try:
                    fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
                    fcntl.flock(lock, fcntl.LOCK_UN)
                    samples.append((time.monotonic(), False))
                except BlockingIOError:
                    samples.append((time.monotonic(), True))
    if run.returncode:
        sys.exit(f"the run with {' '.join(options)} exited with {run.returncode}")
    held = [n for n, (_, is_held) in enumerate(samples) if is_held]
    return samples[held[0] : held[-1] + 1]


def seconds(source, *options):
    """Those in which the run had the device, which leaves out its imports."""
    with tempfile.NamedTemporaryFile("w", suffix=".toml") as profile:
        own = (source / "torchstone" / "sim" / "profile.toml").read_text()
        profile.write(f'imports = ["waiting"]\nbarrier = "waiting:synchronize"\n{own}')
        profile.flush()
        samples = watch(source, "--profile", profile.name, *next(iter(SELECTIONS.values())), *options)
    return samples[-1][0] - samples[0][0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--source", type=Path, help="measure only the lock's share, of this source")
    given = parser.parse_args()
    source = (given.source or HERE.parents[1] / "python").resolve()
    for name, selection in SELECTIONS.items():
        runs = [watch(source, "-n1", "--gpu-lock", *selection) for _ in range(3)]
        least, median, most = sorted(sum(is_held for _, is_held in run) / len(run) for run in runs)
        print(f"In the lock, {name}: {median:.1%} ({least:.1%} to {most:.1%})", flush=True)
    if given.source:
        return 0
    one, four = (seconds(source, "--share-gpu", workers) for workers in ("-n1", "-n4"))
    turns = seconds(source, "--gpu-lock", "-n4")
    print(f"One worker: {one:.1f} s; four that share: {four:.1f} s, {one / four:.2f} times as fast")
    print(f"Four that take turns: {turns:.1f} s, {one / turns:.2f} times as fast")
    return int(one / four < LEAST_SPEED_UP)


if __name__ == "__main__":
    sys.exit(main())
