"""Evaluating and building the flake from tests."""

import json
import re
import shutil
from pathlib import Path

from commands import ROOT, SYSTEM, run

SOURCE = f"git+file://{ROOT}?shallow=1"
FLAKE = f'(builtins.getFlake "{SOURCE}").legacyPackages.{SYSTEM}'


def evaluate(expression: str):
    return json.loads(
        run("nix", "eval", "--json", "--impure", "--expr", f"with {FLAKE}; {expression}").stdout
    )


def build(*arguments: str) -> Path:
    (result,) = json.loads(run("nix", "build", "--no-link", "--json", *arguments).stdout)
    return Path(result["outputs"]["out"])


def build_fails(*arguments: str) -> str:
    stderr = run("nix", "build", "--no-link", *arguments, status=1).stderr
    return re.sub(r"\x1b\[[0-9;]*m", "", stderr)


def overridden(settings: str, attribute: str = "", of: str = "tests.cpu") -> list[str]:
    return ["--impure", "--expr", f"({FLAKE}.{of}.override {{ {settings} }}){attribute}"]


def results(directory: Path) -> dict:
    return json.loads((directory / "results.json").read_text())


def copy_tracked_files(directory: Path) -> Path:
    for name in run("git", "ls-files", "-z").stdout.split("\0")[:-1]:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, directory / name)
    return directory


def copy_runtime_to(store: Path) -> None:
    """Saves a private store the download and the assembly."""
    paths = evaluate("[ testers.cpu.python.packages testers.cpu.python.outPath ]")
    build(".#testers.cpu.python")
    run("nix", "copy", "--no-check-sigs", "--to", store, *paths)


def built_by(derivation: str) -> set[str]:
    return set(run("nix-store", "--query", "--requisites", derivation).stdout.split())
