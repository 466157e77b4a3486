"""The `expect` fixture: runs subcases, and notes every failure without stopping at the first."""

import math
import traceback
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import torch

from torchstone.accuracy.expected import Expected, Mismatch, Raises, Reference, Unverifiable
from torchstone.accuracy.sharpness import bluntness
from torchstone.catalogue.calls import Call, Form
from torchstone.core import absence, dtypes, ids
from torchstone.core.errors import describe_exception
from torchstone.core.immutable import immutable
from torchstone.core.results import CONTROLS, MODELS, THEN, Failure
from torchstone.core.vocabulary import Capability, OracleKind, Symptom
from torchstone.device import instruments, workspace
from torchstone.device.arrival import misplacement, misreading
from torchstone.device.device import Device, Run
from torchstone.judge.findings import Findings, Job
from torchstone.judge.inspection import Inspection, SuiteError
from torchstone.judge.rehearsal import Rehearsals
from torchstone.profile.claims import Claims

#: Only so many of a case's exceptions have their stack printed.
_MOST_STACKS = 3
#: The axes in which errors are also measured.
_MEASURED = ("typical", "values", "every-value")
#: A kernel may take this many times the memory of its call's tensors: an int64 sort of bytes takes 24.
_MOST_WORKSPACE = 32
_OF_VALUES = (Symptom.VALUE, Symptom.NAN, Symptom.INF, Symptom.FINITE, Symptom.ZERO_SIGN)


class Stop(BaseException):
    """Ends a case before its last subcase, and is no error."""


class Expect:
    """`expect(call).matches(reference)` and `expect(call).raises()` are one subcase each."""

    def __init__(self, job: Job, device: Device, claims: Claims, announce: Callable[[str], None]) -> None:
        self.device, self.claims = device, claims
        self.findings = deepcopy(job.earlier) if job.earlier else Findings(failures=list(job.fatal))
        self.findings.unfinished = False
        self._done = set(self.findings.ran)
        instruments.allowed.set(job.instruments)
        instruments.announcer.set(lambda text: announce(text or "".join(self.findings.ran[-1:])))
        self._job, self._announce = job, announce
        self._names: set[str] = set()
        #: How many exceptions it has met, by whether they say "not implemented".
        self._stacks = Counter[bool]()

    def __call__(self, call: Call) -> "_Subject":
        return _Subject(self, call)

    @property
    def job(self) -> Job:
        return self._job

    def forget(self, name: str) -> None:
        """Only count a subcase that has just passed, since a case may be explored for hours."""
        findings = self.findings
        self._names.discard(name)
        if findings.ran[-1:] == [name]:
            findings.explored += 1
            if not (findings.failures and findings.failures[-1].subcase == name):
                findings.ran.pop()

    def trial(self) -> "Expect":
        """A separate tally, for a control to see what would be reported."""
        return Expect(self._job, self.device, self.claims, self._announce)

    def that(
        self,
        name: str,
        check: Callable[[], Iterable[Mismatch | None]],
        kind: OracleKind,
        *,
        using: Iterable[torch.dtype] = (),
        needs: Iterable[Capability] = (),
        before: Callable[[], object] | None = None,
    ) -> None:
        """A subcase that is not one call: `check` drives the device, and yields the results of `check_…`.

        `before` is work on the host. It does not hold the device's lock, and a backend's modes do not see it.
        """
        name = ids.label(name)
        if self._begin(name, self.claims.unclaimed_reason(using=using, needs=needs)):
            if before:
                torch.default_generator.manual_seed(ids.seed(self._job.id, name))
                before()

            def counted() -> Iterable[Mismatch]:
                self.device.seed(ids.seed(self._job.id, name))
                try:
                    with self.device.tracer:
                        for mismatch in check():
                            self.findings.checks += 1
                            self.findings.oracles.add(kind)
                            yield from [mismatch] if mismatch else []
                            self.device.barrier()
                except NotImplementedError:
                    # What a claimed operator lacks shows in its own cases.
                    if self._job.op or self._job.suite == CONTROLS or self.claims.profile.operators is None:
                        raise
                    _count(self.findings.unclaimed, "it needs an operator that is not claimed")

            self._attempt(name, "", counted)

    def subcase(
        self,
        check: Callable[[], Iterable[Mismatch | None]],
        name: str = "",
        *,
        kind: OracleKind = OracleKind.INDEPENDENT,
        needs: Iterable[Capability] = (),
    ) -> None:
        """`that`, by default under the function's name, so that it can be a decorator."""
        self.that((name or check.__name__).replace("_", "-"), check, kind, needs=needs)

    def selects(self, name: str) -> bool:
        """Whether this run asks for such a subcase."""
        return self._job.only is None or any(ids.glob_matches(glob, name) for glob in self._job.only)

    def is_pending(self, name: str) -> bool:
        """Whether such a subcase is still to use the device."""
        is_fatal = any(failure.subcase == name for failure in self._job.fatal)
        return self.selects(name) and name not in self._done and not is_fatal

    def announce(self, text: str) -> None:
        """A sign of life, with what to blame if the process dies."""
        self._announce(text)

    def judged(
        self, name: str, shown: str, judge: Callable[[], Iterable[Mismatch]], unclaimed: str | None = None
    ) -> None:
        """A subcase whose `judge` counts its own checks, and notes what the backend lacks."""
        if self._begin(name, unclaimed):
            self._attempt(name, shown, judge, rehearsed=False)

    def stop_if_lost(self) -> None:
        """Where a refused index may end the device's use, the case goes on in another worker."""
        if self.claims.profile.fatal_index_checks and not self.device.works(self.claims.probe_dtype):
            _count(self.findings.unclaimed, "the device does not outlast a refused index")
            self.findings.unfinished = True
            raise Stop

    def unverified(self, reason: str) -> None:
        """Something cannot be checked here."""
        _count(self.findings.unverified, reason)

    def can_overlap(self, dtype: torch.dtype) -> bool:
        """Whether a write to overlapping memory can be tried here. If not, that is noted."""
        if not (possible := self.device.can_overlap(dtype)):
            self.unverified("views on this device are not strides over memory, so they cannot overlap")
        return possible

    def _begin(self, name: str, unclaimed: str | None) -> bool:
        """Whether to run this subcase."""
        if name in self._names:
            raise SuiteError(f"two subcases are named {name}")
        self._names.add(name)
        if not self.selects(name) or name in self._done:
            return False
        if unclaimed:
            _count(self.findings.unclaimed, unclaimed)
            return False
        self.findings.ran.append(name)
        if self._job.fatal and any(failure.subcase == name for failure in self._job.fatal):
            return False
        if self._job.may_crash:
            instruments.allowed.set(self._job.instruments and not self._job.spares(name))
        self._announce(name)
        return True

    def _attempt(
        self,
        name: str,
        subject: object,
        judge: Callable[[], Iterable[Mismatch]],
        results: Sequence[Expected] = (),
        *,
        rehearsed: bool = True,
        takes_turn: bool = False,
    ) -> None:
        """With `takes_turn`, `judge` keeps others off the device itself, and only while it must."""
        mismatches: list[Mismatch] = []
        self.device.uploads.clear()
        try:
            with self.device.modes if takes_turn else self.device.lock:
                mismatches.extend(judge())
        except SuiteError:
            raise
        except BaseException as error:  # a kernel that exits or skips has failed like any other
            mismatches.append(Mismatch(Symptom.RAISED, describe_exception(error)))
            self._print_stack(name, mismatches[-1].message)
        if not mismatches:
            self._announce("")
            return
        unplaced = self._misplacement(results if any(m.symptom in _OF_VALUES for m in mismatches) else ())
        if unplaced:  # the symptoms stay, since waivers name them
            mismatches = [replace(m, message=f"{unplaced}{THEN}{m.message}") for m in mismatches]
        failures = [
            Failure(
                name, m.symptom, m.message, str(subject), m.magnitudes, m.excess, m.extent, bool(unplaced)
            )
            for m in mismatches
        ]
        if rehearsed and absence.is_absent(failures[-1]):
            self._note_missing(failures[-1], subject, judge, results)
        self._announce("")
        self.findings.failures += failures

    def _print_stack(self, name: str, message: str) -> None:
        """A missing kernel's stack says little, and must not crowd out that of a bug."""
        is_absent = absence.says_absent(message)
        if is_absent and absence.is_from_dispatcher(message):
            return
        self._stacks[is_absent] += 1
        if self._stacks[is_absent] <= (1 if is_absent else _MOST_STACKS):
            print(f"In subcase {name}:\n{traceback.format_exc()}", flush=True)

    @cached_property
    def _rehearsals(self) -> Rehearsals:
        return Rehearsals(self._job, self.device, self.claims.probe_dtype)

    def _note_missing(
        self,
        failure: Failure,
        subject: object,
        judge: Callable[[], Iterable[Mismatch]],
        results: Sequence[Expected],
    ) -> None:
        """Whatever else the rehearsal finds or counts is thrown away."""
        findings, self.findings = self.findings, Findings(ran=[failure.subcase])
        try:
            if isinstance(subject, Call):
                is_owed = not self._may_lack(subject, NotImplementedError())
                is_owed = is_owed and not any(x.may_be_refused for x in results)
                findings.missing |= self._rehearsals.of_call(failure, subject, results, is_owed=is_owed)
            else:
                findings.missing |= self._rehearsals.of_steps(failure, lambda: list(judge()))
        finally:
            self.findings = findings

    def _misplacement(self, results: Sequence[Expected]) -> str | None:
        """If the kernel has left the device unusable, nothing can be placed, and the kernel is to blame."""
        with self.device.lock:
            found = misplacement(self.device, list(self.device.uploads)) or misreading(self.device, results)
        return found if found and self.device.works(self.claims.probe_dtype) else None

    def _call(self, call: Call, reference: Reference) -> None:
        tensors = [output for output in reference.outputs if isinstance(output, Expected)]
        unclaimed = self._unclaimed_reason(call, tensors) if self.claims.limit_calls else None
        if not self._begin(call.label, unclaimed):
            return
        if call.op.traits.random:
            with self.device.lock:
                self.device.seed(ids.seed(self._job.id, call.label))
        if isinstance(refusal := reference.result, Raises):
            self._attempt(call.label, call, partial(self._must_raise, call, refusal), takes_turn=True)
            self.stop_if_lost()
        else:
            judge = partial(self._must_match, call, reference, tensors)
            self._attempt(call.label, call, judge, tensors, takes_turn=True)
            if self.claims.profile.fatal_index_checks and self.findings.last_error:
                self.findings.unfinished = not self.device.works(self.claims.probe_dtype)
                if self.findings.unfinished:
                    raise Stop

    def _unclaimed_reason(self, call: Call, results: list[Expected]) -> str | None:
        return self.claims.unclaimed_reason(
            using=[x.dtype for x in _held(call, results)],
            needs=call.needs | ({Capability.RANDOM} if call.op.traits.random else set()),
            memory=_memory(call, results),
        )

    def _executed(self, run: Run, results: list[Expected]) -> bool:
        """False if the call is of a size near the memory limit, and its kernel's workspace does not fit."""
        limit = self.claims.memory
        if not limit or run.call.repeats == 1 or _memory(run.call, results) * _MOST_WORKSPACE < limit:
            self.device.execute(run)
            return True
        left = limit - sum(placed.base.nbytes for placed in run.operands.values())
        try:
            with workspace.host_allows(left) if self.device.is_cpu else nullcontext():
                self.device.execute(run)
        except Exception as error:
            if not workspace.ran_out(error):
                raise
            declared = self.claims.profile.memory_limit
            _count(self.findings.unclaimed, f"its kernel needs more memory than the limit of {declared}")
            return False
        return True

    def _must_raise(self, call: Call, refusal: Raises) -> list[Mismatch]:
        run = self.device.stage(call)
        with self.device.turn:
            run.upload()
            return self._refusal(run, refusal)

    def _refusal(self, run: Run, refusal: Raises) -> list[Mismatch]:
        call = run.call
        if any(placed.tensor.shape != x.shape for x, placed in run.operands.items()):
            return [Mismatch(Symptom.SHAPE, "the call is not the one that was meant")]
        expanded = [x for x, placed in run.operands.items() if placed.layout.overlaps]
        if expanded and not self.can_overlap(expanded[0].dtype):
            return []
        mismatches = []
        try:
            self.device.read_back(self.device.execute(run))
            if not refusal.may_return:
                mismatches = [Mismatch(Symptom.NOT_RAISED, "the call is invalid, but it returned")]
        except Exception as error:
            if self._lacks_kernel(call, error):
                return []
        self.findings.checks += 1
        self.findings.oracles.add(OracleKind.INDEPENDENT)
        return mismatches

    def _may_lack(self, call: Call, error: Exception) -> bool:
        """Whether the error only says that a kernel is missing which a backend need not have."""
        aten, form = call.op.aten, Form.OUT if "out" in call.kwargs else call.origin.form
        is_optional = self._job.suite != MODELS  # what a model calls, it needs
        return bool(aten and is_optional and aten.is_missing(error, form, self.device.torch.type))

    def _lacks_kernel(self, call: Call, error: Exception) -> bool:
        """If the operator is one that a backend need not have, and this one does not, that is noted."""
        if lacks := self._may_lack(call, error):
            self.unverified(absence.NO_KERNEL)
        return lacks

    def _must_match(self, call: Call, reference: Reference, tensors: list[Expected]) -> list[Mismatch]:
        if reference.kind is OracleKind.CPU and self.device.is_cpu and reference.confirmed:
            reference = replace(reference, kind=OracleKind.RELATION)
        if reference.kind is OracleKind.CPU and self.device.is_cpu:
            reference = Reference(Unverifiable("no oracle, and the only reference is this very kernel"))
        if call.op.aten and call.op.aten.has_stand_in(self.device.torch.type):
            self.unverified(absence.NO_KERNEL)
            return []
        run = self.device.stage(call, tensors)
        inspection = Inspection(self.device, run, self.claims.disclaimed, self._job.axis in _MEASURED)
        download = inspection.downloader(reference) if self.device.takes_turns else None
        with self.device.turn:
            run.upload()
            try:
                if not self._executed(run, tensors):
                    return []
            except Exception as error:
                if not self._lacks_kernel(call, error) and not any(x.may_be_refused for x in tensors):
                    raise
                return []
            if download:
                download()
        mismatches = inspection.mismatches(reference)
        if not mismatches and (blunt := bluntness(reference, inspection.satisfied, call.op.traits.random)):
            self.unverified(blunt.why.value)
            inspection.checks -= blunt.results
        if isinstance(reference.result, Unverifiable):
            self.unverified(reference.result.reason)
        elif inspection.checks:
            self.findings.checks += inspection.checks
            self.findings.oracles.add(reference.kind)
        if inspection.errors:
            errors = filter(None, [self.findings.ulp, *inspection.errors])
            self.findings.ulp = max(errors, key=lambda pair: pair[0] / pair[1])
        return mismatches


def _held(call: Call, results: list[Expected]) -> list[Any]:
    return [x for x in call.operands if not x.host] + [x for x in results if not x.host]


def _memory(call: Call, results: list[Expected]) -> int:
    # PyTorch copies an operand into the dtype of a wider result before it computes.
    width = max((x.dtype.itemsize for x in results if dtypes.is_inexact(x.dtype)), default=0)
    narrow = [x for x in call.operands if not dtypes.is_inexact(x.dtype) and x.dtype.itemsize < width]
    own = sum(math.prod(x.shape) * x.dtype.itemsize for x in _held(call, results))
    return call.repeats * (own + sum(x.size * width for x in narrow))


def _count(reasons: dict[str, int], reason: str) -> None:
    reasons[reason] = reasons.get(reason, 0) + 1


@immutable
class _Subject:
    expect: Expect
    call: Call

    def matches(self, reference: Reference) -> None:
        """The results are as the reference says, and no other memory changes."""
        self.expect._call(self.call, reference)

    def raises(self) -> None:
        """The call raises. PyTorch does not promise which exception, nor its words."""
        self.expect._call(self.call, Reference(Raises()))

    def raises_or_returns(self) -> None:
        """The call neither takes the process down nor hangs."""
        self.expect._call(self.call, Reference(Raises(may_return=True)))
