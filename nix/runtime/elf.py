"""Reads how a 64-bit ELF file is loaded, and keeps its search for libraries inside the store."""

import os
import re
import struct
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

ET_EXEC, ET_DYN = 2, 3
PT_LOAD, PT_DYNAMIC, PT_INTERP = 1, 2, 3
DT_STRTAB, DT_RPATH, DT_RUNPATH = 5, 15, 29
ORIGIN = re.compile(r"^\$(ORIGIN|\{ORIGIN\})")


@dataclass
class RunPath:
    tag: int
    tag_offset: int
    text: str
    text_offset: int


@dataclass
class Elf:
    path: Path
    loader: str | None = None
    is_dynamic: bool = False
    run_paths: list[RunPath] = field(default_factory=list)

    @property
    def is_program(self) -> bool:
        """Some libraries, such as glibc's, name a loader too."""
        return self.loader is not None and not re.search(r"\.so(\.|$)", self.path.name)

    def expand(self, entry: str) -> Path:
        return Path(os.path.normpath(ORIGIN.sub(lambda _: str(self.path.parent), entry)))


def _string(file: BinaryIO, offset: int) -> str:
    file.seek(offset)
    return os.fsdecode(file.read(1 << 16).partition(b"\0")[0])


def read(path: Path) -> Elf | None:
    """None for a link, and for anything but a little-endian 64-bit program or shared library."""
    if path.is_symlink():
        return None
    with path.open("rb") as file:
        header = file.read(64)
        if len(header) < 64 or not header.startswith(b"\x7fELF\x02\x01"):
            return None
        kind, start, size, count = struct.unpack_from("<H14xQ14xHH", header, 16)
        if kind not in (ET_EXEC, ET_DYN):
            return None
        file.seek(start)
        segments = [struct.unpack_from("<I4xQQ8xQ", file.read(size)) for _ in range(count)]
        elf = Elf(path)
        for kind, offset, _, length in segments:
            if kind == PT_INTERP:
                elf.loader = _string(file, offset)
            elif kind == PT_DYNAMIC and length:
                elf.is_dynamic = True
                elf.run_paths = _run_paths(file, offset, length, segments)
        return elf


def _run_paths(file: BinaryIO, start: int, length: int, segments: list[tuple[int, ...]]) -> list[RunPath]:
    file.seek(start)
    entries = list(struct.iter_unpack("<qQ", file.read(length)))
    entries = entries[: [tag for tag, _ in entries].index(0)]
    address = dict(entries)[DT_STRTAB]
    table = next(
        offset + address - base
        for kind, offset, base, size in segments
        if kind == PT_LOAD and base <= address < base + size
    )
    return [
        RunPath(tag, start + 16 * index, _string(file, table + value), table + value)
        for index, (tag, value) in enumerate(entries)
        if tag in (DT_RPATH, DT_RUNPATH)
    ]


def confine(elf: Elf, root: Path) -> None:
    """Turns RUNPATH into RPATH, and drops the entries that lead out of the store path `root`.

    A library with a RUNPATH does not inherit the program's RPATH, and would take libstdc++ from the host.
    Both edits are made in place: patchelf would rewrite a library of a gigabyte to change one byte.
    """

    def is_inside(entry: str) -> bool:
        return elf.expand(entry).is_relative_to(root if ORIGIN.match(entry) else root.parent)

    for run_path in elf.run_paths:
        text = ":".join(filter(is_inside, run_path.text.split(":")))
        with elf.path.open("r+b") as file:
            file.seek(run_path.tag_offset)
            file.write(struct.pack("<q", DT_RPATH))
            file.seek(run_path.text_offset)
            file.write(os.fsencode(text) + b"\0")
