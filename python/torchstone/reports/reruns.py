"""The commands that reports suggest."""

from collections.abc import Sequence
from pathlib import Path

from torchstone.core.results import EXTRA, MODELS, Results
from torchstone.core.vocabulary import Level
from torchstone.reports.causes import Cause


def rerun(results: Results, cause: Cause, options: Sequence[str]) -> list[str]:
    """`options` are those that a rerun needs and the results do not hold, such as the profile's path."""
    contract = results.contract
    if contract.kernel:
        command = ["torchstone", "check", *contract.kernel.arguments()]
    else:
        command = ["torchstone", "upstream" if contract.upstream else "run"]
    command += ["--backend", contract.backend]
    command += [word for module in contract.imports for word in ("--import", module)]
    command += options
    if contract.selection.level is Level.FULL:
        command += ["--level", "full"]
    if cause.example.suite == MODELS:
        command += [word for model in contract.selection.models or () for word in ("--model", model)]
    return command + (["--suite", EXTRA] if cause.example.suite == EXTRA else cause.selection)


def argument(path: Path) -> str:
    """A path that cannot be taken for an option."""
    return f"./{path}" if str(path).startswith("-") else str(path)


def todo(location: Path) -> list[str]:
    return ["torchstone", "todo", argument(location)]
