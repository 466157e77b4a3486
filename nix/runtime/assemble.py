"""Merges the unpacked packages into one prefix that uses nothing outside the store."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path

import elf

OUT = Path(os.environ["out"])
SITE = f"lib/python{sys.version_info.major}.{sys.version_info.minor}/site-packages"

LEFT_OUT = re.compile(
    r"^info/|(^|/)__pycache__/"  # byte code is compiled afresh
    r"|/sysroot/(usr/)?(s?bin|libexec|lib64/(audit|gconv|locale))/"  # glibc would look for these under /usr
    r"|^bin/wish|^lib/libtk[\d.]*\.so|/_tkinter\."  # these need X11
)

# Stubs since glibc 2.34. Python loads them first, or a library with its own RUNPATH would get the host's.
GLIBC_STUBS = ["libdl.so.2", "libm.so.6", "libpthread.so.0", "librt.so.1", "libutil.so.1"]


def files(package: Path) -> Iterator[str]:
    for path in sorted(package.rglob("*")):
        name = str(path.relative_to(package))
        if (path.is_symlink() or path.is_file()) and not LEFT_OUT.search(name):
            yield name


def destination(name: str, is_wheel: bool) -> str:
    if is_wheel:
        name = re.sub(r"^[^/]+\.data/(purelib|platlib)/", "", name)
        if data := re.match(r"[^/]+\.data/(\w+)/(.*)", name):
            return {"scripts": "bin/", "headers": "include/", "data": ""}[data[1]] + data[2]
        return f"{SITE}/{name}"
    return re.sub("^python-scripts/", "bin/", re.sub("^site-packages/", f"{SITE}/", name))


def relocate(content: bytes, placeholder: bytes, prefix: bytes, binary: bool) -> bytes:
    """Puts `prefix` where conda's build left a placeholder. In a binary each C string keeps its size."""
    if not binary:
        return content.replace(placeholder, prefix)
    if len(prefix) > len(placeholder):
        sys.exit(f"error: {prefix.decode()} is longer than the room a package left for it")
    strings = re.compile(re.escape(placeholder) + b"[^\0]*")
    return strings.sub(lambda old: old[0].replace(placeholder, prefix).ljust(len(old[0]), b"\0"), content)


def install(package: Path, owners: dict[Path, str], unwanted: dict[str, int]) -> None:
    """`unwanted` counts the files that each of the recipe's `leave-out` patterns has matched."""
    manifest = package / "info/paths.json"
    is_wheel = not manifest.exists()
    entries = {} if is_wheel else {e["_path"]: e for e in json.loads(manifest.read_text())["paths"]}
    for name in files(package):
        source, target = package / name, OUT / destination(name, is_wheel)
        if pattern := next((glob for glob in unwanted if fnmatchcase(name, glob)), None):
            unwanted[pattern] += 1
            continue
        if owners.setdefault(target, package.name) != package.name:
            if source.is_file() and source.read_bytes() == target.read_bytes():
                continue
            sys.exit(f"error: {owners[target]} and {package.name} both provide {name}")
        target.parent.mkdir(parents=True, exist_ok=True)
        if source.is_symlink():
            target.symlink_to(source.readlink())
            continue
        entry = entries.get(name, {})
        if placeholder := entry.get("prefix_placeholder"):
            binary = entry["file_mode"] == "binary"
            target.write_bytes(relocate(source.read_bytes(), placeholder.encode(), bytes(OUT), binary))
        else:
            shutil.copyfile(source, target)
        target.chmod(source.stat().st_mode | 0o200)
    if (licences := package / "info/licenses").is_dir():
        shutil.copytree(licences, OUT / "share/licenses" / package.name, dirs_exist_ok=True)


def link_to_own_glibc(programs: list[Path], packages: Path) -> None:
    loader = OUT / os.environ["LOADER"]
    for library in loader.parent.glob("*.so.*"):
        if not os.path.lexists(link := OUT / "lib" / library.name):
            link.symlink_to(os.path.relpath(library, link.parent))

    def patchelf(*arguments: str | Path) -> str:
        libraries = ["--library-path", os.environ["LOADER_PATH"]]
        command = [loader, *libraries, packages / "patchelf/bin/patchelf", *arguments]
        return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()

    for program in programs:
        # RPATH, unlike RUNPATH, also serves every library that the program loads.
        path = ":".join(filter(None, [f"{OUT}/lib", patchelf("--print-rpath", program)]))
        # In two steps and in this order, or patchelf leaves the dynamic section of ptxas read-only.
        patchelf("--force-rpath", "--set-rpath", path, program)
        patchelf("--set-interpreter", loader, program)
    python = (OUT / "bin/python").resolve()
    for stub in sorted(set(GLIBC_STUBS) - set(patchelf("--print-needed", python).split())):
        patchelf("--add-needed", stub, python)


def link_compilers() -> None:
    """Inductor and Triton look for `g++` and `gcc`, which conda names only with the target in front."""
    for tool in sorted(OUT.glob("bin/*-conda-linux-gnu-*")):
        if not os.path.lexists(link := tool.with_name(tool.name.partition("-conda-linux-gnu-")[2])):
            link.symlink_to(tool.name)


def install_pins() -> None:
    pins = OUT / SITE / "_runtime_pins"
    shutil.copyfile(os.environ["PINS_MODULE"], pins.with_suffix(".py"))
    pins.with_suffix(".json").write_text(os.environ["PINS"].replace("$out", str(OUT)))
    pins.with_suffix(".pth").write_text(f"import {pins.name}; {pins.name}.apply('{pins}.json')\n")


def compile_byte_code() -> None:
    """The store is read-only and has no timestamps, so otherwise each start would compile torch anew."""
    # Exit status 1 only says that some package ships a file for another Python version.
    options = ["-qq", "--invalidation-mode=unchecked-hash", "-x", "/tests?/", "-f"]
    jobs = f"-j{os.environ['NIX_BUILD_CORES']}"
    command = [f"{OUT}/bin/python", "-BIS", "-m", "compileall", *options, jobs, str((OUT / SITE).parent)]
    if subprocess.run(command, check=False).returncode > 1 or not (OUT / SITE / "__pycache__").is_dir():
        sys.exit("error: the assembled Python does not run")


def main() -> None:
    packages = Path(os.environ["PACKAGES"])
    owners: dict[Path, str] = {}
    unwanted = dict.fromkeys(json.loads(os.environ["LEAVE_OUT"]), 0)
    print("merging packages", flush=True)
    for package in sorted(packages.iterdir()):
        install(package, owners, unwanted)
    if stale := [pattern for pattern, count in unwanted.items() if not count]:
        sys.exit(f"error: in `leave-out`, nothing matches {', '.join(stale)}")
    print("linking programs to the pinned glibc", flush=True)
    binaries = [binary for path in owners if (binary := elf.read(path))]
    for binary in binaries:
        elf.confine(binary, OUT)
    link_to_own_glibc([binary.path for binary in binaries if binary.is_program], packages)
    link_compilers()
    install_pins()
    print("compiling byte code", flush=True)
    compile_byte_code()


if __name__ == "__main__":
    main()
