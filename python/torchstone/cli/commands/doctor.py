"""`torchstone doctor`: checks a backend's registration step by step, in a process that may die of it."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import msgspec

from torchstone.cli.options import backend_of
from torchstone.core.errors import Exit, printable
from torchstone.device.autoload import SWITCH
from torchstone.reports.progress import SLOW_IN_LOG, say
from torchstone.runner.last_words import last_words

_SCRIPT = Path(__file__).parents[1] / "doctor_steps.py"
_MOST_OUTPUT = 12


class _Step(msgspec.Struct):
    name: str
    #: `ok`, `warning`, `FAILED`, or `begun` for one that has not ended.
    state: str
    detail: str = ""


def _examine(
    arguments: list[str], seconds: float, environment: dict[str, str]
) -> tuple[list[_Step], list[str]]:
    """The steps, and the end of what the process printed."""
    with tempfile.NamedTemporaryFile() as log, tempfile.TemporaryFile() as output:
        command = [sys.executable, "-P", "-Xfaulthandler", str(_SCRIPT), log.name, *arguments]
        variables = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), **environment}
        child = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=variables,
            start_new_session=True,
        )
        told = time.time()
        try:
            while child.poll() is None and time.time() - os.fstat(log.fileno()).st_mtime < seconds:
                time.sleep(0.05)
                if time.time() - max(told, os.fstat(log.fileno()).st_mtime) > SLOW_IN_LOG:
                    told, latest = time.time(), Path(log.name).read_bytes().splitlines()[-1:]
                    step = "".join(msgspec.json.decode(line, type=_Step).name for line in latest)
                    say(f"Waiting up to {seconds:g} s at the step: {step or 'start Python'}")
            if (status := child.poll()) is None:
                child.send_signal(signal.SIGABRT)  # for its stack
                with suppress(subprocess.TimeoutExpired):
                    child.wait(5)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()
        every = msgspec.json.Decoder(_Step).decode_lines(log.read())
        output.seek(max(0, output.seek(0, os.SEEK_END) - 2**16))
        printed = output.read().decode(errors="replace").partition("\nExtension modules:")[0].splitlines()
    steps = list({step.name: step for step in every}.values()) or [_Step("start Python", "begun")]
    if status != 0 and steps[-1].state in ("ok", "warning"):
        steps.append(_Step("exit", "begun"))
    if steps[-1].state == "begun":
        ended = (
            f"died of {signal.strsignal(-status)}"
            if status and status < 0
            else f"exited with status {status}"
        )
        detail = f"no answer after {seconds:g} s" if status is None else f"the process {ended}"
        steps[-1] = _Step(steps[-1].name, "FAILED", detail)
    return steps, last_words("\n".join(printed)) if status is None else printed[-_MOST_OUTPUT:]


def _blame_for_import(seconds: float) -> str:
    installed = ", ".join(f"{x.name} ({x.value})" for x in metadata.entry_points(group="torch.backends"))
    if installed and _examine([], seconds, {SWITCH: "0"})[0][-1].state == "ok":
        return f"With {SWITCH}=0 it works, so a backend that torch loads by itself is at fault: {installed}."
    return "It fails without any backend too, so install torch again."


def main(given: Namespace) -> Exit:
    backend, imports = backend_of(given)
    steps, printed = _examine([backend, *imports], given.timeout, {})
    lines = [f"{step.state:8}{step.name}{': ' if step.detail else ''}{step.detail}" for step in steps]
    if failed := steps[-1].state == "FAILED":
        lines += [f"        | {line[:200]}" for line in printed]
        lines += [_blame_for_import(given.timeout)] if steps[-1].name == "import torch" else []
    lines += [f"Backend {backend} is {'not ready' if failed else 'ready for `torchstone init` and `run`'}."]
    print(*map(printable, lines), sep="\n")
    return Exit.UNVERIFIED if failed else Exit.CONFORMANT
