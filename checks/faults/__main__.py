"""The fault campaign: `python -m faults`, with `python/` and `checks/` on the path."""

import argparse
import hashlib
import os
import sys
from pathlib import Path

GROUPS = ("written", "generated", "conjunction", "compiler", "legal")


def _options():
    parser = argparse.ArgumentParser(prog="checks/campaign", description="Measures which faults are caught.")
    add = parser.add_argument
    add("patterns", nargs="*", metavar="GLOB", help="only the faults with these names")
    add("--group", action="append", choices=GROUPS, help="only these faults; repeatable")
    add("--one-in", type=int, default=1, metavar="N", help="a seeded slice, with no huge tensors")
    add("--seed", type=int, default=0, metavar="N", help="which set of conjunction faults; by default, 0")
    add("--list", action="store_true", help="describe the conjunction faults, and try none")
    add("--thorough", action="store_true", help="try surviving conjunctions in all dtypes and operators")
    add("--scripts", action="store_true", help="measure the scripts of the written operator faults instead")
    add("--out", type=Path, help="where results are kept and resumed from; by default, by digest of the code")
    add("-n", dest="workers", type=int, default=len(os.sched_getaffinity(0)))
    options = parser.parse_args()
    if options.one_in < 1 or options.workers < 1:
        parser.error("--one-in and -n take a positive number")
    return options


def _default_directory():
    """A change to the suites, the device, the faults or torch begins a new campaign."""
    import torch

    root = Path(__file__).parents[2]
    digest = hashlib.sha256(torch.__version__.encode())
    for path in sorted(p for top in ("python", "suites", "checks/faults") for p in (root / top).rglob("*.*")):
        digest.update(path.read_bytes() if path.suffix in (".py", ".toml", ".cpp", ".h") else b"")
    return root / "torchstone-logs" / f"campaign-{digest.hexdigest()[:12]}"


def main():
    options = _options()
    os.environ.update(dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1"))
    from faults import campaign, scripts, table

    directory = options.out or _default_directory()
    if options.scripts:
        return not scripts.measure(directory, options.patterns, options.one_in, options.workers)
    selection = {name: getattr(options, name) for name in ("seed", "patterns", "one_in", "workers")}
    if options.list:
        campaign.prepare()
        for name, found in campaign.conjunctions(directory, **selection).items():
            print(name, found["description"], f"From the {found['source']}: {found['call']}", sep="\n  ")
        return False
    results = campaign.run(directory, groups=options.group or GROUPS, thorough=options.thorough, **selection)
    print(*table.lines(results), sep="\n")
    problems = list(table.problems(results))
    print(*problems, f"Every trial is in {directory}", sep="\n", file=sys.stderr)
    return bool(problems)


sys.exit(main())
