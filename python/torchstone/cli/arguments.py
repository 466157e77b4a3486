"""The commands' arguments. Parsing them imports no torch."""

import argparse
import math
import os
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

from torchstone import __version__
from torchstone.cli.check_arguments import add_kernel_arguments
from torchstone.core.vocabulary import Hardware, Level

_Command = Callable[..., argparse.ArgumentParser]

_STATUSES = """exit status:
  0    conformant, or all that was selected conforms
  1    not conformant
  2    bad usage or profile
  3    the backend is unavailable, or no operator was checked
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


def _duration(text: str) -> float:
    number = r"(\d{1,9}(?:\.\d*)?)"
    found = re.fullmatch(
        rf"(?:{number}h)?(?:{number}m(?:in)?)?(?:{number}s?)?", text.replace(" ", "").lower()
    )
    units = (3600, 60, 1)
    if not found or not (
        seconds := sum(float(x or 0) * unit for x, unit in zip(found.groups(), units, strict=True))
    ):
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive duration, such as 90s, 10m or 1h30m")
    return seconds


def _seed(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at most 18 digits")
    return int(text)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _hardware(text: str) -> Hardware:
    if text.upper() not in Hardware.__members__:
        raise argparse.ArgumentTypeError(f"{text!r} is none of {', '.join(Hardware)}")
    return Hardware(text.upper())


def _backend(parser: argparse.ArgumentParser, *, profile: bool = True) -> None:
    add = parser.add_argument
    add("--backend", metavar="DEVICE", help="the device to judge: cpu, cuda, cuda:1, sim, …")
    text = "registers the backend; MODULE:FUNCTION also calls that"
    add("--import", dest="imports", action="append", default=[], metavar="MODULE", help=text)
    if profile:
        add(
            "--profile", metavar="FILE", help="the backend's declarations; 'none' turns a shipped profile off"
        )
    parser.set_defaults(profile=None)


def _selection(parser: argparse.ArgumentParser, *, own: bool = True, kernel: bool = False) -> None:
    """For a `kernel`, the options that do not apply are hidden, and refused later with advice."""
    add = parser.add_argument
    many = partial(add, action="append", default=[])
    if own:
        add("--level", choices=[level.value for level in Level], default="standard", help="default: standard")
        for name, text in (("suite", "suite"), ("op", "operator"), ("dtype", "dtype")):
            shown = argparse.SUPPRESS if kernel and name == "op" else f"only this {text}; repeatable"
            many(f"--{name}", dest=f"{name}s", metavar="NAME", help=shown)
    many("--case", dest="cases", metavar="ID-OR-GLOB", help="only these ids; repeatable")
    text = f"only tests of these classes: {', '.join(Hardware)}{'' if own else '; default: ACCELERATOR'}"
    many(
        "--hw-classification",
        dest="hardware",
        action="extend",
        nargs="+",
        type=_hardware,
        metavar="CLASS",
        help=argparse.SUPPRESS if kernel else text,
    )
    add("--shard", type=_shard, metavar="I/N", help="only the I-th of N equal parts of the selection")


def _execution(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "-n",
        dest="workers",
        type=_workers,
        default=_cores(),
        metavar="WORKERS",
        help="default: one a core, as far as a GPU's memory allows",
    )
    add("--timeout", type=_seconds, default=60, metavar="SECONDS", help="for each subcase; default: 60")
    either = parser.add_mutually_exclusive_group().add_argument
    text = "workers take turns on the device, as other runs do; or nobody waits"
    either("--gpu-lock", dest="lock", action=argparse.BooleanOptionalAction, help=text)
    text = "workers use the device together, and other runs wait; default: on CUDA, XPU and MPS"
    either("--share-gpu", dest="share", action="store_true", help=text)


def _output(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out", type=Path, default="torchstone-logs", metavar="DIR", help="default: torchstone-logs"
    )


def _recording(parser: argparse.ArgumentParser) -> None:
    _output(parser)
    parser.add_argument("-x", dest="exit_first", action="store_true", help="stop at the first failing case")
    either = partial(parser.add_mutually_exclusive_group().add_argument, action="store_true")
    either("--resume", help="go on with the run in DIR; its finished cases are not run again")
    either("--last-failed", help="only the cases that failed in the last run in DIR")


def _models(parser: argparse.ArgumentParser) -> None:
    text = "only the calls of this recording or shipped model; repeatable"
    parser.add_argument(
        "--model", dest="models", action="append", default=[], metavar="FILE-OR-NAME", help=text
    )


def _judging(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--all-devices", action="store_true", help="spread the workers over all devices like this one")
    add("--no-shrink", dest="explain", action="store_false", help="neither shrink nor write scripts")
    text = "also draw calls at random for so long, such as 90s, 10m or 1h30m"
    add("--explore", type=_duration, metavar="DURATION", help=text)
    add("--seed", type=_seed, metavar="N", help="of --explore; default: a new one, which is printed")
    text = "stop after so long, having run the most telling cases first; the verdict is partial"
    add("--time-limit", type=_duration, metavar="DURATION", help=text)
    parser.epilog = _STATUSES


def _add_running_commands(command: _Command) -> None:
    of_run = (_execution, _recording, _judging)
    command("run", "judge a backend", _backend, _selection, *of_run, _models)
    command(
        "check", "judge one kernel", add_kernel_arguments, _backend, partial(_selection, kernel=True), *of_run
    )
    add = command("record", "note the ATen calls of a script, for `run --model`").add_argument
    add("--out", type=Path, required=True, metavar="FILE", help="the recording to write")
    add("script", type=Path, metavar="SCRIPT", help="the Python file to run")
    add("arguments", nargs=argparse.REMAINDER, metavar="ARGUMENT", help="the script's arguments")
    upstream = command(
        "upstream",
        "run PyTorch's own test files",
        _backend,
        partial(_selection, own=False),
        _execution,
        _recording,
    )
    upstream.epilog = _STATUSES
    add = upstream.add_argument
    add("--tests", type=Path, required=True, metavar="DIR", help="`test` in PyTorch's source")
    add(
        "--file", dest="files", action="append", default=[], metavar="NAME", help="only this file; repeatable"
    )
    add("--other-version", action="store_true", help="accept the tests of another release of PyTorch")
    command(
        "list",
        "show what would run, and what the profile and the families leave out",
        _backend,
        _selection,
        _models,
    )
    command(
        "coverage",
        "show the ATen overloads, pairs and triples that cases reach",
        _backend,
        _selection,
        _execution,
    )
    add = command("doctor", "check a backend's registration, step by step", _backend).add_argument
    add("--timeout", type=_seconds, default=300, metavar="SECONDS", help="for each step; default: 300")
    init = command(
        "init",
        "probe a backend, and write or widen its profile",
        partial(_backend, profile=False),
        _execution,
    )
    text = "probe only this operator; repeatable"
    init.add_argument("--op", dest="ops", action="append", default=[], metavar="NAME", help=text)
    compiler = init.add_mutually_exclusive_group().add_argument
    text = "the backend of torch.compile; with --backend cpu, only that is probed"
    compiler("--compiler", metavar="NAME", help=text)
    text = "the same for a function that compiles an exported program"
    compiler("--export-compiler", metavar="MODULE:FUNCTION", help=text)
    init.add_argument("--update", action="store_true", help="add to FILE what now runs, and keep all else")
    text = "the profile to write; without --update, it must not exist"
    init.add_argument("file", type=Path, metavar="FILE", help=text)


def _add_reading_commands(command: _Command) -> None:
    def results(parser: argparse.ArgumentParser, name: str = "results") -> None:
        parser.add_argument(name, type=Path, metavar=name.upper(), help="results.json, or its directory")

    for_reruns = "the profile to name in the commands that rerun a case"
    add = command("report", "show stored results, or those of a run that was killed", results).add_argument
    add("--out", type=Path, metavar="DIR", help="also write the JUnit, Markdown and HTML reports there")
    add("--profile", metavar="FILE", help=for_reruns)
    add = command("merge", "join the shards of a run", _output).add_argument
    add("shards", type=Path, nargs="+", metavar="RESULTS", help="each shard's results.json, or its directory")
    add("--profile", metavar="FILE", help=for_reruns)
    todo = command("todo", "rank the missing kernels by what each unlocks", results)
    todo.add_argument("--model", metavar="FILE-OR-NAME", help="only those that this model needs")
    todo.add_argument("--all", action="store_true", help="give the schema and a command for every one")
    todo.add_argument("--profile", metavar="FILE", help=for_reruns)
    add = command("baseline", "propose waivers for the failures of a run", results).add_argument
    add("--bind", action="store_true", help="print a whole profile, strict on this device, driver and torch")
    old, new = partial(results, name="old"), partial(results, name="new")
    add = command("diff", "fail if a case got worse or a claim shrank", old, new).add_argument
    add("--shared", action="store_true", help="compare only the cases that both runs have; fail if none")
    add = command("verify", "check results against this installation's contract", results).add_argument
    add("--profile", metavar="FILE", help="reject a run that claims less than this profile")
    add("--partial", action="store_true", help="accept `smoke`, a selection, a shard or a time limit")
    command("schema", "print a JSON Schema").add_argument(
        "kind", choices=("profile", "results", "recording", "summary")
    )


def parser() -> argparse.ArgumentParser:
    root = argparse.ArgumentParser(prog="torchstone", description="A conformance suite for PyTorch backends.")
    root.add_argument("--version", action="version", version=f"torchstone {__version__}")
    commands = root.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(
        name: str, text: str, *groups: Callable[[argparse.ArgumentParser], None]
    ) -> argparse.ArgumentParser:
        style = argparse.RawDescriptionHelpFormatter
        made = commands.add_parser(
            name, help=text, description=text, allow_abbrev=False, formatter_class=style
        )
        for add_group in groups:
            add_group(made)
        return made

    _add_running_commands(command)
    _add_reading_commands(command)
    return root
