"""Solves DIRECTORY/runtime.toml and writes a lock and its sizes beside it for each of its systems."""

import argparse
import json
import subprocess
import sys
import tempfile
import tomllib
from dataclasses import replace
from email.parser import HeaderParser
from math import ceil
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from download import micromamba_create, micromamba_environment, pip, python_version, say
from fetch import fetch
from lockfile import SYSTEMS, Failure, Lock, Package

OLDEST_MANYLINUX = 17
BLOCK = 4096


def _output(what: str, command: list[str], environment: dict[str, str] | None = None) -> str:
    result = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=False)
    if result.returncode:
        raise Failure(f"could not {what}\n{_explanation(result.stdout)}".strip())
    return result.stdout


def _explanation(output: str) -> str:
    try:
        return "\n".join(entry["message"] for entry in json.loads(output)["log_history"])
    except (KeyError, ValueError):
        return output


def solve_conda(specs: list[str], system: str, scratch: Path) -> list[Package]:
    command = [*micromamba_create(system, scratch), "--dry-run", "--json", *specs]
    plan = _output(f"solve the conda packages for {system}", command, micromamba_environment(scratch))
    return [
        Package(p["name"], p["version"], p["build"], p["fn"], p["sha256"], p.get("license") or "unknown")
        for p in json.loads(plan)["actions"]["LINK"]
    ]


def solve_wheels(
    specs: list[str], system: str, conda: list[Package], scratch: Path, *flags: str
) -> list[Package]:
    """Wheels for the runtime's Python and glibc. A dependency that conda already provides is left out."""
    if not specs:
        return []
    machine = system.split("-")[0]
    glibc = next((p.version for p in conda if p.name.startswith("sysroot_")), f"2.{OLDEST_MANYLINUX}")
    minors = range(int(glibc.split(".")[1]), OLDEST_MANYLINUX - 1, -1)
    platforms = [*(f"manylinux_2_{minor}_{machine}" for minor in minors), f"manylinux2014_{machine}"]
    target = [f"--python-version={python_version(conda)}", *(f"--platform={p}" for p in platforms)]
    options = ["--dry-run", "--quiet", "--ignore-installed", "--only-binary=:all:", "--report=-"]
    command = pip("install", *options, *flags, f"--target={scratch / 'wheels'}", *target, *specs)
    report = json.loads(_output(f"solve the wheels for {system}", command))
    provided = {_normal(package.name) for package in conda}
    return [wheel for wheel in map(_wheel, report["install"]) if wheel.name not in provided]


def _normal(name: str) -> str:
    return name.lower().replace("_", "-").replace(".", "-")


def _wheel(item: dict[str, Any]) -> Package:
    metadata, source = item["metadata"], item["download_info"]
    file = unquote(source["url"].rpartition("/")[2])
    tags = "-".join(file.removesuffix(".whl").split("-")[-3:])
    archive = source["archive_info"]  # Debian 12's pip reports only `hash`, which later ones deprecate
    digest = archive["hashes"]["sha256"] if "hashes" in archive else archive["hash"].removeprefix("sha256=")
    return Package(_normal(metadata["name"]), metadata["version"], tags, file, digest, "unknown")


def with_licence(package: Package, tree: Path) -> Package:
    """Read from the wheel itself, because the report of an older pip leaves out `License-Expression`."""
    if not package.is_wheel:
        return package
    text = next((tree / package.name).glob("*.dist-info/METADATA")).read_text(encoding="utf-8")
    fields = HeaderParser().parsestr(text)
    licence = fields["License-Expression"] or fields["License"] or "unknown"
    return replace(package, license=licence.split("\n")[0])


def sizes(lock: Lock, cache: Path, tree: Path) -> str:
    """What nix/bootstrap compares with the free disk. Each file takes whole blocks."""
    download = sum((cache / package.file).stat().st_size for package in lock.packages)
    blocks = sum(1 if path.is_dir() else ceil(path.lstat().st_size / BLOCK) for path in tree.rglob("*"))
    return f"download {ceil(download / 1e6)} MB\nunpacked {ceil(blocks * BLOCK / 1e6)} MB\n"


def lock_system(recipe: dict[str, Any], system: str, cache: Path) -> tuple[Lock, str]:
    if system not in SYSTEMS:
        raise Failure(f"unknown system {system!r}; known are {', '.join(SYSTEMS)}")
    conda_specs, wheel_specs, lone_specs = (
        recipe.get(kind, []) + recipe["systems"][system].get(kind, [])
        for kind in ("conda", "pypi", "pypi-no-deps")
    )
    with tempfile.TemporaryDirectory(dir=cache.parent) as directory:
        scratch = Path(directory)
        conda = solve_conda(conda_specs, system, scratch)
        packages = conda + solve_wheels(wheel_specs, system, conda, scratch)
        packages += solve_wheels(lone_specs, system, packages, scratch, "--no-deps")
        lock = Lock(system, "", sorted(packages, key=lambda package: package.name))
        fetch(lock, cache, scratch / "tree")
        hash_tree = ["nix", "--extra-experimental-features", "nix-command", "hash", "path", f"{scratch}/tree"]
        packages = [with_licence(package, scratch / "tree") for package in lock.packages]
        lock = Lock(system, _output("hash the unpacked packages", hash_tree).strip(), packages)
        return lock, sizes(lock, cache, scratch / "tree")


def read_recipe(path: Path) -> dict[str, Any]:
    try:
        recipe = tomllib.loads(path.read_text())
    except tomllib.TOMLDecodeError as error:
        raise Failure(f"{path}: {error}") from error
    if not recipe.get("systems"):
        raise Failure(f"{path} has no [systems.<system>] table")
    return recipe


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("cache", type=Path)
    options = parser.parse_args()
    try:
        recipe = read_recipe(options.directory / "runtime.toml")
        for system in recipe["systems"]:
            path = options.directory / f"{system}.json"
            lock, its_sizes = lock_system(recipe, system, options.cache.resolve())
            lock.write(path)
            path.with_suffix(".sizes").write_text(its_sizes)
            say(f"Wrote {path}.")
    except (Failure, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
