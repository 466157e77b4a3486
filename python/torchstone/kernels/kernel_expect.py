"""Runs one case of a kernel, and tells its refusals from its wrong answers."""

import itertools
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import msgspec
import torch

from torchstone.accuracy.expected import Expected, Mismatch, Reference, Unverifiable
from torchstone.accuracy.sharpness import bluntness
from torchstone.catalogue.calls import Call
from torchstone.core import ids
from torchstone.core.errors import describe_exception, encodable
from torchstone.core.kernel import REFUSED
from torchstone.core.results import COMBINATIONS, Failure
from torchstone.core.vocabulary import Capability, Level, Symptom
from torchstone.device.device import Run
from torchstone.judge.expect import Expect
from torchstone.judge.inspection import Inspection
from torchstone.kernels import refusals
from torchstone.kernels.axes import AXES, BACKWARD, Axes
from torchstone.kernels.candidates import Candidate
from torchstone.kernels.into_domain import OutsideDomainError
from torchstone.kernels.kernel_device import KernelDevice, NoBackwardError
from torchstone.kernels.like_reference import LikeReference
from torchstone.kernels.subject import OVERHEAD, Subject, by_inputs
from torchstone.profile.claims import Claims

#: What each level multiplies the budget by, and the most that one call may cost.
_LEVELS = {Level.SMOKE: (1 / 6, 1 / 2), Level.STANDARD: (1.0, 1.0), Level.FULL: (24.0, 32.0)}
#: The share of the budget that a dtype other than the first gets.
_OTHER_DTYPES = 0.5
#: A case ends once so many subcases have failed, and gives no more than so many reasons for refusals.
_MOST_FAILURES, _MOST_REASONS = 4, 3
#: It ends too if the kernel has refused so many calls and answered none.
_MOST_REFUSALS = 60
NO_BACKWARD = "the kernel has no backward pass"
_NO_FORMULA = re.compile(r"no autograd formula|derivative for .* is not implemented|requires grad", re.I)
_IN_PLACE = "; if that is meant, declare in_place in the domain"
_OTHER_REFUSALS = f"{REFUSED}with other messages"


def inspected(
    device: KernelDevice, claims: Claims, run: Run, answer: Reference
) -> tuple[Inspection, list[Mismatch]]:
    """A kernel chooses its results' strides."""
    inspection = Inspection(device, run, claims.disclaimed | {Capability.MEMORY_FORMAT}, measure=True)
    overrun = [Mismatch(Symptom.OUTSIDE_VIEW, device.overrun)] if device.overrun else []
    found = (
        replace(x, message=x.message + _IN_PLACE) if x.symptom is Symptom.INPUT_CHANGED else x
        for x in inspection.mismatches(answer)
    )
    return inspection, [*found, *overrun]


class KernelExpect(Expect):
    device: KernelDevice
    #: The calls that it answered, and the latest that it refused.
    answered = 0
    refusal: Failure | None = None

    def _call(self, call: Call, reference: Reference) -> None:
        tensors = [x for x in reference.outputs if isinstance(x, Expected)]
        unclaimed = self._unclaimed_reason(call, tensors) if self.claims.limit_calls else None
        if self._begin(call.label, unclaimed):
            earlier, failures = self.refusal, self.findings.failures
            self._attempt(call.label, call, lambda: self._judged(call, reference), tensors)
            if self.device.subject.kernel.fail_on_refusal and self.refusal is not earlier:
                failures[-1] = msgspec.structs.replace(failures[-1], refusal=not failures[-1].unplaced)

    def _judged(self, call: Call, reference: Reference) -> list[Mismatch]:
        device, findings = self.device, self.findings
        if call.op.traits.random:
            device.seed(ids.seed(self.job.id, call.label))
        run, before = device.prepare(call), device.calls
        try:
            device.execute(run)
        except Exception as error:
            if not self._is_refusal(call, error):
                raise
            return []
        finally:
            findings.kernel_calls += device.calls - before
        self.answered += 1
        inspection, mismatches = inspected(device, self.claims, run, reference)
        if isinstance(reference.result, Unverifiable):
            self.unverified(reference.result.reason)
        elif not mismatches and (blunt := bluntness(reference, inspection.satisfied, call.op.traits.random)):
            self.unverified(blunt.why.value)
            inspection.checks -= blunt.results
        if inspection.checks:
            findings.checks += inspection.checks
            findings.oracles.add(reference.kind)
        errors = [x for x in (findings.ulp, *inspection.errors) if x]
        findings.ulp = max(errors, key=lambda pair: pair[0] / pair[1], default=None)
        return mismatches

    def _is_refusal(self, call: Call, error: Exception) -> bool:
        """If so, it is counted. A backward pass refuses what its forward pass took only in so many words."""
        device, message = self.device, encodable(describe_exception(error))
        is_absent = isinstance(error, NoBackwardError) or _NO_FORMULA.search(message)
        if call.derived_from and (is_absent or (device.has_returned and type(error) is NotImplementedError)):
            leave_out(self, NO_BACKWARD)
            return True
        is_lost = not device.is_cpu and not device.works(self.claims.probe_dtype)
        is_meant = refusals.is_stated(error) if device.has_returned else refusals.is_refusal(error)
        if not is_meant or is_lost:
            return False
        self.refusal = Failure(call.label, Symptom.RAISED, message, repr(call), refusal=True)
        if device.subject.kernel.fail_on_refusal:
            return False
        reason = REFUSED + re.sub(r"\b\d+\b", "N", message)[:160]
        known = [x for x in self.findings.unclaimed if x.startswith(REFUSED)]
        leave_out(self, reason if reason in known or len(known) < _MOST_REASONS else _OTHER_REFUSALS)
        return True


def leave_out(expect: Expect, reason: str) -> None:
    expect.findings.unclaimed[reason] = expect.findings.unclaimed.get(reason, 0) + 1


def _is_wanted(expect: Expect, label: str) -> bool:
    job = expect.job
    if job.explain and not job.only:
        return label == job.explain.subcase
    return job.only is None or any(ids.glob_matches(glob, label) for glob in job.only)


def _make(expect: Expect, subject: Subject, candidate: Candidate) -> None:
    call: Call | None = candidate.call
    if candidate.incoming is None:
        answer = subject.forward(candidate.call, is_varied=candidate.is_varied)
    else:
        call = subject.backward(candidate.call, candidate.incoming)
        if call and candidate.only is not None:
            call = by_inputs(call, call.differentiated[candidate.only :][:1])
        call = call and call.variant("", label=candidate.call.label, procedure=candidate.call.procedure)
        answer = call.expected if call else None
    if call and answer:
        expect(call).matches(answer)


def _further(expect: Expect, axes: Axes) -> Iterator[Candidate]:
    """Those of `--explore`, which can also be asked for by name."""
    job = expect.job
    if job.exploration and not job.explain and job.only is None:
        end = time.monotonic() + job.exploration.seconds
        for number in itertools.takewhile(lambda _: time.monotonic() < end, itertools.count()):
            for candidate in axes.drawn(f"data={job.exploration.seed}-{number}"):
                yield candidate
                expect.forget(candidate.call.label)
    for name in dict.fromkeys([*(job.only or ()), *([job.explain.subcase] if job.explain else [])]):
        yield from axes.drawn(name) if re.fullmatch(r"data=\d+-\d+", name) else ()


def _find_table_dtype(device: KernelDevice, dtype: torch.dtype) -> None:
    """A kernel for float16 may want its cosines or weights in float32, as the example has them."""
    subject = device.subject
    if not isinstance(subject, LikeReference):
        return
    options: list[Call] = []
    with suppress(OutsideDomainError):
        for keeps in (False, True):
            subject.keeps_tables = keeps
            options += map(subject.fitted, subject.bases(dtype))
    is_choice = len({tuple(x.dtype for x in call.operands) for call in options}) == 2
    with device.lock:
        subject.keeps_tables = is_choice and not device.takes(options[0]) and device.takes(options[1])
    if subject.keeps_tables:
        subject.left_out = ["the kernel refuses tables in this dtype, so they keep the example's"]
    else:
        subject.left_out = []


def _find_constants(expect: Expect, device: KernelDevice, dtype: torch.dtype) -> None:
    """If the example does not say which tensors need a gradient, the kernel does."""
    subject = device.subject
    if not isinstance(subject, LikeReference) or subject.marked:
        return
    subject.without_gradient = set()
    with suppress(Exception), device.lock:  # the subcases will show it
        subject.without_gradient = device.without_gradient(subject.fitted(subject.bases(dtype)[0]))
    if numbers := ", ".join(str(n + 1) for n in sorted(subject.without_gradient)):
        leave_out(expect, f"the kernel gives no gradient for tensor {numbers} of the example")


def run_case(expect: Expect, dtype: torch.dtype) -> None:
    """The job's subject is the level. Only calls that the kernel answers take their cost from the budget."""
    device, job, findings = expect.device, expect.job, expect.findings
    assert isinstance(device, KernelDevice)
    subject, (generate, budget, share) = device.subject, AXES[job.axis]
    more, larger = _LEVELS[Level(job.subject or Level.STANDARD)]
    is_first = dtype == torch.float32 or job.dtype in subject.domain.dtypes[:1]
    left = budget * more * (1 if is_first else _OTHER_DTYPES)
    outside, seen = set[str](), set[str]()
    _find_table_dtype(device, dtype)
    axes = Axes(subject, dtype, budget * share * larger, outside.add)
    if job.axis == BACKWARD:
        _find_constants(expect, device, dtype)

    def is_over() -> bool:
        failed = {failure.subcase for failure in findings.failures}
        is_absent = findings.unclaimed.get(NO_BACKWARD, 0) >= _MOST_FAILURES and not findings.checks
        refused = sum(n for why, n in findings.unclaimed.items() if why.startswith(REFUSED))
        is_refused = refused >= _MOST_REFUSALS and not getattr(expect, "answered", 0)
        return len(failed) >= _MOST_FAILURES or is_absent or is_refused

    is_named = bool(job.only) and all(name.startswith("data=") for name in job.only or ())
    for candidate in () if is_named else generate(axes):
        label = candidate.call.label
        if label in seen or not _is_wanted(expect, label):
            continue
        seen.add(label)
        before = getattr(expect, "answered", 0)
        _make(expect, subject, candidate)
        cost = subject.cost(candidate.call) * (2 if candidate.call.procedure else 1)
        left -= cost if getattr(expect, "answered", 0) > before else OVERHEAD / 2 + cost / 32
        if is_over() or (seen >= set(job.only) if job.only else left <= 0):
            break
    for candidate in _further(expect, axes) if job.axis == COMBINATIONS else ():
        if is_over():
            break
        _make(expect, subject, candidate)
    if isinstance(expect, KernelExpect):
        _conclude(expect, subject, sorted(outside))


def _conclude(expect: KernelExpect, subject: Subject, outside: list[str]) -> None:
    job, findings = expect.job, expect.findings
    is_declared = job.dtype in subject.domain.dtypes and job.axis == "typical" and job.only is None
    if is_declared and expect.refusal and not expect.answered and not subject.kernel.fail_on_refusal:
        findings.failures.append(expect.refusal)
    for reason in (*subject.left_out, *(f"calls with {why}" for why in outside)) if findings.checks else ():
        leave_out(expect, reason)
    if not (findings.checks or findings.failures or findings.unclaimed or findings.unverified):
        expect.unverified("no valid call of this kind is inside the domain")
