"""Measures the generated scripts: `checks/campaign --scripts`.

For each written fault of an operator, the first failing case is explained. Its script, which may import
only torch and the backend, has to fail with the fault and to pass without it.
"""

import ast
import os
import signal
import sys
from contextlib import closing
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cache

from faults import trial
from faults.campaign import Journal, hinted, prepare
from faults.isolation import in_fork
from faults.registry import declared
from torchstone.core import ids
from torchstone.runner.execution import Execution

LEAST_SHARE = 0.95
_ALLOWED = {"torch", "faults.plant", "math", "base64", "zlib"}


@cache
def _explaining(level):
    run, _ = trial.execution(level)
    return Execution(replace(run.options, explain=True), run.profile)


def _passes(script, fault):
    def attempt():
        os.environ["TORCHSTONE_FAULT"] = fault
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        signal.alarm(120)
        try:
            exec(script, {"__name__": "__main__"})
        except Exception:
            return
        yield True

    return in_fork(attempt) == [True]


def _imports(script):
    for node in ast.walk(ast.parse(script)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield getattr(node, "module", None) or node.names[0].name


def _try(name):
    fault = hinted(declared()[name], trial.witnessed(declared()[name])[1])
    failure = next(trial.new_failures(fault), None)
    if failure is None:
        return {"problem": "the fault is not caught"}
    run = _explaining(fault.level)
    os.environ["TORCHSTONE_FAULT"] = name
    with closing(run.records([case for case in run.cases if case.id == failure.id])) as records:
        found = next(records)[0].explanation
    result = {"case": failure.id, "conditions": found and found.conditions, "script": found and found.script}
    if not result["script"]:
        return result | {"problem": "there is no script"}
    if not set(_imports(found.script)) <= _ALLOWED:
        return result | {"problem": "the script needs more than torch"}
    if _passes(found.script, name):
        return result | {"problem": "the script passes with the fault"}
    return result if _passes(found.script, f"-{name}") else result | {"problem": "it fails without the fault"}


def chosen(patterns, one_in):
    """The written faults of operators that a case looks for. A slice has none that need huge tensors."""
    faults = [f for f in declared().values() if f.ops and not (f.legal or f.within or f.tolerated)]
    if one_in > 1:
        faults = [f for f in faults if f.level != "full" and ids.seed("slice", f.name) % one_in == 0]
    return [f for f in faults if not patterns or any(fnmatchcase(f.name, glob) for glob in patterns)]


def measure(directory, patterns, one_in, workers):
    """Whether enough of the scripts do their job."""
    prepare()
    faults = chosen(patterns, one_in)
    journal, results = Journal(directory / "scripts.jsonl"), {}
    _explaining("standard")
    for level, count in (("standard", workers), ("full", 1)):
        results |= journal.complete(_try, {f.name: f.name for f in faults if f.level == level}, count)
    problems = {name: result for name, result in results.items() if "problem" in result}
    for name, result in problems.items():
        print(f"{name}: {result['problem']} ({result.get('case')})", file=sys.stderr)
    good = len(results) - len(problems)
    print(f"{good} of {len(results)} scripts fail with their fault and pass without it")
    return good >= LEAST_SHARE * len(results) > 0
