"""Cuts a worker off from the terminal and from the pytest settings around it."""

import faulthandler
import os
import signal
import sys
import warnings
from multiprocessing.connection import Connection
from pathlib import Path

import pytest
import torch

from torchstone.runner.lifeline import hang_on


def isolate(output: Path, lifeline: Connection) -> None:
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
    torch.set_num_threads(1)


def sealed_pytest(options: list[str], plugin: object) -> None:
    """Run a session that no configuration file, variable or installed plugin can reach."""
    for name in ("PYTEST_ADDOPTS", "PYTEST_PLUGINS"):
        os.environ.pop(name, None)
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    pytest.main(["-c", os.devnull, *options], plugins=[plugin])
