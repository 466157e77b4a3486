"""What NVIDIA's driver says of the machine. Asking starts no CUDA context."""

from dataclasses import dataclass
from typing import Any

import pynvml


@dataclass(frozen=True)
class Gpu:
    name: str
    uuid: str
    capability: tuple[int, int]
    #: Whether it is split into MIG instances.
    partitioned: bool


@dataclass(frozen=True)
class Machine:
    driver: str
    #: The newest CUDA that the driver supports. NVML reads it from libcuda, which may be missing.
    cuda: tuple[int, int] | None
    #: In the order of the PCI bus, whatever CUDA_VISIBLE_DEVICES says.
    gpus: list[Gpu]

    def visible(self, selection: str | None, *, by_bus: bool) -> list[list[Gpu]]:
        """For each of CUDA's indices under this CUDA_VISIBLE_DEVICES, the GPUs that it could mean.

        Unless told to go by the bus, CUDA puts the fastest GPU first, and NVML cannot say which that is.
        """
        entries = map(str, range(len(self.gpus))) if selection is None else selection.split(",")
        found: dict[int | str, list[Gpu]] = {}
        for entry in map(str.strip, entries):
            key: int | str = entry
            if entry.startswith("MIG-"):
                candidates = [gpu for gpu in self.gpus if gpu.partitioned]
            elif entry.startswith("GPU-"):
                candidates = [gpu for gpu in self.gpus if gpu.uuid.startswith(entry)]
                candidates *= len(candidates) == 1  # a prefix must be unique
            elif entry.isdecimal() and len(entry) < 10 and int(entry) < len(self.gpus):
                key = int(entry)
                candidates = [self.gpus[key]] if by_bus else self.gpus
            else:
                candidates = []
            if not candidates:  # CUDA ignores all from the first invalid entry on
                break
            if key in found:  # and everything, if one is repeated
                return []
            found[key] = candidates
        return list(found.values())


def survey() -> Machine:
    """Raises `NVMLError`."""
    pynvml.nvmlInit()
    try:
        gpus, errors = [], []
        for index in range(pynvml.nvmlDeviceGetCount()):
            try:
                gpus.append(_gpu(pynvml.nvmlDeviceGetHandleByIndex(index)))
            except pynvml.NVMLError as error:  # a job may be denied some of the GPUs; CUDA skips those too
                errors.append(error)
        if errors and not gpus:
            raise errors[0]
        return Machine(pynvml.nvmlSystemGetDriverVersion(), _cuda_version(), gpus)
    finally:
        pynvml.nvmlShutdown()


def _cuda_version() -> tuple[int, int] | None:
    try:
        number = pynvml.nvmlSystemGetCudaDriverVersion_v2()
    except pynvml.NVMLError:
        return None
    return number // 1000, number % 1000 // 10


def _gpu(handle: Any) -> Gpu:
    try:
        partitioned = pynvml.nvmlDeviceGetMigMode(handle)[0] == pynvml.NVML_DEVICE_MIG_ENABLE
    except pynvml.NVMLError:  # most GPUs have no such mode
        partitioned = False
    capability = pynvml.nvmlDeviceGetCudaComputeCapability(handle)
    return Gpu(pynvml.nvmlDeviceGetName(handle), pynvml.nvmlDeviceGetUUID(handle), capability, partitioned)
