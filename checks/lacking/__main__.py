"""`python -m lacking [--case PATTERN]... [--sample N]` prints the subcases with undeclared needs."""

import argparse
import multiprocessing
import os
import random
import sys
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import cache

os.environ.update(dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1"))

from torchstone.core.results import Selection
from torchstone.runner import plan, worker

_MOST_SHOWN = 3


@cache
def _cases():
    return {case.id: case for case in (*plan.controls(), *plan.all_cases("sim"))}


def _audit(case_id):
    from lacking import audit

    return audit.leaks(_cases()[case_id])


def _audited(case_ids):
    """Some of the CPU's kernels crash. Such a case gives None."""
    left = list(reversed(case_ids))
    while left:
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
            while left:
                case_id = left.pop()
                try:
                    yield case_id, pool.submit(_audit, case_id).result()
                except BrokenProcessPool:
                    yield case_id, None
                    break


def report(patterns=(), sample=None, seed=0):
    """Audits the controls and these cases of `standard`, and gives how many leak."""
    by_test, rng = defaultdict(list), random.Random(seed)
    for case in plan.select("sim", Selection(cases=tuple(patterns))):
        by_test[case.test].append(case.id)
    chosen = [x for own in by_test.values() for x in rng.sample(own, min(sample or len(own), len(own)))]
    _cases()
    worker.preload()
    subcases, leaking, crashed = 0, 0, 0
    for case_id, found in _audited([*(case.id for case in plan.controls()), *chosen]):
        if found is None:
            print(f"{case_id} crashed", flush=True)
        count, leaks = found or (0, {})
        subcases, leaking, crashed = subcases + count, leaking + bool(leaks), crashed + (found is None)
        for how, name in list({how: name for name, how in leaks.items()}.items())[:_MOST_SHOWN]:
            print(f"{case_id}:{name} (of {len(leaks)}): {how[:200]}", flush=True)
    print(f"{len(chosen):,} cases, {subcases:,} subcases: {leaking:,} cases leak, {crashed:,} crashed")
    return leaking


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m lacking", description=__doc__)
    parser.add_argument("--case", dest="patterns", action="append", default=[], metavar="PATTERN")
    parser.add_argument("--sample", type=int, metavar="N", help="only so many cases of each test")
    parser.add_argument("--seed", type=int, default=0)
    sys.exit(bool(report(**vars(parser.parse_args()))))
