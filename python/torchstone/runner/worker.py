"""A worker process: opens the device, then runs the cases that it is sent under pytest."""

import atexit
import gc
import importlib
import os
import pickle
import sys
from collections.abc import Iterator
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

from _pytest.config import default_plugins

from torchstone.core import float_errors, host, numerics
from torchstone.core.discovery import SUITES
from torchstone.core.errors import UnverifiedError
from torchstone.core.kernel import OVERRIDES
from torchstone.core.results import LEFT_AT_IMPORT, Failure
from torchstone.core.vocabulary import Symptom
from torchstone.device import gate, heap, scratch
from torchstone.device.autoload import load_installed_backends
from torchstone.device.device import Device
from torchstone.device.lock import DeviceLock
from torchstone.device.process_state import ProcessState
from torchstone.device.tracer import Tracer
from torchstone.judge.findings import Findings, Job
from torchstone.operators.families import load_oracles
from torchstone.operators.patches import following_patches, pytorch_functions
from torchstone.profile.claims import Claims
from torchstone.runner import device_report, kernel_worker, overrides
from torchstone.runner.adapting import adapt
from torchstone.runner.case_plugin import CasePlugin
from torchstone.runner.integrity import Fingerprint, guarded_modules
from torchstone.runner.isolation import isolate, sealed_pytest
from torchstone.runner.override_counts import OverrideCounts
from torchstone.runner.protocol import Heartbeat, Setup, Unavailable
from torchstone.runner.twin import Twin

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
    overrides.stock()
    gc.freeze()  # or each worker's collector would copy every page that it shares with this process
    atexit.register(gc.unfreeze)  # or Triton's bindings report their objects as leaks, below the verdict


def serve(
    setup: Setup, connection: Connection, heartbeat: Heartbeat, output: Path, lifeline: Connection
) -> None:
    isolate(output, lifeline)
    float_errors.ignore()
    scratch.assigned.set(scratch.beside(output))
    claims, fingerprint = Claims(setup.profile), Fingerprint()
    state, counts = ProcessState(), OverrideCounts(setup.backend.partition(":")[0])
    try:
        kernel_worker.import_reference(setup.kernel)
    except UnverifiedError as error:
        connection.send(Unavailable(str(error)))
        return
    twin = Twin([connection])
    try:
        with following_patches(), counts.watching():
            load_installed_backends()
            device = gate.load_device(setup.backend, setup.imports, claims.probe_dtype)
            device_report.make_current(setup, device)
            adapt(device, setup.profile)
            parts = kernel_worker.import_parts(setup.kernel)
        facts = gate.device_facts(device)
        if changed := state.confine():
            facts[LEFT_AT_IMPORT] = "; ".join(changed)
        host.current.set(host.Host(state.aside, twin.call))
        subject = kernel_worker.open_subject(setup.kernel, parts) if setup.kernel else None
    except UnverifiedError as error:
        twin.stop()
        connection.send(Unavailable(str(error)))
        return
    if counts.names:
        facts[OVERRIDES] = ", ".join(sorted(counts.names))
    heap.keep_freed_memory()
    gc.set_threshold(_GC_THRESHOLD)
    numerics.declared.set(setup.profile.numerics)
    if setup.lock:
        device.take_turns(DeviceLock(device.torch, heartbeat.waiting))
    connection.send(device_report.ready(setup, device, facts))

    tracer = Tracer(device.torch.type)
    if setup.trace:
        device.watcher = device.tracer = tracer
    state.watch(device)
    counts.take()

    def deliver(findings: Findings) -> None:
        findings.reached, tracer.reached = tracer.reached, set()
        findings.overrides = counts.take()
        if setup.kernel and findings.kernel_calls and counts.names:
            kernel_worker.require_an_override(setup.kernel, findings)
        findings.device_lost = findings.unfinished or not (device.is_cpu or device.works(claims.probe_dtype))
        if changed := fingerprint.changes(setup.profile.numerics):
            message = f"the backend has changed Torchstone's own {', '.join(changed[:5])}"
            findings.failures.append(Failure("", Symptom.TAMPERING, message))
        if (setup.lock or setup.surveys) and not findings.device_lost:
            _make_room(device)
        sys.stdout.flush()
        sys.stderr.flush()
        if findings.device_lost:
            twin.stop()
        connection.send_bytes(pickle.dumps(findings))  # `send` is slow to set up its own pickler
        if findings.device_lost:
            os._exit(0)

    options = ["--rootdir", str(SUITES), "--noconftest", "--assert=plain"]
    options += [f"-pno:{name}" for name in _UNUSED_PLUGINS]
    jobs = _jobs(connection, heartbeat)
    plugin = CasePlugin(device, state, claims, gate.imported, jobs, heartbeat.beat, deliver, subject)
    sealed_pytest(options, plugin)
    twin.stop()


def _jobs(connection: Connection, heartbeat: Heartbeat) -> Iterator[Job]:
    while (job := connection.recv()) is not None:
        heartbeat.beat()
        yield job


def _make_room(device: Device) -> None:
    """Others use the device, and cannot have what this process's allocator keeps."""
    with suppress(Exception):
        if device.module.memory_reserved(device.torch) > _MOST_CACHED:
            device.module.empty_cache()
