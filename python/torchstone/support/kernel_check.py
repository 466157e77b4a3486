"""`check_kernel`: the cases of `torchstone check`, run in the caller's process."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
import torch

from torchstone.core import float_errors, numerics
from torchstone.core.errors import UsageError, printable
from torchstone.core.kernel import KERNEL, REFUSED, Kernel, domain_of
from torchstone.core.results import Explanation, Record, Selection
from torchstone.core.vocabulary import Level, Outcome
from torchstone.device import gate
from torchstone.device.lock import DeviceLock
from torchstone.explain.explaining import Explaining
from torchstone.judge.expect import Stop
from torchstone.judge.findings import Job
from torchstone.kernels.kernel_device import KernelDevice
from torchstone.kernels.kernel_expect import KernelExpect, run_case
from torchstone.kernels.opening import is_interpreted, operator_named, subject_of
from torchstone.profile import reader
from torchstone.profile.claims import Claims
from torchstone.profile.waivers import Waivers
from torchstone.reports.wording import headline
from torchstone.runner.adapting import adapt
from torchstone.runner.inquiry import worth_checking
from torchstone.runner.kernel_execution import kernel_cases, profile_for_a_kernel
from torchstone.runner.outcomes import conclude
from torchstone.runner.plan import Case


@dataclass(frozen=True)
class KernelReport:
    kernel: Kernel
    #: As in results.json. After a failing case, no other is run.
    cases: list[Record]

    @property
    def calls(self) -> int:
        """How often the kernel was called."""
        return sum(case.kernel_calls for case in self.cases)

    @property
    def checks(self) -> int:
        """How many of its results were compared."""
        return sum(case.checks for case in self.cases)

    @property
    def refusals(self) -> int:
        return sum(n for case in self.cases for why, n in case.unclaimed.items() if why.startswith(REFUSED))

    def __str__(self) -> str:
        lines = []
        for case in (x for x in self.cases if x.failures):
            first, found = case.failures[0], case.explanation
            shown = (found.call, found.message, *found.conditions) if found else (first.call, first.message)
            lines += [f"{headline(case)}:{(found or first).subcase}", *(f"  {line}" for line in shown)]
            lines += [f"  script: {case.script}"] if case.script else []
        lines += self.kernel.lines()
        lines += (f"Left out: {why}" for why in sorted({why for x in self.cases for why in x.unclaimed}))
        lines += (f"Unverified: {why}" for why in sorted({why for x in self.cases for why in x.unverified}))
        lines.append(f"{self.calls:,} calls, {self.refusals:,} refused; {self.checks:,} results compared")
        return "\n".join(map(printable, lines))


def _path(function: Any) -> str:
    name = getattr(function, "__qualname__", None) or type(function).__qualname__ + "()"
    return f"{getattr(function, '__module__', None) or 'unknown'}:{name}"


@contextmanager
def _own_settings(device: torch.device, declared: numerics.Numerics) -> Iterator[None]:
    """The caller's generators and modes are as before afterwards."""
    has_state = hasattr(getattr(torch, device.type, None), "get_rng_state")
    generators = torch.random.fork_rng(
        [device] if has_state else [], device_type=device.type if has_state else "cpu"
    )
    token = numerics.declared.set(declared)
    try:
        with generators, torch.inference_mode(False), torch.enable_grad(), float_errors.ignoring():
            yield
    finally:
        numerics.declared.reset(token)


def _explanation(
    job: Job, case: Case, device: KernelDevice, claims: Claims, out: Path | None
) -> Explanation | None:
    assert case.dtype is not None
    explaining = Explaining(job, device, claims, lambda name: None, gate.imported)
    with suppress(Stop):
        run_case(explaining, case.dtype)
    if not (found := explaining.findings.explanation):
        return None
    path = out / f"{case.id.replace('/', '-')}.py" if out and found.script else None
    if path and found.script:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(found.script, encoding="utf-8")
    return msgspec.structs.replace(found, script=str(path) if path else None)


def check_kernel(
    function: Callable[..., Any],
    *,
    like: str | None = None,
    reference: Callable[..., Any] | None = None,
    example: Callable[[], tuple[Any, ...]] | tuple[Any, ...] | None = None,
    device: torch.device | str = "cpu",
    domain: Mapping[str, Any] | None = None,
    fail_on_refusal: bool = False,
    level: str = "standard",
    profile: str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] | None = None,
) -> KernelReport:
    """Judges a callable as `torchstone check` does. docs/kernels.md describes the arguments.

    Raises AssertionError if it is wrong or if nothing could be verified, and ValueError for bad arguments.
    """
    __tracebackhide__ = True
    if (like is None) == (reference is None) or (reference is None) != (example is None):
        raise ValueError("give either like=, or both reference= and example=")
    device_type = str(device).partition(":")[0]
    try:
        kernel = Kernel(
            _path(function),
            None if like is None else operator_named(like),
            None if reference is None else _path(reference),
            None if example is None else "the example",
            domain_of(domain or {}),
            fail_on_refusal,
            is_interpreted(),
        )
        declared = profile_for_a_kernel(reader.load(None if profile is None else str(profile), device_type))
        cases = kernel_cases(kernel, device_type, Selection(Level(level)))
        with float_errors.ignoring():
            subject = subject_of(kernel, function, reference, example)
    except UsageError as error:
        raise ValueError(str(error)) from error.__cause__
    claims, waivers = Claims(declared), Waivers(declared, {})
    opened = KernelDevice(gate.require_device(str(device), claims.probe_dtype), subject)
    adapt(opened, declared)
    opened.take_turns(DeviceLock(opened.torch))
    report = KernelReport(kernel, [])
    with _own_settings(opened.torch, declared.numerics):
        for case in (x for x in cases if not x.unclaimed_reason(claims)):
            assert case.dtype is not None
            job = Job(case.id, KERNEL, case.test.axis, case.op_name, case.dtype_name, subject=case.subject)
            expect = KernelExpect(job, opened, claims, lambda name: None)
            run_case(expect, case.dtype)
            report.cases.append(record := conclude(case, job, expect.findings, waivers, declared.tolerances))
            if failure := worth_checking(record):
                errand = replace(job, explain=failure)
                record.explanation = _explanation(errand, case, opened, claims, Path(out) if out else None)
            if record.outcome.fails_run:
                raise AssertionError(f"the kernel failed\n{report}")
    if not any(case.outcome is Outcome.PASSED for case in report.cases):
        raise AssertionError(f"nothing was verified\n{report}")
    return report
