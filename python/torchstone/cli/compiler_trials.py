"""Finds out what a compiler that has no device lacks: operators, dtypes and capabilities."""

from torchstone.cli.survey import Survey, pair_of, probe
from torchstone.core import absence, dtypes
from torchstone.core.results import Record
from torchstone.core.vocabulary import Capability, Level, Outcome, Symptom
from torchstone.profile.model import Profile

#: Each dtype is tried on these.
_PLAINEST = "{add,eq,clone}"
#: The subcases that try each capability, and the symptoms which, beside "not implemented", show its lack.
_TRIALS = {
    Capability.VIEWS: ("compile/{transpose,permute}/float32/call", [Symptom.ALIASING]),
    Capability.MEMORY_FORMAT: ("compile/{transpose,permute}/float32/call", [Symptom.STRIDES]),
    Capability.INPLACE: ("compile/{add,mul,neg}/float32/calls:*@form=inplace", [Symptom.VALUE]),
    Capability.RANDOM: ("compile/{rand_like,randn_like}/float32/call", []),
    Capability.BACKWARD: ("compile/{add,mul}/float32/backward-calls:typical/*", [Symptom.RAISED]),
    Capability.DYNAMIC_SHAPES: ("compile/{add,neg}/float32/calls:sizes/*@dynamic", [Symptom.RAISED]),
    Capability.CUSTOM_OPERATORS: ("compile/add/float32/programs:*custom-operator*", [Symptom.RAISED]),
}


def try_compiler(found: Survey) -> None:
    bare = Profile(capabilities={name: False for name in _TRIALS if name is not Capability.RANDOM})
    calls = found.execution(bare, "compile/*/call", ops=found.options.selection.ops)
    names = ",".join(map(dtypes.name_of, dtypes.ALL))
    others = found.execution(bare, f"compile/{_PLAINEST}/{{{names}}}/calls:typical/*", level=Level.FULL)
    found.asked = list(map(pair_of, calls.cases))
    for execution in (others, calls):
        for case, record in probe(execution):
            found.typical[pair_of(case)] = record
    operators = {op for op, _ in found.asked}
    found.asked += [pair for pair in found.typical if pair[0] in operators and pair not in found.asked]
    # No case of a compiler needs the other capabilities, or their lack is an error and not an absence.
    found.tried = set(Capability) - set(_TRIALS)
    for name, (pattern, symptoms) in _TRIALS.items():
        profile = Profile(dtypes=tuple(found.dtypes), capabilities={x: x is name for x in _TRIALS})
        _conclude(
            found, name, [x for _, x in probe(found.execution(profile, pattern, level=Level.FULL))], symptoms
        )


def _conclude(found: Survey, name: Capability, records: list[Record], symptoms: list[Symptom]) -> None:
    failures = [x for record in sorted(records, key=lambda x: x.id) for x in record.failures]
    if failures or any(record.checks for record in records):
        found.tried.add(name)
    if any(record.outcome is Outcome.PASSED for record in records):
        found.working.add(name)
    elif other := next((x for x in failures if x.symptom not in symptoms and not absence.is_absent(x)), None):
        found.failing[name] = other.message
    elif failures:
        found.lacking[name] = failures[0].own_message
