"""A worker process: opens the device, then runs the cases that it is sent under pytest."""

import atexit
import gc
import importlib
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
from _pytest.config import default_plugins

from torchstone.core import numerics
from torchstone.core.discovery import SUITES
from torchstone.core.errors import UnverifiedError
from torchstone.core.results import Failure
from torchstone.core.vocabulary import Symptom
from torchstone.device import gate, heap, scratch
from torchstone.device.autoload import load_installed_backends
from torchstone.device.device import Device
from torchstone.device.lock import DeviceLock
from torchstone.device.modes import confine_modes
from torchstone.device.tracer import Tracer
from torchstone.judge.findings import Findings, Job
from torchstone.operators.families import load_oracles
from torchstone.operators.patches import following_patches, pytorch_functions
from torchstone.profile.claims import Claims
from torchstone.runner.adapting import adapt
from torchstone.runner.case_plugin import CasePlugin
from torchstone.runner.integrity import Fingerprint, guarded_modules
from torchstone.runner.isolation import isolate, sealed_pytest
from torchstone.runner.protocol import Heartbeat, Ready, Setup, Unavailable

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
    load_oracles()
    guarded_modules()
    pytorch_functions()
    for name in set(default_plugins) - set(_UNUSED_PLUGINS):
        importlib.import_module(f"_pytest.{name}")
    gc.freeze()  # or each worker's collector would copy every page that it shares with this process
    atexit.register(gc.unfreeze)  # or Triton's bindings report their objects as leaks, below the verdict


def serve(
    setup: Setup, connection: Connection, heartbeat: Heartbeat, output: Path, lifeline: Connection
) -> None:
    isolate(output, lifeline)
    np.seterr(all="ignore")
    scratch.assigned.set(scratch.beside(output))
    claims, fingerprint = Claims(setup.profile), Fingerprint()
    try:
        with following_patches():
            load_installed_backends()
            device = gate.open_device(setup.backend, setup.imports, claims.probe_dtype)
            adapt(device, setup.profile)
    except UnverifiedError as error:
        connection.send(Unavailable(str(error)))
        return
    heap.keep_freed_memory()
    gc.set_threshold(_GC_THRESHOLD)
    numerics.declared.set(setup.profile.numerics)
    if setup.lock:
        device.lock = DeviceLock(device.torch, heartbeat.waiting)
    connection.send(Ready(gate.device_facts(device)))
    device.lock = confine_modes(device.lock)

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

    options = ["--rootdir", str(SUITES), "--noconftest", "--assert=plain"]
    options += [f"-pno:{name}" for name in _UNUSED_PLUGINS]
    sealed_pytest(
        options,
        CasePlugin(device, claims, gate.imported, _jobs(connection, heartbeat), heartbeat.beat, deliver),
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
