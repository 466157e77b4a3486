"""Runs every trial once, and keeps each result as it comes so that the campaign can resume."""

import json
import multiprocessing
import sys
import time
import warnings
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import replace
from difflib import get_close_matches
from fnmatch import fnmatchcase

import numpy as np

from faults import discovery, trial
from faults.mechanisms import generated
from faults.registry import declared
from torchstone.core import ids
from torchstone.operators.families import catalogue, load_oracles

#: The axes to try first for a class of written faults.
_LIKELY_AXES = {
    **dict.fromkeys(("noncontig_input", "storage_offset", "channels_last"), ("layouts",)),
    **dict.fromkeys(("nan_inf", "signed_zero_subnormal", "int_through_float"), ("values",)),
    **dict.fromkeys(("size_threshold", "vector_body_tail", "empty_tensor", "high_rank"), ("sizes",)),
    "noncontig_output": ("forms",),
    "missing_error_check": ("bounds", "errors"),
}


class Journal:
    """Results by key, one JSON line each. A line that was cut off is done again."""

    def __init__(self, path):
        path.parent.mkdir(parents=True, exist_ok=True)
        lines = path.read_text().splitlines(keepends=True) if path.exists() else []
        whole = [line for line in lines if line.endswith("\n")]
        if whole != lines:
            path.write_text("".join(whole))
        self.path, self.done = path, dict(map(json.loads, whole))

    def complete(self, function, tasks, workers):
        """`tasks` has each key's argument."""
        waiting = {key: argument for key, argument in tasks.items() if key not in self.done}
        pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"))
        started = shown = time.monotonic()
        try:
            futures = {pool.submit(function, argument): key for key, argument in waiting.items()}
            for count, future in enumerate(as_completed(futures), 1):
                self.done[futures[future]] = future.result()
                with self.path.open("a") as file:
                    print(json.dumps([futures[future], future.result()]), file=file)
                if time.monotonic() - shown > 20 or count == len(futures):
                    shown = time.monotonic()
                    print(
                        f"{self.path.stem}: {count} of {len(futures)}, {shown - started:.0f} s",
                        file=sys.stderr,
                    )
        finally:
            pool.shutdown(cancel_futures=True)
        return {key: self.done[key] for key in tasks}


def _first(records):
    record = next(records, None)
    return record and f"{record.id}:{record.failures[0].subcase} [{record.failures[0].symptom}]"


def _try_generated(found):
    dtype = found["name"].split("/")[2]
    suite = "gradients" if found["backward"] else "ops"
    fault = generated(found["name"], found["ops"], [found["op"], found["dtype"], suite])
    caught = _first(trial.new_failures(fault))
    by_samples = trial.samples_catch(fault, [found["dtype"], dtype])
    return {
        "group": "generated",
        "kind": fault.kind,
        "failed": caught,
        "samples": by_samples,
        "witness": found,
    }


def hinted(fault, acted):
    """`acted` has the dtypes in which its witness showed it."""
    backward = ["gradients"] * any("backward" in overload for overload in fault.overloads)
    return replace(fault, hints=(*fault.hints, *acted, *backward, *_LIKELY_AXES.get(fault.kind, ())))


def _try_declared(name):
    fault = declared()[name]
    shows, acted = trial.witnessed(fault)
    result = {"kind": fault.kind, "witness": shows}
    fault = hinted(fault, acted)
    if not fault.legal:
        found = {"failed": _first(trial.new_failures(fault)), "samples": trial.samples_catch(fault)}
        return result | found | {"group": "written"}
    result |= {"group": "legal", "failed": _first(trial.new_failures(fault, fault.declaration))}
    return result | ({"undeclared": _first(trial.new_failures(fault))} if fault.declaration else {})


def _generate(directory, chosen, workers):
    operators = [name for name, op in catalogue().items() if not op.exclusion_reason("sim") and chosen(name)]
    tasks = dict(zip(operators, operators, strict=True))
    distinct, users = {}, defaultdict(set)
    for found in Journal(directory / "witnesses.jsonl").complete(discovery.discover, tasks, workers).values():
        for fault in found:
            distinct.setdefault((fault["name"].partition("/")[0], fault["operator"]), fault)
            users[fault["operator"]].add(fault["op"])
    return {x["name"]: x | {"ops": _operators_to_run(x, users[x["operator"]])} for x in distinct.values()}


def _operators_to_run(fault, users):
    """Operators share kernels. The run takes the witness's, and the two named most like the kernel."""
    short = {name.rpartition(".")[2]: name for name in sorted(users - {fault["op"]})}
    return [fault["op"], *(short[name] for name in get_close_matches(fault["operator"], short, 2, 0))]


def prepare():
    """Does once what each trial would do again."""
    import torchstone.sim  # noqa: F401 (loaded once, here; it starts nothing that a fork would lose)

    warnings.simplefilter("ignore")
    np.seterr(all="ignore")
    load_oracles()
    trial.execution("standard")


def run(directory, *, groups, patterns, one_in, workers):
    """The result of each selected fault, by name."""
    prepare()

    def in_slice(name):
        return ids.seed("slice", name) % one_in == 0

    def matches(name):
        return not patterns or any(fnmatchcase(name, pattern) for pattern in patterns)

    journal, results = Journal(directory / "trials.jsonl"), {}
    chosen = [
        f for f in declared().values() if ("legal" if f.legal else "written") in groups and matches(f.name)
    ]
    light = {f.name: f.name for f in chosen if f.level != "full" and in_slice(f.name)}
    results |= journal.complete(_try_declared, light, workers)
    if "generated" in groups:
        faults = {
            name: found for name, found in _generate(directory, in_slice, workers).items() if matches(name)
        }
        results |= journal.complete(_try_generated, faults, workers)
    # One at a time, for their memory.
    heavy = {f.name: f.name for f in chosen if f.level == "full" and one_in == 1}
    return results | journal.complete(_try_declared, heavy, 1)
