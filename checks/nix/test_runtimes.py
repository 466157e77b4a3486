"""The large runtimes, on a machine with no GPU.

Run it under `nix/bootstrap --runtime cuda --runtime cpu_2_14 --runtime vulkan`.
"""

import json
import re
from pathlib import Path

import pytest

from commands import run
from flakes import build, build_fails, overridden, results

pytestmark = [pytest.mark.release, pytest.mark.runtimes]

NO_DRIVER = "no NVIDIA driver"
ADD = ["--level=smoke", "--op=add", "--dtype=float32"]
ADD_SETTING = f"args = [ {' '.join(map(json.dumps, ADD))} ];"

COMPILE = """
import os, torch, triton, triton.language as tl
from triton.backends.compiler import GPUTarget

@triton.jit
def sine(x):
    tl.store(x, tl.sin(tl.load(x)))

if __name__ == "__main__":
    kernel = triton.compile(triton.compiler.ASTSource(sine, {"x": "*fp32"}), target=GPUTarget("cuda", 80, 32))
    assert kernel.asm["cubin"].startswith(b"\\x7fELF")
    assert torch.compile(lambda x: (x * 2 + 1).relu())(torch.tensor([-3.0, 2.0])).tolist() == [0, 5]
    open(os.environ["out"], "w").write(open("/proc/self/maps").read())
"""


def foreign_code(maps: str) -> set[str]:
    code = set(re.findall(r"^\S+ ..x. .* (/\S+)$", maps, re.MULTILINE))
    assert any("libtorch_cpu.so" in path for path in code)
    return {path for path in code if not path.startswith("/nix/store/")}


@pytest.mark.parametrize("attribute", ["cuda", "cuda.ops"])
def test_without_the_feature_nix_refuses_to_schedule_cuda(attribute):
    error = build_fails(f".#tests.{attribute}", "--system-features", "", "--builders", "")
    assert "with features {cuda} is required" in error


def test_with_the_feature_falsely_advertised_the_gate_says_why():
    error = build_fails(".#tests.cuda", "--system-features", "cuda", "--builders", "")
    assert NO_DRIVER in error
    assert "did not complete (exit status 3)" in error


def test_the_cuda_tester_says_the_same(tmp_path):
    assert NO_DRIVER in run("nix", "run", ".#testers.cuda", "--", tmp_path / "logs", *ADD, status=3).stderr


@pytest.mark.parametrize("name", ["cuda", "cpu_2_14", "vulkan"])
def test_the_installation_is_sound(name):
    summary = build(f".#tests.{name}.install").read_text()
    assert ("GPU architectures: none" in summary) == (name != "cuda")


def test_outside_the_sandbox_the_cuda_wheels_take_nothing_from_the_host():
    script = "import torch, scipy.linalg, triton; print(open('/proc/self/maps').read())"
    maps = run(build(".#testers.cuda.python") / "bin/python", "-BIc", script).stdout
    assert "libcudnn.so" in maps
    assert foreign_code(maps) == set()


def test_triton_and_inductor_compile_in_the_sandbox(tmp_path):
    (tmp_path / "kernels.py").write_text(COMPILE)
    python = build(".#testers.cuda.python")
    compiling = f"""let python = builtins.storePath {python}; in derivation {{
        name = "torchstone-compilers"; system = builtins.currentSystem; builder = "${{python}}/bin/python";
        args = [ "-B" {tmp_path}/kernels.py ]; PATH = "${{python}}/bin"; HOME = "/build";
    }}"""
    assert "libtriton.so" in build("--impure", "--expr", compiling).read_text()


def test_the_second_cpu_runtime_is_another_torch():
    assert results(build(*overridden(ADD_SETTING, of="tests.cpu_2_14")))["environment"]["torch"] == "2.14.1"


def test_vulkan_runs_on_the_pinned_driver_inside_the_sandbox_and_outside(tmp_path):
    inside = results(build(*overridden(ADD_SETTING, of="tests.vulkan")))
    assert inside["environment"]["device_name"].startswith("llvmpipe")
    desktop = dict.fromkeys(("VK_DRIVER_FILES", "VK_ICD_FILENAMES"), str(tmp_path / "another.json"))
    run("nix", "run", ".#testers.vulkan", "--", tmp_path / "logs", *ADD, "-n", "1", env=desktop)
    assert results(tmp_path / "logs") == inside

    script = (
        "import torch, torchvulkan; torch.ones(2).to('vulkan').neg(); print(open('/proc/self/maps').read())"
    )
    python = Path(build(".#testers.vulkan.python"), "bin/python")
    maps = run(python, "-BIc", script, env={"XDG_CACHE_HOME": str(tmp_path)}).stdout
    assert "libvulkan_lvp.so" in maps
    assert foreign_code(maps) == set()
