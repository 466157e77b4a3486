"""Finds NVIDIA's driver, the only code that a tester takes from the host.

`python3 driver.py DIRECTORY` copies its libraries there, for a builder to mount into the sandbox.
"""

import ctypes
import hashlib
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

NIXOS = Path("/run/opengl-driver/lib")
LOADER_CACHE = Path("/etc/ld.so.cache")
#: Where containers and WSL put the driver, often with no entry in that cache.
USUAL = (
    "/usr/local/nvidia/lib64",
    "/usr/lib/wsl/lib",
    "/usr/lib64",
    f"/usr/lib/{os.uname().machine}-linux-gnu",
)
VARIABLE = "TORCHSTONE_DRIVER_DIR"

CUDA = "libcuda.so.1"
#: What computing needs of the driver. Its libraries for graphics would bring in more of the host.
OWN = re.compile(
    r"lib(cuda|cudadebugger|dxcore"
    r"|nvidia-(ml|ptxjitcompiler|fatbinaryloader|nvvm\d*|gpucomp|tileiras|sandboxutils))\.so(\.\d+)*"
)
CUDA_ERROR_STUB_LIBRARY = 34
BAD_USAGE = 2


def _header(path: str | Path) -> bytes:
    """The bytes of an ELF file that give its word size and its machine."""
    with open(path, "rb") as file:
        start = file.read(20)
    return start[:6] + start[18:]


def _is_usable(library: Path) -> bool:
    return (
        os.path.isfile(library)
        and os.access(library, os.R_OK)
        and "stubs" not in library.resolve().parts
        and _header(library) == _header("/proc/self/exe")
    )


def _has_driver(directory: Path) -> bool:
    """A stub that was copied out of its toolkit is known only by its answer."""
    if not _is_usable(directory / CUDA):
        return False
    try:
        status = ctypes.CDLL(str(directory / CUDA)).cuDriverGetVersion(ctypes.byref(ctypes.c_int()))
    except (OSError, AttributeError) as error:
        print(f"torchstone: ignoring a driver that does not load: {error}", file=sys.stderr)
        return False
    return bool(status != CUDA_ERROR_STUB_LIBRARY)


def host_directories() -> list[Path]:
    cache = LOADER_CACHE.read_bytes() if os.access(LOADER_CACHE, os.R_OK) else b""
    cached = re.findall(rb"(/[\x20-\x7e]*)/(?:libcuda|libnvidia-ml)\.so\.1\0", cache)
    return [*(Path(os.fsdecode(directory)) for directory in cached), *map(Path, USUAL)]


def libraries(directories: Iterable[Path]) -> dict[str, Path]:
    """The first real driver's files by name. Other directories add what it lacks, such as NVML."""
    directories = list(dict.fromkeys(directories))
    first = next(filter(_has_driver, directories), None)
    if first is None:
        return {}
    found: dict[str, Path] = {}
    for directory in (first, (first / CUDA).resolve().parent, *directories):
        names = r"libnvidia-ml\.so\.1" if found and directory != (first / CUDA).resolve().parent else OWN
        for path in sorted(directory.glob("lib*")):
            if re.fullmatch(names, path.name) and _is_usable(path):
                found.setdefault(path.name, path.resolve())
    return found


def _linked(found: dict[str, Path], environment: Mapping[str, str]) -> Path:
    """A directory of links, named after its content: one for each driver, however many runs there are."""
    cache = environment.get("XDG_CACHE_HOME") or os.path.join(environment.get("HOME", "/"), ".cache")
    directory = Path(cache, "torchstone", f"driver-{hashlib.sha256(ascii(found).encode()).hexdigest()[:16]}")
    try:
        directory.mkdir(parents=True, exist_ok=True)
        _link(found, directory)
    except OSError:
        _link(found, directory := Path(tempfile.mkdtemp(prefix="torchstone-driver-")))
    return directory.absolute()


def _link(found: dict[str, Path], directory: Path) -> None:
    for name, target in found.items():
        try:
            (directory / name).symlink_to(target)
        except FileExistsError:
            if (directory / name).readlink() != target:
                raise


def _named(environment: Mapping[str, str]) -> dict[str, Path]:
    found = libraries([Path(environment[VARIABLE]).absolute()])
    if not found:
        print(f"torchstone: {VARIABLE} names no directory with a real {CUDA}", file=sys.stderr)
        sys.exit(BAD_USAGE)
    return found


def locate(environment: Mapping[str, str]) -> Path | None:
    if environment.get(VARIABLE):
        return _linked(_named(environment), environment)
    if _has_driver(NIXOS):
        return NIXOS
    found = libraries(host_directories())
    return _linked(found, environment) if found else None


def expose(environment: dict[str, str], library_path: str | None) -> None:
    """Puts the driver in place of the caller's toolkit. Without a driver, the gate says what is wrong."""
    directory = locate(environment)
    for name in ("CUDA_HOME", "CUDA_PATH", "CUDA_ROOT", "LD_LIBRARY_PATH", "TRITON_LIBCUDA_PATH"):
        environment.pop(name, None)
    if directory:
        environment["TRITON_LIBCUDA_PATH"] = str(directory)  # or Triton runs /sbin/ldconfig
    if entries := [str(entry) for entry in (directory, library_path) if entry]:
        environment["LD_LIBRARY_PATH"] = os.pathsep.join(entries)


def copy_to(directory: Path) -> None:
    found = _named(os.environ) if os.environ.get(VARIABLE) else libraries(host_directories())
    if not found:
        sys.exit(f"error: this host has no real {CUDA}")
    directory.mkdir(parents=True, exist_ok=True)
    if any(directory.iterdir()):
        sys.exit(f"error: {directory} is not empty")
    for target in set(found.values()):
        shutil.copy(target, directory)
    for name, target in found.items():
        if not (directory / name).exists():
            (directory / name).symlink_to(target.name)


if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1].startswith("-"):
        sys.exit(f"usage: {sys.argv[0]} DIRECTORY")
    try:
        copy_to(Path(sys.argv[1]))
    except OSError as error:
        sys.exit(f"error: {error}")
