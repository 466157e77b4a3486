"""Compares the CPU time of level `standard` at a commit and in the working tree.

The two run at the same time, with one worker each. A shard gives only an estimate: the trees may list
different cases, and what an operator's cases share, or a worker loads on first use, is counted too often.
"""

import argparse
import compileall
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
#: It lists every case and starts a worker, but runs only the controls.
EMPTY_SHARD = "999999/999999"
#: Only the supervisor can tell its workers' memory from its own.
SUPERVISOR = """
import resource, sys
from pathlib import Path
from torchstone.cli import main

status = main(["run", "--backend=cpu", "--no-shrink", "-n1", *sys.argv[1:]])
Path("kibibytes").write_text(str(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss))
sys.exit(status)
"""


@dataclass
class Usage:
    cases: int
    #: Of the supervisor and all that it started.
    seconds: float
    worker_mebibytes: float


def measure(tree: Path, shard: str | None) -> Usage:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        command = [sys.executable, "-c", SUPERVISOR, *(["--shard", shard] if shard else [])]
        variables = os.environ | ONE_THREAD | {"PYTHONPATH": str(tree / "python"), "TMPDIR": name}
        with (directory / "output").open("w") as output:
            child = subprocess.Popen(command, cwd=directory, env=variables, stdout=output, stderr=output)
            _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
        results = directory / "torchstone-logs/results.json"
        # A run with no cases verifies nothing, and its status says so.
        if not results.exists() or (child.returncode and shard != EMPTY_SHARD):
            ending = (directory / "output").read_text()[-2000:]
            sys.exit(f"the run in {tree} exited with {child.returncode}, so its time is not used:\n{ending}")
        cases = len(json.loads(results.read_text())["cases"])
        return Usage(
            cases, usage.ru_utime + usage.ru_stime, int((directory / "kibibytes").read_text()) / 1024
        )


def side_by_side(trees: list[Path], shard: str | None) -> list[Usage]:
    with ThreadPoolExecutor(len(trees)) as pool:
        return list(pool.map(measure, trees, [shard] * len(trees)))


def unpack(commit: str, target: Path) -> None:
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, stdout=subprocess.PIPE)
    if archive.returncode:
        sys.exit(f"{commit!r} is no commit of this repository")
    subprocess.run(["tar", "-xC", target], input=archive.stdout, check=True)


def compare(commit: str, shard: str | None) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        trees = [Path(scratch), ROOT]
        unpack(commit, trees[0])
        for tree in trees:  # or only the archive would pay for it
            for part in ("python", "suites"):
                compileall.compile_dir(tree / part, quiet=1)
        runs = side_by_side(trees, shard)
        totals = [run.seconds for run in runs]
        if shard:
            starts, count = side_by_side(trees, EMPTY_SHARD), int(shard.partition("/")[2])
            totals = [(run.seconds - start.seconds) * count for run, start in zip(runs, starts, strict=True)]
    if min(totals) <= 0:
        sys.exit(f"shard {shard} is too small to be told from starting up")

    def row(title: str, cells: list[str]) -> None:
        print(f"| {title} | {' | '.join(cells)} |")

    row("", [commit, "Working tree"])
    print("|---|--:|--:|")
    row("Cases run", [f"{run.cases:,}" for run in runs])
    row("CPU time", [f"{run.seconds:,.1f} s" for run in runs])
    if shard:
        row("Of that, starting up", [f"{start.seconds:,.1f} s" for start in starts])
        row(f"The rest, times {count}", [f"{total:,.0f} s" for total in totals])
    row("Ratio", ["1", f"{totals[1] / totals[0]:.2f}"])
    row("Largest worker", [f"{run.worker_mebibytes:,.0f} MiB" for run in runs])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--commit", default="a134709", help="a commit or a tag; default: %(default)s")
    parser.add_argument("--shard", metavar="K/N", help="run only this shard, and scale its time to the whole")
    given = parser.parse_args()
    compare(given.commit, given.shard)
