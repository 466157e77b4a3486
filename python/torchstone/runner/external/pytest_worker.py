"""A worker that collects one file or directory, and then runs the tests that it is sent."""

import os
import sys
import tempfile
from collections.abc import Callable, Generator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import pytest

from torchstone.core import ids
from torchstone.core.errors import UnverifiedError, describe_exception, encodable
from torchstone.core.results import UPSTREAM, Failure
from torchstone.core.vocabulary import Symptom
from torchstone.device import gate
from torchstone.device.autoload import load_installed_backends
from torchstone.device.device import Device
from torchstone.device.lock import DeviceLock
from torchstone.judge.findings import Findings
from torchstone.profile.claims import Claims
from torchstone.runner.external.messages import CONTROL, LIST, SUBCASE, ForeignSetup, Listed, Listing
from torchstone.runner.isolation import isolate, sealed_pytest
from torchstone.runner.protocol import Heartbeat, Ready, Unavailable


def serve(
    setup: ForeignSetup, connection: Connection, heartbeat: Heartbeat, output: Path, lifeline: Connection
) -> None:
    isolate(output, lifeline)
    sys.dont_write_bytecode = True
    try:
        load_installed_backends()
        device = gate.open_device(setup.backend, setup.imports, Claims(setup.profile).probe_dtype)
    except UnverifiedError as error:
        connection.send(Unavailable(str(error)))
        return
    connection.send(Ready(gate.device_facts(device)))
    if setup.lock:
        device.take_turns(DeviceLock(device.torch, heartbeat.waiting))

    session = _Session(setup, device, connection, heartbeat)
    options = [str(setup.path), "--rootdir", str(setup.root), "--capture=no", "-qq", "-pno:cacheprovider"]
    options += ["-pno:faulthandler", "--continue-on-collection-errors"]
    if setup.suite == UPSTREAM:  # its conftest.py is for PyTorch's own CI, and needs an old pytest
        sys.path.append(str(setup.root))
        options += ["--noconftest"]
    else:
        os.environ["TORCHSTONE_TARGETS"] = setup.backend
        options += ["--confcutdir", str(setup.path), "-p", "torchstone.plugin"]
    with tempfile.TemporaryDirectory(prefix="torchstone-") as scratch:
        if setup.suite == UPSTREAM:  # some of its tests write to the working directory
            os.chdir(scratch)
        sealed_pytest(options, session)


class _Session:
    def __init__(self, setup: ForeignSetup, device: Device, connection: Connection, heartbeat: Heartbeat):
        self._setup, self._device, self._connection, self._heartbeat = setup, device, connection, heartbeat
        self._listing, self._findings = Listing(), Findings()
        self._describe: Callable[[str, pytest.Item], Listed | None] = lambda name, item: Listed(name)
        if setup.suite == UPSTREAM:
            from torchstone.runner.external.upstream_configuration import Configuration

            self._upstream = Configuration(setup, device)
            self._describe = self._upstream.describe

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            print(report.longreprtext, flush=True)
            last = report.longreprtext.strip().rpartition("\n")[2].removeprefix("E").strip()
            message = f"{report.nodeid or 'it'} cannot be collected: {last[:400]}"
            self._listing.failures.append(Failure(SUBCASE, Symptom.RAISED, message))
        elif report.skipped:
            self._listing.unverified[_skipped(report)] = 1

    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        items: dict[str, pytest.Item] = {}
        for item in session.items:
            name = ids.label(encodable(item.nodeid).replace("::", "/").replace("[", "/"))
            name = f"{self._setup.suite}/{name}"
            if listed := self._describe(f"{name}#{len(items)}" if name in items else name, item):
                items[listed.id] = item
                self._listing.tests.append(listed)
        while (job := self._connection.recv()) is not None:
            self._heartbeat.beat(SUBCASE)
            self._findings = self._listing if job.axis == LIST else Findings(ran=[SUBCASE])
            with self._device.lock:
                if job.axis == CONTROL:
                    self._findings = self._upstream.control()
                elif job.axis != LIST:
                    session.config.hook.pytest_runtest_protocol(item=items[job.id], nextitem=None)
                self._findings.device_lost = not self._device.works(Claims(self._setup.profile).probe_dtype)
            sys.stdout.flush()
            self._connection.send(self._findings)
        return True

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[Any]) -> Generator[None, Any, Any]:
        report, findings = (yield), self._findings
        if report.failed:
            print(report.longreprtext, flush=True)
            error = call.excinfo and call.excinfo.value
            wrong = not error or isinstance(error, AssertionError | pytest.fail.Exception)
            message = describe_exception(error) if error else report.longreprtext[:400]
            findings.failures.append(Failure(SUBCASE, Symptom.VALUE if wrong else Symptom.RAISED, message))
        elif report.skipped:
            findings.unverified[_skipped(report)] = 1
        elif call.when == "call":
            findings.checks = 1
        return report


def _skipped(report: Any) -> str:
    if hasattr(report, "wasxfail"):
        return "the test expects to fail"
    why = report.longrepr[2] if isinstance(report.longrepr, tuple) else str(report.longrepr)
    return encodable(f"the test skips itself: {why.removeprefix('Skipped: ').strip()[:160]}")
