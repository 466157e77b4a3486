"""Correct Triton kernels, one to a module, and broken versions of them as source substitutions."""

import tomllib
from pathlib import Path

HERE = Path(__file__).parent


def broken_versions(sample=HERE):
    """Return the entries of broken.toml by name."""
    entries = tomllib.loads((sample / "broken.toml").read_text(encoding="utf-8"))["broken"]
    return {entry["name"]: entry for entry in entries}


def write_broken(name, directory, sample=HERE):
    """Write the broken version `name` as a module in `directory` and return its path.

    The module's entry point has the name of the entry's `kernel`.
    """
    entry = broken_versions(sample)[name]
    source = (sample / f"{entry['kernel']}.py").read_text(encoding="utf-8")
    for edit in entry.get("edits", [entry]):
        if (count := source.count(edit["old"])) != 1:
            raise ValueError(f"{name}: {edit['old']!r} occurs {count} times, expected once")
        source = source.replace(edit["old"], edit["new"])
    path = Path(directory) / f"{name.replace('-', '_')}.py"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(source, encoding="utf-8")
    return path
