"""The pytest plugin of a worker. It collects each case only when the supervisor hands it over."""

import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import pytest

from torchstone.core import dtypes
from torchstone.core.errors import describe_exception
from torchstone.core.kernel import KERNEL
from torchstone.core.results import CONTROLS, Failure
from torchstone.core.vocabulary import Capability, Symptom
from torchstone.device.device import Device
from torchstone.device.process_state import Leak, ProcessState
from torchstone.explain.explaining import Explaining
from torchstone.judge.expect import Expect, Stop
from torchstone.judge.findings import Findings, Job
from torchstone.kernels.kernel_device import KernelDevice
from torchstone.kernels.kernel_expect import KernelExpect, run_case
from torchstone.kernels.subject import Subject
from torchstone.operators.families import catalogue
from torchstone.profile.claims import Claims
from torchstone.runner.plan import tests

#: The suites that take backward passes.
_WITH_BACKWARD = ("gradients", "training", "workloads")
#: The axes that vouch for rounding and for subnormals.
_OF_ARITHMETIC = ("values", "every-value")
#: The axes whose subcases are PyTorch's, and differ between its releases.
_FROM_OPINFO = ("samples", "reference-samples")


class _SuiteFile(pytest.File):
    def collect(self) -> Iterable[pytest.Item]:
        return ()


class CasePlugin:
    def __init__(
        self,
        device: Device,
        state: ProcessState,
        claims: Claims,
        imports: Sequence[str],
        jobs: Iterator[Job],
        announce: Callable[[str], None],
        deliver: Callable[[Findings], None],
        subject: Subject | None = None,
    ) -> None:
        """`subject` is the kernel of `torchstone check`."""
        self._kernel_device = KernelDevice(device, subject) if subject else None
        self._device, self._claims, self._imports = device, claims, imports
        self._jobs, self._announce, self._deliver = jobs, announce, deliver
        self._state, state.on_leak = state, self._note_leak
        self._is_running = False
        self._job: Job
        self._expect: Expect

    @pytest.fixture
    def device(self) -> Iterator[Device]:
        """A test that drives the device itself has it throughout."""
        with self._device.lock:
            yield self._device

    def pytest_collection(self) -> bool:
        return True

    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        files = {test.path: _SuiteFile.from_parent(session, path=test.path) for test in tests().values()}
        signatures: dict[object, Any] = {}
        for job in self._jobs:
            if job.suite == KERNEL:
                self._run_kernel_case(job)
                continue
            test = tests()[job.suite, job.axis]
            kind = partial(Explaining, imports=self._imports) if job.explain else Expect
            self._job, self._expect = job, kind(job, self._device, self._claims, self._announce)
            function = _unverifiable if _why_unverifiable(job, self._device) else test.function
            item = pytest.Function.from_parent(
                files[test.path], name=job.id, callobj=function, fixtureinfo=signatures.get(function)
            )
            signatures[function] = item._fixtureinfo
            self._is_running = True
            self._run(item, job)
            self._is_running = False
            self._end_case(job, self._expect.findings)
            self._deliver(self._expect.findings)
        return True

    def _run_kernel_case(self, job: Job) -> None:
        assert self._kernel_device is not None
        kind = partial(Explaining, imports=self._imports) if job.explain else KernelExpect
        self._job, self._expect = job, kind(job, self._kernel_device, self._claims, self._announce)
        self._is_running = True
        self._succeeds(run_case, expect=self._expect, dtype=dtypes.parse(job.dtype or ""))
        self._is_running = False
        self._state.end_case()
        self._deliver(self._expect.findings)

    def _run(self, item: pytest.Function, job: Job) -> None:
        """pytest's own protocol, less its reports, which take longer than most cases and would go unread."""
        hook = item.config.hook
        item.funcargs.update(
            op=catalogue()[job.op] if job.op else None,
            subject=job.subject,
            dtype=dtypes.parse(job.dtype) if job.dtype else self._claims.probe_dtype,
            expect=self._expect,
        )
        if all(name in item.funcargs for name in item.fixturenames):
            self._succeeds(hook.pytest_runtest_call, item=item)
        else:
            if self._succeeds(hook.pytest_runtest_setup, item=item):
                self._succeeds(hook.pytest_runtest_call, item=item)
            self._succeeds(hook.pytest_runtest_teardown, item=item, nextitem=None)
        item.funcargs.clear()

    def _succeeds(self, phase: Callable[..., object], **arguments: object) -> bool:
        """Subcases catch what the backend raises, so whatever gets here, a skip too, ended the case early."""
        try:
            phase(**arguments)
        except (KeyboardInterrupt, pytest.exit.Exception):
            raise
        except Stop:
            pass
        except BaseException as error:
            print("".join(traceback.format_exception(error)), flush=True)
            message = f"Torchstone could not finish the case: {describe_exception(error.__cause__ or error)}"
            self._expect.findings.failures.append(Failure("", Symptom.SUITE_ERROR, message))
            self._expect.findings.cut_short = True
            return False
        return True

    def _note_leak(self, leak: Leak) -> None:
        findings = self._expect.findings
        if leak.text not in findings.left_changed:
            findings.left_changed.append(leak.text)
        # One broken operator must not take the controls with it.
        if leak.fails and self._job.suite != CONTROLS:
            subcase = findings.ran[-1] if self._is_running and findings.ran else ""
            failure = Failure(subcase, Symptom.PROCESS_STATE, f"left changed afterwards: {leak.text}")
            if failure not in findings.failures[-16:]:
                findings.failures.append(failure)

    def _end_case(self, job: Job, findings: Findings) -> None:
        went_backward = job.suite in _WITH_BACKWARD and Capability.BACKWARD not in self._claims.disclaimed
        if went_backward and findings.checks and not self._device.is_cpu and not findings.unfinished:
            self._state.check_autograd_thread(self._device, self._claims.probe_dtype)
        self._state.end_case()
        # Some libraries, such as MKL, ignore the controls. The rest of a user's program does not.
        is_about_it = job.axis in _OF_ARITHMETIC and dtypes.is_inexact(dtypes.parse(job.dtype or "bool"))
        if is_about_it and findings.checks and (how := self._state.undeclared_arithmetic()):
            message = f"the backend's import changes the arithmetic of the whole process: {how}"
            findings.failures.append(Failure("", Symptom.PROCESS_STATE, message))
        if job.explain or findings.checks or findings.failures or findings.unclaimed or findings.unverified:
            return
        if reason := _why_empty(job, findings):
            findings.unverified[reason] = 1
        else:
            message = "the case has no subcases here, though it has some with PyTorch alone"
            findings.failures.append(Failure("", Symptom.SUITE_ERROR, message))
            findings.cut_short = True


def _why_unverifiable(job: Job, device: Device) -> str | None:
    if not job.op or not job.dtype:
        return None
    op, dtype = catalogue()[job.op], dtypes.parse(job.dtype)
    if dtype in op.dtypes(device.torch.type) and not op.is_defined_in(dtype):
        return "neither the CPU nor CUDA has the operator for such dtypes, so no result is defined"
    return op.aten.hardware_reason(device.torch) if op.aten else None


def _unverifiable(expect: Expect) -> None:
    expect.unverified(str(_why_unverifiable(expect.job, expect.device)))


def _why_empty(job: Job, findings: Findings) -> str | None:
    """Why a case may rightly have compared nothing."""
    if findings.ran:
        return "its subcases gave no result to compare"
    if job.only is not None:
        return "none of its subcases is selected"
    op = catalogue()[job.op] if job.op else None
    if op and op.family is None:
        return "the operator is new in this torch, and none of its samples suits this case"
    return "OpInfo has no sample for it in this dtype" if op and job.axis in _FROM_OPINFO else None
