"""Finds out what a backend lacks, from cases that it runs. What it gets wrong, it does not lack."""

from itertools import chain

from torchstone.cli.capability_trials import try_capabilities, try_flushing
from torchstone.cli.compiler_trials import try_compiler
from torchstone.cli.survey import Survey, pair_of, probe
from torchstone.core import absence, dtypes
from torchstone.core.errors import UnverifiedError
from torchstone.profile.model import Profile
from torchstone.runner.execution import Options

#: A copy to the device and back shows whether it can hold a dtype, whichever operators are probed.
_COPIES = [f"memory/from-host/{name}/casts:{name}" for name in map(dtypes.name_of, dtypes.ALL)]


def survey(options: Options, known: Profile, *, is_first: bool = False) -> Survey:
    """`known` says how to load the backend, and which compiler it has."""
    found = Survey(options, known=known)
    try:
        if known.compiler_only:
            try_compiler(found)
            return found
        _try_operators(found)
        if found.operators:
            try_capabilities(found)
            if is_first:  # declaring it would narrow a claim
                try_flushing(found)
            _try_again(found)
    except (KeyboardInterrupt, UnverifiedError) as error:
        if not found.typical:
            raise
        found.stopped = error
    return found


def _try_operators(found: Survey) -> None:
    profile, ops = Profile(inherit_waivers="cpu"), found.options.selection.ops
    execution = found.execution(profile, "ops/*/typical", ops=ops)
    found.asked = list(map(pair_of, execution.cases))
    for case, record in chain(probe(found.execution(profile, *_COPIES)), probe(execution)):
        found.typical[pair_of(case)] = record


def _try_again(found: Survey) -> None:
    """A call may have been refused only for another dtype, or a capability, that is now left out."""
    held, operators = set(found.dtypes), set(found.operators)
    refused = {
        pair
        for pair, record in found.typical.items()
        if pair[0] in operators and pair[1] in held and any(map(absence.refuses_dtype, record.failures))
    }
    if refused:
        execution = found.execution(found.profile(), "ops/*/typical", ops=found.options.selection.ops)
        for case, record in probe(execution, [x for x in execution.cases if pair_of(x) in refused]):
            found.typical[pair_of(case)] = record
