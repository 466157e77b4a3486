"""Finds all that a subcase lacks once it has raised "not implemented", by making it again with stand-ins.

Nothing that a rehearsal computes is looked at.
"""

import os
import re
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import copy_context
from typing import Any, NoReturn

import torch

from torchstone.accuracy.expected import Expected
from torchstone.catalogue.calls import Call
from torchstone.core import absence, dtypes, host
from torchstone.core.arrays import Array, map_leaves
from torchstone.core.layouts import PLAIN
from torchstone.core.results import MODELS, Failure, Missing
from torchstone.device import instruments, modes
from torchstone.device.device import Device
from torchstone.device.routes import ADDING_IN_PLACE
from torchstone.device.stand_in import StandIn
from torchstone.judge.findings import Job

#: The other suites are about memory, streams, compilers and the like, which stand-ins do not have.
_SUITES = ("ops", "gradients", "random", "training", "workloads", MODELS)


class Rehearsals:
    """Those of one case."""

    def __init__(self, job: Job, device: Device, probe_dtype: torch.dtype) -> None:
        self._job, self._device, self._probe_dtype = job, device, probe_dtype
        self._stand_in = StandIn(device)
        self._stand_in.adds_in_place = (job.op or "").rpartition(".")[2] in ADDING_IN_PLACE
        self._made: set[Hashable] = set()

    def of_call(
        self, failure: Failure, call: Call, results: Sequence[Expected], *, is_owed: bool
    ) -> set[Missing]:
        """A call that is like an earlier one adds nothing. One that is not owed needs only its operands."""
        if (kind := (failure.own_message, _kind(call))) in self._made:
            return set()
        self._made.add(kind)

        def steps() -> None:
            run = self._device.prepare(call.variant("", repeats=1), results)
            if is_owed or not failure.unplaced:
                self._device.execute(run)

        return self.of_steps(failure, steps)

    def of_steps(self, failure: Failure, steps: Callable[[], object]) -> set[Missing]:
        found = self._stand_in.missing = set()
        if self._job.instruments and not self._device.is_cpu:
            with instruments.running(), self._device.lock:
                # A backend that works by modes has no kernels in the dispatcher's table.
                if modes.count() == (0, 0):
                    copy_context().run(self._rehearse, failure, steps)
        named = absence.named_by(failure)
        # A mode makes PyTorch take another path in a few operators, so the first error is the surer guide.
        is_sure = not found or absence.is_from_dispatcher(failure.own_message)
        return found | {named} if named and is_sure else found

    def _rehearse(self, failure: Failure, steps: Callable[[], object]) -> None:
        instruments.allowed.set(False)
        host.current.set(host.Host(stock=_no_reference))
        availability = self._stand_in.availability
        if self._job.suite in _SUITES:
            with _without_trace(), self._device.unobserved(), suppress(BaseException), self._stand_in:
                steps()
        if not self._stand_in.missing:  # it never came to a phantom, as when `torch.tensor` is refused
            words = {*re.findall(r"\w+", failure.message), self._job.dtype}
            unheld = (x for x in dtypes.ALL if dtypes.name_of(x) in words and not availability.holds(x))
            self._stand_in.missing.update(Missing("", dtypes.name_of(x)) for x in unheld)
        if availability.has_erred and not self._device.works(self._probe_dtype):
            os._exit(1)  # as if the instrument had crashed: the case runs again without
        availability.has_erred = False


def _no_reference(*args: object) -> NoReturn:
    """A suite may keep a reference for later subcases, so none is computed under the stand-in."""
    raise RuntimeError("a rehearsal needs no reference")


@contextmanager
def _without_trace() -> Iterator[None]:
    state = torch.get_rng_state()
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        torch.set_rng_state(state)


def _kind(call: Call) -> Hashable:
    """All that may choose its kernels: not its values, and of its sizes only which are 0 or 1."""

    def described(x: Any) -> Any:
        if not isinstance(x, Array):
            return x
        layout = call.layout_of(x)
        return x.dtype, x.host, [min(size, 2) for size in x.shape], layout is PLAIN, layout.lazy

    arguments = repr(map_leaves(described, (call.args, call.kwargs)))
    derivative = call.derived_from and (call.derived_from[0], call.differentiated)
    return call.origin.function, call.origin.form, call.out_layout is PLAIN, derivative, arguments
