"""Runs the real command in a fork of the test process, which has already paid for importing torch."""

import json
import multiprocessing
import os
import runpy
import shlex
import signal
import sys
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

PRELUDE = """
import os, signal, sys, time, torch

library = torch.library.Library("aten", "IMPL")

def kernel(name):
    return lambda function: library.impl(name, function, "CPU")

def true_cosh(x):
    x = x.to(torch.complex128 if x.is_complex() else torch.float64)
    return torch.cosh(x, out=torch.empty_like(x))
"""


@dataclass
class Outcome:
    status: int
    stdout: str
    stderr: str
    out: Path

    @property
    def results(self):
        return json.loads((self.out / "results.json").read_text())

    @property
    def cases(self):
        return {case["id"]: case for case in self.results["cases"]}

    def failures(self, case_id):
        return [
            (failure["subcase"], failure["symptom"]) for failure in self.cases[case_id].get("failures", [])
        ]


class Command:
    def __init__(self, directory):
        self.directory = directory
        #: Called in the command's process, before it starts.
        self.before = lambda: None

    def start(self, line, *, backend=None, profile=None):
        """`backend` is the source of a module to import, and `profile` the text of a profile."""
        arguments = shlex.split(line)
        if backend is not None:
            (self.directory / "planted.py").write_text(PRELUDE + textwrap.dedent(backend))
            arguments += ["--import", "planted"]
        if profile is not None:
            (self.directory / "profile.toml").write_text(textwrap.dedent(profile))
            arguments += ["--profile", "profile.toml"]
        process = multiprocessing.get_context("fork").Process(target=self._main, args=(arguments,))
        process.start()
        return process

    def _main(self, arguments):
        from torchstone.cli import main

        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it as ignored
        os.chdir(self.directory)
        sys.path.insert(0, str(self.directory))
        sys.dont_write_bytecode = True
        self.before()
        with open("stdout", "w") as sys.stdout, open("stderr", "w") as sys.stderr:
            try:
                status = main(arguments)
            except SystemExit as error:
                status = error.code
        os._exit(status)

    @staticmethod
    def wait_until(condition):
        for _ in range(6000):
            if condition():
                return
            time.sleep(0.05)
        pytest.fail("the condition never held")

    def script(self, path):
        """The exit status of a generated script."""

        def run():
            sys.path.insert(0, str(self.directory))
            sys.dont_write_bytecode = True
            runpy.run_path(path)

        process = multiprocessing.get_context("fork").Process(target=run)
        process.start()
        process.join()
        return process.exitcode

    def finish(self, process, out="torchstone-logs"):
        process.join()
        stdout, stderr = ((self.directory / name).read_text() for name in ("stdout", "stderr"))
        return Outcome(process.exitcode, stdout, stderr, self.directory / out)

    def __call__(self, line, *, out="torchstone-logs", **files):
        return self.finish(self.start(line, **files), out)


@pytest.fixture
def torchstone(tmp_path):
    import torch._dynamo.backends.common  # noqa: F401 (most of what loading `sim` costs)

    from torchstone.profile import reader
    from torchstone.runner import plan, worker

    # Once here, and not in every command.
    plan.all_cases("cpu")
    reader.shipped("cpu")
    worker.preload()
    return Command(tmp_path)
