"""The calls of a `models` case."""

from collections.abc import Iterator

from torchstone.catalogue.calls import Call
from torchstone.core import ids
from torchstone.judge.expect import Expect
from torchstone.models.replay.model_cases import cases_of
from torchstone.models.replay.replayed_calls import Replay, UnreplayableError

#: For one call's tensors, if the profile has no `memory_limit`.
DEFAULT_MEMORY = 2**31


def recorded_calls(source: str, expect: Expect) -> Iterator[Call]:
    job = expect.job
    case = cases_of(source)[job.id]
    for label, recorded in case.calls.items():
        names = (label, f"{label}@cut-down")
        if job.only is not None and not any(ids.glob_matches(x, name) for x in job.only for name in names):
            continue
        if not recorded or not case.op:
            expect.unverified(
                "no oracle judges this overload" if recorded else "this torch lacks the overload"
            )
            continue
        try:
            call = Replay(recorded, label).fitted(expect.claims.memory or DEFAULT_MEMORY)
        except UnreplayableError as error:
            expect.unverified(str(error))
            continue
        expect.findings.cut_down += call.label != label
        yield call
