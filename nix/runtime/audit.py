"""Checks, with no device, that a closure is complete and takes nothing but a driver from the host."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import elf

DRIVER = ("libcuda.so.1", "libnvidia-ml.so.1")
DRIVER_LINK = Path("/run/opengl-driver/lib")
DRIVER_FILE = re.compile(r"lib(cuda|nvidia-ml)\.so(\.\d+)*")
CUDA_FILE = re.compile(
    r"lib(c10_cuda|torch_cuda|cublas|cudart|cudnn|cufft|cupti|curand|cusolver|cusparse|nccl|nvJitLink|nvrtc)"
    r"[\w.-]*\.so[.\d]*|libdevice\.\d+\.bc|nvcc|ptxas"
)
#: The loader is never asked for most of these: torch, cuDNN or Triton looks for them at first use.
CUDA_SUPPORT = (
    "libtorch_cuda.so", "libtorch_cuda_linalg.so", "libcudart.so.", "libcublas.so.", "libcublasLt.so.",
    "libcudnn.so.", "libcudnn_engines_precompiled.so.", "libcusolver.so.", "libnccl.so.", "libnvJitLink.so.",
    "libnvrtc.so.", "libnvrtc-builtins.so.", "libdevice.10.bc", "ptxas",
)  # fmt: skip


@dataclass
class Closure:
    roots: Sequence[Path]
    cuda: bool = False
    #: A runtime that assemble.py made, in which no RUNPATH may be left.
    runtime: Path | None = None
    #: The libraries that `import torch` loads. An extension may count on them without a run path.
    loaded: frozenset[str] = frozenset()

    def files(self) -> Iterator[Path]:
        for root in self.roots:
            if root.is_symlink() or not root.is_dir():
                yield root
                continue
            for directory, children, names in os.walk(root):
                yield from (Path(directory, name) for name in sorted(names))
                yield from (path for name in children if (path := Path(directory, name)).is_symlink())

    def holds(self, path: str | Path) -> bool:
        real = Path(os.path.realpath(path))
        return any(real.is_relative_to(root) for root in self.roots)


def dependencies(binary: elf.Elf) -> tuple[dict[str, str | None], str]:
    """Asks the loader where it finds each, and what else it objects to. A library is loaded into Python."""
    trace = {"LD_TRACE_LOADED_OBJECTS": "1"}
    if binary.is_program:
        command = [str(binary.loader), str(binary.path)]
    else:
        command, trace["LD_PRELOAD"] = [os.path.realpath("/proc/self/exe")], str(binary.path)
    done = subprocess.run(command, env=trace, capture_output=True, text=True, errors="replace", check=False)
    found = re.findall(r"^\t(?:(\S+) => )?(?:not found|(/.*) \(0x\w+\))$", done.stdout, re.MULTILINE)
    other = [line for line in (done.stdout + done.stderr).splitlines() if not line.startswith("\t")]
    complaint = other[0] if other else f"exit status {done.returncode}" if done.returncode else ""
    return {name or path: path or None for name, path in found}, complaint


def binary_problems(binary: elf.Elf, closure: Closure) -> Iterator[str]:
    for run_path in binary.run_paths:
        if run_path.tag == elf.DT_RUNPATH and closure.runtime and binary.path.is_relative_to(closure.runtime):
            yield "has a RUNPATH, which hides the runtime's libraries from it"
        for entry in run_path.text.split(":") if run_path.text else ():
            directory = binary.expand(entry)
            is_driver = closure.cuda and directory == DRIVER_LINK
            if not is_driver and not (directory.is_absolute() and closure.holds(directory)):
                yield f"searches {entry!r}, outside the closure"
    if binary.is_program and not closure.holds(str(binary.loader)):
        yield f"asks for the loader {binary.loader}, outside the closure"
    elif binary.is_dynamic and (binary.is_program or ".so" in binary.path.name):
        found, complaint = dependencies(binary)
        if complaint:
            yield f"does not load: {complaint}"
        excused = {*(DRIVER if closure.cuda else ()), *(() if binary.is_program else closure.loaded)}
        for name, path in found.items():
            if name not in excused and not (path and closure.holds(path)):
                yield f"needs {name}, which is {f'taken from {path}' if path else 'not found'}"


def file_problems(path: Path, closure: Closure) -> Iterator[str]:
    if DRIVER_FILE.fullmatch(path.name) or (path.parent.name == "stubs" and ".so" in path.name):
        yield "is a stub or a copy of the driver, which must come from the host"
    if not closure.cuda and CUDA_FILE.fullmatch(path.name):
        yield "is part of CUDA, and `cudaSupport` is false"
    if path.is_symlink() and not closure.holds(path):
        yield f"links to {path.readlink()}, outside the closure"


def support_problems(files: Sequence[Path]) -> Iterator[str]:
    for name in CUDA_SUPPORT:
        if not any(path.name.startswith(name) and path.exists() for path in files):
            yield f"{name.rstrip('.')} is missing"
    for path in files:
        if path.name == "ptxas":
            try:
                subprocess.run([path, "--version"], env={}, capture_output=True, check=True)
            except (OSError, subprocess.CalledProcessError) as error:
                yield f"{path} does not run: {error}"


def runs_on(architecture: str, capability: str) -> bool:
    """Machine code (`sm_`) runs on later minor versions, PTX on any later one, and `sm_90a` on 9.0 alone."""
    built = re.fullmatch(r"(sm|compute)_(\d+)(\d)([af]?)", architecture)
    wanted = re.fullmatch(r"(\d+)\.(\d)([af]?)", capability)
    if not built or not wanted:
        raise ValueError(f"cannot compare {architecture!r} with {capability!r}")
    have, need = (int(built[2]), int(built[3])), (int(wanted[1]), int(wanted[2]))
    if built[4] == "a":
        return have == need
    if wanted[3] not in ("", built[4]):
        return False
    return have <= need and (have[0] == need[0] or (built[1] == "compute" and not built[4]))


def architecture_problems(built: Sequence[str], capabilities: Sequence[str], forward: bool) -> Iterator[str]:
    """Without forward compatibility, a capability needs machine code: PTX does not count."""
    usable = [name for name in built if forward or name.startswith("sm_")]
    torch_has = f"torch was built for {' '.join(built) or 'no GPU'}"
    if not built:
        yield torch_has
    for capability in capabilities:
        if not any(runs_on(name, capability) for name in usable):
            yield f"`cudaCapabilities` has {capability}, but {torch_has}"
    if forward and not any(re.fullmatch(r"compute_\d+", name) for name in built):
        yield f"`cudaForwardCompat` needs PTX, but {torch_has}"


def audit(closure: Closure) -> tuple[list[str], str]:
    """The problems, and a line that says how much was inspected."""
    files, binaries, problems = list(closure.files()), 0, []
    for path in files:
        problems += [f"{path} {problem}" for problem in file_problems(path, closure)]
        if binary := elf.read(path):
            binaries += 1
            problems += [f"{path} {problem}" for problem in binary_problems(binary, closure)]
    if closure.cuda:
        problems += support_problems(files)
    if not binaries:
        problems.append("the closure has no program and no library")
    return problems, f"{len(files)} files, {binaries} of them ELF, in {len(closure.roots)} store paths"


def main() -> None:
    import torch

    spec = json.loads(os.environ["SPEC"])
    roots = sorted({Path(line) for line in Path("closure").read_text().splitlines() if line.startswith("/")})
    mapped = re.findall(r"/([^/\n]+\.so[.\d]*)$", Path("/proc/self/maps").read_text(), re.MULTILINE)
    runtime = Path(spec["runtime"]) if spec["runtime"] else None
    problems, inspected = audit(Closure(roots, spec["cuda"], runtime, frozenset(mapped)))

    # `torch.cuda.get_arch_list()` is empty where there is no GPU.
    built = (getattr(torch._C, "_cuda_getArchFlags", str)() or "").split()
    if spec["cuda"] or spec["capabilities"] or spec["forward_compatible"]:
        problems += architecture_problems(built, spec["capabilities"], spec["forward_compatible"])

    summary = f"torch {torch.__version__}, GPU architectures: {' '.join(built) or 'none'}\n{inspected}\n"
    print(summary, *(f"{problem}\n" for problem in problems), sep="", end="", flush=True)
    if problems:
        sys.exit(f"error: the installation has {len(problems)} problem{'s' * (len(problems) > 1)}")
    Path(os.environ["out"]).write_text(summary)


if __name__ == "__main__":
    main()
