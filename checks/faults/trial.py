"""Tries one fault: its witness, the suites, and plain OpInfo samples compared with the CPU."""

import os
from collections import defaultdict
from contextlib import closing
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cache, partial
from itertools import product
from pathlib import Path
from tempfile import NamedTemporaryFile

import torch

import torchstone
from faults.fault import Planted
from faults.isolation import CRASHED, in_fork
from faults.miscompiling import witnessed_dtypes
from faults.observation import differ, observe, snapshot
from torchstone.core import dtypes
from torchstone.core.arrays import Array, tensor_of
from torchstone.core.errors import describe_exception
from torchstone.core.results import PACKED, Selection
from torchstone.core.vocabulary import Level
from torchstone.device.device import Device
from torchstone.operators.families import catalogue
from torchstone.operators.names import resolve
from torchstone.runner.execution import Execution, Options

_PROFILE = Path(torchstone.__file__).with_name("sim") / "profile.toml"


def execution(level, declaration=None, device="sim"):
    """An ordinary run of the whole level, and its cases by operator and by suite."""
    return _execution(level, declaration, device)


@cache  # apart, since a cache tells a default from the same value given
def _execution(level, declaration, device):
    with NamedTemporaryFile("w") as profile:
        print(
            _PROFILE.read_text(),
            f"numerics.{declaration} = true" * bool(declaration),
            file=profile,
            flush=True,
        )
        chosen = profile.name if device == "sim" else None
        run = Execution(Options(device, ("faults.plant",), chosen, Selection(Level(level))))
    index = defaultdict(list)
    for case in run.cases:
        index[case.op].append(case)
        index[case.test.suite].append(case)
    return run, index


def operators(names):
    def matching(pattern):
        return [op for op in catalogue().values() if fnmatchcase(op.full_name, pattern)]

    return list(dict.fromkeys(op for name in names for op in (matching if "*" in name else resolve)(name)))


def _cases(fault, index):
    """What `--op`, `--suite` and `--dtype` select, with the likeliest first."""
    selected = [case for key in (*operators(fault.ops), *(fault.suite or "").split()) for case in index[key]]
    selected = [case for case in selected if fault.within in (None, case.test.suite)]
    if fault.dtypes:
        selected = [case for case in selected if not case.dtype_name or case.dtype_name in fault.dtypes]

    def rank(case):
        parts = case.id.split("/")
        return case.level is Level.FULL and fault.level != "full", [hint not in parts for hint in fault.hints]

    return sorted(selected, key=rank)


def new_failures(fault, declaration=None):
    """The records of the cases that fail with the fault, and pass without it."""
    run, index = execution(fault.level, declaration, fault.device)
    cases = {case.id: case for case in _cases(fault, index)}

    def records(name, chosen):
        os.environ["TORCHSTONE_FAULT"] = name  # for the workers, which are forked when they are needed
        return closing(run.records(chosen))

    while cases:
        with records(fault.name, list(cases.values())) as faulty:
            for record, _ in faulty:
                case = cases.pop(record.id)
                if record.outcome.fails_run:
                    break
            else:
                return
        if fault.within and not any(x.subcase.startswith(PACKED) for x in record.failures):
            # a whole case of these takes half a minute
            case = replace(case, only=tuple({x.subcase: None for x in record.failures if x.subcase}) or None)
        with records(f"-{fault.name}", [case]) as clean:
            passes = not next(clean)[0].outcome.fails_run
        if passes:
            yield record


def witnessed(fault):
    """Whether the witness shows a change, and the names of the dtypes in which the fault acted there."""

    def sights():
        planted = Planted(fault)
        for armed in (False, False, True):
            if armed:
                planted.arm()
            torch.manual_seed(0)
            try:
                yield snapshot(fault.witness())
            except Exception as error:
                yield [describe_exception(error)]
        yield sorted(set(map(dtypes.name_of, (*planted.acted, *witnessed_dtypes))))

    found = in_fork(sights)
    if CRASHED in found:
        return len(found) == 3 and not differ(*found[:2]), []
    clean, again, faulty, acted = found
    return not differ(clean, again) and differ(clean, faulty), acted


def _close(found, wanted):
    def plain(sight):
        return [tensor_of(x.bits, x.dtype) if isinstance(x, Array) else x for x in sight]

    try:
        torch.testing.assert_close(plain(found), plain(wanted), equal_nan=True)
    except (AssertionError, TypeError, RuntimeError):
        return False
    return True


def _sight(device, call, backward):
    try:
        return observe(device, call, backward, memory=False)
    except Exception:
        return None


def _samples_catch(fault, only):
    planted, sim, cpu = Planted(fault), Device("sim"), Device("cpu")
    planted.arm()
    for op in (op for op in operators(fault.ops) if not op.traits.random):
        for dtype in (dtype for dtype in op.dtypes("sim") if not only or dtype in only):
            for call, backward in product(op.samples(dtype), (False, True)[: 1 + op.has_derivatives(dtype)]):
                planted.armed, planted.acted = True, []
                found = _sight(sim, call, backward)
                wanted = planted.acted and _sight(cpu, call, backward)
                planted.armed = False
                if wanted and not _close(found, wanted) and _close(_sight(sim, call, backward), wanted):
                    yield True
                    return


def samples_catch(fault, only=()):
    """Whether `sample_inputs`, forward and backward, differ from the CPU's under `assert_close`."""
    return bool(
        fault.ops
        and not fault.within
        and in_fork(partial(_samples_catch, fault, set(map(dtypes.parse, only))))
    )
