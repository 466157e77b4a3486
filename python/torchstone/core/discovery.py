"""Finds the suites, and imports every module of a package, so that a new file registers itself."""

import importlib
import pkgutil
from functools import cache
from pathlib import Path

PACKAGE = Path(__file__).parents[1]
#: In a wheel the suites lie inside the package; in a checkout, beside `python/`.
SUITES = PACKAGE / "suites" if (PACKAGE / "suites").is_dir() else PACKAGE.parents[1] / "suites"


@cache
def import_all(package: str, suffix: str = "") -> None:
    """Imports each module whose name ends in `suffix`."""
    for module in pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}."):
        if module.name.endswith(suffix):
            importlib.import_module(module.name)
