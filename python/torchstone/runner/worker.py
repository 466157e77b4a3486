"""A worker process: opens the device, then runs the cases that it is sent under pytest."""

import faulthandler
import gc
import importlib
import os
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
import pytest
import torch
from _pytest.config import default_plugins

from torchstone.accuracy import numerics
from torchstone.backends import gate, heap
from torchstone.backends.autoload import load_installed_backends
from torchstone.backends.device import Device
from torchstone.backends.tracing import Tracer
from torchstone.cases.catalogue import following_patches, pytorch_functions
from torchstone.discovery import import_all
from torchstone.errors import UnverifiedError
from torchstone.profile.claims import Claims
from torchstone.reports.results import Failure
from torchstone.runner.integrity import Fingerprint
from torchstone.runner.lifeline import hang_on
from torchstone.runner.plan import SUITES
from torchstone.runner.plugin import CasePlugin
from torchstone.runner.protocol import Findings, Heartbeat, Job, Ready, Setup, Unavailable
from torchstone.vocabulary import Symptom

_MOST_CACHED = 2**28
#: Subcases make many short-lived objects and few cycles, so the default of 700 collects far too often.
_GC_THRESHOLD = 20_000
_UNUSED_PLUGINS = (
    "terminal", "capture", "cacheprovider", "stepwise", "faulthandler", "warnings", "logging",
    "unraisableexception", "threadexception", "junitxml", "pastebin", "doctest", "tmpdir", "legacypath",
    "unittest", "skipping", "debugging", "subtests",
)  # fmt: skip


def preload() -> None:
    """Do in the supervisor what every worker would otherwise do again."""
    import_all("torchstone.oracles")
    pytorch_functions()
    for name in set(default_plugins) - set(_UNUSED_PLUGINS):
        importlib.import_module(f"_pytest.{name}")
    gc.freeze()  # or each worker's collector would copy every page that it shares with this process


def serve(
    setup: Setup, connection: Connection, heartbeat: Heartbeat, output: Path, lifeline: Connection
) -> None:
    _isolate(output, lifeline)
    claims, fingerprint = Claims(setup.profile), Fingerprint()
    try:
        with following_patches():
            load_installed_backends()
            device = gate.open_device(setup.backend, setup.imports, claims.probe_dtype)
    except UnverifiedError as error:
        connection.send(Unavailable(str(error)))
        return
    heap.keep_freed_memory()
    gc.set_threshold(_GC_THRESHOLD)
    numerics.declared.set(setup.profile.numerics)
    if setup.lock:
        from torchstone.backends.lock import DeviceLock

        device.lock = DeviceLock(device.torch, heartbeat.waiting)
    connection.send(Ready(gate.device_facts(device)))

    tracer = Tracer()
    if setup.trace:
        device.watcher = tracer

    def deliver(findings: Findings) -> None:
        findings.reached, tracer.reached = tracer.reached, set()
        findings.device_lost = findings.unfinished or not (device.is_cpu or device.works(claims.probe_dtype))
        if changed := fingerprint.changes(setup.profile.numerics):
            message = f"the backend has changed Torchstone's own {', '.join(changed[:5])}"
            findings.failures.append(Failure("", Symptom.TAMPERING, message))
        if setup.lock and not findings.device_lost:
            _make_room(device)
        sys.stdout.flush()
        sys.stderr.flush()
        connection.send(findings)
        if findings.device_lost:
            os._exit(0)

    # No configuration, conftest.py or plugin from outside can reach the session.
    for name in ("PYTEST_ADDOPTS", "PYTEST_PLUGINS"):
        os.environ.pop(name, None)
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    options = ["-c", os.devnull, "--rootdir", str(SUITES), "--noconftest", "--assert=plain"]
    options += [f"-pno:{name}" for name in _UNUSED_PLUGINS]
    pytest.main(
        options, plugins=[CasePlugin(device, claims, _jobs(connection, heartbeat), heartbeat.beat, deliver)]
    )


def _jobs(connection: Connection, heartbeat: Heartbeat) -> Iterator[Job]:
    while (job := connection.recv()) is not None:
        heartbeat.beat()
        yield job


def _make_room(device: Device) -> None:
    """Others wait for the device, and cannot have what this process's allocator keeps."""
    with suppress(Exception):
        if device.module.memory_reserved(device.torch) > _MOST_CACHED:
            device.module.empty_cache()


def _isolate(output: Path, lifeline: Connection) -> None:
    """Send all output to a file, leave signals to the supervisor, and die with it."""
    os.setsid()
    hang_on(lifeline)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    descriptor = os.open(output, os.O_WRONLY | os.O_APPEND)
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)
    sys.stdout = sys.stderr = open(2, "w", buffering=1, errors="backslashreplace", closefd=False)  # noqa: SIM115
    faulthandler.enable(sys.stderr, all_threads=False)
    faulthandler.register(signal.SIGUSR1, sys.stderr, all_threads=False)
    warnings.simplefilter("ignore")
    np.seterr(all="ignore")
    torch.set_num_threads(1)
