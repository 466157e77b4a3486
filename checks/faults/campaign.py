"""Runs every trial once, and keeps each result as it comes so that the campaign can resume."""

import json
import multiprocessing
import re
import sys
import time
import warnings
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import replace
from difflib import get_close_matches
from fnmatch import fnmatchcase
from functools import partial

import numpy as np

from faults import discovery, trial
from faults.conjunction import drawing, facts
from faults.conjunction.mechanism import KIND, conjunction, parts_of
from faults.conjunction.targets import SLOTS
from faults.mechanisms import MECHANISMS, generated
from faults.registry import declared
from torchstone.core import dtypes, ids
from torchstone.operators.families import catalogue, load_oracles

#: The axes to try first for a class of written faults.
_LIKELY_AXES = {
    **dict.fromkeys(("noncontig_input", "storage_offset", "channels_last"), ("layouts",)),
    **dict.fromkeys(("nan_inf", "signed_zero_subnormal", "int_through_float"), ("values",)),
    **dict.fromkeys(("size_threshold", "vector_body_tail", "empty_tensor", "high_rank"), ("sizes",)),
    "noncontig_output": ("forms",),
    "missing_error_check": ("bounds", "errors"),
    **dict.fromkeys(
        ("public_reports", "third_sample", "fourth_sample", "fifth_sample"),
        ("large-matrices", "combinations"),
    ),
}
#: A slice takes this many times fewer conjunctions and miscompilations, since their trials take longer.
_THINNING = 3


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


def conjunction_to_try(found, thorough):
    """Unless `thorough`, the run leaves out the unlikely operators and dtypes, so it can only catch less."""
    overload, trigger, _ = parts_of(found["name"])
    # The catalogue may have an operator that calls a private or backward kernel directly.
    packet = overload.partition(".")[0]
    direct = [f"*{packet}", f"*{packet}.default"] if re.search("^_|^native_|backward", packet) else []
    hints = ("combinations", found["dtype"], "gradients" if found["backward"] else "ops")
    if thorough:
        return conjunction(found["name"], ops=(*found["ops"], *direct), hints=hints)
    likely = [x for x in ("float32", "bfloat16", "float16") if facts.admits(trigger, dtypes.parse(x))]
    ops = (*found["ops"][:3], *direct)
    return conjunction(found["name"], ops=ops, hints=hints, dtypes=(found["dtype"], *likely))


def _try_conjunction(found, thorough=False):
    caught = _first(trial.new_failures(conjunction_to_try(found, thorough)))
    return {"group": KIND, "kind": KIND, "failed": caught, "witness": found}


def hinted(fault, acted):
    """`acted` has the dtypes in which its witness showed it."""
    if fault.within:  # the other dtypes would double the time, and leaving them out can only catch less
        return replace(fault, hints=(*acted, *fault.hints), dtypes=(*acted, "float32"))
    backward = ["gradients"] * any("backward" in overload for overload in fault.overloads)
    return replace(fault, hints=(*fault.hints, *acted, *backward, *_LIKELY_AXES.get(fault.kind, ())))


def _try_declared(name):
    fault = declared()[name]
    shows, acted = trial.witnessed(fault)
    result = {"kind": fault.kind, "witness": shows}
    fault = hinted(fault, acted)
    if not fault.legal:
        found = {"failed": _first(trial.new_failures(fault)), "samples": trial.samples_catch(fault)}
        return result | found | {"group": _group(fault), "tolerated": fault.tolerated}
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


def _matches(name, patterns):
    return not patterns or any(fnmatchcase(name, pattern) for pattern in patterns)


def could_match(start, patterns):
    """Whether a name that starts so could, which saves searching for faults that are not wanted."""
    literals = [re.split(r"[*?[]", pattern)[0] for pattern in patterns]
    return not patterns or any(start.startswith(x) or x.startswith(start) for x in literals)


def conjunctions(directory, *, seed, patterns, one_in, workers):
    """The selected conjunction faults of a seed, by name."""
    share = 1 if one_in == 1 else one_in * _THINNING
    tasks = {
        slot: (seed, slot)
        for slot, target in SLOTS.items()
        if ids.seed("slice", slot) % share == 0 and could_match(f"{KIND}/{target.overload}/", patterns)
    }
    drawn = Journal(directory / f"conjunctions-{seed}.jsonl").complete(drawing.draw, tasks, workers)
    return {x["name"]: x for x in drawn.values() if x and _matches(x["name"], patterns)}


def _group(fault):
    return "legal" if fault.legal else "compiler" if fault.within else "written"


def _is_huge(fault):
    return fault.level == "full" and not fault.within


def run(directory, *, groups, patterns, one_in, workers, seed=0, thorough=False):
    """The result of each selected fault, by name."""
    prepare()

    def in_slice(name, *, is_slow=False):
        return ids.seed("slice", name) % (one_in * _THINNING if is_slow and one_in > 1 else one_in) == 0

    matches = partial(_matches, patterns=patterns)
    journal, results = Journal(directory / "trials.jsonl"), {}
    chosen = [f for f in declared().values() if _group(f) in groups and matches(f.name)]
    light = {f.name: f.name for f in chosen if not _is_huge(f) and in_slice(f.name, is_slow=f.within)}
    results |= journal.complete(_try_declared, light, workers)
    if "generated" in groups and any(could_match(f"{kind}/", patterns) for kind in MECHANISMS):
        faults = {
            name: found for name, found in _generate(directory, in_slice, workers).items() if matches(name)
        }
        results |= journal.complete(_try_generated, faults, workers)
    if KIND in groups:
        faults = conjunctions(directory, seed=seed, patterns=patterns, one_in=one_in, workers=workers)
        results |= journal.complete(_try_conjunction, faults, workers)
        if thorough:
            survivors = {name: found for name, found in faults.items() if not results[name]["failed"]}
            again = partial(_try_conjunction, thorough=True)
            results |= Journal(directory / "thorough.jsonl").complete(again, survivors, workers)
    # One at a time, for their memory.
    heavy = {f.name: f.name for f in chosen if _is_huge(f) and one_in == 1}
    return results | journal.complete(_try_declared, heavy, 1)
