"""Sorts a recording's calls into one case for each operator and dtype, and chooses a cheap slice."""

import hashlib
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cache

import msgspec
import torch

from torchstone.catalogue.operator import Operator
from torchstone.core import dtypes
from torchstone.core.results import MODELS
from torchstone.models import recordings
from torchstone.models.format import RecordedCall
from torchstone.models.replay import costs
from torchstone.models.replay.aten_calls import AtenCall
from torchstone.models.replay.overloads import replayable

#: The `run_time` of all calls in one model's slice, and of any one of them.
_SLICE_TIME, _SLICE_CALL_TIME = 2**29, 2**26
#: What a call takes whatever its size.
_OVERHEAD = 2**18
#: A case that has a call with more bytes runs beside no other.
_MOST_SHARED_BYTES = 2**28


@dataclass(eq=False)
class ModelCase:
    model: str
    #: None if no oracle judges its overloads.
    op: Operator | None
    name: str
    dtype: torch.dtype
    #: By label. None for one whose overload this torch lacks.
    calls: dict[str, AtenCall | None] = field(default_factory=dict)

    @property
    def id(self) -> str:
        return f"{MODELS}/{self.name}/{dtypes.name_of(self.dtype)}/{self.model}"

    @property
    def is_large(self) -> bool:
        return any(
            sum(x.nbytes for x in call.tensors) > _MOST_SHARED_BYTES for call in self.calls.values() if call
        )


def _label(recorded: RecordedCall, call: AtenCall | None) -> str:
    """`mm-1x768-768x2304-5c1f0e`. It depends on nothing but the call, and so do the call's data."""
    digest = hashlib.blake2b(msgspec.json.encode(msgspec.structs.replace(recorded, count=1)), digest_size=3)
    shapes = ["x".join(map(str, x.shape)) for x in (call.tensors if call else ()) if x.shape][:3]
    name = recorded.op.removeprefix("aten::")
    return "-".join([name, *["backward"] * recorded.backward, *shapes])[:120] + f"-{digest.hexdigest()}"


def _without_dropout(call: AtenCall) -> AtenCall:
    """Attention's result does not show its random mask, and so could not be judged."""
    return call.changed(lambda name, x: 0.0 if name == "dropout_p" else x)


@cache
def cases_of(source: str) -> dict[str, ModelCase]:
    """By id, for a file or a shipped model's name. A call that stays on the host is not the backend's."""
    recording, cases = recordings.load(source), dict[tuple[str, torch.dtype], ModelCase]()
    for recorded in recording.calls:
        call = AtenCall.of(recorded)
        if call and call.is_on_host:
            continue
        known = replayable().get(call.packet) if call else None
        op, dtype = known.op if known else None, call.dtype if call else torch.float32
        name = op.full_name if op else f"aten.{recorded.op.removeprefix('aten::')}"
        if (name, dtype) not in cases:
            cases[name, dtype] = ModelCase(recording.name, op, name, dtype)
        cases[name, dtype].calls[_label(recorded, call)] = call and _without_dropout(call)
    return {case.id: case for case in cases.values()}


@cache
def slices_of(source: str) -> dict[str, list[str]]:
    """By case, the labels of a cheap part of the calls, all at their real sizes.

    Each overload gets one call before any gets another. Views come last, since they compute nothing.
    """
    by_overload = defaultdict(list)
    for case in cases_of(source).values():
        for label, call in case.calls.items() if case.op else ():
            if call and (time := costs.run_time(call) + _OVERHEAD) <= _SLICE_CALL_TIME:
                by_overload[call.overload, case.dtype].append((call.overload.is_view, time, label, case.id))
    ranked = [
        (is_view, turn, time, label, case_id)
        for alike in by_overload.values()
        for turn, (is_view, time, label, case_id) in enumerate(sorted(alike))
    ]
    chosen, left = defaultdict(list), _SLICE_TIME
    for _, _, time, label, case_id in sorted(ranked):
        if time <= left:
            chosen[case_id].append(label)
            left -= time
    return chosen
