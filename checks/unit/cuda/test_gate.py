"""Each diagnosis of the gate, through the real pynvml against a compiled stand-in for NVML.

Only the description of torch's build is replaced. The launch is real, and fails for want of a GPU.
"""

import ctypes
import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from faults.isolation import in_fork

from torchstone import testing
from torchstone.core.errors import Exit, UnverifiedError
from torchstone.device import gate
from torchstone.device.cuda import probe

BUILD = probe.Build((13, 2), ("sm_75", "sm_80", "sm_90a", "sm_100f", "compute_120"))
LAUNCH_FAILED = r"lists a GPU, but a kernel launch failed \(.+\). See whether nvidia-smi"
HIDDEN = "CUDA_VISIBLE_DEVICES=.* hides the GPU.*Unset it"
NO_CODE = "no code for the Model 1, of compute capability 6.1: it has sm_75 .*TORCH_CUDA_ARCH_LIST=6.1"
MIXED = {"FAKE_COUNT": 2, "FAKE_CAPABILITY_1": 61}


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    def compiled(name, source, *flags):
        path = tmp_path_factory.mktemp("driver") / name
        command = [os.environ.get("CC", "cc"), "-shared", "-fPIC", f"-Wl,-soname,{name}", *flags]
        subprocess.run([*command, "-o", path, "-xc", "-"], input=source, text=True, check=True)
        return path

    source = Path(__file__).with_name("nvml.c").read_text()
    return {
        "nvml": compiled("libnvidia-ml.so.1", source),
        "nvml-stub": compiled("libnvidia-ml.so.1", source, "-DSTUB"),
        "cuda": compiled("libcuda.so.1", "int cuInit(unsigned flags) { return 100; }"),
        "cuda-stub": compiled("libcuda.so.1", "int cuInit(unsigned flags) { return 34; }"),
    }


@pytest.fixture
def machine(libraries, monkeypatch):
    """Calls a function in a fork that has loaded these libraries, which the loader then finds by name."""
    monkeypatch.setattr(probe.Build, "installed", lambda: BUILD)
    for name in ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"):
        monkeypatch.delenv(name, raising=False)

    def machine(function, loaded=("nvml", "cuda"), **variables):
        def inside():
            os.environ.update({name: str(value) for name, value in variables.items()})
            for name in loaded:
                ctypes.CDLL(libraries[name])
            yield function()

        return in_fork(inside)[0]

    return machine


def refusal(name="cuda"):
    with pytest.raises(UnverifiedError, match=f"^backend '{name}' is unavailable: ") as caught:
        gate.open_device(name, (), torch.float32)
    assert caught.value.status == Exit.UNVERIFIED == 3
    return str(caught.value)


def test_a_torch_without_cuda(monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", None)
    assert "was built without CUDA. Install" in refusal()


def test_no_driver(machine, monkeypatch):
    # By a name that cannot be found, even on a machine that has the driver.
    monkeypatch.setattr("pynvml.CDLL", lambda name: ctypes.CDLL(f"/nonexistent/{name}"))
    assert re.search("no NVIDIA driver: .* Install the driver", machine(refusal, loaded=["cuda"]))


@pytest.mark.parametrize("loaded", [("nvml-stub", "cuda"), ("cuda-stub", "nvml")])
def test_a_stub_is_named(machine, libraries, loaded):
    message = machine(refusal, loaded)
    assert f"{libraries[loaded[0]]} is the CUDA toolkit's stub" in message
    assert "off LD_LIBRARY_PATH" in message


@pytest.mark.parametrize(
    ("variables", "diagnosis"),
    [
        ({"FAKE_INIT": 9}, "installed, but not running.*modprobe"),
        ({"FAKE_INIT": 18}, "different versions.*Reboot"),
        ({"FAKE_INIT": 4}, "no permission.*/dev/nvidia"),
        ({"FAKE_INIT": 17}, "no permission"),
        ({"FAKE_OPEN_0": 4}, "no permission"),
        ({"FAKE_OPEN_0": 4, "FAKE_COUNT": 2}, LAUNCH_FAILED),
        ({"FAKE_OPEN_0": 15}, r"does not work \(NVML: GPU is lost.*nvidia-smi"),
        ({"FAKE_COUNT": 0}, r"\(123.45\) finds no GPU. Check"),
        ({"FAKE_CUDA": 12080}, "too old: it supports CUDA 12.8.* needs 13.0. Upgrade"),
        ({"FAKE_CUDA": 13000}, LAUNCH_FAILED),
        ({"FAKE_CUDA": 13000, "FAKE_CAPABILITY_0": 130}, "too old.* needs 13.2 to compile its PTX"),
        ({"FAKE_CAPABILITY_0": 130}, LAUNCH_FAILED),
        ({"FAKE_CAPABILITY_0": 61}, NO_CODE.replace("Model 1", "Model 0")),
        ({"FAKE_CUDA": 0}, LAUNCH_FAILED),
        ({}, LAUNCH_FAILED),
        *[({"CUDA_VISIBLE_DEVICES": x}, HIDDEN) for x in ("", "-1", "1", "x,0", "0,0", "GPU-cd", "MIG-ab")],
        *[({"CUDA_VISIBLE_DEVICES": x}, LAUNCH_FAILED) for x in ("0", " 0, 7", "GPU-ab0")],
        ({"CUDA_VISIBLE_DEVICES": "MIG-ab", "FAKE_MIG_0": 1}, LAUNCH_FAILED),
        (MIXED | {"CUDA_VISIBLE_DEVICES": "GPU-ab"}, HIDDEN),
        (MIXED | {"CUDA_VISIBLE_DEVICES": "GPU-ab1"}, NO_CODE),
        (MIXED | {"CUDA_VISIBLE_DEVICES": "1", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}, NO_CODE),
        (MIXED | {"CUDA_VISIBLE_DEVICES": "1"}, LAUNCH_FAILED),
    ],
    ids=str,
)
def test_diagnosis(machine, variables, diagnosis):
    assert re.search(diagnosis, machine(refusal, **variables))


def test_an_index_past_the_last(machine):
    assert "no device 2; CUDA counts 2" in machine(lambda: refusal("cuda:2"), FAKE_COUNT=2)
    assert "leaves 1 of 2" in machine(lambda: refusal("cuda:1"), FAKE_COUNT=2, CUDA_VISIBLE_DEVICES=1)


def test_among_unlike_gpus_the_launch_says_which_lacks_code(machine, monkeypatch):
    def launch(device):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr(probe, "launch", launch)
    assert re.search(NO_CODE, machine(refusal, **MIXED))


@pytest.mark.parametrize(
    ("architecture", "runs", "does_not"),
    [
        ("sm_80", [(8, 0), (8, 9)], [(7, 5), (9, 0)]),
        ("sm_86", [(8, 6), (8, 9)], [(8, 0)]),
        ("sm_100a", [(10, 0)], [(10, 3), (12, 0)]),
        ("sm_100f", [(10, 0), (10, 3)], [(12, 0)]),
        ("compute_90", [(9, 0), (12, 1)], [(8, 9)]),
        ("compute_90a", [(9, 0)], [(10, 0)]),
        ("compute_120f", [(12, 0), (12, 1)], [(13, 0)]),
    ],
)
def test_which_gpus_an_architecture_runs_on(architecture, runs, does_not):
    build, kind = probe.Build((13, 0), (architecture,)), architecture.partition("_")[0]
    assert [capability for capability in runs + does_not if build.has(kind, capability)] == runs


def test_a_gpu_that_computes_passes_whatever_nvml_says(machine, monkeypatch):
    launch = probe.launch
    monkeypatch.setattr(probe, "launch", lambda device: launch(torch.device("cpu")))
    assert machine(lambda: probe.require(torch.device("cuda")), FAKE_INIT=999) is None


def test_the_launch_reads_its_values_back(monkeypatch):
    monkeypatch.setattr(torch, "arange", torch.zeros)
    with pytest.raises(RuntimeError, match="wrong values"):
        probe.launch(torch.device("cpu"))


def test_facts(machine, monkeypatch):
    properties = SimpleNamespace(name="Model 0", major=8, minor=6, total_memory=24 * 2**30)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: properties)
    device = SimpleNamespace(torch=torch.device("cuda:0"), module=torch.cuda)
    assert machine(lambda: gate.device_facts(device)) == {
        "device": "cuda:0",
        "device_name": "Model 0",
        "driver": "123.45",
        "capability": "8.6",
        "device_memory": "24576 MiB",
    }


def test_a_probe_denies_an_absent_gpu_and_raises_for_a_broken_one(machine):
    def probe():
        testing.has_cuda.cache_clear()
        testing.has_device.cache_clear()
        return testing.has_cuda()

    assert machine(probe, FAKE_COUNT=0) is False
    assert machine(probe, CUDA_VISIBLE_DEVICES="") is False
    with pytest.raises(RuntimeError, match="too old"):
        machine(probe, FAKE_CUDA=11000)


def test_a_function_is_called_after_its_module_is_imported(monkeypatch):
    calls = []
    module = SimpleNamespace(start=lambda: calls.append(1), fail=lambda: sys.exit("no licence"))
    monkeypatch.setitem(sys.modules, "vendor", module)
    gate.import_backend(["vendor", "vendor:start"])
    assert calls == [1]
    for name, cause in {"fail": "SystemExit: no licence", "typo": "AttributeError", "": "Attr"}.items():
        with pytest.raises(UnverifiedError, match=f"cannot call 'vendor:{name}': {cause}"):
            gate.import_backend([f"vendor:{name}"])
