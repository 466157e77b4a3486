"""Records what a release promises: `python checks/interface.py COMMIT`. docs/checks.md says what that is.

An interface is a set of lines, each of which names one thing that a user may rely on.
"""

import argparse
import contextlib
import importlib
import inspect
import io
import json
import lzma
import os
import shutil
import subprocess
import sys
import tempfile
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
STORED = ROOT / "checks/unit/stored"
BACKENDS = ("cpu", "cuda", "sim")
#: Each public module, and those of its public names that it takes from elsewhere.
MODULES = {
    "torchstone.plugin": (),
    "torchstone.testing": ("DeviceLock", "run_with_gpu_lock"),
    "torchstone.sim": ("Event", "Stream"),
}
FUNCTIONS = {"torchstone.cli": "main", "torchstone.backends.tracing": "aten_overloads"}
CASES_OF_EACH_AXIS = 8
#: Every subcase that runs is reported by name, since it makes this waiver stale.
NAMING_PROFILE = """
inherit_waivers = "cpu"
waivers = [{ ids = ["*:*"], symptoms = ["cpu-fallback"], reason = "It never happens on the CPU." }]
"""


def torchstone(*arguments: str, status: int = 0) -> str:
    from torchstone.cli import main

    with contextlib.redirect_stdout(io.StringIO()) as output:
        found = main(arguments)
    if found != status:
        sys.exit(f"torchstone {arguments[0]} exited with {found}, not {status}\n{output.getvalue()[-2000:]}")
    return output.getvalue()


def listed(backend: str, level: str) -> list[str]:
    lines = torchstone("list", "--backend", backend, "--level", level).splitlines()
    return [name for name, word, *_ in (line.split("\t") for line in lines) if word in ("runs", "unclaimed")]


def sample(cases: Iterable[str]) -> list[str]:
    axes = defaultdict(list)
    for case in sorted(cases, key=lambda case: (zlib.crc32(case.encode()), case)):
        axes[case.partition("/")[0], case.rpartition("/")[2]].append(case)
    return [case for group in axes.values() for case in group[:CASES_OF_EACH_AXIS]]


def subcases(cases: Iterable[str]) -> Iterator[str]:
    Path("naming.toml").write_text(NAMING_PROFILE)
    options = ["--backend=cpu", "--profile=naming.toml", "--level=full", "--no-shrink"]
    torchstone("run", *options, *(f"--case={case}" for case in cases), status=1)
    results = json.loads(Path("torchstone-logs/results.json").read_text())
    yield from (f"results.environment has {fact}" for fact in results["environment"])
    for case in results["cases"]:
        names = {failure["subcase"] for failure in case.get("failures", ())} - {"", "*"}
        yield from (f"subcase {case['id']}:{name}" for name in names)
    yield from (f"case {control['id']}" for control in results["controls"])


def options(name: str, parser: argparse.ArgumentParser) -> Iterator[str]:
    yield f"{name} exists"
    positionals = [action for action in parser._actions if not action.option_strings]
    for action in parser._actions:
        for word in action.option_strings or [f"argument {positionals.index(action)}"]:
            yield f"{name} {word} takes {'a value' if action.nargs is None else f'nargs={action.nargs}'}"
            yield from (f"{name} {word} accepts {choice}" for choice in action.choices or ())
            if action.required:
                yield f"{name} requires {word}"
        if isinstance(action.choices, dict):
            for command, subparser in action.choices.items():
                yield from options(f"{name} {command}", subparser)


def keys(path: str, schema: dict[str, Any], definitions: dict[str, Any]) -> Iterator[str]:
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]]
    yield f"{path} exists"
    if "type" in schema:
        yield f"{path} is {schema['type']}"
    yield from (f"{path} accepts {value}" for value in schema.get("enum", ()))
    yield from (f"{path} requires {key}" for key in schema.get("required", ()))
    parts = [(f".{key}", part) for key, part in schema.get("properties", {}).items()]
    parts += [("", part) for part in schema.get("anyOf", ())]
    parts += [("[]", schema.get("items")), (".*", schema.get("additionalProperties"))]
    parts += [(".KEY", schema.get("propertyNames"))]
    for suffix, part in parts:
        if isinstance(part, dict):
            yield from keys(path + suffix, part, definitions)


def parameters(name: str, value: Any) -> Iterator[str]:
    yield f"{name} exists"
    if value.__module__ in ("torch", "torchstone.plugin"):  # nobody calls a fixture
        return
    for position, each in enumerate(inspect.signature(value).parameters.values()):
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            yield f"{name} takes {each.kind.description} arguments"
            continue
        if each.kind is not each.KEYWORD_ONLY:
            yield f"{name} takes {each.name} at {position}"
        if each.kind is not each.POSITIONAL_ONLY:
            yield f"{name} takes {each.name}="
        if each.default is each.empty:
            yield f"{name} requires {each.name}"
    for key, method in inspect.getmembers(value, inspect.isfunction) if inspect.isclass(value) else ():
        if key in ("__enter__", "__exit__") or not key.startswith("_"):
            yield from parameters(f"{name}.{key}", method)


def python_names() -> Iterator[str]:
    for name, function in FUNCTIONS.items():
        yield from parameters(f"{name}.{function}", getattr(importlib.import_module(name), function))
    for name, borrowed in MODULES.items():
        module = importlib.import_module(name)
        for key, value in vars(module).items():
            is_own = getattr(value, "__module__", None) == name and not key.startswith(("_", "pytest_"))
            if is_own or key in (*borrowed, *getattr(module, "__all__", ())):
                yield from parameters(f"{name}.{key}", value)


def plugin() -> Iterator[str]:
    import pytest

    def words(*arguments: str) -> set[str]:
        with contextlib.redirect_stdout(io.StringIO()) as output:
            pytest.main(["--help", *arguments])
            pytest.main(["--markers", *arguments])
        starts = (line.split()[0] for line in output.getvalue().splitlines() if line.strip())
        return {x.partition("=")[0].partition("(")[0].rstrip(":") for x in starts if x[:2] in ("--", "@p")}

    yield from (f"pytest has {word}" for word in words("-ptorchstone.plugin") - words())


def describe(cases: list[str]) -> Iterator[str]:
    """The interface of the Torchstone on the path, with the subcases of these cases or of a new sample."""
    from torchstone.cli.arguments import parser
    from torchstone.core.errors import Exit
    from torchstone.core.results import Verdict

    yield from options("torchstone", parser())
    yield from (f"status {status.value} is {status.name}" for status in Exit)
    yield from (f"status {verdict.status.value} is for {verdict}" for verdict in Verdict)
    for kind in ("profile", "results"):
        schema = json.loads(torchstone("schema", kind))
        yield from keys(kind, schema, schema["$defs"])
    for backend in BACKENDS:
        yield from (f"case on {backend} {case}" for case in listed(backend, "full"))
    yield from subcases(cases or sample(listed("cpu", "standard")))
    yield from plugin()
    yield from python_names()  # last, since it loads the simulated device
    yield f"torch {sys.modules['torch'].__version__.partition('+')[0]} lists these cases"


def interface_of(tree: Path, cases: Iterable[str] = ()) -> set[str]:
    with tempfile.TemporaryDirectory() as scratch:
        code = "import sys, interface; print(*interface.describe(sys.argv[1:]), sep='\\n')"
        path = {"PYTHONPATH": os.pathsep.join(map(str, (tree / "python", ROOT / "checks")))}
        command = [sys.executable, "-c", code, *cases]
        return set(
            subprocess.check_output(command, cwd=scratch, env=os.environ | path, text=True).splitlines()
        )


def broken(released: set[str], current: set[str]) -> list[str]:
    """What is gone, and what a released thing newly requires."""
    gone = {f"gone: {line}" for line in released - current if " requires " not in line}
    added = (line for line in current - released if " requires " in line)
    return sorted(gone | {f"new: {x}" for x in added if f"{x.partition(' requires ')[0]} exists" in released})


def save(lines: Iterable[str], directory: Path) -> None:
    """Ids that differ only in their axis, or in their subcase, share a row."""
    names, rows = [], defaultdict(list)
    for line in sorted(lines):
        if line.startswith(("case ", "subcase ")):
            cut = (line.find(":") if ":" in line else line.rfind("/")) + 1
            rows[line[:cut]].append(line[cut:])
        else:
            names.append(f"{line}\n")
    ids = "".join("\t".join([start, *ends]) + "\n" for start, ends in rows.items())
    (directory / "ids.tsv.xz").write_bytes(lzma.compress(ids.encode()))
    (directory / "names.txt").write_text("".join(names))


def load(directory: Path) -> set[str]:
    rows = lzma.decompress((directory / "ids.tsv.xz").read_bytes()).decode().splitlines()
    ids = {start + end for start, *ends in (row.split("\t") for row in rows) for end in ends}
    return ids.union((directory / "names.txt").read_text().splitlines())


def write_files(tree: Path, directory: Path) -> None:
    """Has the release write a profile and results of a backend with limits and bugs."""

    def run(*arguments: str, status: int) -> str:
        command = [sys.executable, "-m", "torchstone", *arguments]
        path = {"PYTHONPATH": os.pathsep.join(map(str, (tree / "python", tree / "examples")))}
        done = subprocess.run(command, cwd=tree, env=os.environ | path, capture_output=True, text=True)
        if done.returncode != status:
            sys.exit(f"torchstone {arguments[0]} exited with {done.returncode}, not {status}\n{done.stderr}")
        return done.stdout

    profile = tree / "profile.toml"
    operators = [f"--op={name}" for name in ("exp", "maximum", "sin")]
    run("init", profile.name, "--backend=sim", "--import=young", *operators, status=0)
    run("run", "--profile=profile.toml", "--case=ops/maximum/float32/values", status=1)
    profile.write_text(profile.read_text() + run("baseline", "torchstone-logs", status=0))
    cases = "--case=ops/{exp,maximum,sin}/float{16,32}/{typical,values}"
    run("run", "--profile=profile.toml", cases, status=1)
    shutil.copy(profile, directory)
    shutil.copy(tree / "torchstone-logs/results.json", directory)


def record(commit: str) -> Path:
    found = subprocess.run(
        ["git", "rev-parse", "--verify", f"{commit}^{{commit}}"], cwd=ROOT, capture_output=True
    )
    if found.returncode:
        sys.exit(f"{commit!r} is no commit of this repository")
    directory = STORED / found.stdout.decode()[:7]
    with tempfile.TemporaryDirectory() as scratch:
        archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
        subprocess.run(["tar", "-xC", scratch], input=archive, check=True)
        lines = interface_of(Path(scratch))
        directory.mkdir(exist_ok=True)
        save(lines, directory)
        write_files(Path(scratch), directory)
    return directory


if __name__ == "__main__":
    command_line = argparse.ArgumentParser(description="Records the interface of a release.")
    command_line.add_argument("commit", help="the release: a commit or a tag")
    print(f"Wrote {record(command_line.parse_args().commit)}")
