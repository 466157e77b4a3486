"""Proves that a CUDA device runs kernels, or says why it does not and what to do about it.

The launch decides and NVML only explains. So a GPU that works is never refused for what NVML makes of it,
as in a container without NVML or under a forward-compatibility driver.
"""

import ctypes
import os
import re
from dataclasses import dataclass
from pathlib import Path

import pynvml
import torch

from torchstone.core.errors import AbsentError, UnverifiedError, describe_exception
from torchstone.device.cuda import nvml

Version = tuple[int, int]

_CUDA_ERROR_STUB_LIBRARY = 34
_NVML_STUB_WORDS = b"GDK package is a stub library"
_IN_A_SANDBOX = "A container or Nix sandbox must be given /dev/nvidia* and the driver's libraries"


@dataclass(frozen=True)
class Build:
    """What torch was compiled for."""

    toolkit: Version
    #: `sm_86` is machine code (SASS); `compute_90` is PTX, which the driver compiles.
    architectures: tuple[str, ...]

    @staticmethod
    def installed() -> "Build | None":
        if torch.version.cuda is None:
            return None
        major, minor = map(int, torch.version.cuda.split(".")[:2])
        # torch.cuda.get_arch_list() is empty where no GPU works.
        return Build((major, minor), tuple((torch._C._cuda_getArchFlags() or "").split()))

    def has(self, kind: str, capability: Version) -> bool:
        """Whether code of this kind, `sm` or `compute`, runs on a GPU of this capability."""
        for name in self.architectures:
            if found := re.fullmatch(rf"{kind}_(\d+)(\d)([af]?)", name):
                built, suffix = (int(found[1]), int(found[2])), found[3]
                in_reach = built[0] == capability[0] or (kind == "compute" and not suffix)
                if built == capability or (built < capability and in_reach and suffix != "a"):
                    return True
        return False


def require(device: torch.device) -> None:
    if (build := Build.installed()) is None:
        raise AbsentError(
            f"torch {torch.__version__} was built without CUDA. Install a CUDA build of torch, "
            "or use the flake's testers.cuda."
        )
    try:
        machine: nvml.Machine | pynvml.NVMLError = nvml.survey()
    except pynvml.NVMLError as error:
        machine = error
    try:
        launch(device)
    except Exception as error:
        raise _diagnosis(machine, build, device.index or 0, error) from error


def launch(device: torch.device) -> None:
    """A copy needs no kernel, so it would succeed on a GPU that this build has no code for."""
    numbers = range(1031)
    got = (torch.arange(len(numbers), dtype=torch.int32, device=device) * 3 + 1).tolist()
    if got != [3 * n + 1 for n in numbers]:
        raise RuntimeError("a kernel ran, and gave wrong values")


def facts(device: torch.device) -> dict[str, str]:
    properties = torch.cuda.get_device_properties(device)
    try:
        driver = nvml.survey().driver
    except pynvml.NVMLError as error:
        driver = f"unknown (NVML: {error})"
    return {
        "device_name": properties.name,
        "driver": driver,
        "capability": f"{properties.major}.{properties.minor}",
        "device_memory": f"{properties.total_memory // 2**20} MiB",
    }


def _diagnosis(
    machine: nvml.Machine | pynvml.NVMLError, build: Build, index: int, failure: Exception
) -> UnverifiedError:
    if stub := _stub(machine):
        return UnverifiedError(
            f"{stub} is the CUDA toolkit's stub, which is only for linking, and not the driver's library. "
            "Take its directory off LD_LIBRARY_PATH and out of the loader's cache."
        )
    if isinstance(machine, pynvml.NVMLError):
        return _driver_trouble(machine, failure)
    return _device_trouble(machine, build, index, failure) or UnverifiedError(
        f"the driver ({machine.driver}) lists a GPU, but a kernel launch failed "
        f"({describe_exception(failure)}). See whether nvidia-smi shows it full, in exclusive use or in "
        "error, and whether /dev/nvidia-uvm and libcuda.so.1 can be opened."
    )


def _stub(machine: nvml.Machine | pynvml.NVMLError) -> Path | None:
    """NVML's stub fails just as the real one does without its kernel module, and only its text differs."""
    library = _loaded("libnvidia-ml.so") if isinstance(machine, pynvml.NVMLError) else None
    if library and _NVML_STUB_WORDS in library.read_bytes():
        return library
    try:
        status = ctypes.CDLL("libcuda.so.1").cuInit(0)
    except (OSError, AttributeError):
        return None
    return (_loaded("libcuda.so") or Path("libcuda.so.1")) if status == _CUDA_ERROR_STUB_LIBRARY else None


def _loaded(name: str) -> Path | None:
    """The file of a library in this process."""
    maps = Path("/proc/self/maps")
    lines = maps.read_bytes().splitlines() if maps.exists() else []
    paths = (Path(os.fsdecode(line.split(maxsplit=5)[-1])) for line in lines)
    return next((path for path in paths if path.name.startswith(name) and path.is_file()), None)


def _driver_trouble(error: pynvml.NVMLError, failure: Exception) -> UnverifiedError:
    match error.value:
        case pynvml.NVML_ERROR_LIBRARY_NOT_FOUND:
            return AbsentError(
                "no NVIDIA driver: libnvidia-ml.so.1 was not found. Install the driver, which on NixOS "
                f"fills /run/opengl-driver/lib. {_IN_A_SANDBOX}."
            )
        case pynvml.NVML_ERROR_DRIVER_NOT_LOADED:
            return AbsentError(
                "the NVIDIA driver is installed, but not running. Check that there is a GPU, and load the "
                f"kernel module with `modprobe nvidia`. {_IN_A_SANDBOX}."
            )
        case pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH:
            return UnverifiedError(
                "the NVIDIA driver's libraries and its kernel module are of different versions, as after an "
                "upgrade. Reboot, or reload the module."
            )
        case pynvml.NVML_ERROR_NO_PERMISSION | pynvml.NVML_ERROR_OPERATING_SYSTEM:
            return UnverifiedError(
                "this user has no permission to use the GPU. Let it read and write /dev/nvidia*, often "
                "through the group `video`, and allow those devices in its cgroup."
            )
    return UnverifiedError(
        f"the NVIDIA driver does not work (NVML: {error}; {describe_exception(failure)}). "
        "See what nvidia-smi and the kernel's log say."
    )


def _device_trouble(
    machine: nvml.Machine, build: Build, index: int, failure: Exception
) -> UnverifiedError | None:
    if not machine.gpus:
        return AbsentError(
            f"the NVIDIA driver ({machine.driver}) finds no GPU. Check `nvidia-smi -L`. {_IN_A_SANDBOX}."
        )
    selection = os.environ.get("CUDA_VISIBLE_DEVICES")
    visible = machine.visible(selection, by_bus=os.environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID")
    if index >= len(visible):
        if selection is not None and index < len(machine.gpus):
            return AbsentError(
                f"CUDA_VISIBLE_DEVICES={selection!r} hides the GPU: it leaves {len(visible)} of "
                f"{len(machine.gpus)}. Unset it, or list indices or UUIDs from `nvidia-smi -L`."
            )
        return AbsentError(f"there is no device {index}; CUDA counts {len(visible)}. Choose a lower index.")

    # Machine code runs on any driver of the toolkit's major version. PTX needs one as new as the toolkit.
    if machine.cuda and machine.cuda[0] < build.toolkit[0]:
        return _too_old(machine, build, (build.toolkit[0], 0))
    lacking = [gpu for gpu in visible[index] if not build.has("sm", gpu.capability)]
    # Where the index could mean any of several GPUs, only the launch's own error can blame one of them.
    if lacking and (lacking == visible[index] or re.search("no kernel image|PTX", str(failure))):
        for gpu in lacking:
            if not build.has("compute", gpu.capability):
                return UnverifiedError(
                    f"this build of torch has no code for the {gpu.name}, of compute capability "
                    f"{_dotted(gpu.capability)}: it has {' '.join(build.architectures)}. Install one that "
                    f"has, or compile one with TORCH_CUDA_ARCH_LIST={_dotted(gpu.capability)}."
                )
        if machine.cuda and machine.cuda < build.toolkit:
            return _too_old(machine, build, build.toolkit, f" to compile its PTX for the {lacking[0].name}")
    return None


def _too_old(machine: nvml.Machine, build: Build, needed: Version, purpose: str = "") -> UnverifiedError:
    assert machine.cuda
    return UnverifiedError(
        f"the NVIDIA driver ({machine.driver}) is too old: it supports CUDA {_dotted(machine.cuda)}, and "
        f"torch, built with {_dotted(build.toolkit)}, needs {_dotted(needed)}{purpose}. Upgrade the driver, "
        f"or install a torch built with CUDA {_dotted(machine.cuda)} or older."
    )


def _dotted(version: Version) -> str:
    return "{}.{}".format(*version)
