"""The pytest plugin of a worker. It collects each case only when the supervisor hands it over."""

import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import pytest
import torch

from torchstone.catalogue.operator import Operator
from torchstone.core import dtypes
from torchstone.core.errors import describe_exception
from torchstone.core.results import Failure
from torchstone.core.vocabulary import Symptom
from torchstone.device.device import Device
from torchstone.explain.explaining import Explaining
from torchstone.judge.expect import Expect, Stop
from torchstone.judge.findings import Findings, Job
from torchstone.operators.families import catalogue
from torchstone.profile.claims import Claims
from torchstone.runner.plan import tests


class _SuiteFile(pytest.File):
    def collect(self) -> Iterable[pytest.Item]:
        return ()


class CasePlugin:
    def __init__(
        self,
        device: Device,
        claims: Claims,
        imports: Sequence[str],
        jobs: Iterator[Job],
        announce: Callable[[str], None],
        deliver: Callable[[Findings], None],
    ) -> None:
        self._device, self._claims, self._imports = device, claims, imports
        self._jobs, self._announce, self._deliver = jobs, announce, deliver
        self._job: Job
        self._expect: Expect

    @pytest.fixture
    def op(self) -> Operator | None:
        return catalogue()[self._job.op] if self._job.op else None

    @pytest.fixture
    def subject(self) -> str | None:
        return self._job.subject

    @pytest.fixture
    def dtype(self) -> torch.dtype:
        return dtypes.parse(self._job.dtype) if self._job.dtype else self._claims.probe_dtype

    @pytest.fixture
    def device(self) -> Iterator[Device]:
        """A test that drives the device itself has it throughout."""
        with self._device.lock:
            yield self._device

    @pytest.fixture
    def expect(self) -> Expect:
        return self._expect

    def pytest_collection(self) -> bool:
        return True

    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        files = {test.path: _SuiteFile.from_parent(session, path=test.path) for test in tests().values()}
        for job in self._jobs:
            test = tests()[job.suite, job.axis]
            kind = partial(Explaining, imports=self._imports) if job.explain else Expect
            self._job, self._expect = job, kind(job, self._device, self._claims, self._announce)
            item = pytest.Function.from_parent(files[test.path], name=job.id, callobj=test.function)
            session.config.hook.pytest_runtest_protocol(item=item, nextitem=None)
            self._deliver(self._expect.findings)
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[Any]) -> None:
        """Subcases catch what the backend raises, so whatever gets here, a skip too, ended the case early."""
        if call.excinfo is not None and call.excinfo.errisinstance(Stop):
            call.excinfo = None
        if call.excinfo is not None:
            error = call.excinfo.value
            print("".join(traceback.format_exception(error)), flush=True)
            message = f"Torchstone could not finish the case: {describe_exception(error.__cause__ or error)}"
            self._expect.findings.failures.append(Failure("", Symptom.SUITE_ERROR, message))
            self._expect.findings.cut_short = True
            call.excinfo = None  # pytest's rendering of it is slow and would go unread
