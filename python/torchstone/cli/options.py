"""Turns the arguments of a command that needs torch into its options."""

import gc
import importlib.util
import os
import secrets
import signal
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from torchstone.core.errors import UnverifiedError, UsageError, describe_exception
from torchstone.core.results import Explore, Selection
from torchstone.core.vocabulary import Level
from torchstone.device import processor
from torchstone.device.autoload import defer_installed_backends
from torchstone.profile import reader
from torchstone.reports import loading
from torchstone.runner.deadline import Deadline

if TYPE_CHECKING:
    from torchstone.runner.execution import Options

#: `--backend sim` by itself is the simulated device as it ships. With an import, it is the user's backend.
_SIM_PROFILE = Path(__file__).parents[1] / "sim" / "profile.toml"


def backend_of(given: Namespace) -> tuple[str, tuple[str, ...]]:
    """The device and the modules to import, from the arguments and the profile. It needs no torch."""
    profile = reader.load(given.profile or "none", "", names=False)
    if not (backend := given.backend or profile.device):
        raise UsageError("name the device with --backend, or as `device` in a --profile")
    if profile.device and profile.device.partition(":")[0] != backend.partition(":")[0]:
        raise UsageError(f"--backend is {backend!r}, but {given.profile} is for {profile.device!r}")
    return backend, tuple(dict.fromkeys((*profile.imports, *given.imports)))


def import_torch(level: str = Level.STANDARD) -> None:
    if importlib.util.find_spec("torch") is None:
        raise UnverifiedError("torch is not installed; install the one that the backend was built for")
    # Thread pools do not survive a fork, and the number of threads changes the order of sums.
    os.environ.update(dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1"))
    processor.keep_mkl_safe()
    if level == Level.FULL:  # huge pages for PyTorch's host tensors; page faults took most of the time
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    defer_installed_backends()
    gc.disable()  # until the workers start: it slows the imports, and frees nothing
    try:
        importlib.import_module("torch")
    except Exception as error:
        raise UnverifiedError(f"cannot import torch: {describe_exception(error)}") from error


def _explore(given: Namespace) -> Explore | msgspec.UnsetType:
    seconds, seed = getattr(given, "explore", None), getattr(given, "seed", None)
    if seconds is None and seed is not None:
        raise UsageError("--seed needs --explore: the other calls are the same in every run")
    if seconds is None:
        return msgspec.UNSET
    if seed is None and given.resume and loading.has_results(given.out):
        earlier = loading.load(given.out).contract.selection.explore
        seed = earlier.seed if earlier else None
    return Explore(seconds, secrets.randbelow(10**6) if seed is None else seed)


def options_of(given: Namespace) -> "Options":
    deadline = Deadline.after(getattr(given, "time_limit", None))  # importing torch counts
    backend, imports = backend_of(given)
    explore = _explore(given)
    level = Level(getattr(given, "level", Level.STANDARD))
    import_torch(level)
    from torchstone.runner.execution import Options

    lists = {
        name: tuple(getattr(given, name, ())) for name in ("suites", "ops", "dtypes", "cases", "hardware")
    }
    selection = Selection(
        level,
        shard=getattr(given, "shard", None),
        explore=explore,
        models=tuple(getattr(given, "models", ())) or msgspec.UNSET,
        time_limit=getattr(given, "time_limit", None) or msgspec.UNSET,
        **lists,
    )
    names = ("workers", "timeout", "out", "explain", "lock", "share", "all_devices")
    rest = {name: getattr(given, name) for name in names if name in given}
    is_bundled = backend.partition(":")[0] == "sim" and not imports
    profile = given.profile or (str(_SIM_PROFILE) if is_bundled else None)
    return Options(backend, imports, profile, selection, deadline=deadline, **rest)
