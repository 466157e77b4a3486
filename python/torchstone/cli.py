"""The `torchstone` command. It imports torch only once the options are known to be well formed."""

import argparse
import importlib.util
import io
import math
import os
import re
import signal
import sys
import traceback
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from torchstone import __version__
from torchstone.errors import Exit, TorchstoneError, UnverifiedError, printable
from torchstone.reports.results import Selection
from torchstone.vocabulary import Level

_STATUSES = """exit status:
  0    conformant, or all that was selected conforms
  1    not conformant
  2    bad usage or profile
  3    the backend is unavailable, or nothing was verified
  70   an error in Torchstone, or in writing the results
  130  interrupted"""


def _shard(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise argparse.ArgumentTypeError(f"{text!r} is not I/N with I from 1 to N, such as 2/4")
    return int(found[1]), int(found[2])


def _workers(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= 1024:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 1 to 1024")
    return int(text)


def _seconds(text: str) -> float:
    if not re.fullmatch(r"\d+\.?\d*", text) or not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive number of seconds")
    return float(text)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _selection_options() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(add_help=False)
    add = parser.add_argument
    add("--backend", required=True, metavar="DEVICE", help="the device to judge: cpu, cuda, cuda:1, …")
    add(
        "--import",
        dest="imports",
        action="append",
        default=[],
        metavar="MODULE",
        help="registers the backend",
    )
    add("--profile", metavar="FILE", help="the backend's declarations; 'none' turns a shipped profile off")
    add("--level", choices=[level.value for level in Level], default="standard", help="default: standard")
    for name, text in (("suite", "this suite"), ("op", "this operator"), ("dtype", "this dtype")):
        add(f"--{name}", action="append", default=[], metavar="NAME", help=f"only {text}; repeatable")
    add("--case", action="append", default=[], metavar="ID-OR-GLOB", help="only these ids; repeatable")
    add("--shard", type=_shard, metavar="I/N", help="only the I-th of N equal parts of the selection")
    return parser


def _execution_options() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(add_help=False)
    add = parser.add_argument
    add("-n", dest="workers", type=_workers, default=_cores(), metavar="WORKERS", help="default: one a core")
    add("--timeout", type=_seconds, default=60, metavar="SECONDS", help="for each subcase; default: 60")
    return parser


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="torchstone", description="A conformance suite for PyTorch backends."
    )
    parser.add_argument("--version", action="version", version=f"torchstone {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    add = partial(
        commands.add_parser, allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    selection, execution = _selection_options(), _execution_options()
    run = add("run", parents=[selection, execution], help="judge a backend", epilog=_STATUSES)
    run.add_argument(
        "--out", type=Path, default="torchstone-logs", metavar="DIR", help="default: torchstone-logs"
    )
    add("list", parents=[selection], help="show what would run, and why the rest would not")
    add("coverage", parents=[selection, execution], help="list the ATen overloads that no case reaches")
    return parser


def _dispatch(given: argparse.Namespace) -> Exit:
    if importlib.util.find_spec("torch") is None:
        raise UnverifiedError("torch is not installed; install the one that the backend was built for")
    # Thread pools do not survive a fork, and the number of threads changes the order of sums.
    os.environ.update(dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1"))
    if given.level == Level.FULL:  # huge pages for PyTorch's host tensors; page faults took most of the time
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    from torchstone.runner.execution import Options

    suites, ops, dtypes, cases = map(tuple, (given.suite, given.op, given.dtype, given.case))
    selection = Selection(Level(given.level), suites, ops, dtypes, cases, given.shard)
    rest = {name: getattr(given, name) for name in ("workers", "timeout", "out") if name in given}
    options = Options(given.backend, tuple(given.imports), given.profile, selection, **rest)
    return importlib.import_module(f"torchstone.commands.{given.command}").main(options)


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    options = _parser().parse_args(arguments)
    try:
        return _dispatch(options)
    except TorchstoneError as error:
        print("torchstone:", "\n".join(map(printable, str(error).split("\n"))), file=sys.stderr)
        return error.status
    except KeyboardInterrupt:
        return Exit.INTERRUPTED
    except BrokenPipeError:  # as in `torchstone list | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except Exception:  # Python's own status for this, 1, would read as a verdict
        traceback.print_exc()
        return Exit.INTERNAL
