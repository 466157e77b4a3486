"""Tries each capability by itself, on operators that are known to work."""

import re
from collections.abc import Sequence

from torchstone.cli.survey import Survey, probe
from torchstone.core import absence, dtypes
from torchstone.core.results import Failure, Record
from torchstone.core.vocabulary import Capability, Level, Outcome, Symptom
from torchstone.operators.families import catalogue
from torchstone.profile.claims import Claims
from torchstone.profile.model import Profile
from torchstone.runner.plan import Case

_TRIES = 4
#: A capability is tried on the first of these that the backend has.
_PLAINEST = ("add", "mul", "neg", "abs", "sum", "index_select", "gather", "rand_like", "uniform")
#: Those that are tried on single subcases, in this order, since no whole case needs only them. Each lists
#: patterns, of which the first that the backend can run decides. OP is each of a few plain operators.
_SUBCASES = {
    Capability.OUT: ["ops/OP/DTYPE/forms:*@out"],
    Capability.INPLACE: ["ops/OP/DTYPE/forms:*@inplace"],
    Capability.VIEWS: ["ops/OP/DTYPE/layouts:*@{offset,transposed,strided}"],
    Capability.LAZY_VIEWS: ["ops/OP/DTYPE/layouts:*@neg"],
    Capability.MEMORY_FORMAT: [
        "ops/OP/DTYPE/layouts:*@channels-last",
        "ops/{clone,contiguous}/DTYPE/{typical,arguments}:*=channels_last",
    ],
}
#: Those that are tried on single subcases after all others.
_LAST_SUBCASES = {
    Capability.FUSED_OPTIMIZERS: ["training/{SGD,Adam}/float32/optimizers:fused/#0"],
    Capability.COMPILER: ["compile/own/float32/changing-scalars:floats", "compile/OP/DTYPE/call"],
    Capability.DYNAMIC_SHAPES: ["compile/OP/DTYPE/calls:sizes/*@dynamic"],
    Capability.CUSTOM_OPERATORS: ["compile/add/DTYPE/programs:*custom-operator*"],
}
#: How a message names a kernel that belongs to the capability. Any other is just one more missing operator.
_OWN_KERNELS = {
    Capability.RANDOM: r"uniform|normal|random|bernoulli",
    Capability.PINNED_MEMORY: r"pin",
    Capability.FUSED_OPTIMIZERS: r"_fused_",
    Capability.GRADIENT_SCALING: r"_amp_",
    Capability.SPARSE: r"sparse",
    Capability.NESTED: r"nested|jagged",
    Capability.QUANTIZED: r"quantiz",
}


def try_capabilities(found: Survey) -> None:
    _try_subcases(found, _SUBCASES)
    # Each round takes the capabilities that some case needs beside none but those of earlier rounds.
    while True:
        pending = set(Capability) - found.settled - set(_LAST_SUBCASES)
        execution = found.execution(found.profile())
        usable = _usable(found, [x for x in execution.cases if x.id not in execution.unclaimed])
        trials = {
            name: _some(own)
            for name in sorted(pending)
            if (own := [x for x in usable if pending.intersection(x.test.scope.needs) == {name}])
        }
        if not trials:
            break
        execution = found.execution(_without(found, set(Capability) - found.settled - set(trials)))
        records = {x.id: record for x, record in probe(execution, [x for y in trials.values() for x in y])}
        for name, own in trials.items():
            _conclude(found, name, [records[x.id] for x in own if x.id in records])
    _try_subcases(found, _LAST_SUBCASES)


def try_flushing(found: Survey) -> None:
    """It flushes subnormals if that excuses subcases which otherwise fail."""
    patterns = _expanded(found, "ops/OP/DTYPE/values:*subnormal*", ("mul", "add", "sqrt", "log", "div"))

    def failures(profile: Profile) -> dict[tuple[str, str], Failure]:
        records = _records(found, profile, patterns)
        return {(record.id, x.subcase): x for record in records for x in record.failures}

    strict = {key: x for key, x in failures(found.profile()).items() if x.call}
    excused = []
    if any(x.symptom is not Symptom.RAISED for x in strict.values()):
        left = failures(found.profile(flush_to_zero=True))
        lost = {case_id for (case_id, _), x in left.items() if not x.call}
        excused = sorted(key for key in strict.keys() - left.keys() if key[0] not in lost)
    found.flushes = f"{excused[0][0]}: {strict[excused[0]].message}" if excused else ""


def _without(found: Survey, capabilities: set[Capability]) -> Profile:
    profile = found.profile()
    profile.capabilities.update(dict.fromkeys(capabilities, False))
    return profile


def _working(found: Survey) -> tuple[str, list[str]]:
    """The dtype to try, and the operators that run in it: the plainest first, and those that fail last."""
    dtype = dtypes.name_of(Claims(found.profile()).probe_dtype)
    records = {op: found.typical.get((op, own)) for op, own in found.claimed if own == dtype}
    running = {op: record.outcome.fails_run for op, record in records.items() if record and record.checks}
    return dtype, sorted(running, key=lambda op: (running[op], _rank(op)))


def _rank(op: str | None, first: Sequence[str] = _PLAINEST) -> int:
    return first.index(op) if op in first else len(first)


def _expanded(found: Survey, pattern: str, first: Sequence[str] = ()) -> list[str]:
    dtype, operators = _working(found)
    if pattern.endswith("@channels-last"):  # the others promise no strides
        operators = [op for op in operators if catalogue()[op].traits.keeps_format]
    elif form := re.search(r"@(out|inplace)$", pattern):
        operators = [op for op in operators if form[1] in catalogue()[op].forms]
    pattern, chosen = pattern.replace("DTYPE", dtype), sorted(operators, key=lambda op: _rank(op, first))
    return [pattern.replace("OP", op) for op in chosen[:_TRIES]] if "OP" in pattern else [pattern]


def _records(found: Survey, profile: Profile, patterns: Sequence[str]) -> list[Record]:
    if not patterns:
        return []
    execution = found.execution(profile, *patterns, level=Level.FULL)
    claimed = [case for case in execution.cases if case.id not in execution.unclaimed]
    return sorted((record for _, record in probe(execution, claimed)), key=lambda x: x.id) if claimed else []


def _try_subcases(found: Survey, table: dict[Capability, list[str]]) -> None:
    for name, patterns in table.items():
        # What is tried later must not fail this trial.
        profile = _without(found, set(table) - found.settled - {name})
        tried = (_records(found, profile, _expanded(found, pattern)) for pattern in patterns)
        _conclude(found, name, next((own for own in tried if any(x.checks or x.failures for x in own)), []))


def _usable(found: Survey, cases: list[Case]) -> list[Case]:
    dtype, operators = _working(found)
    order = {op: position for position, op in enumerate(operators)}
    usable = [x for x in cases if x.op is None or (x.dtype_name == dtype and x.op_name in order)]
    # A compiler of its own is tried later.
    usable = [
        x
        for x in usable
        if x.test.scope.needs and x.subject != "own" and Capability.COMPILER not in x.test.scope.needs
    ]
    return sorted(usable, key=lambda x: (len(x.test.scope.needs), order.get(str(x.op_name), len(order))))


def _some(cases: list[Case]) -> list[Case]:
    """The plainest operators; or of modules and the like, which come in order of name, some from all over."""
    return cases[:: max(1, len(cases) // _TRIES) if cases[0].subject else 1][:_TRIES]


def _conclude(found: Survey, name: Capability, records: Sequence[Record]) -> None:
    """It is lacking if nothing that needs it works, and each failure shows that it is not there."""
    found.settled.add(name)
    if any(record.checks or record.failures for record in records):
        found.tried.add(name)
    if any(record.outcome in (Outcome.PASSED, Outcome.WAIVED) for record in records):
        found.working.add(name)
        return
    failures = [x for record in records for x in record.failures if not _is_beside(found, name, record, x)]
    if other := next((x for x in failures if not _shows_lack(name, x)), None):
        found.failing[name] = other.message
    elif failures:
        found.lacking[name] = failures[0].own_message


def _is_beside(found: Survey, name: Capability, record: Record, failure: Failure) -> bool:
    """Whether it is only for want of an operator, so that the list of operators leaves the subcase out."""
    if record.op or not found.lacks_operators or not absence.names_a_kernel(failure):
        return False
    own = name in _OWN_KERNELS and re.search(_OWN_KERNELS[name], failure.own_message, re.I)
    return failure.own_message.startswith("NotImplementedError") and not own


def _shows_lack(name: Capability, failure: Failure) -> bool:
    if name is Capability.MEMORY_FORMAT and failure.symptom is Symptom.STRIDES:
        return True
    return failure.symptom is Symptom.CRASHED or absence.is_absent(failure) or absence.lacks_function(failure)
