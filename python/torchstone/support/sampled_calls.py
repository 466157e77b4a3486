"""The calls of a `combinations` case: those that cover the space, the named ones, and the explored."""

import itertools
import time
from collections.abc import Iterator

import torch

from torchstone.catalogue.calls import Call, Place
from torchstone.catalogue.operator import Operator
from torchstone.core.vocabulary import Capability
from torchstone.judge.expect import Expect
from torchstone.judge.findings import Exploration
from torchstone.operators.combinations import Combinations

#: A case is explored no further once it has so many failures, waived ones too.
_MOST_FAILURES = 200
#: For a case to have a call that can be judged, however little time it has.
_TRIES = 20
#: The seconds that this worker's earlier cases took less, or more, than their share.
_carried = {"seconds": 0.0}


def combinations(
    op: Operator, dtype: torch.dtype, expect: Expect, *, gradients: bool = False
) -> Iterator[Call]:
    is_fatal = op.traits.fatal_on_cpu
    has_cpu_kernels = is_fatal and (expect.device.is_cpu or expect.claims.profile.inherit_waivers == "cpu")
    for call in _requested(op, dtype, expect, gradients):
        if is_fatal and has_cpu_kernels and is_fatal(call):
            expect.unverified("the call is known to take PyTorch's CPU kernel down, and was not made")
        else:
            yield call


def _requested(op: Operator, dtype: torch.dtype, expect: Expect, gradients: bool) -> Iterator[Call]:
    job, calls = expect.job, Combinations(op, dtype, gradients, _places(expect))
    names = [name for name in job.only or () if "*" not in name]
    if job.only is None or len(names) < len(job.only):
        names += [job.explain.subcase] if job.explain else []
        for call in () if job.exploration and job.exploration.is_all else calls.covering():
            names = [name for name in names if name != call.label]
            yield call
    yield from filter(None, map(calls.named, dict.fromkeys(names)))
    if job.exploration and job.only is None and not job.explain:
        yield from _explored(calls, job.exploration, expect)


def _places(expect: Expect) -> list[Place]:
    """One that the profile disclaims stays, so that its calls are counted as unclaimed."""
    if expect.device.is_cpu:
        return []
    disclaimed = {Capability.ACCELERATOR_API, Capability.SEVERAL_DEVICES} & expect.claims.disclaimed
    if not disclaimed and expect.device.other is None:
        expect.unverified("there is only one device, so no call was made from another")
        return [Place.SIDE_STREAM]
    return [Place.OTHER_DEVICE, Place.SIDE_STREAM]


def _explored(calls: Combinations, exploration: Exploration, expect: Expect) -> Iterator[Call]:
    end = time.monotonic() + exploration.seconds + _carried["seconds"]
    try:
        for number in itertools.count():
            needs_one = exploration.is_all and not expect.findings.checks and number < _TRIES
            if (time.monotonic() >= end and not needs_one) or len(expect.findings.failures) >= _MOST_FAILURES:
                return
            for call in calls.drawn(exploration.seed, number):
                yield call
                expect.forget(call.label)
    finally:
        _carried["seconds"] = end - time.monotonic()
