"""Unpacks a backend's wheels into one directory for PYTHONPATH."""

import json
import os
import re
import shutil
import sys
import zipfile
from pathlib import Path

import elf

OUT = Path(os.environ["out"])


def wheels_in(given: Path) -> list[Path]:
    """A wheel, or a directory of them such as the `dist` output of a Python package of nixpkgs."""
    found = sorted(given.glob("*.whl")) if given.is_dir() else [given]
    if not found or not all(map(zipfile.is_zipfile, found)):
        sys.exit(f"error: in `wheels`, {given} is neither a wheel nor a directory of wheels")
    return found


def unpack(wheel: Path) -> None:
    with zipfile.ZipFile(wheel) as archive:
        for member in archive.infolist():
            name = re.sub(r"^[^/]+\.data/(purelib|platlib)/", "", member.filename)
            if member.is_dir() or re.match(r"[^/]+\.data/", name):
                continue
            target = (OUT / name).resolve()
            if not target.is_relative_to(OUT):
                sys.exit(f"error: {wheel} has a member outside its own directory: {name}")
            if target.exists() and target.read_bytes() != archive.read(member):
                sys.exit(f"error: {wheel} and an earlier wheel both provide {name}")
            target.parent.mkdir(parents=True, exist_ok=True)
            with archive.open(member) as content, target.open("wb") as file:
                shutil.copyfileobj(content, file)
            target.chmod(0o755 if member.external_attr >> 16 & 0o100 else 0o644)
            if binary := elf.read(target):
                elf.confine(binary, OUT)


if __name__ == "__main__":
    OUT.mkdir()
    for given in json.loads(os.environ["SPEC"])["wheels"]:
        for wheel in wheels_in(Path(given)):
            unpack(wheel)
