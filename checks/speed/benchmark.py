"""Times Torchstone beside TorchCTS, in the environment that runs this. `checks/release speed` makes one."""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).parent
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
ENVIRONMENT = {**os.environ, **ONE_THREAD, "PYTHONPATH": f"{HERE.parents[1] / 'python'}:{HERE}"}
#: Without the second or so that Python would take to tear it all down.
IMPORT = ["-c", "import os, torch.testing._internal.common_methods_invocations; os._exit(0)"]
RUN = ["-m", "torchstone", "run", "--backend", "cpu", "--no-shrink"]
#: Every so-manyth case of the operator suites. Primes, so that no axis or dtype is favoured.
SLICE = [*RUN, "--suite", "ops", "--suite", "gradients", "--shard"]
SMALL, LARGE = "1/71", "1/7"
SIM = "torchstone.sim"


@dataclass
class Timing:
    started: float
    wall: float
    cpu: float
    megabytes: float
    directory: Path

    @property
    def cases(self):
        return json.loads((self.directory / "torchstone-logs/results.json").read_text())["cases"]


def timed(arguments, *, until=None, directory=None, **variables):
    """With `until`, the command is interrupted as soon as that holds of its directory."""
    directory = directory or Path(tempfile.mkdtemp(dir=SCRATCH))
    with (directory / "output").open("w") as output:
        started, command = time.time(), [sys.executable, *arguments]
        child = subprocess.Popen(
            command, cwd=directory, env=ENVIRONMENT | variables, stdout=output, stderr=output
        )
        while until and not until(directory):
            if child.poll() is not None:
                sys.exit(f"{arguments} ended early:\n{(directory / 'output').read_text()[-2000:]}")
            time.sleep(0.01)
        reached = time.time()
        if until:
            child.terminate()
        _, status, usage = os.wait4(child.pid, 0)
    if "torchstone" in arguments and not until and os.waitstatus_to_exitcode(status) not in (0, 1):
        sys.exit(f"{arguments} did not finish:\n{(directory / 'output').read_text()[-2000:]}")
    wall = (reached if until else time.time()) - started
    return Timing(started, wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, directory)


def least(arguments, **options):
    """The best of three, so that all files are cached."""
    return min(timed(arguments, **options).wall for _ in range(3))


def has_result(directory):
    journal = directory / "torchstone-logs/journal.jsonl"
    return journal.exists() and '"suite":"ops"' in journal.read_text().replace("gradients", "ops")


def peer(sample, *options):
    """A run of TorchCTS with its `complete` manifest: to its first result, or of every so-manyth test."""
    directory = timed(["-m", "torchcts", "init", "--template", "complete", "--non-interactive"]).directory
    manifest, figures = directory / "manifest.py", directory / "figures.json"
    if "sim" in options:
        manifest.write_text(
            manifest.read_text().replace('"backend_import": None', f'"backend_import": "{SIM}"')
        )
    variables = {"PYTEST_PLUGINS": "peer", "PEER_FIGURES": str(figures), "PEER_SAMPLE": sample}
    run = timed(["-m", "torchcts", "run", *options], directory=directory, **variables)
    if not figures.exists():
        sys.exit(f"TorchCTS gave no result:\n{(directory / 'output').read_text()[-2000:]}")
    return run, json.loads(figures.read_text())


def rates():
    """Results compared in a CPU-second. On `sim`, since on the CPU TorchCTS compares nothing.

    Ours includes starting up, and theirs leaves out starting up and collecting.
    """
    timed(["-c", f"import {SIM}"])  # compiles it
    ours = timed([*SLICE, SMALL, "-n1", "--backend", "sim", "--import", SIM])
    _, found = peer("7", "--device", "sim", "--suite", "opinfo", "--dtype", "float32")
    theirs = found["compared"] / (found["cpu"] - found["cpu_at_first"])
    return sum(case["checks"] for case in ours.cases) / ours.cpu, theirs


def show(what, figure, ratio="", target=""):
    print(f"| {what} | {figure} | {ratio} | {target} |", flush=True)


def main():
    print("| | Figure | Ratio | Target |\n|---|--:|--:|---|")
    bare, first, add = least(IMPORT), least(RUN, until=has_result), least([*RUN, "--op", "add"])
    show("Importing torch and OpInfo", f"{bare:.1f} s")
    show("First result of `standard`", f"{first:.1f} s", f"{first / bare:.2f} × the import", "at most 1.3")
    show("`run --op add`", f"{add:.1f} s", f"{add / bare:.2f} × the import", "at most 2")
    show("`--help`", f"{least(['-m', 'torchstone', '--help']):.2f} s", "", "no torch")

    small, one = timed([*SLICE, SMALL, "-n1"]), timed([*SLICE, LARGE, "-n1"])
    two = timed([*SLICE, LARGE, "-n2"])
    cases = len(one.cases)
    show(
        f"{cases:,} cases on one worker, and on two",
        f"{one.wall:.0f} s, {two.wall:.0f} s",
        f"{one.wall / two.wall:.2f} ×",
        "at least 1.7",
    )
    each = [1000 * (run.wall - first) / len(run.cases) for run in (small, one)]
    show(
        f"A case after the first, of {len(small.cases):,} and of {cases:,}",
        f"{each[0]:.1f} ms, {each[1]:.1f} ms",
        f"{each[1] / each[0]:.2f} ×",
        "linear",
    )
    show(
        "Their largest process",
        f"{small.megabytes:.0f} MB, {one.megabytes:.0f} MB",
        f"{one.megabytes / small.megabytes:.2f} ×",
        "linear",
    )
    clocked = timed([*SLICE, SMALL, "-n1", "--import", "stopwatch"])
    inside = float((clocked.directory / "seconds").read_text())
    show(
        "Time in the operators, of those fewer cases",
        f"{inside:.1f} s of {clocked.wall - first:.1f} s",
        f"{(clocked.wall - first) / inside:.1f} × in all",
    )

    run, found = peer("first", "--device", "cpu")
    their_first, (rate, their_rate) = found["first"] - run.started, rates()
    show(
        "First result of TorchCTS", f"{their_first:.0f} s", f"{their_first / first:.1f} × ours", "at least 10"
    )
    show(
        "Results compared in a CPU-second, and by TorchCTS",
        f"{rate:,.0f}, {their_rate:,.0f}",
        f"{rate / their_rate:.1f} ×",
        "at least 5",
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as SCRATCH:
        main()
