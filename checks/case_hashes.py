"""Shows which cases a change alters. docs/checks.md has the commands.

A case's hash covers its subcases' labels, their operands, and their expected values and bounds. Oracles use
the host's libraries, so only hashes from one machine can be compared.
"""

import argparse
import contextlib
import dataclasses
import hashlib
import io
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]


def encoded(x: Any) -> Iterator[bytes]:
    """Bytes that tell values apart. Classes, fields and functions may be renamed."""
    import numpy as np

    if isinstance(x, np.ndarray | np.generic):
        yield f"{x.dtype}{x.shape}".encode()
        if x.dtype in (np.longdouble, np.clongdouble):  # their padding is arbitrary
            high = x.astype(np.complex128 if x.dtype.kind == "c" else np.float64)
            yield high.tobytes() + (x - high).astype(high.dtype).tobytes()
        else:
            yield repr(x.tolist()).encode() if x.dtype.hasobject else x.tobytes()
    elif dataclasses.is_dataclass(x) and not isinstance(x, type):
        memo = getattr(x, "__dict__", {})
        if "_hash" not in memo:
            # By position, and only those that are set, so that a new last field alters nothing.
            fields = enumerate((getattr(x, field.name), field.default) for field in dataclasses.fields(x))
            memo["_hash"] = digest([(n, value) for n, (value, default) in fields if value is not default])
        yield memo["_hash"]
    elif isinstance(x, Mapping):
        yield from encoded(list(x.items()))
    elif isinstance(x, list | tuple):
        yield b"[" if isinstance(x, list) else b"("
        for item in x:
            yield from encoded(item)
        yield b")"
    else:
        yield b"function," if callable(x) else f"{x!r},".encode()


def digest(x: Any) -> bytes:
    return hashlib.sha256(b"".join(encoded(x))).digest()


def has_property(x: Any) -> bool:
    """Whether part of a result is judged by a function, whose bounds show only as it runs."""
    return any(map(has_property, x)) if isinstance(x, list | tuple) else hasattr(x, "check")


def defined(name: str) -> Any:
    """The module of Torchstone that defines `name`. Releases differ in where that is."""
    modules = [module for path, module in sys.modules.items() if path.startswith("torchstone.")]
    (found,) = [x for x in modules if getattr(vars(x).get(name), "__module__", None) == x.__name__]
    return found


def instrument(log: Path) -> None:
    """Has each worker add a line to `log` for each case. Calls run only where their bounds need it."""
    import pytest

    import torchstone.runner.worker  # noqa: F401

    parts: list[bytes] = []
    of_other_threads: list[bytes] = []  # their order is arbitrary

    def watch(
        owner: Any, name: str, seen: Callable[..., Any], runs: Callable[..., bool] | None = None
    ) -> None:
        real = getattr(owner, name)

        def watched(*args: Any, **kwargs: Any) -> Any:
            is_main = threading.current_thread() is threading.main_thread()
            (parts if is_main else of_other_threads).append(digest(seen(*args, **kwargs)))
            return real(*args, **kwargs) if runs is None or runs(*args) else None

        setattr(owner, name, watched)

    def of_call(expect: Any, call: Any, reference: Any) -> Any:
        form = call.form, call.out_layout, call.several_outs, call.repeats, call.function is call.op.function
        operands = [(call.layout_of(x), call.layout_of(x).strides(x.shape)) for x in call.operands]
        return call.label, call.args, call.kwargs, form, operands, reference

    def needs_run(expect: Any, call: Any, reference: Any) -> bool:
        return has_property([reference.result, *reference.updates.values()])

    expect = defined("Expect").Expect
    watch(expect, "_call", of_call, needs_run)
    watch(expect, "_begin", lambda expect, name, reason: name)
    watch(defined("Placed").Placed, "__init__", lambda placed, operand, layout, *_, **__: (operand, layout))
    watch(defined("_agreement"), "_agreement", lambda got, expected: expected)
    run_test = pytest.Function.runtest

    def runtest(item: pytest.Function) -> None:
        parts.clear()
        of_other_threads.clear()
        outcome = "unfinished"
        try:
            run_test(item)
            outcome = hashlib.sha256(b"".join(parts + sorted(of_other_threads))).hexdigest()[:16]
        finally:
            with log.open("a") as file:
                print(item.name, outcome, sep="\t", file=file)

    pytest.Function.runtest = runtest


def write_hashes(target: str, *selection: str) -> None:
    """Of the Torchstone on the path. The verdict means nothing, since most calls are not made."""
    from torchstone.cli import main

    log = Path("hashes.tsv").absolute()
    log.touch()
    instrument(log)
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()) as errors:
        status = main(["run", "--backend=cpu", "--no-shrink", *selection])
    hashes = {case: value for case, value in load(log).items() if not case.startswith("controls/")}
    if status > 1 or not hashes:
        sys.exit(f"nothing was recorded: torchstone run exited with {status}\n{errors.getvalue()}")
    Path(target).write_text("".join(f"{case}\t{value}\n" for case, value in sorted(hashes.items())))
    if unfinished := [case for case, value in hashes.items() if value == "unfinished"]:
        sys.exit(f"{len(unfinished):,} cases raised in Torchstone's own code, such as {unfinished[0]}")


def record(target: Path, commit: str | None, selection: list[str]) -> int:
    with tempfile.TemporaryDirectory() as scratch:
        if commit:
            archive = subprocess.run(["git", "archive", commit], cwd=ROOT, stdout=subprocess.PIPE)
            if archive.returncode:
                sys.exit(f"{commit!r} is no commit of this repository")
            subprocess.run(["tar", "-xC", scratch], input=archive.stdout, check=True)
        paths = (Path(scratch) if commit else ROOT) / "python", ROOT / "checks"
        variables = {"PYTHONPATH": os.pathsep.join(map(str, paths)), "MKL_CBWR": "COMPATIBLE"}
        variables |= dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
        code = "import sys, case_hashes; case_hashes.write_hashes(*sys.argv[1:])"
        command = [sys.executable, "-c", code, str(target.absolute()), *selection]
        return subprocess.run(command, cwd=scratch, env=os.environ | variables).returncode


def load(path: Path) -> dict[str, str]:
    return dict(line.split("\t") for line in path.read_text().splitlines())


def compare(before: Path, after: Path) -> int:
    """Prints each case that differs. New cases alter nothing, so only the others make it fail."""
    try:
        old, new = load(before), load(after)
    except (OSError, ValueError) as error:
        sys.exit(f"cannot read hashes: {error}")
    found = {
        "altered": [case for case in old if case in new and new[case] != old[case]],
        "gone": [case for case in old if case not in new],
        "new": [case for case in new if case not in old],
    }
    for word, cases in found.items():
        for case in cases:
            print(case, word, sep="\t")
    same = len(old) - len(found["altered"]) - len(found["gone"])
    print(f"{same:,} identical", *(f"{len(cases):,} {word}" for word, cases in found.items()), sep=", ")
    return int(same != len(old))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Shows which cases a change alters.", allow_abbrev=False)
    commands = parser.add_subparsers(dest="command", required=True)
    text = "write the hashes of `standard`; further options are those of `torchstone run`"
    recording = commands.add_parser("record", help=text, allow_abbrev=False)
    recording.add_argument("file", type=Path)
    recording.add_argument("--commit", help="a commit or a tag; default: the working tree")
    comparing = commands.add_parser("compare", help="list the cases that differ; fail if any is not new")
    comparing.add_argument("before", type=Path)
    comparing.add_argument("after", type=Path)
    given, rest = parser.parse_known_args()
    if given.command == "record":
        sys.exit(record(given.file, given.commit, rest))
    sys.exit(parser.error(f"unknown arguments: {rest}") if rest else compare(given.before, given.after))
